"""The metrics by name, with their direction and the way that they are shown."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel

from fedbench.metrics.operating_points import OperatingPoint
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.text import capitalised

LOGGED = "logged "  # What an algorithm logs has this before its name in a curve.

Direction = Literal["higher", "lower"]  # This end of a value is the better one.
LOWER: Direction = "lower"  # It is the default, since most logs are of losses, norms or costs.
Reduction = Literal["mean", "max", "sum"]  # This makes one value of a round's calls of `log`.


class Metric(BaseModel, frozen=True):
    name: str
    title: str
    higher_is_better: bool = True
    is_percent: bool = True
    takes_multi_label: bool = True
    version: str | None = None  # A plug-in's metric has the digest of its code.
    logged: str | None = None  # An algorithm logs it under this name.

    @property
    def column(self) -> str:
        """The name of its column in a stored curve. A plug-in can take none of fedbench's."""
        if self.logged:
            return LOGGED + self.logged
        if self.version:
            return f"plug-in {self.name}"
        return self.name

    @property
    def sign(self) -> int:
        """A value times this is higher when it is better."""
        return 1 if self.higher_is_better else -1

    @property
    def is_threshold_free(self) -> bool:
        """Whether it stays the same, whichever class the model predicts from its probabilities."""
        if self.logged or self.operating_point or self.is_of_task:
            return True
        if self.of_each_client:
            return self.of_each_client.is_threshold_free
        return self.name in ("auroc", "average_precision", "loss") and not self.version

    @property
    def of_each_client(self) -> "Metric | None":
        """The metric that it averages over the clients, if it comes from `on_own_data`."""
        if self.version or not self.name.startswith(OWN_DATA):
            return None
        name = self.name.removeprefix(OWN_DATA)
        metric = self.model_copy(update={"name": name, "title": self.title.removesuffix(_ON_OWN)})
        if metric.is_of_task:
            return metric
        return BUILT_IN.get(name) or find_metric(name)

    @property
    def is_of_classification(self) -> bool:
        """Whether it scores a classifier's probabilities, as a plug-in's metric does."""
        return bool(
            self.version or self.class_name or self.operating_point or self.name in BUILT_IN
        )

    @property
    def is_of_task(self) -> bool:
        """Whether a task brings it, as segmentation brings Dice."""
        if self == ATTACK_SUCCESS:
            return False
        return not (self.is_of_classification or self.logged or self.name.startswith(OWN_DATA))

    @property
    def is_overlap(self) -> bool:
        """Whether it is a Dice or an IoU of masks, which counts pixels and not images."""
        metric = self.of_each_client or self
        return metric.is_of_task and metric.name.partition(":")[0] in OVERLAPS

    @property
    def is_share_right(self) -> bool:
        """Whether it is a fraction whose best value is 1."""
        return self.is_percent and self.higher_is_better

    @property
    def is_of_clients(self) -> bool:
        """Whether it scores each client's own model on its own data."""
        is_built_in = not (self.version or self.logged)
        return is_built_in and (self.name in OF_CLIENTS or self.name.startswith(OWN_DATA))

    @property
    def is_of_worst_clients(self) -> bool:
        return self.is_of_clients and self.name in _TITLES_UNDER_FOLDS

    @property
    def is_named_by_author(self) -> bool:
        """Whether a plug-in or a task named it. Its values may then have any size."""
        metric = self.of_each_client or self
        return bool(metric.version or metric.logged or metric.is_of_task)

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The point of the ROC curve that it scores, as `sensitivity@0.9` does."""
        if self.version or "@" not in self.name:
            return None
        return OperatingPoint.parse(self.name)

    @property
    def is_of_positive_class(self) -> bool:
        """Whether its value depends on which of two classes is the positive one."""
        is_precision = self.name == "average_precision" and not self.version
        return is_precision or self.operating_point is not None

    @property
    def scale(self) -> int:
        return 100 if self.is_percent else 1

    @property
    def states_direction(self) -> bool:
        """Whether its heading says which end is better, since a reader may not know."""
        return bool(self.logged) or (self.is_of_task and not self.is_percent)

    @property
    def heading(self) -> str:
        if self.is_percent:
            return f"{self.title} (%)"
        if self.states_direction:
            direction = "higher" if self.higher_is_better else "lower"
            return f"{self.title} ({direction} is better)"
        return self.title

    def opening(self, text: str) -> str:
        """Start a sentence with its title or heading. An author's spelling is kept."""
        return text if self.is_named_by_author else capitalised(text)

    @property
    def class_name(self) -> str | None:
        """The class that it is about, as in `sensitivity:tumour`."""
        family, _, class_name = self.name.partition(":")
        if family in PER_CLASS and not self.version:
            return class_name
        return None

    def number(self, value: float) -> str:
        """Write a value as a table does, without its unit."""
        if math.isnan(value):
            return ""
        if self.is_percent:
            return f"{100 * value:z.2f}"
        if not self.is_named_by_author:
            return f"{value:z.4f}"
        if not _is_of_plain_size(value):
            return f"{value:z.4g}"
        return f"{value:z.{_decimals(value, digits=4)}f}"

    def with_margin(self, value: float, margin: float) -> str:
        """Both get the same decimals, which are enough to show two digits of the margin."""
        are_plain = _is_of_plain_size(value) and _is_of_plain_size(margin)
        if self.is_percent or not (self.is_named_by_author and are_plain):
            return f"{self.number(value)} ± {self.number(margin)}"
        decimals = max(_decimals(value, digits=4), _decimals(margin, digits=2))
        return f"{value:z.{decimals}f} ± {margin:.{decimals}f}"

    def text(self, value: float) -> str:
        unit = "%" if self.is_percent else ""
        return self.number(value) + unit

    def brief(self, value: float) -> str:
        if self.is_percent:
            return f"{value:.1%}"
        return f"{value:.3g}"

    def gap_text(self, value: float) -> str:
        unit = " points" if self.is_percent else ""
        return self.number(value) + unit

    def target_text(self, target: float) -> str:
        unit = "%" if self.is_percent else ""
        text = f"{self.scale * target:g}{unit}"
        if self == ACCURACY:
            return text
        if not self.higher_is_better:
            text = f"at most {text}"
        return f"{text} {self.title}"

    def check_target(self, target: float) -> float:
        if self.is_percent:
            return check_fraction(target)
        if not math.isfinite(target):
            raise InputError(f"should be a number, not {target}")
        return target

    def for_classes(self, classes: Sequence[str]) -> "Metric":
        """Spell its class as these classes do, if one of them is that class."""
        if self.class_name is None or self.class_name in classes:
            return self
        family, _, _ = self.name.partition(":")
        for spelling in classes:
            if spelling.casefold() == self.class_name.casefold():
                return _of_class(family, spelling)
        return self

    def check_fits(self, has_positive_class: bool) -> None:
        if self.operating_point and not has_positive_class:
            raise InputError(
                f"{self.title} needs two classes, and one label for each example; use auroc or "
                "sensitivity:CLASS, or give the data two classes"
            )

    def for_finding(self, finding: str | None) -> "Metric":
        """Name the positive class in its title, if its value depends on that class."""
        if finding is None or not self.is_of_positive_class or " for " in self.title:
            return self
        return self.model_copy(update={"title": f"{self.title} for {finding}"})

    def for_folds(self, folds: int | None) -> "Metric":
        """Tell it from a ranking's "worst client", which averages each client's folds first."""
        if not (folds and self.is_of_worst_clients):
            return self
        return self.model_copy(update={"title": _TITLES_UNDER_FOLDS[self.name]})


def _is_of_plain_size(value: float) -> bool:
    return 0.01 <= abs(value) < 1e6


def _decimals(value: float, digits: int) -> int:
    """Return the decimals that show so many digits of a value, from none to four."""
    whole_digits = math.floor(math.log10(abs(value))) + 1
    return min(max(digits - whole_digits, 0), 4)


BUILT_IN = {
    metric.name: metric
    for metric in (
        Metric(name="accuracy", title="accuracy"),
        Metric(name="balanced_accuracy", title="balanced accuracy"),
        Metric(name="macro_f1", title="macro F1"),
        Metric(name="auroc", title="AUROC"),
        Metric(name="average_precision", title="average precision"),
        Metric(name="calibration_error", title="calibration error", higher_is_better=False),
        Metric(name="loss", title="test loss", higher_is_better=False, is_percent=False),
        Metric(name="client_accuracy", title="client accuracy"),
        Metric(name="worst_tenth_accuracy", title="accuracy of the worst tenth of clients"),
        Metric(name="worst_client_accuracy", title="worst client's accuracy"),
    )
}
ACCURACY = BUILT_IN["accuracy"]
CLIENT_ACCURACY = BUILT_IN["client_accuracy"]
BALANCED_ACCURACY = BUILT_IN["balanced_accuracy"]
AUROC = BUILT_IN["auroc"]
AVERAGE_PRECISION = BUILT_IN["average_precision"]
# Only a run whose attack has a goal records it.
ATTACK_SUCCESS = Metric(name="attack_success", title="attack success", higher_is_better=False)
OF_CLIENTS = ("client_accuracy", "worst_tenth_accuracy", "worst_client_accuracy")
_TITLES_UNDER_FOLDS = {
    "worst_tenth_accuracy": "accuracy of each fold's worst tenth of clients",
    "worst_client_accuracy": "accuracy of each fold's worst client",
}
OWN_DATA = "own data "
_ON_OWN = " on each client's own data"
PER_CLASS = ("sensitivity", "specificity")
OVERLAPS = {"dice": "Dice", "iou": "IoU"}  # Segmentation has these, in all and for each class.
COSTS_TO_TARGET = ("rounds", "tms", "time")
OTHER_MEASURES = ("drop", *COSTS_TO_TARGET)  # A claim may be about these, or about a metric.
# This column of a curve counts the clients that have no trained model, in rounds that have some.
UNTRAINED_CLIENTS = "untrained_clients"


def on_own_data(metric: Metric) -> Metric:
    title = metric.title + _ON_OWN
    return metric.model_copy(update={"name": OWN_DATA + metric.name, "title": title})


def check_fraction(value: float) -> float:
    if not 0 < value <= 1:
        raise InputError(f"should be a fraction above 0 and up to 1 (0.9 for 90%), not {value:g}")
    return value


def find_metric(name: str, plugged: Iterable[Metric] = (), classes: Sequence[str] = ()) -> Metric:
    """`name` is such as `auroc` or `sensitivity:tumour`. With `classes`, its class is checked."""
    known = {_key(metric.name): metric for metric in (*BUILT_IN.values(), *plugged)}
    if _key(name) == ATTACK_SUCCESS.name:
        return known.get(_key(name), ATTACK_SUCCESS)
    if _key(name) in known:
        return known[_key(name)]
    point = OperatingPoint.parse(name)
    if point:
        return Metric(name=point.name, title=point.title)

    family, _, class_name = name.partition(":")
    family = _key(family)
    class_name = class_name.strip()
    if family in OVERLAPS and class_name:
        return overlap_metric(f"{family}:{class_name}")
    if family not in PER_CLASS:
        valid_names = [metric.name for metric in known.values()]
        valid_names += [f"{per_class}:CLASS" for per_class in PER_CLASS]
        valid_names += [f"{per_class}@0.9" for per_class in PER_CLASS]
        raise InputError(unknown("metric", name, valid_names))
    if not class_name:
        raise InputError(
            f"{family} needs its class, as in {family}:CLASS, or a level, as in {family}@0.9"
        )
    metric = _of_class(family, class_name).for_classes(classes)
    if classes and metric.class_name not in classes:
        raise InputError(unknown("class", class_name, classes))
    return metric


def logged_metric(
    name: str, direction: Direction, reduction: Reduction = "mean", plugged: Iterable[Metric] = ()
) -> Metric:
    """A logged name that means something else already is called as in a curve: "logged loss"."""
    taken = {*BUILT_IN, ATTACK_SUCCESS.name, *PER_CLASS, *OTHER_MEASURES}
    taken.update(_key(metric.name) for metric in plugged if not metric.logged)
    metric_name = name
    if _key(name.partition(":")[0]) in taken:
        metric_name = LOGGED + name
    title = metric_name
    if reduction != "mean":
        title = f"{reduction} of {metric_name}"
    return Metric(
        name=metric_name,
        title=title,
        higher_is_better=direction == "higher",
        is_percent=False,
        logged=name,
    )


def is_scored(name: str, plugged: Iterable[Metric] = ()) -> bool:
    """Tell whether the name is that of a metric of the predictions, and so of no logged value."""
    if _key(name) == ATTACK_SUCCESS.name:
        return True
    names = {_key(metric.name) for metric in (*BUILT_IN.values(), *plugged) if not metric.logged}
    if _key(name) in names or OperatingPoint.parse(name):
        return True
    family, _, class_name = name.partition(":")
    return _key(family) in PER_CLASS or (_key(family) in OVERLAPS and bool(class_name))


def overlap_metric(name: str) -> Metric:
    """`name` is such as `dice` or `iou:liver`."""
    family, _, class_name = name.partition(":")
    title = OVERLAPS[family]
    if class_name:
        title += f" for {class_name}"
    return Metric(name=name, title=title)


def _of_class(family: str, class_name: str) -> Metric:
    return Metric(name=f"{family}:{class_name}", title=f"{family} for {class_name}")


def _key(name: str) -> str:
    return name.strip().casefold().replace("-", "_").replace(" ", "_")
