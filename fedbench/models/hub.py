"""Pretrained weights from the Hugging Face hub, for a model of timm or of transformers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from fedbench.data.downloads import check_may_download
from fedbench.models.weights import Pretrained
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import digest
from fedbench.utils.tensors import Tensors


def from_hub(model: nn.Module) -> Pretrained:
    return _of_transformers(model) if is_of_transformers(model) else _of_timm(model)


def is_of_transformers(model: nn.Module) -> bool:
    return type(model).__module__.startswith("transformers.")


def config_digest(model: Any) -> str | None:
    """A transformers model is defined by its config.json, which may change under one name."""
    if not is_of_transformers(model):
        return None
    config = type(model.config).get_config_dict(model.config.name_or_path)[0]
    return digest({key: value for key, value in config.items() if not key.startswith("_")})


def with_todays_names(weights: Pretrained, model: Any) -> Pretrained:
    """The files of transformers name tensors otherwise than its models do."""
    if not is_of_transformers(model) or weights.tensors.keys() <= model.state_dict().keys():
        return weights
    tensors = _loaded(model, None, config=model.config, state_dict=dict(weights.tensors))
    return replace(weights, tensors=tensors)


def _of_timm(model: nn.Module) -> Pretrained:
    """A timm model names its weights in `pretrained_cfg`."""
    import timm

    config = getattr(model, "pretrained_cfg", {})
    if not ((repository := config.get("hf_hub_id")) or config.get("url")):
        raise InputError(
            "no weights are published on the hub for this architecture at this size; "
            "give the path of a weights file, or remove the key to train from scratch"
        )
    name = ".".join(filter(None, (config["architecture"], config.get("tag"))))
    tag, mean, std = config.get("tag") or name, list(config["mean"]), list(config["std"])
    if config.get("source") == "hf-hub":
        name, tag = f"hf-hub:{repository}", repository
    _check_may_fetch(repository, name)
    try:
        return Pretrained(tag, timm.create_model(name, pretrained=True).state_dict(), mean, std)
    except Exception as error:  # The hub's client raises many unrelated types.
        raise _not_fetched(name, error, f", with train.mean {mean} and train.std {std}") from error


def _of_transformers(model: Any) -> Pretrained:
    from transformers import ImageProcessingMixin

    if not Path(name := model.config.name_or_path).is_dir():
        _check_may_fetch(name, name)
    try:
        tensors = _loaded(model, name)
        processor = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except Exception as error:
        raise _not_fetched(name, error) from error
    if not processor.get("do_normalize", True):
        return Pretrained(name, tensors, [0.0] * 3, [1.0] * 3)
    return Pretrained(name, tensors, processor.get("image_mean"), processor.get("image_std"))


def _loaded(like: Any, name: str | None, **source: Any) -> Tensors:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # `fit` judges what is missing.
    try:
        model, report = type(like).from_pretrained(
            name, output_loading_info=True, ignore_mismatched_sizes=True, **source
        )
    finally:
        logging.set_verbosity(verbosity)
    # transformers draws these tensors at random, and they must not pass for pretrained.
    drawn = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in drawn}


def _check_may_fetch(repository: str | None, name: str) -> None:
    from huggingface_hub import try_to_load_from_cache

    if not (
        repository and isinstance(try_to_load_from_cache(repository, "model.safetensors"), str)
    ):
        check_may_download(f"{name}, from the Hugging Face hub,")


def _not_fetched(name: str, error: Exception, recipe: str = "") -> InputError:
    return InputError(
        f"could not get {name} from the Hugging Face hub ({type(error).__name__}); check the "
        f"connection, or download its model.safetensors and give that file's path{recipe}"
    )
