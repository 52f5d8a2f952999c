"""BlazeFL's thread pool on free-threaded Python, which its authors give as its fastest mode."""

import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from blazefl.contrib import FedAvgBaseServerHandler, FedAvgThreadPoolClientTrainer
from torch import Tensor, nn

from benchmarks.speed.clock import tick
from benchmarks.speed.script import Script


class Scripted:
    """It is both BlazeFL's model selector and its dataset. Each thread keeps one model."""

    def __init__(self, script: Script) -> None:
        self._script, self._own = script, threading.local()
        self._building = threading.Lock()
        self.visits: dict[int, list[int]] = {}

    def select_model(self, _: str) -> nn.Module:
        if not hasattr(self._own, "model"):
            with self._building:
                self._own.model = self._script.model()
        model: nn.Module = self._own.model
        return model

    def get_dataloader(self, cid: int, **_: Any) -> Iterator[tuple[Tensor, Tensor]]:
        return self._script.batches(self.visits[cid])


def main(folder: Path) -> None:
    torch.set_num_threads(1)  # Each core trains a client of its own.
    (script,) = Script.read_all(folder)
    scripted, train = Scripted(script), script.train
    both = {"model_selector": scripted, "model_name": "", "dataset": scripted, "device": "cpu"}
    both |= {"num_clients": script.clients, "batch_size": train["batch_size"], "seed": 0}
    server = FedAvgBaseServerHandler(
        **both, global_round=len(script.rounds), sample_ratio=len(script.rounds[0]) / script.clients
    )
    trainer = FedAvgThreadPoolClientTrainer(
        **both, epochs=1, lr=train["lr"], num_parallels=len(os.sched_getaffinity(0))
    )
    for visits in script.rounds:
        scripted.visits = dict(visits)
        trainer.local_process(server.downlink_package(), list(scripted.visits))
        for package in trainer.uplink_package():
            server.load(package)
        tick()
    script.hand_in(server.model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
