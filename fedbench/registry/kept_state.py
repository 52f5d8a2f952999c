"""Noticing a user's code that keeps values outside the state that the engine manages."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fedbench.registry.entry import Entry
from fedbench.registry.fingerprint import Fingerprint
from fedbench.registry.sources import is_as_shipped


def may_keep_state(entries: Sequence[Entry]) -> bool:
    users = (entry for entry in entries if not is_as_shipped(entry.file))
    return any(Fingerprint(entry.factory).may_keep_state for entry in users)


@contextmanager
def warning_of_kept_state(entries: Sequence[Entry]) -> Iterator[None]:
    """A program's own entries cannot be loaded again, so what they keep reaches later runs."""
    before = {entry: Fingerprint(entry.factory).digest for entry in entries if not entry.plugin}
    yield
    for entry in (each for each in before if Fingerprint(each.factory).digest != before[each]):
        warnings.warn(
            f"{entry.name} changes a global or a class attribute as it trains. If that affects "
            "training, results depend on earlier runs; keep it in `extras`, or use workers",
            stacklevel=1,
        )
