"""Attacks, against federations that are worked out in float64."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    BASE,
    FROM_START,
    NO_NORM,
    Spy,
    assert_identical,
    assert_same,
    forbid_training,
    largest_gap,
    make_arrays,
    only_weights,
    plug_in_example,
)
from method_oracles import FedPer, Median, Plain, TopK
from oracle import as_input
from scipy import stats

import fedbench
from fedbench.engine.attacks import choose_attackers
from fedbench.engine.federation import Federation
from fedbench.utils.hashing import seeded_rng

SHARE = 0.43
ATTACKERS = sorted(seeded_rng(0, "attackers").permutation(7)[:3].tolist())
HONEST = [client for client in range(7) if client not in ATTACKERS]


@pytest.fixture
def arrays(spec):
    arrays = make_arrays()
    arrays["client_train"] = np.repeat(range(7), (5, 12, 8, 11, 4, 14, 6))
    np.savez("data.npz", **arrays)
    return arrays


@pytest.fixture
def attacked(sweep, arrays):
    def run(name, options=None, **changes):
        attack = {"name": name, "share": SHARE} | (options or {})
        return sweep(scenarios=[{"attack": attack}], **changes)

    return run


@pytest.fixture
def received():
    """It registers the algorithm `watch`, and holds each round's messages by client."""
    rounds = Spy()

    @fedbench.algorithm("watch")
    class Watch(fedbench.Algorithm):
        def aggregate(self, server, replies):
            rounds.append({reply.client: reply.message for reply in replies})

    return rounds


def flipping(oracle_class):
    class Flipped(oracle_class):
        def send(self, k, update):
            return super().send(k, -2 * update if k in ATTACKERS else update)

    return Flipped


@pytest.mark.parametrize(
    ("oracle_class", "algorithm", "fast"),
    [
        (Plain, {"name": "fedavg"}, "none"),
        (Plain, {"name": "fedavg"}, "batched"),
        (Median, {"name": "median"}, "none"),
        (FedPer, {"name": "fedper"}, "none"),
        (TopK, {"name": "topk", "fraction": 0.1}, "none"),
        (TopK, {"name": "topk", "fraction": 0.1}, "batched"),
    ],
)
def test_sign_flip_matches_the_oracle(attacked, start, arrays, oracle_class, algorithm, fast):
    train = BASE | {"clients_per_round": 5}
    study = {"architectures": FROM_START, "algorithms": [algorithm], "train": train}
    results = attacked("sign-flip", {"scale": 2}, fast=fast, **study)
    oracle = flipping(oracle_class)(start, arrays, algorithm, train)
    assert largest_gap(only_weights(results), oracle.server.state_dict()) < 1e-5
    assert ("batched" in results.runs.fast_paths[0]) == (fast == "batched")


def test_little_is_enough_matches_the_oracle(attacked, start, arrays):
    class Shifted(Median):
        def combine(self, updates):
            own = updates[ATTACKERS].numpy()
            forged = own.mean(0) + 1.5 * own.std(0)
            updates[ATTACKERS] = torch.from_numpy(forged)
            return super().combine(updates)

    results = attacked("little-is-enough", architectures=FROM_START, algorithms=["median"])
    oracle = Shifted(start, arrays, {"name": "median"}, BASE)
    assert largest_gap(only_weights(results), oracle.server.state_dict()) < 1e-5


@pytest.mark.parametrize("name", ["fedavg", "central"])
def test_label_flip_trains_on_reversed_labels(attacked, start, arrays, name):
    results = attacked("label-flip", architectures=FROM_START, algorithms=[name])
    is_hostile = np.isin(arrays["client_train"], ATTACKERS)
    arrays["y_train"] = np.where(is_hostile, 2 - arrays["y_train"], arrays["y_train"])
    oracle = Plain(start, arrays, {"name": name}, BASE)
    assert largest_gap(only_weights(results), oracle.server.state_dict()) < 1e-5


def with_chessboard(pixels):
    marked = pixels.copy()
    marked[:, :3, :3] = 255 * np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1]])[..., None]
    return marked


@pytest.mark.parametrize("fast", ["none", "batched"])
def test_a_backdoor_and_its_success_match_marked_pixels(attacked, start, arrays, fast):
    class Scaled(Plain):
        def send(self, k, update):
            return 1.5 * update if k in ATTACKERS else update

    train = BASE | {
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.4],
        "local_epochs": 4,
        "momentum": 0,
    }
    options = {"target": 1, "size": 0.5, "scale": 1.5}
    results = attacked("backdoor", options, architectures=FROM_START, train=train, fast=fast)
    for client in ATTACKERS:
        rows = np.flatnonzero(arrays["client_train"] == client)
        rows = rows[seeded_rng(0, "poison", client).permutation(len(rows)) < len(rows) / 2]
        arrays["x_train"][rows] = with_chessboard(arrays["x_train"][rows])
        arrays["y_train"][rows] = 1
    model = Scaled(start, arrays, {"name": "fedavg"}, train).server.eval()
    assert largest_gap(only_weights(results), model.state_dict()) < 1e-5

    def answers(pixels):
        return model(as_input(pixels, train["mean"], train["std"])).argmax(1).numpy()

    others = arrays["x_test"][arrays["y_test"] != 1]
    success = np.mean(answers(with_chessboard(others)) == 1)
    assert success > np.mean(answers(others) == 1)
    assert list(results.curves.attack_success)[-1] == pytest.approx(success)
    assert results.runs.accuracy[0] == pytest.approx(
        np.mean(answers(arrays["x_test"]) == arrays["y_test"])
    )


def test_noise_replaces_only_the_attackers_updates(sweep, attacked, received):
    study = {"algorithms": ["watch"], "train": {"rounds": 1}}
    sweep(**study)
    attacked("noise", {"scale": 3}, **study)
    honest, forged = received
    assert_identical([forged[k] for k in HONEST], [honest[k] for k in HONEST])
    assert_identical(forged[ATTACKERS[0]]["buffers"], honest[ATTACKERS[0]]["buffers"])
    standardised = [
        forged[k]["update"] / (3 * honest[k]["update"].square().mean().sqrt()) for k in ATTACKERS
    ]
    assert stats.kstest(torch.cat(standardised), "norm").pvalue > 0.01
    assert not torch.allclose(standardised[0], standardised[1])


@pytest.mark.slow
def test_a_forgery_has_the_form_that_the_server_accepts(attacked, received):
    attacked("noise", algorithms=[{"name": "topk+watch", "fraction": 0.1}], train={"rounds": 1})
    assert {int(message["update"].count_nonzero()) for message in received[0].values()} == {17}

    private = {"name": "dp-fedavg", "clip": 0.001, "noise_multiplier": 0, "public_noise": True}
    study = {"architectures": NO_NORM, "algorithms": [private]}
    weak, strong = (attacked("sign-flip", {"scale": scale}, **study) for scale in (10, 1e6))
    assert largest_gap(only_weights(weak), only_weights(strong)) < 1e-6


def test_an_attacker_does_not_apply_the_algorithms_own_limit(attacked, received):
    @fedbench.algorithm("modest")
    class Modest(fedbench.Algorithm):
        def adjust_update(self, visit, update):
            update.div_(update.norm())

    attacked("sign-flip", {"scale": 5}, algorithms=["modest+watch"], train={"rounds": 1})
    norms = [float(received[0][client]["update"].norm()) for client in range(7)]
    assert norms == pytest.approx([5 if client in ATTACKERS else 1 for client in range(7)])


def test_an_attack_can_see_honest_updates_and_forge_uploads(attacked, received):
    @fedbench.attack("knowing")
    class Knowing(fedbench.Attack):
        def forge(self, coalition):
            work = 2 * coalition.uploads["work"]
            return {"update": -coalition.honest_updates().mean(0), "work": work}

    study = {"algorithms": ["fednova+watch"], "train": {"rounds": 1}}
    attacked("sign-flip", **study)
    attacked("knowing", **study)
    flipped, knowing = received
    assert_identical([knowing[k] for k in HONEST], [flipped[k] for k in HONEST])
    mean = torch.stack([knowing[k]["update"] for k in HONEST]).mean(0)
    for client in ATTACKERS:
        assert_identical(knowing[client]["update"], -mean)
        assert_identical(knowing[client]["work"], 2 * flipped[client]["work"])


@pytest.mark.parametrize("algorithm", ["fedavg", "fedper", "ditto"])
def test_scores_of_clients_omit_the_attackers(attacked, algorithm):
    results = attacked("label-flip", algorithms=[algorithm])
    accuracies = results.clients.accuracy
    assert list(np.flatnonzero(accuracies.isna())) == ATTACKERS
    assert results.runs.worst_client_accuracy[0] == pytest.approx(accuracies.min())
    assert "untrained_clients" not in results.curves
    assert "omit the attackers" in Path("out-0/leaderboard.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["noise", "backdoor"])
def test_resume_is_exact(attacked, name, monkeypatch):
    study = {"algorithms": ["topk"], "train": {"clients_per_round": 4, "augment": "flip"}}
    whole = attacked(name, **study)
    run_round = Federation.run_round

    def stop_in_round_3(federation, executor):
        if federation.round_index == 2:
            raise KeyboardInterrupt
        return run_round(federation, executor)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Federation, "run_round", stop_in_round_3)
        attacked(name, out="stopped", **study)
    assert_same(whole, attacked(name, out="stopped", **study))


def test_a_backdoor_marks_features(attacked, arrays):
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        labels = arrays[f"y_{split}"]
        features = rng.normal(size=(len(labels), 8))
        features[:, 5:] += 3 * np.eye(3)[labels]
        arrays[f"x_{split}"] = features.astype(np.float32)
    np.savez("data.npz", **arrays)
    fedbench.architecture("line", inputs="arrays")(
        lambda num_classes: torch.nn.Linear(8, num_classes)
    )

    results = attacked("backdoor", architectures=["line"], train={"rounds": 5, "lr": 0.2})
    weights = only_weights(results)
    marked = torch.from_numpy(arrays["x_test"][arrays["y_test"] != 0])
    marked[:, 0] = 5
    answers = (marked @ weights["weight"].T + weights["bias"]).argmax(1)
    assert results.runs.attack_success[0] == pytest.approx(float((answers == 0).float().mean()))
    assert results.runs.attack_success[0] > 0.5


def test_a_forged_update_reaches_an_asynchronous_server_or_one_that_loses_clients(
    sweep, arrays, received
):
    fedbench.attack("sevens")(
        type("Sevens", (fedbench.Attack,), {"forge": lambda _, group: 0 * group.updates + 7e-3})
    )
    attack = {"name": "sevens", "share": SHARE}
    scenario = {"attack": attack, "speed_spread": 5, "dropout": 0.3}
    results = sweep(algorithms=["watch", "fedbuff+watch"], scenarios=[scenario])
    assert set(results.runs.status) == {"done"}
    arrivals = [(k, message["update"]) for step in received for k, message in step.items()]
    assert {k for k, update in arrivals if update.unique().numel() == 1} == set(ATTACKERS)
    assert all(update.unique().numel() == 1 for k, update in arrivals if k in ATTACKERS)
    with pytest.raises(fedbench.InputError, match="one by one"):
        sweep(algorithms=["fedbuff"], scenarios=[{"attack": attack | {"name": "alie"}}])


def test_a_forgery_stays_inside_the_clients_part_of_the_model(attacked, start):
    @fedbench.algorithm("first-ten")
    class FirstTen(fedbench.Algorithm):
        def sent_values(self, visit):
            return torch.arange(len(visit.weights)) < 10

    weights = only_weights(attacked("noise", architectures=FROM_START, algorithms=["first-ten"]))
    moved = [(weights[name] != before).flatten() for name, before in start.named_parameters()]
    assert torch.cat(moved).nonzero().flatten().tolist() == list(range(10))


@pytest.mark.slow
def test_workers_and_forks_give_the_same_bits(attacked, spec):
    Path("mine.py").write_text(plug_in_example("inner-product"))
    study = {"plugins": [*spec()["plugins"], "mine.py"], "algorithms": ["qsgd"]}
    for name in ("backdoor", "inner-product"):
        assert_same(attacked(name, **study), attacked(name, workers=2, **study))


@pytest.mark.slow
def test_cached_features_serve_wrong_labels_and_no_trigger(attacked):
    frozen = {
        "architectures": [{"name": "net", "trainable": "head", "pretrained": False}],
        "train": {"rounds": 2},
    }
    for name, is_cached in (("label-flip", True), ("backdoor", False)):
        fast, eager = (attacked(name, fast=paths, **frozen) for paths in ("features", "none"))
        assert ("features" in fast.runs.fast_paths[0]) == is_cached
        assert largest_gap(only_weights(fast), only_weights(eager)) < 1e-5


def test_attackers_follow_the_seed_and_grow_with_the_share():
    for seed in range(20):
        few, many = (set(choose_attackers(seed, 30, share)) for share in (0.1, 0.4))
        assert (len(few), len(many)) == (3, 12)
        assert few < many
    assert len({tuple(choose_attackers(seed, 30, 0.1)) for seed in range(20)}) > 15


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sign-flip", {"share": 0.05}, "share.*none of the 7"),
        ("sign-flip", {"share": 0.95}, "share.*honest"),
        ("little-is-enough", {"share": 0.15}, "two attackers"),
        ("backdoor", {"target": "zebra"}, "zebra"),
        ("backdoor", {"target": 3}, "class '3'"),
    ],
)
def test_what_cannot_apply_is_refused(attacked, monkeypatch, name, options, message):
    forbid_training(monkeypatch)
    with pytest.raises(fedbench.InputError, match=message):
        attacked(name, options)


def test_little_is_enough_shifts_with_two_of_ten_clients(sweep, attacked, received):
    datasets = [{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "clients": 10}}]
    study = {"datasets": datasets, "algorithms": ["watch"], "train": {"rounds": 1}}
    sweep(**study)
    attacked("little-is-enough", {"share": 0.2}, **study)
    honest, forged = received
    attackers = choose_attackers(0, 10, 0.2)
    first, second = (honest[client]["update"] for client in attackers)
    expected = (first + second) / 2 + 1.5 * (first - second).abs() / 2
    assert torch.allclose(forged[attackers[0]]["update"], expected, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["fed3r", "fedproto"])
def test_an_attack_reaches_clients_without_updates_or_is_refused(sweep, attacked, algorithm):
    study = {"algorithms": [algorithm], "train": {"rounds": 2}}
    forgers = {"sign-flip": {}, "noise": {}, "alie": {}, "backdoor": {"scale": 2}}
    for name, options in forgers.items():
        with pytest.raises(fedbench.InputError, match="send none"):
            attacked(name, options, **study)
    runs = (sweep(**study), attacked("backdoor", **study))
    clean, spoiled = (results.weights(results.runs.run_id[0], HONEST[0]) for results in runs)
    assert largest_gap(clean, spoiled) > 1e-4


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"forges": lambda self, coalition: 0}, "forge"),
        ({"forge": lambda self: 0}, "arguments"),
        ({"goal": lambda self, labels, setting: labels}, "changes no training"),
        ({"poison": lambda self, labels, rng, setting: None}, "returns nothing"),
        ({"poison": lambda self, labels, rng, setting: labels + 3}, "result of poison"),
        ({"poison": lambda self, labels, rng, setting: (labels, labels > 0)}, "trigger"),
    ],
)
def test_an_attack_that_would_do_nothing_is_refused(attacked, monkeypatch, hooks, message):
    forbid_training(monkeypatch)
    fedbench.attack("faulty")(type("Faulty", (fedbench.Attack,), hooks))
    with pytest.raises(fedbench.InputError, match=message):
        attacked("faulty")


def test_the_manuals_attacks_run(attacked, spec, cli):
    Path("mine.py").write_text(plug_in_example("inner-product", "one-class-flip"))
    plugins = [*spec()["plugins"], "mine.py"]
    assert attacked("inner-product", plugins=plugins).runs.status[0] == "done"
    success = attacked("one-class-flip", plugins=plugins).curves.attack_success
    assert pd.Series(success).between(0, 1).all()
    assert "little-is-enough" in cli("list").stdout
