"""The figures of architectures."""

from collections.abc import Iterable

from rich.console import Console
from rich.filesize import decimal

from fedbench.errors import at, blame
from fedbench.models.blueprint import Blueprint
from fedbench.models.measures import count_macs, count_parameters, saved_activation_bytes
from fedbench.report.terminal import print_table
from fedbench.spec.choices import Choice
from fedbench.wording import macs

HEADER = ("architecture", "image", "classes", "parameters", "MACs", "memory", "depths")


def print_architectures(console: Console, chosen: Iterable[tuple[Choice, Blueprint]]) -> None:
    rows = dict.fromkeys(_row(choice, blueprint) for choice, blueprint in chosen)
    print_table(console, "Architectures", HEADER, rows, numeric=True)
    console.print("\nMACs are for one image, and memory is what it leaves for the backward pass.")


def _row(choice: Choice, blueprint: Blueprint) -> tuple[str, ...]:
    with at(*choice.key):
        model = blueprint.build()
        shape = blueprint.input_shape(model)
        assert shape
        with blame(choice.entry.file, f"running {choice.entry.name!r}"):
            compute, memory = count_macs(model, shape), saved_activation_bytes(model, shape)
    return (
        choice.label,
        "{}x{}".format(*shape),
        str(blueprint.num_classes),
        f"{count_parameters(model):,}",
        macs(compute),
        decimal(memory),
        "-".join(map(str, getattr(model, "depths", ()))),
    )
