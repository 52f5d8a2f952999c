"""Stored runs as a report: one leaderboard for each set of entries that are ranked together.

A leaderboard is the tidy frame from which every table is built. It has a row for each entry, and
columns.py has its columns. Nothing is computed until a table asks for it, and no text is made here.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedbench.metrics.catalog import ATTACK_SUCCESS, Metric
from fedbench.report.names import ENTRY_KINDS, OTHER_KIND, Names
from fedbench.statistics.cell_result import CellResult, best_guess
from fedbench.statistics.grouping import (
    data_of,
    group_cells,
    judged_by,
    setting_name,
    table_titles,
    target_of,
    with_target,
)
from fedbench.statistics.joining import own_data_metric
from fedbench.statistics.leads import lead_of, seed_scores
from fedbench.statistics.naming import labels_called
from fedbench.statistics.over_groups import survives_another_sample
from fedbench.statistics.ranking import Measure, Ranking
from fedbench.statistics.verdicts import Difference
from fedbench.store.folders import OutputFolder
from fedbench.store.records import RunRecord, SweepRecord, has_scenarios
from fedbench.store.runs import StoredRun, count_unreadable, read_runs
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.hashing import digest
from fedbench.utils.text import listed, slug


class Leaderboard:
    """The entries that have the same data, partition, scenario and rounds, or some of them.

    A selection takes its verdicts from the whole, so a pair has one verdict wherever it is shown.
    """

    def __init__(
        self,
        title: str,
        cells: Sequence[CellResult],
        sweep_record: SweepRecord,
        whole: "Leaderboard | None" = None,
    ) -> None:
        self.title = title
        self.cells = list(cells)
        self.sweep_record = sweep_record
        self.whole = whole or self
        self.metric = cells[0].metric
        self.target = cells[0].target
        # These whole leaderboards have the same data, scenario and rounds. This one is among them.
        self.related: list[Leaderboard] = whole.related if whole else [self]
        # Another leaderboard's data and partition have labels that differ only in punctuation.
        self.has_namesake: bool = whole.has_namesake if whole else False
        # In a study with scenarios, even the ideal one is named.
        self.names_scenario: bool = whole.names_scenario if whole else False
        self._by_metric: dict[str, Leaderboard] = {self.metric.name: self}
        self._rankings: dict[str, Ranking] = {}

    @property
    def record(self) -> RunRecord:
        """Any entry's record describes the data."""
        return self.cells[0].record

    @property
    def data(self) -> str:
        return setting_name(self.record, with_scenario=self.names_scenario)

    @cached_property
    def has_clock(self) -> bool:
        """Whether its scenario gave simulated times. A site may withhold them."""
        times = [cell.simulated_seconds for cell in self.whole.cells]
        return bool(self.record.settings.scenario) and any(map(math.isfinite, times))

    @cached_property
    def is_timed(self) -> bool:
        """Whether simulated time is shown without being asked for."""
        return any(cell.record.is_timed for cell in self.whole.cells) and self.has_clock

    @cached_property
    def guessing_score(self) -> float | None:
        return best_guess(self.whole.cells, self.metric)

    @property
    def guessing_reaches_target(self) -> bool:
        guess = self.guessing_score
        return guess is not None and self.metric.sign * self.target <= self.metric.sign * guess

    @cached_property
    def has_attack_success(self) -> bool:
        return any(math.isfinite(cell.attack_success) for cell in self.whole.cells)

    @property
    def shows_attack_success(self) -> bool:
        """Whether it must stand beside each score."""
        return self.has_attack_success and self.metric != ATTACK_SUCCESS

    @cached_property
    def names(self) -> Names:
        return Names(self.cells, self.whole.cells)

    @property
    def ranking(self) -> Ranking:
        return self.ranking_by("score")

    def ranking_by(self, measure: Measure) -> Ranking:
        if measure not in self._rankings:
            if self.whole is self:
                self._rankings[measure] = Ranking(self.cells, measure, self._unordered_originals())
            else:
                self._rankings[measure] = self.whole.ranking_by(measure).among(self.cells)
        return self._rankings[measure]

    @cached_property
    def fastest(self) -> CellResult | None:
        """The best by simulated time. Training alone waits for nobody, so it does not compete."""
        if not self.is_timed:
            return None
        by_time = self.ranking_by("time")
        return by_time.among([cell for cell in by_time.cells if not cell.trains_alone]).best

    def between(self, first: CellResult, second: CellResult) -> Difference:
        """Compare two entries. A pair that the spec planned is not one test among many."""
        difference = self.whole.ranking.between(first, second)
        is_planned = False
        for pairs in (self.steps, self.originals):
            is_planned |= pairs.get(first) is second or pairs.get(second) is first
        if not (is_planned and difference.doubt == "many entries"):
            return difference
        low, high = lead_of(seed_scores(first), seed_scores(second)).interval()
        if low <= 0 <= high:
            return difference
        ahead, behind = (first, second) if low > 0 else (second, first)
        if not survives_another_sample([ahead], [behind]):
            return difference._replace(doubt="test sample")
        return difference._replace(verdict="better" if low > 0 else "worse", doubt="")

    @cached_property
    def steps(self) -> dict[CellResult, CellResult]:
        """In an ablation, this maps each step to the one before, even if a selection lacks that."""
        if not self.sweep_record.ordered:
            return {}
        kind = self.sweep_record.ordered.removesuffix("s")
        steps: dict[CellResult, CellResult] = {}
        for cells in self.whole.names.groups(OTHER_KIND[kind]).values():
            steps.update(zip(cells[1:], cells, strict=False))
        return steps

    @cached_property
    def originals(self) -> dict[CellResult, CellResult]:
        """This maps an entry to the one that it is `like`, unless that has changed since."""
        cells = self.whole.cells
        by_settings = {run.record.settings_id: cell for cell in cells for run in cell.runs}
        originals = {}
        for cell in cells:
            if all(run.record.like_settings in by_settings for run in cell.runs):
                originals[cell] = by_settings[cell.record.like_settings]
        return originals

    def _unordered_originals(self) -> dict[CellResult, CellResult]:
        """The steps of an ordered study are its candidates, even if each is `like` the last."""
        kind = (self.sweep_record.ordered or "").removesuffix("s")
        originals = self.originals
        return {cell: originals[cell] for cell in originals if cell.record.like_kind != kind}

    @cached_property
    def methods(self) -> "Leaderboard":
        """The selection without the variants of its entries."""
        if not self.ranking.variants:
            return self
        return self.among(set(self.cells) - self.ranking.variants)

    @cached_property
    def best_first(self) -> list[CellResult]:
        """Every entry. Those that are not ranked come last."""
        ranked = set(self.ranking.cells)
        others = [cell for cell in self.cells if cell not in ranked]
        others.sort(key=lambda cell: -cell.signed_score if cell.scores else math.inf)
        return [*self.ranking.cells, *others]

    @property
    def scored_best_first(self) -> list[CellResult]:
        """The ranked entries, and then their variants that have all their scores."""
        return [cell for cell in self.best_first if cell.is_ranked]

    @property
    def has_target(self) -> bool:
        return self.metric != ATTACK_SUCCESS

    @property
    def has_reached_target(self) -> bool:
        """Whether any entry has a finite cost. That takes most of its seeds."""
        return any(math.isfinite(cell.rounds_to_target) for cell in self.cells)

    def among(self, cells: Collection[CellResult]) -> "Leaderboard":
        """Return the selection of these entries, which may be judged by another metric."""
        keys = {cell.key for cell in cells}
        chosen = [cell for cell in self.whole.cells if cell.key in keys]
        if len(chosen) == len(self.whole.cells):
            return self.whole
        return Leaderboard(self.title, chosen, self.sweep_record, self.whole)

    def by(self, metric: Metric) -> "Leaderboard":
        """Return the same entries with other scores. The target is not one for that metric."""
        if self.whole is not self:
            return self.whole.by(metric).among(self.cells)
        if metric.name not in self._by_metric:
            cells = [cell.by(metric) for cell in self.cells]
            self._by_metric[metric.name] = Leaderboard(self.title, cells, self.sweep_record)
            self._by_metric[metric.name].names_scenario = self.names_scenario
        return self._by_metric[metric.name]

    @cached_property
    def on_own_data(self) -> "Leaderboard | None":
        """The entries by each client's own model on its own data, where that is another matter."""
        # With a client left out, the test images are all its own, and say nothing of the others.
        if self.record.left_out:
            return None
        if not any(cell.record.has_private_models for cell in self.whole.cells):
            return None
        metric = own_data_metric(self.metric)
        if metric is None or not any(cell.scores for cell in self.by(metric).cells):
            return None
        return self.by(metric)


@dataclass(frozen=True)
class Report:
    sweep_record: SweepRecord
    boards: list[Leaderboard]
    superseded: int  # This counts the runs that a later sweep replaced.
    selection: str = ""  # It tells apart the reports on different entries of one study.
    is_whole: bool = True  # No label has narrowed it.
    by: str = ""  # With an attribute here, its subgroups' tables are shown in place of all others.

    @property
    def name(self) -> str:
        return self.sweep_record.name

    @property
    def metric(self) -> Metric:
        return self.sweep_record.metric

    @property
    def target(self) -> float:
        return target_of(self.sweep_record)

    @property
    def cells(self) -> list[CellResult]:
        return [cell for board in self.boards for cell in board.cells]

    @property
    def measured_boards(self) -> list[Leaderboard]:
        """The leaderboards that can have the metric. Only some attacks have a success."""
        if self.metric != ATTACK_SUCCESS:
            return self.boards
        return [board for board in self.boards if board.has_attack_success] or self.boards

    @property
    def has_scenarios(self) -> bool:
        return any(board.names_scenario for board in self.boards)


def build_report(
    folder: OutputFolder,
    target: float | None = None,
    metric: str | None = None,
    bandwidth: float | None = None,
) -> Report:
    sweep_record = judged_by(folder, target, metric, bandwidth)
    runs = read_runs(folder, whole_curve=sweep_record.metric)
    sweep_record.unreadable += count_unreadable(folder, runs)
    return report_on(sweep_record, runs)


def report_on(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> Report:
    sweep_record = with_target(sweep_record, runs)
    tables = group_cells(sweep_record, runs)
    with_scenario = has_scenarios(cells[0].record for cells in tables)
    boards = []
    boards_by_data: dict[object, list[Leaderboard]] = defaultdict(list)
    for title, cells in zip(table_titles(tables), tables, strict=True):
        board = Leaderboard(title, cells, sweep_record)
        board.names_scenario = with_scenario
        board.related = boards_by_data[data_of(board.record)]
        board.related.append(board)
        boards.append(board)
    uses = Counter(slug(board.data) for board in boards)
    for board in boards:
        board.has_namesake = uses[slug(board.data)] > 1
    superseded = sweep_record.left_out + sum(run.superseded for run in runs)
    return Report(sweep_record, boards, superseded)


# Selections by label.


def narrowed(report: Report, only: Iterable[str]) -> Report:
    """Keep the entries with these labels. Labels of one kind are alternatives."""
    wanted: dict[str, set[str]] = defaultdict(set)
    for name in only:
        kind, labels = labels_meant(report, name, "only")
        wanted[kind].update(labels)
    if not wanted:
        return report

    boards = []
    for board in report.boards:
        cells = [cell for cell in board.cells if _has_labels(labels_of(board, cell), wanted)]
        if cells:
            boards.append(board.among(cells))
    if not boards:
        raise InputError("no entry has all of these labels; give fewer", "only")
    of_entries = {kind: sorted(wanted[kind]) for kind in ("entry", *ENTRY_KINDS) if kind in wanted}
    selection = digest(of_entries)[:4] if of_entries else ""
    return replace(report, boards=boards, selection=selection, is_whole=False)


def labels_meant(report: Report, name: str, field: str) -> tuple[str, list[str]]:
    """Return the kind of label that a user's name means, and the full labels of that kind."""
    wanted = name.strip().casefold()
    by_full_text = []
    by_short_text = []
    for board in report.boards:
        for cell in board.cells:
            short = {kind: board.names.of(kind, cell) for kind in ENTRY_KINDS}
            short["entry"] = " + ".join(short.values())
            for kind, label in labels_of(board, cell).items():
                if label.casefold() == wanted:
                    by_full_text.append((kind, label))
                elif short.get(kind, label).casefold() == wanted:
                    by_short_text.append((kind, label))

    records = [cell.record for cell in report.cells]
    matches = by_full_text or by_short_text or labels_called(name, records)
    if not matches:
        known: list[str] = []
        for board in report.boards:
            known += [label for cell in board.cells for label in labels_of(board, cell).values()]
        raise InputError(unknown("label", name, known), field)
    kind = matches[0][0]
    return kind, list(dict.fromkeys(label for other, label in matches if other == kind))


def labels_of(board: Leaderboard, cell: CellResult) -> dict[str, str]:
    return cell.record.labels.by_kind(with_scenario=board.names_scenario) | {"entry": cell.name}


def several_match(what: str, boards: Sequence[Leaderboard]) -> InputError:
    names = listed([board.data for board in boards])
    return InputError(f"there is a {what} for each of {names}; name one's label", "only")


def _has_labels(labels: dict[str, str], wanted: dict[str, set[str]]) -> bool:
    return all(labels[kind] in allowed for kind, allowed in wanted.items())
