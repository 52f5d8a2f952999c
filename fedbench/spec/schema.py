"""The keys of a spec, with their types, bounds and defaults. docs/spec.md explains each.

`Spec`, at the end, is the whole file. The classes before it are its sections. Those under `train`
are in recipe.py.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from fedbench.metrics.catalog import check_fraction
from fedbench.spec.labels import IDEAL
from fedbench.spec.ranges import Searched
from fedbench.spec.recipe import Count, GriddedTrain, Positive, Train
from fedbench.utils.errors import InputError
from fedbench.utils.validation import StrictModel, as_list

Item = TypeVar("Item")
ObjectiveName = Literal["accuracy", "rounds-to-target", "pareto"]
Mode = Literal["full", "cheap"]
Ordered = Literal["architectures", "algorithms"]
FigureName = Literal[
    "curves",
    "algorithm-curves",
    "time-curves",
    "grid",
    "heat-map",
    "bytes",
    "skew",
    "by-client",
    "drift",
    "clients",
]
# Overrides and tuning can change these parts of a cell.
SECTIONS = ("train", "architecture", "algorithm")
USUAL_TARGET = 0.9
MAX_LISTED_SEEDS = 100_000
MAX_SEQUENTIAL_SEEDS = 100
MAX_TRIALS = 10_000
SEED_STEP_GROWTH = 1.6  # Each step spends a part of the allowed error rate, so there should be few.
_SEED_RANGE = re.compile(r"(\d{1,18}) *(?:-|\.\.) *(\d{1,18})")
_WEB_ADDRESS = re.compile(r"https?://[^\s/?#@\\<>\"]+([/?#][^\s<>\"]*)?", re.IGNORECASE)

Fraction = Annotated[float, AfterValidator(check_fraction)]
# In these two kinds of list, a single item needs no brackets.
AnyNumberOf = Annotated[list[Item], BeforeValidator(as_list), Field(default_factory=list)]
OneOrMore = Annotated[list[Item], BeforeValidator(as_list), Field(min_length=1)]


class SequentialSeeds(list[int]):
    """All the seeds that `seeds: {min: 3, max: 10}` may need.

    The sweep compares its entries after each number of seeds in `steps`, and may stop there.
    """

    steps: list[int]


class _SeedLimits(StrictModel):
    min: Annotated[int, Field(ge=2)] = 3
    max: Annotated[int, Field(le=MAX_SEQUENTIAL_SEEDS)]


def sequential_seeds(least: int, most: int) -> SequentialSeeds:
    if most < least:
        raise InputError(f"should be at least min, which is {least}", "max")
    seeds = SequentialSeeds(range(most))
    seeds.steps = [least]
    while seeds.steps[-1] < most:
        grown = round(SEED_STEP_GROWTH * seeds.steps[-1])
        seeds.steps.append(min(grown, most))
    return seeds


def seed_steps_of(seeds: Sequence[int]) -> list[int]:
    """Return the steps of sequential seeds. A plain list of seeds has none."""
    return seeds.steps if isinstance(seeds, SequentialSeeds) else []


def _read_seeds(value: Any, validate_list: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, Mapping):
        limits = _SeedLimits.check(value)
        return sequential_seeds(limits.min, limits.max)
    if isinstance(value, list | str):
        value = _expand_seed_ranges(as_list(value))
    seeds = validate_list(value)
    if len(set(seeds)) < len(seeds):
        raise InputError("a seed is repeated, and would be counted twice; list each once")
    return seeds


def _expand_seed_ranges(items: list[Any]) -> list[Any]:
    """Expand `0-4` or `0..4` into five seeds."""
    seeds = []
    for item in items:
        ends = _SEED_RANGE.fullmatch(str(item))
        if not ends:
            seeds.append(item)
            continue
        first, last = map(int, ends.groups())
        if not 0 <= last - first < MAX_LISTED_SEEDS - len(seeds):
            raise InputError(f"{item} should run upwards, over at most {MAX_LISTED_SEEDS:,} seeds")
        seeds.extend(range(first, last + 1))
    return seeds


Seeds = Annotated[list[int], Field(min_length=1), WrapValidator(_read_seeds)]


class When(StrictModel):
    """A condition on cells. Every key must match, and any name in a key's list will do."""

    dataset: OneOrMore[str] | None = None
    partition: OneOrMore[str] | None = None
    architecture: OneOrMore[str] | None = None
    algorithm: OneOrMore[str] | None = None
    scenario: OneOrMore[str] | None = None
    architecture_options: dict[str, Any] = Field(default_factory=dict)


class Override(StrictModel):
    """Changes to the cells that match `when`."""

    when: When
    train: Train = Train()
    architecture: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)


class Need(StrictModel):
    """A file or folder that the user must bring, and how to get it."""

    path: Path
    note: str


class ReportedFigures(When):
    """The metrics that a publication reports for the matching cells."""

    scenario: OneOrMore[str] | None = Field([IDEAL])
    accuracy: Fraction | None = None
    accuracy_range: Annotated[float, Field(ge=0, le=1)] | None = None
    rounds_to_target: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = None
    parameters: Count | None = None
    macs: Positive | None = None
    mean_activation: float | None = None


class ReportedBlock(StrictModel):
    """A publication's figures, to be shown beside ours."""

    source: str
    target: Fraction = USUAL_TARGET
    figures: OneOrMore[ReportedFigures]


class Claim(StrictModel):
    """The claim that each of `ahead` beats each of `behind`, or loses by under `allowance`."""

    claim: str
    source: str = ""
    measure: str | None = None  # It is a metric, "drop", "rounds", "tms" or "time".
    among: AnyNumberOf[str]  # The cells of both sides have these labels.
    ahead: OneOrMore[str]  # Each item is a label, or several that are joined by " + ".
    behind: OneOrMore[str]
    allowance: Annotated[float, Field(ge=0)] = 0


class RangeRule(StrictModel):
    """What tuning searches in the cells that match `when`."""

    when: When = When()
    train: dict[str, Searched] = Field(default_factory=dict)
    architecture: dict[str, Searched] = Field(default_factory=dict)
    algorithm: dict[str, Searched] = Field(default_factory=dict)


class Tune(StrictModel):
    """How tuning searches."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None  # With it, a sweep tunes.
    objective: ObjectiveName = "accuracy"
    mode: Mode = "full"
    validation: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    prune: bool = False
    seed: int | None = None
    ranges: AnyNumberOf[RangeRule]


class CellLabels(StrictModel):
    dataset: str
    partition: str
    architecture: str
    algorithm: str
    scenario: str = IDEAL


class Budget(StrictModel):
    """How much tuning one cell had."""

    trials: Annotated[int, Field(ge=0)]
    rounds: Count
    terms: str = ""  # This says how the search differed from the default one.
    is_exhausted: bool = False  # Every possible value was tried before the budget was spent.
    per_client_metric: str = ""  # Options of the clients' own models were tuned on this.


class TunedEntry(StrictModel):
    """The tuned values of one cell."""

    cell: CellLabels
    fold: int | None = None  # Each fold is tuned on its own training part.
    budget: Budget
    basis: str | None = None  # This is the digest of all settings that were not tuned.
    test_images: str | None = None  # This is the digest of the images that tuning never saw.
    validation_images: str | None = None  # Trials were scored on this split of the dataset's own.
    # The spec had these values before tuning, by keys such as train.lr.
    replaces: dict[str, Any] = Field(default_factory=dict)
    train: dict[str, Any] = Field(default_factory=dict)
    architecture: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        """The values of all three sections, by keys such as train.lr."""
        values = {}
        for section in SECTIONS:
            for name, value in getattr(self, section).items():
                values[f"{section}.{name}"] = value
        return values


class TunedBlock(StrictModel):
    """The values that tuning found."""

    objective: ObjectiveName
    mode: Mode
    seed: int
    metric: str = "accuracy"
    source: Path | None = None  # This spec was tuned. The path starts at `root`.
    source_digest: str | None = None
    allow_changes: bool = False  # The values are used even if the spec or the data has changed.
    entries: list[TunedEntry]


def _check_question(question: str) -> str:
    if len(question.strip().splitlines()) > 1:
        raise InputError("should be one line; move the rest to `note`")
    return question.strip()


def _check_url(url: str) -> str:
    """A site links to it, so it must neither run a script nor hold a password."""
    if url and not (_WEB_ADDRESS.fullmatch(url) and url.isprintable()):
        raise InputError("should be an address such as https://example.org/study, with no password")
    return url


class Spec(StrictModel):
    """A whole spec. Entries are checked later, because plug-ins define their keys."""

    name: str | None = None
    question: Annotated[str, AfterValidator(_check_question)] = ""
    url: Annotated[str, AfterValidator(_check_url)] = ""
    note: str = ""
    root: Path | None = None
    plugins: AnyNumberOf[Path]
    needs: AnyNumberOf[Need]
    datasets: OneOrMore[Any]
    architectures: OneOrMore[Any]
    algorithms: OneOrMore[Any]
    scenarios: OneOrMore[Any] = Field([IDEAL])
    exclude: AnyNumberOf[When]
    seeds: Seeds = Field([0])
    metric: str | None = None
    target: float | None = None  # The metric decides its bounds.
    claims: AnyNumberOf[Claim]
    ordered: Ordered | None = None
    figures: AnyNumberOf[Annotated[FigureName, BeforeValidator(lambda name: str(name).casefold())]]
    bandwidth: Positive | None = None  # It is in megabits a second.
    train: GriddedTrain = GriddedTrain()
    overrides: AnyNumberOf[Override]
    reported: ReportedBlock | None = None
    tune: Tune = Tune.check({})
    tuned: TunedBlock | None = None

    @property
    def fixed_metric(self) -> str | None:
        """The metric, unless fedbench is to choose it. Reported figures are of accuracy."""
        if self.metric is None and self.reported:
            return "accuracy"
        return self.metric

    @property
    def fixed_target(self) -> float | None:
        """The target, unless fedbench is to choose it from the test scores."""
        if self.target is not None:
            return self.target
        if self.reported and self.metric in (None, "accuracy"):
            return self.reported.target
        if self.tune.objective == "rounds-to-target":  # No test score may steer a tuning.
            return USUAL_TARGET
        return None
