"""The tables that scenarios bring: the time to the target, and whether the best changes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fedbench.report import columns
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.names import Names, tag_of
from fedbench.report.table import Table, TableCell
from fedbench.report.tables import matrix, ranking, summary
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.grouping import clients_of, count_seeds, setting_name
from fedbench.statistics.ranking import Ranking
from fedbench.utils.text import listed

# Time.


def time_to_target(board: Leaderboard) -> Iterator[Table]:
    """Ideal clients have no clock, so only their transfers can be timed."""
    if not board.record.settings.scenario:
        yield from matrix.transfer_time(board)
    elif board.has_clock:
        yield _simulated_time(board)


def _simulated_time(board: Leaderboard) -> Table:
    by_time = board.ranking_by("time")
    shown = [columns.entry(board)]
    title = "Simulated time of a whole run"
    notes = ["Time follows each model's computation and bytes, on the scenario's clients."]
    if board.has_reached_target:
        title = f"Simulated time to {board.metric.target_text(board.target)}"
        shown.append(columns.with_misses(columns.time_to_target(board)))
        shown.append(columns.verdict(by_time, "verdict on time"))
        if count_seeds(board.cells) > 1 or board.record.folds:
            title += ", median"
            notes.append(
                "The verdicts compare geometric means. A miss counts as its whole run's time: its "
                "entry can be worse, and cannot be best."
            )
            if len(board.names.kinds) > 1:
                notes.append("`fedbench compare` judges two algorithms on each architecture.")
    shown += [columns.score(board), *columns.beside_attack(board), columns.time_in_all()]
    for heading, name in (("lost visits", "lost_visits"), ("late visits", "late_visits")):
        if any(cell.mean_of(name) > 0 for cell in board.cells):
            shown.append(_visits(heading, name))
    if board.sweep_record.bandwidth:
        notes.append("The scenario has its own links, so `bandwidth` is not used here.")

    def place(cell: CellResult) -> tuple[bool, float]:
        seconds = cell.seconds_to_target
        return not cell.is_ranked, math.inf if math.isnan(seconds) else seconds

    return ranking.listing(title, sorted(board.best_first, key=place), shown, notes)


def _visits(heading: str, name: str) -> columns.Column:
    return columns.number(heading, lambda cell: cell.mean_of(name), "{:,.1f}".format)


# Across scenarios.


def across_scenarios(report: Report) -> Iterator[Table]:
    """Each scenario has a column, with its own verdicts. No mean is taken over them."""
    for boards in _same_clients(report):
        names = _names(boards)
        cells_by_entry: dict[str, dict[Leaderboard, CellResult]] = defaultdict(dict)
        best_place: dict[str, int] = {}
        for board in boards:
            for place, cell in enumerate(board.best_first):
                name = names.entry(cell)
                cells_by_entry[name][board] = cell
                best_place[name] = min(place, best_place.get(name, place))

        rows = []
        for name in sorted(cells_by_entry, key=best_place.__getitem__):
            cells = cells_by_entry[name]
            row = [TableCell(name, tag=tag_of(next(iter(cells.values()))))]
            rows.append(row + [summary.score_cell(board, cells.get(board)) for board in boards])
        metric = boards[0].metric
        title = (
            f"Does the best change? {metric.opening(metric.heading)} in each scenario, for "
            f"{_data_name(boards)}{columns.direction(metric)}"
        )
        notes = list(filter(None, [_finding(boards), names.left_unsaid()]))
        yield Table(title, [names.heading, *_scenario_names(boards)], rows, notes, boards=boards)


def findings(report: Report) -> Iterator[str]:
    """Yield in words what each of those tables finds."""
    groups = _same_clients(report)
    for boards in groups:
        finding = _finding(boards)
        if finding:
            yield f"{_data_name(boards)}: {finding}" if len(groups) > 1 else finding


def _same_clients(report: Report) -> list[list[Leaderboard]]:
    """Group the leaderboards that differ in their scenario alone."""
    groups = defaultdict(list)
    for board in report.measured_boards:
        groups[clients_of(board.record)].append(board if report.selection else board.methods)
    return [boards for boards in groups.values() if len(boards) > 1]


def _finding(boards: Sequence[Leaderboard]) -> str:
    names = _names(boards)
    scenarios = dict(zip(boards, _scenario_names(boards), strict=True))
    winners = {board: board.ranking.best for board in boards if board.ranking.best}
    if len(winners) < 2:
        return ""

    if len({cell.name for cell in winners.values()}) == 1:
        where = "every scenario" if len(winners) == len(boards) else "every scenario with a winner"
        if not all(_is_clear(board.ranking) for board in winners):
            where += ", though others are not ruled out"
        sentences = [f"The best is {names.entry(next(iter(winners.values())))} in {where}."]
    else:
        sentences = [f"{_how_it_changes(winners)}: {_who_wins_where(winners, scenarios, names)}."]

    fastest = {}
    for board, best in winners.items():
        cell = board.fastest
        if cell and cell.computation != best.computation:
            fastest[board] = cell
        for remark in columns.attack_remarks(best):
            sentences.append(f"In {scenarios[board]}, the best has {remark}.")
    if fastest:
        target = boards[0].metric.target_text(boards[0].target)
        if not all(_is_clear(board.ranking_by("time")) for board in fastest):
            target += ", though others are not ruled out"
        sentences.append(f"Fastest to {target}: {_who_wins_where(fastest, scenarios, names)}.")
    return " ".join(sentences)


def _is_clear(judged: Ranking) -> bool:
    """Tell whether every rival of the best is significantly worse."""
    rivals = [cell for cell in judged.cells if cell.can_win]
    return all(judged.of(cell).verdict in ("best", "worse") for cell in rivals)


def _how_it_changes(winners: dict[Leaderboard, CellResult]) -> str:
    """The change is real only if each winner is significantly worse somewhere."""
    unbeaten = {cell.name for cell in winners.values()}
    for board in winners:
        if not {cell.name for cell in winners.values()} <= {cell.name for cell in board.cells}:
            return "The scenarios have different entries. Their best"
        verdicts = {cell.name: board.ranking.of(cell).verdict for cell in board.cells}
        unbeaten = {name for name in unbeaten if verdicts.get(name) != "worse"}
    return "The leader changes, though not significantly" if unbeaten else "The best changes"


def _who_wins_where(
    winners: dict[Leaderboard, CellResult], scenarios: dict[Leaderboard, str], names: Names
) -> str:
    places = defaultdict(list)
    for board, cell in winners.items():
        name = columns.with_remarks(names.entry(cell), list(filter(None, [tag_of(cell)])))
        places[name].append(scenarios[board])
    return "; ".join(f"{name} in {listed(places[name])}" for name in places)


def _names(boards: Sequence[Leaderboard]) -> Names:
    cells = [cell for board in boards for cell in board.cells]
    return Names(cells, [cell for board in boards for cell in board.whole.cells])


def _data_name(boards: Sequence[Leaderboard]) -> str:
    return setting_name(boards[0].record, with_scenario=False)


def _scenario_names(boards: Sequence[Leaderboard]) -> list[str]:
    """A later sweep may have given a label other values. The titles then tell the two apart."""
    labels = [board.record.labels.scenario for board in boards]
    if max(Counter(labels).values()) > 1:
        return [board.title for board in boards]
    return labels
