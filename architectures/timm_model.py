"""Any classifier in timm, by its name and, after a dot, the tag of its weights."""

import difflib
from typing import Annotated, Any, cast

import timm
import torch
from pydantic import Field
from torch import nn

import fedbench


@fedbench.architecture("timm", version=1, citation="Wightman, 2019, PyTorch Image Models")
def timm_model(
    num_classes: int,
    model: str,
    image_size: int | None = None,
    drop_path: Annotated[float, Field(ge=0, lt=1)] | None = None,
) -> nn.Module:
    """Any timm model, at its own image size unless the spec sets one."""
    name = model.lower()
    _check_name(name)
    config = timm.get_pretrained_cfg(name)
    own_size = config.input_size[-1] if config else 224
    options: dict[str, Any] = {"num_classes": num_classes, "drop_path_rate": drop_path}
    if config and config.fixed_input_size and image_size not in (None, own_size):
        options["img_size"] = image_size
    network: Any = timm.create_model(name, **options)
    network.image_size = size = image_size or own_size
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise fedbench.InputError(
            f"{name} cannot take an image_size of {size} ({error}); its own is {own_size}"
        ) from None
    return cast(nn.Module, network)


def _check_name(name: str) -> None:
    family, _, tag = name.partition(".")
    valid = timm.list_pretrained(f"{family}.*") if tag else []
    if timm.is_model(family) and (not tag or name in valid):
        return
    (nearest,) = difflib.get_close_matches(name, valid or timm.list_models(), n=1, cutoff=0)
    raise fedbench.InputError(f"timm has no model {name!r}; did you mean {nearest!r}?", "model")
