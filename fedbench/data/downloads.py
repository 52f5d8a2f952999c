"""Published files, fetched once and checked."""

import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from fedbench.data.cache import cache_folder, filling
from fedbench.data.progress_bar import progress
from fedbench.utils.errors import InputError, MissingInput

SILENCE_SECONDS = 60
CHUNK_BYTES = 2**18

_allowed = ContextVar("downloads_allowed", default=True)


@contextmanager
def downloads_allowed(allowed: bool) -> Iterator[None]:
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def check_may_download(source: str) -> None:
    if not _allowed.get():
        raise MissingInput(f"{source} will be downloaded")


def download(url: str, md5: str) -> Path:
    """The file at `url` in the user's cache, fetched unless it is there with this checksum."""
    md5 = md5.lower()
    file = cache_folder("downloads") / md5 / PurePosixPath(urlsplit(url).path).name
    if _is_whole(file, md5):
        return file
    check_may_download(url)
    with filling(file.parent) as unfinished:
        if not _is_whole(file, md5):  # another process may have fetched it while we waited
            with unfinished.open("wb") as out:
                out.writelines(_chunks(url, file))
            if not _is_whole(unfinished, md5):
                raise _failure(url, file, f"what arrived does not have the MD5 checksum {md5}")
            unfinished.replace(file)
    return file


def _chunks(url: str, file: Path) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as response:
            size, received = int(response.headers.get("Content-Length", 0)), 0
            with progress(f"Downloading {url} to {file.parent}", size or None) as advance:
                while chunk := response.read(CHUNK_BYTES):
                    received += len(chunk)
                    advance(len(chunk))
                    yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise _failure(url, file, str(error)) from None
    if received < size:
        raise _failure(url, file, f"it was cut short at {received:,} of {size:,} bytes")


def _failure(url: str, file: Path, cause: str) -> InputError:
    return InputError(
        f"could not download {url} ({cause}); try again, or fetch it yourself and save it as {file}"
    )


def _is_whole(file: Path, md5: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        hasher = hashlib.file_digest(opened, lambda: hashlib.md5(usedforsecurity=False))
    return hasher.hexdigest() == md5
