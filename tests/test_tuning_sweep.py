"""A sweep that tunes: what it searches, how it spends its budget, and how it resumes."""

import math
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, contents, forbid_training, make_arrays, wait_for
from isolation import run_isolated
from optuna_studies import records, states
from pydantic import Field

import fedbench
from fedbench.experiments.tuning.objective import Objective, TrialResult
from fedbench.store.folders import RunFolder

ONE_ROUND = {"rounds": 1}
NO_RECIPE = {"train": {"lr": None, "weight_decay": None}}


def trials_of(out="out"):
    return pd.read_csv(f"{out}/tuning/trials.csv")


def recipes(out="out"):
    return [record["settings"]["train"] for record in records(out)]


def test_it_trains_what_the_two_commands_train_and_shares_their_studies(sweep, tune, monkeypatch):
    changes = {"algorithms": ["fedavg", "fedprox"], "train": {"lr": 1e-3, "rounds": 2}}
    results = sweep("out", tune={"trials": 3}, **changes)
    best = trials_of().query("is_best")
    assert [recipe["lr"] for recipe in recipes()] == list(best["train.lr"]) != [1e-3] * 2
    assert list(results.runs.tuning_trials) == [3, 3]

    forbid_training(monkeypatch)
    assert_same(sweep("out", tune={"trials": 3}, **changes), results)
    assert_same(fedbench.sweep(tune(3, **changes), "out", workers=0), results)


def test_other_settings_or_training_images_are_tuned_anew(sweep):
    sweep("out", tune={"trials": 2}, train=ONE_ROUND)
    sweep("out", tune={"trials": 2}, train=ONE_ROUND | {"momentum": 0})
    np.savez("data.npz", **make_arrays(seed=1))
    sweep("out", tune={"trials": 2}, train=ONE_ROUND)
    assert states() == ["COMPLETE"] * 6


def test_test_labels_change_no_tuned_value(sweep):
    changes = {"algorithms": ["finetune"], "train": {"lr": 1e-3, "rounds": 1}}
    first = sweep("first", tune={"trials": 3}, **changes)
    # With so rare a class, the sweep itself is ranked by another metric.
    np.savez("data.npz", **make_arrays() | {"y_test": np.array([0] * 28 + [1, 2])})
    second = sweep("second", tune={"trials": 3}, **changes)
    pd.testing.assert_frame_equal(trials_of("first"), trials_of("second"), check_exact=True)
    assert recipes("first") == recipes("second")
    assert first.runs.accuracy[0] != second.runs.accuracy[0]


def films(flipped=()):
    """Return 120 images, of which every third is ill. The `flipped` ones get the other label."""
    rng = np.random.default_rng(0)
    labels = (np.arange(120) % 3 == 0).astype(int)
    images = rng.integers(0, 200, (120, 6, 6, 3)) + 20 * labels[:, None, None, None]
    labels[list(flipped)] ^= 1
    return images.astype(np.uint8), labels, np.arange(120) // 60


@pytest.mark.parametrize("folds", [None, 2])
def test_test_labels_choose_no_value_round_or_threshold(sweep, monkeypatch, folds):
    # The even rows are tested, in fold 0. Stratified folds would move with the labels.
    monkeypatch.setattr("fedbench.data.subsets.draw_folds", lambda *_: np.arange(120) % 2)
    chosen = []
    aurocs = []
    for out, flipped in (("first", ()), ("second", range(0, 60, 2))):
        x, y, clients = films(flipped)
        if folds:
            np.savez("data.npz", x_train=x, y_train=y, client_train=clients)
        else:
            train = {"x_train": x[1::2], "y_train": y[1::2], "client_train": clients[1::2]}
            np.savez("data.npz", **train, x_test=x[::2], y_test=y[::2])
        runs = sweep(
            out,
            datasets=[{"name": "npz", "path": "data.npz", "positive": "1", "folds": folds}],
            algorithms=["fedprox", {"like": "fedprox", "label": "no pull", "mu": 0}],
            metric="sensitivity@0.8",
            train={"lr": 1e-4, "final_model": "best-validation"},
            tune={"trials": 3},
        ).runs
        lrs = {record["run_id"]: record["settings"]["train"]["lr"] for record in records(out)}
        runs = runs.assign(lr=runs.run_id.map(lrs), fold=runs.fold.fillna(0))
        assert list(runs.groupby("fold").lr.nunique()) == [1] * (folds or 1)
        tested = runs[runs.fold == 0].reset_index()
        trials = trials_of(out)
        trials = trials[~trials.study.str.endswith("fold 1")]
        chosen.append((tested[["lr", "chosen_round", "threshold"]], trials))
        aurocs.append(tested.auroc[0])
    for before, after in zip(*chosen, strict=True):
        pd.testing.assert_frame_equal(before, after, check_exact=True)
    values, trials = chosen[0]
    assert values.notna().all(axis=None)
    assert set(values.lr) == set(trials.query("is_best")["train.lr"])
    assert aurocs[0] != aurocs[1]
    if folds:  # The other fold trains on the changed labels.
        assert not trials_of("first").equals(trials_of("second"))


def test_test_labels_do_not_choose_the_class_that_is_tuned_for(sweep):
    x, y, _ = films()
    np.savez("data.npz", x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=1 - y[30:])
    with pytest.raises(fedbench.InputError, match="set positive"):
        sweep(metric="average_precision", tune={"trials": 2})


def test_validation_images_that_give_no_score_are_refused(sweep, monkeypatch):
    x, y, _ = films()
    well = 90 + np.flatnonzero(y[90:] == 0)
    splits = {"x_train": x[:60], "y_train": y[:60], "x_test": x[60:90], "y_test": y[60:90]}
    np.savez("data.npz", **splits, x_val=x[well], y_val=y[well])
    forbid_training(monkeypatch)
    with pytest.raises(fedbench.InputError, match="lack a class"):
        sweep(metric="auroc", tune={"trials": 2})


@pytest.mark.parametrize("metric", ["accuracy", "auroc"])
def test_one_predicted_class_is_no_fault_under_a_metric_without_a_threshold(
    tune, notices, monkeypatch, metric
):
    one_class = TrialResult(1, 0.9, 0.9, None, 0, diverged=False, predicts_one_class=True)
    monkeypatch.setattr(Objective, "result", lambda *_: one_class)
    tune(1, metric=metric, train=ONE_ROUND)
    assert ("one class" in notices.text) == (metric == "accuracy")


def test_the_dry_run_and_the_callback_tell_folds_apart(spec_file, cli):
    x, y, clients = films()
    file = spec_file(datasets=[{"name": "npz", "path": "films.npz", "folds": 2}], train=ONE_ROUND)
    np.savez("films.npz", x_train=x, y_train=y, client_train=clients)
    rows = []
    fedbench.sweep(file, "out", workers=0, callback=rows.append)
    assert [row["fold"] for row in rows] == [0, 1]
    assert "0, fold 1" in cli("sweep", file, "--out=out", "--dry-run").stdout


def test_a_trial_is_scored_at_the_round_that_it_chooses(sweep, capsys):
    # With random labels, more rounds only overfit.
    labels = np.random.default_rng(0).permutation(make_arrays()["y_train"])
    np.savez("data.npz", **make_arrays() | {"y_train": labels})
    train = {"lr": 0.5, "rounds": 5, "final_model": "best-validation"}
    sweep("out", train=train, metric="loss", tune={"trials": 3})
    losses = {}
    for file in Path("out/tuning").glob("runs/*/run.json"):
        state = RunFolder(file.parent).state()
        losses[state.curve["loss"][state.chosen_round - 1]] = state.chosen_round
    assert min(losses.values()) < 5
    assert sorted(trials_of().loss) == pytest.approx(sorted(losses), 1e-4)
    printed = re.findall(r"trial \d .* after round (\d)", capsys.readouterr().out)
    assert sorted(map(int, printed)) == sorted(losses.values())


def test_an_entry_whose_trials_all_crash_stops_the_sweep(sweep):
    algorithms = ["fedavg", {"name": "dial", "most": 0, "label": "broken"}]
    with pytest.raises(fedbench.InputError, match="broken crashed"):
        sweep("out", algorithms=algorithms, train=ONE_ROUND, tune={"trials": 1})
    assert (records(), states().count("COMPLETE")) == ([], 1)


def test_a_written_value_is_not_searched(cli, spec_file):
    file = spec_file(
        algorithms=[{"name": "yogi", "tau": 0.1}, "fedprox"],
        overrides=[{"when": {"algorithm": "fedprox"}, "train": {"lr": 0.02}}],
        train=ONE_ROUND | {"weight_decay": 0.003},
        tune={"trials": 2},
    )
    result = cli("sweep", file, "--out=out", "--workers=0", "--set=train.lr=0.001")
    assert result.exit_code == 0, result.stderr
    yogi, fedprox = records()
    assert yogi["tuning"]["keys"] == ["train.lr", "algorithm.server_lr"]
    assert fedprox["tuning"]["keys"] == ["algorithm.mu"]
    assert yogi["settings"]["algorithm"]["options"]["tau"] == 0.1
    assert [recipe["weight_decay"] for recipe in recipes()] == [0.003] * 2
    assert recipes()[1]["lr"] == 0.02
    (line,) = [line for line in result.stdout.splitlines() if line.startswith("Tuning searches")]
    assert all(value in line.partition("Fixed")[2] for value in ("tau=0.1", "lr=0.02"))


def test_a_dry_run_counts_the_trials_that_are_left_and_writes_nothing(cli, spec_file, tune):
    changes = {"algorithms": ["fedavg", "finetune"], "train": ONE_ROUND}
    file = spec_file(tune={"trials": 3}, **changes)
    assert "To train 9 trials and 2 runs" in cli("sweep", file, "--out=out", "--dry-run").stdout
    assert not Path("out").exists()
    tune(1, **changes)
    before = contents("out")
    # The last study depends on the best recipe, so its stored trial may be of no use.
    assert "To train 7 trials and 2 runs" in cli("sweep", file, "--out=out", "--dry-run").stdout
    assert contents("out") == before


def test_shards_divide_the_runs_once_the_trials_have_ended(spec):
    study = spec(tune={"trials": 2}, seeds=[0, 1], train=ONE_ROUND)
    with pytest.raises(fedbench.InputError) as refusal:
        fedbench.sweep(study, "out", workers=0, shard="1/2")
    assert refusal.value.key == ("shard",)
    fedbench.tune(study, out="out", workers=0)
    assert list(fedbench.sweep(study, "out", workers=0, shard="2/2").runs.tuning_trials) == [2]


@pytest.mark.parametrize("seed", [1000, 1001])
def test_no_trial_is_repeated_and_a_small_space_ends(sweep, seed):
    choices = [0.001, 0.003, 0.01, 0.05]
    searched = {"lr": {"choices": choices}, "batch_size": {"low": 4, "high": 8, "step": 4}}
    ranges = {"train": searched | {"weight_decay": None}}
    sweep("out", train=ONE_ROUND, tune={"trials": 20, "seed": seed, "ranges": ranges})
    tried = sorted(zip(trials_of()["train.lr"], trials_of()["train.batch_size"], strict=True))
    assert tried == [(lr, batch_size) for lr in choices for batch_size in (4, 8)]
    (record,) = records()
    assert (record["tuning"]["trials"], record["tuning"]["is_exhausted"]) == (8, True)


@pytest.mark.parametrize(
    ("ranges", "most"),
    [({}, math.inf), ({}, 1.5), ({"gain": {"low": 0.01, "high": 1, "log": True}}, math.inf)],
    ids=["default", "bounded", "written"],
)
def test_only_a_default_range_widens_and_never_past_its_bounds(tune, monkeypatch, ranges, most):
    @fedbench.algorithm("eager")
    class Eager(fedbench.Algorithm):
        gain: Annotated[float, Field(le=most), fedbench.Range(0.01, 1, log=True)] = 0.9

    def more_gain_is_better(_, run):
        gain = run.record.settings.algorithm.options["gain"]
        return TrialResult(1, gain / (1 + gain), 1, None, 0, diverged=False)

    monkeypatch.setattr(Objective, "result", more_gain_is_better)
    rules = NO_RECIPE | {"algorithm": ranges}
    tuned = tune(12, algorithms=["eager"], train=ONE_ROUND, tune={"ranges": rules})
    gains = tuned.trials["algorithm.gain"]
    assert (tuned.crashes, gains.nunique()) == (0, 12)
    assert (gains.max() > 1) == (not ranges)
    assert gains.max() <= most


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_an_option_of_the_clients_own_models_is_tuned_on_their_scores(sweep, metric):
    ranges = {"algorithm": {"lr_scale": {"choices": [1e-9, 1e-8, 1]}}}
    finetune = {"name": "finetune", "lr_scale": 1e-9, "epochs": 5}
    sweep(
        "out",
        algorithms=["fedavg", finetune],
        metric=metric,
        train=ONE_ROUND,
        tune={"trials": 3, "ranges": ranges},
    )
    fedavg, finetuned = records()
    assert finetuned["settings"]["algorithm"]["options"]["lr_scale"] == 1
    assert finetuned["tuning"]["per_client_metric"] == f"client_{metric}"
    # Their shared models are the same, so an equal budget must give them the same recipe.
    assert finetuned["settings"]["train"] == fedavg["settings"]["train"]


@pytest.mark.parametrize("mode", ["full", "cheap"])
@pytest.mark.parametrize("metric", ["accuracy", "client_accuracy"])
def test_training_alone_is_tuned_for_the_clients_own_data(sweep, monkeypatch, mode, metric):
    def only_its_own_score_wants_the_high_rate(objective, run):
        is_alone = run.record.settings.algorithm.name == "local"
        wanted = 0.3 if is_alone and objective.score_name == "client_accuracy" else 0.1
        return TrialResult(1, float(run.record.settings.train.lr == wanted), 1, None, 0, False)

    monkeypatch.setattr(Objective, "result", only_its_own_score_wants_the_high_rate)
    ranges = {"train": {"lr": {"choices": [0.1, 0.3]}, "weight_decay": None}}
    sweep(
        "out",
        algorithms=["fedavg", "local"],
        metric=metric,
        train=ONE_ROUND | {"lr": 0.1},
        tune={"trials": 2, "mode": mode, "ranges": ranges},
    )
    assert [record["settings"]["train"]["lr"] for record in records()] == [0.1, 0.3]


@pytest.mark.slow
def test_a_sweep_that_is_killed_ends_as_one_left_alone(spec_file):
    file = spec_file(algorithms=["dial", "finetune"], train={"rounds": 2}, tune={"trials": 7})
    alone = fedbench.sweep(file, "alone", workers=0)
    log = Path("rounds.log")
    log.write_text("")
    # The dial logs 14 rounds of trials, and then 2 of its run.
    for workers, rounds in ((2, 3), (0, 11)):
        command = ["-m", "fedbench", "sweep", file, "--out=out", f"--workers={workers}"]
        with subprocess.Popen([sys.executable, *command], start_new_session=True) as process:
            try:
                wait_for(lambda rounds=rounds: len(log.read_text().splitlines()) >= rounds)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert not Path("out/leaderboard.md").exists()
    assert_same(fedbench.sweep(file, "out", workers=2), alone)
    pd.testing.assert_frame_equal(trials_of(), trials_of("alone"), check_exact=True)


@pytest.mark.cluster
def test_a_cluster_tunes_and_trains_as_one_machine_does(spec_file):
    file = spec_file(algorithms=["finetune"], train=ONE_ROUND, tune={"trials": 2})
    command = [sys.executable, "-m", "fedbench", "sweep", file, "--ray=local", "--out=out"]
    done = run_isolated(*command, prepares_ray=False)
    assert done.returncode == 0, done.stderr
    assert_same(fedbench.load("out"), fedbench.sweep(file, "alone", workers=0))
    pd.testing.assert_frame_equal(trials_of(), trials_of("alone"), check_exact=True)
