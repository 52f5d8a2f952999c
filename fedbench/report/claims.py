"""The claims that a spec states in advance, and their verdicts. See docs/statistics.md."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fedbench.metrics.catalog import Metric, find_metric
from fedbench.report.analyses import is_iid
from fedbench.report.cell_result import CellResult
from fedbench.report.grouping import data_of, table_of
from fedbench.report.leads import Lead, Side, combined, lead_of, side_of
from fedbench.report.naming import labels_called
from fedbench.report.table import Table, TableCell
from fedbench.spec.schema import Claim
from fedbench.store.records import Labels, RunRecord, SweepRecord
from fedbench.utils.errors import InputError, at, unknown

OTHER_MEASURES = ("drop", "rounds", "tms")


def check_claims(
    claims: Sequence[Claim], records: Sequence[RunRecord], plugged: Sequence[Metric], metric: Metric
) -> None:
    """Refuse before training a claim that the spec's cells could never decide."""
    records = list({record.settings_id: record for record in records}.values())
    for index, claim in enumerate(claims):
        with at("claims", index):
            with at("measure"):
                is_percent = _metric_of(claim, metric, plugged).is_percent
            if is_percent and _measure(claim) not in ("rounds", "tms") and claim.allowance > 1:
                raise InputError("should be a fraction, such as 0.02 for 2 points", "allowance")
            labels = [label for record in records for _, label in record.labels]
            for key in ("among", "ahead", "behind"):
                for name in getattr(claim, key):
                    if not _kinds_named(records, name):
                        raise InputError(unknown("label", name, labels), key)
            for first, second in itertools.product(claim.ahead, claim.behind):
                if not _like_pairs(records, claim, first, second):
                    raise InputError(
                        f"no cell of {first!r} differs from one of {second!r} in that alone; name "
                        "the same kind of thing on both sides, and check `among`"
                    )


def claims_table(cells: Sequence[CellResult], sweep_record: SweepRecord) -> Iterator[Table]:
    rows = []
    for claim in sweep_record.claims:
        metric = _metric_of(claim, sweep_record.metric, sweep_record.plugged_metrics)
        own = [cell.by(metric) for cell in cells]
        leads, texts = [], []
        for first, second in itertools.product(claim.ahead, claim.behind):
            leads.append(lead := _lead(own, claim, first, second))
            sides = f"of {first} over {second}" if len(claim.ahead) > 1 else f"over {second}"
            texts.append(f"{_lead_text(lead, _measure(claim), metric)} {sides}")
        verdict = _verdict(leads, claim.allowance)
        unit = {"rounds": "rounds", "tms": "million"}.get(_measure(claim))
        unit = unit or (f"points of {metric.title}" if metric.is_percent else metric.title)
        if verdict == "held" and any(c.predicts_one_class for c in _leaders(own, claim)):
            verdict, texts = "undecided", [*texts, "the side that is ahead predicts one class"]
        title = f"{claim.claim} ({claim.source})" if claim.source else claim.claim
        details = TableCell(f"{unit}: {'; '.join(texts)}")
        rows.append([TableCell(title), TableCell(verdict, is_best=True), details])
    if rows:
        note = (
            "Each lead is paired by seed, between like cells. No claim is corrected for the others."
        )
        header = ["claim", "verdict", "lead, ± its 95% interval"]
        yield Table("The planned claims", header, rows, is_headline=True, note=note, name="claims")


def _leaders(cells: Sequence[CellResult], claim: Claim) -> Iterator[CellResult]:
    records = [cell.record for cell in cells]
    for first, second in itertools.product(claim.ahead, claim.behind):
        ahead = {record.settings_id for record, _ in _like_pairs(records, claim, first, second)}
        yield from (cell for cell in cells if cell.record.settings_id in ahead)


def _verdict(leads: Sequence[Lead | None], allowance: float) -> str:
    """A claim holds only if all leads hold, so that test needs no correction. Failing does."""
    if all(lead and lead.can_be_ahead and lead.interval()[0] > -allowance for lead in leads):
        return "held"
    if any(
        lead and lead.can_be_behind and lead.interval(len(leads))[1] < -allowance for lead in leads
    ):
        return "failed"
    return "undecided"


def _lead_text(lead: Lead | None, measure: str, metric: Metric) -> str:
    if not (lead and lead.gap.n and (lead.can_be_ahead or lead.can_be_behind)):
        return "unknown"
    scale = {"rounds": 1, "tms": 1e-6}.get(measure, metric.scale)
    digits = 1 if metric.is_percent or measure in ("rounds", "tms") else 4
    bound = "≥ " if not lead.can_be_behind else "≤ " if not lead.can_be_ahead else ""
    text, margin = f"{bound}{scale * lead.gap.mean:+.{digits}f}", lead.interval()[1] - lead.gap.mean
    return f"{text} ± {scale * margin:.{digits}f}" if lead.gap.n > 1 else text


def _lead(cells: Sequence[CellResult], claim: Claim, first: str, second: str) -> Lead | None:
    by_id = {cell.record.settings_id: cell for cell in cells}
    pairs = _like_pairs([cell.record for cell in cells], claim, first, second)
    sides = []
    for records in zip(*pairs, strict=True):
        parts = [_side(by_id[record.settings_id], cells, _measure(claim)) for record in records]
        if not all(parts):
            return None
        sides.append(combined(list(filter(None, parts)), [1 / len(parts)] * len(parts)))
    return lead_of(*sides) if sides else None


def _side(cell: CellResult, cells: Sequence[CellResult], measure: str) -> Side | None:
    if measure != "drop":
        return side_of(cell, measure if measure in OTHER_MEASURES else "score")
    for even in cells:
        if (
            is_iid(even.record)
            and even.name == cell.name
            and data_of(even.record) == data_of(cell.record)
        ):
            return combined([side_of(cell), side_of(even)], [1, -1])
    return None


def _like_pairs(
    records: Sequence[RunRecord], claim: Claim, first: str, second: str
) -> list[tuple[RunRecord, RunRecord]]:
    """Pair the cells of two sides that are alike in all that the sides do not name."""
    required = [_kinds_named(records, name) for name in claim.among]
    among = [record for record in records if all(record.labels in each for each in required)]
    if _measure(claim) == "drop":
        among = [record for record in among if not is_iid(record)]
    sides: list[dict[object, list[RunRecord]]] = [defaultdict(list), defaultdict(list)]
    named = [_kinds_named(records, name) for name in (first, second)]
    for record, (own, side) in itertools.product(among, zip(named, sides, strict=True)):
        if kinds := own.get(record.labels):
            free = [(kind, label) for kind, label in record.labels if kind not in kinds]
            data = () if kinds & {"dataset", "partition"} else table_of(record)
            side[*free, data, record.settings["train"]["rounds"]].append(record)
    return [
        pair
        for context, own in sides[0].items()
        for pair in itertools.product(own, sides[1][context])
    ]


def _kinds_named(records: Sequence[RunRecord], name: str) -> dict[Labels, set[str]]:
    """Return the cells that `name` means, each with the kinds by which it matches.

    The name is one label, or several joined by " + ".
    """
    called = set(labels_called(name, records))
    first, plus, rest = name.partition(" + ")
    if called or not plus:
        matches = {record.labels: called.intersection(record.labels) for record in records}
        return {cell: {kind for kind, _ in own} for cell, own in matches.items() if own}
    left, right = _kinds_named(records, first), _kinds_named(records, rest)
    return {cell: kinds | right[cell] for cell, kinds in left.items() if cell in right}


def _measure(claim: Claim) -> str:
    return (claim.measure or "").casefold()


def _metric_of(claim: Claim, default: Metric, plugged: Sequence[Metric]) -> Metric:
    is_default = not claim.measure or _measure(claim) in OTHER_MEASURES
    return default if is_default else find_metric(str(claim.measure), plugged)
