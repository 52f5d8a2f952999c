import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

import fedbench

LAYOUT = "the layout is train/<class>/<image> and test/<class>/<image>, or only <class>/<image>"
BY_CLIENT = "with a folder for each client, set by_client: true"
IMAGE = re.compile(r"\.(jpe?g|jfif|jp2|png|tiff?|bmp|gif|webp|p[bgp]m)$", re.IGNORECASE)
LITTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


class Class(NamedTuple):
    """One class folder."""

    name: str
    client: str
    files: list[str]


@fedbench.dataset("folder", version=1)
def folder(
    path: Path,
    test_folder: str = "test",
    by_client: bool | None = None,
    resize: Annotated[int, Field(ge=1, le=4096)] | None = None,
    white_level: Annotated[int, Field(ge=1, le=65535)] | None = None,
) -> fedbench.Dataset:
    """Image files in a folder for each class, under train/ and test/ or not."""
    if test_folder.lower() == "train":
        raise fedbench.InputError("should not be the training images' folder", "test_folder")
    if not path.is_dir():
        raise _refusal(f"{path} is not a folder; {LAYOUT}")
    walk = _Walk(test_folder.lower())
    if by_client:
        walk.clients(path)
    else:
        walk.splits(path, "")
        if by_client is None:
            _refuse_clients_as_classes(_named(path, "train") or path)
    walk.warn_of_strays()

    spellings = {each.name.casefold(): each.name for each in reversed(walk.train)}
    labels = {name: label for label, name in enumerate(sorted(spellings))}
    for each in walk.test:
        if each.name.casefold() not in labels:
            raise _refusal(
                f"{path} has the test class {each.name!r}, but no such training class; "
                f"give the folders the same names in both or, {BY_CLIENT}"
            )
    splits = (walk.train, walk.test)
    x_train, x_test = ((file for each in split for file in each.files) for split in splits)
    y_train, y_test = (
        [labels[each.name.casefold()] for each in split for _ in each.files] for split in splits
    )
    client_train, client_test = (
        [each.client for each in split for _ in each.files] if by_client else None
        for split in splits
    )
    return fedbench.ImageFiles(
        x_train,
        y_train,
        x_test,
        y_test,
        client_train,
        classes=[spellings[name] for name in labels],
        resize=resize,
        white_level=white_level,
        client_test=client_test,
    )


class _Walk:
    def __init__(self, test_name: str) -> None:
        self._test_name = test_name
        self.train: list[Class] = []
        self.test: list[Class] = []
        self._strays: list[str] = []

    def clients(self, root: Path) -> None:
        """Read each client's folder like a dataset. The clients may share one test folder."""
        train, test = _named(root, "train"), _named(root, self._test_name)
        clients = [each for each in _folders(train or root) if each != test]
        self._check_others(root, train, test, is_required=self._test_name != "test" and bool(train))
        for client in clients:
            self.splits(client, client.name)
        names = {client.name.casefold(): client.name for client in clients}
        if (
            test
            and (inside := _folders(test))
            and all(each.name.casefold() in names for each in inside)
        ):
            for each in inside:
                self.test += self._classes(each, names[each.name.casefold()], may_be_empty=True)
        elif test:
            self.test += self._classes(test, "", may_be_empty=True)

    def splits(self, root: Path, client: str) -> None:
        train, test = _named(root, "train"), _named(root, self._test_name)
        if test and not train:
            raise _refusal(f"{root} should have one folder named train; {LAYOUT}; {BY_CLIENT}")
        self._check_others(root, train, test, is_required=self._test_name != "test" and not client)
        self.train += self._classes(train or root, client, may_be_empty=bool(client))
        if test:
            self.test += self._classes(test, client, may_be_empty=True)

    def warn_of_strays(self) -> None:
        if self._strays:
            warnings.warn(
                f"left out {len(self._strays)} of the files that were found, such as "
                f"{self._strays[0]}: they are not images in a class folder",
                stacklevel=1,
            )

    def _check_others(
        self, root: Path, train: Path | None, test: Path | None, *, is_required: bool
    ) -> None:
        """Make sure that a test split with another name is not ignored or read as a class."""
        others = [each.name for each in _folders(root) if each not in (train, test)]
        if not train:
            others = [name for name in others if name.lower() in SPLIT_NAMES]
        if others and train and test:
            warnings.warn(f"left out the folders {', '.join(others)} of {root}", stacklevel=1)
        elif others or (is_required and not test):
            wanted = self._test_name if train else "train"
            raise _refusal(
                f"{root} should have one folder named {wanted}; {LAYOUT}. test_folder names "
                "another test folder; to hold one out instead, give the path of train"
            )

    def _classes(self, top: Path, client: str, *, may_be_empty: bool) -> list[Class]:
        classes = []
        for child in _children(top):
            if not child.is_dir():
                self._strays.append(child.path)
                continue
            classes.append(found := Class(child.name, client, []))
            for file in _files_under(Path(child)):
                (found.files if IMAGE.search(file) else self._strays).append(file)
            if not (found.files or may_be_empty):
                raise _refusal(f"{child.path} holds no images; add some, or remove the folder")
        if not any(each.files for each in classes):
            raise _refusal(f"{top} holds no class folders with images; {LAYOUT}")
        return classes


def _refusal(problem: str) -> fedbench.InputError:
    return fedbench.InputError(problem, "path")


def _refuse_clients_as_classes(top: Path) -> None:
    inner = [each.name.casefold() for child in _folders(top) for each in _folders(child)]
    if len(set(inner)) < len(inner):
        raise fedbench.InputError(
            f"the folders in {top} have sub-folders of the same names; set true if they are "
            "clients, or false if they are classes",
            "by_client",
        )


def _children(parent: Path) -> list[os.DirEntry[str]]:
    """List a folder in an order that does not depend on the file system."""
    with os.scandir(parent) as entries:
        visible = [each for each in entries if not each.name.startswith(LITTER)]
    return sorted(visible, key=lambda each: (each.name.casefold(), each.name))


def _folders(parent: Path) -> list[Path]:
    return [Path(each) for each in _children(parent) if each.is_dir()]


def _named(root: Path, name: str) -> Path | None:
    found = [each for each in _folders(root) if each.name.lower() == name]
    if len(found) > 1:
        raise _refusal(f"{root} should have one folder named {name}, in any letter case")
    return found[0] if found else None


def _files_under(parent: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield every file under a folder. Unlike `rglob`, this follows symbolic links."""
    if (real := parent.resolve()) in above:
        raise _refusal(f"{parent} is a link to a folder that holds it; remove the link")
    for child in _children(parent):
        yield from _files_under(Path(child), (*above, real)) if child.is_dir() else [child.path]
