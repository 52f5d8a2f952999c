import random
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

import fedbench


def _widest_first(widths: tuple[float, ...]) -> tuple[float, ...]:
    if 1 not in widths:
        raise fedbench.InputError("must include 1, or part of the global model is never trained")
    return tuple(sorted(widths, reverse=True))


Width = Annotated[float, Field(gt=0, le=1)]


def _batch_norms(model: nn.Module) -> dict[str, _BatchNorm]:
    norms = {}
    for name, layer in model.named_modules():
        if isinstance(layer, _BatchNorm) and layer.track_running_stats:
            norms[name] = layer
    return norms


def _moments(visit: fedbench.Visit) -> dict[str, Tensor]:
    """For each BatchNorm, by channel: how many values it gets, their sum and that of squares."""
    moments: dict[str, Tensor] = {}

    def add(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].transpose(0, 1).flatten(1).double()
        powers = [torch.ones_like(values), values, values.square()]
        moments[name] = moments.get(name, 0) + torch.stack([power.sum(1) for power in powers])

    with ExitStack() as hooks:
        for name, layer in _batch_norms(visit.model).items():
            layer.train()  # It normalises by each batch, as it does in training.
            hooks.enter_context(layer.register_forward_pre_hook(partial(add, name)))
        for inputs, _ in visit.batches():
            visit.logits(inputs)
    return moments


@fedbench.algorithm(
    "heterofl", version=1, shares=["class lists"], citation="Diao et al., 2021, arXiv:2010.01264"
)
class HeteroFL(fedbench.Algorithm):
    """Weaker clients train narrower slices of the global model.

    Each value is the mean over the clients that have it. `scale` divides hidden outputs by the
    width in training. `mask` sets the logits of a client's missing classes to 0, and leaves their
    rows out of its message.

    Its authors' code is at
    diaoenmao/HeteroFL-Computation-and-Communication-Efficient-Federated-Learning-for-Heterogeneous-Clients.
    Their settings are `weighting: uniform` and `clip_norm: 1`. Here `scale` follows every hidden
    layer, where their ResNet has it before each norm. BatchNorm's statistics are pooled from each
    client's own batches, and not from mixed batches. Clients still send their running statistics,
    which are not used. Transformers, GroupNorm and LayerNorm are not supported.
    """

    # It has no tuning range, since wider clients gain accuracy at a cost in bytes and computation.
    widths: Annotated[tuple[Width, ...], AfterValidator(_widest_first)] = (1.0, 0.5, 0.25)
    dynamic: bool = False  # Each visit draws its width, which otherwise follows from the client.
    scale: bool = True
    mask: bool = True

    def check_setting(self, setting: fedbench.Setting) -> str:
        setting.require_sub_model(fedbench.SubModel(width=min(self.widths)))
        fedbench.classifier(setting.model)
        if self.mask:
            setting.require_single_labels(fix="set mask: false")
        if self.dynamic and "encode" in setting.hooks:
            raise fedbench.InputError("sends other values each time with dynamic; do not encode it")
        note = "HeteroFL is scored with its full-width model, which its narrow clients do not hold."
        if _batch_norms(setting.model):
            note += (
                " That model's BatchNorm statistics need one more pass over every client's data, "
                "whose bytes and time are not counted."
            )
        return note

    def sub_model(self, server: fedbench.Server, client: int) -> fedbench.SubModel:
        if self.dynamic:
            return fedbench.SubModel(width=random.choice(self.widths))
        return fedbench.SubModel(width=self.widths[client % len(self.widths)])

    def train_client(self, visit: fedbench.Visit) -> None:
        head = fedbench.classifier(visit.model)
        width = visit.sub_model.width
        is_absent = visit.class_counts == 0

        def scaled(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
            """As in dropout, this lets the whole model be used with no scaling."""
            return output / width

        def masked(layer: nn.Module, inputs: object, logits: Tensor) -> Tensor:
            return logits.masked_fill(is_absent, 0)

        with ExitStack() as hooks:
            for layer in visit.model.modules():
                if self.scale and isinstance(layer, nn.Linear | _ConvNd) and layer is not head:
                    hooks.enter_context(layer.register_forward_hook(scaled))
            if self.mask:
                hooks.enter_context(head.register_forward_hook(masked))
            visit.fit()

    def sent_values(self, visit: fedbench.Visit) -> Tensor | None:
        """A class's row of the classifier is the mean over the clients that have the class."""
        if not self.mask:
            return None
        head = fedbench.classifier(visit.model)
        is_sent = torch.ones_like(visit.weights, dtype=torch.bool)
        trained = [parameter for parameter in visit.model.parameters() if parameter.requires_grad]
        for parameter, part in zip(trained, visit.split(is_sent), strict=True):
            if parameter is head.weight or parameter is head.bias:
                part[visit.class_counts == 0] = False
        return is_sent

    def calibrate(self, server: fedbench.Server) -> None:
        """Static BatchNorm: no narrow model's statistics fit the whole one, so measure them."""
        norms = _batch_norms(server.model)
        if not norms:
            return
        totals: dict[str, Tensor] = {}
        for answer in server.ask(range(server.clients), _moments):
            for name, moments in answer.items():
                totals[name] = totals.get(name, 0) + moments
        for name, (count, total, squares) in totals.items():
            mean = total / count
            variance = (squares - count * mean.square()).clamp(0) / (count - 1).clamp(1)
            norms[name].get_buffer("running_mean").copy_(mean)
            norms[name].get_buffer("running_var").copy_(variance)
