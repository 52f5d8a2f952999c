"""The metrics of multi-label data. Each class is a question of yes or no, and they are averaged."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedbench.data.dataset import Indices
from fedbench.metrics.predictions import Floats, Predictions, mean_of_known, ratio

_BY_CLASS = ("sensitivity", "specificity")


def predictions_of(labels: Indices, logits: NDArray[np.float32]) -> Predictions:
    return (Predictions if labels.ndim == 1 else MultiLabelPredictions)(labels, logits)


class MultiLabelPredictions(Predictions):
    @cached_property
    def predicted(self) -> Indices:
        return (self.logits > 0).astype(np.int64)

    @property
    def true_positives(self) -> Indices:
        return np.asarray((self.predicted * self.labels).sum(0))

    @cached_property
    def probabilities(self) -> Floats:
        return np.stack([each.probabilities[:, 1] for each in self._questions], 1)

    def scores(self, names: Sequence[str], weights: Floats | None = None) -> dict[str, Floats]:
        found = self.by_class(names, weights)
        return {n: each if n in _BY_CLASS else mean_of_known(each) for n, each in found.items()}

    def by_class(self, names: Sequence[str], weights: Floats | None = None) -> dict[str, Floats]:
        """Return each metric for each row of `weights` and each class."""
        weights = np.ones((1, len(self.labels))) if weights is None else weights
        support, called = weights @ self.labels, weights @ self.predicted
        hits = weights @ (self.predicted * self.labels)
        found = {
            "sensitivity": ratio(hits, support),
            "specificity": 1 - ratio(called - hits, weights @ (1 - self.labels)),
            "macro_f1": ratio(2 * hits, support + called),
        }
        found["balanced_accuracy"] = (found["sensitivity"] + found["specificity"]) / 2
        others = [name for name in names if name not in found]
        answers = [question.scores(others, weights) for question in self._questions]
        found |= {name: np.stack([each[name] for each in answers], 1) for name in others}
        return {name: found[name] for name in names}

    @cached_property
    def _questions(self) -> list[Predictions]:
        return [
            Predictions(labels, np.stack([np.zeros_like(logits), logits], 1))
            for labels, logits in zip(self.labels.T, self.logits.T, strict=True)
        ]
