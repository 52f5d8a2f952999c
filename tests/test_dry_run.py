"""`--dry-run` times a step of every kind of task, method and scenario."""

import pandas as pd
import pytest
from helpers import FROM_START
from timed import FROZEN, LORA, spec_of_masks, spec_of_texts

from fedbench.experiments.estimate import estimate
from fedbench.experiments.sweep import Sweep
from fedbench.experiments.workers.pool import WorkerPool
from fedbench.spec.source import read_spec

pytestmark = pytest.mark.slow

ASYNCHRONOUS = ["fedasync", {"name": "fedbuff", "buffer": 2}]
FOR_ANY_TASK = [*ASYNCHRONOUS, "ifca", "pfedme", "qfedavg", "geometric-median"]
LOSSY = {"speed_spread": 4, "dropout": 0.2, "availability": 0.8, "deadline": 60}
BACKDOOR = {"attack": {"name": "backdoor", "share": 0.4}}


def estimated(spec):
    planned = Sweep(read_spec(spec), "out", WorkerPool("cpu", 0), "auto", dry=True)
    costs = estimate(planned)
    assert costs.problems == []
    assert len(costs.seconds_by_run_id) == len(planned.missing)
    assert min(costs.seconds_by_run_id.values()) > 0
    return costs


def test_images(spec):
    algorithms = [*FOR_ANY_TASK, "heterofl", "feddf", "fed3r"]
    train = {"labelled": 0.5, "final_model": "best-validation"}
    estimated(spec(algorithms=algorithms, scenarios=[LOSSY, BACKDOOR], train=train))


def test_a_trigger_leaves_no_features_to_compute(spec, start):
    architectures = [FROM_START[0] | {"trainable": "head"}]
    assert estimated(spec(architectures=architectures, scenarios=[LOSSY])).feature_images == 90
    assert estimated(spec(architectures=architectures, scenarios=[BACKDOOR])).feature_images == 0


def test_datasets_share_the_features_of_their_images(spec, start):
    data = {"name": "npz", "path": "data.npz"}
    datasets = [data, data | {"label": "unseen", "test_client": "each"}]
    architectures = [FROM_START[0] | {"trainable": "head"}]
    costs = estimated(spec(architectures=architectures, datasets=datasets, seeds=[0, 1]))
    assert costs.feature_images == 90


def test_tables():
    rows = [[row * 0.37 % 5, "abc"[row % 3], row % 2, "wxyz"[row // 30]] for row in range(120)]
    pd.DataFrame(rows, columns=["age", "ward", "ill", "site"]).to_csv("rows.csv", index=False)
    data = {"name": "tabular", "path": "rows.csv", "columns": {"label": "ill", "client": "site"}}
    algorithms = [*FOR_ANY_TASK, "heterofl", "feddf", "fed3r", "dp-sgd"]
    spec = {"datasets": [data], "architectures": ["mlp"], "algorithms": algorithms}
    estimated(spec | {"scenarios": [BACKDOOR], "seeds": [0]})


def test_texts():
    spec = spec_of_texts() | {"scenarios": [LOSSY]}
    estimated(spec | {"architectures": [FROZEN], "algorithms": ["fed3r", "feddf", *ASYNCHRONOUS]})
    estimated(spec | {"architectures": [LORA], "algorithms": ["ffa-lora", "fedsa-lora", "dp-sgd"]})


def test_masks():
    train = {"rounds": 2, "patch": 8, "labelled": 0.5}
    estimated(spec_of_masks() | {"algorithms": FOR_ANY_TASK, "scenarios": [LOSSY], "train": train})
