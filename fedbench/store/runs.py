"""Stored runs, and the figures that are defined on one run."""

import math
from dataclasses import dataclass

from fedbench.store.folders import StudyFolder
from fedbench.store.records import Labels, Listing, State

# Where classes or clients are unequal, accuracy alone hides the small ones.
FAIRER_FIGURES = ("balanced_accuracy", "macro_f1", "worst_client_accuracy")


@dataclass(frozen=True)
class StoredRun:
    listing: Listing
    state: State
    superseded: bool  # a later sweep gave its place in the tables to other settings

    @property
    def accuracy(self) -> float:
        """After the last round, so a run that has not reached it has none."""
        return self.final("accuracy")

    def final(self, column: str) -> float:
        return self.state.curve[column][-1] if self.state.status == "done" else math.nan

    def measures(self) -> dict[str, float]:
        """Of its model and its training. NaN where one was not measured."""
        state = self.state
        speed = state.images_trained / state.training_seconds if state.training_seconds else None
        values = {
            "macs": state.macs,
            "mean_activation": state.mean_activation,
            "images_per_second": speed,
            "peak_memory": state.peak_memory,
        }
        return {name: math.nan if value is None else value for name, value in values.items()}

    def rounds_to_target(self, target: float) -> float:
        """Infinite if the run ended short of the target, and NaN if it may yet reach it."""
        curve = self.state.curve
        for number, accuracy in zip(curve.get("round", ()), curve.get("accuracy", ()), strict=True):
            if accuracy >= target:
                return float(number)
        return math.inf if self.state.is_final else math.nan

    def tms(self, target: float) -> float:
        return self.listing.parameters * self.rounds_to_target(target)


def read_runs(folder: StudyFolder) -> list[StoredRun]:
    """Every run in the folder: the latest sweep's first, in the order of its spec."""
    listings = [run.listing() for run in folder.runs()]
    listings.sort(key=lambda listing: (-listing.listed_at, listing.position))
    latest: dict[str, Listing] = {}
    current: dict[Labels, str] = {}
    seats: dict[tuple[Labels, int], str] = {}
    runs = []
    for listing in listings:
        # Seeds that the latest sweep did not name still belong to its cell.
        listing.labels = latest.setdefault(listing.settings_id, listing).labels
        is_current = (
            current.setdefault(listing.labels, listing.settings_id) == listing.settings_id
            and seats.setdefault((listing.labels, listing.settings["seed"]), listing.run_id)
            == listing.run_id
        )
        runs.append(StoredRun(listing, folder.run(listing.run_id).state(), not is_current))
    return runs
