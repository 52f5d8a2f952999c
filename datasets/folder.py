import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

import fedbench

ADDED = fedbench.Added(before=None)
LAYOUT = "the layout is train/<class>/<image> and test/<class>/<image>, or only <class>/<image>"
BY_CLIENT = "with a folder for each client, set by_client: true"
IMAGE = re.compile(r"\.(jpe?g|jfif|jp2|png|tiff?|bmp|gif|webp|p[bgp]m)$", re.IGNORECASE)
DICOM = re.compile(r"\.(dcm|dicom)$", re.IGNORECASE)
LITTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
TRAIN, TEST, VALIDATION = ("train", "training"), ("test", "testing"), ("val", "valid", "validation")

Window = Annotated[
    tuple[float, float] | None, Field(description="It is [centre, width], as in [40, 400]"), ADDED
]
Fit = Annotated[Literal["stretch", "pad", "crop"], fedbench.Added(before="stretch")]
Tags = Annotated[dict[str, str] | None, ADDED]


class Images(NamedTuple):
    """The files that share a class, a client and a group."""

    name: str
    client: str
    group: str
    files: list[str]


@fedbench.dataset("folder", version=1)
def folder(
    path: Path,
    test_folder: str = "test",
    by_client: bool | None = None,
    resize: Annotated[int, Field(ge=1, le=4096)] | None = None,
    white_level: Annotated[int, Field(ge=1, le=65535)] | None = None,
    by_group: Annotated[Literal["above", "below"] | None, ADDED] = None,
    ignore: Annotated[list[str] | None, ADDED] = None,
    window: Window = None,
    fit: Fit = "stretch",
    tags: Tags = None,
) -> fedbench.Dataset:
    """Image files in a folder for each class, under train/ and test/ or not."""
    if test_folder.lower() == "train":
        raise fedbench.InputError("should not be the training images' folder", "test_folder")
    if not path.is_dir():
        raise _refusal(f"{path} is not a folder; {LAYOUT}")
    tree = _Tree(path, ignore or ())
    walk = _Walk(tree, test_folder.lower(), by_group)
    if by_client:
        walk.clients(path)
    else:
        walk.splits(path, "")
        if by_client is None and not by_group:
            _check_sub_folders(tree, tree.named(path, TRAIN) or path, has_test=bool(walk.test))
    walk.warn_of_strays()

    spellings = {_key(each.name): each.name for each in reversed(walk.train)}
    classes = sorted(spellings.values(), key=str.casefold)
    labels = {_key(name): label for label, name in enumerate(classes)}
    for each in walk.test:
        if _key(each.name) not in labels:
            raise _refusal(
                f"{path} has the test class {each.name!r}, but no such training class; "
                f"give the folders the same names in both or, {BY_CLIENT}"
            )
    # A sweep never reads the validation images, so a fault in them does not stop one.
    for name in sorted({each.name for each in walk.validation if _key(each.name) not in labels}):
        warnings.warn(f"left out the validation folder {name!r}: it is no class", stacklevel=1)
    validation = [each for each in walk.validation if _key(each.name) in labels]
    every = (walk.train + walk.test + validation)[::-1]
    clients = {_unspaced(each.client): each.client for each in every}
    groups = {_key(each.group): each.group for each in every}

    def columns(split: list[Images]) -> tuple[Any, Any, Any, Any]:
        rows = [each for each in split for _ in each.files]
        return (
            [file for each in split for file in each.files],
            [labels[_key(each.name)] for each in rows],
            [clients[_unspaced(each.client)] for each in rows] if by_client else None,
            [groups[_key(each.group)] for each in rows] if by_group else None,
        )

    x_train, y_train, client_train, group_train = columns(walk.train)
    x_test, y_test, client_test, group_test = columns(walk.test)
    data = fedbench.ImageFiles(
        x_train,
        y_train,
        x_test,
        y_test,
        client_train,
        classes=classes,
        resize=resize,
        white_level=white_level,
        window=window,
        fit=fit,
        tags=tags,
        client_test=client_test,
        group_train=group_train,
        group_test=group_test,
    )
    x_val, y_val, client_val, group_val = columns(validation)
    if not x_val:
        return data
    return data.with_validation(x_val, y_val, clients=client_val, groups=group_val)


class _Tree:
    """The files and folders under a root, without the litter and what the user ignores."""

    def __init__(self, root: Path, ignore: Sequence[str]) -> None:
        self._root = root
        self._ignore = {each: each.casefold().replace("\\", "/").rstrip("/") for each in ignore}
        self.unmatched = set(ignore)

    def children(self, parent: Path) -> list[os.DirEntry[str]]:
        """List a folder in an order that does not depend on the file system."""
        with os.scandir(parent) as entries:
            visible = [each for each in entries if not each.name.startswith(LITTER)]
        kept = (each for each in visible if not (self._ignore and self._is_ignored(Path(each))))
        return sorted(kept, key=lambda each: (each.name.casefold(), each.name))

    def folders(self, parent: Path) -> list[Path]:
        return [Path(each) for each in self.children(parent) if each.is_dir()]

    def named(self, root: Path, names: Sequence[str]) -> Path | None:
        """Return the folder that has the earliest of these names."""
        folders = self.folders(root)
        for name in names:
            if len(found := [each for each in folders if each.name.lower() == name]) > 1:
                raise _refusal(f"{root} should have one folder named {name}, in any letter case")
            if found:
                return found[0]
        return None

    def files(self, parent: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
        """Yield every file under a folder. Unlike `rglob`, this follows symbolic links."""
        if (real := parent.resolve()) in above:
            raise _refusal(f"{parent} is a link to a folder that holds it; remove the link")
        for child in self.children(parent):
            yield from self.files(Path(child), (*above, real)) if child.is_dir() else [child.path]

    def _is_ignored(self, path: Path) -> bool:
        names = (path.name.casefold(), path.relative_to(self._root).as_posix().casefold())
        matched = {
            given
            for given, pattern in self._ignore.items()
            if any(fnmatchcase(name, pattern) for name in names)
        }
        self.unmatched -= matched
        return bool(matched)


class _Walk:
    def __init__(self, tree: _Tree, test_name: str, by_group: str | None) -> None:
        self._tree, self._test_name, self._by_group = tree, test_name, by_group
        self.train: list[Images] = []
        self.test: list[Images] = []
        self.validation: list[Images] = []
        self._strays: list[str] = []
        self._dicom_beside: list[str] = []

    def clients(self, root: Path) -> None:
        """Read each client's folder like a dataset. The clients may share one test folder."""
        train, test, validation = found = self._split_folders(root)
        clients = [each for each in self._tree.folders(train or root) if each not in found]
        self._check_others(root, found, is_required=self._test_name != "test" and bool(train))
        for client in clients:
            self.splits(client, client.name)
        names = {_key(client.name): client.name for client in clients}

        def shared(top: Path) -> list[Images]:
            inside = self._tree.folders(top)
            if not (inside and all(_key(each.name) in names for each in inside)):
                return self._classes(top, "", may_be_empty=True)
            owned = (self._classes(at, names[_key(at.name)], may_be_empty=True) for at in inside)
            return [each for own in owned for each in own]

        if test:
            self.test += shared(test)
        if validation:
            with _only_warning(validation):
                self.validation += shared(validation)

    def splits(self, root: Path, client: str) -> None:
        train, test, validation = found = self._split_folders(root)
        if test and not train:
            raise _refusal(f"{root} should have one folder named train; {LAYOUT}; {BY_CLIENT}")
        self._check_others(root, found, is_required=self._test_name != "test" and not client)
        self.train += self._classes(train or root, client, may_be_empty=bool(client))
        if test:
            self.test += self._classes(test, client, may_be_empty=True)
        if validation:
            with _only_warning(validation):
                self.validation += self._classes(validation, client, may_be_empty=True)

    def warn_of_strays(self) -> None:
        reasons = {
            "they are not images in a class folder": self._strays,
            "they are DICOM files beside other images, which may be their copies. To read them "
            'instead, ignore the others, as in ignore: ["*.png"]': self._dicom_beside,
        }
        for reason, files in reasons.items():
            if files:
                warnings.warn(
                    f"left out {len(files)} of the files that were found, such as {files[0]}: "
                    + reason,
                    stacklevel=1,
                )
        for pattern in sorted(self._tree.unmatched):
            warnings.warn(f"nothing matches {pattern!r} of ignore; check it", stacklevel=1)

    def _split_folders(self, root: Path) -> tuple[Path | None, Path | None, Path | None]:
        """Without a test folder, a val folder may be meant as one, so it is not taken."""
        test = self._tree.named(root, TEST if self._test_name == "test" else [self._test_name])
        train, validation = (
            [name for name in names if name != self._test_name] for names in (TRAIN, VALIDATION)
        )
        return self._tree.named(root, train), test, test and self._tree.named(root, validation)

    def _check_others(
        self, root: Path, found: tuple[Path | None, ...], *, is_required: bool
    ) -> None:
        """Make sure that a test split with another name is not ignored or read as a class."""
        train, test, _ = found
        others = [each.name for each in self._tree.folders(root) if each not in found]
        if not train:
            others = [name for name in others if name.lower() in (*TRAIN, *TEST, *VALIDATION)]
        if others and train and test:
            warnings.warn(f"left out the folders {', '.join(others)} of {root}", stacklevel=1)
        elif others or (is_required and not test):
            wanted = self._test_name if train else "train"
            raise _refusal(
                f"{root} should have one folder named {wanted}; {LAYOUT}. test_folder names "
                "another test folder; to hold one out instead, give the path of train"
            )

    def _classes(self, top: Path, client: str, *, may_be_empty: bool) -> list[Images]:
        found = []
        for outer in self._inside(top):
            if self._by_group == "above":
                own = [
                    Images(each.name, client, outer.name, self._images(each))
                    for each in self._inside(outer)
                ]
            elif self._by_group == "below":
                own = [
                    Images(outer.name, client, each.name, self._images(each))
                    for each in self._inside(outer)
                ]
            else:
                own = [Images(outer.name, client, "", self._images(outer))]
            if not (may_be_empty or any(each.files for each in own)):
                raise _refusal(f"{outer} holds no images; add some, or remove the folder")
            found += own
        if not any(each.files for each in found):
            raise _refusal(
                f"{top} holds no class folders with images; {LAYOUT}. If a table such as "
                "metadata.jsonl has the labels, use the dataset manifest"
            )
        return found

    def _inside(self, parent: Path) -> list[Path]:
        loose = [each.path for each in self._tree.children(parent) if not each.is_dir()]
        for file in filter(IMAGE.search, loose) if self._by_group else ():
            levels = "<group>/<class>" if self._by_group == "above" else "<class>/<group>"
            raise fedbench.InputError(
                f"{file} is not in {levels}/; move it there, or leave it out with ignore",
                "by_group",
            )
        self._strays += loose
        return self._tree.folders(parent)

    def _images(self, parent: Path) -> list[str]:
        images: list[str] = []
        dicom: list[str] = []
        for file in self._tree.files(parent):
            kind = images if IMAGE.search(file) else dicom if _is_dicom(file) else self._strays
            kind.append(file)
        self._dicom_beside += dicom if images else ()
        return images or dicom


@contextmanager
def _only_warning(validation: Path) -> Iterator[None]:
    try:
        yield
    except fedbench.InputError as error:
        warnings.warn(f"left out {validation}: {error.problem}", stacklevel=1)


def _refusal(problem: str) -> fedbench.InputError:
    return fedbench.InputError(problem, "path")


def _check_sub_folders(tree: _Tree, top: Path, *, has_test: bool) -> None:
    """Make sure that clients and patients are not read as classes, or passed over."""
    inner = [each.name.casefold() for child in tree.folders(top) for each in tree.folders(child)]
    if len(set(inner)) < len(inner):
        raise fedbench.InputError(
            f"the folders in {top} have sub-folders of the same names; set true if they are "
            "clients, or false if they are classes. For <patient>/<class>, set by_group: above, "
            "and for <class>/<patient>, by_group: below",
            "by_client",
        )
    if len(inner) > 1 and not has_test:
        warnings.warn(
            f"the classes in {top} have sub-folders. If each is a patient, set by_group: below, "
            "so that no patient is in both splits",
            stacklevel=1,
        )


def _is_dicom(file: str) -> bool:
    """Scanners often give their files no suffix, so the content decides."""
    if DICOM.search(file):
        return True
    with suppress(OSError):
        if Path(file).is_file() and Path(file).name != "DICOMDIR":  # That is only an index.
            with Path(file).open("rb") as content:
                return content.read(132)[128:] == b"DICM"
    return False


@cache
def _unspaced(name: str) -> str:
    """Remove spaces and invisible characters, which nobody means as a difference."""
    seen = (each for each in "".join(name.split()) if unicodedata.category(each) != "Cf")
    return unicodedata.normalize("NFC", "".join(seen))


def _key(name: str) -> str:
    return _unspaced(name).casefold()
