"""What the clients score if each always answers with the commonest class that it trains on.

An entry with a model for each client can do that. Where the clients' labels differ, it beats any
one class for all by far, though nothing has been learnt.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fedbench.metrics.catalog import ACCURACY, OF_CLIENTS
from fedbench.metrics.predictions import Floats, ratio, summarise_clients
from fedbench.store.records import RunRecord
from fedbench.store.runs import StoredRun


def can_guess_own_class(record: RunRecord) -> bool:
    """Tell whether its clients could guess so, and it has the exact counts to score that."""
    has_counts = bool(record.class_counts and record.test_sizes) and not record.is_rounded
    return record.has_private_models and record.task.has_single_labels and has_counts


def own_class_scores(runs: Sequence[StoredRun]) -> dict[str, float]:
    """Return each metric of the clients, as the mean over the runs. It is empty if unknown."""
    by_clients: dict[tuple[str, str], dict[str, float]] = {}
    summaries = []
    for run in runs:
        key = (run.record.settings.dataset.digest, run.record.settings.partition.digest)
        if key not in by_clients:
            accuracies = _own_class_accuracies(run)
            if accuracies is None:
                return {}
            by_clients[key] = summarise_clients(accuracies)
        summaries.append(by_clients[key])
    if not summaries:
        return {}
    return {name: fmean(summary[name] for summary in summaries) for name in OF_CLIENTS}


def _own_class_accuracies(run: StoredRun) -> Floats | None:
    """The test labels do not choose the class, or a client with one would always be right."""
    record = run.record
    if not can_guess_own_class(record):
        return None
    tested = _own_test_counts(run)
    if tested is None or len(tested) < len(record.class_counts):
        return None
    trained = np.array(record.class_counts)
    guessed = np.full(len(tested), trained.sum(0).argmax())  # Some clients only test.
    guessed[: len(trained)] = trained.argmax(1)

    # As in `ClientViews`, a client without test examples has all, weighted to its classes.
    weighted = np.zeros_like(tested)
    weighted[: len(trained)] = trained * (np.array(record.test_sizes) > 0)
    counts = np.where(tested.any(1, keepdims=True), tested, weighted)
    return ratio(counts[np.arange(len(counts)), guessed], counts.sum(1))


def _own_test_counts(run: StoredRun) -> Floats | None:
    """Count the test examples that each client (a row) owns in each class (a column)."""
    record = run.record
    classes = len(record.test_sizes)
    stored = run.folder.predictions(run.state) if run.folder else None
    if stored:
        is_owned = stored.test_owners >= 0
        counts = np.zeros((len(stored.model_of_client), classes))
        np.add.at(counts, (stored.test_owners[is_owned], stored.labels[is_owned]), 1)
        return counts

    facts = run.samples.of(ACCURACY).clients.get(record.lasting_id) if run.samples else None
    if facts is None or facts.test_images is None:
        return None
    counts = np.zeros((len(facts.test_images), classes))
    if not any(facts.test_images):
        return counts
    if facts.positives is None or record.positive is None:
        return None
    counts[:, record.positive] = facts.positives
    counts[:, 1 - record.positive] = np.subtract(facts.test_images, facts.positives)
    return counts
