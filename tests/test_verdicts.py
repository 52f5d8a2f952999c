"""The rules that call an entry worse, against SciPy, a regression and seeded simulation."""

import math

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedbench.statistics.estimates import collapses
from fedbench.statistics.pair_tests import pair_tests, score_matrix
from fedbench.statistics.verdicts import TableVerdicts, judgements


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import verdicts

    return verdicts


def judged(table, resolution=0.0, **options):
    return judgements([dict(enumerate(row)) for row in table], resolution, **options)


def verdicts(table, resolution=0.0, **options):
    return [each.verdict for each in judged(table, resolution, **options)]


@pytest.mark.slow
@pytest.mark.parametrize(("entries", "steps"), [(2, [3]), (5, [3]), (25, [3]), (5, [3, 5, 8, 12])])
def test_a_truly_best_entry_is_seldom_called_worse(simulation, entries, steps):
    rates = [
        simulation.error_rate(each, entries, steps, 1500) for each in simulation.NORMAL.values()
    ]
    assert 0.01 < max(rates) <= 0.06


def test_sequential_seeds_take_under_two_fifths_of_the_runs(simulation):
    real = simulation.real_table()
    runs, lost = simulation.sequential_cost(real, 100)
    assert len(real) * 3 < runs <= 0.4 * len(real) * 12
    assert lost <= 0.05


def test_three_seeds_decide_most_of_our_own_table(simulation):
    found = judged(simulation.real_table(), 1 / 2000)
    assert (len(found), sum(each.verdict == "worse" for each in found)) == (21, 19)
    assert max(each.gap.mean for each in found if each.verdict == "undecided") < 0.05


def test_two_entries_get_scipys_paired_test():
    first, second = np.random.default_rng(0).normal([[0.8], [0.78]], 0.01, (2, 5))
    assert judged([first, second])[1].p == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_the_pooled_rule_is_that_of_a_regression_on_entries_and_seeds():
    rng, (entries, seeds) = np.random.default_rng(1), (6, 4)
    table = rng.normal(np.linspace(0.8, 0.7, entries)[:, None], 0.01, (entries, seeds))
    table += rng.normal(0, 0.05, seeds)
    entry, seed = (index.ravel() for index in np.indices(table.shape))
    design = np.hstack([np.eye(entries)[entry], np.eye(seeds)[seed]])
    residuals = table - (design @ np.linalg.lstsq(design, table.ravel())[0]).reshape(table.shape)
    degrees = (entries - 1) * (seeds - 1)
    own = np.square(residuals).sum(1) * entries / degrees
    variances, means = np.maximum(own, own.mean()), table.mean(1)
    for at, judgement in enumerate(judged(table)[1:], 1):
        t = (means[0] - means[at]) / np.sqrt((variances[0] + variances[at]) / seeds)
        expected = max((entries - 1) * stats.t.sf(t, degrees / 2), stats.t.sf(t, seeds - 1))
        assert judgement.p == pytest.approx(min(1, expected))


@given(st.integers(0, 1000), st.permutations(range(5)))
def test_neither_the_order_of_entries_nor_a_seed_effect_changes_a_verdict(seed, order):
    rng = np.random.default_rng(seed)
    table = rng.normal(rng.normal(0.7, 0.03, (5, 1)), 0.01, (5, 3))
    expected = [verdicts(table)[at] for at in order]
    assert verdicts(table[order] + rng.normal(0, 0.1, 3)) == expected


def test_an_entry_that_cannot_win_is_not_best_and_makes_no_other_worse():
    table = [[0.95, 0.95, 0.95], [0.7, 0.72, 0.71], [0.71, 0.7, 0.71]]
    assert verdicts(table) == ["best", "worse", "worse"]
    assert verdicts(table, can_win=[False, True, True]) == ["no claim", "best", "undecided"]
    assert verdicts(table, can_win=[False] * 3) == ["no claim"] * 3


@pytest.mark.parametrize("noisy_entries", [1, 3])
def test_noisy_entries_hide_no_gap_and_are_worse_where_that_is_plain(noisy_entries):
    rng = np.random.default_rng(0)
    steady = rng.normal(-0.1 * np.arange(12)[:, None], 0.003, (12, 3))
    noisy = rng.normal(-700, 20, (noisy_entries, 3))
    assert verdicts([*steady, *noisy]) == ["best"] + ["worse"] * (11 + noisy_entries)


def test_a_noisy_entry_does_not_borrow_the_steadiness_of_the_others():
    steady = np.random.default_rng(0).normal(0.7, 0.001, (12, 3))
    assert verdicts([*steady, [0.3, 0.6, 0.69]])[-1] == "undecided"
    assert "worse" not in verdicts([*steady, [0.71, 0.8, 0.99]])


@pytest.mark.parametrize(
    "case", ["three rivals are 10 times as noisy", "five rivals are 30 times as noisy"]
)
def test_noisy_rivals_seldom_win_by_luck(simulation, case):
    assert 0.01 < simulation.error_rate(simulation.NORMAL[case], 25, [3], 1000) <= 0.065


def test_collapses_are_the_seeds_far_below_the_rest():
    table = np.random.default_rng(0).normal(0.7, 0.01, (5, 6))
    table[1, 4] -= 0.3
    table[2, [0, 5]] -= [0.2, 0.4]
    table[3, 2] += 0.25  # One lucky seed does not make the other five collapses.
    table[4] = np.linspace(0.2, 0.8, 6)
    assert collapses([dict(enumerate(row)) for row in table]) == [[], [4], [0, 5], [], []]
    assert collapses([{0: 0.9, 1: 0.1}, {}, {0: 0.9, 1: 0.9, 2: 0.899}]) == [[], [], []]


def test_normal_noise_is_seldom_called_a_collapse(simulation):
    assert simulation.collapse_alarms(simulation.NORMAL["equal spreads"], 5, 3, 1000) < 0.02


def test_seeds_are_paired_by_number():
    first = {0: 0.5, 1: 0.7, 2: 0.9}
    near = {2: 0.889, 0: 0.49, 1: 0.691, 7: 0.1}
    found = judgements([first, near, {0: 0.1}, {5: 0.1, 6: 0.1}])
    assert [each.verdict for each in found] == ["best", "worse", "no claim", "no claim"]
    assert found[1].gap.mean == pytest.approx(0.01)


def test_identical_entries_tie():
    duplicate = judgements([{0: 0.5, 1: 0.6}] * 2)[1]
    assert (duplicate.verdict, duplicate.p, duplicate.more_seeds) == ("undecided", 1, math.inf)


@pytest.mark.parametrize("holds", [True, False])
def test_more_seeds_are_asked_for_only_if_the_gap_holds_on_other_test_images(holds):
    entries = [{0: 0.71, 1: 0.72, 2: 0.70}, dict.fromkeys(range(3), 0.7)]
    both = np.ones(2, bool)
    tests = pair_tests(score_matrix(entries), 0, both, 2)
    table = TableVerdicts(entries, 0, tests, lambda: np.array([[False, holds], [False, False]]))
    close, _ = table.judge(1, 0, both)
    assert (close.verdict, math.isfinite(close.more_seeds)) == ("undecided", holds)


def test_the_seeds_that_are_asked_for_mostly_settle_it():
    close = judgements([{0: 0.71, 1: 0.72, 2: 0.70}, dict.fromkeys(range(3), 0.7)])[1]
    seeds = 3 + int(close.more_seeds)
    gaps = np.random.default_rng(0).normal(0.01, 0.01, (2000, seeds))
    settled = np.mean([verdicts([gap, [0] * seeds])[1] == "worse" for gap in gaps.tolist()])
    assert (close.verdict, settled) == ("undecided", pytest.approx(0.8, abs=0.05))
