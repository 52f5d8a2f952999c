"""Tables that break each entry's score down: by class, and by client."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedbench.metrics.catalog import ACCURACY, AUROC, CLIENT_ACCURACY, Metric
from fedbench.metrics.predictions import Floats, mean_of_known
from fedbench.report import columns
from fedbench.report.columns import Column
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.table import Table
from fedbench.report.tables.ranking import listing
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.joining import has_same_clients, metric_of_clients
from fedbench.store.records import RunState

MAX_CLASSES = 50
MAX_CLIENTS = 12
ACROSS_CLIENTS = {
    "mean": "client_accuracy",
    "standard deviation": "client_accuracy_sd",
    "worst tenth": "worst_tenth_accuracy",
    "worst client": "worst_client_accuracy",
}
_REDRAWN_NOTE = (
    "Each seed draws other clients, so they are put in order within each seed, from the worst."
)

Scores = Callable[[RunState], Sequence[float | None]]


def by_class(board: Leaderboard) -> Iterator[Table]:
    classes = board.record.classes
    means = {}
    for cell in board.scored_best_first:
        means[cell] = _means(cell, lambda state: state.class_auroc)
    cells = [cell for cell in means if len(means[cell])]
    if cells and len(classes) <= MAX_CLASSES:
        shown = [columns.entry(board), *_columns(classes, means, AUROC)]
        noun = board.record.noun
        note = f"Means over the seeds. A class needs test {noun}s with it and without it."
        yield listing("AUROC (%) for each class", cells, shown, [note])


def by_client(board: Leaderboard) -> Iterator[Table]:
    metric = metric_of_clients(board.metric)

    def scores_of(state: RunState) -> Sequence[float | None]:
        if metric == ACCURACY:
            return state.client_accuracies
        return state.client_scores.get(metric.column, [])

    means = {}
    for cell in board.scored_best_first:
        # The clients cannot be put in order if a site has withheld the score of one.
        if has_same_clients(cell) or not any(run.may_hide_clients(metric) for run in cell.done):
            means[cell] = client_means(cell, scores_of, metric.sign)
    cells = [cell for cell in means if 0 < len(means[cell]) <= MAX_CLIENTS]
    if not cells or board.record.left_out:
        return
    notes = [_own_data_note(board)]
    if metric != ACCURACY and board.record.classes:
        notes.append(
            "A mean over classes has only those that can be scored at that client, so compare "
            "entries within a column, and not the clients."
        )
    if not has_same_clients(cells[0]):
        notes.append(_REDRAWN_NOTE)
    shown = [columns.entry(board), *_client_columns(cells, means, metric)]
    table = listing(f"At each client: {metric.heading}", cells, shown, notes)
    is_in_other_table = metric == ACCURACY and has_same_clients(cells[0])
    yield replace(table, is_blank=is_in_other_table)


def across_clients(board: Leaderboard) -> Iterator[Table]:
    mean = _final_column("mean")
    cells = [cell for cell in board.cells if mean.fill(cell).text]
    if not cells or board.record.left_out:
        return
    cells.sort(key=lambda cell: -cell.mean_of(CLIENT_ACCURACY.column))
    shown = [columns.entry(board)]
    for heading in ACROSS_CLIENTS:
        column = _final_column(heading)
        if board.record.folds and heading.startswith("worst"):
            column = column._replace(heading=f"each fold's {heading}")
        shown.append(column)
    notes = [
        _own_data_note(board),
        "The worst client and the worst tenth are found in each run.",
    ]

    accuracies = {cell: client_accuracies(cell) for cell in cells}
    is_listed = max(map(len, accuracies.values())) <= MAX_CLIENTS
    if is_listed and has_same_clients(cells[0]):
        shown += _client_columns(cells, accuracies, CLIENT_ACCURACY)
    yield listing("Across the clients: accuracy (%)", cells, shown, notes)


def _own_data_note(board: Leaderboard) -> str:
    return (
        f"A client's own model is scored on its own test {board.record.noun}s or, if it has none, "
        f"on all, weighted to its {columns.label_noun(board)}. All are means over the seeds."
    )


def client_accuracies(cell: CellResult) -> Floats:
    return client_means(cell, lambda state: state.client_accuracies, sign=1)


def client_means(cell: CellResult, scores_of: Scores, sign: int | None = None) -> Floats:
    """Return each client's mean over the seeds, or nothing if the clients were not listed.

    If each seed draws other clients, their numbers mean nothing. So they are put in order first.
    """
    if has_same_clients(cell):
        return _means(cell, scores_of)
    sign = sign or cell.metric.sign

    def worst_first(state: RunState) -> list[float]:
        return list(sign * np.sort(sign * np.array(scores_of(state), float)))

    return _means(cell, worst_first)


def _means(cell: CellResult, scores_of: Scores) -> Floats:
    rows = [scores_of(run.state) for run in cell.complete]
    lengths = set(map(len, rows))
    if len(lengths) != 1 or 0 in lengths:
        return np.zeros(0)
    return mean_of_known(np.array(rows, float).T)


def _final_column(heading: str) -> Column:
    name = ACROSS_CLIENTS[heading]
    return columns.number(heading, lambda cell: cell.mean_of(name), CLIENT_ACCURACY.number)


def _client_columns(
    cells: Sequence[CellResult], means: dict[CellResult, Floats], metric: Metric
) -> list[Column]:
    clients = max(len(means[cell]) for cell in cells)
    if has_same_clients(cells[0]):
        headings = cells[0].record.client_names or [f"client {index}" for index in range(clients)]
    else:
        headings = ["worst", *(f"worst but {place}" for place in range(1, clients - 1)), "best"]
    return _columns(headings[:clients], means, metric)


def _columns(
    headings: Sequence[str], means: dict[CellResult, Floats], metric: Metric
) -> list[Column]:
    def column(index: int) -> Column:
        def value_of(cell: CellResult) -> float:
            return float(means[cell][index]) if index < len(means[cell]) else math.nan

        return columns.number(headings[index], value_of, metric.number)

    return [column(index) for index in range(len(headings))]
