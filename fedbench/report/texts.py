"""A cell's figures as a table prints them, with what went wrong beside them."""

import math
from collections.abc import Iterable, Iterator

from fedbench.report.cells import Cell
from fedbench.wording import short


def accuracy(cell: Cell) -> str:
    value = "" if math.isnan(cell.accuracy) else f"{100 * cell.accuracy:.2f}"
    if not math.isnan(cell.accuracy_sd):
        value += f" ± {100 * cell.accuracy_sd:.2f}"
    return _with_remarks(value, _mishaps(cell))


def balanced(cell: Cell) -> str:
    mean = cell.mean_of("balanced_accuracy")
    return _with_remarks("" if math.isnan(mean) else f"{100 * mean:.2f}", _mishaps(cell))


def rounds(cell: Cell) -> str:
    return _to_target(cell, f"{cell.rounds_to_target:g}")


def tms(cell: Cell) -> str:
    return _to_target(cell, short(cell.tms))


def _to_target(cell: Cell, value: str) -> str:
    if not cell.ended:
        value = ""
    elif math.isinf(cell.rounds_to_target):
        value = "∞"
    some = [f"{cell.reached} of {cell.ended} reached"] if 0 < cell.reached < cell.ended else []
    return _with_remarks(value, [*some, *_mishaps(cell)])


def _mishaps(cell: Cell) -> Iterator[str]:
    for status, word in (("diverged", "diverged"), ("failed", "failed"), ("running", "unfinished")):
        if number := cell.statuses[status]:
            yield word if len(cell.runs) == 1 else f"{number} of {len(cell.runs)} {word}"


def _with_remarks(value: str, remarks: Iterable[str]) -> str:
    said = ", ".join(remarks)
    return f"{value} ({said})" if value and said else value or said
