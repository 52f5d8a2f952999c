"""Bytes, memory and work grow no faster than the job. Each is counted, and none is timed."""

import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
from helpers import assert_identical, assert_same, make_arrays, read_dataset
from PIL import Image, ImageOps
from scipy.stats import kendalltau
from sklearn.datasets import load_digits
from torch.profiler import profile

import fedbench
from fedbench.engine.fast import feature_cache
from fedbench.engine.fast.frozen_features import FrozenFeatures
from fedbench.engine.federation import Federation
from fedbench.experiments import estimate
from fedbench.experiments.probe import Costs, Probed
from fedbench.experiments.sweep import Sweep
from fedbench.experiments.workers import pool
from fedbench.models import backbones
from fedbench.registry.binding import build_algorithm
from fedbench.registry.lookup import Registry
from fedbench.spec.source import read_spec
from fedbench.statistics.estimates import agreement
from fedbench.store import checkpoint
from fedbench.store.folders import RunFolder
from fedbench.store.records import RunState
from fedbench.utils.paths import Paths

NANO = {"name": "resnet", "size": "nano"}


def calls_of(monkeypatch, owner, name):
    """Return a list that gets the arguments of each call."""
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def stop_before(monkeypatch, call):
    """Interrupt the sweep once, before it trains a round for the `call`-th time."""
    run_round = Federation.run_round
    rounds = []

    def counting(federation, executor):
        rounds.append(federation.round_index + 1)
        if len(rounds) == call:
            raise KeyboardInterrupt
        return run_round(federation, executor)

    monkeypatch.setattr(Federation, "run_round", counting)
    return rounds


def checkpoint_bytes(monkeypatch, rounds):
    folder = RunFolder(Path(f"run-{rounds}"))
    folder.path.mkdir()
    store = checkpoint.Checkpoint(folder, clients=1)
    state = store.resume(RunState())
    writes = calls_of(monkeypatch, store, "_write")
    for number in range(1, rounds + 1):
        state.add_to_curve({"round": number} | dict.fromkeys("abcdefghij", 1 / 3))
        state.rounds_done = number
        if store.is_due(number):
            store.commit({}, state)
    return sum(len(content) for _, content, _ in writes)


def test_ten_times_the_rounds_write_about_ten_times_the_bytes(monkeypatch):
    assert checkpoint_bytes(monkeypatch, 2000) < 12 * checkpoint_bytes(monkeypatch, 200)


def test_slow_rounds_each_get_a_checkpoint(monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_SECONDS_FOR_GROWTH", 0)
    checkpoint_bytes(monkeypatch, 60)
    saved = sorted(file.name[:15] for file in Path("run-60/checkpoint").glob("round-*"))
    assert saved == ["round-000000059", "round-000000060"]


def test_a_long_run_resumes_exactly_from_between_checkpoints(sweep, monkeypatch):
    train = {"rounds": 30, "batch_size": 64, "final_model": "best-validation"}
    whole = sweep(train=train)
    rounds = stop_before(monkeypatch, 30)
    with pytest.raises(KeyboardInterrupt):
        sweep("out", train=train)
    assert_same(sweep("out", train=train), whole)
    assert rounds[30:] == [29, 30]


def test_a_new_row_copies_no_column_and_fills_its_gaps():
    state = RunState()
    state.add_to_curve({"round": 1, "early": 5})
    rounds = state.curve["round"]
    state.add_to_curve({"round": 2, "late": 6, "later": 7})
    assert state.curve["round"] is rounds
    expected = {"round": [1, 2], "early": [5, np.nan], "late": [np.nan, 6], "later": [np.nan, 7]}
    np.testing.assert_equal(state.curve, expected)


class Message:
    def __init__(self, update):
        self.message = {"update": update}


def built(name):
    entry = Registry().find("algorithm", name)
    return build_algorithm(entry, entry.check({}, Paths()))


def peak_tensor_bytes(function):
    with profile(profile_memory=True) as profiled:
        function()
    events = profiled.profiler.kineto_results.events()
    changes = [event for event in events if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in changes]).max()


@pytest.mark.parametrize(
    ("name", "clients", "size"),
    [("krum", 300, 30), ("median", 10, 200_000), ("trimmed-mean", 10, 200_000)],
)
def test_an_aggregator_holds_what_it_declares(name, clients, size):
    algorithm = built(name)
    sent = {"weight": torch.zeros(size)}
    setting = fedbench.Setting(None, sent, clients, clients, frozenset(), {}, list, None, False)
    replies = (Message(torch.randn(size)) for _ in range(clients))
    held = peak_tensor_bytes(lambda: algorithm.aggregate(None, replies))
    assert held == pytest.approx(algorithm.server_memory(setting), rel=0.15)


@pytest.mark.parametrize(("clients", "size"), [(5, 4097), (10, 9000), (33, 7)])
def test_aggregators_that_work_in_parts_give_the_bits_of_the_whole(clients, size):
    updates = torch.randn(clients, size, generator=torch.Generator().manual_seed(size))
    ordered = updates.sort(0).values
    cut = clients // 5
    nearest = torch.cdist(updates.double(), updates.double()).square().sort(1).values
    expected = {
        "median": ordered[(clients - 1) // 2 : clients // 2 + 1].mean(0),
        "trimmed-mean": ordered[cut:-cut].mean(0),
        "krum": updates[nearest[:, : clients - 2].sum(1).argmin()],
    }
    for name, update in expected.items():
        assert_identical(built(name).aggregate(None, map(Message, updates))["update"], update)


def test_ccvr_gives_the_same_bits_and_bytes_one_class_at_a_time(sweep, spec):
    source = Path(Registry().find("algorithm", "ccvr").file).read_text()
    Path("small.py").write_text(source.replace("2**30", "1").replace('"ccvr"', '"small"'))
    results = sweep(plugins=[*spec()["plugins"], "small.py"], algorithms=["ccvr", "small"])
    assert_identical(*map(results.weights, results.runs.run_id))
    assert results.runs.bytes_up.nunique() == results.runs.bytes_down.nunique() == 1


def test_an_estimate_counts_what_the_server_holds(spec, monkeypatch):
    @fedbench.algorithm("hoarder")
    class Hoarder(fedbench.Algorithm):
        def server_memory(self, setting):
            return 10**12

    monkeypatch.setattr(estimate, "probe", lambda *_: Probed(Costs(1, 1, 1, 1, 0)))
    for workers in (1, 3):  # Forks train clients, and do not hold the server's memory.
        source = read_spec(spec(algorithms=["hoarder+median"]))
        planned = Sweep(source, "out", pool.WorkerPool("cpu", workers), "none", dry=True)
        assert estimate.estimate(planned).memory == pytest.approx(10**12, rel=0.05)


def test_pruning_keeps_what_a_running_sweep_uses(spec, cli, start):
    heads = spec(architectures=[{"name": "net", "pretrained": "start.pt", "trainable": "head"}])
    files = []

    def prune(_):
        cli("cache", "--prune", "--days", "0")
        files.append(len(list(Path("cache/features").rglob("*.safetensors"))))

    fedbench.sweep(heads, "out", workers=0, callback=prune)
    assert min(files) > 0
    Path("cache/sweeps", f"1-{'0' * 32}.lock").touch()  # A killed sweep leaves such a file.
    prune(None)
    assert files[-1] == 0


def test_a_dry_run_sees_the_next_step_of_sequential_seeds(sweep, spec, monkeypatch):
    study = {
        "algorithms": ["fedavg", {"name": "fedprox", "mu": 0}],
        "seeds": {"min": 3, "max": 4},
        "train": {"rounds": 1},
    }

    def planned():
        return Sweep(read_spec(spec(**study)), "out", pool.WorkerPool("cpu", 0), "none", dry=True)

    stop_before(monkeypatch, 7)
    with pytest.raises(KeyboardInterrupt):
        sweep("out", **study)
    assert [run.seed for run in planned().missing] == [3, 3]
    assert len(sweep("out", **study).runs) == len(planned().runs) == 8
    assert not planned().missing


def test_a_finished_sweep_starts_no_worker(sweep, monkeypatch):
    first = sweep("out")
    monkeypatch.setattr(pool, "WorkerProcess", lambda *_: pytest.fail("it started a worker"))
    assert_same(sweep("out", workers=2), first)


def test_a_far_blank_cell_makes_no_row_wide():
    book = openpyxl.Workbook()
    book.active.append(["path", None, "label"])
    for row in range(1, 200):
        book.active.cell(row, 16384).number_format = "0.0"
    book.active.append(["a.png", None, 0])
    book.save("wide.xlsx")
    tracemalloc.start()
    table = fedbench.read_table(Path("wide.xlsx"), ["path", "label"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert table == (["path", "", "label"], {200: ["a.png", "", "0"]})
    assert peak < 5e6


@pytest.mark.parametrize("size", [(3000, 2), (1, 3000)])
def test_a_thin_image_is_padded_at_its_final_size(size, monkeypatch):
    Image.new("L", size, 255).save("thin.png")
    paddings = calls_of(monkeypatch, ImageOps, "pad")
    Image.new("L", (8, 8)).save("square.png")
    data = fedbench.ImageFiles(["thin.png", "square.png"], [0, 1], ["square.png"], [1], fit="pad")
    assert (data.x_train[0] == 255).sum() == 256 * 3
    assert max(padding[1] for padding in paddings) == (256, 256)


@pytest.fixture
def pretrained():
    torch.save(fedbench.create_model("resnet", 5, size="nano").state_dict(), "nano.pt")
    return NANO | {"pretrained": "nano.pt"}


@pytest.mark.parametrize("trainable", ["head", "last-stage"])
def test_runs_share_a_backbone_and_keep_their_bits(sweep, pretrained, monkeypatch, trainable):
    study = {
        "architectures": [pretrained | {"trainable": trainable}],
        "algorithms": ["fedavg", "yogi"],
        "seeds": [0, 1],
        "train": {"rounds": 1, "batch_size": 32},
    }
    builds = calls_of(monkeypatch, backbones, "_build")
    searches = calls_of(monkeypatch, FrozenFeatures, "_last_cut")
    saves = calls_of(monkeypatch, RunFolder, "write_frozen")
    shared = sweep(**study)
    assert len(builds) <= 3  # The sweep fills the cache first, with either seed.
    assert len(searches) == len(saves) == 1
    assert set(shared.runs.fast_paths) == {"features"}

    monkeypatch.setattr(backbones, "_can_be_copied", lambda _: False)
    monkeypatch.setattr("fedbench.engine.fast.tail.Tail.ends_at_its_cut", lambda *_: False)
    assert_same(shared, sweep(**study))


def test_runs_are_grouped_by_backbone(sweep, pretrained, monkeypatch):
    builds = calls_of(monkeypatch, backbones, "_build")
    searches = calls_of(monkeypatch, FrozenFeatures, "_last_cut")
    partitions = [{"name": "iid", "clients": clients} for clients in (2, 3, 4, 5)]
    sweep(
        datasets=[{"name": "npz", "path": "data.npz", "grid": {"partition": partitions}}],
        architectures=[pretrained | {"trainable": part} for part in ("head", "last-stage")],
        algorithms=["fedavg"],
        seeds=[0],
        train={"rounds": 1},
    )
    assert len(builds) <= 4  # Each is built to fill the cache, and then for its four runs.
    assert len(searches) == 2


def test_what_a_run_does_to_its_backbone_reaches_no_other(sweep, pretrained):
    @fedbench.algorithm("vandal")
    class Vandal(fedbench.Algorithm):
        def local_tensors(self, model):
            next(model.parameters()).data.mul_(2)
            return []

    study = {"architectures": [pretrained | {"trainable": "head"}], "train": {"rounds": 1}}
    both = sweep(algorithms=["vandal", "yogi"], **study)
    for name in ("vandal", "yogi"):
        alone = sweep(algorithms=[name], fast="none", **study)
        (run_id,) = alone.runs.run_id
        torch.testing.assert_close(both.weights(run_id), alone.weights(run_id))


def test_a_run_reads_no_other_datasets_features(sweep, start, monkeypatch):
    heads = [{"name": "net", "pretrained": "start.pt", "trainable": "head"}]
    sweep(architectures=heads)
    others = set(Path("cache/features").resolve().rglob("*.safetensors"))
    np.savez("data.npz", **make_arrays(seed=1))
    reads = calls_of(monkeypatch, feature_cache, "_is_intact")
    sweep(architectures=heads)
    assert reads
    assert others.isdisjoint(file for (file,) in reads)


def test_what_avoids_a_slow_import_equals_the_library():
    for first, second in np.random.default_rng(0).choice([1, 2, 3, np.inf], (20, 2, 8)):
        assert agreement(first, second) == pytest.approx(kendalltau(first, second).statistic)
    digits = load_digits()
    zeros = np.rint(digits.images[digits.target == 0][4::5] * (255 / 16))
    data = read_dataset("digits")
    np.testing.assert_array_equal(data.x_test[data.y_test == 0][..., 0], zeros)
