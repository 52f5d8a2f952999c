"""A report cut down to the entries and tables that a reader asks for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fedbench.report.caveats import Caution
from fedbench.report.grouping import table_of
from fedbench.report.leaderboards import Report, Section, report_on
from fedbench.report.table import Table
from fedbench.store.records import RunRecord, SweepRecord
from fedbench.store.runs import StoredRun
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.text import listed

_OF_DATA = ("dataset", "partition")


def report_on_some(
    sweep_record: SweepRecord, runs: Sequence[StoredRun], only: Iterable[str]
) -> Report:
    """Keep the entries with these labels. Labels of one kind are alternatives."""
    current = [run for run in runs if not run.superseded]
    if not (wanted := _by_kind(only, [run.record for run in current])):
        return report_on(sweep_record, runs)
    of_data = {kind: wanted.pop(kind) for kind in _OF_DATA if kind in wanted}
    # Other partitions stay until the end, since some tables measure a drop from them.
    chosen = [run for run in current if _matches(run.record, wanted)]
    report = report_on(sweep_record.model_copy(update={"claims": []}), chosen)
    sections = [each for each in report.sections if _matches(each.cells[0].record, of_data)]
    if not sections:
        raise InputError("no entry has all of these labels; give fewer", "only")
    return replace(report, sections=[_saying_what_is_hidden(each, current) for each in sections])


def with_tables(report: Report, names: Iterable[str]) -> Report:
    """Keep the tables with these names, or all if there is no name."""
    tables = [*(table for each in report.sections for table in each.tables), *report.tables]
    known = dict.fromkeys(table.name for table in tables)
    if not (wanted := {name.strip().casefold().replace("_", "-") for name in names} - {""}):
        return report
    for name in sorted(wanted - known.keys()):
        raise InputError(
            f"these runs have no table {name!r}; choose from {', '.join(known)}", "table"
        )

    def kept(some: list[Table]) -> list[Table]:
        return [table for table in some if table.name in wanted]

    return replace(
        report,
        sections=[replace(s, tables=kept(s.tables)) for s in report.sections if kept(s.tables)],
        unseen_clients=kept(report.unseen_clients),
        claims=kept(report.claims),
    )


def several_match(what: str, sections: Sequence[Section]) -> InputError:
    names = listed([section.data for section in sections])
    return InputError(f"there is a {what} for each of {names}; name one's label", "only")


def _names(record: RunRecord) -> dict[str, set[str]]:
    """Return what each part of a run may be called, in lower case."""
    labels = record.labels
    names = {kind: {label, record.settings[kind]["name"]} for kind, label in labels}
    names["entry"] = {f"{labels.architecture} + {labels.algorithm}"}
    return {kind: {name.casefold() for name in own} for kind, own in names.items()}


def _by_kind(only: Iterable[str], records: Sequence[RunRecord]) -> dict[str, set[str]]:
    wanted: dict[str, set[str]] = defaultdict(set)
    for given in only:
        name = given.strip().casefold()
        kinds = (kind for record in records for kind, own in _names(record).items() if name in own)
        if (kind := next(kinds, None)) is None:
            labels = [label for record in records for _, label in record.labels]
            raise InputError(unknown("label", given, labels), "only")
        wanted[kind].add(name)
    return dict(wanted)


def _matches(record: RunRecord, wanted: dict[str, set[str]]) -> bool:
    return all(names & _names(record)[kind] for kind, names in wanted.items())


def _saying_what_is_hidden(section: Section, runs: Sequence[StoredRun]) -> Section:
    table = table_of(section.cells[0].record)
    records = {run.record.settings_id: run.record for run in runs}.values()
    if (entries := sum(table_of(record) == table for record in records)) == len(section.cells):
        return section
    note = f"These are {len(section.cells)} of {entries} entries, and are ranked among themselves."
    return replace(section, notes=[Caution(note), *section.notes])
