"""Pretrained weights get the input that their own library would give them."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import CLASSES, save_hospitals
from PIL import Image
from timm.data import create_transform, resolve_data_config

import fedbench
from fedbench.data import image_reading
from fedbench.experiments.planning.planner import plan
from fedbench.spec.source import read_spec
from fedbench.tasks.augment import geometry
from fedbench.tools.export.predict import prepare

PIXELS = np.random.default_rng(0).integers(40, 216, (6, 20, 20, 3), np.uint8)
NOISE = [{"name": "npz", "path": "noise.npz", "partition": {"name": "iid", "clients": 1}}]
ONE_STEP = {"rounds": 1, "batch_size": 8, "lr": 0}
OWN = {
    "image_size": 32,
    "interpolation": "bicubic",
    "crop_pct": 0.8,
    "mean": [0.2, 0.4, 0.6],
    "std": [0.3, 0.2, 0.1],
    "channel_order": "bgr",
}


@pytest.fixture
def model_input(sweep):
    """Runs an architecture on PIXELS, and returns the batch that an algorithm is given."""
    labels = np.arange(len(PIXELS)) % CLASSES
    np.savez("noise.npz", x_train=PIXELS, y_train=labels, x_test=255 - PIXELS, y_test=labels)

    @fedbench.algorithm("spy")
    class Spy(fedbench.Algorithm):
        def compute_gradient(self, visit, batch):
            torch.save(batch.images, "seen.pt")
            batch.backward(batch.loss())

    def run(architecture, out=None, **train):
        study = {"datasets": NOISE, "architectures": [architecture], "algorithms": ["spy"]}
        sweep(out, **study, train=ONE_STEP | train)
        return torch.load("seen.pt")

    return run


def assert_in_batch(expected, batch, levels=1.5):
    """Pillow rounds to 8 bits twice, so an image may differ by that many grey levels."""
    assert expected.shape == batch.shape[1:]
    span = (batch.amax((0, 2, 3)) - batch.amin((0, 2, 3))).view(3, 1, 1)
    gaps = ((batch - expected).abs() / span).amax((1, 2, 3))
    assert gaps.min() < levels / 128  # The images span at least half of the grey levels.


def save_timm(folder, **config):
    Path(folder).mkdir()
    state = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(state, f"{folder}/model.safetensors")
    if config:
        content = {"architecture": "test_resnet", "pretrained_cfg": config}
        Path(folder, "config.json").write_text(json.dumps(content), "utf-8")
    return {"name": "timm", "model": "test_resnet", "pretrained": f"{folder}/model.safetensors"}


def save_transformer(processor):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    ResNetForImageClassification(config).save_pretrained("tiny")
    processor.save_pretrained("tiny")
    return {"name": "transformers", "model": "tiny"}


@pytest.mark.parametrize(
    "config",
    [
        {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]},
        {"input_size": [3, 48, 48], "crop_pct": 1.0, "interpolation": "bilinear"},
        {"input_size": [3, 32, 32], "crop_pct": 1.14},
    ],
)
def test_a_file_gets_the_input_of_timms_transform(model_input, config):
    transform = create_transform(**resolve_data_config(pretrained_cfg=config))
    assert_in_batch(transform(Image.fromarray(PIXELS[0])), model_input(save_timm("w", **config)))


def test_a_bare_file_gets_the_input_of_the_models_tag(model_input):
    config = timm.get_pretrained_cfg("test_resnet.r160_in1k").to_dict()
    transform = create_transform(**resolve_data_config(pretrained_cfg=config))
    batch = model_input(save_timm("w") | {"model": "test_resnet.r160_in1k"})
    assert_in_batch(transform(Image.fromarray(PIXELS[0])), batch)


SQUARE = {"height": 32, "width": 32}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE}),
        ("MobileViT", {"size": {"shortest_edge": 28}, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "resample": 0, "image_std": [0.48, 0.47, 0.46]}),
        ("Beit", {"size": {"height": 48, "width": 48}, "do_center_crop": False}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8, "do_rescale": False}),
    ],
)
def test_a_transformers_model_gets_the_input_of_its_processor(model_input, name, options):
    import transformers

    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    expected = processor(Image.fromarray(PIXELS[0]), return_tensors="pt").pixel_values[0]
    assert_in_batch(expected, model_input(save_transformer(processor)))


def test_a_processor_that_cannot_be_repeated_is_refused_until_train_replaces_it(model_input):
    from transformers import ViTImageProcessor

    entry = save_transformer(ViTImageProcessor(size={"height": 32, "width": 48}))
    with pytest.raises(fedbench.InputError, match="set interpolation, crop_pct"):
        model_input(entry)
    assert model_input(entry, interpolation="bilinear", crop_pct=1).shape[2:] == (32, 32)


def test_what_train_says_wins(model_input):
    entry = save_timm("w", input_size=[3, 32, 32], crop_pct=0.8)
    batch = model_input(entry, image_size=20, crop_pct=1, mean=0, std=1)
    assert_in_batch(torch.tensor(PIXELS[0]).permute(2, 0, 1) / 255, batch, levels=1e-4)


def test_a_runs_folder_file_and_export_repeat_its_input(model_input, cli, monkeypatch):
    entry = {"name": "timm", "model": "test_resnet"}
    first = model_input(entry, "first", **OWN)
    (run,) = Path("first/runs").iterdir()
    assert cli("export", "first", run.name, "--out=model").exit_code == 0
    for source in ("first", run / "weights.safetensors", "model", "model/model.safetensors"):
        assert torch.equal(model_input(entry | {"pretrained": str(source)}), first)

    Image.fromarray(PIXELS[0]).save("scan.png")
    monkeypatch.syspath_prepend(Path(image_reading.__file__).parent)
    steps = json.loads(Path("model/preprocessing.json").read_bytes())
    assert_in_batch(prepare("scan.png", steps)[0], first, levels=1e-3)


def test_test_images_get_the_preprocessing_of_training_images(sweep):
    entry = {"name": "timm", "model": "test_resnet"}
    results = sweep(architectures=[entry], train=ONE_STEP | OWN)
    (run_id,) = results.runs.run_id
    model = timm.create_model("test_resnet", num_classes=CLASSES).eval()
    model.load_state_dict(results.weights(run_id))
    transform = create_transform(32, crop_pct=0.8, interpolation="bicubic", normalize=False)
    pixels = [transform(Image.fromarray(image)) for image in np.load("data.npz")["x_test"]]
    mean, std = (torch.tensor(OWN[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model(((torch.stack(pixels) / 255 - mean) / std).flip(1)).softmax(1).detach()
    stored = results.predictions(run_id).iloc[:, -CLASSES:].to_numpy()
    assert stored == pytest.approx(expected.numpy(), abs=2e-3)


@pytest.mark.parametrize("trainable", ["all", "head"])
def test_an_unknown_mean_is_shown(sweep, start, trainable):
    sweep("out", architectures=[{"name": "net", "pretrained": "start.pt", "trainable": trainable}])
    assert "their mean and std" in Path("out/leaderboard.md").read_text("utf-8")


@pytest.mark.parametrize("interpolation", geometry.INTERPOLATIONS)
@pytest.mark.parametrize("side", [7, 32])
def test_a_resized_crop_has_pillows_filter(interpolation, side):
    box = [np.array([value]) for value in (2, 3, 15, 13)]
    images = torch.tensor(PIXELS[:1]).permute(0, 3, 1, 2) / 255
    cropped = geometry.resized_crop(images, box, (side, side), interpolation)[0].permute(1, 2, 0)
    region = Image.fromarray(PIXELS[0]).crop((3, 2, 16, 17))
    expected = region.resize((side, side), Image.Resampling[interpolation.upper()])
    assert 255 * cropped.numpy() == pytest.approx(np.asarray(expected), abs=1.5)


def test_notes_before_training_are_said_once(spec, capsys):
    save_hospitals()
    with np.load("data.npz") as stored:
        arrays = dict(stored)
    for name in ("x_train", "x_test"):
        arrays[name] = arrays[name] // 10  # Each held-out client's audit finds them nearly black.
    np.savez("data.npz", **arrays)
    entries = []
    for label in "ABC":
        entries.append(save_timm(label, input_size=[3, 32, 32], crop_pct=0.8) | {"label": label})
    data = {"name": "npz", "path": "data.npz", "label": "scans", "test_client": "each"}
    plan(read_spec(spec(datasets=[data], architectures=entries)), dry=True)
    lines = capsys.readouterr().err.splitlines()
    (edges,) = [line for line in lines if "edges" in line]
    assert edges.startswith("note: Each of A, B and C sees no image's edges")
    (dark,) = [line for line in lines if "Nearly black" in line]
    assert dark.startswith("note: scans: ")
    assert sum(" takes " in line for line in lines) == 3


def test_a_piped_log_has_no_progress_bar(capfd):
    from transformers import ConvNextImageProcessor

    entry = save_transformer(ConvNextImageProcessor())
    capfd.readouterr()
    fedbench.create_model(**entry, num_classes=CLASSES, pretrained=True)
    assert "Loading weights" not in capfd.readouterr().err
