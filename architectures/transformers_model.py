"""Any image classifier in Hugging Face's transformers, by its name on the hub."""

import copy
import inspect
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

import fedbench

CITATION = "Wolf et al., 2020, arXiv:1910.03771"


@fedbench.architecture("transformers", version=1, citation=CITATION)
def transformers_model(num_classes: int, model: str, image_size: int | None = None) -> nn.Module:
    """Any transformers model, at its image processor's size unless the spec sets one."""
    try:
        from transformers import AutoModelForImageClassification
    except ImportError:
        raise fedbench.InputError("needs another package; run: pip install transformers") from None

    config, own_size = _read(model) if Path(model).is_dir() else copy.deepcopy(_read_once(model))
    config.num_labels = num_classes
    try:
        network: Any = AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    except ValueError:
        raise fedbench.InputError(
            f"transformers has no image classifier for {model}", "model"
        ) from None
    network.image_size = size = image_size or own_size
    if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
        network.forward = partial(network.forward, interpolate_pos_encoding=True)
    try:
        with torch.no_grad():
            network.float().eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, ValueError) as error:
        raise fedbench.InputError(
            f"{model} cannot take an image_size of {size} ({error}); its own is {own_size}"
        ) from None
    return cast(nn.Module, network)


def _read(name: str) -> tuple[Any, int]:
    from transformers import AutoConfig, ImageProcessingMixin

    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        processor = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except Exception as error:  # The hub's client raises many unrelated types.
        raise fedbench.InputError(
            f"could not get the config.json and preprocessor_config.json of {name} "
            f"({type(error).__name__}); check the name and the connection",
            "model",
        ) from None
    size = processor.get("crop_size") or processor.get("size") or 224
    return config, min(size.values()) if isinstance(size, dict) else size


_read_once = cache(_read)
