"""The verdicts on a table's cells: which is best, which are worse, and how any two compare.

pair_tests.py and verdicts.py work on numbers. This file decides which cells take part, and with
which numbers. Cells that share their runs are tested as one, and all get that one's verdicts.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from fedbench.metrics.predictions import Floats, Mask
from fedbench.statistics import samples
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import BySeed, MeanEstimate, collapses
from fedbench.statistics.folds import paired_values, widening
from fedbench.statistics.leads import is_flattered_in_speed, rounds_by_run, seconds_by_run
from fedbench.statistics.pair_tests import (
    MAX_SEEDS,
    PairTests,
    pair_tests,
    score_matrix,
    sequential_tests,
)
from fedbench.statistics.verdicts import Difference, Judgement, TableVerdicts, shared_gap

Measure = Literal["score", "rounds", "tms", "time"]
LEAST_SECONDS = 1e-9  # A run in which no client was ever reached may take no time.


class Ranking:
    """A whole table, tested once. Use `among` for some of its cells.

    A cell that lost a seed, lacks the metric or is not federated is not ranked. Costs are
    compared as ratios, so their gap is the natural logarithm of the second's cost over the first's.

    `originals` maps each variant of a method to that method. A variant is not ranked beside its
    original, or test scores would choose the method's options.
    """

    def __init__(
        self,
        cells: Sequence[CellResult],
        measure: Measure = "score",
        originals: Mapping[CellResult, CellResult] | None = None,
    ) -> None:
        self.metric = cells[0].metric
        self.measure = measure
        self._originals = originals or {}
        all_steps = [cell.record.seed_steps for cell in cells]
        self.seed_steps = max(all_steps, key=lambda steps: (len(steps), steps))
        self._scores = {cell: _signed_values(cell, measure) for cell in cells}
        self._resolution = _resolution(cells, measure)

        whole = [cell for cell in cells if self._is_whole(cell)]
        has_same_steps = all(steps == self.seed_steps for steps in all_steps)
        if measure == "score" and self.seed_steps and has_same_steps:
            # A cell that lost a seed took part in the sweep's steps until then.
            tested = distinct([*whole, *cells])
            tests, _ = _test_in_steps(tested, MAX_SEEDS)
        else:
            tested = distinct(whole)
            tests = self._test_at_once(tested)
        if cells[0].folds:
            tests = tests.without_planning()

        rows = {cell.computation: row for row, cell in enumerate(tested)}
        self._rows = {cell: rows[cell.computation] for cell in whole}
        self._verdicts = TableVerdicts(
            [self._scores[cell] for cell in tested],
            self._resolution,
            tests,
            (lambda: samples.surviving_leads(tested)) if measure == "score" else None,
        )
        self._rank(cells)

    def among(self, cells: Sequence[CellResult]) -> "Ranking":
        """Return the ranking of some of the table's cells. Their pairs are not tested again."""
        view = copy.copy(self)
        view._rank(cells)
        return view

    def of(self, cell: CellResult) -> Judgement:
        if cell not in self._judgements:
            self._judgements[cell] = self._judge(cell)
        return self._judgements[cell]

    def between(self, first: CellResult, second: CellResult) -> Difference:
        """Compare any two cells of the table, also a reference or one that cannot win."""
        if first not in self._rows or second not in self._rows:
            gap = shared_gap(self._scores[first], self._scores[second], self._resolution)
            return Difference(gap, "no claim")
        if self._rows[first] == self._rows[second]:
            return Difference(MeanEstimate(0.0, len(self._scores[first]), 0.0), "undecided", 1.0)

        difference = self._verdicts.between(self._rows[first], self._rows[second])
        if self.measure != "score" and difference.gap:
            is_first_in_doubt = difference.gap.mean >= 0 and is_flattered_in_speed(first)
            is_second_in_doubt = difference.gap.mean <= 0 and is_flattered_in_speed(second)
            if is_first_in_doubt or is_second_in_doubt:
                return Difference(difference.gap, "no claim")
        return difference

    def _rank(self, cells: Sequence[CellResult]) -> None:
        shown = set(cells)
        self.variants = {cell for cell in cells if self._originals.get(cell) in shown}
        ranked = [cell for cell in cells if self._takes_part(cell)]
        self._rivals = {self._rows[cell]: cell for cell in distinct(ranked) if self._can_win(cell)}
        self._is_rival = np.zeros(len(self._verdicts.entries), bool)
        self._is_rival[list(self._rivals)] = True
        self._judgements: dict[CellResult, Judgement] = {}

        best_row = None
        self.best: CellResult | None = None
        if self._rivals:
            best_row = self._verdicts.best_of(list(self._rivals))
            self.best = self._rivals[best_row]

        # The best cell comes first, even if one that cannot win has a higher score.
        def place(cell: CellResult) -> tuple[bool, float]:
            row = self._rows[cell]
            return row != best_row, -self._verdicts.means[row]

        self.cells = sorted(ranked, key=place)
        has_several_runs = any(len(cell.runs) > 1 for cell in ranked)
        self.is_tested = has_several_runs and len(distinct(ranked)) > 1

    def _takes_part(self, cell: CellResult) -> bool:
        return cell in self._rows and not cell.is_pooled and cell not in self.variants

    def _judge(self, cell: CellResult) -> Judgement:
        if self.best is None or cell not in self._scores:
            return Judgement("no claim")
        if not self._takes_part(cell):
            return Judgement("no claim", self.between(self.best, cell).gap)
        best_row = self._rows[self.best]
        judgement, rival_row = self._verdicts.judge(self._rows[cell], best_row, self._is_rival)
        if rival_row is None:
            return judgement
        return judgement._replace(rival=self._rivals[rival_row])

    def _test_at_once(self, cells: Sequence[CellResult]) -> PairTests:
        """If the seeds were sequential, this takes one step's share of the error."""
        return pair_tests(
            score_matrix([self._scores[cell] for cell in cells]),
            self._resolution,
            is_rival=np.array([self._can_win(cell) for cell in cells], bool),
            counted=sum(not cell.is_pooled for cell in cells),
            steps=len(self.seed_steps) or 1,
        )

    def _is_whole(self, cell: CellResult) -> bool:
        if self.measure == "score":
            return cell.has_scores
        return cell.has_scores and bool(self._scores[cell])

    def _can_win(self, cell: CellResult) -> bool:
        if self.measure == "score":
            return cell.can_win
        return cell.can_win and not is_flattered_in_speed(cell)


def contenders(cells: Sequence[CellResult], seeds: int) -> list[CellResult]:
    """Return the cells that may still be best after this many sequential seeds, if several may.

    The seeds alone decide this. The test sample has no say.
    """
    federated = [cell for cell in cells if not cell.is_pooled]
    if not federated:
        return []
    tested = distinct(federated)
    _, is_eliminated = _test_in_steps(tested, seeds)
    eliminated = {tested[row].computation for row in np.flatnonzero(is_eliminated)}

    remaining = []
    for cell in federated:
        has_all_seeds = cell.seed_scores.keys() >= set(range(seeds))
        is_left = has_all_seeds and cell.computation not in eliminated
        if is_left and cell.with_first_seeds(seeds).can_win:
            remaining.append(cell)
    if len(distinct(remaining)) < 2:
        return []
    return remaining


def collapsed_seeds(cells: Sequence[CellResult]) -> dict[CellResult, list[int]]:
    """Return the seeds that ended far below their cell's other seeds, for the cells with any."""
    tested = distinct(cells)
    seeds = collapses(list(map(_signed_seed_scores, tested)), cells[0].resolution)
    by_computation = dict(zip([cell.computation for cell in tested], seeds, strict=True))
    collapsed = {cell: by_computation[cell.computation] for cell in cells}
    return {cell: seeds for cell, seeds in collapsed.items() if seeds}


def distinct(cells: Sequence[CellResult]) -> list[CellResult]:
    """Of cells that share their runs, keep the first."""
    by_computation: dict[str, CellResult] = {}
    for cell in cells:
        by_computation.setdefault(cell.computation, cell)
    return list(by_computation.values())


def _test_in_steps(cells: Sequence[CellResult], up_to: int) -> tuple[PairTests, Mask]:
    """Test sequential seeds as their sweep did, up to this many seeds."""
    steps = cells[0].record.seed_steps
    folds = cells[0].folds

    def by_fold(seeds: int) -> Floats:
        firsts = [cell.with_first_seeds(seeds) for cell in cells]
        scores = [cell.signed_scores if cell.runs else {} for cell in firsts]
        return score_matrix(scores, range(folds or 0))

    return sequential_tests(
        score_matrix(list(map(_signed_seed_scores, cells)), range(max(steps, default=0))),
        cells[0].resolution,
        steps,
        can_win=lambda row, seeds: cells[row].with_first_seeds(seeds).can_win,
        is_reference=np.array([cell.is_pooled for cell in cells]),
        up_to=up_to,
        by_fold=by_fold if folds else None,
    )


def _signed_seed_scores(cell: CellResult) -> BySeed:
    return {seed: cell.metric.sign * score for seed, score in cell.seed_scores.items()}


def _signed_values(cell: CellResult, measure: Measure) -> BySeed:
    """Logarithms keep a slow entry's larger spread from counting for more than it should."""
    if measure == "score":
        return cell.signed_scores
    if math.isnan(cell.rounds_to_target):
        return {}
    if measure == "time":
        if math.isnan(cell.seconds_to_target):
            return {}
        by_run = seconds_by_run(cell)
        costs = {repeat: -math.log(max(by_run[repeat], LEAST_SECONDS)) for repeat in by_run}
        return paired_values(costs, cell.folds)
    if measure == "tms" and (cell.record.has_sub_models or cell.is_pooled):
        return {}
    round_cost = max(cell.record.parameters_sent, 1) if measure == "tms" else 1
    by_run = rounds_by_run(cell)
    costs = {repeat: -math.log(round_cost * rounds) for repeat, rounds in by_run.items()}
    return paired_values(costs, cell.folds)


def _resolution(cells: Sequence[CellResult], measure: Measure) -> float:
    """Rounds are known only to one evaluation, which matters most for the quickest entry."""
    if measure == "score":
        return cells[0].resolution
    rounds = [cell.rounds_to_target for cell in cells if cell.can_win]
    train = cells[0].record.settings.train
    quickest = min(filter(math.isfinite, rounds), default=train.rounds)
    return widening(cells[0].folds) * math.log1p(train.eval_every / quickest)
