"""Reading pretrained weights, and fitting them to a model exactly or not at all."""

import argparse
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from fedbench.models.lora import merged
from fedbench.models.state_dicts import tensors_of
from fedbench.store.folders import RunFolder
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import arrays_digest, digest, path_digest
from fedbench.utils.tensors import as_real

# A head maps each classifier tensor to its dimensions that grow with the number of classes.
Head = dict[str, set[int]]

# Training scripts save arguments and NumPy scalars beside the weights. These types run no code.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]
_WRAPPERS = ("model", "model_ema", "state_dict", "model_state_dict")
_POSITION_TABLES = ("pos_embed", "rel_pos", "relative_position_bias_table")


@dataclass(frozen=True, eq=False)
class Pretrained:
    tag: str
    tensors: dict[str, Tensor]
    mean: list[float] | None = None
    std: list[float] | None = None

    @cached_property
    def digest(self) -> str:
        names = sorted(self.tensors)
        content = arrays_digest(as_real(self.tensors[name]).double().numpy() for name in names)
        return digest([names, content])


def from_file(file: Path) -> Pretrained:
    try:
        if _is_safetensors(file):
            content: Any = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{file} is not a whole file of plain weights ({type(error).__name__}); give a "
            ".safetensors file, or a state dict saved with torch.save"
        ) from error
    if isinstance(content, Mapping):
        wrapped = (content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping))
        content = next(wrapped, content)
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{file} holds no state dict, bare or under {', '.join(_WRAPPERS)}")
    tensors = {name: tensor.detach() for name, tensor in content.items()}
    if all(name.startswith("module.") for name in tensors):  # DataParallel adds this prefix.
        tensors = {name.removeprefix("module."): tensor for name, tensor in tensors.items()}
    if file == (run := RunFolder(file.parent)).weights_file:
        tensors |= run.frozen_tensors(run.state_or_new())
    # Many files are called weights.safetensors, so the name alone would not say which.
    return Pretrained(f"{_name_of(file)} {path_digest(file)[:6]}", merged(tensors))


def _name_of(file: Path) -> str:
    """In the hub's cache a file is named by its hash, and its repository's folder says more."""
    if file.match("models--*/blobs/*"):
        return file.parents[1].name.removeprefix("models--").replace("--", "/")
    return file.name


def _is_safetensors(file: Path) -> bool:
    """Its content tells, because a file in the hub's cache is a link to one with no suffix."""
    with file.open("rb") as opened:
        return opened.read(9)[8:] == b"{"


def fit(weights: Pretrained, model: nn.Module, head: Head) -> Pretrained:
    """Return the weights that `model` should load: all of its tensors, or all but its head."""
    wanted = tensors_of(model)
    # Older files hold buffers that today's model derives itself, such as Swin's masks.
    derived = {name for name, _ in model.named_buffers(remove_duplicate=False)} - set(wanted)
    given = {name: tensor for name, tensor in weights.tensors.items() if name not in derived}
    given |= _resized_position_tables(given, model)
    headless = head.keys().isdisjoint(given)
    other_classes = all(
        name in given and _differing_dims(given[name], wanted[name]) == class_dims
        for name, class_dims in head.items()
    )
    kept = [name for name in wanted if name not in head or not (headless or other_classes)]
    problems = [
        *(f"{name} is missing" for name in kept if name not in given),
        *(f"{name} is not in the model" for name in given if name not in wanted),
        *(
            f"{name} has shape {tuple(given[name].shape)}, not {tuple(wanted[name].shape)}"
            for name in kept
            if name in given and given[name].shape != wanted[name].shape
        ),
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise InputError(
            f"{weights.tag} does not fit this model: {', '.join(problems[:3])}{more}; "
            "use the architecture, options and image_size that the weights were trained with"
        )
    return Pretrained(weights.tag, {name: given[name] for name in kept}, weights.mean, weights.std)


def _resized_position_tables(given: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Fit them to another image size, by the function that timm has for the model's family."""
    wanted, family = tensors_of(model), sys.modules.get(type(model).__module__)
    names = [
        name
        for name, tensor in given.items()
        if any(word in name for word in _POSITION_TABLES)
        if name in wanted and tensor.shape != wanted[name].shape
    ]
    if names and (convert := getattr(family, "checkpoint_filter_fn", None)):
        with suppress(Exception):  # They are another model's, and `fit` says so.
            converted = convert(dict(given), model)
            return {name: converted[name] for name in names}
    return {}


def find_head(model: nn.Module, with_more_classes: nn.Module) -> Head:
    """Find the classifier: the tensors whose shape changes with the number of classes."""
    other = tensors_of(with_more_classes)
    differences = {
        name: _differing_dims(tensor, other.get(name, tensor))
        for name, tensor in tensors_of(model).items()
    }
    return {name: dims for name, dims in differences.items() if dims}


def _differing_dims(first: Tensor, second: Tensor) -> set[int]:
    if first.ndim != second.ndim:
        return {-1}
    return {dim for dim in range(first.ndim) if first.shape[dim] != second.shape[dim]}
