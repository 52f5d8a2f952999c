"""A successive-halving pruner that depends only on the stored curves.

With Optuna's own pruner, a trial that later diverged would set the threshold for later trials.
"""

import math
from collections.abc import Sequence

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fedbench.spec.recipe import Train

REDUCTION = 3  # A third of the trials pass each rung.


def rungs(train: Train, warmup: float) -> list[int]:
    """Return the evaluation rounds at which trials may be pruned."""
    first = math.ceil(max(train.rounds / REDUCTION**2, warmup))
    cuts = (
        math.ceil(at / train.eval_every) * train.eval_every for at in (first, first * REDUCTION)
    )
    return [cut for cut in cuts if cut < train.rounds]


class SuccessiveHalving(optuna.pruners.BasePruner):
    def __init__(self, rungs: Sequence[int]) -> None:
        self._rungs = rungs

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
        ahead = sum(rival > sign * trial.intermediate_values[step] for rival in rivals)
        return ahead >= max(1, (len(rivals) + 1) // REDUCTION)
