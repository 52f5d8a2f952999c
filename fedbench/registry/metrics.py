"""The metrics that plug-ins define."""

from dataclasses import dataclass

import numpy as np

from fedbench.metrics.catalog import Metric
from fedbench.metrics.multi_label import predictions_of
from fedbench.metrics.predictions import Predictions
from fedbench.registry.entry import Entry
from fedbench.registry.lookup import Registry, reserved_names
from fedbench.utils.errors import InputError, plugin_errors


@dataclass(frozen=True)
class PluggedMetric:
    entry: Entry

    @property
    def metric(self) -> Metric:
        assert self.entry.metric
        return self.entry.metric.model_copy(update={"version": self.entry.version})

    def __call__(self, predictions: Predictions) -> float:
        with plugin_errors(self.entry.file, f"computing the metric {self.entry.name!r}"):
            # It gets copies, since other metrics use the same arrays.
            labels, probabilities = predictions.labels.copy(), predictions.probabilities.copy()
            return float(self.entry.factory(labels, probabilities))

    def try_out(self, labels: np.ndarray, classes: int) -> None:
        """Refuse it before any training, if it fails on made-up answers to these labels."""
        if labels.ndim == 2 and not self.metric.takes_multi_label:
            raise InputError(
                f"the metric {self.entry.name!r} would get a row of labels for each image; if it "
                "takes that, register it with multi_label=True"
            )
        logits = np.random.default_rng(0).standard_normal((len(labels), classes), np.float32)
        self(predictions_of(labels, logits))


def plugged_metrics(registry: Registry) -> tuple[PluggedMetric, ...]:
    entries = [registry.find("metric", entry.name) for entry in registry.entries("metric")]
    for entry in entries:
        if entry.name.casefold().replace("-", "_") in reserved_names()["metric"]:
            raise InputError(f"the metric {entry.name!r} has a built-in's name; rename it")
    return tuple(map(PluggedMetric, entries))
