"""Tables with a row for each entry, the best first, and some of the leaderboard's columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedbench.report import columns
from fedbench.report.columns import NO_VALUE, Column
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.names import Names, tag_of
from fedbench.report.table import Table, TableCell
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.grouping import count_seeds
from fedbench.statistics.joining import has_same_clients
from fedbench.statistics.pair_tests import MAX_SEEDS
from fedbench.statistics.ranking import distinct
from fedbench.statistics.samples import lead_interval, score_interval
from fedbench.utils.text import macs, short

GAP_NOTE = (
    "A gap is paired by seed or fold, and its ± is a 95% interval for that pair alone. The verdict "
    "allows for all the entries."
)


def listing(
    title: str, cells: Sequence[CellResult], shown: Sequence[Column], notes: Sequence[str] = ()
) -> Table:
    """A column that is empty for every entry is left out."""
    rows = [[column.fill(cell) for column in shown] for cell in cells]
    header = [column.heading for column in shown]
    return Table(title, header, rows, list(notes)).without_empty_columns()


def ranking(board: Leaderboard) -> Iterator[Table]:
    shown = [
        columns.entry(board),
        columns.score(board),
        *columns.beside_attack(board),
        columns.on_other_samples(board),
        columns.verdict(board.ranking),
        *beside_the_score(board),
    ]
    yield listing(f"The ranking{cost_title(board)}", board.best_first, shown, spread_notes(board))


def in_use(board: Leaderboard) -> Iterator[Table]:
    point = board.metric.operating_point
    cells = [cell for cell in board.best_first if cell.at_threshold]
    if not (point and cells):
        return
    shown = [
        columns.entry(board),
        columns.at_threshold(board, "sensitivity"),
        columns.at_threshold(board, "specificity"),
        *columns.beside_attack(board),
    ]
    noun = board.record.noun
    note = (
        f"Validation {noun}s chose each model's threshold, for {100 * point.level:g}% "
        f"{point.fixed}. These are its results on the test {noun}s."
    )
    yield listing("In use, with a threshold that is set in advance (%)", cells, shown, [note])


def beside_the_score(board: Leaderboard) -> list[Column]:
    """Return what a choice also rests on: the worst client, and the costs."""
    shown = [] if board.record.left_out else [columns.worst_client(board)]
    if not board.has_reached_target:
        return [*shown, _bytes_in_all()]
    shown.append(columns.with_misses(columns.rounds(board)))
    shown.append(columns.tms(board))
    shown.append(columns.bytes_to_target(board))
    if board.sweep_record.bandwidth:
        shown.append(columns.time_to_target(board))
    return shown


def cost_title(board: Leaderboard) -> str:
    if not board.has_reached_target:
        return ""
    return f", with the costs of reaching {board.metric.target_text(board.target)}"


def spread_notes(board: Leaderboard) -> list[str]:
    """Explain the columns of the score, and those beside it."""
    notes = []
    has_seeds = count_seeds(board.cells) > 1
    shows_sd = board.sweep_record.shows_sd
    spread = "the standard deviation" if shows_sd else "a 95% interval"
    if board.record.folds:
        overlap = "" if shows_sd else ", widened since they share training data"
        notes.append("A score is the mean over the folds and seeds.")
        notes.append(f"± is {spread} over the folds{overlap}.")
    elif has_seeds:
        notes.append(f"± is {spread} over seeds.")
    if board.has_reached_target:
        if board.record.folds:
            notes.append("A cost is the median for one fold.")
        elif has_seeds:
            notes.append("A cost is the seeds' median.")
        notes.append("TMS is the parameters sent × the rounds.")
    notes.append("Bytes count all that is sent, up and down.")
    if board.has_attack_success:
        notes.append("A lower attack success is better.")
    worst_client = columns.worst_client(board)
    if not board.record.left_out and any(worst_client.fill(cell).text for cell in board.cells):
        notes.append(
            "The worst client is scored on its own data, with its own model if it has one."
        )
        if board.record.folds and worst_client.heading == "worst client":
            is_same = has_same_clients(board.cells[0])
            which = "has the worst mean over the folds" if is_same else "is found in each fold"
            notes.append(f"That client {which}.")
    return notes


def _bytes_in_all() -> Column:
    return columns.number("bytes in all", lambda cell: cell.bytes, columns.bytes_text)


def entries(board: Leaderboard) -> Iterator[Table]:
    shown = [
        columns.entry(board),
        columns.score(board, is_marked=True),
        columns.number("seeds", lambda cell: len(cell.seeds), str),
        columns.with_misses(columns.rounds(board)),
        columns.tms(board),
        columns.number("parameters", lambda cell: cell.record.parameters, short),
        columns.number("MACs", lambda cell: cell.measure("macs"), macs),
        _bytes_in_all()._replace(heading="sent"),
        Column("weights", lambda cell: TableCell(cell.weights)),
    ]
    noun = board.record.noun
    note = f"MACs are for one {noun}, and what was sent is up and down over the whole run."
    yield listing("Every entry, with its size", board.best_first, shown, [note])


def traffic(board: Leaderboard) -> Iterator[Table]:
    """Most algorithms send as much up as down, so it is shown only by its name."""
    shown = [
        columns.entry(board),
        columns.score(board, is_marked=True),
        columns.number("up", lambda cell: cell.bytes_of("up"), columns.bytes_text),
        columns.number("down", lambda cell: cell.bytes_of("down"), columns.bytes_text),
    ]
    table = listing("Bytes of a whole run, over all clients", board.best_first, shown)
    yield replace(table, is_blank=True)


def verdicts(board: Leaderboard) -> Iterator[Table]:
    judged = board.ranking
    if not judged.is_tested:
        return

    def gap(cell: CellResult) -> TableCell:
        if not (judged.best and cell.is_ranked) or judged.of(cell).verdict == "best":
            return NO_VALUE
        return columns.gap_cell(judged.of(cell).gap, judged.best, cell)

    def remark(cell: CellResult) -> TableCell:
        judgement = judged.of(cell)
        if judgement.rival and judgement.rival is not judged.best:
            return TableCell(f"worse than {board.names.entry(judgement.rival)}")
        return TableCell(columns.doubt_text(judgement.doubt, board))

    def more_seeds(cell: CellResult) -> TableCell:
        return more_seeds_cell(judged.of(cell).more_seeds, cell.estimate.n)

    shown = [
        columns.entry(board),
        columns.score(board),
        *columns.beside_attack(board),
        Column("behind the best", gap),
        Column("corrected p", lambda cell: columns.p_cell(judged.of(cell).p)),
        columns.verdict(judged),
        Column("more seeds", more_seeds),
        Column("why", remark),
    ]
    cells = [cell for cell in board.methods.best_first if not cell.is_pooled]
    yield listing("Is the difference real?", cells, shown, [GAP_NOTE])


def more_seeds_cell(more: float, seeds: int) -> TableCell:
    if math.isnan(more):
        return NO_VALUE
    return TableCell(f"over {MAX_SEEDS - seeds}" if math.isinf(more) else f"{more:g}", more)


def speed_verdicts(board: Leaderboard) -> Iterator[Table]:
    cells = [cell for cell in board.ranking.cells if not math.isnan(cell.rounds_to_target)]
    if not board.ranking.is_tested or len(distinct(cells)) < 2:
        return
    if not board.ranking_by("rounds").best:
        return
    shown = [
        columns.entry(board),
        columns.with_misses(columns.rounds(board)),
        columns.verdict(board.ranking_by("rounds"), "verdict on rounds"),
        columns.tms(board),
        columns.verdict(board.ranking_by("tms"), "verdict on TMS"),
    ]
    note = (
        "The verdicts compare geometric means, so the best may not have the lowest median. A miss "
        "counts as one round more than were run: its entry can be worse, and cannot be best."
    )
    title = f"Is the difference in reaching {board.metric.target_text(board.target)} real?"
    yield listing(title, sorted(cells, key=lambda cell: cell.rounds_to_target), shown, [note])


def other_samples(board: Leaderboard) -> Iterator[Table]:
    best = board.ranking.best
    if not (best and score_interval(best)):
        return

    def gap(cell: CellResult) -> TableCell:
        if cell is best:
            return NO_VALUE
        return columns.range_cell(lead_interval(best, cell), board.metric)

    shown = [
        columns.entry(board),
        columns.number(board.metric.heading, lambda cell: cell.score, board.metric.number),
        columns.on_other_samples(board),
        Column("behind the best there", gap),
        *columns.beside_attack(board),
    ]
    note = (
        "These are 95% intervals for the trained models, without seed noise. If the last one "
        "spans zero, another sample could turn the order, so the entry is not called worse."
    )
    title = f"What if the {columns.tested_on(board)} were others?"
    yield listing(title, board.ranking.cells, shown, [note])


def descriptions(report: Report) -> Iterator[Table]:
    """Say once for the whole study what each algorithm does, and what it shares."""
    cells = report.cells
    if not any(cell.record.description for cell in cells):
        return
    names = Names(cells, [cell for board in report.boards for cell in board.whole.cells])
    shown = [
        Column("algorithm", lambda cell: TableCell(names.of("algorithm", cell), tag=tag_of(cell))),
        Column("what it does", lambda cell: TableCell(cell.record.description)),
    ]
    # The variants of one algorithm have one description.
    firsts: dict[object, CellResult] = {}
    for cell in cells:
        title = cell.record.label_parts.algorithm.title
        firsts.setdefault((title, cell.record.description, tag_of(cell)), cell)
    yield listing("The algorithms", list(firsts.values()), shown)
