"""`fedbench inspect`: what an architecture costs, and how a dataset is divided among clients.

The user names an architecture, a dataset or a spec. `Inspection` collects the architectures and
partitions that the name stands for. `inspect` prints their tables, and writes any files.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedbench.data.cache import downloads_allowed
from fedbench.data.dataset import Dataset
from fedbench.data.partitions.files import as_json
from fedbench.experiments.planning.inputs import Inputs
from fedbench.experiments.planning.planner import PLACEHOLDER_CLASSES, Plan, plan
from fedbench.registry.lookup import Registry
from fedbench.report.terminal import make_console
from fedbench.spec.cells import Cells
from fedbench.spec.choices import Choice, expand, partition_of
from fedbench.spec.recipe import Train
from fedbench.spec.source import SpecSource, assign_all, read_spec, studies
from fedbench.store.ledger import Ledger
from fedbench.tools.inspect.columns import print_columns
from fedbench.tools.inspect.lengths import print_lengths
from fedbench.tools.inspect.tables import (
    InspectedModel,
    InspectedPartition,
    class_counts_csv,
    print_architectures,
    print_class_counts,
)
from fedbench.utils.errors import InputError, MissingInput, at, unknown
from fedbench.utils.notices import inform
from fedbench.utils.paths import Paths

FIGURE_FLAGS = ("--plot", "--sheet")


def inspect(
    name: str,
    assignments: Sequence[str],
    plugins: Sequence[Path],
    *,
    classes: int | None,
    image_size: int | None,
    seed: int | None,
    files: Mapping[str, Path],
) -> None:
    """Print the tables for `name`. `files` holds the files to write, by flag, such as "--csv"."""
    for flag, file in files.items():
        if flag in FIGURE_FLAGS and file.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{file} should end in .png, .svg or .pdf", flag)

    inspection = Inspection(classes, image_size, seed)
    inspection.add(name, assignments, plugins)
    needs_architecture = classes or (image_size and "--sheet" not in files)
    if needs_architecture and not inspection.architectures:
        raise InputError("--classes and --image-size are for an architecture; remove them")

    console = make_console()
    for partition in inspection.partitions:
        print_class_counts(console, partition)
        print_columns(console, partition)
        print_lengths(console, partition)
    if inspection.architectures:
        print_architectures(console, inspection.architectures)

    for flag, file in files.items():
        if not inspection.partitions:
            raise InputError(f"is for a partition, and {name} has none here; remove it", flag)
        content = _file_content(flag, file, inspection.partitions)
        try:
            _write(file.expanduser(), content, flag)
        except OSError as error:
            raise InputError(f"cannot write {file} ({error.strerror})", flag) from None
        console.print(f"Written to {file}", soft_wrap=True)


@dataclass
class Inspection:
    """The architectures and partitions to show. The first three fields override a spec's values."""

    classes: int | None = None
    image_size: int | None = None
    seed: int | None = None
    architectures: list[InspectedModel] = field(default_factory=list)
    partitions: list[InspectedPartition] = field(default_factory=list)

    def add(self, name: str, assignments: Sequence[str], plugins: Sequence[Path]) -> None:
        """Add a dataset, an architecture, or all of those in a study or a spec's file."""
        registry = Registry(plugins, Path.cwd())
        datasets = registry.names("dataset")
        architectures = registry.names("architecture")
        if name.casefold() in datasets:
            written = assign_all({"name": name}, assignments)
            inputs = Inputs(Paths())
            for choice in expand("dataset", written, (), registry, Paths()):
                expanded = inputs.expanded(choice)
                for dataset in expanded:
                    inputs.audit(dataset)
                inputs.tell_findings(choice, expanded)
                for dataset in expanded:
                    self._add_partition(inputs, dataset, seed=0, recipe=Train())
        elif name.casefold() in architectures:
            written = assign_all({"name": name}, assignments)
            for architecture in expand("architecture", written, (), registry, Paths()):
                self._add_architecture(architecture, image_size=None, data=None)
        elif name.casefold() in studies() or Path(name).expanduser().exists():
            source = read_spec(name, assignments)
            planned = plan(source, dry=True)  # It makes a sweep's checks, and downloads nothing.
            with at(source=source.origin), downloads_allowed(False):
                self._add_spec(source, planned)
        else:
            known = [*studies(), *datasets, *architectures]
            raise InputError(unknown("architecture, dataset, study or file", name, known))

    def _add_spec(self, source: SpecSource, planned: Plan) -> None:
        cells = Cells(source)
        # An architecture may set the images' size, so each dataset takes its first run's recipe.
        recipes: dict[str, Train] = {}
        for run in planned.runs:
            recipes.setdefault(run.cell.dataset.label, run.train)

        unreported_needs = dict.fromkeys(planned.needs)
        seen_models = set()
        for dataset in _all_datasets(planned.inputs, cells.datasets):
            data = None
            try:
                data = planned.inputs.dataset(dataset)
                recipe = recipes.get(dataset.label, source.spec.train)
                self._add_partition(planned.inputs, dataset, source.spec.seeds[0], recipe)
            except MissingInput as missing:
                unreported_needs.pop(missing.problem, None)
                inform(f"{dataset.label} is left out: {missing.problem}")

            has_clients = data is not None and data.client_train is not None
            for cell in cells.cells(dataset, has_clients):
                architecture = cell.architecture
                image_size = cell.train.image_size
                # The cells of several algorithms share a model, which is measured once.
                model = (architecture.label, repr(architecture.options), image_size, id(data))
                if model not in seen_models:
                    seen_models.add(model)
                    self._add_architecture(architecture, image_size, data, cell.train.patch)

        for need in unreported_needs:
            inform(f"some runs are not checked: {need}")

    def _add_partition(self, inputs: Inputs, dataset: Choice, seed: int, recipe: Train) -> None:
        if self.seed is not None:
            seed = self.seed
        if self.image_size:
            recipe = recipe.model_copy(update={"image_size": self.image_size})
        data = inputs.dataset(dataset)
        partition = partition_of(dataset, data.client_train is not None)
        split = inputs.split(dataset, partition, seed)
        name = f"{dataset.label} on {partition.label}"
        if dataset.fold is not None:
            name += f", fold {dataset.fold}"
        self.partitions.append(InspectedPartition(name, data, split, recipe))

    def _add_architecture(
        self,
        architecture: Choice,
        image_size: int | None,
        data: Dataset | None,
        patch: int | None = None,
    ) -> None:
        classes = data.num_outputs if data else PLACEHOLDER_CLASSES
        self.architectures.append(
            InspectedModel(
                architecture, self.classes or classes, self.image_size or image_size, data, patch
            )
        )


def _all_datasets(inputs: Inputs, choices: Iterable[Choice]) -> list[Choice]:
    """One entry may stand for several datasets, such as one for each held-out client."""
    datasets: list[Choice] = []
    for choice in choices:
        datasets += inputs.expanded(choice)
    return datasets


def _file_content(flag: str, file: Path, partitions: Sequence[InspectedPartition]) -> bytes:
    if flag in FIGURE_FLAGS:
        from fedbench.tools.inspect import figures  # matplotlib is slow to load.

        render = figures.render_plot if flag == "--plot" else figures.render_sheet
        return render(partitions, file.suffix.lower().lstrip("."))

    if len(partitions) > 1:
        raise InputError(
            f"a file holds one partition, and there are {len(partitions)}; inspect one"
        )
    (partition,) = partitions
    if flag == "--csv":
        return class_counts_csv(partition).encode()
    return as_json(partition.split.clients, partition.data).encode()


def _write(file: Path, content: bytes, flag: str) -> None:
    """Write the file, unless that would replace one that `inspect` did not write."""
    if not file.parent.is_dir():
        raise InputError(f"cannot write {file}, since there is no folder {file.parent}", flag)
    if file.is_char_device() or file.is_fifo():  # A stream, such as /dev/stdout, stores nothing.
        file.write_bytes(content)
    else:
        Ledger(file.parent / ".fedbench-inspect.json", flag).write_or_refuse({file.name: content})
