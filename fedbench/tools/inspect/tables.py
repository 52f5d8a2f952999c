"""The tables that `fedbench list` and `fedbench inspect` print.

`list` shows everything that a spec can name. `inspect` shows each architecture's parameters, MACs
and memory, and each partition's images by client and class.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.filesize import decimal

from fedbench.data.dataset import Dataset, Indices
from fedbench.experiments.planning.inputs import PlannedPartition
from fedbench.experiments.planning.planner import PLACEHOLDER_SHAPE, PLACEHOLDER_TASK
from fedbench.metrics.catalog import BUILT_IN, OVERLAPS, PER_CLASS
from fedbench.models.measures import count_macs, count_parameters, saved_activation_bytes
from fedbench.models.model_spec import ModelSpec
from fedbench.models.tokenizer import tokenizer_of
from fedbench.registry.entry import Entry
from fedbench.registry.lookup import Registry
from fedbench.report.formats import csv_text
from fedbench.report.terminal import make_console, print_table
from fedbench.spec.choices import Choice
from fedbench.spec.labels import show_value
from fedbench.spec.ranges import Range
from fedbench.spec.recipe import Train
from fedbench.spec.source import read_spec, studies
from fedbench.tasks.lookup import BUILT_IN_TASKS
from fedbench.utils.errors import at, plugin_errors
from fedbench.utils.text import common_noun, count, macs

MAX_CLIENTS_SHOWN = 100
MAX_CLASSES_SHOWN = 20


def print_entries(plugins: Sequence[Path]) -> None:
    """Print the registry's entries with their options, then tasks, metrics and studies."""
    console = make_console()
    registry = Registry(plugins, Path.cwd())
    for kind in ("architecture", "algorithm", "dataset", "partition", "attack"):
        rows = [_entry_row(entry) for entry in registry.entries(kind)]
        print_table(console, f"{kind.title()}s", ["name", "options", "what it is"], rows)

    rows = [[name, inspect.getdoc(task) or ""] for name, task in BUILT_IN_TASKS.items()]
    rows += [[entry.name, entry.summary] for entry in registry.entries("task")]
    print_table(console, "Tasks", ["name", "what it is"], rows)

    rows = [[metric.name, metric.title] for metric in BUILT_IN.values()]
    rows += [[f"{family}:CLASS", f"{family} for one class"] for family in PER_CLASS]
    rows += [[f"{name}, {name}:CLASS", f"{title} of masks"] for name, title in OVERLAPS.items()]
    rows += [[entry.name, entry.summary] for entry in registry.entries("metric")]
    print_table(console, "Metrics", ["name", "what it is"], rows)

    rows = [[name, read_spec(file).spec.note] for name, file in studies().items()]
    print_table(console, "Studies", ["name", "note"], rows)


def _entry_row(entry: Entry) -> list[str]:
    options = []
    for name, default in entry.defaults.items():
        is_required = default is ...
        options.append(name if is_required else f"{name}={show_value(default)}")
    summary = entry.summary
    if entry.shares:
        summary += f" It shares {' and '.join(entry.shares)}."
    if entry.citation:
        summary += f" ({entry.citation})"
    if searched := _default_ranges(entry):
        summary += f" Tuning searches {', '.join(searched)}."
    return [", ".join((entry.name, *entry.aliases)), " ".join(options), summary]


def _default_ranges(entry: Entry) -> list[str]:
    if entry.kind not in ("architecture", "algorithm"):  # Tuning searches no other entry's options.
        return []
    ranges = []
    for name, span in entry.marks(Range).items():
        scale = " (log)" if span.log else ""
        ranges.append(f"{name} from {span.low:g} to {span.high:g}{scale}")
    return ranges


class InspectedModel(NamedTuple):
    architecture: Choice
    classes: int
    image_size: int | None
    data: Dataset | None  # It is None for an architecture alone, or if the data is missing.
    patch: int | None = None

    def data_shape(self) -> tuple[int, ...]:
        """Return the dataset's image shape. It may decode every image, so use it only if needed."""
        return self.data.input_shape if self.data else PLACEHOLDER_SHAPE


def print_architectures(console: Console, models: Sequence[InspectedModel]) -> None:
    noun = common_noun((model.data or PLACEHOLDER_TASK).noun for model in models)
    has_classes = all(model.data is None or model.data.classes for model in models)
    outputs = "classes" if has_classes else "outputs"
    header = [
        "architecture",
        "image" if noun == "image" else "input",
        outputs,
        "parameters",
        "MACs",
        "memory",
        "width, depths",
    ]
    distinct_rows = dict.fromkeys(_architecture_row(model) for model in models)
    print_table(console, "Architectures", header, distinct_rows, numeric=True)
    console.print(f"\nMACs are for one {noun}, and so is memory: its activations in training.")


def _architecture_row(inspected: InspectedModel) -> tuple[str, ...]:
    """Build the model, and measure it on one image."""
    architecture = inspected.architecture
    entry = architecture.entry
    task = inspected.data.task if inspected.data else PLACEHOLDER_TASK
    model_spec = ModelSpec(
        entry,
        architecture.options,
        inspected.classes,
        inspected.image_size,
        None,
        task,
        inspected.patch,
    )
    requires_size = entry.default_of("image_size") is ...
    is_declared = entry.inputs or entry.tasks
    if is_declared or task.is_dense or (requires_size and not inspected.image_size):
        model_spec = replace(model_spec, data_shape=inspected.data_shape())

    with at(*architecture.key):
        model = model_spec.build()
        model_spec = model_spec.for_inputs_of(model)
        task = model_spec.task
        shape = model_spec.input_shape(model) or inspected.data_shape()
        if inspected.patch:
            shape = (inspected.patch, inspected.patch)
        unit = ""
        tokenizer = tokenizer_of(model)
        if tokenizer:  # A text has the data's mean length, or else the most that the model reads.
            unit = " tokens"
            shape = (tokenizer.max_length,)
            if inspected.data:
                shape = (tokenizer._tokenize(inspected.data.x_train).mean_length,)
        with plugin_errors(entry.file, f"running {entry.name!r}"):
            mac_count = count_macs(model, task, shape)
            activation_bytes = saved_activation_bytes(model, task, shape)

    width = getattr(model, "width", None)
    depths = getattr(model, "depths", None)
    layout = ""
    if width and depths:
        layout = f"{width}, {'-'.join(map(str, depths))}"
    return (
        architecture.label,
        "x".join(map(str, shape)) + unit,
        str(inspected.classes),
        f"{count_parameters(model):,}",
        macs(mac_count),
        decimal(activation_bytes),
        layout,
    )


class InspectedPartition(NamedTuple):
    name: str
    data: Dataset
    split: PlannedPartition
    recipe: Train  # It gives the size at which a model sees the images.


def print_class_counts(console: Console, partition: InspectedPartition) -> None:
    """Print a row for each client, with its number of training images in each class."""
    split = partition.split
    # An image may have several classes or none, so a client's size is not the sum of its row.
    client_sizes = [len(images) for images in split.clients]
    title = (
        f"{partition.name}: {count(len(client_sizes), 'client')}, {sum(client_sizes):,} training "
        f"and {len(partition.data.y_test):,} test {partition.data.noun}s, KS {split.ks:.3f}"
    )

    columns = list(partition.data.classes)
    counts: Indices = split.class_counts
    has_too_many_classes = len(columns) > MAX_CLASSES_SHOWN
    if not columns:
        columns = [f"{partition.data.noun}s"]
        counts = np.column_stack([client_sizes])
    elif has_too_many_classes:
        columns = [f"{partition.data.noun}s", f"classes of {len(columns):,}"]
        counts = np.column_stack([client_sizes, np.count_nonzero(counts, axis=1)])

    rows = []
    for client, row in zip(split.clients.all_names(), counts, strict=True):
        rows.append([client, *map(str, row)])
    print_table(console, title, ["client", *columns], rows[:MAX_CLIENTS_SHOWN], numeric=True)
    if has_too_many_classes or len(rows) > MAX_CLIENTS_SHOWN:
        console.print("This table is cut short; --csv FILE writes all of it.")


def class_counts_csv(partition: InspectedPartition) -> str:
    """Return the counts in the format that the `table` partition reads."""
    split = partition.split
    partition.data.task.require_classes("--csv", "use --json")
    rows = [["client", *partition.data.classes]]
    for client, counts in zip(split.clients.all_names(), split.class_counts.tolist(), strict=True):
        rows.append([client, *counts])
    return csv_text(rows)
