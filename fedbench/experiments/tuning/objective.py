"""The objective of a study, and how it is computed from a trial's stored curve."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from optuna.study import StudyDirection

from fedbench.spec.schema import ObjectiveName
from fedbench.store.runs import StoredRun


class TrialResult(NamedTuple):
    """A trial's metrics on the validation images, at the round where the trial ended."""

    rounds: int
    accuracy: float
    best_accuracy: float
    rounds_to_target: int | None
    bytes: int
    diverged: bool


@dataclass(frozen=True)
class Objective:
    name: ObjectiveName
    target: float
    rounds: int

    @property
    def directions(self) -> list[StudyDirection]:
        """The direction in which each of `values` is optimized."""
        return {
            "accuracy": [StudyDirection.MAXIMIZE],
            "rounds-to-target": [StudyDirection.MINIMIZE],
            "pareto": [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE],
        }[self.name]

    def progress(self, accuracy: float) -> float:
        """Return the value that the pruner compares, in the objective's direction."""
        return 1 - accuracy if self.name == "rounds-to-target" else accuracy

    def is_met(self, progress: float) -> bool:
        return self.name == "rounds-to-target" and progress <= self.progress(self.target)

    def result(self, run: StoredRun) -> TrialResult:
        state, diverged = run.state, run.state.status == "diverged"
        reached = run.rounds_to_target(self.target)
        sent = state.bytes_up + state.bytes_down
        # The bytes are scaled to a full run, or diverging early would look cheap on the Pareto
        # front.
        if diverged:
            sent = sent * self.rounds // state.rounds_done if state.rounds_done else 2**63
        return TrialResult(
            state.rounds_done,
            0.0 if diverged else state.latest_accuracy or 0.0,
            0.0 if diverged else max(state.curve.get("accuracy", [0.0])),
            int(reached) if math.isfinite(reached) and not diverged else None,
            sent,
            diverged,
        )

    def values(self, result: TrialResult) -> list[float]:
        if self.name == "rounds-to-target":
            # Missing the target is worse than reaching it late, and a near miss beats a far one.
            miss = self.rounds + 1 + self.target - result.best_accuracy
            return [result.rounds_to_target or miss]
        return [result.accuracy, result.bytes][: len(self.directions)]

    def score(self, result: TrialResult) -> tuple[float, ...]:
        """Return a sort key, where higher is better. On a Pareto front, accuracy decides."""
        speed = -self.values(result)[0] if self.name == "rounds-to-target" else 0
        return not result.diverged, speed, result.accuracy, -result.bytes
