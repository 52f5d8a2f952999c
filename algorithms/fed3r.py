from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench

# These hooks are its own, or leave the one round as it is.
_SUITABLE_HOOKS = {
    *("last_round", "extras", "train_client", "encode", "aggregate"),
    *("arrange", "personalise"),
}


def _width(head: nn.Linear) -> int:
    """A bias is the weight of one more feature, which is always 1."""
    return head.in_features + (head.bias is not None)


def _product_count(model: nn.Module) -> int:
    """The products are symmetric, so a client sends one triangle of them."""
    width = _width(fedbench.classifier(model))
    return width * (width + 1) // 2


def _sum_count(model: nn.Module) -> int:
    head = fedbench.classifier(model)
    return _width(head) * head.out_features


@fedbench.algorithm(
    "fed3r", version=1, shares=["class statistics"], citation="Fanì et al., 2024, arXiv:2406.01116"
)
class Fed3R(fedbench.Algorithm):
    """The server fits the classifier in one round, by ridge regression.

    The regression is from the features to one-hot labels, and its result is that of pooled data. It
    has neither the paper's random features nor its later fine-tuning.

    As in its authors' code (Erosinho13/Fed3R, fed3r.py and configs/), `ridge` is 0.01, the bias is
    penalised too, and each class's weights are scaled to length 1.
    """

    ridge: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1e3, log=True)] = 0.01
    normalise: bool = True

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        return {"clients_per_round": None}

    def last_round(self) -> int:
        return 1  # A second round would send the same statistics, and count their bytes again.

    def check_setting(self, setting: fedbench.Setting) -> str:
        setting.require_single_labels()
        setting.require_trained("classifier")
        fedbench.classifier(setting.model)
        unsuitable = ", ".join(sorted(setting.hooks - _SUITABLE_HOOKS))
        if unsuitable:
            raise fedbench.InputError(
                f"takes no steps, so a part that overrides {unsuitable} makes no sense; remove it"
            )
        note = (
            "Fed3R fits only the classifier, by least squares. Its outputs rank the classes and "
            "are no probabilities, so its loss and calibration mean little."
        )
        if setting.loses_clients:
            note += " It has one round, and so never learns from a client that misses it."
        return note

    def extras(self) -> dict[str, fedbench.Extra]:
        return {
            "products": fedbench.Extra("upload", size=_product_count, replaces_update=True),
            "class_sums": fedbench.Extra("upload", size=_sum_count, replaces_update=True),
        }

    def train_client(self, visit: fedbench.Visit) -> None:
        features, _, labels = visit.outputs()
        head = fedbench.classifier(visit.model)
        features = F.pad(features.double(), (0, _width(head) - head.in_features), value=1)
        rows, columns = torch.triu_indices(_width(head), _width(head), device=features.device)
        visit.extras["products"] = (features.T @ features)[rows, columns]
        class_sums = features.new_zeros(head.out_features, _width(head))
        visit.extras["class_sums"] = class_sums.index_add_(0, labels, features).flatten()

    def encode(self, visit: fedbench.Visit, message: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: message[name] for name in ("products", "class_sums")}

    def server_memory(self, setting: fedbench.Setting) -> int:
        # It holds the matrix, its factors, and the totals with their places.
        return 4 * _width(fedbench.classifier(setting.model)) ** 2 * torch.float64.itemsize

    def aggregate(self, server: fedbench.Server, replies: Iterator[fedbench.Reply]) -> Tensor:
        totals: dict[str, Tensor] = {}
        for reply in replies:
            for name in ("products", "class_sums"):
                totals[name] = totals.get(name, 0) + reply.message[name].double()
        head = fedbench.classifier(server.model)
        solution = self._solve(totals["products"], totals["class_sums"].view(head.out_features, -1))
        if self.normalise:  # Otherwise a large class has long weights, and wins too often.
            lengths = solution[:, : head.in_features].norm(dim=1, keepdim=True)
            solution /= torch.where(lengths > 0, lengths, 1)

        before = server.weights.clone()
        head.weight.copy_(solution[:, : head.in_features])
        if head.bias is not None:
            head.bias.copy_(solution[:, -1])
        return server.weights - before

    def _solve(self, products: Tensor, class_sums: Tensor) -> Tensor:
        """Return a row of weights for each class."""
        width = class_sums.shape[1]
        rows, columns = torch.triu_indices(width, width, device=products.device)
        matrix = products.new_empty(width, width)
        matrix[rows, columns] = products
        matrix[columns, rows] = products
        matrix.diagonal().add_(self.ridge)
        solution: Tensor = torch.linalg.solve(matrix, class_sums.T)
        return solution.T
