"""The claims that a spec states in advance, and their verdicts. See docs/statistics.md."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedbench.metrics.catalog import ATTACK_SUCCESS, OTHER_MEASURES, Metric
from fedbench.report import columns
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.table import Table, TableCell
from fedbench.spec.schema import Claim
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.grouping import ScenarioKey, data_of, is_iid, scenario_of
from fedbench.statistics.leads import Lead, SeedScores, combined, lead_of, seed_scores
from fedbench.statistics.naming import like_pairs, measure_of, metric_of
from fedbench.statistics.over_groups import survives_another_sample


def claims(report: Report) -> Iterator[Table]:
    sweep_record = report.sweep_record
    if not (sweep_record.claims and report.is_whole):
        return
    rows = []
    for claim in sweep_record.claims:
        metric = metric_of(claim, sweep_record.metric, sweep_record.plugged_metrics)
        boards = [board.by(metric) for board in report.boards]
        if boards:
            metric = metric.for_folds(boards[0].record.folds)
        for scenario in _scenarios_of(claim, boards):
            rows.append(_row(claim, boards, metric, scenario))
    header = ["claim", "verdict", "lead, ± its 95% interval"]
    note = (
        "Each lead is between like cells, paired on the seeds that all have. No claim is corrected "
        "for the others."
    )
    yield Table("The planned claims", header, rows, [note])


class _Comparison(NamedTuple):
    """One name of a claim's `ahead` against one of its `behind`, over their like cells."""

    ahead: list[CellResult]
    behind: list[CellResult]
    lead: Lead | None


def _scenarios_of(claim: Claim, boards: Sequence[Leaderboard]) -> list[ScenarioKey | None]:
    """A mean over scenarios would describe no federation, so a claim is decided in each of them.

    None stands for all of its pairs, where the study has no scenarios or the claim compares them.
    """
    if not any(board.names_scenario for board in boards):
        return [None]
    if boards[0].metric == ATTACK_SUCCESS:
        measured = {scenario_of(board.record) for board in boards if board.has_attack_success}
    elif measure_of(claim) == "time":
        measured = {scenario_of(board.record) for board in boards if board.record.is_timed}
    else:
        measured = {scenario_of(board.record) for board in boards}
    records = [cell.record for board in boards for cell in board.cells]
    scenarios: dict[ScenarioKey | None, None] = {}
    for first, second in itertools.product(claim.ahead, claim.behind):
        for ahead, behind in like_pairs(records, claim, first, second):
            if scenario_of(ahead) != scenario_of(behind):
                return [None]
            if scenario_of(ahead) in measured:
                scenarios[scenario_of(ahead)] = None
    return list(scenarios) or [None]


def _row(
    claim: Claim, boards: Sequence[Leaderboard], metric: Metric, scenario: ScenarioKey | None
) -> list[TableCell]:
    cells = [cell for board in boards for cell in board.cells]
    measure = measure_of(claim)
    comparisons = []
    texts = []
    for first, second in itertools.product(claim.ahead, claim.behind):
        comparison = _compared(cells, claim, first, second, scenario)
        sides = f"of {first} over {second}" if len(claim.ahead) > 1 else f"over {second}"
        comparisons.append(comparison)
        texts.append(f"{_lead_text(comparison.lead, measure, metric)} {sides}")

    verdict = _verdict([comparison.lead for comparison in comparisons], claim.allowance)
    doubt = _doubt(verdict, comparisons, claim)
    if doubt:
        verdict = "undecided"
        texts.append(doubt)
    elif verdict == "undecided":
        texts += _decided_elsewhere(claim, comparisons, boards)

    unit = f"points of {metric.title}" if metric.is_percent else metric.title
    unit = {"rounds": "rounds", "tms": "million", "time": "simulated seconds"}.get(measure, unit)
    title = f"{claim.claim} ({claim.source})" if claim.source else claim.claim
    if scenario:
        title += f" (scenario {scenario.label})"
    leads = f"{unit}: {'; '.join(texts)}"
    if cells:
        leads = columns.from_scores_of(cells[0], leads)
    return [TableCell(title), TableCell(verdict), TableCell(leads)]


def _doubt(verdict: str, comparisons: Sequence[_Comparison], claim: Claim) -> str:
    """Say why a claim is undecided, although the intervals that are shown would decide it."""
    allowance = claim.allowance
    if verdict == "undecided":
        leads = [comparison.lead for comparison in comparisons]
        seems_to_fail = any(_seems_to_fail(lead, allowance) for lead in leads)
        if seems_to_fail or all(_seems_to_hold(lead, allowance) for lead in leads):
            if any(lead and lead.steps > 1 for lead in leads):
                return "too close for sequential seeds"
            return "too close, since the claim has several leads"
        return ""
    leaders = [cell for comparison in comparisons for cell in comparison.ahead]
    if verdict == "held" and any(cell.is_barred_for_one_class for cell in leaders):
        return "the side that is ahead predicts one class"
    if any(cell.record.has_rounded_scores for cell in leaders):
        return "the scores are rounded for privacy"
    if measure_of(claim) in OTHER_MEASURES:
        return ""
    pairs = [(ahead, behind) for ahead, behind, lead in comparisons if lead]
    if verdict == "held":
        is_sure = all(survives_another_sample(*pair, allowance) for pair in pairs)
    else:
        is_sure = any(survives_another_sample(*pair[::-1], -allowance) for pair in pairs)
    return "" if is_sure else "another test sample may turn it"


def _decided_elsewhere(
    claim: Claim, comparisons: Sequence[_Comparison], boards: Sequence[Leaderboard]
) -> Iterator[str]:
    """A claim is tested alone, as planned. Its pair's leaderboard also knows the others' noise."""
    ahead, behind, lead = comparisons[0]
    is_one_pair = len(comparisons) == len(ahead) == 1
    if not (lead and is_one_pair) or claim.allowance or measure_of(claim) in OTHER_MEASURES:
        return
    for board in boards:
        if ahead[0] in board.cells and behind[0] in board.cells:
            verdict = board.between(ahead[0], behind[0]).verdict
            if verdict in ("better", "worse"):
                yield f"the leaderboard calls it {verdict}, by the noise of all entries"


def _verdict(leads: Sequence[Lead | None], allowance: float) -> str:
    """A claim holds only if all leads hold, so that test needs no correction. Failing does."""
    if all(lead and lead.can_be_ahead and lead.interval()[0] > -allowance for lead in leads):
        return "held"
    for lead in leads:
        if lead and lead.can_be_behind and lead.interval(len(leads))[1] < -allowance:
            return "failed"
    return "undecided"


def _seems_to_hold(lead: Lead | None, allowance: float) -> bool:
    """Tell whether the interval that is shown lies above the claim's bound."""
    return bool(lead and lead.can_be_ahead and lead.gap.mean - lead.gap.margin > -allowance)


def _seems_to_fail(lead: Lead | None, allowance: float) -> bool:
    return bool(lead and lead.can_be_behind and lead.gap.mean + lead.gap.margin < -allowance)


def _lead_text(lead: Lead | None, measure: str, metric: Metric) -> str:
    if not (lead and lead.gap.n and (lead.can_be_ahead or lead.can_be_behind)):
        return "unknown"
    formats = {"rounds": "{:.1f}".format, "tms": _millions, "time": _seconds}
    show = formats.get(measure, metric.number)
    text = show(lead.gap.mean)
    if lead.gap.mean > 0:
        text = f"+{text}"
    if not lead.can_be_behind:
        text = f"≥ {text}"
    if not lead.can_be_ahead:
        text = f"≤ {text}"
    if lead.gap.n > 1:
        text += f" ± {show(lead.gap.margin)}"
    return text


def _millions(number: float) -> str:
    return f"{number / 1e6:.1f}"


def _seconds(seconds: float) -> str:
    return f"{seconds:z.3g}" if abs(seconds) < 100 else f"{seconds:,.0f}"


def _compared(
    cells: Sequence[CellResult], claim: Claim, first: str, second: str, scenario: ScenarioKey | None
) -> _Comparison:
    """The lead is the mean over the like pairs, or None if one of them cannot be measured."""
    by_key = {cell.key: cell for cell in cells}
    pairs = like_pairs([cell.record for cell in cells], claim, first, second)
    if scenario:
        pairs = [pair for pair in pairs if scenario_of(pair[0]) == scenario]
    ahead = [by_key[record.run_id] for record, _ in pairs]
    behind = [by_key[record.run_id] for _, record in pairs]
    sides = []
    for side in (ahead, behind):
        parts = [_scores(cell, cells, measure_of(claim)) for cell in side]
        if not (parts and all(parts)):
            return _Comparison(ahead, behind, None)
        sides.append(combined(list(filter(None, parts)), [1 / len(parts)] * len(parts)))
    return _Comparison(ahead, behind, lead_of(*sides))


def _scores(cell: CellResult, cells: Sequence[CellResult], measure: str) -> SeedScores | None:
    if measure != "drop":
        return seed_scores(cell, measure if measure in OTHER_MEASURES else "score")
    for other in cells:
        is_like = other.name == cell.name and data_of(other.record) == data_of(cell.record)
        if is_like and is_iid(other.record):
            return combined([seed_scores(cell), seed_scores(other)], [1, -1])
    return None
