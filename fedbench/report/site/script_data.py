"""What a page's controls can ask for. The script looks verdicts up, and never tests anything.

An entry is known by its row in the main table. All of this grows in line with the entries.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedbench.metrics.catalog import Metric
from fedbench.report import columns
from fedbench.report.comparison import ComparedEntry, against
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.names import ENTRY_KINDS, tag_of
from fedbench.report.site.view import BoardView
from fedbench.statistics.cell_result import CellResult
from fedbench.store.records import SIMULATED_SECONDS
from fedbench.store.runs import StoredRun

MAX_ENTRIES_WITH_ALL_PAIRS = 100
MAX_BASELINES = 50  # A kind of label that has more values than this is not offered.
MAX_POINTS = 100

Compared = tuple[str, str]  # These are a gap and a verdict, as text.
# These are a round, a signed score, the bytes and, under a scenario, the simulated seconds.
NewBest = tuple[float | None, ...]


def script_data(file: str, report: Report, views: Sequence[BoardView]) -> dict[str, Any]:
    metric = report.metric
    measured = set(report.measured_boards)
    return {
        "page": file,
        "metric": {"isPercent": metric.is_percent, "sign": metric.sign},
        "boards": [_board(view, is_measured=view.board in measured) for view in views],
    }


def _board(view: BoardView, *, is_measured: bool) -> dict[str, Any]:
    board = view.board
    rows = {cell: row for row, cell in enumerate(view.cells)}
    is_ranking = view.ranking.name == "ranking"
    return {
        **({"axis": "simulated seconds"} if board.is_timed else {}),
        "isMeasured": is_measured,
        "target": board.target,
        "targetText": board.metric.target_text(board.target),
        "guess": board.guessing_score,
        "entries": [_entry(board, cell) for cell in rows],
        "descriptions": view.descriptions if "algorithm" in board.names.kinds else {},
        "baselines": _baselines(board, rows),
        # An ablation's verdicts are on its steps, so no filter changes them.
        "groups": _groups(board, rows) if is_ranking else {},
        "pairs": _pairs(board) if is_ranking else [],
    }


def _entry(board: Leaderboard, cell: CellResult) -> dict[str, Any]:
    return {
        "key": cell.key,
        "architecture": board.names.of("architecture", cell),
        "algorithm": board.names.of("algorithm", cell),
        "tag": tag_of(cell),
        "canWin": cell.can_win,
        "isPooled": cell.is_pooled,
        "parameters": None if cell.record.has_sub_models else cell.record.parameters_sent,
        "failures": columns.failures(cell),
        "records": _records(cell),
        "curve": _mean_curve(cell, in_time=board.is_timed),
        "stopsEarly": len({run.state.rounds_done for run in cell.done}) > 1,
    }


# Filtering and comparing.


def _groups(board: Leaderboard, rows: dict[CellResult, int]) -> dict[str, list[Compared]]:
    """Rank each architecture's entries, and each algorithm's. A key lists their rows."""
    groups = {}
    for kind in ENTRY_KINDS:
        for cells in board.names.groups(kind).values():
            if not 1 < len(cells) < len(board.cells):
                continue
            ranking = board.ranking.among(cells)
            in_order = sorted(cells, key=rows.__getitem__)
            compared = []
            for cell in in_order:
                verdict = columns.verdict_text(ranking, cell)
                gap = ""
                if ranking.best and cell.is_ranked and verdict not in ("best", "variant"):
                    gap = columns.gap_cell(ranking.of(cell).gap, ranking.best, cell).text
                compared.append((gap, verdict))
            groups[",".join(str(rows[cell]) for cell in in_order)] = compared
    return groups


def _pairs(board: Leaderboard) -> list[list[Compared]]:
    """Set each ranked entry against those below it, for when a filter leaves it on top."""
    ranked = board.ranking.cells
    if len(ranked) > MAX_ENTRIES_WITH_ALL_PAIRS:
        return []
    verdicts = {"better": "worse", "worse": "better"}
    pairs = []
    for row, top in enumerate(ranked):
        compared = []
        for cell in ranked[row + 1 :] if top.can_win else ():
            difference = board.between(top, cell)
            gap = columns.gap_cell(difference.gap, top, cell).text
            compared.append((gap, verdicts.get(difference.verdict, difference.verdict)))
        pairs.append(compared)
    return pairs


def _baselines(board: Leaderboard, rows: dict[CellResult, int]) -> dict[str, Any]:
    """Give each entry's lead and verdict, as `fedbench compare` does."""
    row_by_key = {cell.key: row for cell, row in rows.items()}
    baselines = {}
    for kind in reversed(ENTRY_KINDS):
        groups = board.names.groups(kind)
        if not 1 < len(groups) <= MAX_BASELINES:
            continue
        for name, cells in groups.items():
            judged = board
            if board.on_own_data and all(cell.trains_alone for cell in cells):
                judged = board.on_own_data
            compared = [("", "no pair")] * len(rows)
            for cell in cells:
                compared[rows[cell]] = ("", "baseline")
            for entry in against(judged, kind, getattr(cells[0].record.labels, kind)):
                compared[row_by_key[entry.cell.key]] = _lead(entry)
            baselines[f"{kind}:{name}"] = {"onOwnData": judged is not board, "rows": compared}
    return baselines


def _lead(entry: ComparedEntry) -> Compared:
    if not (entry.cell.has_scores and entry.baseline.has_scores):
        return "", "not ranked"
    if entry.is_copy:
        return "the same runs", entry.verdict()
    lead = columns.signed(columns.gap_cell(entry.gap, entry.cell, entry.baseline))
    return lead.text, entry.verdict()


# Targets and curves.


def _records(cell: CellResult) -> list[list[NewBest]] | None:
    """List each ended run's new bests. An entry whose costs are unknown has no such list."""
    if math.isnan(cell.rounds_to_target):
        return None
    return [_new_bests(run, cell.metric) for run in cell.runs if run.state.is_final]


def _new_bests(run: StoredRun, metric: Metric) -> list[NewBest]:
    rounds = run.state.column("round")
    bytes_up = run.state.column("bytes_up")
    bytes_down = run.state.column("bytes_down")
    seconds = run.state.curve.get(SIMULATED_SECONDS, [])
    bests: list[NewBest] = []
    best = -math.inf
    for row, score in enumerate(run.best_so_far(metric).tolist()):
        if best < score < math.inf:
            best = score
            sent = bytes_up[row] + bytes_down[row]
            costs = [sent, *seconds[row : row + 1]]
            known = [None if math.isnan(cost) else cost for cost in costs]
            bests.append((rounds[row], score, *known))
    return bests


def _mean_curve(cell: CellResult, *, in_time: bool) -> list[list[float]]:
    """It ends with the shortest run, since a mean over fewer seeds would jump."""
    if not cell.done:
        return []
    curves = [run.curve(cell.metric) for run in cell.done]
    length = min(map(len, curves))
    means = np.mean([curve[:length] for curve in curves], axis=0)
    places = cell.done[0].state.column("round")[:length]
    if in_time:
        times = np.mean([run.state.column(SIMULATED_SECONDS)[:length] for run in cell.done], axis=0)
        places = [float(f"{seconds:.4g}") for seconds in times]
    return points(places, means.tolist(), cell.metric)


def points(rounds: Sequence[float], values: Sequence[float], metric: Metric) -> list[list[float]]:
    """Return a curve to draw. A long one is thinned, and keeps its last round."""
    known = [row for row, value in enumerate(values) if math.isfinite(value + rounds[row])]
    step = max(1, math.ceil(len(known) / MAX_POINTS))
    scale = metric.scale
    return [[rounds[row], float(f"{scale * values[row]:.4g}")] for row in known[::-step][::-1]]
