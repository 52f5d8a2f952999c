"""`seeds: {min, max}` gives more seeds only to the entries that may still be best."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import NO_NORM, assert_same, forbid_training, wait_for

import fedbench

CLOSE = ["fedavg", {"name": "fedprox", "mu": 0}]
SLOW = {"name": "fedavgm", "server_lr": 0.1, "beta": 0}
STUDY = {
    "architectures": NO_NORM,
    "algorithms": [*CLOSE, SLOW],
    "seeds": {"min": 3, "max": 8},
    "metric": "loss",
    "train": {"rounds": 4},
}


def seeds_of(results):
    return results.runs.groupby("algorithm").seed.apply(sorted).to_dict()


@pytest.mark.slow
def test_only_entries_that_may_be_best_get_more_seeds(sweep, cli, monkeypatch):
    results = sweep("out", **STUDY)
    seeds = seeds_of(results)
    assert seeds["fedavg"] == seeds["fedprox"] == [*range(8)]
    assert len(seeds["fedavgm"]) < 8
    entries = json.loads(cli("leaderboard", "out", "--format", "json").stdout)["entries"]
    assert sorted(each["verdict"] for each in entries) == ["best", "undecided", "worse"]
    forbid_training(monkeypatch)
    assert seeds_of(sweep("out", **STUDY)) == seeds_of(results)


def test_it_stops_once_it_is_decided(sweep):
    results = sweep(**STUDY | {"algorithms": ["fedavg", SLOW]})
    assert max(results.runs.seed) < 7


@pytest.mark.slow
def test_a_sweep_that_is_killed_midway_ends_as_one_left_alone(spec_file):
    file = spec_file(**STUDY)
    alone = fedbench.sweep(file, "alone", workers=0)
    command = [sys.executable, "-m", "fedbench", "sweep", file, "--out", "killed", "--workers", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: len(list(Path("killed/runs").glob("*/weights.safetensors"))) > 10)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert sum(fedbench.load("killed").runs.status == "done") < len(alone.runs)
    assert_same(fedbench.sweep(file, "killed", workers=0), alone)
    assert Path("killed/leaderboard.md").read_text() == Path("alone/leaderboard.md").read_text()


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ({"min": 1, "max": 5}, "min"),
        ({"min": 5, "max": 3}, "at least min"),
        ({"min": 3}, "max"),
        ({"min": 3, "max": 1000}, "100"),
    ],
)
def test_bad_limits_are_refused(sweep, seeds, message):
    with pytest.raises(fedbench.InputError, match=f"seeds.*{message}"):
        sweep(seeds=seeds)


def test_shards_cannot_divide_them(spec):
    with pytest.raises(fedbench.InputError, match="cannot divide sequential seeds"):
        fedbench.sweep(spec(**STUDY), "out", workers=0, shard="1/2")
