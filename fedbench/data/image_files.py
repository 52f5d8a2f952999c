"""A dataset of image files, decoded when first needed, and to disk if it is large."""

import hashlib
import itertools
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from rich.filesize import decimal

from fedbench.data import decoding
from fedbench.data.cache import cache_folder, filling, mark_used
from fedbench.data.companions import refuse_companions
from fedbench.data.dataset import FULL_WHITE, Dataset, Hashes, Images, Indices, Pixels, hash_each
from fedbench.data.decoding import Source
from fedbench.data.dicom_tags import with_tags
from fedbench.data.image_reading import Fit
from fedbench.data.progress_bar import progress
from fedbench.utils.disk import durable, write_array_header, write_atomically
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.hashing import digest

MAX_BYTES_IN_MEMORY = 2**26
CHUNK_IMAGES = 1024
DECODER_VERSION = 1  # Increase this when the same files would decode to different pixels.
PIXELS, HASHES = "pixels.npy", "hashes.npy"

Files = Iterable[str | os.PathLike[str] | bytes]


class ImageFiles(Dataset):
    """A `Dataset` of image files, which are decoded on first use.

    A large dataset is decoded into the cache on disk, and memory-mapped from there. The attributes
    are those of `Dataset`, and the images are always RGB.

    Args:
        train_files: The path of each training image, or its file's content as bytes.
        y_train: The label of each training image, as in `Dataset`.
        test_files: The test images, in the same form. Without them, a sweep holds out a test split.
        y_test: The label of each test image.
        client_train: The client that owns each training image, for the `natural` partition.
        classes: The class names, in the order of their labels.
        resize: The side, in pixels, of the square that each image is resized to. By default, images
            that all have one size, up to 256 px, keep it, and others become 256 x 256.
        white_level: The pixel value that is white in 16-bit files. The default is 65535.
        window: The centre and the width of the values that are shown, from black to white, such as
            (40, 400) for a CT. It replaces a DICOM file's own window, and is in its rescaled units.
        fit: How an image becomes square: "stretch" it, "pad" it with black, or "crop" its centre.
        tags: The DICOM tags that hold each image's client and group, such as
            `{"client": "InstitutionName", "group": "PatientID"}`. By default, none is used.
        client_test: The client that owns each test image.
        group_train: The group of each training image, such as its patient. A held-out test split
            takes whole groups.
        group_test: The group of each test image.

    Raises:
        InputError: There are no training images, or the labels, clients or groups are invalid.
            A tag is absent, or a mask is among the files.
            An unreadable file raises it later, when the pixels are first used.

    Example:
        files = sorted(Path("scans").glob("*.png"))
        labels = [int(file.name.startswith("ill")) for file in files]
        data = fedbench.ImageFiles(files, labels, classes=["healthy", "ill"], resize=128)
    """

    def __init__(
        self,
        train_files: Files,
        y_train: ArrayLike,
        test_files: Files = (),
        y_test: ArrayLike | None = None,
        client_train: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        resize: int | None = None,
        *,
        white_level: int | None = None,
        window: tuple[float, float] | None = None,
        fit: Fit = "stretch",
        tags: Mapping[str, str] | None = None,
        client_test: ArrayLike | None = None,
        group_train: ArrayLike | None = None,
        group_test: ArrayLike | None = None,
    ) -> None:
        train: list[Source] = [os.fspath(file) for file in train_files]
        test: list[Source] = [os.fspath(file) for file in test_files]
        if not train:
            raise InputError("there are no training images; add some")
        self._sources = train + test
        self._resize, self._tags = resize, dict(tags or {})
        self._options = _reading_options(white_level, window, fit)
        of_train = with_tags({"client": client_train, "group": group_train}, self._tags, train)
        of_test = with_tags({"client": client_test, "group": group_test}, self._tags, test)
        clients, groups = ((of_train[name], of_test[name]) for name in ("client", "group"))
        self._label((len(train), len(test)), (y_train, y_test), clients, groups, classes)
        refuse_companions(self._sources, np.concatenate([self.y_train, self.y_test]))

    def with_validation(
        self,
        images: Files,
        labels: ArrayLike,
        *,
        clients: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Add a validation split, which `tune` then uses. A sweep never sees it.

        Args:
            images: The path of each validation image, or its file's content as bytes.
            labels: The label of each.
            clients: The client that owns each, unless `tags` gives it.
            groups: The group of each, unless `tags` gives it.

        Returns:
            A copy of this dataset, with the validation split.

        Raises:
            InputError: The labels, clients or groups are invalid, a tag is absent, or a mask is
                among the files.
        """
        files: list[Source] = [os.fspath(file) for file in images]
        own = with_tags({"client": clients, "group": groups}, self._tags, files)
        whole = super().with_validation(files, labels, clients=own["client"], groups=own["group"])
        assert whole._validation is not None
        refuse_companions(files, whole._validation.y_test)
        return whole

    @property
    def _train_size(self) -> int:
        return len(self.y_train)

    @property
    def _reading(self) -> dict[str, Any]:
        return super()._reading | self._options

    def _cache_key(self, files: str) -> str:
        key = [files, self._resize, self._options["white_level"], DECODER_VERSION]
        # The first release's keys stay valid, except where it ignored white_level in colour files.
        is_default = self._options == {"white_level": FULL_WHITE}
        return digest(key if is_default else [*key, self._options])

    def name_of(self, image: int) -> str:
        """Return the name that messages use for an image.

        Args:
            image: The image's index. The test images are numbered after the training images.

        Returns:
            The file's name or, for an image given as bytes, a name such as "test image 3".
        """
        source = self._sources[image]
        return Path(source).name if isinstance(source, str) else super().name_of(image)

    def _subset(self, train: Indices, test: Indices, *, held_out: bool) -> Self:
        subset, side = super()._subset(train, test, held_out=held_out), decoding.LARGEST_KEPT
        if "images" in vars(self) and self.image_shape == (side, side):
            # The subset keeps this size, even without the image that caused the resizing.
            subset._resize = side
        return subset

    def _keep_images(self, train: Indices, test: Indices) -> None:
        self._sources = [self._sources[at] for at in np.concatenate([train, test])]

    def _replace_test_images(self, images: Files) -> int:
        self._sources = self._sources[: self._train_size] + [os.fspath(file) for file in images]
        return len(self._sources) - self._train_size

    def _load(self) -> Images:
        """Load the images from the cache, or decode them.

        The cache key is the files' content. A small index file maps their metadata to that key,
        so that a later load does not have to read them all.
        """
        cache, state = cache_folder("images"), self._state()
        index_file = cache / f"{state}.txt"
        with suppress(NotCached, OSError, ValueError):
            return self._mapped(cache / index_file.read_text(encoding="ascii"))
        folder = cache / self._cache_key(self._content())
        try:
            images = self._mapped(folder)
        except NotCached:
            try:
                images = self._decode(self._resize, folder, state)
            except decoding.NeedsResizing:
                images = self._decode(decoding.LARGEST_KEPT, folder, state)
        if images.file:
            with suppress(OSError):  # A shared cache may be read-only.
                write_atomically(index_file, folder.name.encode())
        return images

    def _state(self) -> str:
        """Return a digest that changes with any file. Like git, it trusts the change time."""
        hasher, problems, self._encoded_bytes = hashlib.sha256(), [], 0
        for source in self._sources:
            if isinstance(source, bytes):
                hasher.update(hashlib.sha256(source).digest())
                self._encoded_bytes += len(source)
                continue
            try:
                # os.stat avoids the cost of making a Path for each file.
                found = os.stat(source)  # noqa: PTH116
            except OSError as error:
                problems.append(f"{source} ({error.strerror})")
                continue
            self._encoded_bytes += found.st_size
            facts = (source, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            hasher.update(repr(facts).encode())
        decoding.refuse_unreadable(problems)
        return self._cache_key(hasher.hexdigest())

    def _content(self) -> str:
        hasher, count = hashlib.sha256(), len(self._sources)
        is_large = self._encoded_bytes > MAX_BYTES_IN_MEMORY
        with progress(f"Reading {count:,} images" if is_large else "", count) as advance:
            for source in self._sources:
                with suppress(OSError):  # Decoding reports an unreadable file later.
                    content = source if isinstance(source, bytes) else Path(source).read_bytes()
                    hasher.update(hashlib.sha256(content).digest())
                advance(1)
        return hasher.hexdigest()

    def _decode(self, side: int | None, folder: Path, state: str) -> Images:
        count = len(self._sources)
        with closing(decoding.decode_each(self._sources, side, self._options)) as decoded:
            first = next(decoded)
            every = itertools.chain([first], decoded)
            if max(first.nbytes * count, self._encoded_bytes) <= MAX_BYTES_IN_MEMORY:
                pixels = np.empty((count, *first.shape), np.uint8)
                for at, image in enumerate(every):
                    pixels[at] = image
                return Images(pixels[: self._train_size], pixels[self._train_size :])
            with filling(folder) as unfinished:
                # Another process may have filled the cache while this one waited for the lock.
                with suppress(NotCached):
                    return self._mapped(folder)
                hashes = _write(every, count, first, unfinished)
                if self._state() != state:
                    raise InputError("some images changed while they were read; run it again")
                with durable(folder / HASHES) as out:
                    np.save(out, hashes)
                unfinished.replace(folder / PIXELS)
        return self._mapped(folder)

    def _mapped(self, folder: Path) -> Images:
        """Map a cached dataset, after checking every image. Raise `NotCached` if that fails."""
        try:
            hashes = np.load(folder / HASHES)
            images = Images.mapped(folder / PIXELS, self._train_size, hashes)
        except Exception as error:  # A damaged header can raise nearly anything.
            raise NotCached from error
        # A file that could not be read makes the folder's name that of the other files' cache.
        is_whole = hashes.shape == (len(self._sources),) and hashes.dtype == np.uint64
        is_whole &= images.train.dtype == np.uint8 and images.train.flags.c_contiguous
        if not (is_whole and np.array_equal(_hash_all(images), hashes)):
            raise NotCached
        mark_used(folder)
        return images


def _reading_options(
    white_level: int | None, window: tuple[float, float] | None, fit: Fit
) -> dict[str, Any]:
    """Return the arguments for `read_image`. Those that the first release lacked count if set."""
    options: dict[str, Any] = {"white_level": white_level or FULL_WHITE}
    if fit not in get_args(Fit):
        raise InputError(unknown("fit", fit, get_args(Fit)), "fit")
    if fit != "stretch":
        options["fit"] = fit
    if window is not None:
        if white_level:
            raise InputError("replaces white_level; keep one of them", "window")
        if np.shape(window) != (2,) or not all(map(math.isfinite, window)) or window[1] <= 0:
            raise InputError("should be a centre and a width above 0, such as [40, 400]", "window")
        options["window"] = list(map(float, window))
    return options


class NotCached(Exception):
    """The cache lacks the dataset, or its copy is damaged."""


def _hash_all(images: Images) -> Hashes:
    """hashlib releases the interpreter's lock, so threads check a large cache on all cores."""
    splits = (images.train, images.test)
    chunks = [
        own[at : at + CHUNK_IMAGES] for own in splits for at in range(0, len(own), CHUNK_IMAGES)
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(hash_each, map(np.asarray, chunks))))


def _write(every: Iterator[Pixels], count: int, like: Pixels, file: Path) -> Hashes:
    """Write an .npy file one image at a time, and return the hash of each image."""
    size, cache = count * like.nbytes, file.parents[2]
    if size > (free := shutil.disk_usage(cache).free):
        raise InputError(
            f"decoded, the images take {decimal(size)}, and the cache {cache} has {decimal(free)} "
            "free; empty it, set FEDBENCH_CACHE to a larger disk, or set a smaller resize"
        )
    title = f"Decoding {count:,} images to {file.parent} ({decimal(size)})"
    with durable(file) as out, progress(title, count) as advance:

        def written(pixels: Pixels) -> Pixels:
            out.write(pixels.data)
            advance(1)
            return pixels

        write_array_header(out, (count, *like.shape), like.dtype)
        return hash_each(map(written, every))
