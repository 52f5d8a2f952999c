"""The data frames that are made from a run's stored predictions."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedbench.metrics.multi_label import predictions_of
from fedbench.metrics.predictions import NAMES
from fedbench.store.diagnostics import MEASURES
from fedbench.store.runs import StoredRun
from fedbench.utils.errors import InputError, unknown

_DIAGNOSED = ("run_id", "round", "layer")
CLIENT_COLUMNS = ("run_id", "client", "train_images", "test_images", *NAMES)


def clients_frame(runs: Iterable[StoredRun]) -> pd.DataFrame:
    frames = [_clients_of(run) for run in runs if run.state.status == "done"]
    whole = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return whole.reindex(columns=list(CLIENT_COLUMNS))


def diagnostics_frame(runs: Iterable[StoredRun]) -> pd.DataFrame:
    frames = []
    for run in runs:
        if stored := run.folder and run.folder.diagnostics(run.state):
            rows = pd.MultiIndex.from_product([[run.record.run_id], stored.rounds, stored.layers])
            values = stored.values.transpose(0, 2, 1).reshape(len(rows), -1)
            frames.append(pd.DataFrame(values, rows.set_names(_DIAGNOSED), MEASURES).reset_index())
    whole = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return whole.reindex(columns=[*_DIAGNOSED, *MEASURES])


def predictions_frame(run: StoredRun, client: int | str | None) -> pd.DataFrame:
    stored = run.folder.predictions(run.state) if run.folder else None
    if run.state.status != "done" or not stored or stored.logits is None:
        raise InputError(
            f"run {run.record.run_id} has no predictions: it is not done, is in a published site, "
            "has very many models, or was trained before fedbench kept them"
        )
    models = [predictions_of(stored.labels, logits).probabilities for logits in stored.logits]
    if client is not None:
        probabilities = models[stored.model_of_client[client_index(run, client)]]
    elif len(models) == 1:
        probabilities = models[0]
    else:
        probabilities = np.average(models, axis=0, weights=stored.shares)
        owned = np.flatnonzero(stored.test_owners >= 0)
        probabilities[owned] = np.array(models)[
            stored.model_of_client[stored.test_owners[owned]], owned
        ]
        if len(owned) < len(probabilities) and np.count_nonzero(stored.shares) > 1:
            warnings.warn(
                "the clients have their own models, so an image that no client owns has the mean "
                "of their probabilities; pass `client` for one model's",
                stacklevel=3,
            )
    columns = [f"probability_{name}" for name in run.record.classes]
    if run.record.is_multi_label:
        answers = pd.DataFrame(stored.labels, columns=[f"label_{n}" for n in run.record.classes])
    else:
        answers = pd.DataFrame({"label": stored.labels, "predicted": probabilities.argmax(1)})
    return pd.concat([answers, pd.DataFrame(probabilities, columns=columns)], axis=1)


def _client_names(run: StoredRun) -> list[str]:
    clients = max(len(run.record.client_sizes), len(run.state.client_accuracies))
    return run.record.client_names or list(map(str, range(clients)))


def client_index(run: StoredRun, client: int | str) -> int:
    names = _client_names(run)
    if isinstance(client, str):
        if client not in names:
            raise InputError(unknown("client", client, names), "client")
        return names.index(client)
    if not 0 <= client < len(names):
        raise InputError(f"should be from 0 to {len(names) - 1}, not {client}", "client")
    return client


def _clients_of(run: StoredRun) -> pd.DataFrame:
    names = _client_names(run)
    columns = {"accuracy": np.array(run.state.client_accuracies, float)}
    if stored := run.folder and run.folder.predictions(run.state):
        owners = stored.test_owners[stored.test_owners >= 0]
        columns = stored.client_scores | {"test_images": np.bincount(owners, minlength=len(names))}
    sizes = run.record.client_sizes + [0] * (len(names) - len(run.record.client_sizes))
    known = {name: values for name, values in columns.items() if len(values) == len(names)}
    return pd.DataFrame(
        {"run_id": run.record.run_id, "client": names, "train_images": sizes, **known}
    )
