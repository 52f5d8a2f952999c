"""The tables beyond the leaderboards: costs, skew, gap to central training, variation, target."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from rich.filesize import decimal

from fedbench.report import cell_text
from fedbench.report.cell_result import CellResult
from fedbench.report.factorial import Factorial
from fedbench.report.ranking import Ranking
from fedbench.report.statistics import agreement, paired, variation, variation_by_chance
from fedbench.report.table import Table, TableCell, matrix
from fedbench.utils.text import count, macs, short

IID_PARTITIONS = ("iid", "split-1")
TARGET_STEPS = (-20, -10, -5, 0, 5, 10)  # These are percentage points around the target.
MAX_LEADERS = 3


def entries(cells: Sequence[CellResult], ranking: Ranking) -> Table:
    header = ["entry", "accuracy (%)", "seeds", "rounds", "TMS", "parameters", "MACs", "sent"]
    rows = []
    for cell in [*ranking.cells, *(cell for cell in cells if not cell.is_ranked)]:
        compute, sent = cell.measure("macs"), cell.bytes
        rows.append(
            [
                TableCell(cell.name, cell=cell),
                ranking.table_cell(cell)._replace(cell=None),
                TableCell(str(len(cell.runs)), len(cell.runs)),
                rounds_cell(cell),
                tms_cell(cell),
                TableCell(short(cell.record.parameters), cell.record.parameters),
                TableCell("" if math.isnan(compute) else macs(compute), compute),
                TableCell("" if math.isnan(sent) else decimal(round(sent)), sent),
                TableCell(cell.weights),
            ]
        )
    note = "MACs are for one image, and what was sent is up and down over the whole run."
    return Table("Every entry, with what it costs", [*header, "weights"], rows, note=note)


def rounds_cell(cell: CellResult) -> TableCell:
    return TableCell(cell_text.rounds(cell), cell.rounds_to_target, cell=cell, follows="rounds")


def tms_cell(cell: CellResult) -> TableCell:
    return TableCell(cell_text.tms(cell), cell.tms, cell=cell, follows="tms")


def shortfalls(
    cells: Sequence[CellResult], related: Sequence[Sequence[CellResult]]
) -> Iterator[Table]:
    """Yield the tables of the accuracy that is lost against IID data and central training.

    `related` holds the cells of every table with the same data and rounds, including this one.
    """
    federated, clients = [c for c in cells if not c.is_pooled], len(cells[0].record.client_sizes)
    even = [table for table in related if _is_iid(table[0])]
    if even and not _is_iid(cells[0]):
        table = min(even, key=lambda table: abs(len(table[0].record.client_sizes) - clients))
        title = f"Drop from {table[0].record.labels.partition}, which is IID"
        if (theirs := len(table[0].record.client_sizes)) != clients:
            title += f" and has {count(theirs, 'client')}, not {clients:,}"
        yield from _shortfall(title, federated, table, lambda cell: cell.name)
    pooled = [cell for table in (*related, cells) for cell in table if cell.is_pooled]
    for name in dict.fromkeys(cell.record.labels.algorithm for cell in pooled):
        namesakes = [cell for cell in pooled if cell.record.labels.algorithm == name]
        title = f"Gap to {name}, where one client has all the data"
        yield from _shortfall(title, federated, namesakes, lambda c: c.record.labels.architecture)


def _is_iid(cell: CellResult) -> bool:
    return cell.record.settings["partition"]["name"] in IID_PARTITIONS


def _shortfall(
    title: str,
    cells: Sequence[CellResult],
    references: Sequence[CellResult],
    key: Callable[[CellResult], str],
) -> Iterator[Table]:
    by_key = {key(cell): cell for cell in references}

    def table_cell(cell: CellResult) -> TableCell:
        if not (cell.is_whole and (reference := by_key[key(cell)]).is_whole):
            return TableCell("lost a seed", math.nan)
        gap = paired(reference.accuracies, cell.accuracies, cell.resolution)
        return TableCell(cell_text.percent(gap) or "no shared seed", gap.mean)

    if matched := [cell for cell in cells if key(cell) in by_key]:
        note = "In points of accuracy, paired by seed, with a 95% interval."
        if unlike := sum(not cell.is_trained_like(by_key[key(cell)]) for cell in matched):
            note += f" In {unlike} of these, the two also differ in recipe or in options."
        yield replace(matrix(title, matched, table_cell), note=note)


def sources_of_variation(factorial: Factorial | None) -> Iterator[Table]:
    if factorial is None or not np.ptp(factorial.accuracies):
        return
    shares = variation(factorial.accuracies)
    chance = {}
    if len(factorial.seeds) > 1:
        chance = variation_by_chance(factorial.accuracies.shape, shares["seed"])
    rows = [
        [
            TableCell(name),
            _share(share),
            _share(chance[name]) if name in chance else TableCell("", math.nan),
        ]
        for name, share in shares.items()
    ]
    if not chance:
        rows[-1][1] = TableCell("not measured", math.nan)
    sizes = map(count, factorial.accuracies.shape, ("architecture", "algorithm", "seed"))
    note = f"Shares of the sum of squares, over {' × '.join(sizes)}.{factorial.note}"
    header = ["source", "its share", "by seed noise alone"]
    yield Table("Where the variation in accuracy comes from", header, rows, note=note)


def _share(share: float) -> TableCell:
    return TableCell(f"{share:.1%}", share)


def moving_target(ranking: Ranking, target: float) -> Iterator[Table]:
    if len(cells := ranking.cells) < 2:
        return
    own, rows = [cell.rounds_to_target for cell in cells], []
    for each in (round(target + step / 100, 10) for step in TARGET_STEPS):
        if not 0 < each <= 1:
            continue
        rounds = [cell.rounds_to(each) for cell in cells]
        tms = [number * cell.record.parameters for number, cell in zip(rounds, cells, strict=True)]
        reached, tau = sum(map(math.isfinite, rounds)), agreement(own, rounds)
        rows.append(
            [
                TableCell(f"{100 * each:g}%", each),
                TableCell(f"{reached} of {len(cells)}", reached),
                TableCell(_leaders(cells, rounds)),
                TableCell(_leaders(cells, tms)),
                TableCell("" if math.isnan(tau) else f"{tau:.2f}", tau),
            ]
        )
    header = ["target", "reach it", "fewest rounds", "lowest TMS", "agreement"]
    note = (
        f"Agreement is Kendall's tau with the order of rounds at {100 * target:g}%: 1 is the same."
    )
    yield Table("Does the ranking hold as the target moves?", header, rows, note=note)


def _leaders(cells: Sequence[CellResult], costs: Sequence[float]) -> str:
    if math.isinf(least := min(costs)):
        return ""
    names = [cell.name for cell, cost in zip(cells, costs, strict=True) if cost == least]
    return "; ".join(names) if len(names) <= MAX_LEADERS else f"a tie of {len(names)}"
