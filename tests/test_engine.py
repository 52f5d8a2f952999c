import math
import random

import numpy as np
import pytest
import torch
from helpers import CLIENT_SIZES, assert_identical, largest_gap, make_arrays, only_weights
from torch import nn
from torch.nn import functional as F

import fedbench
from fedbench.engine import augment, optimizers, precision
from fedbench.engine.client import Trainer
from fedbench.engine.feed import Feed
from fedbench.engine.resident import ResidentModel
from fedbench.hashing import stream, stream_seed
from fedbench.registry.catalog import Catalog
from fedbench.spec.schema import Train

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_the_rate_warms_up_and_then_follows_a_cosine():
    train = Train(rounds=12, warmup_rounds=2, lr=0.1)
    rates = [optimizers.learning_rate(train, done) for done in (0, 0.5, 2, 7, 12)]
    assert rates == pytest.approx([0, 0.025, 0.1, 0.0500005, 1e-6])


def test_streams_differ_where_seed_sequences_would_not():
    assert stream_seed(7, "batches", 1) != stream_seed(7, "batches", 1, 0)


def test_entries_with_one_seed_see_the_same_batches(sweep):
    seen = {}

    @fedbench.algorithm("watcher")
    class Watcher(fedbench.Algorithm):
        tag: int

        def compute_gradient(self, visit, batch):
            key = (self.tag, type(visit.model).__name__)
            seen.setdefault(key, []).append(batch.images.sum().item())
            super().compute_gradient(visit, batch)

    sweep(
        architectures=[{"name": "net", "dropout": 0.5}, "awkward"],
        algorithms=[{"name": "watcher", "grid": {"tag": [1, 2]}}],
        train={"clients_per_round": 2, "augment": "flip", "image_size": 8},
    )
    first, *others = seen.values()
    assert others == [first] * 3


def test_seeds_differ_and_the_callers_generator_is_left_alone(sweep):
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    results = sweep(seeds=[0, 1])
    assert largest_gap(*map(results.weights, results.runs.run_id)) > 1e-2
    assert torch.equal(before, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("every", "rounds"), [(1, [1, 2, 3, 4, 5]), (2, [2, 4, 5]), (9, [5])])
def test_the_last_round_is_always_evaluated(sweep, every, rounds):
    assert list(sweep(train={"rounds": 5, "eval_every": every}).curves["round"]) == rounds


@pytest.mark.parametrize("batch_size", [1, 6])  # 6 leaves one image of 7, and one of 19
def test_a_batch_of_one_image_trains_with_batch_norm_at_one_pixel(sweep, batch_size):
    results = sweep(architectures=["one-pixel"], train={"batch_size": batch_size, "rounds": 1})
    full_batches = [math.ceil((size - 1) / 6) if batch_size > 1 else 0 for size in CLIENT_SIZES]
    expected = round(np.average(full_batches, weights=CLIENT_SIZES))
    assert only_weights(results)["1.num_batches_tracked"] == expected


def test_tied_frozen_lazy_and_replaced_tensors(sweep):
    before, after = (
        sweep(architectures=["awkward"], train={"lr": lr, "rounds": 1}) for lr in (0, 0.1)
    )
    run, before, after = after.runs.iloc[0], only_weights(before), only_weights(after)
    assert torch.equal(after["first.weight"], after["second.weight"])
    assert not torch.equal(after["first.weight"], before["first.weight"])
    assert torch.equal(after["frozen.weight"], before["frozen.weight"])
    assert after["seen"] == pytest.approx(np.average(CLIENT_SIZES, weights=CLIENT_SIZES))
    trained = (72 * 5 + 5) + (25 + 5 + 5) + 6 + 18
    assert run.parameters == trained + 8
    assert run.bytes_up == 3 * 4 * (trained + 3)  # no frozen tensor, and no derived buffer


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("kind", ["bf16", "fp16"])
def test_mixed_precision_is_near_fp32_and_not_it(sweep, kind, optimizer, device):
    train = {"optimizer": optimizer, "lr": 0.01}
    exact, mixed = (
        only_weights(sweep(train=train | {"precision": each}, device=device))
        for each in ("fp32", kind)
    )
    assert 0 < largest_gap(exact, mixed) < 0.02


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_fp16_skips_steps_that_overflow_and_recovers(sweep, monkeypatch, optimizer):
    train = {"precision": "fp16", "optimizer": optimizer, "clip_norm": 1, "schedule": "constant"}
    untrained = only_weights(sweep(train=train | {"lr": 0}))
    monkeypatch.setattr(precision, "INITIAL_SCALE", 2.0**30)
    early, late = (only_weights(sweep(train=train | {"rounds": rounds})) for rounds in (1, 6))
    assert torch.equal(early["0.weight"], untrained["0.weight"])
    assert (late["0.weight"] - untrained["0.weight"]).abs().max() > 1e-3


def test_fp16_does_not_hide_a_gradient_that_is_never_finite(sweep):
    @fedbench.algorithm("cusp")
    class Cusp(fedbench.Algorithm):
        def compute_gradient(self, visit, batch):
            batch.backward(batch.loss() + (0 * visit.weights.sum()).sqrt())

    for kind in ("fp32", "fp16"):
        assert sweep(algorithms=["cusp"], train={"precision": kind}).runs.status[0] == "diverged"


def test_a_plug_in_may_draw_from_any_global_generator(sweep):
    @fedbench.algorithm("noisy")
    class Noisy(fedbench.Algorithm):
        def adjust_gradient(self, visit):
            visit.gradient *= np.random.beta(1, 1) * random.random()

    first = only_weights(sweep(algorithms=["noisy"]))
    np.random.seed(5)
    random.seed(5)
    assert_identical(first, only_weights(sweep(algorithms=["noisy"])))


def test_the_loss_scale_grows_after_enough_clean_steps(monkeypatch):
    monkeypatch.setattr(precision, "CLEAN_STEPS_TO_GROW", 2)
    scale, history = precision.LossScale(torch.tensor(8.0), torch.tensor(0.0)), []
    for gradient in (1.0, math.inf, 1.0, 1.0, 1.0):
        history.append((scale.observe(torch.tensor([gradient])).item(), scale.scale.item()))
    assert history == [(0, 8), (1, 4), (0, 4), (0, 8), (0, 8)]


@pytest.mark.parametrize("algorithm", Catalog().names("algorithm"))
def test_a_visit_never_reads_a_value_back_or_leaves_its_device(algorithm, monkeypatch):
    """On the meta device both are errors, as they would be stalls or errors on a GPU."""
    meta = torch.device("meta")
    train = Train(optimizer="adamw", agc=0.01, clip_norm=1, augment="crop-flip", image_size=32)
    model = ResidentModel(fedbench.create_model("resnet", 3, size="nano"), meta)
    feed = Feed(fedbench.Dataset(**make_arrays()), train, meta)
    trainer = Trainer(model, Catalog().find("algorithm", algorithm).factory(), train, feed, 0)
    visit = fedbench.Visit(
        model.module, model.weights, model.gradient, model.weights.clone(), {}, model.split, 1, 33
    )
    state, scale = optimizers.initial_state(train, model.weights), precision.LossScale.initial(meta)
    loss = trainer.run(visit, 0, np.arange(33), state, scale)
    assert (loss.device, visit.steps) == (meta, 2)


def test_an_epoch_holds_each_example_once_with_its_label():
    pixels = np.arange(50, dtype=np.uint8)[:, None, None] * np.ones((1, 4, 4), np.uint8)
    data = fedbench.Dataset(pixels, np.arange(50) % 7, pixels[:1], [0])
    feed = Feed(data, Train(batch_size=8, mean=0, std=1 / 255, image_size=6), CPU)
    batches = list(feed.epoch(np.arange(10, 31), stream(0, "test")))
    images, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    values = images.mean((1, 2, 3)).round().long()
    assert [len(batch_labels) for _, batch_labels in batches] == [8, 8, 5]
    assert images.shape == (21, 3, 6, 6)
    assert sorted(values.tolist()) == list(range(10, 31)) != values.tolist()
    assert torch.equal(labels, values % 7)


def test_each_image_gets_its_own_crop_and_flip():
    generator = torch.Generator().manual_seed(0)
    image, draws = (
        torch.rand(3, 16, 8, generator=generator),
        torch.rand(400, 3, generator=generator),
    )
    padded = F.pad(image, (1, 1, 2, 2))
    windows = [padded[:, top : top + 16, left : left + 8] for top in range(5) for left in range(3)]
    possible = torch.stack(windows + [window.flip(2) for window in windows])
    batch = augment.flip(augment.crop(image.expand(400, -1, -1, -1), draws), draws)
    matches = (batch[:, None] == possible).flatten(2).all(2)
    assert (matches.sum(1) == 1).all()
    assert matches.any(0).all()


def test_test_images_are_never_augmented(sweep):
    net = [{"name": "net", "batch_norm": False}]
    plain, augmented = (
        sweep(architectures=net, train={"lr": 0, "augment": name, "image_size": 16}).curves
        for name in ("none", "crop-flip")
    )
    assert list(plain.loss) == list(augmented.loss)
    assert list(plain.train_loss) != pytest.approx(list(augmented.train_loss))


def test_the_resident_model_round_trips_its_state():
    module = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    model = ResidentModel(module, CPU)
    before, weights = model.state_dict(), {kind: v.clone() for kind, v in model.read().items()}
    module(torch.randn(4, 2))
    model.weights.zero_()
    assert not module[0].weight.any()
    model.load(weights)
    assert_identical(model.state_dict(), before)


@pytest.mark.gpu
def test_data_too_large_for_the_card_gives_the_same_result(sweep, monkeypatch):
    resident = only_weights(sweep(device="cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 0))
    assert largest_gap(resident, only_weights(sweep(device="cuda"))) < 1e-6
