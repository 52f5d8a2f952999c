"""What a reader must know beside a leaderboard's numbers. fairness.py finds what is unequal."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fedbench.metrics.catalog import ACCURACY, ATTACK_SUCCESS, AUROC, UNTRAINED_CLIENTS, find_metric
from fedbench.metrics.predictions import RANKED
from fedbench.report import columns, fairness, scenario_notes
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.defaults import choices_made
from fedbench.statistics.folds import level_on_new_images
from fedbench.statistics.ranking import collapsed_seeds, distinct
from fedbench.statistics.samples import has_withheld_margins, score_interval
from fedbench.utils.text import count, listed, shared_sentences

NoteKind = Literal[
    "alarm",  # The scores may be wrong. It comes before the answer, where a reader may stop.
    "warning",  # The answer means less than it seems to. It stands right below that.
    "unequal",  # The entries were not trained on equal terms.
    "caution",  # Like those above, it stays with a table that is copied into a paper.
    "method",
]


class Note(NamedTuple):
    kind: NoteKind
    text: str


def notes_on(board: Leaderboard) -> list[Note]:
    texts_by_kind: dict[NoteKind, list[str]] = {
        "alarm": [*_not_to_be_trusted(board)],
        "warning": [*_warnings(board)],
        "unequal": [*fairness.inequalities(board)],
        "caution": [*_cautions(board)],
        "method": [*_on_the_data(board), *fairness.provisions(board), *_on_the_verdicts(board)],
    }
    notes = []
    for kind, texts in texts_by_kind.items():
        notes += [Note(kind, text) for text in dict.fromkeys(texts)]
    return notes


def study_notes(report: Report) -> list[str]:
    notes = []
    if not report.boards:
        notes.append("This folder has no run to show yet.")
    if report.superseded:
        notes.append(
            f"Left out: {report.superseded} of the runs, whose settings a later sweep replaced."
        )
    if report.sweep_record.unreadable:
        lost = report.sweep_record.unreadable
        notes.append(f"Left out: {lost} of the runs, whose run.json is damaged or missing.")
    return notes


def _not_to_be_trusted(board: Leaderboard) -> Iterator[str]:
    cells_by_fault = defaultdict(list)
    for cell in board.cells:
        faults = {run.record.withdrawn for run in cell.runs if run.state.status == "withdrawn"}
        for fault in sorted(faults):
            cells_by_fault[fault].append(cell)
    for fault, cells in cells_by_fault.items():
        yield f"Withdrawn, since {fault}: {board.names.listed(cells)}. Run the sweep again."
    if any(run.record.is_unchecked for cell in board.cells for run in cell.done):
        yield (
            "Do not rely on these scores yet: the data was not checked for patients in two splits, "
            "or for misread images. Run the sweep again, which trains only what has changed."
        )


# Warnings.


def _warnings(board: Leaderboard) -> Iterator[str]:
    yield from (str(finding) for finding in board.record.findings if finding.kind == "rounding")
    if has_withheld_margins(board.cells[0]) and not board.record.has_rounded_scores:
        yield (
            f"This site has no intervals for {board.metric.title}, so it calls no entry better or "
            "worse. Publish the sweep's folder with that --metric."
        )
    yield from scenario_notes.withheld_time(board)
    yield from scenario_notes.stopped_too_soon(board)
    yield from _flattered_by_small_folds(board)
    yield from _rare_class_found(board)
    yield from _alone_on_others_data(board)
    yield from _lost_seeds(board)
    yield from _collapses(board)
    yield from _one_class(board)
    for judged in filter(None, (board, board.on_own_data)):
        yield from _no_better_than_guessing(judged)
        yield from _lacking_the_metric(judged)
    if board.guessing_reaches_target:
        yield "Guessing reaches the target, so rounds and TMS say nothing."


def _lost_seeds(board: Leaderboard) -> Iterator[str]:
    if not board.ranking.cells:
        return
    cells_by_reason = defaultdict(list)
    for cell in board.cells:
        if cell.is_whole or cell.is_pooled:
            continue
        has_diverged = cell.statuses["diverged"] > 0
        reason = "a seed diverged" if has_diverged else "not all of their seeds are done"
        cells_by_reason[reason].append(cell)
    for reason, cells in cells_by_reason.items():
        yield f"Not ranked, since {reason}: {board.names.listed(cells)}."


def _flattered_by_small_folds(board: Leaderboard) -> Iterator[str]:
    point = board.metric.operating_point
    level = level_on_new_images(board.cells[0].fold_records, point) if point else None
    if point and level is not None and level < point.level - 0.02:
        yield (
            f"A fold has so few {board.record.noun}s that its point of the ROC curve has only "
            f"about {level:.0%} {point.fixed} on new ones. So the scores and their intervals are "
            "too high. Use fewer folds, or rank by AUROC."
        )


def _rare_class_found(board: Leaderboard) -> Iterator[str]:
    """Most metrics can be high for a model that misses a rare class, so say how much it finds."""
    record = board.record
    rare_class = record.task.rare_class(record.label_counts)
    if rare_class is None or not (record.classes and board.ranking.cells):
        return
    leader = board.ranking.cells[0]
    if leader.at_threshold:  # The report says what that threshold finds.
        return
    name = record.classes[rare_class]
    sensitivity = leader.by(find_metric(f"sensitivity:{name}"))
    specificity = leader.by(find_metric(f"specificity:{name}"))
    if sensitivity.has_scores and specificity.has_scores:
        yield (
            f"{board.names.entry(leader)} finds {sensitivity.score:.0%} of the test {record.noun}s "
            f"of {name}, with a specificity of {specificity.score:.1%}."
        )


def _alone_on_others_data(board: Leaderboard) -> Iterator[str]:
    """Where the clients' own scores are known, the answer gives them. A site may withhold them."""
    if board.on_own_data or board.record.left_out or board.metric.is_of_clients:
        return
    alone = [cell for cell in board.cells if cell.trains_alone and cell.is_ranked]
    if alone and len(alone) < len(board.cells):
        yield (
            "These scores do not tell whether joining is worth it. That needs each client's "
            f"{board.metric.title} on its own data, which is not known here."
        )


def _collapses(board: Leaderboard) -> Iterator[str]:
    if not board.ranking.cells:
        return
    collapsed = collapsed_seeds(board.whole.scored_best_first)
    examples = []
    for cell in board.scored_best_first:
        if collapsed.get(cell):
            seeds = ", ".join(map(str, collapsed[cell]))
            examples.append(f"{board.names.entry(cell)} (seed {seeds})")
    if examples:
        yield (
            f"A seed ends far behind its entry's others in {listed(examples)}. If other entries "
            "collapse on seeds that were not run, more than 5% of verdicts are wrong."
        )


def _one_class(board: Leaderboard) -> Iterator[str]:
    mostly = []
    sometimes = []
    for cell in board.cells:
        if cell.predicts_one_class:
            mostly.append(cell)
        elif not cell.at_threshold and any(run.predicts_one_class for run in cell.done):
            sometimes.append(cell)
    noun = board.record.noun
    fault = f"With at least half of their seeds, these predict one class for every {noun}"
    if mostly and board.metric.is_threshold_free:
        yield (
            f"{fault}: {board.names.listed(mostly)}. That does not affect their "
            f"{board.metric.title}, but before use they need another threshold or "
            "balanced class_weights."
        )
    elif mostly:
        yield f"{fault}, and cannot win: {board.names.listed(mostly)}."
    if sometimes:
        names = board.names.listed(sometimes)
        yield f"With some seeds, these predict one class for every {noun}: {names}."


def _no_better_than_guessing(board: Leaderboard) -> Iterator[str]:
    metric = board.metric
    cells = [cell for cell in board.cells if cell.only_guesses and not cell.is_barred_for_one_class]
    if cells:
        names = board.names.listed(cells)
        yield f"These do not beat guessing, and cannot win on {metric.title}: {names}."
    best = board.ranking.best
    lucky_score = board.record.lucky_score(metric)
    if metric.name in RANKED and best and lucky_score and best.score <= lucky_score:
        scope = " on all clients' data" if board.on_own_data else ""
        yield (
            f"On so few test {board.record.noun}s, guessing can reach {metric.brief(lucky_score)} "
            f"{metric.title} by luck. No entry is shown to beat that{scope}."
        )


def _lacking_the_metric(board: Leaderboard) -> Iterator[str]:
    lacking = [cell for cell in board.cells if cell.unrecorded]
    if not lacking:
        return
    title = board.metric.title
    has_one_class = board.record.test_size > 0 and board.record.guessing_score(AUROC) is None
    if board.metric == ATTACK_SUCCESS:
        yield f"This scenario has no attack with a goal, so it gives no {title}."
    elif has_one_class and board.metric.name in RANKED:
        yield f"The test {board.record.noun}s are all of one class, so they give no {title}."
    else:
        text = (
            f"Not ranked, since their runs did not record {title}: {board.names.listed(lacking)}."
        )
        if not board.metric.logged:
            text += " To get it, train them again in another folder."
        yield text


# Cautions.


def _cautions(board: Leaderboard) -> Iterator[str]:
    cells = board.cells
    yield from scenario_notes.description(board)
    yield from scenario_notes.asynchrony(board)
    yield from scenario_notes.training_alone(board)
    if board not in (board.whole, board.whole.methods):
        yield (
            f"These are {len(cells)} of {len(board.whole.cells)} entries. The best is the best of "
            "these, and each pair keeps the verdict that it has among all."
        )
    if board.ranking.variants:
        yield (
            "A variant is not ranked, or test scores would choose a method's options. The "
            "ablation sets each against its original."
        )
    if all(len(cell.runs) == 1 for cell in cells):
        yield "One seed an entry: any difference here may be noise."
    yield from _chosen_rounds(board)
    if board.has_target:
        yield from choices_made(board.sweep_record, board.whole.cells)
    yield from _without_tms(board)
    yield from _on_the_weights(board)
    for cell in cells:
        for name in cell.record.replaced_built_ins:
            yield f"{name} is a plug-in here, and not fedbench's built-in of that name."
    yield from _copies(board)
    yield from _clients_without_a_model(board)
    yield from _means_over_clients(board)


def _on_the_weights(board: Leaderboard) -> Iterator[str]:
    findings = []
    for cell in board.cells:
        for finding in cell.record.findings:
            if finding.kind == "weights":
                findings.append((board.names.of("architecture", cell), str(finding)))
    for sentence in shared_sentences(findings):
        yield f"{sentence}."


def _chosen_rounds(board: Leaderboard) -> Iterator[str]:
    cells = [cell for cell in board.cells if any(run.state.chosen_round for run in cell.done)]
    if cells:
        whose = "" if len(cells) == len(board.cells) else f" of {board.names.listed(cells)}"
        noun = board.record.noun
        yield f"The scores{whose} are from the round that validation {noun}s chose for each run."


def _without_tms(board: Leaderboard) -> Iterator[str]:
    cells = [cell for cell in board.cells if cell.record.has_sub_models]
    if cells and board.has_reached_target:
        yield (
            f"In {board.names.listed(cells)}, clients are sent parts of the model, so there is no "
            "TMS. Compare the bytes; --table traffic has those up and down."
        )


def _copies(board: Leaderboard) -> Iterator[str]:
    """Name the entries that share runs, or their equal numbers would look like agreement."""
    cells_by_runs: dict[frozenset[str], list[CellResult]] = defaultdict(list)
    for cell in board.cells:
        computed = frozenset(run.state.same_as or run.record.run_id for run in cell.runs)
        cells_by_runs[computed].append(cell)
    architectures = defaultdict(list)
    for copies in cells_by_runs.values():
        if len(copies) > 1:
            algorithms = " and ".join(board.names.of("algorithm", cell) for cell in copies)
            architectures[algorithms].append(board.names.of("architecture", copies[0]))
    for algorithms, names in architectures.items():
        is_for_all = len(names) == len(board.names.groups("architecture"))
        where = "here" if is_for_all else f"for {listed(names)}"
        yield f"{algorithms} share their runs, since they compute the same {where}."


def _clients_without_a_model(board: Leaderboard) -> Iterator[str]:
    borrowing = []
    unsampled = []
    for cell in board.cells:
        has_test_only = any(run.record.has_test_only_client(run.state) for run in cell.done)
        if has_test_only and not cell.record.has_global_model:
            borrowing.append(cell)
        if any(run.final(UNTRAINED_CLIENTS) > 0 for run in cell.done):
            unsampled.append(cell)
    if borrowing:
        yield (
            f"In {board.names.listed(borrowing)}, a client with only test {board.record.noun}s has "
            "no model, so its score is the mean over the trained clients' models."
        )
    if unsampled:
        yield (
            f"In {board.names.listed(unsampled)}, some clients were never sampled. They have no "
            "trained model, so no score includes them. Raise rounds or clients_per_round."
        )


def _means_over_clients(board: Leaderboard) -> Iterator[str]:
    cells = [cell for cell in board.cells if cell.done and not cell.record.has_global_model]
    if cells and not board.metric.is_of_clients:
        yield (
            f"In {board.names.listed(cells)}, each client has a model of its own. The ranked score "
            f"is the mean of those models, each on all the test {board.record.noun}s."
        )


# The method.


def _on_the_data(board: Leaderboard) -> Iterator[str]:
    for cell in board.cells:
        if cell.record.note:
            yield " ".join(cell.record.note.split())
    findings = [finding for cell in board.cells for finding in cell.record.findings]
    yield from (str(finding) for finding in findings if finding.kind not in ("weights", "rounding"))
    if board.record.positive_class:
        yield "To score the other class as the positive one, set the dataset's option positive."
    if board.record.test_known:
        yield "Unknown labels are left out of every score."
    if board.metric == ACCURACY and board.record.is_unbalanced:
        yield (
            "The test classes are unequal, so accuracy can hide a class that is never found. "
            "Check the balanced accuracy too."
        )
    if board.has_target:
        yield from _on_the_target(board)


def _on_the_target(board: Leaderboard) -> Iterator[str]:
    target = board.metric.target_text(board.target)
    rounds = {cell.rounds_to_target for cell in board.ranking.cells}
    if rounds == {1} and board.record.settings.train.rounds > 1:
        yield f"Every entry reaches {target} at once; set a harder target."
    if rounds and not board.has_reached_target:
        if any(cell.reached for cell in board.cells):
            target += " with most of its seeds"
        # A chosen target is out of reach only if an easier one would reward guessing.
        advice = "" if board.sweep_record.target_is_chosen else "; set an easier target"
        yield f"No entry reaches {target}, so rounds and TMS are not shown{advice}."
    interval = max(cell.record.settings.train.eval_every for cell in board.cells)
    if interval > 1:
        title = board.metric.opening(board.metric.title)
        yield (
            f"{title} was measured every {interval} rounds, so a target may have been reached "
            "sooner."
        )


def _on_the_verdicts(board: Leaderboard) -> Iterator[str]:
    ranking = board.ranking
    if not (ranking.best and ranking.is_tested):
        return
    if score_interval(ranking.best):
        scope = f"over {ranking.best.paired_by}s and on other {columns.tested_on(board)}"
    else:
        scope = "over folds" if board.record.folds else "over seeds, on this one test set"
    yield (
        f"Worse means significantly worse {scope}. Undecided does not mean equal. If "
        f"{ranking.best.paired_by} noise is about normal, the truly best entry is called worse in "
        "about 5% of tables or fewer."
    )
    if ranking.seed_steps:
        steps = ", ".join(map(str, ranking.seed_steps))
        yield (
            "Only entries that could still be best by their sweep's metric got more seeds. The "
            f"verdicts allow for a look at each of {steps} seeds."
        )

    rivals = [cell for cell in distinct(ranking.cells) if ranking.of(cell).verdict != "best"]
    untested = sum(cell.can_win and ranking.of(cell).verdict == "no claim" for cell in rivals)
    if untested:
        yield f"No claim is made of {untested}, since they and the best have unlike seeds."
    more_seeds = ranking.of(rivals[0]).more_seeds if rivals else math.nan
    if math.isfinite(more_seeds):
        yield (
            f"If the gap from {board.names.entry(ranking.best)} to {board.names.entry(rivals[0])} "
            f"is as large as it looks, about {count(int(more_seeds), 'more seed')} would show it."
        )
