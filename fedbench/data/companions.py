"""Refusing masks and other files that belong to a scan, and would be trained on as scans."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from fedbench.data.dataset import Indices
from fedbench.data.decoding import Source
from fedbench.utils.errors import InputError

KIND = (
    "(?:mask|seg|segmentation|gt|groundtruth|anno|annotation|superpixel|overlay|thumb|thumbnail)s?"
)
# This finds the word in the name of a file or of its folder, without the cost of a Path.
ANY = re.compile(rf"(?<![a-z]){KIND}(?![a-z])[^/\\]*([/\\][^/\\]*)?$", re.IGNORECASE)
SUFFIX = re.compile(rf"(.+?)([-_. ]{KIND})(?:[-_ ]?\d+)?", re.IGNORECASE)
PREFIX = re.compile(rf"({KIND}[-_. ])(.+)", re.IGNORECASE)


def refuse_companions(sources: Sequence[Source], labels: Indices) -> None:
    """A companion has its scan's label. That spares a dataset in which `mask` is a class."""
    files = {at: each for at, each in enumerate(sources) if isinstance(each, str)}
    suspects = [at for at, file in files.items() if ANY.search(file)]
    if not suspects:
        return
    paths = {at: PurePath(file) for at, file in files.items()}
    scans: dict[tuple[PurePath, str, bytes], PurePath] = {}
    for at, path in paths.items():
        if not re.fullmatch(KIND, path.parent.name, re.IGNORECASE):
            scans[path.parent / "*", path.stem, labels[at].tobytes()] = path
            scans[path.parent.parent / "*", path.stem, labels[at].tobytes()] = path
        scans[path.parent, path.stem, labels[at].tobytes()] = path
    found = {
        paths[at]: (scan, pattern)
        for at in suspects
        for folder, stem, pattern in _possible_scans(paths[at])
        if (scan := scans.get((folder, stem, labels[at].tobytes())))
    }
    for path, (scan, pattern) in found.items():
        raise InputError(
            f"{len(found):,} of the files are masks or other companions of a scan, such as {path} "
            f'beside {scan}; leave them out with ignore: ["{pattern}"], or move them away'
        )


def _possible_scans(path: PurePath) -> Iterator[tuple[PurePath, str, str]]:
    """Yield the folder and the stem that its scan would have, and a pattern for its kind."""
    stem = path.stem
    if match := SUFFIX.fullmatch(stem):
        yield path.parent, (stem := match[1]), f"*{match[2]}*"
    elif match := PREFIX.fullmatch(stem):
        yield path.parent, (stem := match[2]), f"{match[1]}*"
    if re.fullmatch(KIND, path.parent.name, re.IGNORECASE):
        # The scan is in the folder above this one, or in a folder beside it.
        yield path.parent.parent / "*", stem, path.parent.name
