"""Time a sweep that trains only a head, beside one forward pass and two bare loops.

docs/speed.md has the numbers. Pixels are random, since their values cost no time.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import typer
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench

ALGORITHMS = ["fedavg", "fedprox", "yogi", "fedavgm", "fedadam"]
SEEDS, CLIENTS, CLASSES, BATCH = [0, 1, 2], 5, 10, 32


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    with redirect_stdout(sys.stderr):
        action()
    return time.perf_counter() - started


def bare_round(
    head: nn.Linear, features: Callable[[Tensor], Tensor], labels: Tensor, train: int
) -> None:
    """FedAvg over the first `train` images, and a test on the rest."""
    start, states = {name: each.clone() for name, each in head.state_dict().items()}, []
    for own in torch.randperm(train).chunk(CLIENTS):
        head.load_state_dict(start)
        optimizer = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9)
        for batch in own.split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(head(features(batch)), labels[batch]).backward()
            optimizer.step()
        states.append({name: each.clone() for name, each in head.state_dict().items()})
    head.load_state_dict({name: sum(s[name] for s in states) / len(states) for name in start})
    with torch.no_grad():
        for batch in torch.arange(train, len(labels)).split(BATCH):
            head(features(batch)).argmax(1)


def main(model: str = "resnet50.a1_in1k", images: int = 2000, rounds: int = 20) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (images, 32, 32, 3), np.uint8)
    labels, train, runs = np.arange(images) % CLASSES, images * 4 // 5, len(ALGORITHMS) * len(SEEDS)
    backbone: Any = timm.create_model(model, pretrained=True, num_classes=0).eval()
    backbone.to(memory_format=torch.channels_last)
    head, every = nn.Linear(backbone.num_features, CLASSES), torch.arange(images)

    @torch.no_grad()
    def computed(batch: Tensor) -> Tensor:
        small = torch.from_numpy(pixels)[batch].permute(0, 3, 1, 2) / 255
        return torch.as_tensor(backbone(F.interpolate(small, 224, mode="bilinear")))

    # The forward pass gets the batch size that is fastest here.
    computed(every[:BATCH])
    size = min(
        (4, 8, 16, 32), key=lambda n: seconds(lambda: list(map(computed, every[:64].split(n))))
    )
    parts: list[Tensor] = []
    one_pass = seconds(lambda: parts.extend(map(computed, every.split(size))))
    cached, targets = torch.cat(parts), torch.from_numpy(labels)
    recomputing = seconds(lambda: bare_round(head, computed, targets, train))
    by_hand = sum(
        seconds(lambda: bare_round(head, cached.__getitem__, targets, train)) for _ in range(rounds)
    )

    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEDBENCH_CACHE"] = folder
        np.savez(
            data := Path(folder, "data.npz"),
            x_train=pixels[:train],
            y_train=labels[:train],
            x_test=pixels[train:],
            y_test=labels[train:],
        )
        spec = {
            "datasets": [
                {"name": "npz", "path": data, "partition": {"name": "iid", "clients": CLIENTS}}
            ],
            "architectures": [
                {"name": "timm", "model": model, "pretrained": True, "trainable": "head"}
            ],
            "algorithms": ALGORITHMS,
            "seeds": SEEDS,
            "train": {"rounds": rounds, "batch_size": BATCH, "image_size": 224},
        }
        first, second = (seconds(partial(fedbench.sweep, spec, Path(folder, out))) for out in "ab")
    for name, taken in {
        f"one forward pass, in batches of {size}": one_pass,
        "fedbench, with its start-up": first,
        "fedbench again, into another folder": second,
        "a bare loop that caches by hand (one run, scaled)": one_pass + runs * by_hand,
        "a bare loop that recomputes (one round, scaled)": runs * rounds * recomputing,
    }.items():
        print(f"{name}: {taken:,.1f} s, {taken / one_pass:.2f} passes, {taken / first:.2f} sweeps")


if __name__ == "__main__":
    typer.run(main)
