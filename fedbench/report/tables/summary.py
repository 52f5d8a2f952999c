"""The table of a paper: each entry in each setting, with its mean, mean rank and a verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedbench.report import columns
from fedbench.report.columns import NO_VALUE
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.names import Names, short_labels, tag_of
from fedbench.report.table import Table, TableCell
from fedbench.report.tables.matrix import NOT_RUN
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.grouping import scenario_of
from fedbench.statistics.over_groups import OverSettings, over_settings
from fedbench.utils.text import count


def summary(report: Report) -> Iterator[Table]:
    """Each scenario has its own, since a mean over scenarios would describe no federation."""
    boards_by_scenario = defaultdict(list)
    for board in report.measured_boards:
        boards_by_scenario[scenario_of(board.record)].append(board)
    for listed_boards in boards_by_scenario.values():
        boards = listed_boards
        if not report.selection:
            boards = [board.methods for board in boards]
        title = f"{boards[0].metric.opening(boards[0].metric.heading)} in each setting"
        table = _summary(title, boards, _setting_names(boards))
        if boards != listed_boards:
            table.notes.append("Variants of these entries are in the ablation.")
        yield replace(table, is_blank=len(boards) < 2)


def unseen_clients(report: Report) -> Iterator[Table]:
    """Join the leaderboards that each left another client out of the same data."""
    studies: dict[object, list[Leaderboard]] = defaultdict(list)
    for board in report.boards:
        record = board.record
        if record.left_out:
            key = (record.left_out.data, record.labels.partition, record.settings.train.rounds)
            shown = board if report.selection else board.methods
            studies[key, scenario_of(record)].append(shown)
    for boards in studies.values():
        if len(boards) > 1:
            title = f"At a client that was never seen: {boards[0].metric.heading}"
            table = _summary(title, boards, list(map(_unseen_name, boards)), with_worst=True)
            table.notes.append(
                f"The first client's table is {boards[0].data}. Each column is trained without "
                f"that client, and tested on its training and test {boards[0].record.noun}s. Where "
                "clients keep models of their own, a score is the mean over those models. A client "
                "that lacks some classes is scored on the others."
            )
            yield table


def _summary(
    title: str, boards: Sequence[Leaderboard], settings: Sequence[str], *, with_worst: bool = False
) -> Table:
    metric = boards[0].metric
    cells = [cell for board in boards for cell in board.cells]
    names = Names(cells, [cell for board in boards for cell in board.whole.cells])
    cells_by_entry: dict[str, dict[Leaderboard, CellResult]] = defaultdict(dict)
    for board in boards:
        for cell in board.cells:
            cells_by_entry[names.entry(cell)][board] = cell

    results = _over_settings(boards, names)

    rows = []
    for name, by_board in cells_by_entry.items():
        entry = list(by_board.values())
        row = [TableCell(name, tag=tag_of(entry[0]))]
        row += [score_cell(board, by_board.get(board)) for board in boards]
        mean = worst = math.nan
        if len(entry) == len(boards) and all(cell.has_scores for cell in entry):
            mean = math.fsum(cell.score for cell in entry) / len(entry)
            worst = min(entry, key=lambda cell: cell.signed_score).score
        if with_worst:
            row.append(_over_scores(entry[0], worst))
        if name in results:
            verdict = results[name].verdict
            if len(boards) == 1:
                verdict = boards[0].ranking.of(entry[0]).verdict
            rank = TableCell(f"{results[name].mean_rank:.1f}", results[name].mean_rank)
        else:
            verdict = _why_not_ranked(by_board)
            rank = NO_VALUE
        row.append(_over_scores(entry[0], mean)._replace(is_best=verdict == "best"))
        order = (name not in results, math.inf if math.isnan(mean) else -metric.sign * mean)
        rows.append((order, [*row, rank, TableCell(verdict)]))
    rows.sort(key=lambda pair: pair[0])

    header = [names.heading, *settings, *["worst"] * with_worst, "mean", "mean rank", "verdict"]
    if boards[0].names_scenario:
        title += f", scenario {boards[0].record.labels.scenario}"
    title += columns.direction(metric)
    notes = [*_in_common(boards, names), *_notes(boards)]
    return Table(title, header, [row for _, row in rows], notes, boards=boards)


def _over_scores(cell: CellResult, value: float) -> TableCell:
    return TableCell(columns.from_scores_of(cell, cell.metric.number(value)), value)


def _why_not_ranked(by_board: dict[Leaderboard, CellResult]) -> str:
    board, cell = next(iter(by_board.items()))
    if cell.is_pooled or cell in board.ranking.variants:
        return columns.verdict_text(board.ranking, cell)
    return "not ranked"


def _over_settings(boards: Sequence[Leaderboard], names: Names) -> dict[str, OverSettings]:
    """Only an entry that is ranked in every setting has a mean that compares with the others'."""
    cells_by_entry = defaultdict(list)
    for board in boards:
        for cell in board.whole.scored_best_first:
            cells_by_entry[cell.name].append(cell)
    entries = [cells for cells in cells_by_entry.values() if len(cells) == len(boards)]
    ranked = set(boards[0].ranking.cells)
    shown = [index for index, cells in enumerate(entries) if cells[0] in ranked]
    if not shown:
        return {}
    results = over_settings(entries, [board.whole.ranking for board in boards], shown)
    shown_names = [names.entry(entries[index][0]) for index in shown]
    return dict(zip(shown_names, results, strict=True))


def score_cell(board: Leaderboard, cell: CellResult | None) -> TableCell:
    if cell is None:
        return NOT_RUN
    if board.sweep_record.shows_sd:
        text = columns.score_text(cell, sd=True, with_attack=True)
    else:
        remarks = columns.score_remarks(cell) + columns.attack_remarks(cell)
        text = columns.with_remarks(board.metric.number(cell.score), remarks)
    return columns.marked(TableCell(text, cell.score, cell), board.ranking, cell)


def _in_common(boards: Sequence[Leaderboard], names: Names) -> list[str]:
    """The table goes into a paper alone, so say what its headings and its names leave out."""
    sentences = [names.left_unsaid()]
    for kind in ("dataset", "partition"):
        labels = {getattr(board.record.labels, kind) for board in boards}
        if len(labels) == 1 and len(boards) > 1:
            sentences.append(f"The {kind} is {labels.pop()}.")
    return list(filter(None, sentences))


def _notes(boards: Sequence[Leaderboard]) -> list[str]:
    seed_counts = sorted({len(cell.seed_scores) for board in boards for cell in board.cells} - {0})
    if not seed_counts:
        return []
    seeds = count(seed_counts[-1], "seed")
    if len(seed_counts) > 1:
        seeds = f"{seed_counts[0]} to {seeds}"
    spread = " ± the standard deviation" if boards[0].sweep_record.shows_sd else ""
    notes = [f"Each score is the mean{spread} over {seeds}."]
    if any(board.record.folds for board in boards):
        notes = [f"Each score is the mean{spread} over the folds, if it has any, or over seeds."]
        notes.append(f"A fold's score is the mean over {seeds}.")
    if len(boards) > 1:
        notes.append(
            f"The verdict is over the {len(boards)} settings. An entry is worse if it is behind by "
            "more than its gaps vary between them, or if one rival beats it significantly in all."
        )
    return notes


def _setting_names(boards: Sequence[Leaderboard]) -> list[str]:
    """Name each setting by what tells it from the others."""
    records = [board.record for board in boards]
    datasets = short_labels(records, "dataset")
    partitions = short_labels(records, "partition")
    has_several_lengths = len({record.settings.train.rounds for record in records}) > 1
    names = []
    for record in records:
        parts = []
        if len(datasets) > 1:
            parts.append(datasets[record.labels.dataset])
        if len(partitions) > 1:
            parts.append(partitions[record.labels.partition])
        if has_several_lengths:
            parts.append(count(record.settings.train.rounds, "round"))
        names.append(", ".join(parts) or f"{record.labels.dataset} on {record.labels.partition}")
    uses = Counter(names)
    return [
        name if uses[name] == 1 else board.title for name, board in zip(names, boards, strict=True)
    ]


def _unseen_name(board: Leaderboard) -> str:
    record = board.record
    assert record.left_out
    test_only = (record.client_names or [])[len(record.client_sizes) :]
    name = " ".join([f"#{record.left_out.client}", *test_only])
    scored = sum(size > 0 for size in record.test_sizes)
    if scored == len(record.classes):
        return name
    return f"{name} ({scored} of {len(record.classes)} classes)"
