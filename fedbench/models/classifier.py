"""A model's classifier, for algorithms that treat it apart."""

from collections.abc import Callable, Iterable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import nn

from fedbench.utils.errors import InputError
from fedbench.utils.randomness import restoring_generators

FindHead = Callable[[nn.Module], Iterable[str]]

# The head is found by building a second model, so that waits until it is asked for.
_HEADS: WeakKeyDictionary[nn.Module, FindHead | Sequence[str]] = WeakKeyDictionary()


def remember(model: nn.Module, head: FindHead | Sequence[str]) -> None:
    _HEADS[model] = head


def head_names(model: nn.Module) -> list[str]:
    """Name the tensors whose shape follows the number of classes."""
    if model not in _HEADS:
        raise InputError("takes a model that fedbench built, such as visit.model", "classifier")
    if callable(head := _HEADS[model]):
        with restoring_generators(torch.device("cpu")):
            _HEADS[model] = head = list(head(model))
    return list(head)


def classifier(model: nn.Module) -> nn.Linear:
    """Return the model's last layer: the one whose size follows the number of classes.

    Args:
        model: A model that fedbench gave to a hook, or that `create_model` built.

    Returns:
        The layer. Its input is what hooks call the features.

    Raises:
        InputError: The model does not end in one linear layer.

    Example:
        def local_tensors(self, model):
            return [fedbench.classifier(model)]
    """
    layers = {model.get_submodule(name.rpartition(".")[0]) for name in head_names(model)}
    if len(layers) != 1 or not isinstance(layer := layers.pop(), nn.Linear):
        raise InputError(
            f"needs a model whose classifier is one nn.Linear, and {type(model).__name__} has "
            f"{', '.join(head_names(model)) or 'none'}; choose another architecture"
        )
    return layer
