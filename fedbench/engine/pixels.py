"""Where a split's uint8 pixels are kept, and how a batch of them reaches the device."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedbench.data.dataset import Dataset, Indices, Pixels
from fedbench.engine import hardware

# The data, or copies of the model, may take this share of a GPU's free memory.
MEMORY_SHARE = 0.5
UPLOAD_BYTES = 2**28
BATCHES_AHEAD = 4


def is_uploaded(data: Dataset, device: torch.device, memory_share: float) -> bool:
    size = data.x_train.nbytes + data.x_test.nbytes
    return device.type == "cuda" and size < memory_share * hardware.free_memory(device)


def keep_pixels(pixels: Pixels, device: torch.device, upload: bool) -> "HostPixels":
    if upload:
        return UploadedPixels(pixels, device)
    # On a CPU the cores are busy training, and a process with threads cannot fork.
    return (PrefetchedPixels if device.type == "cuda" else HostPixels)(pixels, device)


class HostPixels:
    """They stay in place, even in a file that is larger than memory."""

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self._pixels, self._device = pixels, device

    def expect(self, batches: Iterable[Indices]) -> None:
        """Announce the batches that will be taken next. Others may still be taken."""

    def take(self, chosen: Indices) -> Tensor:
        return self._read(chosen).to(self._device, non_blocking=True)

    def _read(self, chosen: Indices) -> Tensor:
        return torch.from_numpy(self._pixels[chosen])


class PrefetchedPixels(HostPixels):
    """Threads read the expected batches into pinned memory, while the GPU trains."""

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        super().__init__(pixels, device)
        self._threads = ThreadPoolExecutor(BATCHES_AHEAD)
        self._expected: Iterator[Indices] = iter(())
        self._begun: deque[tuple[Indices, Future[Tensor]]] = deque()

    def expect(self, batches: Iterable[Indices]) -> None:
        self._expected = iter(batches)
        self._begun.clear()
        self._read_ahead()

    def take(self, chosen: Indices) -> Tensor:
        if not (self._begun and np.array_equal(self._begun[0][0], chosen)):
            return super().take(chosen)
        _, reading = self._begun.popleft()
        self._read_ahead()
        return reading.result().to(self._device, non_blocking=True)

    def _read_ahead(self) -> None:
        for batch in islice(self._expected, BATCHES_AHEAD - len(self._begun)):
            self._begun.append((batch, self._threads.submit(self._read, batch)))

    def _read(self, chosen: Indices) -> Tensor:
        pixels = super()._read(chosen)
        return pixels.pin_memory() if self._device.type == "cuda" else pixels


class UploadedPixels(HostPixels):
    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        super().__init__(pixels, device)
        self._uploaded = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
        size = max(1, UPLOAD_BYTES // pixels[0].nbytes)
        for start in range(0, len(pixels), size):
            self._uploaded[start : start + size] = torch.tensor(pixels[start : start + size])

    def take(self, chosen: Indices) -> Tensor:
        return self._uploaded[torch.from_numpy(chosen).to(self._device, non_blocking=True)]
