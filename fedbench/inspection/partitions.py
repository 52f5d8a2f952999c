"""A partition's images by client and class, as a table, a CSV file or a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from rich.console import Console

from fedbench.data.arrays import Dataset, Indices
from fedbench.data.partitions import class_counts
from fedbench.report.formats import csv_text
from fedbench.report.terminal import print_table
from fedbench.runner.inputs import Split
from fedbench.wording import count

MOST_CLIENTS_SHOWN, MOST_CLASSES_SHOWN = 100, 20
MOST_TICKS = 40


@dataclass(frozen=True)
class Census:
    name: str
    clients: list[str]
    classes: Sequence[str]
    counts: Indices  # clients × classes
    ks: float
    test_size: int

    @classmethod
    def take(cls, name: str, data: Dataset, split: Split, is_natural: bool) -> Self:
        owners = data.client_train if is_natural else None
        clients = [
            str(number if owners is None else owners[examples[0]])
            for number, examples in enumerate(split.clients)
        ]
        counts = class_counts(data.y_train, split.clients, data.num_classes)
        return cls(name, clients, data.classes, counts, split.ks, len(data.y_test))

    def print(self, console: Console) -> None:
        title = (
            f"{self.name}: {count(len(self.clients), 'client')}, {self.counts.sum():,} training "
            f"and {self.test_size:,} test images, KS {self.ks:.3f}"
        )
        header, table = self.classes, self.counts
        if len(header) > MOST_CLASSES_SHOWN:
            header = ["images", f"classes of {len(header):,}"]
            table = np.c_[table.sum(1), np.count_nonzero(table, axis=1)]
        rows = [[name, *map(str, row)] for name, row in zip(self.clients, table, strict=True)]
        print_table(console, title, ["client", *header], rows[:MOST_CLIENTS_SHOWN], numeric=True)
        if len(rows) > MOST_CLIENTS_SHOWN or table is not self.counts:
            console.print("This table is cut short; --csv FILE writes all of it.")


def write_csv(censuses: Sequence[Census], file: Path) -> None:
    """A row for each class that a client holds."""
    records = (
        {
            "partition": each.name,
            "client": each.clients[client],
            "class": each.classes[label],
            "images": int(each.counts[client, label]),
        }
        for each in censuses
        for client, label in np.argwhere(each.counts)
    )
    file.write_bytes(csv_text(records).encode())


def write_plot(censuses: Sequence[Census], file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4.5 * len(censuses)), layout="constrained")
    for number, census in enumerate(censuses, 1):
        axes = figure.add_subplot(len(censuses), 1, number)
        held = np.ma.masked_equal(census.counts, 0)  # so that none and a few do not look alike
        image = axes.imshow(held, cmap="viridis_r", vmin=0, aspect="auto", interpolation="nearest")
        figure.colorbar(image, label="images (white: none)", ticks=MaxNLocator(integer=True))
        axes.set_title(f"{census.name}, KS {census.ks:.3f}", parse_math=False, wrap=True)
        axes.set(xlabel="class", ylabel="client")
        for axis, names, turn in (
            (axes.xaxis, census.classes, 90),
            (axes.yaxis, census.clients, 0),
        ):
            if len(names) <= MOST_TICKS:
                axis.set_ticks(range(len(names)), names, rotation=turn, parse_math=False)
    figure.savefig(file, dpi=150)
