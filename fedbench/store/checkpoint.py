"""A run's tensors on disk. Every file has its checksum in its name, and is never changed.

A checkpoint is valid once its list of files is written. The previous one is kept in case of damage.
A run that chooses its final round also lists the files of its best round so far.
"""

import math
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import psutil
import safetensors.torch
from pydantic import Field

from fedbench.store.folders import RunFolder
from fedbench.store.migration.upgrades import upgrade_checkpoint
from fedbench.store.records import Record, RunState
from fedbench.utils.disk import sync, write_atomically
from fedbench.utils.tensors import Tensors

# Checkpoints take at most this share of a run's time, unless they would be too far apart.
MAX_SHARE_OF_TIME = 0.04
MAX_SECONDS_APART = 600
NEGLIGIBLE_BYTES = 2**20
# Each checkpoint holds the whole curve. So the next waits until the curve has grown by this share,
# unless that takes too long. The bytes that a run writes then grow no faster than its rounds.
CURVE_GROWTH = 0.04
MAX_SECONDS_FOR_GROWTH = 60
MAX_SPILLED = 0.1  # At most this share of clients is written between two checkpoints.
# The limit is low: up to eight workers run by default, and a job may get only part of the memory.
MAX_BYTES_HELD = min(psutil.virtual_memory().total // 16, 2**32)
MAX_CLIENTS_HELD = 100
FEW_BYTES = 2**26
_SERVER = -1  # The server's state is stored like that of a client with this number.


def are_held(clients: int, state_bytes: int) -> bool:
    """Tell whether client states stay in memory. Memory use must not grow with many clients."""
    total = clients * state_bytes
    return total <= MAX_BYTES_HELD and (clients <= MAX_CLIENTS_HELD or total <= FEW_BYTES)


class _Contents(Record):
    state: RunState
    files: dict[int, str]  # The key is the client.
    best_files: dict[int, str] = Field(default_factory=dict)


class Checkpoint:
    """A run's checkpoints. It also stores the client states, in memory or in files."""

    def __init__(self, folder: RunFolder, clients: int) -> None:
        self._folder = folder
        self._clients = clients
        self._files: dict[int, str] = {}
        self._best_files: dict[int, str] = {}
        self._held: dict[int, Tensors] = {}
        self._unsaved: set[int] = set()
        self._committed: set[str] = set()  # These files form the latest checkpoint.
        self._older: set[str] = set()  # Only the previous checkpoint needs these files.
        self._due = 0.0
        self._due_round = 0
        self._due_without_growth = 0.0
        self._spilled: set[int] = set()  # These clients were written since the latest checkpoint.
        self._saved_bytes = 0
        self.spill_seconds = 0.0  # Rounds spent this time writing client states to disk.

    def resume(self, state: RunState) -> RunState:
        """Return the state of the latest intact checkpoint, which may be earlier than `state`."""
        folder = self._folder.checkpoint
        was_kept = folder.exists()  # A pruned trial's checkpoint is deleted.
        folder.mkdir(exist_ok=True)
        resumed = RunState()
        for file in sorted(folder.glob("round-*.json"), reverse=True):
            contents = self._read_if_intact(file)
            if contents:
                resumed = contents.state
                self._files = contents.files
                self._best_files = contents.best_files
                self._committed = {file.name, *self._listed_files}
                break
        if was_kept and resumed.rounds_done < state.rounds_done:
            warnings.warn(
                f"the checkpoint of round {state.rounds_done} in {folder} is damaged, so training "
                f"resumes from round {resumed.rounds_done + 1}",
                stacklevel=1,
            )
        self._older = {file.name for file in self._folder.checkpoint_files()} - self._committed
        return resumed

    def __iter__(self) -> Iterator[int]:
        """Yield the clients that have a state."""
        owners = self._files.keys() | self._held.keys()
        return iter(owners - {_SERVER})

    def get(self, client: int) -> Tensors | None:
        if client in self._held:
            return self._held[client]
        if client not in self._files:
            return None
        stored = safetensors.torch.load_file(self._folder.checkpoint / self._files[client])
        # A file's tensors are not aligned in memory, and some CPUs then add in another order.
        return {name: tensor.clone() for name, tensor in stored.items()}

    def __setitem__(self, client: int, state: Tensors) -> None:
        state_bytes = sum(tensor.nbytes for tensor in state.values())
        if are_held(self._clients, state_bytes):
            on_host = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            self._held[client] = on_host
            self._unsaved.add(client)
        else:
            started = time.perf_counter()
            self._save(client, state)
            self._spilled.add(client)
            self.spill_seconds += time.perf_counter() - started

    def server_state(self) -> Tensors:
        return self.get(_SERVER) or {}

    def is_due(self, rounds_done: int) -> bool:
        """Tell whether to save now: after each round, unless that would cost too much.

        It is also due when many client states were written, because only a commit frees old files.
        """
        if len(self._spilled) > MAX_SPILLED * self._clients:
            return True
        now = time.perf_counter()
        has_grown = rounds_done >= self._due_round or now >= self._due_without_growth
        return has_grown and now >= self._due

    def commit(self, server_state: Tensors, state: RunState) -> None:
        started = time.perf_counter()
        self._saved_bytes = 0
        self._save_held_clients()
        self._save(_SERVER, server_state)
        for name in self._listed_files - self._committed:
            sync(self._folder.checkpoint / name)

        state.run_id = self._folder.path.name
        listing = _Contents(state=state, files=self._files, best_files=self._best_files)
        contents = listing.model_dump_json().encode()
        contents_file = self._write(f"round-{state.rounds_done:09}", contents, ".json")
        self._folder.commit(state, flush=False)  # Reports read this copy.
        self._keep_two_checkpoints({contents_file, *self._listed_files})

        seconds = time.perf_counter() - started
        state.checkpoint_seconds += seconds
        self._spilled.clear()
        self._due_round = math.ceil(state.rounds_done * (1 + CURVE_GROWTH))
        self._due_without_growth = started + MAX_SECONDS_FOR_GROWTH
        self._due = started
        if self._saved_bytes > NEGLIGIBLE_BYTES:
            self._due += min(seconds / MAX_SHARE_OF_TIME, MAX_SECONDS_APART)

    def keep_as_best(self, server_state: Tensors, *, with_clients: bool) -> None:
        """Keep the current round for `return_to_best`. The next commit makes that durable."""
        replaced = set(self._best_files.values())
        self._best_files = {}
        if with_clients:
            self._save_held_clients()
            self._best_files = dict(self._files)
        content = safetensors.torch.save(server_state)
        self._best_files[_SERVER] = self._write("server", content, ".safetensors")
        self._remove_unless_committed(replaced - self._listed_files)

    def return_to_best(self) -> None:
        """Give out the best round's states from now on. Nothing may be committed after this."""
        self._files = dict(self._best_files)
        self._held.clear()

    def save_final_weights(
        self, weights: Tensors, local_weights: Iterable[Tensors], state: RunState
    ) -> None:
        folder = self._folder
        folder.write_final(folder.weights_file, safetensors.torch.save(weights), state)
        by_file = groupby(enumerate(local_weights), lambda pair: folder.local_weights_file(pair[0]))
        for file, clients in by_file:
            tensors = {}
            for client, client_tensors in clients:
                for name, tensor in client_tensors.items():
                    tensors[f"{client}/{name}"] = tensor
            if tensors:
                folder.write_final(file, safetensors.torch.save(tensors), state)

    def finish(self, state: RunState) -> None:
        self._folder.commit(state)
        self._folder.tidy()

    def _read_if_intact(self, file: Path) -> _Contents | None:
        """Return None if the checkpoint is another run's, or if any of its files is damaged."""
        if not _is_intact(file):
            return None
        contents = _Contents.read(file, partial(upgrade_checkpoint, self._folder.path))
        if contents.state.run_id != self._folder.path.name:
            return None
        names = {*contents.files.values(), *contents.best_files.values()}
        if not all(_is_intact(file.parent / name) for name in names):
            return None
        return contents

    def _keep_two_checkpoints(self, newest: set[str]) -> None:
        for name in self._older - newest:
            (self._folder.checkpoint / name).unlink(missing_ok=True)
        self._older = self._committed - newest
        self._committed = newest

    def _save(self, owner: int, tensors: Tensors) -> None:
        stem = "server" if owner == _SERVER else f"client-{owner}"
        replaced = self._files.get(owner)
        self._files[owner] = self._write(stem, safetensors.torch.save(tensors), ".safetensors")
        if replaced and replaced != self._best_files.get(owner):
            self._remove_unless_committed([replaced])

    def _save_held_clients(self) -> None:
        for client in sorted(self._unsaved):
            self._save(client, self._held[client])
        self._unsaved.clear()

    @property
    def _listed_files(self) -> set[str]:
        return {*self._files.values(), *self._best_files.values()}

    def _remove_unless_committed(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._committed:
                (self._folder.checkpoint / name).unlink()

    def _write(self, stem: str, content: bytes, suffix: str) -> str:
        # The time makes each name unique, because two contents may share a checksum.
        name = f"{stem}-{time.time_ns():x}-{zlib.crc32(content):08x}{suffix}"
        write_atomically(self._folder.checkpoint / name, content, flush=suffix == ".json")
        self._saved_bytes += len(content)
        return name


def _is_intact(file: Path) -> bool:
    return file.is_file() and file.stem.endswith(f"{zlib.crc32(file.read_bytes()):08x}")
