"""The virtual clock, clients that do not arrive, and asynchronous algorithms."""

import re
from pathlib import Path

import graph_stand_in
import numpy as np
import pytest
import torch
from helpers import (
    BASE,
    BATCH_NORM,
    CLIENT_SIZES,
    FROM_START,
    PLUGINS,
    SHARED,
    Spy,
    assert_identical,
    assert_same,
    forbid_training,
    largest_gap,
    only_weights,
    plug_in_example,
)
from method_oracles import METHODS, Plain, entry
from timed import ONLY_COMPUTE, SIZES, SPEEDS, curve, save_seven_clients, write_clients
from torch import nn

import fedbench
from fedbench.engine.federation import Federation
from fedbench.utils.hashing import seeded_rng

WHOLE = SHARED + BATCH_NORM
# `net` has 4 filters of 3x3x3 at 4x4 places, and then 16 x 3 weights. No image needs a gradient.
CONVOLUTION = 4 * 27 * 16
HEAD = 16 * 3
FORWARD = CONVOLUTION + HEAD
TRAINING = FORWARD + CONVOLUTION + 2 * HEAD


@pytest.fixture
def arrays(spec):
    return save_seven_clients()


def drops_out(chance, step, client, tries):
    return seeded_rng(0, "dropout", step, client, tries).random() < chance


# The clock.


def test_the_clock_equals_a_case_worked_by_hand(sweep):
    write_clients(speed=[1e-5, 1e-4, 1e-4], upload=[0.00708, 0.000708, 0.00708])
    scenario = {"clients": "clients.csv", "download": 0.0708, "latency": 0.25}
    assert (WHOLE, TRAINING, CLIENT_SIZES) == (708, 3600, (7, 19, 34))
    # Client 0 needs 0.5 + 0.08 + 2.52 + 0.8, and client 2 needs 0.5 + 0.08 + 1.224 + 0.8.
    slowest = 0.5 + 0.08 + 0.684 + 8
    results = sweep(scenarios=[scenario])
    assert curve(results, "simulated_seconds") == pytest.approx([slowest, 2 * slowest, 3 * slowest])
    assert_identical(only_weights(results), only_weights(sweep()))

    results = sweep(scenarios=[scenario | {"deadline": 4}])
    assert curve(results, "simulated_seconds") == [4, 8, 12]
    assert curve(results, "late_visits") == [1, 2, 3]
    assert curve(results, "bytes_down") == [3 * WHOLE, 6 * WHOLE, 9 * WHOLE]
    assert curve(results, "bytes_up") == [2 * WHOLE, 4 * WHOLE, 6 * WHOLE]

    # Clients 2 and 0 make step 1 at 3.9, leave again, and make step 2 at 7.8. Step 3 has the stale
    # client 1, which arrives at 9.264, and client 2, which arrives 2.604 after step 2.
    results = sweep(scenarios=[scenario], algorithms=[{"name": "fedbuff", "buffer": 2}])
    assert curve(results, "simulated_seconds")[:2] == pytest.approx([7.8, 10.404])
    assert curve(results, "staleness")[:2] == [0, 1]


@pytest.mark.parametrize(
    ("algorithm", "train", "macs"),
    [
        ("fedavg", {"local_epochs": 2, "micro_batch_size": 3}, 2 * TRAINING),
        ("fedsam", {}, 2 * TRAINING),
        ("ditto", {}, 2 * TRAINING),
        ("moon", {}, TRAINING + 2 * FORWARD),
        ("fedproto", {}, TRAINING + FORWARD),
        ("fedrep", {}, 10 * (FORWARD + HEAD) + TRAINING - HEAD),
        ("ccvr", {}, TRAINING + FORWARD),
    ],
)
def test_time_follows_the_passes_that_a_visit_makes(sweep, algorithm, train, macs):
    results = sweep(algorithms=[algorithm], scenarios=[ONLY_COMPUTE], train=train | {"rounds": 1})
    assert curve(results, "simulated_seconds") == pytest.approx([34 * macs])


def test_a_hook_that_calls_the_model_itself_pays_for_it(sweep):
    @fedbench.algorithm("peeking")
    class Peeking(fedbench.Algorithm):
        def compute_gradient(self, visit, batch):
            with torch.no_grad():
                visit.model(batch.images)
            batch.backward(batch.loss())

    results = sweep(algorithms=["peeking"], scenarios=[ONLY_COMPUTE], train={"rounds": 1})
    assert curve(results, "simulated_seconds") == pytest.approx([34 * (TRAINING + FORWARD)])


def test_the_gradients_of_a_depthwise_convolution_cost_two_forward_passes(sweep):
    @fedbench.architecture("depthwise")
    def depthwise(num_classes: int):
        layers = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 6, groups=8), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(8, num_classes))

    results = sweep(architectures=["depthwise"], scenarios=[ONLY_COMPUTE], train={"rounds": 1})
    macs = 2 * 3 * 8 * 36 + 3 * 8 * 36 + 3 * 8 * 3
    assert curve(results, "simulated_seconds") == pytest.approx([34 * macs])


@pytest.mark.parametrize("fast", ["none", "features", "batched"])
def test_a_frozen_backbone_pays_for_its_forward_pass_on_every_path(sweep, start, fast):
    architectures = [FROM_START[0] | {"trainable": "head"}]
    results = sweep(architectures=architectures, scenarios=[ONLY_COMPUTE], fast=fast)
    assert curve(results, "simulated_seconds")[0] == pytest.approx(34 * (FORWARD + HEAD))
    assert fast == "none" or fast in results.runs.fast_paths[0]


def test_time_follows_the_encoded_bytes(sweep):
    scenario = {"speed": 1e12, "upload": 8e-6, "download": 16e-6, "latency": 0}
    results = sweep(algorithms=[entry("topk")], scenarios=[scenario], train={"rounds": 1})
    payload = 17 * 5 + 2 + BATCH_NORM - 8 * 4
    assert curve(results, "simulated_seconds") == pytest.approx([WHOLE / 2 + payload])


def test_the_spread_is_the_fastest_over_the_slowest(sweep):
    scenario = ONLY_COMPUTE | {"speed_spread": 16}
    train = {"rounds": 12, "clients_per_round": 1, "local_steps": 1, "batch_size": 4}
    ends = curve(sweep(scenarios=[scenario], train=train), "simulated_seconds")
    visits = np.diff([0, *ends]) / (4 * TRAINING)
    assert set(visits.round(6)) == {0.25, 1, 4}


# Clients that do not arrive.


@pytest.mark.parametrize("deadline", [None, pytest.param(100, marks=pytest.mark.slow)])
def test_lost_visits_leave_no_trace_but_time_and_a_download(sweep, start, arrays, deadline):
    sent = []

    class Lossy(Plain):
        def select(self, rng):
            cohort = super().select(rng)
            for tries in range(100):
                arrived = [k for k in cohort if not drops_out(0.6, self.number, k, tries)]
                sent.append((cohort, arrived))
                if arrived:
                    return arrived
            raise AssertionError

    train = BASE | {"rounds": 8, "clients_per_round": 2}
    scenario = ONLY_COMPUTE | {"speed": 1e-6, "dropout": 0.6, "deadline": deadline}
    results = sweep(architectures=FROM_START, scenarios=[scenario], train=train)
    oracle = Lossy(start, arrays, entry("fedavg"), train)
    assert largest_gap(only_weights(results), oracle.server.state_dict()) < 1e-5
    assert len(sent) > 8  # Some round lost both its clients.
    arrivals = sum(len(arrived) for _, arrived in sent)
    assert curve(results, "bytes_up")[-1] == arrivals * WHOLE
    assert curve(results, "bytes_down")[-1] == 2 * len(sent) * WHOLE
    assert curve(results, "lost_visits")[-1] == 2 * len(sent) - arrivals
    seconds = 0
    for cohort, arrived in sent:
        longest = max(SIZES[k] for k in cohort) * TRAINING / 1000
        seconds += deadline if deadline and arrived != cohort else longest
    assert curve(results, "simulated_seconds")[-1] == pytest.approx(seconds)


@pytest.mark.parametrize("asynchrony", ["", "+fedbuff"])
def test_a_clients_state_counts_only_the_visits_that_arrive(sweep, arrays, asynchrony):
    replies = Spy()

    @fedbench.algorithm("counting")
    class Counting(fedbench.Algorithm):
        def extras(self):
            return {
                "kept": fedbench.Extra("client", size=1),
                "sent": fedbench.Extra("upload", size=1),
            }

        def finish_visit(self, visit):
            visit.extras["sent"] = visit.extras["kept"].add_(1)

        def aggregate(self, server, arrivals):
            arrived = list(arrivals)
            assert sum(reply.share for reply in arrived) == pytest.approx(1)
            assert len({reply.client for reply in arrived}) == server.cohort_size
            replies.extend((reply.client, int(reply.message["sent"])) for reply in arrived)

    scenario = {"clients": "clients.csv", "dropout": 0.4, "availability": 0.7, "deadline": 5}
    results = sweep(algorithms=["counting" + asynchrony], scenarios=[scenario], train={"rounds": 6})
    assert curve(results, "lost_visits")[-1] and curve(results, "late_visits")[-1]
    for client in range(7):
        counts = [count for sender, count in replies if sender == client]
        assert counts == list(range(1, len(counts) + 1))
    assert 4 not in dict(replies)  # It needs 6.3 seconds.


@pytest.mark.parametrize("algorithm", ["fedavg", "power-of-choice", "fedbuff"])
def test_an_absent_client_is_sent_nothing(sweep, algorithm):
    write_clients(availability=[0, 0.3, 0])
    scenario = ONLY_COMPUTE | {"clients": "clients.csv"}
    results = sweep(algorithms=[algorithm], scenarios=[scenario], train={"clients_per_round": 1})
    assert curve(results, "bytes_down") == [WHOLE, 2 * WHOLE, 3 * WHOLE]
    macs = TRAINING + FORWARD * (algorithm == "power-of-choice")
    assert curve(results, "simulated_seconds")[-1] == pytest.approx(3 * 19 * macs)


@pytest.mark.parametrize(("algorithm", "examples"), [("fedavg", 7), ("fedbuff", 19)])
def test_a_deadline_that_too_few_meet_is_refused(sweep, algorithm, examples):
    """FedBuff waits for two clients, so the second fastest decides."""
    seconds = examples * TRAINING
    study = {"algorithms": [algorithm], "train": {"rounds": 1}}
    if algorithm == "fedbuff":
        study["algorithms"] = [{"name": "fedbuff", "buffer": 2}]
    with pytest.raises(fedbench.InputError, match=re.escape(f"{seconds:.3g} s")):
        sweep(scenarios=[ONLY_COMPUTE | {"deadline": seconds - 1}], **study)
    assert curve(sweep(scenarios=[ONLY_COMPUTE | {"deadline": seconds + 1}], **study), "round")


@pytest.mark.parametrize("algorithm", ["ditto", "ditto+fedasync"])
def test_a_deadline_that_only_training_shows_to_be_hopeless_is_named(sweep, algorithm):
    run = sweep(algorithms=[algorithm], scenarios=[ONLY_COMPUTE | {"deadline": 1}]).runs.iloc[0]
    assert run.status == "failed"
    assert "deadline" in run.error and f"{2 * 7 * TRAINING:.3g} s" in run.error


def test_a_new_try_leaves_out_clients_that_always_drop_out(sweep):
    write_clients(dropout=[1, 0, 1])
    study = {"scenarios": [{"clients": "clients.csv"}], "train": {"clients_per_round": 1}}
    assert 0 < curve(sweep(**study), "lost_visits")[-1] <= 3
    write_clients(dropout=[1, 1, 1])
    with pytest.raises(fedbench.InputError, match="ever arrive"):
        sweep(**study)


@pytest.mark.slow
@pytest.mark.parametrize("arriving", [1, 2, 3])
def test_krum_takes_no_outlier_from_a_short_cohort(sweep, arrays, arriving):
    @fedbench.algorithm("outlier")
    class Outlier(fedbench.Algorithm):
        def adjust_update(self, visit, update):
            update.fill_(100 if visit.client == 0 and arriving == 3 else 1)

    write_clients(dropout=[0] * arriving + [1] * (7 - arriving))
    algorithms = [{"name": "krum+outlier", "faulty": 2}]
    scenarios = [{"clients": "clients.csv"}]
    results = sweep(algorithms=algorithms, scenarios=scenarios, train={"rounds": 1})
    assert only_weights(results)["6.bias"].tolist() == pytest.approx([1] * 3, abs=0.3)


# Asynchrony.


@pytest.mark.parametrize(
    ("scenario", "train"),
    [
        ("ideal", {"clients_per_round": 3}),
        pytest.param(
            {"speed": 1},
            {"clients_per_round": 3, "local_steps": 1, "batch_size": 4},
            marks=pytest.mark.slow,
        ),
        pytest.param({"speed_spread": 10}, {"clients_per_round": 7}, marks=pytest.mark.slow),
    ],
)
def test_fedbuff_with_a_full_buffer_is_fedavg(sweep, arrays, scenario, train):
    fedbuff = {"name": "fedbuff", "buffer": train["clients_per_round"]}
    expected = sweep(scenarios=[scenario], train=train)
    results = sweep(algorithms=[fedbuff], scenarios=[scenario], train=train)
    assert_identical(only_weights(results), only_weights(expected))
    assert curve(results, "staleness") == [0, 0, 0]
    for column in expected.curves.columns.drop(["run_id", "staleness"], errors="ignore"):
        np.testing.assert_array_equal(results.curves[column], expected.curves[column])


@pytest.mark.parametrize("name", ["fedbuff", pytest.param("fedasync", marks=pytest.mark.slow)])
def test_stragglers_and_drop_outs_match_the_oracle(sweep, start, arrays, name):
    class Timed(METHODS[name][0]):
        def seconds(self, k):
            return SIZES[k] * TRAINING / (SPEEDS[k] * 1e9)

        def lost(self, k, tries):
            return drops_out(0.3, self.number, k, tries)

    train = BASE | {"rounds": 4, "clients_per_round": 5, "warmup_rounds": 1}
    scenario = ONLY_COMPUTE | {"clients": "clients.csv", "dropout": 0.3}
    study = {"algorithms": [entry(name)], "scenarios": [scenario], "train": train}
    results = sweep(architectures=FROM_START, **study)
    oracle = Timed(start, arrays, entry(name), train)
    assert max(oracle.staleness) > 2
    assert largest_gap(only_weights(results), oracle.server.state_dict()) < 1e-5
    assert curve(results, "simulated_seconds") == pytest.approx(oracle.times)
    assert curve(results, "bytes_up")[-1] == 4 * 5 * WHOLE  # That is FedAvg's work.


STRAGGLERS = {
    "algorithms": ["fedbuff+scaffold", "fedasync+fedbn", "fedbuff+median", "topk"],
    "scenarios": [{"clients": "clients.csv", "dropout": 0.3, "availability": 0.8, "deadline": 5}],
    "train": {"clients_per_round": 5},
}


@pytest.mark.parametrize(
    "algorithm",
    [
        STRAGGLERS["algorithms"][0],
        *[pytest.param(name, marks=pytest.mark.slow) for name in STRAGGLERS["algorithms"][1:]],
    ],
)
def test_a_run_resumes_exactly_with_visits_in_flight(sweep, arrays, monkeypatch, algorithm):
    study = STRAGGLERS | {"algorithms": [algorithm]}
    run_round = Federation.run_round

    def stop_once(federation, executor):
        if federation.round_index == 1:
            monkeypatch.setattr(Federation, "run_round", run_round)
            raise KeyboardInterrupt
        return run_round(federation, executor)

    expected = sweep(**study)
    monkeypatch.setattr(Federation, "run_round", stop_once)
    with pytest.raises(KeyboardInterrupt):
        sweep("out", **study)
    assert_same(sweep("out", **study), expected)


@pytest.mark.slow
def test_batched_changes_only_the_last_bits(sweep, arrays):
    study = STRAGGLERS | {"algorithms": ["fedbuff+fedprox"]}
    in_turn = sweep(fast="none", **study)
    batched = sweep(fast="batched", **study)
    assert "batched" in batched.runs.fast_paths[0]
    assert curve(batched, "simulated_seconds") == curve(in_turn, "simulated_seconds")
    assert largest_gap(only_weights(batched), only_weights(in_turn)) < 1e-5


@pytest.mark.slow
def test_a_recorded_step_takes_the_time_of_an_eager_one(sweep, monkeypatch):
    monkeypatch.setattr("fedbench.engine.fast.graphs.capture", graph_stand_in.capture)
    results = sweep(algorithms=["fedsam"], scenarios=[ONLY_COMPUTE], fast="graph")
    assert "graph" in results.runs.fast_paths[0]
    assert curve(results, "simulated_seconds")[0] == pytest.approx(34 * 2 * TRAINING)


@pytest.mark.slow
def test_forks_change_no_bit(sweep, arrays):
    for algorithm in STRAGGLERS["algorithms"][::3]:  # A run that is alone gets both cores.
        study = STRAGGLERS | {"algorithms": [algorithm]}
        assert_same(sweep(workers=2, **study), sweep(**study))


@pytest.mark.slow
def test_the_best_round_of_an_asynchronous_run_is_its_model_at_that_round(sweep, arrays):
    train = {"rounds": 4, "schedule": "constant", "lr": 0.5, "final_model": "best-validation"}
    results = sweep(algorithms=["fedbuff+fedexp"], train=train)
    run = results.runs.iloc[0]
    assert run.loss == curve(results, "loss")[int(run.chosen_round) - 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["halving+median", "fresh-mix"])
def test_the_manuals_methods_train(sweep, arrays, name):
    Path("mine.py").write_text(plug_in_example("halving", "fresh-mix"))
    scenarios = [ONLY_COMPUTE | {"clients": "clients.csv"}]
    results = sweep(plugins=[*PLUGINS, "mine.py"], algorithms=[name], scenarios=scenarios)
    losses = curve(results, "loss")
    assert losses[-1] < losses[0]
    assert max(curve(results, "staleness")) > 0


@pytest.mark.parametrize(
    ("algorithm", "scenario", "word"),
    [
        ({"name": "fedbuff", "buffer": 6}, "ideal", "buffer"),
        ("fedbuff+fedasync", "ideal", "asynchrony"),
        ("fedbuff+power-of-choice", "ideal", "select"),
        ("fedbuff+feddyn", "ideal", "stale"),
        ("fedbuff+local", "ideal", "no weights"),
        ("fedbuff+krum", "ideal", "has 2"),
        ("fedbuff+dp-fedavg+fedbn", "ideal", "guarantee"),
        ("fedasync+median", "ideal", "aggregate"),
        ("fedasync+fedadam", "ideal", "rule of its own"),
        ("dp-fedavg+fedbn", {"dropout": 0.1}, "guarantee"),
        ("dp-fedavg+fedbn", {"deadline": 9}, "guarantee"),
    ],
)
def test_what_makes_no_sense_is_refused(sweep, arrays, monkeypatch, algorithm, scenario, word):
    forbid_training(monkeypatch)
    with pytest.raises(fedbench.InputError, match=word):
        sweep(algorithms=[algorithm], scenarios=[scenario], train={"clients_per_round": 5})
