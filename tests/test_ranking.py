"""One pair has one gap, interval, p-value and verdict, in its table and in any part of it."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from scipy import stats
from stored import store, store_seeds

from fedbench.metrics.catalog import find_metric
from fedbench.statistics import samples
from fedbench.statistics.grouping import group_cells, judged_by
from fedbench.statistics.leads import lead_of, seed_scores
from fedbench.statistics.ranking import Ranking, collapsed_seeds, contenders
from fedbench.store.folders import OutputFolder
from fedbench.store.runs import read_runs

OPPOSITES = {"better": "worse", "worse": "better", "undecided": "undecided", "no claim": "no claim"}
SEQUENTIAL = {"seed_steps": [3, 5]}
APART = {"top": [0.9, 0.91, 0.9], "middle": [0.7, 0.7, 0.71], "low": [0.51, 0.5, 0.5]}


def read_tables(path="out", metric=None):
    folder = OutputFolder(Path(path))
    sweep_record = judged_by(folder, metric=metric)
    return group_cells(sweep_record, read_runs(folder, whole_curve=sweep_record.metric))


def stored_cells(metric=None):
    (cells,) = read_tables(metric=metric)
    return cells


def assert_agrees_with_itself(ranking, cells):
    for first, second in itertools.combinations(cells, 2):
        forward = ranking.between(first, second)
        backward = ranking.between(second, first)
        assert backward.verdict == OPPOSITES[forward.verdict]
        assert backward.doubt == forward.doubt
        assert backward.gap.mean == -forward.gap.mean
        np.testing.assert_equal(backward.p, forward.p)
        if forward.doubt == "test sample":
            assert (forward.verdict, forward.p < 0.05) == ("undecided", True)
        elif forward.verdict != "no claim":
            spans_zero = abs(forward.gap.mean) <= forward.gap.margin
            assert (forward.doubt == "") == (spans_zero == (forward.verdict == "undecided"))
    rivals = [cell for cell in ranking.cells if cell.can_win]
    for cell in ranking.cells:
        judgement = ranking.of(cell)
        ahead = [rival for rival in rivals if ranking.between(rival, cell).verdict == "better"]
        assert (judgement.verdict == "worse") == bool(ahead)
        assert judgement.rival in (ahead or [None])
        assert (judgement.rival is ranking.best) == (ranking.best in ahead)
        if judgement.verdict != "best":
            assert judgement.gap == ranking.between(ranking.best, cell).gap


@pytest.fixture(scope="module")
def headline_tables():
    return read_tables(ROOT / "leaderboards/cifar10-pretrained/site")


@pytest.mark.parametrize("metric", ["loss", "auroc"])
def test_most_of_the_headline_study_is_decided_beside_its_noisy_entries(headline_tables, metric):
    gaps_of_worse = []
    for table in headline_tables:
        cells = [cell.by(find_metric(metric)) for cell in table]
        ranking = Ranking(cells)
        assert_agrees_with_itself(ranking, cells)
        judgements = map(ranking.of, cells)
        gaps_of_worse += [gap.mean for verdict, gap, *_ in judgements if verdict == "worse"]
    assert len(gaps_of_worse) > 45  # That is half of its entries.
    if metric == "loss":
        assert max(gaps_of_worse) > 15  # The noisiest entry is decided too.


@pytest.mark.parametrize("record", [{}, SEQUENTIAL])
@pytest.mark.parametrize("seed", range(3))
def test_a_table_and_its_parts_agree(seed, record, monkeypatch):
    rng = np.random.default_rng(seed)
    for entry in range(8):
        scores = rng.normal(rng.normal(0.6, 0.04), rng.choice([0.003, 0.03]), rng.choice([3, 5]))
        store_seeds({f"net{entry}": scores}, record=record)
    survives = rng.random((8, 8)) < 0.7
    monkeypatch.setattr(samples, "surviving_leads", lambda cells: survives)
    cells = stored_cells()
    ranking = Ranking(cells)
    part = ranking.among(cells[::2])
    assert_agrees_with_itself(ranking, cells)
    assert_agrees_with_itself(part, cells[::2])
    assert set(part.cells) == set(cells[::2])
    assert len(ranking.cells) == 8
    for pair in itertools.combinations(part.cells, 2):
        assert part.between(*pair) == ranking.between(*pair)


def test_the_interval_is_the_plain_paired_one_also_with_sequential_seeds():
    store_seeds(APART, record=SEQUENTIAL)
    top, middle, _ = cells = stored_cells()
    gap = Ranking(cells).between(top, middle).gap
    expected = stats.ttest_rel(APART["top"], APART["middle"]).confidence_interval()
    assert (gap.mean - gap.margin, gap.mean + gap.margin) == pytest.approx(tuple(expected))


def test_a_later_step_never_undoes_a_verdict_of_worse():
    scores = {"falls": [0.9, 0.91, 0.9, 0.1, 0.1], "dropped": [0.6, 0.6, 0.61, 0.7, 0.7]}
    store_seeds(scores, record=SEQUENTIAL)
    falls, dropped = cells = stored_cells()
    ranking = Ranking(cells)
    assert (ranking.of(dropped).verdict, ranking.of(dropped).doubt) == ("worse", "pooled noise")
    assert ranking.between(falls, dropped).verdict == "better"


def test_a_gap_must_survive_another_test_sample_but_elimination_need_not(monkeypatch):
    calls = []

    def only_middle_over_low(cells):
        calls.append(cells)
        survives = np.zeros((3, 3), bool)
        survives[1, 2] = True
        return survives

    monkeypatch.setattr(samples, "surviving_leads", only_middle_over_low)
    store_seeds(APART, record=SEQUENTIAL)
    top, middle, low = cells = stored_cells()
    ranking = Ranking(cells)
    assert (ranking.best, contenders(cells, 3), calls) == (top, [], [])
    assert (ranking.of(middle).verdict, ranking.of(middle).doubt) == ("undecided", "test sample")
    assert (ranking.of(low).verdict, ranking.of(low).rival) == ("worse", middle)
    assert ranking.among([top, low]).of(low).doubt == "test sample"
    assert len(calls) == 1


@pytest.mark.parametrize("record", [{}, SEQUENTIAL])
def test_a_reference_a_copy_and_a_lost_seed(record):
    store_seeds(APART, record=record)
    cells = stored_cells()
    p_without_them = Ranking(cells).between(cells[0], cells[1]).p
    store_seeds({"central": [0.99, 0.98, 0.99]}, record=record, state={"clients": 1})
    store_seeds({"copy": APART["top"]}, record=record, state={"same_as": cells[0].computation})
    top, middle, _, central, copy = cells = stored_cells()
    ranking = Ranking(cells)
    assert ranking.between(top, middle).p == pytest.approx(p_without_them)
    assert ranking.between(central, middle).verdict == "better"
    assert [ranking.of(cell).verdict for cell in (top, copy, central)] == ["best"] * 2 + [
        "no claim"
    ]
    gap, verdict, _, _ = ranking.between(top, copy)
    assert (gap.mean, gap.margin, verdict) == (0, 0, "undecided")

    store("lost", [0.2], 0, record=record)
    store("lost", [0.2], 1, "diverged", record=record)
    top, *_, lost = cells = stored_cells()
    assert Ranking(cells).between(top, lost).verdict == "no claim"
    assert Ranking(cells).among([lost]).best is None
    assert Ranking([lost]).cells == []


def test_speed_compares_ratios_and_a_miss_is_never_ahead():
    quick = [0.5] + [0.95] * 19
    slow = [0.5] * 15 + [0.95] * 5
    store_seeds({"quick": [quick] * 3}, parameters=10**6, rounds=20)
    store_seeds({"slow": [slow] * 3}, parameters=1000, rounds=20)
    store_seeds({"misses": [[0.5] * 20] * 3}, parameters=10, rounds=20)
    quick, slow, misses = cells = stored_cells()
    by_rounds = Ranking(cells, "rounds")
    by_tms = Ranking(cells, "tms")
    assert by_rounds.between(quick, slow).gap.mean == pytest.approx(math.log(16 / 2))
    assert [by_rounds.of(cell).verdict for cell in cells] == ["best", "worse", "worse"]
    assert [by_tms.of(cell).verdict for cell in cells] == ["worse", "best", "no claim"]
    assert by_tms.between(misses, slow).verdict == "no claim"
    assert by_tms.between(slow, misses).verdict == "no claim"


@pytest.mark.parametrize(("metric", "wins"), [("auroc", True), ("accuracy", False)])
def test_one_predicted_class_bars_only_a_metric_with_a_threshold(metric, wins):
    judging = {"metric": find_metric(metric)}
    curves = [[0.95, 0.95, 0.97]] * 3
    store_seeds({"cautious": curves}, state={"predicts_one_class": True}, judging=judging)
    store_seeds({"bold": [[0.6, 0.7, 0.9]] * 3}, judging=judging)
    cautious, bold = cells = stored_cells()
    for measure in ("score", "rounds", "tms"):
        assert (Ranking(cells, measure).best is cautious) == wins
    lead = lead_of(seed_scores(cautious, "rounds"), seed_scores(bold, "rounds"))
    assert lead.can_be_ahead == wins


def test_a_collapse_is_a_fall_in_accuracy_and_a_rise_in_loss():
    store_seeds(APART | {"falls": [0.8, 0.3, 0.81], "rises": [0.4, 0.41, 0.9]})
    for metric, expected in {"accuracy": {"falls + a": [1]}, "loss": {"rises + a": [2]}}.items():
        collapsed = collapsed_seeds(stored_cells(metric))
        assert {cell.name: seeds for cell, seeds in collapsed.items()} == expected
