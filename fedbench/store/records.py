"""The JSON files of the store. docs/store.md describes them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic import BaseModel, Field

from fedbench.utils.disk import write_atomically
from fedbench.utils.errors import InputError

FORMAT = 1

Status = Literal["running", "done", "diverged", "failed"]


class DamagedFile(InputError):
    """A sweep mends what it can write again. A report can only say so."""


class Record(BaseModel, ser_json_inf_nan="strings"):
    format: int = FORMAT

    @classmethod
    def read(cls, file: Path) -> Self:
        content = file.read_bytes()
        try:
            # Ours start with their format, and parsing a long curve twice would show.
            is_known = content.startswith(b'{"format":%d,' % FORMAT)
            if not is_known and (found := Record.model_validate_json(content).format) > FORMAT:
                raise InputError(
                    f"{file} has format {found}, and this fedbench reads up to {FORMAT}; upgrade it"
                )
            return cls.model_validate_json(content)
        except pydantic.ValidationError as error:
            raise DamagedFile(
                f"{file} is damaged ({error.errors()[0]['msg']}); run its sweep again"
            ) from None

    def write(self, file: Path, *, flush: bool = True) -> None:
        write_atomically(file, self.model_dump_json().encode(), flush=flush)


class SweepRecord(Record):
    """fedbench.json: what the latest sweep into the folder was called and aimed at."""

    name: str
    target: float
    left_out: int = 0  # superseded runs that a site does not hold


class Labels(BaseModel, frozen=True):
    dataset: str
    partition: str
    architecture: str
    algorithm: str


class Reported(BaseModel, ser_json_inf_nan="strings"):
    """Someone else's figures for a run's cell. They are only ever shown, never ranked."""

    source: str
    target: float
    figures: dict[str, float]
    changes: list[str]  # how our runs may differ from the study that the figures belong to


class Tuning(BaseModel):
    """How a run's values were chosen."""

    trials: int
    rounds: int  # of a trial
    objective: str
    mode: str
    seed: int
    keys: list[str]  # such as train.lr
    terms: str = ""
    unusual: str = ""  # the values of keys that are not tuned by default
    is_stale: bool = False  # its other settings have changed since


class RunRecord(Record):
    """run.json: what a run is. Each sweep that asks for the run writes it."""

    run_id: str = Field(pattern=r"^\w+$")  # it names a folder
    settings_id: str  # shared by the runs that differ only in their seed
    settings: dict[str, Any]  # all that run_id is the digest of
    labels: Labels
    note: str = ""
    overrides: str = ""  # the options of its entries that the spec's overrides changed
    reported: Reported | None = None
    tuning: Tuning | None = None
    listed_at: float = 0.0
    position: int = 0  # in that sweep's spec
    parameters: int
    weights_tag: str | None = None  # It names the pretrained weights, if there are any.
    client_sizes: list[int]
    ks: float
    data_notes: list[str] = Field(default_factory=list)
    classes: list[str] = Field(default_factory=list)
    test_sizes: list[int] = Field(default_factory=list)  # of each class
    class_counts: list[list[int]] = Field(default_factory=list)  # by client, unless they are many
    spec: dict[str, Any] | None = None  # of its cell alone
    files: list[str] = Field(default_factory=list)  # that this spec names

    @pydantic.model_validator(mode="after")
    def _migrate_weights_tag(self) -> Self:
        """The first release kept the tag only in the architecture's label."""
        if self.weights_tag is None and self.settings.get("architecture", {}).get("weights"):
            tag = self.labels.architecture.rpartition(", pretrained ")[2]
            self.weights_tag = tag.partition(" [folder ")[0]
        return self


class RunState(Record):
    """state.json: how far a run has come."""

    status: Status = "running"
    clients: int | None = None  # as its algorithm arranged them
    rounds_done: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0
    training_seconds: float = 0.0  # without evaluation
    checkpoint_seconds: float = 0.0
    images_trained: int = 0
    peak_memory: int | None = None
    macs: int | None = None
    mean_activation: float | None = None
    curve: dict[str, list[int | float]] = Field(default_factory=dict)  # columns
    class_accuracy: list[float | None] = Field(default_factory=list)  # at the last evaluation
    environments: list[dict[str, str]] = Field(default_factory=list)
    fast_paths: list[str] = Field(default_factory=list)
    declined_paths: dict[str, str] = Field(default_factory=dict)  # with the reason
    same_as: str | None = None  # the run that was trained in its place
    error: str | None = None

    @property
    def is_final(self) -> bool:
        """Divergence is a result. A crash is not, and is tried again."""
        return self.status in ("done", "diverged")

    @property
    def latest_accuracy(self) -> float | None:
        return self.curve["accuracy"][-1] if self.curve else None

    def column(self, name: str) -> list[int | float]:
        """One column of the curve. A release that did not record it leaves it as NaN."""
        return self.curve.get(name) or [math.nan] * len(self.curve.get("round", ()))

    def add_to_curve(self, row: Mapping[str, float]) -> None:
        self.curve |= {name: [*self.column(name), value] for name, value in row.items()}
