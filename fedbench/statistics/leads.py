"""How far one side of a planned claim is ahead of the other, paired by seed.

`seed_scores` measures a cell, `combined` adds up several of those, and `lead_of` subtracts two.
A lost seed or a missed target makes a cell look better than it is, so a lead also says in which
directions it can be trusted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import ALPHA, BySeed, MeanEstimate, paired
from fedbench.statistics.folds import paired_values, widening
from fedbench.store.records import SIMULATED_SECONDS
from fedbench.store.runs import Repeat


class SeedScores(NamedTuple):
    """One side of a lead."""

    scores: BySeed  # Higher is better.
    resolution: float  # The scores move in steps of this size.
    is_whole: bool  # No seed was lost.
    is_flattered: bool  # Its true scores may be worse, as they are if a seed missed the target.
    steps: int  # Sequential seeds are judged this many times, which a verdict allows for.
    folds: int | None = None


class Lead(NamedTuple):
    gap: MeanEstimate
    can_be_ahead: bool  # A gap above zero can be trusted.
    can_be_behind: bool  # A gap below zero can be trusted.
    steps: int

    def interval(self, tests: int = 1) -> tuple[float, float]:
        """Return the bounds that decide a claim, allowing for the steps and for `tests` leads.

        The interval to show is the plain one, `gap.margin`.
        """
        margin = self.gap.margin_at(ALPHA / self.steps / tests)
        return self.gap.mean - margin, self.gap.mean + margin


def lead_of(first: SeedScores, second: SeedScores) -> Lead:
    is_whole = first.is_whole and second.is_whole
    return Lead(
        gap=paired(first.scores, second.scores, max(first.resolution, second.resolution)),
        can_be_ahead=is_whole and not first.is_flattered,
        can_be_behind=is_whole and not second.is_flattered,
        steps=max(first.steps, second.steps),
    )


def seed_scores(cell: CellResult, measure: str = "score") -> SeedScores:
    """`measure` is "score", "rounds", "tms" or "time"."""
    steps = len(cell.record.seed_steps) or 1
    if measure == "score":
        return SeedScores(
            cell.signed_scores,
            cell.resolution,
            cell.has_scores,
            is_flattered=False,
            steps=steps,
            folds=cell.folds,
        )

    train = cell.record.settings.train
    is_known = not math.isnan(cell.rounds_to_target)
    if measure == "time":
        is_known = is_known and math.isfinite(cell.simulated_seconds)
        round_cost = cell.simulated_seconds / train.rounds if is_known else 0.0
        costs = seconds_by_run(cell) if is_known else {}
    else:
        round_cost = cell.record.parameters_sent if measure == "tms" else 1
        costs = {repeat: round_cost * rounds for repeat, rounds in rounds_by_run(cell).items()}
    if measure == "tms" and (cell.record.has_sub_models or cell.is_pooled):
        is_known = False
    return SeedScores(
        scores=paired_values({repeat: -cost for repeat, cost in costs.items()}, cell.folds),
        resolution=widening(cell.folds) * round_cost * train.eval_every,
        is_whole=cell.is_whole and is_known,
        is_flattered=is_flattered_in_speed(cell),
        steps=steps,
        folds=cell.folds,
    )


def is_flattered_in_speed(cell: CellResult) -> bool:
    """Whether its rounds to the target look better than they are, so that it cannot be ahead."""
    if cell.record.has_rounded_scores:  # A score may have been rounded up to the target.
        return True
    has_missed = cell.reached < len(cell.runs)
    # A model that only guesses may be at the target from the start, and has won nothing by that.
    return has_missed or cell.is_barred_for_one_class or cell.only_guesses


def rounds_by_run(cell: CellResult) -> dict[Repeat, float]:
    """A miss counts as one round more than it could have run, which flatters its entry."""
    rounds = {}
    for run in cell.complete:
        reached_in = run.rounds_to_target(cell.target, cell.metric)
        rounds[run.repeat] = min(reached_in, run.record.settings.train.rounds + 1)
    return rounds


def seconds_by_run(cell: CellResult) -> dict[Repeat, float]:
    """A miss counts as the whole run's simulated time, which flatters its entry."""
    seconds = {}
    for run in cell.complete:
        reached_in = run.rounds_to_target(cell.target, cell.metric)
        seconds[run.repeat] = min(run.seconds_until(reached_in), run.final(SIMULATED_SECONDS))
    return seconds


def combined(parts: Sequence[SeedScores], weights: Sequence[float]) -> SeedScores:
    """Return their weighted sum, on the seeds that all have."""
    shared_seeds = set.intersection(*(set(part.scores) for part in parts))
    if len({part.folds for part in parts}) > 1:  # Seeds and unlike folds cannot be paired.
        shared_seeds = set()
    weighted_parts = list(zip(parts, weights, strict=True))
    sums = {}
    for seed in sorted(shared_seeds):
        sums[seed] = sum(weight * part.scores[seed] for part, weight in weighted_parts)
    return SeedScores(
        scores=sums,
        resolution=max(part.resolution for part in parts),
        is_whole=all(part.is_whole for part in parts),
        is_flattered=any(part.is_flattered for part in parts),
        steps=max(part.steps for part in parts),
        folds=parts[0].folds,
    )
