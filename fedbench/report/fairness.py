"""Whether a leaderboard's entries were trained on equal terms, and what was set for them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedbench.report.leaderboards import Leaderboard
from fedbench.report.names import ENTRY_KINDS, Names
from fedbench.spec.labels import show_options
from fedbench.statistics.cell_result import CellResult
from fedbench.utils.text import count

_TAKEN = "what its algorithm needs"  # `provisions` tells of such a value, and it is no inequality.


def inequalities(board: Leaderboard) -> Iterator[str]:
    """Yield a sentence for each way in which the entries differ, besides what they are."""
    cells = board.cells
    names = board.names
    if not all(cell.record.seed_steps for cell in cells):
        seeds = {cell: sorted({run.seed for run in cell.runs}) for cell in cells}
        yield from _differences("seeds", seeds, names)
    yield from _differences("pre-training", {cell: _pretraining(cell) for cell in cells}, names)
    devices = {cell: _devices(cell) for cell in cells if _devices(cell)}
    yield from _differences("devices", devices, names)
    yield from _differences("engines", {cell: cell.record.settings.engine for cell in cells}, names)
    yield from _unequal_partitions(cells)
    yield from _unequal_code(board)

    # An entry that is `like` another has its tuning and its recipe on purpose.
    methods = [cell for cell in cells if cell not in board.originals]
    tunings = {cell: cell.record.tuning for cell in methods if cell.record.tuning}
    if tunings:
        yield from _differences("tuning budgets", _budgets(methods), names)
        searches = {cell: tuning.terms or "the default" for cell, tuning in tunings.items()}
        yield from _differences("searches", searches, names)

    with_own_recipe = []
    for cell in cells:
        original = board.originals.get(cell)
        if not original or original.record.settings.train != cell.record.settings.train:
            with_own_recipe.append(cell)
    yield from _unequal_settings("train", "train", with_own_recipe, names)
    for kind in ENTRY_KINDS:
        for name, namesakes in names.groups(kind).items():
            plain = [cell for cell in namesakes if not cell.record.overrides]
            yield from _unequal_settings(name, kind, plain, names)


def provisions(board: Leaderboard) -> Iterator[str]:
    """Say what tuning, overrides and the algorithms' needs have set."""
    yield from _tuning(board)
    yield from requirements(board)
    overrides = {cell: cell.record.overrides for cell in board.cells}
    yield from _settings_by("Overrides", overrides, board.names)


def requirements(board: Leaderboard) -> Iterator[str]:
    """Say in one line which settings the algorithms took, since the spec left them out."""
    takers = []
    for cell in board.cells:
        if cell.record.taken:
            algorithm = board.names.of("algorithm", cell)
            takers.append(f"{show_options(cell.record.taken)} for {algorithm}")
    if takers:
        yield f"Set because the algorithm needs it: {'; '.join(dict.fromkeys(takers))}."


def _differences(subject: str, values: Mapping[CellResult, Any], names: Names) -> Iterator[str]:
    """Name the exceptions from the commonest value."""
    holders = defaultdict(list)
    for cell, value in values.items():
        if value is None:
            holders["not set"].append(cell)
        elif value != _TAKEN:
            holders[value if isinstance(value, str) else json.dumps(value)].append(cell)
    if len(holders) > 1:
        usual, *others = sorted(holders, key=lambda value: -len(holders[value]))
        exceptions = "; ".join(f"{value} for {names.listed(holders[value])}" for value in others)
        yield f"Unequal {subject}: {exceptions}; {usual} otherwise."


def _pretraining(cell: CellResult) -> str:
    """Each architecture has its own run of one pre-training, so the run's digest does not count."""
    weights = cell.record.label_parts.architecture.weights
    if weights and weights.dataset:
        return f"{weights.name} on {weights.dataset}"
    return cell.weights


def _devices(cell: CellResult) -> str:
    used = {environment["device"] for run in cell.runs for environment in run.state.environments}
    return " and ".join(sorted(used))


def _unequal_partitions(cells: Sequence[CellResult]) -> Iterator[str]:
    digests_by_seed = defaultdict(set)
    for cell in cells:
        for run in cell.runs:
            digests_by_seed[run.repeat].add(run.record.settings.partition.digest)
    if any(len(digests) > 1 for digests in digests_by_seed.values()):
        yield "Unequal partitions: some entries with one seed did not have the same clients."


def _unequal_code(board: Leaderboard) -> Iterator[str]:
    for kind in ENTRY_KINDS:
        versions_by_name: dict[str, dict[CellResult, str]] = defaultdict(dict)
        for cell in board.cells:
            for name, version in cell.record.settings.of(kind).versions.items():
                versions_by_name[name][cell] = f"version {version[:6]}"
        for name, versions in versions_by_name.items():
            yield from _differences(f"code of {name}", versions, board.names)


def _unequal_settings(
    subject: str, section: str, cells: Sequence[CellResult], names: Names
) -> Iterator[str]:
    settings = {cell: _untuned_settings(section, cell) for cell in cells}
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        # Settings leave out some keys while they have their default.
        values = {cell: settings[cell].get(key, "the default") for cell in cells}
        yield from _differences(f"{subject} {key}", values, names)


def _untuned_settings(section: str, cell: CellResult) -> dict[str, Any]:
    settings: dict[str, Any] = getattr(cell.record.settings, section).as_dict()
    settings = dict(settings.pop("options", {})) | settings
    settings.pop("version", None)  # `_unequal_code` compares it.
    if section == "train":
        settings |= dict.fromkeys(cell.record.taken, _TAKEN)
    tuned_keys = cell.record.tuning.keys if cell.record.tuning else []
    for name in settings:
        if f"{section}.{name}".casefold() in tuned_keys:
            settings[name] = "tuned"
    return settings


def _tuning(board: Leaderboard) -> Iterator[str]:
    tunings = {cell: cell.record.tuning for cell in board.cells if cell.record.tuning}
    if not tunings:
        return
    names = board.names
    keys = dict.fromkeys(
        key.partition(".")[2] for tuning in tunings.values() for key in tuning.keys
    )
    budgets = set(_budgets(board.cells).values())
    budget = f", with {budgets.pop()}" if len(budgets) == 1 else ""
    yield (
        f"Tuned on validation {board.record.noun}s{budget}: {', '.join(keys)}. The spec's values "
        "of these were only the first trial."
    )
    searched = {cell: tuning for cell, tuning in tunings.items() if not cell.record.like}
    unusual = {cell: _unusual_values(cell) for cell in searched}
    yield from _settings_by("Tuning", unusual, names)
    exhausted = [cell for cell, tuning in searched.items() if tuning.is_exhausted]
    if exhausted:
        yield f"For {names.listed(exhausted)}, every possible value was tried."
    per_client = [cell for cell, tuning in searched.items() if tuning.per_client_metric]
    if per_client:
        yield (
            f"For {names.listed(per_client)}, what changes only the clients' own models was tuned "
            f"by {searched[per_client[0]].per_client_metric}, with the same number of trials."
        )

    changed = []
    reused = []
    for cell, tuning in tunings.items():
        if any(record.tuning and record.tuning.is_stale for record in cell.fold_records):
            changed.append(cell)
        if any(run.seed == tuning.seed for run in cell.runs):
            reused.append(cell)
    if changed:
        yield f"The data or settings of {names.listed(changed)} were changed after tuning."
    if reused:
        yield f"The seed that was tuned on is among the seeds of {names.listed(reused)}."


def _unusual_values(cell: CellResult) -> str:
    """Each fold was tuned by itself."""
    by_fold = {record.fold: record.tuning.unusual for record in cell.fold_records if record.tuning}
    values = set(by_fold.values())
    if len(values) == 1:
        return values.pop()
    return "; ".join(f"{text} in fold {fold}" for fold, text in by_fold.items() if text)


def _budgets(cells: Sequence[CellResult]) -> dict[CellResult, str]:
    most_trials = max(cell.tuning_trials for cell in cells)
    return {cell: _budget(cell, most_trials) for cell in cells}


def _budget(cell: CellResult, most_trials: int) -> str:
    """A study that ran out of values lacked no trial."""
    tuning = cell.record.tuning
    if not tuning:
        return "no tuning"
    allowed = most_trials if tuning.is_exhausted else tuning.trials
    trials = f"{count(allowed, 'trial')} of {count(tuning.rounds, 'round')}"
    scope = "each entry" if tuning.mode == "full" else "each recipe and each algorithm's options"
    objective = tuning.metric if tuning.objective == "accuracy" else tuning.objective
    return f"{trials} on {scope} (objective: {objective})"


def _settings_by(cause: str, values: Mapping[CellResult, str], names: Names) -> Iterator[str]:
    holders = defaultdict(list)
    for cell, value in values.items():
        if value:
            holders[value].append(cell)
    for value, cells in holders.items():
        yield f"{cause} set {value} for {names.listed(cells)}."
