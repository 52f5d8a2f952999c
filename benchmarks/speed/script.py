"""A workload written out in full, so that every contender trains on the same batches."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.speed.cnn import cnn

CLASSES = 10


@dataclass(frozen=True)
class Script:
    """One run, with the batches of every round."""

    folder: Path  # It holds the pixels and the initial weights.
    run_id: str
    labels: list[str]  # These are the architecture's and the algorithm's.
    architecture: dict[str, Any]
    algorithm: dict[str, Any]
    train: dict[str, Any]
    clients: int
    # Each visit is a client and the indices of its images, in order.
    rounds: list[list[tuple[int, list[int]]]]

    @classmethod
    def read_all(cls, folder: Path) -> list[Self]:
        return [cls(folder, **each) for each in json.loads((folder / "runs.json").read_bytes())]

    def model(self) -> nn.Module:
        """Build the model from standard layers, with the run's initial weights."""
        name, options = self.architecture["name"], self.architecture["options"]
        if name == "cnn":
            model = cnn(CLASSES)
        elif name == "timm":
            import timm

            model = timm.create_model(options["model"], num_classes=CLASSES)
        else:
            import fedbench

            model = fedbench.create_model(name, CLASSES, **options)
        model.load_state_dict(torch.load(self.folder / f"{self.run_id}.pt"))
        return model

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {file.stem: np.load(file, mmap_mode="r") for file in self.folder.glob("*.npy")}

    def examples(self, chosen: list[int] | slice, split: str = "train") -> tuple[Tensor, Tensor]:
        pixels, labels = (torch.tensor(self.arrays[f"{xy}_{split}"][chosen]) for xy in "xy")
        return self.images(pixels), labels

    def images(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).contiguous().float().div_(127.5).sub_(1)
        if images.shape[-1] != (size := self.train["image_size"]):
            images = F.interpolate(images, size, mode="bilinear")
        return images.expand(-1, 3, -1, -1)

    def batches(self, chosen: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
        images, labels = self.examples(chosen)
        size = self.train["batch_size"]
        return zip(images.split(size), labels.split(size), strict=True)

    def hand_in(self, model: nn.Module) -> None:
        torch.save(model.state_dict(), f"{self.run_id}.pt")
