"""Passing a message to a fork: its tensors through shared memory, and the rest as a pickle."""

import io
import mmap
import os
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64  # Torch aligns its own tensors so.


class Envelope(NamedTuple):
    """A message without its tensors, which is small enough for a pipe."""

    pickled: bytes
    layout: list[tuple[int, tuple[int, ...], np.dtype[Any]]]  # Offset, shape and type.


class Mailbox:
    """Shared memory that grows to what it is given. It has no name, so a kill leaves nothing."""

    def __init__(self) -> None:
        self._file = os.memfd_create("fedbench")
        self._memory = mmap.mmap(-1, 1)
        self._addresses: set[int] = set()

    def put(self, message: object) -> Envelope:
        """It overwrites the message before, whose tensors may be part of this one."""
        pickler = _TensorCollector(pickled := io.BytesIO())
        pickler.dump(message)
        tensors = [t.clone() if t.data_ptr() in self._addresses else t for t in pickler.tensors]
        envelope, end = Envelope(pickled.getvalue(), []), 0
        for tensor in tensors:
            envelope.layout.append((end, tuple(tensor.shape), tensor.numpy().dtype))
            end += tensor.nbytes + -tensor.nbytes % ALIGNMENT
        if end > os.fstat(self._file).st_size:
            os.ftruncate(self._file, end)
        for shared, tensor in zip(self._views(envelope), tensors, strict=True):
            shared.copy_(tensor)
        return envelope

    def get(self, envelope: Envelope) -> Any:
        """The message's tensors are views of the shared memory, valid until the next `put`."""
        unpickler = _TensorProvider(io.BytesIO(envelope.pickled))
        unpickler.tensors = self._views(envelope)
        self._addresses = {tensor.data_ptr() for tensor in unpickler.tensors}
        return unpickler.load()

    def close(self) -> None:
        os.close(self._file)

    def _views(self, envelope: Envelope) -> list[Tensor]:
        if (size := os.fstat(self._file).st_size) > len(self._memory):
            self._memory = mmap.mmap(self._file, size)
        return [
            torch.from_numpy(np.ndarray(shape, dtype, self._memory, offset))
            for offset, shape, dtype in envelope.layout
        ]


class _TensorCollector(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[Tensor] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Tensor):
            return None
        self.tensors.append(value.detach())
        return len(self.tensors) - 1


class _TensorProvider(pickle.Unpickler):
    tensors: list[Tensor]

    def persistent_load(self, index: int) -> Tensor:
        return self.tensors[index]
