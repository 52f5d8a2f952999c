"""Text formatting that messages and tables share."""

import re
from collections.abc import Sequence
from datetime import timedelta

MAX_LISTED = 4


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def duration(seconds: float) -> str:
    years = seconds / (365 * 24 * 3600)
    return f"{years:.2g} years" if years > 10 else str(timedelta(seconds=round(seconds)))


def first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def short(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:,.1f}M" if number >= 1e7 else f"{number / 1e6:.2f}M"
    return f"{number / 1e3:.1f}k" if number >= 1e4 else f"{number:g}"


def macs(number: float) -> str:
    return f"{number / 1e9:.2f}G" if number >= 1e9 else short(number)


def slug(text: str) -> str:
    """Return a form of `text` that is safe in a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
