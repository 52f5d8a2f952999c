"""Where things are in an output folder, and who may write to them."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from fedbench.errors import InputError, at
from fedbench.spec.schema import check_target
from fedbench.store.records import Damaged, Listing, State, Study

STUDY_FILE = "fedbench.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def weights_file(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def local_weights_file(self) -> Path:
        return self.path / "local-weights.safetensors"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    def lock(self) -> BaseFileLock:
        """Held while the run trains. The system frees it when its holder dies."""
        return FileLock(self.path / ".lock")

    def listing(self) -> Listing:
        return Listing.read(self.path / "run.json")

    def write_listing(self, listing: Listing) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        listing.write(self.path / "run.json")

    def state(self) -> State:
        file = self.path / "state.json"
        return State.read(file) if file.exists() else State()

    def mendable_state(self) -> State:
        """If it is damaged, the run goes on from its checkpoint or starts again."""
        try:
            return self.state()
        except Damaged:
            return State()

    def commit(self, state: State, *, flush: bool = True) -> None:
        state.write(self.path / "state.json", flush=flush)

    def tidy(self) -> None:
        """Remove what a finished run does not need."""
        shutil.rmtree(self.checkpoint, ignore_errors=True)
        for pattern in (".state.json.*.partial", ".*.safetensors.*.partial"):
            for file in self.path.glob(pattern):
                file.unlink(missing_ok=True)


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run_id)

    def runs(self) -> Iterator[RunFolder]:
        return (RunFolder(file.parent) for file in self.path.glob("runs/*/run.json"))

    def study(self) -> Study:
        if not (self.path / STUDY_FILE).is_file():
            inside = sorted(file.parent for file in self.path.glob(f"*/{STUDY_FILE}"))
            mend = f"did you mean {inside[0]}?" if inside else "give the --out folder of a sweep"
            raise InputError(f"{self.path} holds no sweep; {mend}")
        return Study.read(self.path / STUDY_FILE)

    def target(self, asked: float | None) -> float:
        """The target asked for, or else that of the latest sweep."""
        stored = self.study().target
        with at("target"):
            return stored if asked is None else check_target(asked)

    def check_format(self) -> None:
        """Refuse to add to a folder that a later release wrote."""
        if (self.path / STUDY_FILE).is_file():
            with suppress(Damaged):
                self.study()

    def write_study(self, study: Study) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        study.write(self.path / STUDY_FILE)
