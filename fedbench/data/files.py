"""A dataset of image files, decoded when first needed, and to disk if it is large."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from rich.filesize import decimal

from fedbench.data.arrays import Dataset, Images, Pixels
from fedbench.data.cache import cache_folder, filling, progress
from fedbench.data.decoding import LARGEST_KEPT, NeedsResizing, decode_each, refuse_unreadable
from fedbench.errors import InputError
from fedbench.hashing import DIGEST_LENGTH, digest

MOST_BYTES_IN_MEMORY = 2**26
DECODER_VERSION = 1  # raise it when the same files would give other pixels


class ImageFiles(Dataset):
    """As `Dataset`, with a path for each image.

    Images of one size, up to 256 px, are kept as they are. Others become 256 x 256, or `resize`.
    """

    def __init__(
        self,
        train_files: Iterable[str | os.PathLike[str]],
        y_train: ArrayLike,
        test_files: Iterable[str | os.PathLike[str]],
        y_test: ArrayLike,
        client_train: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        resize: int | None = None,
    ) -> None:
        train, test = list(map(Path, train_files)), list(map(Path, test_files))
        if not (train and test):
            raise InputError(f"there are no {'test' if train else 'training'} images; add some")
        self._files, self._resize = train + test, resize
        self._label(y_train, len(train), y_test, len(test), client_train, classes)

    @cached_property
    def images(self) -> Images:  # type: ignore[override]
        folder = cache_folder("images") / self._fingerprint()
        if not any(folder.glob("*.npy")):
            try:
                return self._decode(self._resize, folder)
            except NeedsResizing:
                return self._decode(LARGEST_KEPT, folder)
        return self._mapped(folder)

    def _fingerprint(self) -> str:
        """Changes with any file. As git does, it trusts the change time, which no tool can set."""
        hasher, problems = hashlib.sha256(), []
        for file in self._files:
            try:
                found = file.stat()
            except OSError as error:
                problems.append(f"{file} ({error.strerror})")
                continue
            facts = (str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            hasher.update(repr(facts).encode())
        refuse_unreadable(problems)
        return digest([hasher.hexdigest(), self._resize, DECODER_VERSION])

    def _decode(self, side: int | None, folder: Path) -> Images:
        with closing(decode_each(self._files, side)) as decoded:
            first = next(decoded)
            every = itertools.chain([first], decoded)
            if first.nbytes * len(self._files) <= MOST_BYTES_IN_MEMORY:
                train, test = np.split(np.stack(list(every)), [len(self.y_train)])
                return Images(train, test)
            with filling(folder) as unfinished:
                if not any(folder.glob("*.npy")):  # another process may have, while we waited
                    content = _write(every, len(self._files), first, unfinished)
                    unfinished.rename(folder / f"{content}.npy")
        return self._mapped(folder)

    def _mapped(self, folder: Path) -> Images:
        file = next(folder.glob("*.npy"))
        try:
            return Images.mapped(file, len(self.y_train), file.stem)
        except (ValueError, EOFError):
            raise InputError(f"the cached {file} is damaged; delete it to decode again") from None


def _write(every: Iterator[Pixels], count: int, like: Pixels, file: Path) -> str:
    """An .npy file, one image at a time. Returns the digest of its pixels."""
    size, cache = count * like.nbytes, file.parents[2]
    if size > (free := shutil.disk_usage(cache).free):
        raise InputError(
            f"decoded, the images take {decimal(size)}, and the cache {cache} has {decimal(free)} "
            "free; empty it, set FEDBENCH_CACHE to a larger disk, or set a smaller resize"
        )
    hasher = hashlib.sha256()
    title = f"Decoding {count:,} images to {file.parent} ({decimal(size)})"
    with file.open("wb") as out, progress(title, count) as advance:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *like.shape)}
        np.lib.format.write_array_header_1_0(out, header)
        for pixels in every:
            out.write(pixels.data)
            hasher.update(pixels.data)
            advance(1)
        out.flush()
        os.fsync(out.fileno())  # its name will vouch for its content
    return hasher.hexdigest()[:DIGEST_LENGTH]
