"""Tables of one value, with a row for each architecture and a column for each algorithm.

With one architecture, the algorithms are the rows.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedbench.metrics.catalog import ACCURACY, AUROC, BALANCED_ACCURACY, LOGGED
from fedbench.report import columns
from fedbench.report.columns import Column
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.names import OTHER_KIND, tag_of
from fedbench.report.table import Table, TableCell
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.defaults import has_rare_class
from fedbench.statistics.grouping import count_seeds
from fedbench.utils.text import count, listed, short

OVERVIEW_ROWS = 12
OVERVIEW_COLUMNS = 12
NOT_RUN = TableCell("not run", math.nan)


def matrix(
    board: Leaderboard, title: str, column: Column, cells: Sequence[CellResult] | None = None
) -> Table:
    """The rows are in the order of their first cells, and the columns in that of the spec."""
    if cells is None:
        cells = board.cells
    names = board.names
    row_kind = "algorithm" if names.kinds == ["algorithm"] else "architecture"
    column_kind = OTHER_KIND[row_kind]

    cells_by_row: dict[str, dict[str, CellResult]] = {}
    for cell in cells:
        row_cells = cells_by_row.setdefault(names.of(row_kind, cell), {})
        row_cells[names.of(column_kind, cell)] = cell
    used = {names.of(column_kind, cell) for cell in cells}
    headings = [name for name in names.groups(column_kind) if name in used]
    tags = {names.of("algorithm", cell): tag_of(cell) for cell in cells}

    rows = []
    for name, row_cells in cells_by_row.items():
        row = [TableCell(name, tag=tags[name] if row_kind == "algorithm" else "")]
        for heading in headings:
            if heading in row_cells:
                cell = row_cells[heading]
                row.append(column.fill(cell)._replace(cell=cell))
            else:
                row.append(NOT_RUN)
        rows.append(row)
    return Table(title, [row_kind, *headings], rows, tags={} if row_kind == "algorithm" else tags)


# Scores.


def overview(board: Leaderboard) -> Iterator[Table]:
    """The scores alone, rounded, and the best first both ways, so that they fit on a screen."""
    board = board.methods
    names = board.names
    if len(names.groups("architecture")) < 2 or len(names.groups("algorithm")) < 2:
        return

    def fill(cell: CellResult) -> TableCell:
        text = columns.rounded_text(cell.score, board.metric)
        text = columns.with_remarks(
            text, columns.score_remarks(cell) + columns.attack_remarks(cell)
        )
        return columns.marked(TableCell(text, cell.score), board.ranking, cell)

    title = f"{board.metric.opening(board.metric.heading)} by architecture and algorithm"
    title += columns.direction(board.metric)
    whole = matrix(board, title, Column("", fill), board.best_first)
    equals = _equal_algorithms(board)
    algorithms = sorted(equals, key=lambda name: _column_order(board, name))
    tags = dict(whole.tags)
    for name, others in equals.items():
        if others:
            tags[name] = "; ".join(filter(None, [tags[name], f"= {listed(others)}"]))

    kept = [0, *(whole.header.index(name, 1) for name in algorithms[:OVERVIEW_COLUMNS])]
    notes = []
    if len(whole.rows) > OVERVIEW_ROWS or len(algorithms) > OVERVIEW_COLUMNS:
        notes.append(
            f"These are the best of {count(len(whole.rows), 'architecture')} and "
            f"{count(len(whole.header) - 1, 'algorithm')}. The table of scores has them all."
        )
    yield replace(whole, rows=whole.rows[:OVERVIEW_ROWS], notes=notes, tags=tags).with_columns(kept)


def _equal_algorithms(board: Leaderboard) -> dict[str, list[str]]:
    """Map each algorithm to the later ones that have its score for every architecture and seed."""
    groups: dict[object, list[str]] = {}
    for name, cells in board.names.groups("algorithm").items():
        results = []
        for cell in cells:
            scores = frozenset(cell.scores.items()) if cell.has_scores else cell
            verdict = board.ranking.of(cell).verdict
            remarks = (tag_of(cell), *columns.attack_remarks(cell))
            results.append((cell.record.labels.architecture, scores, verdict, remarks))
        groups.setdefault(frozenset(results), []).append(name)
    return {first: others for first, *others in groups.values()}


def _column_order(board: Leaderboard, algorithm: str) -> tuple[bool, bool, float]:
    """The best entry's algorithm comes first, and those that are not federated last."""
    cells = board.names.groups("algorithm")[algorithm]
    scores = [cell.signed_score for cell in cells if cell.scores]
    is_best = any(board.ranking.of(cell).verdict == "best" for cell in cells)
    is_apart = cells[0].is_pooled or cells[0].trains_alone
    return not is_best, is_apart, -statistics.fmean(scores) if scores else math.inf


def scores(board: Leaderboard, about: str = "") -> Iterator[Table]:
    title = board.metric.opening(board.metric.heading) + about
    if count_seeds(board.cells) > 1 or board.record.folds:
        spread = "standard deviation" if board.sweep_record.shows_sd else "95% interval"
        title += f", mean ± {spread}"
    column = columns.score(board, is_marked=True)
    table = matrix(board, title + columns.direction(board.metric), column, board.best_first)
    yield replace(table, notes=list(_range_of_models(board)))


def _range_of_models(board: Leaderboard) -> Iterator[str]:
    """A mean over the clients' models hides how far apart they are."""
    cells = []
    for cell in board.cells:
        if cell.mean_of("accuracy_min") < cell.mean_of("accuracy_max"):
            cells.append(cell)
    if cells and not board.metric.is_of_clients:
        lowest = min(cell.mean_of("accuracy_min") for cell in cells)
        highest = max(cell.mean_of("accuracy_max") for cell in cells)
        yield (
            f"In {board.names.listed(cells)}, the accuracies of the clients' models range from "
            f"{lowest:.2%} to {highest:.2%}."
        )


def scores_on_own_data(board: Leaderboard) -> Iterator[Table]:
    if board.on_own_data:
        yield from scores(board.on_own_data, ": each client's own model on its own data")


def balanced_accuracies(board: Leaderboard) -> Iterator[Table]:
    # AUROC has no threshold, so it too can be high while the model's answers miss a class.
    hides_a_class = board.metric == AUROC and has_rare_class(board.record)
    if (hides_a_class or board.metric == ACCURACY) and board.record.is_unbalanced:
        yield from scores(board.by(BALANCED_ACCURACY), ", since the test classes are unequal")


# Costs.


def rounds(board: Leaderboard) -> Iterator[Table]:
    yield _costs(board, "Rounds", columns.rounds(board))


def tms(board: Leaderboard) -> Iterator[Table]:
    table = _costs(board, "TMS: parameters × rounds", columns.tms(board))
    rows = []
    for name, *costs in table.rows:
        cells = [cost.cell for cost in costs if cost.cell and not cost.cell.trains_alone]
        sizes = sorted({cell.record.parameters_sent for cell in cells}) or [0]
        rows.append([name, TableCell(", ".join(map(short, sizes)), sizes[0]), *costs])
    yield replace(table, header=[table.header[0], "parameters", *table.header[1:]], rows=rows)


def bytes_to_target(board: Leaderboard) -> Iterator[Table]:
    table = _costs(board, "Bytes", columns.bytes_to_target(board))
    yield replace(table, notes=["Up and down, over all clients. TMS counts only parameters."])


def transfer_time(board: Leaderboard) -> Iterator[Table]:
    megabits = board.sweep_record.bandwidth
    if megabits:
        what = f"Transfer time at {megabits:g} Mbit/s"
        table = _costs(board, what, columns.time_to_target(board))
        note = "A round waits for its busiest client. Computing and latency are not counted."
        yield replace(table, notes=[note])


def _costs(board: Leaderboard, what: str, column: Column) -> Table:
    """The cheapest row comes first. An entry that cannot win is never the cheapest."""
    costs = dict.fromkeys(board.cells, math.inf)
    for cell in board.ranking.cells:
        cost = column.fill(cell).value
        if cell.can_win and cost is not None and not math.isnan(cost):
            costs[cell] = cost
    lowest = min(costs.values())
    remarked = columns.with_misses(column, and_failures=True)

    def fill(cell: CellResult) -> TableCell:
        is_best = math.isfinite(lowest) and math.isclose(costs[cell], lowest)
        return remarked.fill(cell)._replace(is_best=is_best)

    title = f"{what} to {board.metric.target_text(board.target)}"
    if count_seeds(board.cells) > 1 or board.record.folds:
        title += ", median"
    if board.guessing_reaches_target:
        title += " (guessing reaches it too)"
    table = matrix(board, title, Column("", fill), sorted(costs, key=costs.__getitem__))
    return replace(table, is_blank=not board.has_reached_target)


def tuning_trials(board: Leaderboard) -> Iterator[Table]:
    tunings = [cell.record.tuning for cell in board.cells if cell.record.tuning]
    if not tunings:
        return
    table = matrix(board, "Tuning trials", columns.number("", lambda cell: cell.tuning_trials, str))
    if any(tuning.mode == "cheap" for tuning in tunings):
        table.notes.append(
            "In the cheap mode, an architecture's algorithms share the trials that tuned its "
            "training settings. An algorithm has trials of its own only if it has options to tune."
        )
    yield table


# Differential privacy.


def epsilons(board: Leaderboard) -> Iterator[Table]:
    private = [cell for cell in board.cells if not math.isnan(_epsilon(cell))]
    if private:
        title = "Privacy spent: epsilon after the last round"
        table = matrix(board, title, Column("", _epsilon_cell))
        yield replace(table, notes=list(_epsilon_notes(private)))


def _epsilon(cell: CellResult) -> float:
    return cell.mean_of(LOGGED + "epsilon")


def _epsilon_cell(cell: CellResult) -> TableCell:
    epsilon = _epsilon(cell)
    if math.isnan(epsilon):
        return TableCell("no guarantee", epsilon)
    if not cell.record.has_secret_noise:
        return TableCell(f"{epsilon:.2f} (protects nobody)", epsilon)
    return TableCell(f"{epsilon:.2f}", epsilon)


def _epsilon_notes(private: Sequence[CellResult]) -> Iterator[str]:
    yield "Lower is more private."
    if not all(cell.record.has_secret_noise for cell in private):
        yield "Noise that follows from the seed protects nobody, since anyone can subtract it."
    runs = sum(len(cell.runs) for cell in private)
    if runs > 1:
        yield (
            f"Each epsilon is one run's. With all seeds, {runs} runs here used the clients' data: "
            "to release several, add up their epsilons and their deltas."
        )
    trials = [cell.record.tuning.trials for cell in private if cell.record.tuning]
    if trials:
        yield (
            f"Epsilon does not count tuning, where each search ran {count(max(trials), 'trial')} "
            "on the clients' data. Their scores have no noise, so the tuned values have no "
            "guarantee."
        )
