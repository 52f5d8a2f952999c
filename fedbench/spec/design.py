"""The cells that a spec asks for: dataset × architecture × algorithm, after overrides."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fedbench.errors import InputError, at, unknown
from fedbench.registry.catalog import Catalog
from fedbench.registry.entry import Kind
from fedbench.spec.choices import Choice, expand
from fedbench.spec.schema import Train
from fedbench.spec.source import SpecSource

KINDS: tuple[Kind, ...] = ("dataset", "partition", "architecture", "algorithm")


@dataclass(frozen=True)
class Cell:
    dataset: Choice
    partition: Choice
    architecture: Choice
    algorithm: Choice
    train: Train


class Design:
    def __init__(self, source: SpecSource) -> None:
        self._spec, self._folder = source.spec, source.folder
        self._catalog = Catalog(self._spec.plugins, self._folder)
        self.datasets = self._expand_all("dataset")
        self._algorithms = self._expand_all("algorithm")
        self._architectures = self._expand_all("architecture")
        self._unused_overrides = set(range(len(self._spec.overrides)))
        self._check_override_names()

    def cells(self, dataset: Choice, has_clients: bool) -> Iterator[Cell]:
        default = "natural" if has_clients else "iid"
        partition = dataset.partition or next(
            expand("partition", default, (*dataset.key, "partition"), self._catalog, self._folder)
        )
        for architecture, algorithm in itertools.product(self._architectures, self._algorithms):
            cell = Cell(dataset, partition, architecture, algorithm, self._spec.train)
            yield self._overridden(cell)

    def warn_of_unused_overrides(self) -> None:
        # Not an error: trimming a study with --set leaves some overrides without a match.
        for index in sorted(self._unused_overrides):
            warnings.warn(f"overrides[{index}] matches no run, so it has no effect", stacklevel=2)

    def _expand_all(self, kind: Kind) -> list[Choice]:
        self._catalog.names(kind)  # a clash of names is no one entry's fault
        return [
            choice
            for index, raw in enumerate(getattr(self._spec, f"{kind}s"))
            for choice in expand(kind, raw, (f"{kind}s", index), self._catalog, self._folder)
        ]

    def _check_override_names(self) -> None:
        partitions = [choice.partition for choice in self.datasets if choice.partition]
        chosen = (self.datasets, partitions, self._architectures, self._algorithms)
        for kind, choices in zip(KINDS, chosen, strict=True):
            valid = {*self._catalog.names(kind), *itertools.chain(*map(_names, choices))}
            for index, override in enumerate(self._spec.overrides):
                for name in getattr(override.when, kind) or ():
                    if name.casefold() not in valid:
                        problem = unknown(f"{kind} or label", name, sorted(valid))
                        raise InputError(problem, "overrides", index, "when", kind)

    def _overridden(self, given: Cell) -> Cell:
        cell = given
        for index, override in enumerate(self._spec.overrides):
            if not all(
                any(name.casefold() in _names(getattr(given, kind)) for name in wanted)
                for kind, wanted in override.when
                if wanted
            ):
                continue
            self._unused_overrides.discard(index)
            with at("overrides", index, "architecture"):
                architecture = cell.architecture.with_override(override.architecture, self._folder)
            with at("overrides", index, "algorithm"):
                algorithm = cell.algorithm.with_override(override.algorithm, self._folder)
            train = cell.train.model_copy(update=override.train.model_dump(exclude_unset=True))
            cell = replace(cell, architecture=architecture, algorithm=algorithm, train=train)
        return cell


def _names(choice: Choice) -> set[str]:
    """All that an override may call this choice."""
    names = (choice.entry.name, *choice.entry.aliases, choice.label, choice.spec_label)
    return {name.casefold() for name in names if name}
