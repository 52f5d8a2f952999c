"""Everything needed to build the same model again, in this process or in a worker."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from fedbench.models import classifier
from fedbench.models.norms import replace_norms
from fedbench.models.sharing import calls_any, part_of, shared_parts, with_copies
from fedbench.models.state_dicts import tensors_of, to_float32
from fedbench.models.sweep_weights import from_sweep
from fedbench.models.weights import Head, Pretrained, find_head, fit, from_file, from_hub
from fedbench.registry.entry import Entry
from fedbench.registry.lookup import Registry
from fedbench.registry.sources import is_as_shipped
from fedbench.spec.choices import expand
from fedbench.utils.errors import InputError, at, plugin_errors
from fedbench.utils.paths import Paths


@dataclass(frozen=True)
class ModelSpec:
    entry: Entry
    options: dict[str, Any]
    num_classes: int
    image_size: int | None  # With None, the architecture chooses the size.
    # This is the dataset's image shape, if there is a dataset.
    image_shape: tuple[int, int] | None = None

    shared: tuple[str, ...] = ()  # The entry keeps these parts, so each model gets copies.

    def build(self) -> nn.Module:
        """Build the model with random weights, drawn from torch's global generator."""
        model = with_copies(self._call_entry(), self.shared)
        shape = self.input_shape(model)
        to_float32(model, shape)
        if shape and any(map(nn.parameter.is_lazy, tensors_of(model).values())):
            with plugin_errors(self.entry.file, "sizing the lazy layers"), torch.no_grad():
                model.eval()(torch.zeros(2, 3, *shape))
        if self._norm:
            replace_norms(model, self._norm)
        classifier.remember(model, self.head)
        return model.train()

    def isolated(self) -> "ModelSpec":
        """Return a spec whose models share no tensor, so that training one changes no other."""
        if is_as_shipped(self.entry.file):
            return self
        if not (shared := shared_parts(first := self._call_entry(), self._call_entry())):
            return self
        copied, kept = replace(self, shared=shared), [part_of(first, name) for name in shared]
        with plugin_errors(self.entry.file, f"copying the layers that {self.entry.name!r} keeps"):
            model = copied.build().eval()
            images = torch.zeros(2, 3, *(self.input_shape(model) or ()))
            if calls_any(lambda: model(images), kept):
                raise InputError(
                    f"{self.entry.name} calls a layer that all of its models share; build that "
                    "layer inside the function, or call it through `self`"
                )
        return copied

    def input_shape(self, model: nn.Module) -> tuple[int, int] | None:
        """Return (height, width): the requested size, else the model's own, else the dataset's."""
        size = self._size_argument() or getattr(model, "image_size", None)
        if isinstance(size, tuple | list):
            if len(set(size)) != 1:
                raise InputError(f"the model's image_size is {size}; only squares are supported")
            size = size[0]
        return (size, size) if isinstance(size, int) else self.image_shape

    def head(self, model: nn.Module) -> Head:
        return find_head(model, replace(self, num_classes=self.num_classes + 1).build())

    def pretrained(self, model: nn.Module, source: bool | Path) -> Pretrained:
        with at("pretrained"):
            if not isinstance(source, Path):
                return self._fit_with_own_norms(from_hub(model), model)
            if source.is_dir():
                weights = from_sweep(source, self.entry.describe(self.options))
                return fit(weights, model, self.head(model))
            weights = from_file(source)
            try:
                return fit(weights, model, self.head(model))
            except InputError:
                return self._fit_with_own_norms(weights, model)

    def _call_entry(self) -> nn.Module:
        supplied = {"num_classes": self.num_classes}
        if size := self._size_argument():
            supplied["image_size"] = size
        model = self.entry.call(self.options, **supplied)
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.entry.name} should return a torch.nn.Module, not {type(model).__name__}"
            )
        return model

    def _fit_with_own_norms(self, weights: Pretrained, model: nn.Module) -> Pretrained:
        """Fit weights that were trained before `norm` replaced any layer, and tag them as such."""
        if not self._norm:
            return fit(weights, model, self.head(model))
        own = replace(self, options=self.options | {"norm": None}).build()
        weights = fit(weights, own, self.head(model))
        if list(map(type, own.modules())) == list(map(type, model.modules())):
            return weights
        wanted = model.state_dict()
        tensors = {name: tensor for name, tensor in weights.tensors.items() if name in wanted}
        return replace(weights, tensors=tensors, tag=f"{weights.tag} with another norm")

    @property
    def _norm(self) -> str | None:
        return self.entry.common_options(self.options).get("norm")

    def _size_argument(self) -> int | None:
        size = self.image_size or self.entry.default_of("image_size")
        if size is not ...:
            return cast(int | None, size)
        if not self.image_shape or len(set(self.image_shape)) > 1:
            raise InputError(f"{self.entry.name} needs the side of square images; set image_size")
        return self.image_shape[0]


def create_model(
    name: str, num_classes: int, *, image_size: int | None = None, **options: Any
) -> nn.Module:
    """Build a registered architecture, with the options that a spec would give it.

    Args:
        name: The architecture's name, as `fedbench list` shows it.
        num_classes: The number of classes.
        image_size: The side of the square input images, in pixels. The default is the
            architecture's own.
        **options: The architecture's options, such as `size`, `norm` or `pretrained`.

    Returns:
        The model, in float32 and in training mode. Its initial weights come from torch's global
        generator, except those that `pretrained` loads.

    Raises:
        InputError: The name or an option is invalid, the architecture needs `image_size`, or the
            pretrained weights cannot be read or do not fit.

    Example:
        model = fedbench.create_model("vit", num_classes=10, size="nano")
    """
    if "grid" in options:
        raise InputError("belongs in a spec; call create_model once for each value", "grid")
    (choice,) = expand("architecture", {"name": name, **options}, (), Registry(), Paths())
    model_spec = ModelSpec(choice.entry, choice.options, num_classes, image_size)
    model = model_spec.build()
    if choice.pretrained:
        weights = model_spec.pretrained(model, choice.pretrained)
        model.load_state_dict(weights.tensors, strict=False)
    return model
