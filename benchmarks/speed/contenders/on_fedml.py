"""FedML's single-process simulator. `fedml.init()` contacts its vendor, so it is never called."""

import copy
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import fedml
import torch
from torch import Tensor

from benchmarks.speed.clock import tick
from benchmarks.speed.script import CLASSES, Script


class Loader:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.images: list[int] = []

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.script.batches(self.images)


def main(folder: Path) -> None:
    (script,) = Script.read_all(folder)
    model, size = script.model(), len(script.rounds[0][0][1])
    loaders = {client: Loader(script) for client in range(script.clients)}
    arguments = SimpleNamespace(
        training_type="simulation",
        backend="sp",
        federated_optimizer="FedAvg",
        dataset="custom",
        client_num_in_total=script.clients,
        client_num_per_round=len(script.rounds[0]),
        comm_round=len(script.rounds),
        epochs=1,
        client_optimizer="sgd",
        learning_rate=script.train["lr"],
        frequency_of_the_test=sys.maxsize,
        enable_wandb=False,
        ci=0,
    )
    fedml.core.mlops.pre_setup(arguments)  # Otherwise FedML's first log line would call init().
    sizes = dict.fromkeys(loaders, size)
    data = [size * script.clients, 0, None, None, sizes, loaders, loaders, CLASSES]
    runner = fedml.FedMLRunner(arguments, torch.device("cpu"), data, model)
    simulator = runner.runner.fl_trainer

    def sample(index: int, *_: object) -> list[int]:
        if index:
            tick()
        for client, images in script.rounds[index]:
            loaders[client].images = images
        return [client for client, _ in script.rounds[index]]

    simulator._client_sampling = sample
    simulator._local_test_on_all_clients = lambda _: None
    # FedML's initial weights alias the model, so each client would start from the previous one.
    first = [copy.deepcopy(model.state_dict())]
    simulator.model_trainer.get_model_params = lambda: first.pop() if first else model.state_dict()
    runner.run()
    tick()
    script.hand_in(model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
