"""The score of a model that always answers with the commonest class of the test images."""

from statistics import fmean

from fedbench.metrics.catalog import Metric
from fedbench.store.records import RunRecord


def guessing_score(record: RunRecord, metric: Metric) -> float | None:
    """Return None for a metric that such a guess does not bound, as it does not bound the loss."""
    sizes = [size for size in record.test_sizes if size]
    if metric.version:
        return None
    if record.is_multi_label:
        return _for_each_class(record, metric)
    if len(sizes) < 2:
        return None
    share, classes = max(sizes) / sum(sizes), len(sizes)
    is_binary = len(record.test_sizes) == 2
    return {
        "accuracy": share,
        "client_accuracy": record.client_guess,
        "balanced_accuracy": 1 / classes,
        "macro_f1": 2 * share / (1 + share) / classes,
        "auroc": 0.5,
        "average_precision": sizes[1] / sum(sizes) if is_binary else 1 / classes,
    }.get(metric.name)


def _for_each_class(record: RunRecord, metric: Metric) -> float | None:
    """The guess is the commoner of yes and no, for each class."""
    shares = [size / record.test_size for size in record.test_sizes]
    return {
        "accuracy": fmean(max(share, 1 - share) for share in shares),
        "client_accuracy": record.client_guess,
        "balanced_accuracy": 0.5,
        "auroc": 0.5,
        "average_precision": fmean([share for share in shares if share] or [0]),
    }.get(metric.name)
