"""The error type for bad input, and helpers that make it say what to fix and where."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

Key = tuple[str | int, ...]


class InputError(ValueError):
    """The `ValueError` that fedbench raises for bad input, such as a spec, a file or an array.

    Its message is "source: key: problem", without the parts that are empty.

    Args:
        problem: What is wrong, and how to fix it.
        *key: The path to the wrong option, such as `"train", "lr"`. A plug-in gives only the name
            of its own option, and fedbench adds the rest of the path.

    Attributes:
        problem: The message, without the source and the key.
        key: The path to the wrong option, as a tuple of names and list indices.
        source: The file that holds the wrong option, or "".

    Example:
        raise fedbench.InputError("should be an odd number", "kernel_size")
    """

    def __init__(self, problem: str, *key: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.key: Key = key
        self.source = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.source, format_key(self.key), self.problem)))


class MissingInput(InputError):
    """Something that a run needs is not here yet. A dry run lists it, and a sweep refuses."""


def format_key(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


@contextmanager
def at(*key: str | int, source: str = "") -> Iterator[None]:
    """Place any InputError from the block under `key`, in the file `source`."""
    try:
        yield
    except InputError as error:
        if not error.source:
            error.key = (*key, *error.key)
            error.source = source
        raise


@contextmanager
def plugin_errors(file: Path | None, action: str) -> Iterator[None]:
    """Turn a plug-in's exception into an InputError that points at its line in `file`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f" at {file}, line {lines[-1]}" if lines else ""
        raise InputError(f"{action} failed{place}: {type(error).__name__}: {error}") from error


def unknown(what: str, given: object, valid: Iterable[str]) -> str:
    """Return the message for a name that is not in `valid`, and suggest the nearest name."""
    names = {name.casefold(): name for name in valid}
    message = f"unknown {what} {given!r}"
    if not names:
        return f"{message}; there are none here, so remove it"
    nearest = difflib.get_close_matches(str(given).casefold(), names, n=1, cutoff=0.5)
    message += f"; did you mean {names[nearest[0]]!r}?" if nearest else "."
    return f"{message} Valid: {', '.join(names.values())}" if len(names) <= 30 else message
