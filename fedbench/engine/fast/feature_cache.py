"""The features of images on disk. Each is found by its image's content, in whatever dataset."""

import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from rich.filesize import decimal
from torch import Tensor

from fedbench.data.cache import filling, mark_used
from fedbench.data.dataset import Hashes
from fedbench.utils.disk import write_atomically
from fedbench.utils.errors import InputError


class FeatureCache:
    """One backbone's folder. Its files are mapped, so all workers share one copy in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rows: dict[int, Tensor] = {}
        self._files: set[Path] = set()
        self._read_new_files()
        mark_used(folder)

    def missing(self, hashes: Hashes) -> list[int]:
        """Return the position of each image that has no features yet, without its copies."""
        first = np.sort(np.unique(hashes, return_index=True)[1]).tolist()
        return [at for at in first if int(hashes[at]) not in self._rows]

    def rows(self, hashes: Iterable[int]) -> Tensor:
        return torch.stack([self._rows[each] for each in hashes])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other process that is adding features, and take in what it added."""
        with filling(self.folder):
            self._read_new_files()
            yield

    def check_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"the frozen layers' features take {decimal(size)}, and {self.folder.parent} has "
                f"{decimal(free)} free; set FEDBENCH_CACHE to a larger disk, or use --fast none"
            )

    def add(self, hashes: Hashes, features: Sequence[Tensor]) -> None:
        tensors = {
            "hashes": torch.from_numpy(hashes.view(np.int64)),
            "rows": torch.cat([*features]),
        }
        content = safetensors.torch.save(tensors)
        file = self.folder / f"{uuid.uuid4().hex[:16]}-{zlib.crc32(content):08x}.safetensors"
        write_atomically(file, content, flush=False)
        self._map(file)

    def _read_new_files(self) -> None:
        for file in sorted(set(self.folder.glob("[!.]*.safetensors")) - self._files):
            # The images of a damaged file count as missing, and are computed again.
            if file.stem.endswith(f"-{zlib.crc32(file.read_bytes()):08x}"):
                self._map(file)

    def _map(self, file: Path) -> None:
        tensors = safetensors.torch.load_file(file)
        hashes = tensors["hashes"].numpy().view(np.uint64).tolist()
        self._rows.update(zip(hashes, tensors["rows"], strict=True))
        self._files.add(file)
