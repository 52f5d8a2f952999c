"""The keys of a spec, with their types, bounds and defaults."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from fedbench.errors import InputError
from fedbench.spec.recipe import Count, Positive, Train
from fedbench.validation import Checked, as_list

Item = TypeVar("Item")


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise InputError("a seed is repeated, and would be counted twice; list each once")
    return seeds


def check_target(target: float) -> float:
    if not 0 < target <= 1:
        raise InputError(f"should be a fraction above 0 and up to 1 (0.9 for 90%), not {target:g}")
    return target


Fraction = Annotated[float, AfterValidator(check_target)]
AnyNumberOf = Annotated[list[Item], BeforeValidator(as_list), Field(default_factory=list)]
OneOrMore = Annotated[list[Item], BeforeValidator(as_list), Field(min_length=1)]


class When(Checked):
    dataset: OneOrMore[str] | None = None
    partition: OneOrMore[str] | None = None
    architecture: OneOrMore[str] | None = None
    algorithm: OneOrMore[str] | None = None
    architecture_options: dict[str, Any] = Field(default_factory=dict)


class Override(Checked):
    when: When
    train: Train = Train()
    architecture: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)


class Need(Checked):
    """A file or folder that the user must bring, and how to get it."""

    path: Path
    note: str


class ReportedFigures(When):
    """What a publication gives for the cells that match."""

    accuracy: Fraction | None = None
    accuracy_range: Annotated[float, Field(ge=0, le=1)] | None = None
    rounds_to_target: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = None
    parameters: Count | None = None
    macs: Positive | None = None
    mean_activation: float | None = None


class Reported(Checked):
    source: str
    target: Fraction = 0.9
    figures: OneOrMore[ReportedFigures]


class Spec(Checked):
    """Entries stay raw here: their keys depend on what the plug-ins define."""

    name: str | None = None
    note: str = ""
    plugins: AnyNumberOf[Path]
    needs: AnyNumberOf[Need]
    datasets: OneOrMore[Any]
    architectures: OneOrMore[Any]
    algorithms: OneOrMore[Any]
    exclude: AnyNumberOf[When]
    seeds: Annotated[list[int], Field(min_length=1), AfterValidator(_distinct)] = Field([0])
    target: Fraction = 0.9
    train: Train = Train()
    overrides: AnyNumberOf[Override]
    reported: Reported | None = None
