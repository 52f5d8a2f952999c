"""A successive-halving pruner that depends only on the stored curves.

With Optuna's own pruner, a trial that later diverged would set the threshold for later trials.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fedbench.spec.recipe import Train


class Schedule(NamedTuple):
    first: float  # The first rung is at this share of the rounds.
    growth: float  # The second is this many times as late.
    reduction: int  # One trial in this many passes a rung.

    def rungs(self, train: Train, warmup: float) -> list[int]:
        """Return the evaluation rounds at which trials may be pruned."""
        first = math.ceil(max(round(train.rounds * self.first, 9), warmup))
        rounds = (first, first * self.growth)
        cuts = (math.ceil(at / train.eval_every) * train.eval_every for at in rounds)
        return [cut for cut in cuts if cut < train.rounds]

    def prunes(self, score: float, rivals: Sequence[float]) -> bool:
        """Higher scores are better."""
        ahead = sum(rival > score for rival in rivals)
        return ahead >= max(1, (len(rivals) + 1) // self.reduction)


# Early scores are mostly noise under skew. A study keeps the schedule that it was begun with.
SCHEDULES = {"early": Schedule(1 / 9, 3, 3), "late": Schedule(1 / 2, 1.5, 2)}


class SuccessiveHalving(optuna.pruners.BasePruner):
    def __init__(self, schedule: Schedule, rungs: Sequence[int]) -> None:
        self._schedule, self._rungs = schedule, rungs

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if (step := trial.last_step) not in self._rungs:
            return False
        assert step is not None
        sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
        rivals = [
            sign * other.intermediate_values[step]
            for other in study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))
            if step in other.intermediate_values and not other.user_attrs["outcome"]["diverged"]
        ]
        return self._schedule.prunes(sign * trial.intermediate_values[step], rivals)
