import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fedbench.engine.federation import Federation
from fedbench.registry.lookup import Registry
from fedbench.utils.paths import Paths

ROOT = Path(__file__).parents[1]
PLUGINS = sorted(map(str, (Path(__file__).parent / "plugins").glob("*.py")))
CLIENT_SIZES = (7, 19, 34)
CLASSES = 3
ROUNDING = 1e-6  # Another CPU may take other kernels.
NO_NORM = [{"name": "net", "batch_norm": False}]
FROM_START = [{"name": "net", "pretrained": "start.pt"}]
BASE = {"rounds": 3, "batch_size": 8, "lr": 0.05}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SHARED, BATCH_NORM, PARAMETERS, IMAGE = 159 * 4, 16 * 4 + 8, 167, 6 * 6 * 3
EVERYTHING_RANDOM = {
    "architectures": [{"name": "net", "dropout": 0.3}],
    "train": {
        "rounds": 4,
        "clients_per_round": 2,
        "optimizer": "adamw",
        "augment": "imagenet",
        "mixup": 0.8,
        "cutmix": 1,
        "image_size": 8,
    },
}


# What lets these run under any recipe of the tests.
PLAIN_SGD = {"optimizer": "sgd", "momentum": 0, "clip_norm": None, "agc": None}
REQUIRED = {
    "scaffold": PLAIN_SGD,
    "fednova": PLAIN_SGD | {"momentum": 0.8, "optimizer_state": "reset"},
    "feddyn": {"optimizer_state": "reset"},
    "fedsam": {"micro_batch_size": None},
}
AS_REQUIRED = [{"when": {"algorithm": name}, "train": train} for name, train in REQUIRED.items()]


class Spy(list):
    """A list that a hook may fill. It pickles as empty, so it is neither state nor in an id."""

    def __reduce_ex__(self, protocol):
        return Spy, ()


def make_arrays(seed=0):
    """Three unequal clients of 6x6 images, which differ in their labels and their brightness."""
    rng = np.random.default_rng(seed)
    clients = np.repeat(np.arange(3), CLIENT_SIZES)
    y_train = np.where(rng.random(len(clients)) < 0.5, clients, rng.integers(0, 3, len(clients)))
    y_test = np.arange(30) % CLASSES

    def images(labels, brightness):
        pixels = rng.integers(0, 120, (len(labels), 6, 6, 3))
        pixels[np.arange(len(labels)), :, :, labels] += 60
        return (pixels + brightness[:, None, None, None]).astype(np.uint8)

    return {
        "x_train": images(y_train, 30 * clients),
        "y_train": y_train,
        "x_test": images(y_test, np.full(30, 30)),
        "y_test": y_test,
        "client_train": clients,
    }


def save_hospitals(test_size=240):
    """The finding is bright at two hospitals, and dark at the third."""
    rng = np.random.default_rng(0)
    arrays = {}
    for split, size, first_group in (("train", 120, 1000), ("test", test_size, 0)):
        patients = np.arange(size) // 2
        hospitals = patients % 3
        labels = patients // 3 % 2
        pixels = rng.normal(120, 20, (size, 6, 6, 3))
        pixels[..., 0] += (60 * labels * np.where(hospitals == 2, -1, 1))[:, None, None]
        pixels[..., 0] += np.where(hospitals == 2, 60, 0)[:, None, None]
        arrays[f"x_{split}"] = pixels.clip(0, 255).astype(np.uint8)
        arrays[f"y_{split}"] = labels
        arrays[f"client_{split}"] = hospitals
        arrays[f"group_{split}"] = first_group + patients
    np.savez("data.npz", **arrays)


def read_dataset(name, **options):
    entry = Registry().find("dataset", name)
    data = entry.call(entry.check(options, Paths()))
    assert data.digest  # files are decoded when first needed
    return data


def only_weights(results):
    (run_id,) = results.runs.run_id
    assert results.runs.status[0] == "done", results.runs.error[0]
    return results.weights(run_id)


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max((first[name].double() - second[name].double()).abs().max().item() for name in first)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )


def forbid_training(monkeypatch):
    monkeypatch.setattr(Federation, "run_round", lambda *_: pytest.fail("it trained"))


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("gave up waiting")


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.curves, second.curves, check_exact=True)
    assert set(first.runs.status) == {"done"}
    for run_id in first.runs.run_id:
        assert_identical(first.weights(run_id), second.weights(run_id))


def assert_has_all_of(frame, file, **options):
    frame.to_csv("now.csv", index=False)
    before, now = (pd.read_csv(each, dtype={"run_id": str}) for each in (file, "now.csv"))
    pd.testing.assert_frame_equal(now[before.columns], before, **options)


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def example(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)[number]


def plug_in_example(*names):
    """The text of a plug-in with these entries of docs/plugins.md."""
    blocks = re.findall(r"```python\n(.*?)```", text("docs/plugins.md"), re.DOTALL)
    by_name = {}
    for block in blocks:
        for name in re.findall(r'@fedbench\.\w+\("(.*?)"', block):
            by_name[name] = block
    return "import fedbench\n" + "".join(by_name[name] for name in names)
