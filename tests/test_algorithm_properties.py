"""What algorithms promise, the recipes that they refuse, and their composition."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PLAIN_SGD, assert_identical, forbid_training, largest_gap, only_weights
from torch import nn

import fedbench
from fedbench.store import checkpoint

SIZES = (4, 8, 12)


@pytest.fixture
def least_squares(sweep):
    """Gives an algorithm's distance from the optimum, when clients differ in slope and in aim."""
    rng = np.random.default_rng(0)
    clients, labels = np.repeat(range(3), SIZES), rng.integers(0, 3, sum(SIZES))
    spread = np.array([[127, 40, 40], [40, 127, 40], [40, 40, 127]])[clients]
    pixels = (128 + spread * rng.uniform(-1, 1, spread.shape)).astype(np.uint8)[:, None, None]
    np.savez(
        "fit.npz",
        x_train=pixels,
        y_train=labels,
        x_test=pixels // 2,
        y_test=labels,
        client_train=clients,
    )
    optimum = np.linalg.lstsq(pixels[:, 0, 0] / 127.5 - 1, np.eye(3)[labels])[0].T

    @fedbench.architecture("linear")
    def linear(num_classes: int):
        return nn.Sequential(nn.Flatten(), nn.Linear(3, num_classes, bias=False))

    @fedbench.algorithm("squares")
    class Squares(fedbench.Algorithm):
        def compute_gradient(self, visit, batch):
            errors = visit.model(batch.images) - torch.eye(3)[batch.labels]
            batch.backward(errors.square().sum(1).mean() / 2)

    def distance(algorithm, **train):
        steady = {"rounds": 80, "local_epochs": 10, "batch_size": 12, "lr": 0.5, "eval_every": 80}
        results = sweep(
            datasets=[{"name": "npz", "path": "fit.npz"}],
            architectures=["linear"],
            algorithms=[algorithm],
            train=PLAIN_SGD | steady | {"schedule": "constant"} | train,
        )
        return np.abs(only_weights(results)["1.weight"].numpy() - optimum).max()

    return distance


@pytest.mark.parametrize("cohort", [None, 2])
@pytest.mark.parametrize(
    "algorithm", ["squares+scaffold", {"name": "squares+feddyn", "alpha": 0.1}]
)
@pytest.mark.slow
def test_drift_corrections_reach_the_least_squares_optimum(least_squares, algorithm, cohort):
    assert least_squares(algorithm, clients_per_round=cohort) < 1e-4


@pytest.mark.slow
def test_fedavg_stalls_short_of_it(least_squares):
    early, late = least_squares("squares", rounds=40), least_squares("squares")
    assert late > 0.3
    assert late == pytest.approx(early, rel=0.01)


def test_fednova_is_fedavg_when_all_clients_take_as_many_steps(sweep):
    train = {"batch_size": 100, "local_epochs": 3, "optimizer_state": "reset"}
    results = sweep(algorithms=["fedavg", "fednova"], train=train)
    assert largest_gap(*map(results.weights, results.runs.run_id)) < 1e-6


@pytest.mark.slow
def test_moon_finds_the_features_of_every_built_in_architecture(sweep):
    names = ["resnet", "vit", "swin", "convnext", "fedconv", "caformer", "nf-resnet"]
    results = sweep(
        architectures=[{"name": name, "size": "nano"} for name in names],
        algorithms=["moon"],
        datasets=[{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "clients": 2}}],
        train={"rounds": 2, "batch_size": 29, "lr": 1e-3, "eval_every": 2},  # so a batch of one
    )
    assert list(results.runs.status) == ["done"] * len(names), list(results.runs.error)


@pytest.mark.parametrize("head", ["plain", "normed logits", "weight norm"])
def test_features_are_the_classifiers_input(sweep, head):
    @fedbench.architecture("headed")
    def headed(num_classes: int):
        last = nn.Linear(7, num_classes)
        last = nn.utils.parametrizations.weight_norm(last) if head == "weight norm" else last
        after = [nn.BatchNorm1d(num_classes)] * (head == "normed logits")
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(7), last, *after)

    @fedbench.algorithm("peek")
    class Peek(fedbench.Algorithm):
        def compute_gradient(self, visit, batch):
            loss, features = batch.loss_and_features()
            torch.testing.assert_close(features, visit.model[:2](batch.images))
            batch.backward(loss)

    assert only_weights(sweep(architectures=["headed"], algorithms=["peek"], train={"rounds": 1}))


def test_the_training_loss_leaves_out_a_penalty(sweep):
    curves = sweep(algorithms=["fedavg", "moon"], train={"lr": 0}).curves
    plain, penalised = (list(curve) for _, curve in curves.groupby("run_id").train_loss)
    assert plain == pytest.approx(penalised)


@pytest.mark.parametrize(
    ("algorithm", "train", "message"),
    [
        ("scaffold", {"momentum": 0.9}, "momentum=0.9; set {momentum: 0}"),
        (
            "scaffold",
            {"momentum": 0, "optimizer": "adamw", "agc": 1},
            "{optimizer: sgd, agc: null}",
        ),
        ("scaffold", {"momentum": 0, "precision": "fp16"}, "{precision: bf16}"),
        ("fednova", {"optimizer_state": "keep"}, "{optimizer_state: reset}"),
        ("fednova", {"momentum": 0, "clip_norm": 1}, "{clip_norm: null}"),
        ("feddyn", {"optimizer_state": "keep"}, "{optimizer_state: reset}"),
        ("fedsam+share", {"micro_batch_size": 4}, "{micro_batch_size: null}"),
        ("yogi+fedadam", {}, "both have update_server"),
        ("fedprox+feddyn", {}, "both have adjust_gradient"),
        ("share+central", {}, "both have arrange"),
        ("fedbn+feddyn", {}, "feddyn ties"),
        ("yogi+fedyogi", {}, "has yogi twice"),
        ("yogi+fedprx", {}, "did you mean 'fedprox'"),
        ({"name": "moon+fedprox", "mu": 1}, {}, "Valid: fedprox_mu, squared, moon_mu"),
        ({"name": "share+fedprox", "mu": -1}, {}, "mu: should be greater"),
    ],
)
def test_what_the_mathematics_does_not_allow_is_refused(
    cli, spec_file, monkeypatch, algorithm, train, message
):
    forbid_training(monkeypatch)
    result = cli("sweep", spec_file(algorithms=["fedavg", algorithm], train=train), "--workers=0")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "spec.yaml: algorithms[1]" in result.stderr


@pytest.mark.slow
def test_a_composition_is_the_same_in_any_order_and_in_a_worker(sweep):
    options = {"moon_mu": 2, "fedprox_mu": 0.3}
    first = sweep(algorithms=[{"name": "moon+FedProx + fedyogi", **options}], workers=1)
    overrides = [{"when": {"algorithm": "moon+yogi+fedprox"}, "algorithm": options}]
    second = sweep(algorithms=["yogi+moon+fedprox"], overrides=overrides)
    assert first.runs.run_id[0] == second.runs.run_id[0]
    assert first.runs.algorithm[0] == "fedprox+moon+yogi"
    assert_identical(only_weights(first), only_weights(second))


def test_a_composition_is_tuned_over_its_parts_ranges(spec):
    tuned = fedbench.tune(spec(algorithms=["fedprox+yogi+share"]), 2, "out", workers=0)
    searched = {name for name in tuned.trials if name.startswith("algorithm.")}
    assert searched == {"algorithm.mu", "algorithm.server_lr", "algorithm.tau"}
    assert list(fedbench.sweep(tuned, "final", workers=0).runs.status) == ["done"]


def test_tuning_makes_no_robust_rule_weaker_than_its_default(spec):
    data = [{"name": "digits", "partition": {"name": "iid", "clients": 5}, "limit": 100}]
    rules = spec(datasets=data, algorithms=["geometric-median", "trimmed-mean"])
    trials = fedbench.tune(rules, 4, "out", workers=0).trials
    assert {name for name in trials if name.startswith("algorithm.")} == {"algorithm.trim"}
    assert trials["algorithm.trim"].min() == 0.2


@pytest.mark.slow
def test_the_states_of_many_clients_are_on_disk_and_change_no_bit(sweep, monkeypatch):
    data = [{"name": "digits", "partition": {"name": "iid", "clients": 130}, "test_limit": 20}]
    changes = {"datasets": data, "algorithms": ["fedbn+moon"], "train": {"rounds": 2}}
    held, kept, store = sweep("held", **changes), [], checkpoint.Checkpoint.__setitem__
    monkeypatch.setattr(checkpoint, "FEW_BYTES", 1000)
    monkeypatch.setattr(
        checkpoint.Checkpoint, "__setitem__", lambda c, *a: store(c, *a) or kept.extend(c._held)
    )
    spilled, (run_id,) = sweep(**changes), held.runs.run_id
    assert kept == []
    for client in (0, 99, 100, 129):
        assert_identical(held.weights(run_id, client), spilled.weights(run_id, client))
        assert held.weights(run_id, client)["1.num_batches_tracked"] > 0
    assert len(list(Path("held").rglob("local-weights*"))) == 2
