"""`fedbench cache`: what the cache holds, and the removal of what is no longer used."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from rich.console import Console
from rich.filesize import decimal

from fedbench.data.cache import cache_folder
from fedbench.report.terminal import print_table
from fedbench.utils.errors import InputError
from fedbench.utils.text import count

PARTS = {
    "downloads": "a download",
    "images": "decoded images",
    "features": "frozen layers' features",
    "plugins": "a plug-in's copy",
}
SECONDS_A_DAY = 24 * 3600


class CachedItem(NamedTuple):
    kind: str
    folder: Path
    size: int
    days_unused: float


def print_cache(console: Console) -> None:
    items = sorted(_items(), key=lambda item: -item.size)
    title = f"{cache_folder('')} holds {_total(items)}"
    rows = [
        [item.kind, _name(item), decimal(item.size), count(int(item.days_unused), "day")]
        for item in items
    ]
    print_table(console, title, ["content", "name", "size", "unused for"], rows)


def prune_cache(console: Console, days: float) -> None:
    """Remove each item that no command has used for this many days."""
    removed = []
    for item in [item for item in _items() if item.days_unused >= days]:
        try:
            # A process that is filling the folder holds this lock.
            with suppress(Timeout), FileLock(item.folder / ".lock", timeout=0):
                shutil.rmtree(item.folder)
                removed.append(item)
        except OSError as error:
            raise InputError(f"cannot remove {item.folder} ({error.strerror})") from None
    for note in cache_folder("images").glob("*.txt"):  # Each names the folder of some files.
        with suppress(OSError, ValueError):
            if _is_digest(note.stem) and not (note.parent / note.read_text("ascii")).exists():
                note.unlink()
    console.print(f"Removed {_total(removed)}.")


def _items() -> Iterator[CachedItem]:
    """Only folders that are named by a digest are ours, wherever FEDBENCH_CACHE points."""
    for part, kind in PARTS.items():
        for folder in cache_folder(part).glob("*"):
            if _is_digest(folder.name) and folder.is_dir() and not folder.is_symlink():
                size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
                unused = max(0, time.time() - folder.stat().st_mtime)
                yield CachedItem(kind, folder, size, unused / SECONDS_A_DAY)


def _is_digest(name: str) -> bool:
    return bool(re.fullmatch("([0-9a-f]{16}){1,2}", name))


def _name(item: CachedItem) -> str:
    files = sorted(file.name for file in item.folder.glob("[!.]*") if file.is_file())
    return (
        files[0]
        if files and item.kind in (PARTS["downloads"], PARTS["plugins"])
        else item.folder.name
    )


def _total(items: list[CachedItem]) -> str:
    return f"{count(len(items), 'item')}, {decimal(sum(item.size for item in items))}"
