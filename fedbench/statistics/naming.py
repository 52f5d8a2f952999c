"""Which cells a user means by a name or by a claim, and whether a claim can be decided.

A cell has a label of each kind: dataset, partition, scenario, architecture and algorithm. A claim
such as "fedprox is ahead of fedavg" is tested on the pairs of cells that differ in that alone.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from fedbench.metrics.catalog import COSTS_TO_TARGET, OTHER_MEASURES, Metric, find_metric
from fedbench.spec.labels import Labels
from fedbench.spec.schema import Claim
from fedbench.statistics.grouping import is_iid, table_of
from fedbench.store.records import RunRecord, has_scenarios
from fedbench.utils.errors import InputError, at, unknown


def labels_called(name: str, records: Sequence[RunRecord]) -> list[tuple[str, str]]:
    """Return the kind and label of all that `name` means, in the records' order.

    A label as tables show it comes first, then a label as the spec has it, then a registry's name.
    A label may leave out the defaults that only a grid makes it show.
    """
    spellings: dict[tuple[str, str], list[str]] = {}
    with_scenario = has_scenarios(records)
    for record in records:
        for kind, text in record.labels.by_kind(with_scenario=with_scenario).items():
            label = record.label_parts.of(kind)
            forms = [label, label.short]
            in_tables = [str(form) for form in forms]
            # Tables add the tag of a model's weights to its label.
            in_spec = [form.as_in_spec for form in forms] if label.weights else in_tables
            spellings[kind, text] = [*in_tables, *in_spec, _registry_name(record, kind)]

    wanted = name.strip().casefold()
    for of_one_rank in zip(*spellings.values(), strict=True):
        pairs = zip(spellings, of_one_rank, strict=True)
        matches = [key for key, spelling in pairs if spelling.casefold() == wanted]
        if matches:
            return matches
    return []


def _registry_name(record: RunRecord, kind: str) -> str:
    """A scenario is no entry, so it has only the name that a spec's `when` would use."""
    if kind != "scenario":
        return record.settings.of(kind).name
    if record.settings.scenario is None:
        return "none"
    return record.label_parts.scenario.title


def like_pairs(
    records: Sequence[RunRecord], claim: Claim, first: str, second: str
) -> list[tuple[RunRecord, RunRecord]]:
    """Pair the cells that two names mean, where they are alike in all that the names leave open."""
    candidates = list(records)
    for name in claim.among:
        named_cells = _cells_named(records, name)
        candidates = [record for record in candidates if record.labels in named_cells]
    if measure_of(claim) == "drop":
        candidates = [record for record in candidates if not is_iid(record)]

    firsts = _by_other_labels(candidates, _cells_named(records, first))
    seconds = _by_other_labels(candidates, _cells_named(records, second))
    pairs: list[tuple[RunRecord, RunRecord]] = []
    for shared in firsts:
        pairs += itertools.product(firsts[shared], seconds.get(shared, []))
    return pairs


def measure_of(claim: Claim) -> str:
    return (claim.measure or "").casefold()


def metric_of(claim: Claim, default: Metric, plugged: Sequence[Metric]) -> Metric:
    if not claim.measure or measure_of(claim) in OTHER_MEASURES:
        return default
    return find_metric(claim.measure, plugged)


def check_claims(
    claims: Sequence[Claim], records: Sequence[RunRecord], plugged: Sequence[Metric], metric: Metric
) -> None:
    """Refuse before training a claim that the spec's cells could never decide."""
    record_by_cell = {record.cell_id: record for record in records}
    for index, claim in enumerate(claims):
        with at("claims", index):
            with at("measure"):
                is_percent = metric_of(claim, metric, plugged).is_percent
            if is_percent and measure_of(claim) not in COSTS_TO_TARGET and claim.allowance > 1:
                raise InputError("should be a fraction, such as 0.02 for 2 points", "allowance")
            _check_names(claim, list(record_by_cell.values()))
            if measure_of(claim) == "time":
                _check_clocks(claim, list(record_by_cell.values()))


def _check_names(claim: Claim, records: Sequence[RunRecord]) -> None:
    with_scenario = has_scenarios(records)
    labels: list[str] = []
    for record in records:
        labels += record.labels.by_kind(with_scenario=with_scenario).values()
    for key in ("among", "ahead", "behind"):
        for name in getattr(claim, key):
            if not _cells_named(records, name):
                raise InputError(unknown("label", name, labels), key)
    for first, second in itertools.product(claim.ahead, claim.behind):
        if not like_pairs(records, claim, first, second):
            raise InputError(
                f"no cell of {first!r} differs from one of {second!r} in that alone; name "
                "the same kind of thing on both sides, and check `among`"
            )


def _check_clocks(claim: Claim, records: Sequence[RunRecord]) -> None:
    for first, second in itertools.product(claim.ahead, claim.behind):
        pairs = like_pairs(records, claim, first, second)
        if not any(ahead.is_timed and behind.is_timed for ahead, behind in pairs):
            raise InputError(
                f"time needs a scenario with a clock for both {first!r} and {second!r}; add one, "
                "such as `scenarios: [{speed_spread: 10}]`, or measure rounds",
                "measure",
            )


def _cells_named(records: Sequence[RunRecord], name: str) -> dict[Labels, set[str]]:
    """Return the cells that `name` means, each with the kinds of label by which it matches.

    The name is one label, or several joined by " + ".
    """
    called = set(labels_called(name, records))
    if not called and " + " in name:
        first, rest = name.split(" + ", 1)
        left = _cells_named(records, first)
        right = _cells_named(records, rest)
        return {cell: left[cell] | right[cell] for cell in left if cell in right}

    kinds_by_cell = {}
    for record in records:
        kinds = {kind for kind, _ in called.intersection(record.labels)}
        if kinds:
            kinds_by_cell[record.labels] = kinds
    return kinds_by_cell


def _by_other_labels(
    records: Sequence[RunRecord], named_cells: dict[Labels, set[str]]
) -> dict[object, list[RunRecord]]:
    """Group the records of the named cells by all that their name leaves open."""
    groups: dict[object, list[RunRecord]] = defaultdict(list)
    for record in records:
        named_kinds = named_cells.get(record.labels)
        if not named_kinds:
            continue
        other_labels = [(kind, label) for kind, label in record.labels if kind not in named_kinds]
        # A claim about a part of the setting compares cells of different tables.
        table = None if named_kinds & {"dataset", "partition", "scenario"} else table_of(record)
        groups[*other_labels, table, record.settings.train.rounds].append(record)
    return groups
