"""The statistics, against scipy's and against seeded simulation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedbench.report.statistics import (
    agreement,
    estimate,
    pareto_front,
    standings,
    variation,
    variation_by_chance,
)


def verdicts(table, resolution=0.0):
    return [each.verdict for each in standings([dict(enumerate(row)) for row in table], resolution)]


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_intervals_cover_the_truth_95_times_in_100(seeds):
    samples = np.random.default_rng(seeds).binomial(10_000, 0.7, (4000, seeds)) / 10_000
    found = map(estimate, samples.tolist())
    assert np.mean([abs(e.mean - 0.7) <= e.margin for e in found]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(("entries", "seeds"), [(2, 2), (2, 3), (2, 10), (5, 3), (25, 3), (25, 8)])
@pytest.mark.parametrize("images", [100, 10_000])
def test_equal_entries_are_seldom_called_different(entries, seeds, images):
    """With a shared effect of the seed, spreads that differ tenfold, and accuracy in steps."""
    rng, trials = np.random.default_rng(entries * seeds), 4000 if entries < 25 else 1000
    noise = rng.normal(size=(trials, entries, seeds)) * np.geomspace(0.003, 0.03, entries)[:, None]
    tables = np.round((0.7 + rng.normal(0, 0.02, (trials, 1, seeds)) + noise) * images) / images
    rate = np.mean(["worse" in verdicts(table, 1 / images) for table in tables.tolist()])
    assert rate <= 0.06
    assert rate >= 0.04 or entries > 2 or images == 100


def test_the_test_is_scipys_paired_one_times_the_pairs():
    table = np.random.default_rng(0).normal([[0.8], [0.79], [0.7], [0.6]], 0.01, (4, 5))
    found = standings([dict(enumerate(row)) for row in table])
    assert [each.verdict for each in found] == ["best", "undecided", "worse", "worse"]
    for row, standing in zip(table[1:], found[1:], strict=True):
        expected = stats.ttest_rel(table[0], row)
        assert standing.p == pytest.approx(min(1, 6 * expected.pvalue))
        assert standing.gap.mean + standing.gap.margin == pytest.approx(
            expected.confidence_interval().high
        )


def test_seeds_are_paired_by_number():
    first = {0: 0.5, 1: 0.7, 2: 0.9}
    near = {2: 0.889, 0: 0.49, 1: 0.691, 7: 0.1}
    found = standings([first, near, {0: 0.1}, {5: 0.1, 6: 0.1}])
    assert [each.verdict for each in found] == ["best", "worse", "no claim", "no claim"]
    expected = stats.ttest_rel([0.5, 0.7, 0.9], [0.49, 0.691, 0.889]).pvalue
    assert found[1].p == pytest.approx(6 * expected)


def test_one_seed_gives_no_interval_and_identical_entries_tie():
    assert math.isnan(estimate([0.5]).margin)
    duplicate = standings([{0: 0.5, 1: 0.6}] * 2)[1]
    assert (duplicate.verdict, duplicate.p, duplicate.more_seeds) == ("undecided", 1, math.inf)


def test_the_seeds_that_are_asked_for_mostly_settle_it():
    close = standings([{0: 0.71, 1: 0.72, 2: 0.70}, dict.fromkeys(range(3), 0.7)])[1]
    seeds = 3 + int(close.more_seeds)
    gaps = np.random.default_rng(0).normal(0.01, 0.01, (2000, seeds))
    settled = np.mean([verdicts([gap, [0] * seeds])[1] == "worse" for gap in gaps.tolist()])
    assert (close.verdict, settled) == ("undecided", pytest.approx(0.8, abs=0.05))


def test_variation_is_that_of_nested_regressions():
    values = np.random.default_rng(0).normal(size=(3, 4, 2))
    row, column, _ = (index.ravel() for index in np.indices(values.shape))

    def explained(groups):
        design = np.eye(groups.max() + 1)[groups]
        fitted = design @ np.linalg.lstsq(design, values.ravel())[0]
        return fitted.var() / values.var()

    cells = explained(row * 4 + column)
    expected = [
        explained(row),
        explained(column),
        cells - explained(row) - explained(column),
        1 - cells,
    ]
    assert list(variation(values).values()) == pytest.approx(expected)


def test_pure_noise_gives_the_shares_that_are_put_down_to_chance():
    found = list(map(variation, np.random.default_rng(0).normal(size=(2000, 5, 4, 3))))
    mean = {name: np.mean([each[name] for each in found]) for name in found[0]}
    assert variation_by_chance((5, 4, 3), mean.pop("seed")) == pytest.approx(mean, abs=0.005)


def test_misses_tie_for_last():
    assert agreement([1, 2, math.inf, math.inf], [3, 5, math.inf, math.inf]) == pytest.approx(1)
    assert agreement([1, 2, math.inf], [math.inf, 2, 1]) == pytest.approx(-1)
    assert math.isnan(agreement([1, 2], [math.inf] * 2))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), unique=True))
def test_the_front_is_what_nothing_dominates(points):
    free = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    front = pareto_front([cost for cost, _ in points], [gain for _, gain in points])
    assert [points[at] for at in front] == sorted(free)
