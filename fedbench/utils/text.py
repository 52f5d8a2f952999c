"""Text formatting that messages and tables share."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import timedelta

MAX_LISTED = 4


def count(number: int, noun: str) -> str:
    """Write "1 run" or "1,200 runs"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def with_article(noun: str) -> str:
    """Write "an image" or "a row"."""
    article = "an" if noun[0] in "aeiou" else "a"
    return f"{article} {noun}"


def common_noun(nouns: Iterable[str]) -> str:
    """Return what several datasets' examples are called together."""
    distinct = set(nouns)
    return distinct.pop() if len(distinct) == 1 else "example"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def duration(seconds: float) -> str:
    years = seconds / (365 * 24 * 3600)
    if years > 10:
        return f"{years:.2g} years"
    return str(timedelta(seconds=round(seconds)))


def first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0]


def listed(names: Sequence[str], most: int = MAX_LISTED) -> str:
    """Write the first few names, and count the rest: "a, b, c, d and 3 more"."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def shared_sentences(statements: Iterable[tuple[str, str]]) -> list[str]:
    """Join subjects to their predicates, with each predicate once: "Each of a and b is red"."""
    subjects_by_predicate: dict[str, list[str]] = {}
    for subject, predicate in dict.fromkeys(statements):
        subjects_by_predicate.setdefault(predicate, []).append(subject)
    sentences = []
    for predicate, (*others, last) in subjects_by_predicate.items():
        subject = f"Each of {', '.join(others)} and {last}" if others else last
        sentences.append(f"{subject} {predicate}")
    return sentences


def plain_name(name: str) -> str:
    """Remove what spreadsheets and exports add to an id, or take from it: "P017 " is "p17"."""
    name = unicodedata.normalize("NFKC", name).casefold()
    # These categories are the spaces, and the control and format characters.
    name = "".join(letter for letter in name if unicodedata.category(letter)[0] not in "ZC")
    # Remove the zeros that lead a number, and a final ".0".
    return re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$", "", name)


def short(number: float) -> str:
    """Write a large number in a few characters, such as 12.3k or 4.56M."""
    if number >= 1e7:
        return f"{number / 1e6:,.1f}M"
    if number >= 1e6:
        return f"{number / 1e6:.2f}M"
    if number >= 1e4:
        return f"{number / 1e3:.1f}k"
    return f"{number:g}"


def macs(number: float) -> str:
    """Write a number of multiply-accumulate operations, such as 4.10G."""
    if number >= 1e9:
        return f"{number / 1e9:.2f}G"
    return short(number)


def slug(text: str) -> str:
    """Return a form of `text` that is safe in a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
