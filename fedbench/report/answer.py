"""A leaderboard's answer: what to use, what it costs, and how sure that is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedbench.metrics.catalog import ACCURACY, ATTACK_SUCCESS
from fedbench.report import columns
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.names import ENTRY_KINDS, OTHER_KIND, tag_of
from fedbench.statistics.cell_result import CellResult, best_guess
from fedbench.statistics.estimates import variation_by_chance
from fedbench.statistics.factorial import Factorial, complete_factorial
from fedbench.statistics.ranking import distinct
from fedbench.statistics.samples import score_interval
from fedbench.utils.text import count, listed

MAX_RIVALS = 6
MOSTLY = 0.5  # From this success on, the answer says in words that an attack succeeds.
CLEARLY_MORE = 2  # One share of the variation stands out if it is this many times another.


class Conclusion(NamedTuple):
    topic: str  # Such as "Best shared model".
    headline: str
    details: list[str]  # These are sentences.
    cell: CellResult | None = None  # The headline names this entry.
    tag: str = ""

    @property
    def lead(self) -> str:
        tag = f" ({self.tag})" if self.tag else ""
        return f"{self.topic}: {self.headline}{tag}."

    def __str__(self) -> str:
        return " ".join([self.lead, *self.details])


def answer(board: Leaderboard) -> list[Conclusion]:
    conclusions = [*_steps_that_help(board)]
    best = board.ranking.best
    if best is None:
        conclusions.append(_no_winner(board))
    else:
        conclusions.append(_best(board, best))
        conclusions += _fastest(board, best)
        conclusions += _least_attacked(board, best)
        conclusions += _best_without_sharing(board, best)
    conclusions += _best_on_own_data(board)
    conclusions += _parts_that_help(board)
    conclusions += _what_matters(board)
    return conclusions


def setting(board: Leaderboard) -> str:
    """Say what all the entries have in common, and what they were measured on."""
    record = board.record
    sentences = [shared_label(board)]
    if record.test_size:
        bound = "at most " if record.before_rounding else ""
        folds = " in all folds together" if record.folds else ""
        tested = count(record.test_size, f"test {record.noun}")
        if record.task.scored_at:
            tested += f" of {record.task.scored_at}"
        sentences.append(f"Measured on {bound}{tested}{folds}.")
        sentences += _guessing(board)
    if record.positive_class:
        positives = ""
        if record.folds and record.positive is not None and not record.is_rounded:
            positives = f", with {count(record.test_sizes[record.positive], record.noun)}"
        sentences.append(f"The positive class is {record.positive_class}{positives}.")
    return " ".join(sentences).strip()


def shared_label(board: Leaderboard) -> str:
    """Say what the entries' short names leave out."""
    return board.names.left_unsaid()


def _guessing(board: Leaderboard) -> Iterator[str]:
    cells = board.whole.cells
    is_by_client = board.metric.is_of_clients and not board.metric.of_each_client
    if is_by_client and any(cell.record.has_private_models for cell in cells):
        yield from _guessing_own_classes(board)
        return
    for metric in (board.metric, ACCURACY):
        guess = best_guess(cells, metric)
        if guess is not None:
            score = f"about {guess:.0%}" if board.record.before_rounding else metric.text(guess)
            how = f"{board.record.task.guessing} gives"
            if metric.operating_point:
                how = "Random answers give"
            yield f"{how} {score} {metric.title}."
            return


def _guessing_own_classes(board: Leaderboard) -> Iterator[str]:
    """Where this is unknown, one class for all the clients would set the bar too low."""
    metric = board.metric
    for cell in sorted(board.whole.cells, key=lambda cell: -len(cell.done)):
        if cell.own_class_scores:
            score = metric.text(cell.own_class_scores[metric.name])
            how = "Each client always guessing its own commonest class"
            yield f"{how} gives {score} {metric.title}."
            return


# The best entries.


def _best(board: Leaderboard, best: CellResult) -> Conclusion:
    details = [_how_sure(board, best), *_on_other_samples(board, best)]
    details += [*_in_use(best), *_cost(board, best, "The best")]
    if board.fastest is best and len(board.cells) > 1:
        details.append("No federated entry that always reaches it is faster.")
    topic = "Best shared model"
    if board.metric.is_of_clients:
        topic = "Best for the clients"
    elif not best.record.has_global_model:
        topic = "Best on all clients' data"
        details.append("Each client keeps a model of its own, and this is their mean.")
        shared = _best_of(board, [cell for cell in board.cells if cell.record.has_global_model])
        if shared:
            details.append(f"The best shared model is {_with_tag(board, shared)}.")
    return _about(topic, board, best, details)


def _best_without_sharing(board: Leaderboard, best: CellResult) -> Iterator[Conclusion]:
    if not best.record.shares:
        return
    private = _best_of(board, [cell for cell in board.cells if not cell.record.shares])
    if private:
        details = [_against(board, private, best), *_cost(board, private)]
        yield _about("Best that shares no data", board, private, details)


def _fastest(board: Leaderboard, best: CellResult) -> Iterator[Conclusion]:
    """A smaller model may reach the target long before the best one does."""
    fastest = board.fastest
    if fastest is None or fastest.computation == best.computation:
        return
    details = [*_if_attack_succeeds(fastest), f"It ends at {_score(fastest)}."]
    details.append(_against(board, fastest, best))
    best_name = board.names.entry(best)
    if math.isfinite(best.seconds_to_target):
        details.append(
            f"The best, {best_name}, takes {columns.seconds_text(best.seconds_to_target)}."
        )
    else:
        whole_time = columns.seconds_text(best.simulated_seconds)
        verb = "mostly misses" if best.reached else "does not reach"
        details.append(f"The best, {best_name}, {verb} it in {whole_time}.")
    details.append(_is_gap_real(board.ranking_by("time").between(best, fastest).verdict))
    topic = f"Fastest to {board.metric.target_text(board.target)}"
    seconds = columns.seconds_text(fastest.seconds_to_target)
    headline = f"{board.names.entry(fastest)}, in {seconds} of simulated time"
    headline = _with_attack(headline, fastest)
    yield Conclusion(topic, headline, details, fastest, tag_of(fastest))


def _least_attacked(board: Leaderboard, best: CellResult) -> Iterator[Conclusion]:
    if not board.shows_attack_success:
        return
    by_attack = board.by(ATTACK_SUCCESS)
    cells = {cell.key: cell for cell in by_attack.cells}
    # No attack reaches a client that trains alone, so that would hide every defence.
    safest = _best_of(by_attack, [cell for cell in by_attack.cells if not cell.trains_alone])
    if safest is None or not safest.score < best.attack_success:
        return
    cell = board.among([safest]).cells[0]
    details = [
        f"Against the best, {board.names.entry(best)}, the attack's success is "
        f"{columns.attack_text(best)}.",
        _is_gap_real(by_attack.between(cells[best.key], safest).verdict),
    ]
    yield _about("Least harmed by the attack", board, cell, details)


def _is_gap_real(verdict_on_the_best: str) -> str:
    if verdict_on_the_best == "worse":
        return "That gap is significant."
    if verdict_on_the_best == "no claim":
        return "Seeds cannot tell whether that gap is real."
    return "That gap is not significant."


def _best_on_own_data(board: Leaderboard) -> Iterator[Conclusion]:
    own = board.on_own_data
    best = own.ranking.best if own else None
    if not (own and best):
        return
    alone = _best_of(own, [cell for cell in own.cells if cell.trains_alone])
    is_same = board.ranking.best and board.ranking.best.key == best.key
    if is_same and not alone:
        return

    details = ["Each client is scored on its own data."]
    federated = _best_of(own, [cell for cell in own.cells if not cell.trains_alone])
    if best.trains_alone and federated:
        details.append(f"The best federated entry is {_with_tag(own, federated)}.")
        details.append(_against(own, federated, best))
    elif alone and not best.trains_alone:
        details.append(f"Training alone gives {_score(alone)}.")
        details.append(_against(own, alone, best))
    else:
        details.append(_how_sure(own, best))
    if best.record.shares:
        private = _best_of(own, [cell for cell in own.cells if not cell.record.shares])
        if private and private is not alone:
            details.append(f"The best that shares no data is {_with_score(own, private)}.")
    conclusion = _about("Best if each client keeps its own", own, best, details)
    # The site's page for the entry is by the leaderboard's metric.
    yield conclusion._replace(cell=board.among([best]).cells[0])


def _no_winner(board: Leaderboard) -> Conclusion:
    if all(cell.is_pooled for cell in board.cells):
        reason = "no entry is federated"
    elif not board.ranking.cells:
        reason = f"no federated entry has {board.metric.title} for all its seeds"
    elif any(cell.can_win for cell in board.methods.cells):
        reason = "the entries that led have lost a seed"
    elif board.metric.is_threshold_free:
        reason = "no entry does better than guessing"
    else:
        reason = "every entry predicts one class, or does no better than guessing"
    return Conclusion("No winner", reason, [])


def _best_of(board: Leaderboard, cells: Sequence[CellResult]) -> CellResult | None:
    methods = [cell for cell in cells if cell not in board.ranking.variants]
    return board.ranking.among(methods).best


def _about(topic: str, board: Leaderboard, cell: CellResult, details: list[str]) -> Conclusion:
    details = [*_if_attack_succeeds(cell), *details]
    return Conclusion(topic, _with_score(board, cell), details, cell, tag_of(cell))


def _if_attack_succeeds(cell: CellResult) -> Iterator[str]:
    if cell.attack_success >= MOSTLY:
        yield "The attack succeeds against it."


def _with_tag(board: Leaderboard, cell: CellResult) -> str:
    text = _with_score(board, cell)
    return f"{text} ({tag_of(cell)})" if tag_of(cell) else text


def _with_score(board: Leaderboard, cell: CellResult) -> str:
    return f"{board.names.entry(cell)}, {_score(cell)}"


def _score(cell: CellResult) -> str:
    metric = cell.metric.of_each_client or cell.metric
    text = columns.rounded_text(cell.score, metric) + "%" * metric.is_percent
    if metric.name not in ("accuracy", "client_accuracy"):
        text += f" {metric.title}"
    remarks = columns.rounding_remarks(cell) + columns.attack_remarks(cell)
    if metric == ATTACK_SUCCESS:
        remarks.append(f"accuracy {ACCURACY.brief(cell.by(ACCURACY).score)}")
    return columns.with_remarks(text, remarks)


def _how_sure(board: Leaderboard, best: CellResult) -> str:
    ranking = board.ranking
    others = [cell for cell in distinct(ranking.cells) if ranking.of(cell).verdict != "best"]
    rivals = [cell for cell in others if cell.can_win]
    if not rivals:
        return "No other entry can win." if others else "It is the only ranked entry."
    if not ranking.is_tested:
        return "With one seed, no other entry can be ruled out."
    remaining = [cell for cell in rivals if not _is_ruled_out(board, cell, best)]
    if all(_is_ruled_out(board, cell, best) for cell in others):
        return "Every other ranked entry is significantly worse."
    if not remaining:
        return "Every other entry that can win is significantly worse."

    architectures = {cell.record.labels.architecture for cell in (best, *remaining)}
    if len(board.names.kinds) > 1 and len(architectures) == 1:
        names = [_with_attack(board.names.of("algorithm", cell), cell) for cell in remaining]
        return f"Not ruled out with this architecture: {listed(names, MAX_RIVALS)}."
    names = [_with_attack(board.names.entry(cell), cell) for cell in remaining]
    if len(remaining) > 2 and len(board.names.kinds) > 1:
        return f"Not ruled out: {names[0]} and {len(remaining) - 1} more."
    return f"Not ruled out: {listed(names, MAX_RIVALS)}."


def _with_attack(text: str, cell: CellResult) -> str:
    return columns.with_remarks(text, columns.attack_remarks(cell))


def _is_ruled_out(board: Leaderboard, cell: CellResult, best: CellResult) -> bool:
    """The step before the best one is tested alone, so it may be worse and yet be undecided."""
    return "worse" in (board.ranking.of(cell).verdict, board.between(cell, best).verdict)


def _against(board: Leaderboard, cell: CellResult, best: CellResult) -> str:
    verdict = board.between(cell, best).verdict
    rival = board.ranking.of(cell).rival
    if verdict == "worse":
        return "That is significantly worse."
    if rival:
        return f"That is significantly worse than {board.names.entry(rival)}."
    if verdict == "no claim":
        return "Seeds cannot tell whether that is worse."
    return "That is not significantly worse."


def _on_other_samples(board: Leaderboard, cell: CellResult) -> Iterator[str]:
    interval = score_interval(cell)
    if interval:
        low, high = (columns.rounded_text(end, board.metric) for end in interval)
        unit = "%" * board.metric.is_percent
        yield f"On other {columns.tested_on(board)}, expect {low} to {high}{unit}."


def _in_use(cell: CellResult) -> Iterator[str]:
    if not cell.metric.operating_point:
        return
    yield "That score is a point of the test ROC curve, and no promise for use."
    rates = cell.at_threshold
    if rates:
        yield (
            f"A threshold chosen on validation {cell.record.noun}s gets "
            f"{rates['sensitivity']:.1%} sensitivity and {rates['specificity']:.1%} specificity."
        )


def _cost(board: Leaderboard, cell: CellResult, subject: str = "It") -> Iterator[str]:
    if cell.trains_alone:
        return
    rounds = cell.rounds_to_target
    if math.isfinite(rounds):
        text = f"{subject} reaches {board.metric.target_text(board.target)} in round {rounds:g}"
        if board.is_timed and math.isfinite(cell.seconds_to_target):
            text += f", after {columns.seconds_text(cell.seconds_to_target)} of simulated time"
        if cell.reached < cell.ended:
            repeats = "runs" if cell.folds else "seeds"
            text += f" ({cell.reached} of {cell.ended} {repeats} reach it)"
        if math.isfinite(cell.bytes_to_target):
            text += f", with {columns.bytes_text(cell.bytes_to_target)} sent"
    elif math.isfinite(cell.bytes):
        text = f"{subject} sends {columns.bytes_text(cell.bytes)} in all"
        if board.is_timed and math.isfinite(cell.simulated_seconds):
            text += f", in {columns.seconds_text(cell.simulated_seconds)} of simulated time"
    else:
        return
    yield text + _against_plain_weights(board, cell) + "."


def _against_plain_weights(board: Leaderboard, cell: CellResult) -> str:
    """TMS hides what an algorithm sends besides the weights, so say where that is much."""
    if cell.record.sends_plain_weights:
        return ""
    plain = _plain_partner(board, cell)
    if plain is None:
        return ""
    ours = cell.bytes
    theirs = plain.bytes
    if math.isfinite(cell.rounds_to_target):
        ours = cell.bytes_to_target
        theirs = plain.bytes_to_target
    if theirs and ours / theirs >= CLEARLY_MORE:
        return f": {ours / theirs:.1f} times as much as {board.names.of('algorithm', plain)}"
    return ""


def _plain_partner(board: Leaderboard, cell: CellResult) -> CellResult | None:
    """Return the first entry of its architecture whose clients send the weights, and no more."""
    for other in board.methods.cells:
        is_plain = other.record.sends_plain_weights and not other.trains_alone
        is_like = other.record.labels.architecture == cell.record.labels.architecture
        if is_plain and is_like and other.is_ranked:
            return other
    return None


# An ablation.


def _changes(board: Leaderboard, pairs: Mapping[CellResult, CellResult]) -> dict[str, list[str]]:
    """Name each entry with its change from its partner, under the verdict on that change."""
    names: dict[str, list[str]] = {"better": [], "worse": [], "undecided": []}
    for cell in board.cells:
        if cell not in pairs:
            continue
        difference = board.between(cell, pairs[cell])
        name = board.names.entry(cell)
        if difference.gap and cell.has_scores and pairs[cell].has_scores:
            change = board.metric.sign * difference.gap.mean
            remarks = [f"{'+' * (change > 0)}{board.metric.number(change)}"]
            remarks += columns.rounding_remarks(cell) + columns.attack_remarks(cell)
            name = columns.with_remarks(name, remarks)
        names.get(difference.verdict, names["undecided"]).append(name)
    return names


def _parts_that_help(board: Leaderboard) -> Iterator[Conclusion]:
    """The points of a grid are no parts, so only their table and their figure show them."""
    pairs = {}
    for cell, original in board.originals.items():
        if cell.record.grid.keys() <= original.record.grid.keys():
            pairs[cell] = original
    names = _changes(board, pairs)
    if not any(names.values()):
        return
    originals = {board.whole.names.entry(original) for original in pairs.values()}
    original_name = originals.pop() if len(originals) == 1 else "the original"
    headline = "none is shown to"
    if names["worse"]:
        headline = f"{original_name} is significantly better than {listed(names['worse'])}"
    details = []
    if names["better"]:
        details.append(f"Better than {original_name}: {listed(names['better'])}.")
    if names["undecided"]:
        details.append(f"Undecided: {listed(names['undecided'])}.")
    yield Conclusion("Parts that help", headline, details)


def _steps_that_help(board: Leaderboard) -> Iterator[Conclusion]:
    names = _changes(board, board.steps)
    if not any(names.values()):
        return
    details = []
    if names["worse"]:
        details.append(f"These hurt: {listed(names['worse'])}.")
    if names["undecided"]:
        details.append(f"Undecided: {listed(names['undecided'])}.")
    yield Conclusion("Steps that help", listed(names["better"]) or "none is shown to", details)


# Architecture or algorithm?


def _what_matters(board: Leaderboard) -> Iterator[Conclusion]:
    if board.record.has_rounded_scores:  # Rounding hides the seeds' noise and the small effects.
        return
    factorial = complete_factorial(board.methods.cells)
    if not (factorial and factorial.shares and board.ranking.best):
        return
    factorial = factorial.without_repeats()
    ranges = {}
    for kind in ENTRY_KINDS:
        spread = float(np.ptp(factorial.seed_means(kind).mean(1)))
        ranges[kind] = f"{100 * spread:.1f}" if board.metric.is_percent else f"{spread:.3g}"
    unit = " points" * board.metric.is_percent
    details = [
        f"The architectures' means span {ranges['architecture']}{unit}, and the algorithms' "
        f"{ranges['algorithm']}."
    ]
    if len(factorial.seeds) == 1:
        details.append("With one seed, this may be noise.")
    yield Conclusion("What matters more", _largest_source(factorial), details)


def _largest_source(factorial: Factorial) -> str:
    shares = {source: factorial.shares[source] for source in (*ENTRY_KINDS, "interaction")}
    if len(factorial.seeds) > 1:
        by_chance = variation_by_chance(factorial.scores.shape, factorial.shares["seed"])
        # An F-ratio of 4 is significant at about 5%, even with one degree of freedom.
        if all(share < 4 * by_chance[source] for source, share in shares.items()):
            return "neither stands out from seed noise"
    largest = max(shares, key=shares.__getitem__)
    if largest == "interaction":
        return f"their pairing, with {shares[largest]:.0%} of the variation"
    other = OTHER_KIND[largest]
    if shares[largest] < CLEARLY_MORE * shares[other]:
        return "both, about equally"
    # A share has no interval, so one odd seed could make a winner.
    if np.any(factorial.seed_means(largest).var(0) <= factorial.seed_means(other).var(0)):
        return "unclear, since the seeds disagree"
    return f"the {largest}, with {shares[largest]:.0%} of the variation"
