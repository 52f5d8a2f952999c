"""A pair of entries has one gap, one interval and one verdict, wherever a user asks for it."""

import itertools
import re

import numpy as np
import pytest
from helpers import ROOT
from scipy import stats
from stored import number, store, store_answers, store_seeds

import fedbench

NAMES = ["n0", "n1", "n2", "n3"]
PAIRS = list(itertools.pairwise(NAMES))


def planned(pairs):
    """Make each pair a step of an ablation, and a claim that the step helps."""
    claims = [{"claim": later, "ahead": [later], "behind": [earlier]} for earlier, later in pairs]
    return {"ordered": "architectures", "claims": claims}


def store_random_table(seed, kind, judging):
    """Return each entry's finished scores by seed, and the entries that lost a seed."""
    rng = np.random.default_rng(seed)
    record = {"seed_steps": [3, 5]} if kind == "sequential" else {}
    scores = {}
    lost = {rng.choice(NAMES)} if kind == "lost" else set()
    for name in NAMES:
        seeds = range(4)
        if kind == "unlike":
            seeds = range(rng.integers(2), rng.integers(4, 7))
        if kind == "sequential":
            seeds = range(rng.choice([3, 5]))
        mean = rng.normal(0.6, 0.03)
        noise = rng.choice([0.002, 0.005, 0.03])
        scores[name] = {seed: rng.normal(mean, noise) for seed in seeds}
        for run_seed, score in scores[name].items():
            status = "failed" if name in lost and run_seed == 1 else "done"
            store(name, [score], run_seed, status, record=record, judging=judging)
        if name in lost:
            del scores[name][1]
    return scores, lost


def paired_gap(first, second):
    """Return SciPy's gap and half its interval, in points."""
    seeds = sorted(first.keys() & second.keys())
    gaps = [100 * (first[seed] - second[seed]) for seed in seeds]
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
    return pytest.approx([np.mean(gaps), (high - low) / 2], abs=0.0051)


def gap_in(text):
    return list(map(float, re.search(r"([-+]?[\d.]+) ± ([\d.]+)", text).groups()))


KINDS = ["whole", "lost", "unlike", "sequential"]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS * 3)))
def test_the_leaderboard_a_selection_and_compare_agree(leaderboard, seed, kind):
    scores, lost = store_random_table(seed, kind, {})
    results = fedbench.load("out")
    compared = {name: fedbench.compare("out", name).set_index("architecture") for name in NAMES}
    opposite = {"better": "worse", "worse": "better"}
    for first, second in itertools.permutations(NAMES, 2):
        row = compared[second].loc[first]
        margin = (row.lead_high - row.lead_low) / 2
        assert [100 * row.lead, 100 * margin] == paired_gap(scores[first], scores[second])
        assert compared[first].verdict[second] == opposite.get(row.verdict, row.verdict)

    for pair in itertools.combinations(NAMES, 2):
        if lost.intersection(pair):
            assert compared[pair[0]].verdict[pair[1]] == "undecided"
            continue
        table = results.table("verdicts", only=pair)
        best, other = table.index
        gap = table["behind the best"][other]
        assert gap_in(gap) == paired_gap(scores[best], scores[other])
        assert (table.verdict[other] == "worse") == (compared[best].verdict[other] == "worse")
        if "shared seed" not in gap:
            shown = table["accuracy (%)"].map(number)
            assert number(gap) == pytest.approx(shown[best] - shown[other], abs=0.011)

    whole = results.table("verdicts")
    verdicts = {entry["architecture"]: entry["verdict"] for entry in leaderboard("json")["entries"]}
    for name in set(NAMES) - lost:
        is_beaten = "better" in set(compared[name].verdict)
        assert (verdicts[name] == "worse") == is_beaten
        assert whole.verdict[name] == results.table("ranking").verdict[name] == verdicts[name]
        if name != whole.index[0]:
            gap = whole["behind the best"][name]
            assert gap_in(gap) == paired_gap(scores[whole.index[0]], scores[name])


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS * 4)))
def test_steps_claims_and_compare_agree(seed, kind):
    scores, lost = store_random_table(seed, kind, planned(PAIRS))
    results = fedbench.load("out")
    steps = results.table("steps")
    claims = results.table("claims")
    for earlier, later in PAIRS:
        compared = fedbench.compare("out", earlier, margin=0).set_index("architecture")
        verdict = compared.verdict[later]
        if lost & {earlier, later}:
            assert (verdict, claims.verdict[later]) == ("undecided", "undecided")
            assert steps.verdict[later] == "no claim"
            continue
        expected = paired_gap(scores[later], scores[earlier])
        assert gap_in(steps["change from the step before"][later]) == expected
        assert gap_in(claims.loc[later].iloc[1]) == expected
        assert steps.verdict[later] == {"better": "helps", "worse": "hurts"}.get(verdict, verdict)
        if claims.verdict[later] != {"better": "held", "worse": "failed"}.get(verdict, verdict):
            assert claims.verdict[later] == "undecided"
            assert f"calls it {verdict}" in claims.loc[later].iloc[1]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["loss", "auroc"])
def test_noisy_entries_do_not_hide_the_headline_studys_gaps(leaderboard, metric):
    site = ROOT / "leaderboards/cifar10-pretrained/site"
    entries = leaderboard("json", "--metric", metric, folder=site)["entries"]
    assert sum(entry["verdict"] == "worse" for entry in entries) > len(entries) / 2


# The test sample.


def wrong_on(labels, start, stop):
    answers = labels.copy()
    answers[start:stop] = 1 - answers[start:stop]
    return answers


@pytest.mark.parametrize(("mistakes", "is_sure"), [(6, False), (30, True)])
def test_a_lead_a_step_and_a_claim_must_survive_another_test_sample(leaderboard, mistakes, is_sure):
    """Every seed shows the lead, but 6 mistakes against 2 others may be luck."""
    labels = np.arange(120) % 2
    judging = planned([("old", "new")])
    store_answers("old", labels, [wrong_on(labels, 2, 2 + mistakes)] * 5, judging=judging)
    store_answers("new", labels, [wrong_on(labels, 0, 2)] * 5, judging=judging)
    assert (stats.binomtest(2, 2 + mistakes).pvalue < 0.05) == is_sure

    results = fedbench.load("out")
    (compared,) = fedbench.compare("out", "old").itertuples()
    assert compared.lead_low > 0
    assert (compared.sample_low > 0) == is_sure
    verdicts = [
        compared.verdict,
        results.table("ranking").verdict["old"],
        results.table("summary").verdict["old"],
        results.table("steps").verdict["new"],
        results.table("claims").verdict["new"],
    ]
    assert verdicts == (
        ["better", "worse", "worse", "helps", "held"] if is_sure else ["undecided"] * 5
    )
    assert ("may not hold on other test images" in leaderboard("markdown")) != is_sure


def test_fourteen_positive_films_count_as_their_seven_patients(leaderboard):
    films = np.arange(200)
    labels = (films < 14).astype(int)
    store_answers("net", labels, [wrong_on(labels, 8, 14)] * 3, patients=films // 2)
    (entry,) = leaderboard("json", "--metric", "sensitivity:sick")["entries"]
    exact = stats.binomtest(4, 7).proportion_ci()
    assert entry["score"] == pytest.approx(4 / 7)
    assert entry["sample_low"] <= exact.low < exact.high <= entry["sample_high"]
    printed = leaderboard("markdown", "--metric", "sensitivity:sick")
    assert f"On other patients, expect {100 * entry['sample_low']:.1f} to" in printed


# Thresholds and collapses.


def test_the_best_auroc_wins_although_no_score_passes_the_threshold(leaderboard):
    record = {"test_sizes": [950, 50], "classes": ["well", "sick"], "positive": 1}
    for name, area, recalls in (("sharp", 0.993, [1, 0]), ("blunt", 0.8, [0.9, 0.5])):
        for seed in range(3):
            state = {"class_accuracy": recalls, "class_specificity": recalls[::-1]}
            store(name, [area + seed / 1000 - 0.001], seed, record=record, state=state)
    report = leaderboard("json", "--metric", "auroc")
    assert [entry["verdict"] for entry in report["entries"]] == ["best", "worse"]
    answer = " ".join(report["tables"][0]["answer"])
    assert "sharp, 99.3% AUROC" in answer
    assert "sharp finds 0%" in answer

    report = leaderboard("json", "--metric", "accuracy")
    assert not report["entries"][0]["can_win"]


def test_a_collapse_is_named_beside_the_promise_and_its_assumption(leaderboard):
    store_seeds({"steady": [0.8, 0.81, 0.79, 0.8], "calm": [0.7, 0.71, 0.7, 0.69]})
    (table,) = leaderboard("json")["tables"]
    assert re.search("normal.*about 5%", " ".join(table["notes"]))
    assert "collapse" not in " ".join(table["answer"])
    store_seeds({"fragile": [0.83, 0.82, 0.5, 0.84]})
    for format_name in ("markdown", "latex"):
        assert re.search(r"fragile \(seed 2\).*more than 5", leaderboard(format_name))
