"""Segmentation from a spec to its scores, against plain PyTorch and NumPy."""

import copy
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import (
    assert_identical,
    contents,
    example,
    forbid_training,
    largest_gap,
    only_weights,
    run_python,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torch.nn import functional as F

import fedbench
from fedbench import InputError
from fedbench.data import image_reading
from fedbench.engine.batches import BatchLoader
from fedbench.engine.federation import Federation
from fedbench.models.model_spec import ModelSpec
from fedbench.registry.lookup import Registry
from fedbench.spec.recipe import Train
from fedbench.tasks.exported.mask_answers import answer_rows
from fedbench.utils.paths import Paths

IGNORED = 255
SHAPE = (18, 22)
CLASSES = ("background", "disc", "cup")
UNET = {"name": "unet", "width": 4, "depth": 1}
# The first 15 images are for training. Two images in a row are of one patient.
CLIENTS = np.array(["north"] * 6 + ["south"] * 9 + ["north"] * 3 + ["south"] * 5)
TRAIN_SIZE = 15


def draw(count=23):
    """A disc is red, and a cup is green. Some images lack one or both, and all have a border."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 90, (count, *SHAPE, 3), np.uint8)
    masks = np.zeros((count, *SHAPE), np.uint8)
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        for label in range(1, 1 + min(number % 5, 2)):
            top, left = rng.integers(1, 11, 2)
            mask[top : top + 8 - label, left : left + 9 - label] = label
        for label in (1, 2):
            image[mask == label, label - 1] += 150
        mask[0, : 1 + number] = IGNORED
    return images, masks


IMAGES, MASKS = draw()


@pytest.fixture
def study():
    lines = ["path,mask,client,group,split,sex"]
    for number, client in enumerate(CLIENTS):
        Image.fromarray(IMAGES[number]).save(f"scan{number:02}.png")
        Image.fromarray(MASKS[number]).save(f"drawn{number:02}.png")
        split = "train" if number < TRAIN_SIZE else "test"
        cells = [client, f"{client}-{split}-{number // 2}", split, "fm"[number % 2]]
        lines.append(f"scan{number:02}.png,drawn{number:02}.png,{','.join(cells)}")
    Path("masks.csv").write_text("\n".join(lines))

    def make(train=None, dataset=None, **changes):
        names = {1: "disc", 2: "cup", IGNORED: "ignore"}
        entry = {"name": "segmentation", "path": "masks.csv", "mask_values": names}
        return {
            "datasets": [entry | (dataset or {})],
            "architectures": [UNET],
            "algorithms": ["fedavg"],
            "seeds": [0],
            "train": {"rounds": 2, "batch_size": 16, "lr": 0.3} | (train or {}),
        } | changes

    return make


def sweep(spec, out="out", **options):
    return fedbench.sweep(spec, out, **{"device": "cpu", "workers": 0} | options)


def as_inputs(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1


def plain_loss(logits, mask):
    """This is one image's loss."""
    is_known = mask != IGNORED
    pixels = logits.permute(1, 2, 0)[is_known]
    labels = mask[is_known].long()
    dices = []
    for label in set(labels.tolist()) - {0}:
        chances = pixels.softmax(1)[:, label]
        overlap = chances[labels == label].sum()
        dices.append((2 * overlap + 1) / (chances.sum() + (labels == label).sum() + 1))
    return F.cross_entropy(pixels, labels) + sum(1 - dice for dice in dices) / max(len(dices), 1)


def plain_scores(answer, mask):
    """These are one image's scores, by their names."""
    scores = {}
    for label, name in list(enumerate(CLASSES))[1:]:
        true = set(np.flatnonzero(mask == label))
        predicted = set(np.flatnonzero((answer == label) & (mask != IGNORED)))
        if true or predicted:
            scores[f"dice:{name}"] = 2 * len(true & predicted) / (len(true) + len(predicted))
            scores[f"iou:{name}"] = len(true & predicted) / len(true | predicted)
    for family in ("dice", "iou"):
        of_classes = [score for name, score in scores.items() if name.startswith(family)]
        if of_classes:
            scores[family] = np.mean(of_classes)
    return scores


def test_fedavg_matches_a_plain_loop(study):
    torch.manual_seed(0)
    model = fedbench.create_model("unet", 3, width=4, depth=1)
    torch.save(model.state_dict(), "start.pt")
    train = {"rounds": 3, "local_epochs": 2, "lr": 0.1, "momentum": 0, "schedule": "constant"}
    results = sweep(study(train, architectures=[UNET | {"pretrained": "start.pt"}]))

    for _ in range(3):
        mean = dict.fromkeys(model.state_dict(), 0)
        for client in ("north", "south"):
            rows = np.flatnonzero(CLIENTS[:TRAIN_SIZE] == client)
            local = copy.deepcopy(model)
            optimizer = torch.optim.SGD(local.parameters(), 0.1)
            for _ in range(2):
                optimizer.zero_grad()
                logits = local(as_inputs(IMAGES[rows]))
                (sum(map(plain_loss, logits, torch.from_numpy(MASKS[rows]))) / len(rows)).backward()
                optimizer.step()
            for name, tensor in local.state_dict().items():
                mean[name] = mean[name] + tensor * len(rows) / TRAIN_SIZE
        model.load_state_dict(mean)

    names = [name for name in mean if "num_batches" not in name]
    trained = only_weights(results)
    expected = {name: mean[name] for name in names}
    assert largest_gap({name: trained[name] for name in names}, expected) < 1e-5


@given(st.integers(0, 10**6))
def test_each_image_s_scores_follow_the_stated_rule(seed):
    task = fedbench.Dataset(IMAGES, MASKS, classes=CLASSES, task="segmentation").task
    rng = np.random.default_rng(seed)
    answers = np.where(MASKS == IGNORED, 1, MASKS)[rng.integers(len(MASKS), size=6)]
    masks = MASKS[rng.integers(len(MASKS), size=6)]
    logits = F.one_hot(torch.from_numpy(answers).long(), 3).movedim(-1, 1).float()
    measured = task.measure(logits, torch.from_numpy(masks))
    for image in range(6):
        scores = {name: float(values[image]) for name, values in measured.items()}
        defined = {name: score for name, score in scores.items() if not np.isnan(score)}
        assert defined == pytest.approx(plain_scores(answers[image], masks[image]))


def exported_masks(cli, results, files):
    outcome = cli("export", "out", results.runs.run_id[0], "--out", "model")
    assert outcome.exit_code == 0, outcome.stderr
    script = run_python("model/predict.py", *files)
    assert script.returncode == 0, script.stderr
    return [np.asarray(Image.open(f"predicted-masks/{Path(file).stem}.png")) for file in files]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [UNET, {"name": "vit", "size": "nano"}])
def test_scores_equal_those_of_the_exported_model_s_masks(study, cli, architecture):
    train = {"patch": 16, "local_epochs": 10, "optimizer": "adamw", "lr": 0.01}
    results = sweep(study(train, {"attributes": ["sex"]}, architectures=[architecture]))
    frame = results.predictions(results.runs.run_id[0])
    answers = exported_masks(cli, results, frame.id)
    expected = pd.DataFrame(map(plain_scores, answers, MASKS[TRAIN_SIZE:]))
    assert expected.dice.nunique() > 3
    pd.testing.assert_frame_equal(frame[expected.columns], expected, check_dtype=False, atol=1e-6)
    for name in expected:
        assert results.runs[name][0] == pytest.approx(expected[name].mean(), abs=1e-6)
    assert list(frame.client) == list(CLIENTS[TRAIN_SIZE:])


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_a_saved_mask_lies_on_its_image(fit, monkeypatch):
    monkeypatch.syspath_prepend(Path(image_reading.__file__).parent)
    picture, mask = (arrays[0] for arrays in quarters())
    Image.fromarray(picture).save("scan.png")
    reading = {"shape": [64, 64], "white_level": None, "fit": fit}
    logits = torch.tensor(image_reading.read_image("scan.png", **reading)).permute(2, 0, 1).float()
    steps = {"reading": reading, "classes": CLASSES}
    files = [next(answer_rows("scan.png", logits, steps))[1] for _ in range(2)]
    assert len(set(files)) == 2
    if fit == "crop":
        mask[:, :4] = mask[:, -4:] = IGNORED
    assert np.mean(np.asarray(Image.open(files[0])) != mask) < 0.005


def test_guessing_is_the_best_constant_answer():
    task = fedbench.Dataset(IMAGES, MASKS, classes=CLASSES, task="segmentation").task
    for masks in (MASKS, MASKS[1:5]):
        guesses = task.guessed_scores(masks, masks, 3)
        for name in ("dice", "iou"):
            means = []
            for label in range(3):
                answer = np.full(SHAPE, label)
                scores = [plain_scores(answer, mask).get(name, np.nan) for mask in masks]
                means.append(np.nanmean(scores))
            assert guesses[name].score == pytest.approx(max(means))


def test_a_model_that_finds_nothing_scores_0_however_many_masks_are_empty(study):
    model = fedbench.create_model("unet", 3, width=4, depth=1)
    model.classifier.bias.data[0] = 1000
    torch.save(model.state_dict(), "blind.pt")
    spec = study({"rounds": 1, "lr": 0}, architectures=[UNET | {"pretrained": "blind.pt"}])
    results = sweep(spec)
    assert (results.runs.dice[0], results.runs.iou[0]) == (0, 0)
    assert "8 test images of 22 x 18 pixels" in Path("out/leaderboard.md").read_text()
    is_empty = ~np.isin(MASKS[TRAIN_SIZE:], [1, 2]).any((1, 2))
    assert list(results.predictions(results.runs.run_id[0]).dice.isna()) == list(is_empty)


def test_the_interval_of_an_overlap_is_the_plain_one_however_few_the_test_images(study, cli):
    runs = sweep(study({"rounds": 1}, seeds=[0, 1, 2])).runs
    for metric in ("dice", "iou:disc"):
        scores = 100 * runs[metric]
        assert scores.std() < 100 / 8 / 2  # A count of 8 images would get this deviation.
        margin = stats.t.ppf(0.975, 2) * scores.sem()
        table = cli("leaderboard", "out", "--table=ranking", f"--metric={metric}").stdout
        assert f"{scores.mean():.2f} ± {margin:.2f}" in table


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_split_of_empty_masks_is_refused(study, split, monkeypatch):
    table = pd.read_csv("masks.csv").drop(columns="group")
    table.loc[table.split == split, "split"] = "train"
    table.loc[[15, 20], "split"] = split
    table.to_csv("masks.csv", index=False)
    forbid_training(monkeypatch)
    with pytest.raises(InputError, match="give no Dice"):
        sweep(study({"final_model": "best-validation"}))


@pytest.mark.parametrize(
    ("recipe", "augment"),
    [({"patch": 16}, "none"), ({"augment": "flip"}, "none"), ({}, {"rand_augment": 9})],
)
def test_a_view_that_would_leave_its_mask_is_an_error(recipe, augment):
    data = fedbench.Dataset(*quarters(), *quarters(), task="segmentation")
    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="other pixels"):
        BatchLoader(data, Train.check(recipe), torch.device("cpu")).view(np.arange(2), rng, augment)
    still = BatchLoader(data, Train.check({}), torch.device("cpu"))
    assert still.view(np.arange(2), rng, {"erase": 0.5}).shape == (2, 3, 32, 40)


def training_batch(images, masks, seed, **recipe):
    data = fedbench.Dataset(images, masks, images, masks, task="segmentation")
    loader = BatchLoader(data, Train.check({"mean": 0, "std": 1} | recipe), torch.device("cpu"))
    return loader.training_batch(np.arange(len(images)), np.random.default_rng(seed))


def quarters():
    """Each image is the one-hot picture of its own mask."""
    masks = np.zeros((8, 32, 40), np.uint8)
    masks[:, :12, :25] = 1
    masks[:, 20:, 10:] = 2
    return (255 * np.eye(3, dtype=np.uint8))[masks], masks


@given(
    seed=st.integers(0, 10**6),
    patch=st.sampled_from([None, 16, 32]),
    steps=st.sets(st.sampled_from(["resized_crop", "shift", "rotate", "flip"])),
)
def test_patches_and_augmentation_move_image_and_mask_together(seed, patch, steps):
    strengths = {"resized_crop": (0.3, 1), "shift": 0.25, "rotate": 90, "flip": True}
    augment = {step: strengths[step] for step in steps}
    images, labels, _ = training_batch(*quarters(), seed, patch=patch, augment=augment)
    assert labels.dtype == torch.uint8
    assert labels.shape[1:] == ((patch, patch) if patch else (32, 40))
    assert set(labels.unique().tolist()) <= {0, 1, 2, IGNORED}
    brightest = images.max(1)
    is_pure = brightest.values > 0.8
    assert is_pure.float().mean() > 0.3
    assert torch.equal(labels[is_pure].long(), brightest.indices[is_pure])
    assert (labels[brightest.values == 0] == IGNORED).all()


def test_rand_augment_warps_the_mask_and_its_colours_leave_it_alone(monkeypatch):
    from fedbench.tasks.augment import rand_augment

    pictures, masks = quarters()
    for name, operation in dict(rand_augment.OPERATIONS).items():
        monkeypatch.setattr(rand_augment, "OPERATIONS", {name: operation})
        images, labels, _ = training_batch(pictures, masks, 0, augment={"rand_augment": 9})
        is_warp = name.startswith(("Rotate", "Shear", "Translate"))
        assert np.array_equal(labels, masks) != is_warp
        if is_warp:
            is_pure = images.amax(1) > 0.9
            assert torch.equal(labels[is_pure].long(), images.argmax(1)[is_pure])
            assert (labels[(images - 128 / 255).abs().amax(1) < 1e-4] == IGNORED).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"train": {"mixup": 0.2}},
        {"train": {"cutmix": 1}},
        {"train": {"image_size": 32}},
        {"train": {"crop_pct": 0.9}},
        {"train": {"patch": 20}},
        {"metric": "accuracy"},
        {"metric": "dice:liver"},
        {"architectures": ["lenet"]},
        {"architectures": [UNET | {"trainable": "head"}]},
        {"datasets": ["digits"]},
        {"datasets": ["digits"], "architectures": ["lenet"], "train": {"patch": 8}},
    ],
)
def test_what_cannot_apply_is_refused_before_training(study, changes, monkeypatch):
    forbid_training(monkeypatch)
    with pytest.raises(InputError):
        sweep(study(**changes))


def test_a_patient_in_both_splits_is_refused(study):
    table = Path("masks.csv")
    table.write_text(table.read_text().replace("north-test-7", "north-train-0"))
    with pytest.raises(InputError, match="north-train-0"):
        sweep(study())


def test_masks_of_0_and_255_in_an_array_are_not_taken_for_empty():
    with pytest.raises(InputError, match="255 is ignored"):
        fedbench.Dataset(IMAGES, (MASKS == 1) * 255, classes="ab", task="segmentation")


REFUSED = [
    "ccvr",
    "fed3r",
    "feddecorr",
    "feddf",
    "fedlc",
    "fedntd",
    "fedproto",
    "fedrod",
    "fedrs",
    "moon",
    "power-of-choice",
]
TRAINED = [
    "central",
    "ditto",
    "dp-fedavg",
    "dp-sgd",
    "fedadam",
    "fedasync",
    "fedbabu",
    "fedbuff",
    "feddyn",
    "fedprox",
    "fedrep",
    "geometric-median",
    "ifca",
    "local",
    "pfedme",
    "qfedavg",
    "scaffold",
    "share",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", [entry.name for entry in Registry().entries("algorithm")])
def test_each_algorithm_trains_or_refuses_before_training(study, name, trained):
    Path("masks.csv").write_text(Path("masks.csv").read_text().replace(",client,", ",site,"))
    dataset = {"partition": {"name": "iid", "clients": 5}, "columns": {"client": None}}
    spec = study({"patch": 8, "lr": 0.01}, dataset, architectures=[UNET | {"norm": "gn"}])
    try:
        results = sweep(spec | {"algorithms": [name]})
    except InputError:
        assert name not in TRAINED
        assert not trained
    else:
        assert name not in REFUSED
        assert list(results.runs.status) == ["done"], results.runs.error[0]
        assert 0 <= results.runs.dice[0] <= 1


ENCODERS = ["fedconv", "resnet", "vit", "swin", "convnext", "caformer", "nf-resnet"]


@pytest.mark.parametrize(
    "name", [ENCODERS[0], *(pytest.param(name, marks=pytest.mark.slow) for name in ENCODERS[1:])]
)
def test_an_encoder_under_the_decoder_learns_lines_of_one_pixel(name):
    rng = np.random.default_rng(0)
    masks = np.zeros((12, 40, 50), np.uint8)
    for mask in masks:
        mask[rng.integers(40, size=3)] = 1
        mask[:, rng.integers(50, size=3)] = 1
    images = rng.integers(0, 100, masks.shape, np.uint8) + 120 * masks

    @fedbench.dataset("lines")
    def lines():
        return fedbench.Dataset(images[:8], masks[:8], images[8:], masks[8:], task="segmentation")

    train = {"rounds": 1, "local_steps": 40, "batch_size": 2, "patch": 32, "optimizer": "adamw"}
    spec = {
        "datasets": [{"name": "lines", "partition": {"name": "iid", "clients": 1}}],
        "architectures": [{"name": name, "size": "nano"}],
        "algorithms": ["fedavg"],
        "train": train | {"lr": 0.02, "schedule": "constant"},
    }
    assert sweep(spec).runs.dice[0] > 0.85  # Lines of two pixels would score 0.67.


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [
        *({"name": name, "size": size} for name in ENCODERS for size in ("nano", "small", "paper")),
        {"name": "timm", "model": "mobilenetv3_small_050"},
        {"name": "resnet", "size": "nano", "norm": "gn", "trainable": "last-stage"},
        {"name": "vit", "size": "nano", "lora": {"rank": 2}},
    ],
    ids=str,
)
def test_every_parameter_that_an_encoder_keeps_is_used(architecture):
    options = dict(architecture)
    entry = Registry().find("architecture", options.pop("name"))
    task = fedbench.Dataset(IMAGES, MASKS, task="segmentation").task
    model = ModelSpec(entry, entry.check(options, Paths()), 3, None, SHAPE, task).build()
    logits = model(as_inputs(IMAGES[:2]))
    assert logits.shape == (2, 3, *SHAPE)
    logits.sum().backward()
    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    assert [name for name, tensor in trained.items() if tensor.grad is None] == []
    assert len(model.decoder.lateral) >= (1 if entry.name == "vit" else 3)


def test_a_frozen_pretrained_encoder_keeps_its_weights_and_the_decoder_trains(study):
    classifier = fedbench.create_model("vit", 10, size="nano", image_size=16).state_dict()
    torch.save(classifier, "vit.pt")
    encoder = {"name": "vit", "size": "nano", "pretrained": "vit.pt", "trainable": "head"}
    results = sweep(study({"augment": "flip"}, architectures=[encoder]))
    weights = only_weights(results)
    kept = [name for name in classifier if not name.startswith(("head", "pos_embed"))]
    assert all(torch.equal(weights[f"encoder.{name}"], classifier[name]) for name in kept)
    assert "encoder.head.weight" not in weights
    decoder_size = sum(weights[name].numel() for name in weights if name.startswith("decoder"))
    assert results.runs.parameters_sent[0] == decoder_size

    # A whole segmentation model can be the start of another sweep.
    again = {"name": "vit", "size": "nano", "pretrained": "out"}
    continued = sweep(study({"lr": 0, "rounds": 1}, architectures=[again]), "again")
    assert largest_gap(only_weights(continued), weights) < 1e-6


@pytest.mark.parametrize(("algorithm", "layer"), [("fedbn", "down.0.1"), ("fedper", "classifier")])
def test_clients_keep_their_norms_or_classifier(study, algorithm, layer):
    results = sweep(study(algorithms=[algorithm]))
    north, south = (results.weights(results.runs.run_id[0], client) for client in (0, 1))
    assert not torch.equal(north[f"{layer}.weight"], south[f"{layer}.weight"])
    assert torch.equal(north["down.0.0.weight"], south["down.0.0.weight"])


@pytest.mark.slow
def test_an_interrupted_run_resumes_exactly(study, monkeypatch):
    spec = study({"rounds": 3, "patch": 12, "batch_size": 4, "augment": "x-ray"})
    whole = sweep(spec, "whole")
    run_round = Federation.run_round
    calls = []

    def stop_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_round(*arguments)

    monkeypatch.setattr(Federation, "run_round", stop_once)
    with pytest.raises(KeyboardInterrupt):
        sweep(spec)
    resumed = sweep(spec)
    assert_identical(only_weights(resumed), only_weights(whole))
    assert list(resumed.curves.dice) == list(whole.curves.dice)


def test_folds_test_each_image_once_and_keep_patients_whole(study):
    results = sweep(study({"rounds": 1}, {"folds": 2, "columns": {"split": None}}))
    first, second = map(results.predictions, results.runs.run_id)
    assert sorted([*first.id, *second.id]) == [f"scan{number:02}.png" for number in range(23)]
    assert set(first.group).isdisjoint(second.group)


@pytest.mark.slow
def test_tuning_and_the_best_round_use_dice_of_validation_images(study):
    tuned = fedbench.tune(study(), 2, "tuning", workers=0)
    assert len(tuned.trials) == 2
    results = sweep(study({"final_model": "best-validation"}, metric="dice:cup"))
    assert list(results.runs.status) == ["done"]


def test_a_site_has_no_image_or_patient_and_few_test_images_need_a_choice(
    study, cli, without_figures
):
    results = sweep(study({"rounds": 1}))
    assert "--disclose small-counts" in cli("publish", "out", "--site", "site").stderr
    assert not Path("site").exists()
    assert cli("publish", "out", "--site", "site", "--disclose=small-counts").exit_code == 0
    for name, content in contents("site").items():
        assert not name.endswith((".png", ".safetensors"))
        assert not re.search(rb"scan\d|drawn\d|-test-", content)
    assert fedbench.load("site").runs.dice[0] == pytest.approx(results.runs.dice[0])


def test_the_manual_s_examples_run(study):
    Path("pixels.py").write_text(example("docs/segmentation.md", "python"))
    spec = yaml.safe_load(example("docs/segmentation.md", "yaml"))
    spec["datasets"] = yaml.safe_load(example("docs/segmentation.md", "yaml", 1))["datasets"]
    spec["train"] |= {"rounds": 1, "local_steps": 1, "patch": 8}
    spec |= {"plugins": ["pixels.py"], "architectures": ["pixels"], "algorithms": ["fedper"]}
    assert list(sweep(spec).runs.status) == ["done"]
