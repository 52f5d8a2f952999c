"""Metrics on the whole test split, averaged over the clients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbench.data.dataset import Dataset, Indices
from fedbench.data.partitions.partition import Partition
from fedbench.engine.flat_model import Weights

# Each item is a distinct model and the clients that have it.
Models = Iterable[tuple[Weights, Sequence[int]]]
# It takes weights and a style, and returns each test image's predicted class and the summed loss.
Predict = Callable[[Weights, int | None], tuple[Indices, float]]


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]  # These become the columns of a run's curve.
    class_accuracy: list[float | None]  # A class with no test image has None.


class Evaluator:
    def __init__(self, data: Dataset, clients: Partition) -> None:
        self._labels, self._clients = data.y_test, clients
        self._support = np.bincount(data.y_test, minlength=data.num_classes)
        owners = clients.owners(len(data.y_train))
        known = (owners >= 0) & (self._support[data.y_train] > 0)
        self._train_owners, self._train_labels = owners[known], data.y_train[known]

    def test_passes(self, models: Models) -> Iterator[tuple[Weights, int | None, Sequence[int]]]:
        """Yield each model, the style to test it in, and the clients that the result is for."""
        for weights, client_ids in models:
            if self._clients.styles is None:
                yield weights, None, client_ids
            else:
                yield from ((weights, client, [client]) for client in client_ids)

    def evaluate(self, models: Models, predict: Predict) -> Scores:
        hits_by_pass, clients, loss, f1, worst = [], 0, 0.0, 0.0, np.inf
        class_hits = np.zeros_like(self._support)
        for weights, style, client_ids in self.test_passes(models):
            predicted, summed_loss = predict(weights, style)
            is_right = predicted == self._labels
            hits = np.bincount(self._labels[is_right], minlength=len(self._support))
            hits_by_pass.append(int(hits.sum()))
            clients += len(client_ids)
            class_hits += hits * len(client_ids)
            loss += summed_loss * len(client_ids)
            f1 += self._macro_f1(hits, predicted) * len(client_ids)
            worst = np.fmin.reduce(self._client_accuracy(is_right, hits)[client_ids], initial=worst)
        # Integers are divided only once, so that 9 of 10 reaches a target of 0.9 exactly.
        size, recall = len(self._labels), _ratio(class_hits, clients * self._support)
        metrics = {
            "accuracy": int(class_hits.sum()) / (clients * size),
            "loss": loss / (clients * size),
            "accuracy_min": min(hits_by_pass) / size,
            "accuracy_max": max(hits_by_pass) / size,
            "balanced_accuracy": float(np.nanmean(recall)),
            "macro_f1": f1 / clients,
            "worst_client_accuracy": float(worst if np.isfinite(worst) else np.nan),
        }
        return Scores(metrics, [None if np.isnan(each) else each for each in recall.tolist()])

    def _macro_f1(self, hits: Indices, predicted: Indices) -> float:
        predicted_counts = np.bincount(predicted, minlength=len(hits))
        return float(np.nanmean(_ratio(2 * hits, self._support + predicted_counts)))

    def _client_accuracy(self, is_right: NDArray[np.bool_], hits: Indices) -> NDArray[np.float64]:
        """Score each client on its own test images, or else on all, weighted by its class mix."""
        recall = _ratio(hits, self._support)
        weighted = self._mean_by_client(self._train_owners, recall[self._train_labels])
        if (owners := self._clients.test_owners) is None:
            return weighted
        own = self._mean_by_client(owners[owners >= 0], is_right[owners >= 0] * 1.0)
        return np.where(np.isnan(own), weighted, own)

    def _mean_by_client(self, owners: Indices, scores: ArrayLike) -> NDArray[np.float64]:
        count = len(self._clients)
        return _ratio(np.bincount(owners, scores, count), np.bincount(owners, minlength=count))


def _ratio(part: NDArray[np.number], whole: NDArray[np.number]) -> NDArray[np.float64]:
    return np.asarray(part / np.where(whole > 0, whole, np.nan), np.float64)
