"""The decorators that define entries, and the version that each entry gets."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from fedbench.metrics.catalog import BUILT_IN, OTHER_MEASURES, PER_CLASS, Direction, Metric
from fedbench.registry.entry import Entry, Kind
from fedbench.registry.objects import ObjectDigest
from fedbench.registry.sources import (
    code_digest,
    code_files,
    covering,
    file_digests,
    is_as_shipped,
    refuse_outdated_modules,
)
from fedbench.tasks.lookup import BUILT_IN_TASKS, defined_tasks
from fedbench.tasks.modality import Form
from fedbench.tasks.task import Task
from fedbench.utils.errors import InputError, plugin_errors
from fedbench.utils.hashing import digest, path_digest
from fedbench.utils.notices import inform
from fedbench.utils.validation import as_list

Factory = TypeVar("Factory", bound=Callable[..., Any])

_PACKAGE = Path(__file__).resolve().parents[1]
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent

# Curves and the frames of `Results` have these columns, so no task's metric may.
_TAKEN_NAMES = {
    *BUILT_IN,
    *PER_CLASS,
    *OTHER_MEASURES,
    *("round", "train_loss", "bytes_up", "bytes_down", "bytes_busiest", "validation_score"),
    *("update_norm", "drift", "agreement", "batch_norm_spread", "seconds", "parameters"),
    *("seed", "fold", "status", "label", "id", "client", "group"),
}

# The running script or notebook defined these. A spec's plug-ins belong to that spec alone.
program_entries: dict[tuple[Kind, str], Entry] = {}
_collected: ContextVar[list[Entry] | None] = ContextVar("collected", default=None)


def architecture(
    name: str,
    *,
    aliases: Sequence[str] = (),
    citation: str = "",
    version: int | None = None,
    inputs: str | Sequence[str] = (),
    tasks: str | Sequence[str] = (),
) -> Callable[[Factory], Factory]:
    """Register a function that builds a model.

    The model maps float images of shape (batch, 3, height, width) to logits. fedbench supplies
    `num_classes`, and `image_size` if the function takes it. The other arguments are options.

    If the model returns a tuple, a dict or an object, fedbench takes the output named `logits`, or
    else the one with the right shape. In training, auxiliary logits may follow the main ones, but
    the loss does not use them. Without `train.image_size`, the image size is the default of the
    function's `image_size`, or else the model's attribute of that name, or else the data's size.

    Lazy layers, tied weights and frozen parameters work. Activation checkpointing needs
    `use_reentrant=False`. Parameters train in float32. Buffers may also be float64, complex64,
    integers or booleans, and keep their exact values. A float64 buffer is rounded, with a note, if
    the model cannot run with it. Sparse, quantised and meta tensors are refused, and so are complex
    parameters and distinct parameters that share memory.

    Args:
        name: The name that a spec uses under `architectures`. Letter case is ignored.
        aliases: Other names that a spec may use.
        citation: The publication that the architecture comes from.
        version: The version of an unedited built-in. Any other entry ignores it, and uses the
            digest of its code.
        inputs: What the model takes, if not only "images": float "arrays", or "text". With this
            or `tasks`, the function may also take `input_shape`, which is the shape of one example,
            and `task`, which is the task's name.
        tasks: The names of the only tasks that it serves. By default, it serves every task whose
            model gives one row of outputs for each example.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        @fedbench.architecture("my-net")
        def my_net(num_classes: int, width: int = 32) -> nn.Module:
            features = [nn.Conv2d(3, width, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
            return nn.Sequential(*features, nn.Linear(width, num_classes))
    """
    forms = tuple(as_list(inputs))
    if not set(forms) <= set(get_args(Form)):
        raise TypeError(f"inputs is a list of some of {', '.join(get_args(Form))}")
    task_names = tuple(task_name.casefold() for task_name in as_list(tasks))
    return _decorator(
        "architecture", name, aliases, citation, version, inputs=forms, tasks=task_names
    )


def algorithm(
    name: str,
    *,
    aliases: Sequence[str] = (),
    citation: str = "",
    version: int | None = None,
    shares: str | Sequence[str] = (),
    logs: Mapping[str, Direction] | None = None,
) -> Callable[[Factory], Factory]:
    """Register a subclass of `fedbench.Algorithm`.

    The class becomes a frozen dataclass, so it must not define `__init__`. Its annotated
    attributes are options. A hook that it does not override behaves as in FedAvg.

    Args:
        name: The name that a spec uses under `algorithms`. Letter case is ignored.
        aliases: Other names that a spec may use.
        citation: The publication that the algorithm comes from.
        version: The version of an unedited built-in. Any other entry ignores it, and uses the
            digest of its code.
        shares: What leaves a client besides its update, in plain nouns, such as "images" or
            "class counts". Tables show it beside the algorithm's name.
        logs: For a logged name, whether "higher" or "lower" values rank first. The default is
            "lower".

    Returns:
        A decorator that registers the class and returns it.

    Example:
        @fedbench.algorithm("damped")
        class Damped(fedbench.Algorithm):
            server_lr: float = 0.5

            def update_server(self, server: fedbench.Server) -> None:
                server.weights.add_(server.update, alpha=self.server_lr)
    """
    nouns = (shares,) if isinstance(shares, str) else shares
    if not isinstance(nouns, Sequence) or not all(isinstance(noun, str) and noun for noun in nouns):
        raise TypeError('shares is a list of plain nouns, such as ["images"]')
    logs = logs or {}
    if not isinstance(logs, Mapping) or not all(
        end in ("higher", "lower") for end in logs.values()
    ):
        raise TypeError('logs says which end is better, as in {"margin": "higher", "gap": "lower"}')
    return _decorator(
        "algorithm", name, aliases, citation, version, shares=tuple(nouns), logs=dict(logs)
    )


def attack(
    name: str, *, aliases: Sequence[str] = (), citation: str = "", version: int | None = None
) -> Callable[[Factory], Factory]:
    """Register a subclass of `fedbench.Attack`.

    The class becomes a frozen dataclass, so it must not define `__init__`. Its annotated
    attributes are options. In a hook that it does not override, an attacker is honest.

    Args:
        name: The name that a scenario uses under `attack`. Letter case is ignored.
        aliases: Other names that a spec may use.
        citation: The publication that the attack comes from.
        version: The version of an unedited built-in. Any other entry ignores it, and uses the
            digest of its code.

    Returns:
        A decorator that registers the class and returns it.

    Example:
        @fedbench.attack("free-rider")
        class FreeRider(fedbench.Attack):
            def forge(self, coalition):
                return torch.zeros_like(coalition.updates)
    """
    return _decorator("attack", name, aliases, citation, version)


def dataset(
    name: str, *, aliases: Sequence[str] = (), citation: str = "", version: int | None = None
) -> Callable[[Factory], Factory]:
    """Register a function that returns a `fedbench.Dataset`.

    Its arguments are options. It must return the same arrays every time, because their digest is
    part of each run's id.

    Args:
        name: The name that a spec uses under `datasets`. Letter case is ignored.
        aliases: Other names that a spec may use.
        citation: The publication that the dataset comes from.
        version: The version of an unedited built-in. Any other entry ignores it, and uses the
            digest of its code.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        @fedbench.dataset("noise")
        def noise(count: int = 200) -> fedbench.Dataset:
            images = np.random.default_rng(0).integers(0, 256, (2 * count, 8, 8), dtype=np.uint8)
            labels = np.arange(2 * count) % 2
            return fedbench.Dataset(images[:count], labels[:count], images[count:], labels[count:])
    """
    return _decorator("dataset", name, aliases, citation, version)


def metric(
    name: str, *, higher_is_better: bool = True, percent: bool = False, multi_label: bool = False
) -> Callable[[Factory], Factory]:
    """Register a function that scores a model's predictions on the test images.

    It is given `labels`, with a class for each image, and `probabilities`, with a row for each
    image and a column for each class. Both are NumPy arrays. `positive` does not renumber the
    classes, so the finding may be class 0. Adding or editing a metric in a file of its own trains
    nothing again.

    Args:
        name: The name for `metric` in a spec, for `--metric`, and for its column in the results.
        higher_is_better: False for an error or a cost.
        percent: True if it is a fraction that tables should show in percent.
        multi_label: True if it also takes multi-label data, where `labels` has a row of 0 and 1
            for each image, and -1 for an unknown label. Otherwise such data is refused.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        @fedbench.metric("brier", higher_is_better=False)
        def brier(labels, probabilities):
            truth = np.eye(probabilities.shape[1])[labels]
            return np.square(probabilities - truth).sum(1).mean()
    """
    display = Metric(
        name=str(name),
        title=str(name),
        higher_is_better=higher_is_better,
        is_percent=percent,
        takes_multi_label=multi_label,
    )
    return _decorator("metric", name, (), "", None, metric=display)


def task(name: str) -> Callable[[Factory], Factory]:
    """Register a subclass of `fedbench.Task`.

    Its code is part of each run's id. Reports need only what the runs have recorded of it.

    Args:
        name: The name that a dataset gives as its `task`. Letter case is ignored.

    Returns:
        A decorator that registers the class and returns it.

    Example:
        @fedbench.task("direction")
        class Direction(fedbench.Task):
            metrics = {"cosine": "higher"}

            def checked_labels(self, labels):
                return labels.astype(np.float32)

            def loss(self, outputs, labels):
                return 1 - torch.cosine_similarity(outputs, labels)

            def measure(self, outputs, labels):
                return {"cosine": torch.cosine_similarity(outputs, labels)}
    """
    return _decorator("task", name, (), "", None)


def _define_task(task_class: Any, name: str) -> None:
    if not (inspect.isclass(task_class) and issubclass(task_class, Task)):
        raise TypeError("a task is a class that derives from fedbench.Task")
    if name in BUILT_IN_TASKS:  # A reader without the plug-in would take its runs for ours.
        raise InputError(f"the task {name!r} has a built-in's name; rename it")
    if task_class.__init__ is not Task.__init__:
        raise TypeError("a task has no __init__: write its constants in the class")
    for method in ("checked_labels", "loss"):
        if getattr(task_class, method) is getattr(Task, method):
            raise TypeError(f"the task {name!r} needs the method {method}")
    metrics = task_class.metrics
    if not isinstance(metrics, Mapping) or not set(metrics.values()) <= set(get_args(Direction)):
        raise TypeError('metrics says which end is better, as in {"error": "lower"}')
    for metric_name in metrics:
        if metric_name in _TAKEN_NAMES or not re.fullmatch("[a-z][a-z0-9_]*", metric_name):
            raise InputError(
                f"the task {name!r} cannot call a metric {metric_name!r}; use small letters, "
                "digits and _, and no name that results have already"
            )
    if not set(task_class.percentages) <= set(metrics):
        raise TypeError("percentages is a list of some of the names in metrics")
    task_class.name = name
    defined_tasks[name] = task_class


def _decorator(
    kind: Kind,
    name: str,
    aliases: Sequence[str],
    citation: str,
    declared_version: int | None,
    **declarations: Any,
) -> Callable[[Factory], Factory]:
    if not isinstance(name, str):
        raise TypeError(f'give the {kind} a name: @fedbench.{kind}("my-name")')

    def register(factory: Factory) -> Factory:
        if kind in ("algorithm", "attack"):
            _make_dataclass(factory, kind)
        if kind == "task":
            _define_task(factory, name.casefold())
        # Use the file that applies the decorator: the factory may be a library's, or a partial.
        file = _file_of(sys._getframe(1).f_globals)
        is_built_in = False
        if file is None:
            version = ""  # `versioned` gives it one when it is used.
        elif declared_version and is_as_shipped(file):
            version = str(declared_version)
            is_built_in = True
        else:
            version = digest([code_digest(file), path_digest(home_of(factory) or file)])
        entry = Entry(
            kind,
            name,
            factory,
            version,
            aliases=tuple(aliases),
            citation=citation,
            file=file,
            is_built_in=is_built_in,
            **declarations,
        )
        _add(entry)
        return factory

    return register


def _add(entry: Entry) -> None:
    collected = _collected.get()
    if collected is None:
        if entry.file:
            entry = dataclasses.replace(entry, sources=file_digests(code_files(entry.file)))
        program_entries[entry.kind, entry.name.casefold()] = entry
        return
    if any(other.kind == entry.kind and other.name == entry.name for other in collected):
        raise InputError(f"two {entry.kind}s in {entry.file} are named {entry.name!r}; rename one")
    collected.append(entry)


@contextmanager
def collecting_entries() -> Iterator[list[Entry]]:
    """The entries that are defined inside go to the list, and not to the program."""
    entries: list[Entry] = []
    token = _collected.set(entries)
    try:
        yield entries
    finally:
        _collected.reset(token)


def _make_dataclass(algorithm_class: Any, kind: Kind) -> None:
    if not inspect.isclass(algorithm_class):
        raise TypeError(f"an {kind} is a class that derives from fedbench.{kind.title()}")
    members = vars(algorithm_class)
    if "__dataclass_fields__" in members:
        return
    if "__init__" in members:
        raise TypeError(f"an {kind} has no __init__: declare options as `mu: float = 0.1`")
    for option in inspect.get_annotations(algorithm_class):
        # A dataclass would take an inherited method for the option's default.
        if option not in members and inspect.isfunction(getattr(algorithm_class, option, None)):
            setattr(algorithm_class, option, dataclasses.field())
    docstring = algorithm_class.__doc__
    dataclasses.dataclass(frozen=True, kw_only=True)(algorithm_class)
    algorithm_class.__doc__ = docstring


def _file_of(module_globals: Mapping[str, Any]) -> Path | None:
    name = module_globals.get("__file__")
    if name and Path(name).is_file():
        return Path(name).resolve()
    return None


def home_of(factory: Callable[..., Any]) -> Path | None:
    """Return the file of the module that defines the function or class, if it has one."""
    module = inspect.getmodule(factory)
    return _file_of(vars(module)) if module else None


def versioned(entry: Entry) -> Entry:
    """Complete the version of an entry of the program, with what it uses at this moment.

    A script's file is not enough, since a variable may come from an argument or from a loop.
    """
    folder = entry.file.parent if entry.file else None
    with plugin_errors(None, f"taking the digest of {entry.name!r}"):
        content = ObjectDigest(entry.factory, folder)
    if content.unreadable and not entry.file:
        raise InputError(
            f"{entry.name} uses a {content.unreadable[0]}, whose content cannot be made part of a "
            "run's id; make it inside your entry, or move the entry to a file under `plugins:`"
        )
    if content.variables and entry.kind in ("architecture", "algorithm", "attack"):
        _name_variables_once(entry.name, ", ".join(sorted(content.variables)))
    # The program itself travels to the workers as code, so a later edit to it changes no run.
    sources = file_digests(content.source_files() - {entry.file})
    refuse_outdated_modules(sources)
    uncovered = dict(sources.items() - entry.sources.items())
    version = digest([entry.version, content.digest])
    if entry.file and entry.kind == "dataset":  # The data's own digest sees every change.
        version = entry.version
    return dataclasses.replace(entry, version=covering(version, uncovered), sources=sources)


@cache
def _name_variables_once(entry_name: str, variables: str) -> None:
    """A start time gives new ids at every execution, and the user must be able to see why."""
    inform(f"the runs of {entry_name} train again when one of these changes: {variables}")
