"""Pretrained weights from the Hugging Face hub, for a model of timm or of transformers."""

from pathlib import Path
from typing import Any

from torch import nn

from fedbench.data.downloads import check_may_download
from fedbench.models.weights import Pretrained
from fedbench.utils.errors import InputError


def from_hub(model: nn.Module) -> Pretrained:
    return _of_transformers(model) if is_of_transformers(model) else _of_timm(model)


def is_of_transformers(model: nn.Module) -> bool:
    return type(model).__module__.startswith("transformers.")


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
    from transformers.utils import logging

    name, verbosity = model.config.name_or_path, logging.get_verbosity()
    if not Path(name).is_dir():
        _check_may_fetch(name, name)
    logging.set_verbosity_error()  # `fit` judges what is missing.
    try:
        source, report = type(model).from_pretrained(name, output_loading_info=True)
        processor = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except Exception as error:
        raise _not_fetched(name, error) from error
    finally:
        logging.set_verbosity(verbosity)
    # transformers draws missing tensors at random, and those must not pass for pretrained.
    tensors = {n: t for n, t in source.state_dict().items() if n not in report["missing_keys"]}
    if not processor.get("do_normalize", True):
        return Pretrained(name, tensors, [0.0] * 3, [1.0] * 3)
    return Pretrained(name, tensors, processor.get("image_mean"), processor.get("image_std"))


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
