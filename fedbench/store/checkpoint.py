"""A run's tensors on disk. Each file is named for its round, and counts once that round commits."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fedbench.store.folders import RunFolder
from fedbench.store.records import State

Tensors = dict[str, Tensor]
_SERVER = -1


class Checkpoint:
    """Also the home of clients' states between visits, so that they take no memory."""

    def __init__(self, folder: RunFolder, rounds_done: int) -> None:
        self._folder, self._writing = folder, rounds_done + 1
        self._latest: dict[int, int] = {}  # owner -> round
        self._outdated: list[Path] = []
        folder.checkpoint.mkdir(exist_ok=True)
        for number, owner in sorted(map(_parse, folder.checkpoint.glob("round-*.safetensors"))):
            if number <= rounds_done:
                self._replace(owner, number)
            else:  # of a round that never committed
                self._file(owner, number).unlink()

    def __iter__(self) -> Iterator[int]:
        return (owner for owner in self._latest if owner != _SERVER)

    def get(self, client: int) -> Tensors | None:
        if client not in self._latest:
            return None
        return safetensors.torch.load_file(self._file(client, self._latest[client]))

    def __setitem__(self, client: int, state: Tensors) -> None:
        safetensors.torch.save_file(state, self._file(client, self._writing))
        self._replace(client, self._writing)

    def server_state(self) -> Tensors:
        return safetensors.torch.load_file(self._file(_SERVER, self._writing - 1))

    def commit(self, server_state: Tensors, state: State) -> None:
        self[_SERVER] = server_state
        self._folder.commit(state)
        self._writing += 1
        while self._outdated:
            self._outdated.pop().unlink()

    def save_final_weights(self, weights: Tensors, local_weights: Iterable[Tensors]) -> None:
        safetensors.torch.save_file(weights, self._folder.weights_file)
        local = {
            f"{client}/{name}": tensor
            for client, tensors in enumerate(local_weights)
            for name, tensor in tensors.items()
        }
        if local:
            safetensors.torch.save_file(local, self._folder.local_weights_file)

    def finish(self, state: State) -> None:
        self._folder.commit(state)
        shutil.rmtree(self._folder.checkpoint)

    def _replace(self, owner: int, number: int) -> None:
        if owner in self._latest:
            self._outdated.append(self._file(owner, self._latest[owner]))
        self._latest[owner] = number

    def _file(self, owner: int, number: int) -> Path:
        name = "server" if owner == _SERVER else owner
        return self._folder.checkpoint / f"round-{number}-{name}.safetensors"


def _parse(file: Path) -> tuple[int, int]:
    _, number, owner = file.stem.split("-")
    return int(number), _SERVER if owner == "server" else int(owner)
