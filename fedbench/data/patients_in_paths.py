"""Finding the patients that the names of folders and files give away."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from fedbench.data.names import letters_key

# Wherever it stands in a path, this is a patient, as in patient017_view3.png.
CLEAR_ID = re.compile(
    r"(?<![a-z])(patient(?:e|en)?|paciente|paziente|subject|subj|participant|mrn)"
    r"(?:[-_ ]?(?:id|no|nr))?(?:[-_ #]*(\d+)|[-_ ]([a-z]{1,3}\d+))"
)
# These words have other meanings too. They count if they start every file's name, and more follows
# the number: case12_left.png is one image of a case, but case12.png may only number the images.
SHORT_ID = re.compile(r"(p|pt|pid|pat|sub|case|person)[-_ ]?(\d+)[-_ ][^/]*$")
PATIENT_FOLDER = re.compile(r"(p|pt|pid|pat|patient|sub|subj|subject|mrn)[-_]?\d.*")
# A case or a long number is a patient, or one examination of the patient whose folder holds it.
ID_FOLDER = re.compile(PATIENT_FOLDER.pattern + r"|(case|id)[-_]?\d.*|\d[\d.]{5,}")
DATE_FOLDER = re.compile(r"(19[89]|20[0-3])\d([-_.]?(0[1-9]|1[0-2])([-_.]?[0-3]\d)?)?")
# A large download comes in such folders.
BATCH_FOLDER = re.compile(r"(images|part|batch|fold|shard|chunk|subset)[-_]?\d+")
# After a number, these name one of two eyes, breasts or knees, as in Image_01L.jpg.
SIDE = re.compile(r"(.*\d)[-_ ]?(l|r|left|right|od|os)")
# A number and then another may be a scan and its slice, as in lung_012_z45.png, or a tile.
PIECE = re.compile(r"(.*?\d)[-_ ](?:(?:slice|z|frame|tile|patch|x)[-_ ]?)?\d+(?:[-_ ][xy]?\d+)*")
MAX_BATCHES = 5  # A class with more folders than this may have one for each patient.
BUCKET_DIGITS = 4  # The names in a bucket are at least this much longer than the bucket's.


class PatientsInPaths(NamedTuple):
    names: list[str]  # Each image has one. It is "" if the path names no patient.
    is_guess: bool = False  # The folders are many, but their names do not say what they are.


class Level(NamedTuple):
    """The folders at one depth of the paths."""

    depth: int
    names: set[str]

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        return all(map(pattern.fullmatch, self.names))


def find_patients(paths: Sequence[str], labels: Sequence[Hashable | None]) -> list[str]:
    """Find each image's patient in its path, as the datasets `folder` and `manifest` do.

    A patient is an id such as `patient017` or `subject_3`, in the name of a folder or a file. It is
    also a level of folders with names such as `P17`, or of which one class has more than five.
    The outermost such level counts, but dates and batches give way to the folders in them, and any
    level gives way to more than five folders such as `P17`.

    Args:
        paths: Each image's path, with `/` between its parts. Leave out the folders that mean
            something else, such as a split, a client or a class.
        labels: Each image's class. An image with None, such as a validation image, gets its
            patient too, but has no say in where the patients are.

    Returns:
        Each image's patient, or "" if its path names none.

    Example:
        fedbench.find_patients(["patient1_a.png", "patient1_b.png", "patient2_a.png"], [0, 0, 1])
    """
    return read_patients(paths, labels).names


def read_patients(paths: Sequence[str], labels: Sequence[Hashable | None]) -> PatientsInPaths:
    """Do what `find_patients` does, and also say whether the result is only a guess."""
    deciding = [image for image, label in enumerate(labels) if label is not None]
    clear_ids = [_id_in(CLEAR_ID.search(path.casefold())) for path in paths]
    if all(clear_ids[image] for image in deciding) and are_groups(clear_ids):
        return PatientsInPaths(clear_ids)

    folders = [path.split("/")[:-1] for path in paths]
    level = _level_of_patients(_possible_levels(folders, labels))
    if level and not level.is_named(DATE_FOLDER):
        return PatientsInPaths(_names_at(level, folders), is_guess=not level.is_named(ID_FOLDER))

    short_ids = [_id_in(SHORT_ID.match(path.rpartition("/")[2].casefold())) for path in paths]
    if all(short_ids[image] for image in deciding) and are_groups(short_ids):
        return PatientsInPaths(short_ids)
    if are_groups(clear_ids):  # The other images may be of healthy controls.
        return PatientsInPaths(clear_ids)
    if level:  # Folders such as 2001 and 2002 may be patients' numbers.
        return PatientsInPaths(_names_at(level, folders), is_guess=True)
    return PatientsInPaths([""] * len(paths))


def read_patients_of_pieces(paths: Sequence[str]) -> PatientsInPaths:
    """Find the files whose names differ only in a side of the body, or in a slice's number."""
    stems = [path.casefold().rpartition(".")[0] for path in paths]
    with_sides = [_start_of(SIDE.fullmatch(stem)) for stem in stems]
    if are_groups(with_sides):
        return PatientsInPaths(with_sides)
    with_pieces = [_start_of(PIECE.fullmatch(stem)) for stem in stems]
    if len(set(with_pieces)) > MAX_BATCHES:
        return PatientsInPaths(with_pieces, is_guess=True)
    return PatientsInPaths([""] * len(paths))


def _start_of(match: re.Match[str] | None) -> str:
    return match[1] if match else ""


def are_groups(patients: Sequence[str]) -> bool:
    """Whether there are several patients, and one of them has several images."""
    named = list(filter(None, patients))
    return 1 < len(set(named)) < len(named)


def _id_in(match: re.Match[str] | None) -> str:
    """Join the word and the number, so that Patient_17 and patient017 are one."""
    if match is None:
        return ""
    word, *numbers = match.groups("")
    return word + ("".join(numbers).lstrip("0") or "0")


def _names_at(level: Level, folders: Sequence[list[str]]) -> list[str]:
    patients = []
    for names in folders:
        if level.depth < len(names):
            patients.append(names[level.depth])
        else:  # Another hospital may keep its patients' folders less deep.
            ids = [name for name in names if PATIENT_FOLDER.fullmatch(letters_key(name))]
            patients.append(ids[0] if ids else "")
    return patients


def _level_of_patients(levels: Sequence[Level]) -> Level | None:
    """Prefer the outermost level, since the folders in a patient's folder divide that patient."""
    undated = [level for level in levels if not level.is_named(DATE_FOLDER)]
    for level in undated:
        # A few folders such as p1 and p2 may be the parts of each patient above them.
        if level.is_named(PATIENT_FOLDER) and (
            level is undated[0] or len(level.names) > MAX_BATCHES
        ):
            return level
    return next(iter(undated or levels), None)


def _possible_levels(
    folders: Sequence[list[str]], labels: Sequence[Hashable | None]
) -> list[Level]:
    """Return the levels that are named like patients or have many folders, outermost first."""
    names_by_depth: dict[int, dict[Hashable, set[str]]] = defaultdict(lambda: defaultdict(set))
    depths_without_buckets = set()
    for names, label in set(zip(map(tuple, folders), labels, strict=True)):
        if label is None:
            continue
        keys = list(map(letters_key, names))
        for depth, (key, inner_key) in enumerate(zip_longest(keys, keys[1:], fillvalue="")):
            names_by_depth[depth][label].add(key)
            if not _is_bucket(key, inner_key):
                depths_without_buckets.add(depth)

    levels = []
    for depth in sorted(depths_without_buckets):
        names_of_classes = names_by_depth[depth].values()
        level = Level(depth, set().union(*names_of_classes))
        has_many = max(map(len, names_of_classes)) > MAX_BATCHES
        if level.is_named(ID_FOLDER) or (has_many and not level.is_named(BATCH_FOLDER)):
            levels.append(level)
    return levels


def _is_bucket(name: str, inner_name: str) -> bool:
    """Whether a folder only sorts long numbers by their start, as p10 does in p10/p10000032.

    A patient's visits, as in P17/P1701 or P17/P17_2015, add fewer digits or a separator.
    """
    rest = inner_name.removeprefix(name)
    return inner_name.startswith(name) and rest.isdigit() and len(rest) >= BUCKET_DIGITS
