"""The summary of one entry's seeds. A seed that missed, diverged or failed is never hidden."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fedbench.report.statistics import BySeed, Estimate, estimate
from fedbench.store.records import RunRecord
from fedbench.store.runs import StoredRun


@dataclass(frozen=True, eq=False)
class CellResult:
    runs: Sequence[StoredRun]
    target: float

    @property
    def record(self) -> RunRecord:
        """The first run's record. It describes all the cell's runs, which differ only in seed."""
        return self.runs[0].record

    @property
    def name(self) -> str:
        return f"{self.record.labels.architecture} + {self.record.labels.algorithm}"

    @property
    def key(self) -> str:
        return self.record.run_id

    @property
    def weights(self) -> str:
        return self.record.weights_tag or "scratch"

    @property
    def tuning_trials(self) -> int:
        return self.record.tuning.trials if self.record.tuning else 0

    @cached_property
    def statuses(self) -> Counter[str]:
        return Counter(run.state.status for run in self.runs)

    @property
    def is_whole(self) -> bool:
        return self.statuses["done"] == len(self.runs)

    @property
    def is_pooled(self) -> bool:
        """Whether one client got all the data, which makes the cell an unranked reference."""
        return len(self.record.client_sizes) > 1 and any(r.state.clients == 1 for r in self.runs)

    @cached_property
    def is_ranked(self) -> bool:
        return self.is_whole and not self.is_pooled

    def is_trained_like(self, other: "CellResult") -> bool:
        first, second = self.record.settings, other.record.settings
        parts = ["train", "architecture"]
        if self.name == other.name:
            parts.append("algorithm")
        return all(first[part] == second[part] for part in parts)

    @cached_property
    def accuracies(self) -> BySeed:
        return {run.seed: run.accuracy for run in self.done}

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(list(self.accuracies.values()), self.resolution)

    @property
    def accuracy(self) -> float:
        return self.estimate.mean

    @property
    def resolution(self) -> float:
        """The accuracy that one test image is worth."""
        return 1 / (sum(self.record.test_sizes) or math.inf)

    @property
    def bytes(self) -> float:
        return self.mean_of("bytes_up") + self.mean_of("bytes_down")

    @cached_property
    def reached(self) -> int:
        return sum(map(math.isfinite, self._rounds(self.target)))

    @cached_property
    def rounds_to_target(self) -> float:
        return self.rounds_to(self.target)

    def rounds_to(self, target: float) -> float:
        """Return the median over seeds, since one missed target would make a mean infinite."""
        return statistics.median(self._rounds(target)) if self.ended else math.nan

    @property
    def tms(self) -> float:
        return self.record.parameters * self.rounds_to_target

    @property
    def ended(self) -> int:
        return self.statuses["done"] + self.statuses["diverged"]

    def mean_of(self, column: str) -> float:
        return _mean([run.final(column) for run in self.done])

    def measure(self, name: str) -> float:
        return _mean([run.measures()[name] for run in self.done])

    @cached_property
    def done(self) -> list[StoredRun]:
        return [run for run in self.runs if run.state.status == "done"]

    def _rounds(self, target: float) -> list[float]:
        # Counting unfinished seeds only once they reach the target would favour the quick ones.
        return [run.rounds_to_target(target) for run in self.runs if run.state.is_final]


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan
