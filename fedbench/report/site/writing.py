"""The writing of a site. It changes only files that an earlier `publish` wrote."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fedbench.store.records import DamagedFile, Record
from fedbench.utils.disk import write_atomically
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import bytes_digest, path_digest

MANIFEST = "published.json"


class _Manifest(Record):
    files: dict[str, list[str]]  # Each file has one digest, or two while it is being replaced.


def write_site(site: Path, files: Mapping[str, bytes]) -> None:
    ours = _earlier(site)
    _refuse_obstacles(site, files)
    wanted = {name: bytes_digest(content) for name, content in sorted(files.items())}
    found = {name: path_digest(site / name) for name in (*wanted, *ours) if (site / name).exists()}
    for name in wanted:
        if name in found and found[name] not in (wanted[name], *ours.get(name, ())):
            raise _refusal(
                site / name, "was changed since it was published" if name in ours else ""
            )
    stale = [name for name in ours if name not in wanted and found.get(name) in ours[name]]
    site.mkdir(parents=True, exist_ok=True)
    both = {name: [*ours.get(name, ()), digest] for name, digest in wanted.items()}
    _Manifest(files=ours | both).write(site / MANIFEST)
    for name in (name for name in wanted if found.get(name) != wanted[name]):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(site / name, files[name], flush=False)
    for name in stale:
        (site / name).unlink()
        with suppress(OSError):  # The folder stays if it holds other files.
            (site / name).parent.rmdir()
    _Manifest(files={name: [digest] for name, digest in wanted.items()}).write(site / MANIFEST)


def _refuse_obstacles(site: Path, names: Iterable[str]) -> None:
    """Find what would stop the writing halfway, before any of it is done."""
    files = [site / name for name in names]
    for folder in sorted({each for file in files for each in file.parents} - set(site.parents)):
        if os.path.lexists(folder) and not folder.is_dir():
            raise _refusal(folder, "is a file, where the site needs a folder")
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise _refusal(folder, "is read-only")
    for file in (file for file in files if file.is_dir()):
        raise _refusal(file, "is a folder, where the site needs a file")


def _earlier(site: Path) -> dict[str, list[str]]:
    if not (site / MANIFEST).exists():
        return {}
    try:
        files = _Manifest.read(site / MANIFEST).files
    except DamagedFile:
        raise _refusal(site / MANIFEST) from None
    inside = site.resolve()
    return {name: files[name] for name in files if inside in (site / name).resolve().parents}


def _refusal(file: Path, why: str = "") -> InputError:
    why = why or "was not written by fedbench publish"
    return InputError(f"{file} {why}, so nothing was written; move it, or choose another", "--site")
