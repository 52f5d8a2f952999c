"""What a study aims at, and what a trial's stored curve says of it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from optuna.study import StudyDirection

from fedbench.spec.schema import ObjectiveName
from fedbench.store.runs import StoredRun


class TrialResult(NamedTuple):
    """On the validation images, at the round where the trial ended."""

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
        """Of each of its `values`."""
        return {
            "accuracy": [StudyDirection.MAXIMIZE],
            "rounds-to-target": [StudyDirection.MINIMIZE],
            "pareto": [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE],
        }[self.name]

    def progress(self, accuracy: float) -> float:
        """What a pruner compares, in the objective's direction."""
        return 1 - accuracy if self.name == "rounds-to-target" else accuracy

    def is_met(self, progress: float) -> bool:
        return self.name == "rounds-to-target" and progress <= self.progress(self.target)

    def result(self, run: StoredRun) -> TrialResult:
        state, diverged = run.state, run.state.status == "diverged"
        reached = run.rounds_to_target(self.target)
        sent = state.bytes_up + state.bytes_down
        if diverged:  # or a trial would gain, on the Pareto front, by blowing up early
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
            # A miss is worse than any hit, and a near miss better than a far one.
            miss = self.rounds + 1 + self.target - result.best_accuracy
            return [result.rounds_to_target or miss]
        return [result.accuracy, result.bytes][: len(self.directions)]

    def score(self, result: TrialResult) -> tuple[float, ...]:
        """Higher is better. Of a Pareto front, the most accurate trial is the best."""
        speed = -self.values(result)[0] if self.name == "rounds-to-target" else 0
        return not result.diverged, speed, result.accuracy, -result.bytes
