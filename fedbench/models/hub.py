"""Pretrained weights from the Hugging Face hub, for a model of timm or of transformers.

The model says which weights are its own: one of timm in `pretrained_cfg`, and one of transformers
in `config.name_or_path`. A `TextClassifier` has those of its encoder. The library then downloads
and reads them.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from fedbench.data.cache import check_may_download
from fedbench.models import preprocessing
from fedbench.models.preprocessing import Preprocessing
from fedbench.models.text_classifier import HEAD_NAMES, TextClassifier
from fedbench.models.tokenizer import split_revision, tokenizer_of
from fedbench.models.weights import Pretrained
from fedbench.spec.labels import WeightsLabel
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import digest
from fedbench.utils.tensors import Tensors


def from_hub(model: Any) -> Pretrained:
    """Return the weights that `pretrained: true` means for this model."""
    if isinstance(model, TextClassifier):
        name = model.encoder.config.name_or_path
        return Pretrained(WeightsLabel(name), _as_encoder(_published(model.encoder), model))
    if is_of_transformers(model):
        name = model.config.name_or_path
        return Pretrained(WeightsLabel(name), _published(model), published_preprocessing(model))
    return _timm_weights(model)


def names_weights(model: nn.Module) -> bool:
    """Tell whether the architecture says that the model's name stands for published weights."""
    return getattr(model, "names_weights", False) is True


def published_preprocessing(model: Any) -> Preprocessing:
    """Return the preprocessing of the weights that `pretrained: true` would load, if any."""
    if is_of_transformers(model):
        return _transformers_preprocessing(model.config.name_or_path)
    if _has_timm_weights(model):
        return preprocessing.of_timm(model.pretrained_cfg, _timm_name(model.pretrained_cfg))
    return Preprocessing()


def is_of_transformers(model: nn.Module) -> bool:
    return type(model).__module__.startswith("transformers.")


def config_digest(model: Any) -> str | None:
    """Hash a model's config.json and its tokenizer, which may change while its name stays."""
    if isinstance(model, TextClassifier):
        return digest([config_digest(model.encoder), model.tokenizer._digest])
    tokenizer = tokenizer_of(model)
    if tokenizer:
        return tokenizer._digest
    if not is_of_transformers(model):
        return None
    name, revision = split_revision(model.config.name_or_path)
    config, _ = type(model.config).get_config_dict(name, revision=revision)
    return digest({key: value for key, value in config.items() if not key.startswith("_")})


def with_model_names(weights: Pretrained, model: Any) -> Pretrained:
    """Let transformers rename the tensors, since its files and its models name them differently."""
    if weights.tensors.keys() <= model.state_dict().keys():
        return weights
    if isinstance(model, TextClassifier):
        head = {name: tensor for name, tensor in weights.tensors.items() if name in HEAD_NAMES}
        encoder = _as_encoder(_renamed(weights.tensors, model.encoder), model)
        return replace(weights, tensors=encoder | head)
    if is_of_transformers(model):
        return replace(weights, tensors=_renamed(weights.tensors, model))
    return weights


def _renamed(tensors: Tensors, model: Any) -> Tensors:
    return _load_in_transformers(model, None, config=model.config, state_dict=dict(tensors))


def _as_encoder(tensors: Tensors, model: TextClassifier) -> Tensors:
    """Name an encoder's tensors as the classifier does, which has no use for their pooler."""
    wanted = model.encoder.state_dict()
    kept = [name for name in tensors if name in wanted or not name.startswith("pooler.")]
    return {f"encoder.{name}": tensors[name] for name in kept}


def _has_timm_weights(model: nn.Module) -> bool:
    config = getattr(model, "pretrained_cfg", {})
    return bool(config.get("hf_hub_id") or config.get("url"))


def _timm_name(config: dict[str, Any]) -> str:
    """Return the name under which `timm.create_model` finds these weights."""
    if config.get("source") == "hf-hub":
        return f"hf-hub:{config['hf_hub_id']}"
    if config.get("tag"):
        return f"{config['architecture']}.{config['tag']}"
    return str(config["architecture"])


def _timm_weights(model: Any) -> Pretrained:
    import timm

    if not _has_timm_weights(model):
        raise InputError(
            "no weights are published on the hub for this architecture at this size; "
            "give the path of a weights file, or write false to train from scratch"
        )
    config = model.pretrained_cfg
    name = _timm_name(config)
    if config.get("source") == "hf-hub":
        label = WeightsLabel(config["hf_hub_id"])
    else:
        label = WeightsLabel(config.get("tag") or name)
    _check_may_fetch(config.get("hf_hub_id"), name)
    try:
        tensors = timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # The hub's client raises many unrelated types.
        raise _not_fetched(name, error) from error
    return Pretrained(label, tensors, published_preprocessing(model))


def _published(model: Any) -> Tensors:
    name = model.config.name_or_path
    if not Path(name).is_dir():
        _check_may_fetch(name, name)
    repository, revision = split_revision(name)
    try:
        return _load_in_transformers(model, repository, revision=revision)
    except Exception as error:
        raise _not_fetched(name, error) from error


def _transformers_preprocessing(name: str) -> Preprocessing:
    if Path(name).is_dir():
        in_folder = preprocessing.of_folder(Path(name))
        if in_folder:
            return in_folder
    repository, revision = split_revision(name)
    try:
        return preprocessing.of_transformers(repository, revision, name)
    except Exception as error:  # The hub's client raises many unrelated types.
        raise InputError(
            f"could not run the image processor of {name} ({type(error).__name__}); check the "
            "connection and its preprocessor_config.json"
        ) from error


def _load_in_transformers(model: Any, name: str | None, **source: Any) -> Tensors:
    """Load a second model of this class with `from_pretrained`, and return what it really read."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # `fit` judges what is missing.
    hides_bars = logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        loaded, report = type(model).from_pretrained(
            name, output_loading_info=True, ignore_mismatched_sizes=True, **source
        )
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
    # transformers draws these tensors at random, and they must not pass for pretrained.
    drawn = set(report["missing_keys"])
    drawn.update(key for key, *_ in report["mismatched_keys"])
    return {key: tensor for key, tensor in loaded.state_dict().items() if key not in drawn}


def _check_may_fetch(hub_id: str | None, name: str) -> None:
    """Refuse weights that are not in the hub's cache, if downloads are not allowed."""
    from huggingface_hub import try_to_load_from_cache

    if hub_id:
        repository, revision = split_revision(hub_id)
        cached = try_to_load_from_cache(repository, "model.safetensors", revision=revision)
        if isinstance(cached, str):
            return
    check_may_download(f"{name}, from the Hugging Face hub,")


def _not_fetched(name: str, error: Exception) -> InputError:
    if Path(name).is_dir():
        problem = f"could not read weights in the folder {name} ({type(error).__name__})"
    else:
        problem = (
            f"could not get {name} from the Hugging Face hub ({type(error).__name__}); check the "
            "connection"
        )
    return InputError(
        f"{problem}. Give the path of its model.safetensors, or write false for random weights"
    )
