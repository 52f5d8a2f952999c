"""The keys of a spec, with their types, bounds and defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from fedbench.errors import InputError
from fedbench.validation import Checked

Item = TypeVar("Item")


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _for_each_channel(given: Any) -> Any:
    values = _as_list(given)
    return values * 3 if len(values) == 1 else values


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise InputError("a seed is repeated, and would be counted twice; list each once")
    return seeds


def check_target(target: float) -> float:
    if not 0 < target <= 1:
        raise InputError(f"should be a fraction above 0 and up to 1 (0.9 for 90%), not {target:g}")
    return target


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list), Field(min_length=1)]
PerChannel = Annotated[
    list[Item], Field(min_length=3, max_length=3), BeforeValidator(_for_each_channel)
]


class Train(Checked):
    """The recipe. docs/spec.md says what each key does."""

    rounds: Count = 100
    local_epochs: Count = 1
    clients_per_round: Count | None = None
    batch_size: Count = 32
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: NonNegative = 0.01
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 0.0
    optimizer_state: Literal["keep", "reset"] = "keep"
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_rounds: NonNegative = 0.0
    clip_norm: Positive | None = None
    agc: Positive | None = None
    label_smoothing: BelowOne = 0.0
    image_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    augment: Literal["none", "flip", "crop", "crop-flip"] = "none"
    mean: PerChannel[float] | None = None
    std: PerChannel[Positive] | None = None
    eval_every: Count = 1
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    threads: Annotated[int, Field(ge=1, le=1024)] = 1


class When(Checked):
    dataset: OneOrMore[str] | None = None
    partition: OneOrMore[str] | None = None
    architecture: OneOrMore[str] | None = None
    algorithm: OneOrMore[str] | None = None


class Override(Checked):
    when: When
    train: Train = Train()
    architecture: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)


class Spec(Checked):
    """Entries stay raw here: their keys depend on what the plug-ins define."""

    name: str | None = None
    note: str = ""
    plugins: Annotated[list[Path], BeforeValidator(_as_list)] = Field(default_factory=list)
    datasets: OneOrMore[Any]
    architectures: OneOrMore[Any]
    algorithms: OneOrMore[Any]
    seeds: Annotated[list[int], Field(min_length=1), AfterValidator(_distinct)] = Field([0])
    target: Annotated[float, AfterValidator(check_target)] = 0.9
    train: Train = Train()
    overrides: Annotated[list[Override], BeforeValidator(_as_list)] = Field(default_factory=list)
