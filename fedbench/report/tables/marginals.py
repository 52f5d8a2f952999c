"""Tables over whole rows and columns of a leaderboard, and over other targets."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fedbench.metrics.catalog import ATTACK_SUCCESS
from fedbench.report import columns
from fedbench.report.columns import NO_VALUE
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.names import ENTRY_KINDS, OTHER_KIND, tag_of
from fedbench.report.table import Table, TableCell
from fedbench.report.tables.ranking import GAP_NOTE, more_seeds_cell
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import MeanEstimate, agreement, estimate, variation_by_chance
from fedbench.statistics.factorial import Factorial, complete_factorial
from fedbench.utils.text import count, listed

TARGET_STEPS = (-20, -10, -5, 0, 5, 10)  # These are percentage points around the target.
MAX_LEADERS = 3


def means(board: Leaderboard, kind: str) -> Iterator[Table]:
    """Judge each architecture by its mean over the algorithms, or the other way round."""
    factorial = complete_factorial(board.methods.cells)
    if not (factorial and len(factorial.seeds) > 1 and board.ranking.is_tested):
        return
    if kind == "architecture":
        factorial = factorial.without_repeats()
    metric = board.metric
    groups = factorial.groups(kind)
    seed_means = factorial.seed_means(kind)
    judgements = factorial.judge(kind, steps=len(board.ranking.seed_steps) or 1)

    rows = []
    for index in np.argsort(-metric.sign * seed_means.mean(1), kind="stable"):
        cell = groups[index][0]
        mean = estimate(list(seed_means[index]), cell.resolution)
        judgement = judgements[index]
        gap = NO_VALUE
        if judgement.gap:
            gap = _mean_cell(judgement.gap, cell)
        rows.append(
            [
                TableCell(board.names.of(kind, cell), tag=tag_of(cell) * (kind == "algorithm")),
                _mean_cell(mean, cell),
                gap,
                columns.p_cell(judgement.p),
                TableCell(judgement.verdict),
                more_seeds_cell(judgement.more_seeds, mean.n),
                TableCell(columns.doubt_text(judgement.doubt, board)),
            ]
        )
        if board.shows_attack_success:
            success = max(member.attack_success for member in groups[index])
            rows[-1].append(TableCell(ATTACK_SUCCESS.number(success), success))
    title = f"Each {kind}, as the mean over {count(len(groups[0]), OTHER_KIND[kind])}"
    header = [kind, metric.heading, "behind the best", "corrected p", "verdict"]
    header += ["more seeds", "why"]
    if board.shows_attack_success:
        header.append(f"highest {ATTACK_SUCCESS.heading}")
    notes = [GAP_NOTE, *_left_out_notes(board, factorial)]
    yield Table(title, header, rows, notes).without_empty_columns()


def _mean_cell(mean: MeanEstimate, cell: CellResult) -> TableCell:
    return TableCell(columns.from_scores_of(cell, columns.mean_text(mean, cell.metric)), mean.mean)


def sources_of_variation(board: Leaderboard) -> Iterator[Table]:
    factorial = complete_factorial(board.methods.cells)
    if not (factorial and factorial.shares):
        return
    factorial = factorial.without_repeats()
    has_seeds = len(factorial.seeds) > 1
    by_chance = {}
    if has_seeds:
        by_chance = variation_by_chance(factorial.scores.shape, factorial.shares["seed"])
    rows = []
    for source, share in factorial.shares.items():
        row = [TableCell(source), _share_cell(share), _share_cell(by_chance.get(source))]
        if source == "seed" and board.record.folds:
            row[0] = TableCell("fold")
        if source == "seed" and not has_seeds:
            row[1] = TableCell("not measured", math.nan)
        rows.append(row)
    sizes = map(count, factorial.scores.shape, (*ENTRY_KINDS, board.cells[0].paired_by))
    notes = [f"Shares of the sum of squares, over {' × '.join(sizes)}."]
    title = f"Where the variation in {board.metric.title} comes from"
    yield Table(
        columns.from_scores_of(board.cells[0], title),
        ["source", "its share", "by seed noise alone"],
        rows,
        notes + _left_out_notes(board, factorial),
    )


def _share_cell(share: float | None) -> TableCell:
    return NO_VALUE if share is None else TableCell(f"{share:.1%}", share)


def _left_out_notes(board: Leaderboard, factorial: Factorial) -> list[str]:
    notes = []
    if factorial.left_out:
        cause = "a gap in the table" if factorial.is_fair else "a lost seed"
        notes.append(f"Left out for {cause}: {board.names.listed(factorial.left_out)}.")
    if factorial.alone:
        names = board.names.listed(factorial.alone)
        notes.append(f"Left out, because the clients train alone: {names}.")
    if factorial.repeats:
        names = listed([board.names.of("algorithm", cell) for cell in factorial.repeats])
        notes.append(f"Left out, because another algorithm has the same scores: {names}.")
    seeds = len(factorial.seeds)
    if any(len(cell.scores) > seeds for row in factorial.cells for cell in row):
        notes.append(f"Only the {count(seeds, 'seed')} that all have are counted.")
    return notes


def best_in_each(board: Leaderboard) -> Iterator[Table]:
    names = board.methods.names
    if not board.ranking.is_tested or len(names.kinds) < 2:
        return
    scores = [columns.score(board), *columns.beside_attack(board)]
    rows = []
    for kind, other_kind in OTHER_KIND.items():
        for name, cells in names.groups(kind).items():
            judged = board.ranking.among(cells)
            if len(judged.cells) < 2 or not judged.best:
                continue
            best = []
            undecided = []
            for cell in judged.cells:
                verdict = judged.of(cell).verdict
                if verdict == "best":
                    best.append(names.of(other_kind, cell))
                elif verdict != "worse" and cell.can_win:
                    undecided.append(names.of(other_kind, cell))
            tag = tag_of(judged.best)  # It stands beside the algorithm's name.
            rows.append(
                [
                    TableCell(name, tag=tag * (kind == "algorithm")),
                    TableCell(" = ".join(best), cell=judged.best, tag=tag * (kind != "algorithm")),
                    *(column.fill(judged.best) for column in scores),
                    TableCell(listed(undecided)),
                ]
            )
    if rows:
        header = ["with", "the best is", *(column.heading for column in scores), "not ruled out"]
        yield Table("The best in each row and column", header, rows)


def moving_target(board: Leaderboard) -> Iterator[Table]:
    cells = [cell for cell in board.ranking.cells if cell.can_win]
    cells = [cell for cell in cells if not math.isnan(cell.rounds_to_target)]
    if len(cells) < 2 or not board.metric.is_percent:
        return
    rounds_to_target = [cell.rounds_to_target for cell in cells]
    sizes = np.maximum([cell.record.tms_parameters for cell in cells], 1.0)
    sizes[np.isnan(sizes)] = math.inf  # An entry without a TMS never has the lowest.

    rows = []
    for step in TARGET_STEPS:
        target = round(board.target + step / 100, 10)
        if not 0 < target <= 1:
            continue
        rounds = [cell.rounds_to(target) for cell in cells]
        reached = sum(map(math.isfinite, rounds))
        tau = agreement(rounds_to_target, rounds)
        rows.append(
            [
                TableCell(f"{100 * target:g}%", target),
                TableCell(f"{reached} of {len(cells)}", reached),
                _cheapest(board, cells, rounds),
                _cheapest(board, cells, list(np.multiply(rounds, sizes))),
                NO_VALUE if math.isnan(tau) else TableCell(f"{tau:.2f}", tau),
            ]
        )
    header = ["target", "reach it", "fewest rounds", "lowest TMS", "agreement"]
    note = (
        f"Agreement is Kendall's tau with the order of rounds at {100 * board.target:g}%: 1 is "
        "the same."
    )
    is_blank = not any(row[1].value for row in rows)
    title = "Does the ranking hold as the target moves?"
    yield Table(title, header, rows, [note], is_blank=is_blank)


def _cheapest(board: Leaderboard, cells: Sequence[CellResult], costs: Sequence[float]) -> TableCell:
    lowest = min(costs)
    if math.isinf(lowest):
        return TableCell("")
    leaders = [cell for cell, cost in zip(cells, costs, strict=True) if cost == lowest]
    if len(leaders) > MAX_LEADERS:
        return TableCell(f"a tie of {len(leaders)}")
    names = []
    for cell in leaders:
        tag = tag_of(cell)
        names.append(f"{board.names.entry(cell)} ({tag})" if tag else board.names.entry(cell))
    return TableCell("; ".join(names))
