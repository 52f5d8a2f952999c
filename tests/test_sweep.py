"""The store, resume, worker processes and the command's exit codes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import (
    EVERYTHING_RANDOM,
    assert_identical,
    forbid_training,
    only_weights,
    run_python,
    wait_for,
)

import fedbench
from fedbench.engine.federation import Federation
from fedbench.store.folders import OutputFolder, RunFolder


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_results_have_the_contracts_columns(sweep):
    results = sweep(
        out="out", algorithms=["FedAVG", {"name": "FedYogi", "label": "Y"}], seeds=[0, 1]
    )
    contract = "run_id dataset partition architecture algorithm seed status accuracy"
    contract += " rounds_to_target parameters tms bytes_up bytes_down"
    assert list(results.runs.columns[:13]) == contract.split()
    assert results.runs[["dataset", "partition", "algorithm", "seed"]].to_numpy().tolist() == [
        ["npz", "natural", algorithm, seed] for algorithm in ("fedavg", "yogi") for seed in (0, 1)
    ]
    last = results.curves[results.curves["round"] == 3]
    assert list(last.accuracy) == list(results.runs.accuracy)
    pd.testing.assert_frame_equal(fedbench.load("out").runs, results.runs)


def test_only_what_is_missing_is_trained(sweep, monkeypatch):
    first = sweep(out="out")
    more = sweep(out="out", algorithms=["fedavg", "yogi"])
    assert more.runs.seconds[0] == first.runs.seconds[0]
    forbid_training(monkeypatch)
    shutil.move("out", "moved")
    again = sweep(out="moved", algorithms=[{"name": "yogi", "label": "new"}], target=0.01)
    assert again.runs.iloc[0][["algorithm_label", "rounds_to_target"]].tolist() == ["new", 1]


def test_a_finished_run_keeps_only_json_and_safetensors(sweep):
    run_id = sweep(out="out", algorithms=["fedbn"]).runs.run_id[0]
    files = [path for path in Path("out").rglob("*") if path.is_file() and not path.match(".*lock")]
    assert sorted(path.relative_to("out").as_posix() for path in files) == [
        ".fedbench-sweep.json",
        f"examples/{next(Path('out/examples').iterdir()).stem}.json",
        "fedbench.json",
        "leaderboard.csv",
        "leaderboard.md",
        f"runs/{run_id}/diagnostics.safetensors",
        f"runs/{run_id}/local-weights.safetensors",
        f"runs/{run_id}/predictions.safetensors",
        f"runs/{run_id}/run.json",
        f"runs/{run_id}/samples/{next(Path('out').glob('runs/*/samples/*')).stem}.safetensors",
        f"runs/{run_id}/state.json",
        f"runs/{run_id}/weights.safetensors",
        f"seen/{next(Path('out/seen').iterdir()).stem}.safetensors",
    ]
    assert not any(str(Path.cwd()).encode() in path.read_bytes() for path in files)
    state = json.loads(Path("out/runs", run_id, "state.json").read_text())
    assert state["environments"][0]["torch"].startswith(torch.__version__.partition("+")[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("algorithm", "precision"),
    [
        *((name, "fp32") for name in ("fedavg", "fedprox", "share", "yogi", "fedbn", "central")),
        ("control-variates", "fp16"),
    ],
)
def test_a_run_stopped_at_every_commit_ends_the_same(
    sweep, monkeypatch, algorithm, precision, device
):
    """Each stop comes when a round's tensors are on disk and its state.json is not."""
    train = EVERYTHING_RANDOM["train"] | {
        "precision": precision,
        "schedule": "constant",
        "lr": 0.01,
    }
    changes = EVERYTHING_RANDOM | {"algorithms": [algorithm], "train": train, "device": device}
    if device == "cuda":  # adaptive pooling's backward pass is not deterministic there
        changes["architectures"] = [{"name": "vit", "size": "nano", "drop_path": 0.3}]
    whole = sweep(**changes)
    commit, stops = RunFolder.commit, {(1, "running"), (3, "running"), (4, "done")}

    def commit_or_stop(folder, state, **options):
        if (moment := (state.rounds_done, state.status)) in stops:
            stops.remove(moment)
            raise KeyboardInterrupt
        commit(folder, state, **options)

    monkeypatch.setattr(RunFolder, "commit", commit_or_stop)
    for rounds_kept in (0, 2, 4):
        with pytest.raises(KeyboardInterrupt):
            sweep(out="out", **changes)
        stopped = fedbench.load("out").runs.iloc[0]
        assert (stopped.status, stopped.rounds_done) == ("running", rounds_kept)
        assert pd.isna(stopped.accuracy)
    resumed = sweep(out="out", **changes)
    assert_identical(only_weights(resumed), only_weights(whole))
    pd.testing.assert_frame_equal(resumed.curves, whole.curves, check_exact=True)


@pytest.mark.slow
def test_workers_change_no_bit(sweep):
    changes = EVERYTHING_RANDOM | {"algorithms": ["fedbn", "yogi"], "seeds": [0, 1]}
    here, there = sweep(**changes), sweep(workers=2, **changes)
    pd.testing.assert_frame_equal(here.curves, there.curves, check_exact=True)
    for run_id in here.runs.run_id:
        assert_identical(here.weights(run_id), there.weights(run_id))


@pytest.mark.slow
def test_a_crash_is_marked_and_the_sweep_goes_on(cli, spec_file):
    fragile = {"name": "fragile", "grid": {"how": ["exit", "raise", "diverge"]}}
    result = cli(
        "sweep", spec_file(architectures=[fragile, "net"]), "--out", "out", "--workers", "2"
    )
    runs = fedbench.load("out").runs
    assert result.exit_code == 1
    assert list(runs.status) == ["failed", "failed", "diverged", "done"]
    assert "exit code 7" in runs.error[0]
    assert "nets.py" in Path("out/runs", runs.run_id[1], "error.txt").read_text()
    assert runs.accuracy.isna().tolist() == [True, True, True, False]
    assert f"{runs.run_id[1]}{os.sep}error.txt" in result.stderr


def test_divergence_is_a_result_and_is_not_tried_again(cli, spec_file, monkeypatch):
    command = ("sweep", spec_file(train={"lr": 1e30}), "--out", "out", "--workers", "0")
    assert cli(*command).exit_code == 0
    run = fedbench.load("out").runs.iloc[0]
    assert (run.status, run.rounds_to_target, run.tms) == ("diverged", float("inf"), float("inf"))
    forbid_training(monkeypatch)
    assert "nothing to train" in cli(*command).stdout


def test_a_crash_is_tried_again_from_its_last_round(sweep, monkeypatch):
    run_round, trained = Federation.run_round, []

    def fail_once(federation, executor):
        trained.append(federation.round_index + 1)
        if trained == [1, 2]:
            raise MemoryError
        return run_round(federation, executor)

    monkeypatch.setattr(Federation, "run_round", fail_once)
    assert sweep(out="out").runs.status[0] == "failed"
    assert sweep(out="out").runs.status[0] == "done"
    assert trained == [1, 2, 2, 3]
    assert not list(Path("out").rglob("error.txt"))


def hear_ctrl_c():
    """A shell has its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_goes_on(sweep, spec_file, monkeypatch, sent, code):
    gate = Path("gate").absolute()
    monkeypatch.setenv("TEST_GATE", str(gate))
    gate.touch()
    command = [sys.executable, "-m", "fedbench", "sweep", spec_file(algorithms=["slow"])]
    with subprocess.Popen(
        [*command, "--out", "out", "--device", "cpu"], preexec_fn=hear_ctrl_c
    ) as process:
        try:
            wait_for(gate.read_text)
            if sent != signal.SIGKILL:  # a terminal or a scheduler signals the workers too
                os.kill(int(gate.read_text()), sent)
            process.send_signal(sent)
            assert process.wait() == code
            wait_for(lambda: not is_alive(int(gate.read_text())))
        finally:
            gate.unlink()
    assert fedbench.load("out").runs.loc[0, ["status", "rounds_done"]].tolist() == ["running", 2]
    assert_identical(only_weights(sweep(out="out", algorithms=["slow"])), only_weights(sweep()))
    assert not list(Path("out").glob(".staging*"))


@pytest.mark.slow
def test_a_run_that_another_sweep_holds_is_left_until_last(sweep, spec_file):
    runs = sweep(out="out", seeds=[0, 1]).runs
    held, free = map(OutputFolder(Path("out")).run, runs.run_id)
    finished = held.state()
    for folder in (held, free):
        (folder.path / "state.json").unlink()
    command = [sys.executable, "-m", "fedbench", "sweep", spec_file(seeds=[0, 1]), "--out", "out"]
    with held.lock():
        process = subprocess.Popen([*command, "--workers", "1"])
        wait_for(lambda: free.state().is_final)
        assert held.state().rounds_done == 0
        held.commit(finished)
    assert process.wait() == 0
    assert held.state() == finished


def test_dry_run_lists_runs_and_writes_nothing(cli, sweep, spec_file):
    file = spec_file(algorithms=["fedavg", "yogi"])
    assert cli("sweep", file, "--out", "out", "--dry-run").stdout.count("to do") == 2
    assert not Path("out").exists()
    run_id = sweep(out="out").runs.run_id[0]
    *_, fedavg, yogi, _, _ = cli("sweep", file, "--out", "out", "--dry-run").stdout.splitlines()
    assert (fedavg.split()[0], fedavg.split()[-1], yogi.split()[-2:]) == (
        run_id,
        "done",
        ["to", "do"],
    )


def test_progress_is_plain_in_a_log_and_live_on_a_terminal(cli, spec_file, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    command = ("sweep", spec_file(algorithms=["fedavg", "yogi"]), "--workers", "0")
    log = cli(*command).stdout
    assert "\x1b" not in log
    assert "[2/2] net + yogi: accuracy" in log
    assert Path("runs", Path.cwd().name, "leaderboard.md").exists()
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    live = cli(*command, "--out", "live").stdout
    assert "━" in live
    assert "all runs" in live


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "cuda"], "no GPU"),
        (["--device", "gpu"], "unknown device"),
        (["--workers", "-1"], "workers:"),
        (["--set", "train.rounds"], "KEY=VALUE"),
        (["--set", "train.roundz=1"], "did you mean 'rounds'"),
        (["--set", "algorithms.4.mu=1"], "use 0 to 0"),
        (["--out", "data.npz"], "cannot write to data.npz"),
    ],
)
def test_wrong_flags_exit_2(cli, spec_file, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = cli("sweep", spec_file(), *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_misspelt_file_or_study_gets_the_nearest(cli, spec_file):
    spec_file()
    assert "did you mean 'spec.yaml'" in cli("sweep", "spec.yml").stderr
    assert "did you mean 'demo'" in cli("sweep", "dmeo").stderr


def test_client_state_that_cannot_fit_the_disk_is_refused(sweep, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=6000)  # nine states of 167 floats are 6,012 bytes
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(fedbench.InputError, match="optimizer_state to reset"):
        sweep()
    assert sweep(train={"optimizer_state": "reset"}).runs.status[0] == "done"


def test_a_store_of_a_later_format_is_left_alone(sweep):
    sweep(out="out")
    Path("out/fedbench.json").write_text(content := '{"format": 3}')
    for action in (lambda: fedbench.load("out"), lambda: sweep(out="out")):
        with pytest.raises(fedbench.InputError, match=r"fedbench\.json .*upgrade"):
            action()
    assert Path("out/fedbench.json").read_text() == content


@pytest.mark.parametrize("arguments", [["--help"], ["leaderboard", "out"]])
def test_reports_and_help_never_import_torch(sweep, arguments):
    sweep(out="out")
    done = run_python("-X", "importtime", "-m", "fedbench", *arguments, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported
