"""Kills, damage, a full disk and rival sweeps lose no finished round and change no bit."""

import errno
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import EVERYTHING_RANDOM, assert_identical, make_arrays, run_python
from method_oracles import METHODS, entry
from part_oracles import ENTRIES, NEEDS_LORA, with_lora

import fedbench
from fedbench.engine.federation import Federation
from fedbench.store import checkpoint
from fedbench.store.folders import RunFolder
from fedbench.store.records import RunState

ALGORITHMS = ["fedavg", "fedprox", "share", "yogi", "fedbn", "central", "control-variates"]
STATEFUL = EVERYTHING_RANDOM | {"algorithms": ["fedbn"]}


@pytest.mark.kills
def test_kills_change_no_bit_of_any_algorithm(spec_file):
    """Each try sweeps one algorithm. So every one is killed, and no try plans them all."""
    train = EVERYTHING_RANDOM["train"] | {"rounds": 7, "clients_per_round": 5, "lr": 0.01}
    datasets = [{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "clients": 7}}]
    parts = []
    for name in METHODS:
        part = spec_file(datasets=datasets, algorithms=[entry(name)], train=train)
        parts.append(Path(part).rename(f"{name}.yaml"))
    whole = spec_file(datasets=datasets, algorithms=list(map(entry, METHODS)), train=train)
    done = run_python(Path(__file__).with_name("killer.py"), whole, "out", 50, *parts)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split().count("killed") > 40
    killed, undisturbed = fedbench.load("out"), fedbench.load("undisturbed")
    assert_same(killed, undisturbed)
    pd.testing.assert_frame_equal(killed.diagnostics, undisturbed.diagnostics, check_exact=True)


@pytest.mark.kills
def test_kills_change_no_bit_with_several_or_smaller_models(spec_file):
    train = EVERYTHING_RANDOM["train"] | {"rounds": 6, "clients_per_round": 5, "lr": 0.01}
    spec = spec_file(
        datasets=[{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "clients": 7}}],
        algorithms=[*ENTRIES, "heterofl+fedbuff"],
        overrides=with_lora(NEEDS_LORA),
        train=train | {"labelled": 0.8},
    )
    done = run_python(Path(__file__).with_name("killer.py"), spec, "out", 15)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split().count("killed") > 10
    assert_same(fedbench.load("out"), fedbench.load("undisturbed"))


@pytest.mark.kills
def test_kills_change_no_bit_with_visits_in_flight_or_lost(spec_file):
    train = EVERYTHING_RANDOM["train"] | {"rounds": 8, "clients_per_round": 4, "lr": 0.01}
    spec = spec_file(
        datasets=[{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "clients": 7}}],
        algorithms=["fedbuff+topk", "fedasync", "fedbn"],
        scenarios=[{"speed": 1e-5, "speed_spread": 10, "dropout": 0.3, "availability": 0.8}],
        train=train,
    )
    done = run_python(Path(__file__).with_name("killer.py"), spec, "out", 15)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split().count("killed") > 10
    assert_same(fedbench.load("out"), fedbench.load("undisturbed"))


def assert_same(first, second):
    assert set(first.runs.status) == {"done"}
    pd.testing.assert_frame_equal(first.curves, second.curves, check_exact=True)
    for run_id in first.runs.run_id:
        for client in range(3):
            assert_identical(first.weights(run_id, client), second.weights(run_id, client))


@pytest.mark.kills
def test_fifty_kills_change_no_bit(spec_file):
    train = EVERYTHING_RANDOM["train"] | {"rounds": 16, "schedule": "constant", "lr": 0.01}
    spec = spec_file(**EVERYTHING_RANDOM | {"algorithms": ALGORITHMS, "train": train})
    done = run_python(Path(__file__).with_name("killer.py"), spec, "out", 50)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split().count("killed") == 50
    assert "damaged" not in done.stderr
    assert_same(fedbench.load("out"), fedbench.load("undisturbed"))
    left = {file.name for file in Path("out").rglob("*") if file.is_file()}
    assert left == {file.name for file in Path("undisturbed").rglob("*") if file.is_file()}


@pytest.fixture
def rounds(monkeypatch):
    """Those that were trained. A sweep stops once, before round 4."""
    trained, run_round = [], Federation.run_round

    def record(federation, executor):
        if trained == [1, 2, 3]:
            trained.append("stop")
            raise KeyboardInterrupt
        trained.append(federation.round_index + 1)
        return run_round(federation, executor)

    monkeypatch.setattr(Federation, "run_round", record)
    return trained


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-2] ^= 1
    file.write_bytes(content)


def latest(pattern):
    return max(Path("out").glob(f"runs/*/{pattern}"), key=lambda file: file.name.split("-")[-2:])


@pytest.mark.parametrize("spoil", [flip_a_bit, Path.unlink, lambda file: os.truncate(file, 20)])
@pytest.mark.parametrize("kind", ["server", "client", "round"])
def test_a_damaged_checkpoint_costs_one_round(sweep, rounds, spoil, kind):
    with pytest.raises(KeyboardInterrupt):
        sweep("out", **STATEFUL)
    spoil(latest(f"checkpoint/{kind}-*"))
    with pytest.warns(UserWarning, match="round 3 .*damaged"):
        resumed = sweep("out", **STATEFUL)
    assert rounds == [1, 2, 3, "stop", 3, 4]
    assert_same(resumed, sweep(**STATEFUL))


@pytest.mark.parametrize("pattern", ["fedbench.json", "runs/*/run.json", "runs/*/state.json"])
def test_a_damaged_record_costs_nothing_and_nor_does_a_move(sweep, rounds, pattern):
    with pytest.raises(KeyboardInterrupt):
        sweep("out", **STATEFUL)
    os.truncate(next(Path("out").glob(pattern)), 9)
    notices = (
        partial(pytest.raises, fedbench.InputError) if pattern == "fedbench.json" else pytest.warns
    )
    with notices(match="damaged"):
        fedbench.load("out")
    resumed = sweep(shutil.move("out", "moved"), **STATEFUL)
    assert rounds == [1, 2, 3, "stop", 4]
    assert_same(resumed, sweep(**STATEFUL))


@pytest.mark.parametrize(
    ("held_bytes", "most_spilled", "again"), [(0, 1, [2, 3]), (0, 0.1, []), (2**30, 0.1, [2, 3])]
)
def test_skipped_checkpoints_and_states_on_disk_change_no_bit(
    sweep, rounds, monkeypatch, held_bytes, most_spilled, again
):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "MAX_BYTES_HELD", held_bytes)
        patch.setattr(checkpoint, "MAX_SPILLED", most_spilled)
        patch.setattr(checkpoint, "NEGLIGIBLE_BYTES", 0)
        patch.setattr(checkpoint, "MAX_SHARE_OF_TIME", 1e-9)  # so only the first is ever due
        with pytest.raises(KeyboardInterrupt):
            sweep("out", **STATEFUL)
        resumed = sweep("out", **STATEFUL)
    assert rounds == [1, 2, 3, "stop", *again, 4]
    assert_same(resumed, sweep(**STATEFUL))


def test_a_full_disk_stops_the_sweep_and_says_so(cli, spec_file, sweep, monkeypatch):
    whole, writes = sweep(**STATEFUL), []
    fsync = os.fsync

    def fsync_until_full(descriptor):
        writes.append(descriptor)
        if len(writes) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    command, kept = ("sweep", spec_file(**STATEFUL), "--out", "out", "--workers", "0"), []
    # A flushed file takes two calls. Each try writes the record and the list of examples first.
    # A round's checkpoint takes five, and the last round writes its predictions before that.
    for room in (0, 8, 9, 9, 9, 11, 3):
        writes.clear()
        result = cli(*command)
        assert result.exit_code == 1
        assert result.stderr.startswith("error: No space left on device")
        if room:
            kept.append(fedbench.load("out").runs.rounds_done[0])
    assert kept == [0, 1, 2, 3, 4, 4]
    monkeypatch.setattr(os, "fsync", fsync)
    assert_same(sweep("out", **STATEFUL), whole)


@pytest.mark.slow
def test_a_worker_that_cannot_write_stops_the_sweep(spec_file, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut bytecode files short.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))"
    spec = spec_file(architectures=[{"name": "vit", "size": "nano"}])
    done = run_python("-c", f"{limit}; from fedbench.cli import app; app()", "sweep", spec)
    assert done.returncode == 1
    assert done.stderr.startswith("error: File too large")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_two_sweeps_at_once_train_each_round_once(spec_file):
    Path("tally.py").write_text(
        "import os, time, fedbench\n"
        "@fedbench.algorithm('tally')\n"
        "class Tally(fedbench.Algorithm):\n"
        "    tag: int\n"
        "    def update_server(self, server):\n"
        "        print(os.getpid(), self.tag, server.round, file=open('tally', 'a'), flush=True)\n"
        "        for _ in range(20_000):  # until the other sweep is training too\n"
        "            if len({line.split()[0] for line in open('tally')}) == 2:\n"
        "                return\n"
        "            time.sleep(0.01)\n"
        "        os._exit(3)\n"
    )
    base = spec_file(algorithms=[{"name": "tally", "grid": {"tag": list(range(8))}}])
    plugins = f"plugins=[tally.py, {Path(__file__).parent / 'plugins/nets.py'}]"
    command = [sys.executable, "-m", "fedbench", "sweep", base, "--set", plugins, "--out", "out"]
    sweeps = [subprocess.Popen([*command, "--workers", "0"]) for _ in range(2)]
    assert [each.wait(timeout=300) for each in sweeps] == [0, 0]
    trained = sorted(line.split()[1:] for line in Path("tally").read_text().splitlines())
    assert trained == [[str(tag), str(number)] for tag in range(8) for number in (1, 2, 3)]


@pytest.mark.parametrize("key", ["x_train", "y_test", "client_train", "weights"])
def test_a_cell_never_mixes_old_inputs_with_new(sweep, start, key):
    net = [{"name": "net", "pretrained": "start.pt"}]
    old = sweep("out", architectures=net, seeds=[0, 1]).runs
    arrays = make_arrays()
    if key == "weights":
        torch.save({name: each + 1 for name, each in start.state_dict().items()}, "start.pt")
    else:
        arrays[key].flat[0] = (arrays[key].flat[0] + 1) % 3
    np.savez("data.npz", **arrays)
    new = sweep("out", architectures=net, seeds=[0]).runs
    cells = pd.read_csv("out/leaderboard.csv", dtype={"settings_id": str}).set_index("settings_id")
    assert new.run_id[0] not in set(old.run_id)
    assert cells.seeds[new.settings_id[0]] == 1


def test_restored_tensors_are_aligned_as_new_ones_are():
    """Some CPUs add in another order if they are not, and a resumed run then has other bits."""
    folder = RunFolder(Path("run"))
    folder.path.mkdir()
    store = checkpoint.Checkpoint(folder, clients=1)
    state = store.resume(RunState())
    state.rounds_done = 1
    store.commit({name: torch.ones(3) for name in "abc"}, state)
    reopened = checkpoint.Checkpoint(folder, clients=1)
    reopened.resume(state)
    assert [tensor.data_ptr() % 64 for tensor in reopened.server_state().values()] == [0, 0, 0]
