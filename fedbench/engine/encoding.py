"""A client's message through the algorithm's `encode` and `decode`, with its true size."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from fedbench.engine.flat_model import FlatModel, Weights
from fedbench.engine.messages import ClientResult
from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.hooks.client import Visit
from fedbench.hooks.state import Vectors
from fedbench.utils.tensors import Tensors, copies

# The parts of a message, and the flat vectors that they come from.
_PARTS = {"update": "parameters", "buffers": "buffers", "counters": "counters"}


@torch.no_grad()
def transmitted(
    result: ClientResult, algorithm: Algorithm, visit: Visit, model: FlatModel, received: Weights
) -> ClientResult:
    """Return the result as the server gets it. What the payload lacks does not reach it."""
    shared = {part: model.shared_positions[kind] for part, kind in _PARTS.items()}
    message = {part: getattr(result, part)[where] for part, where in shared.items()}
    payload = algorithm.encode(visit, with_uploads(message, result.uploads))
    payload_bytes = size_in_bytes(payload, "encode")

    whole = {part: received[kind] for part, kind in _PARTS.items()}
    whole["update"] = torch.zeros_like(result.update)
    decoded = Vectors({part: whole[part][where] for part, where in shared.items()})
    dict.update(decoded, {name: torch.zeros_like(each) for name, each in result.uploads.items()})
    for name, tensor in payload.items():
        if name in decoded and tensor.shape == decoded[name].shape:
            decoded[name] = tensor
        elif "decode" not in own_hooks(algorithm):
            raise RuntimeError(f"the server cannot read the payload's {name!r}; add a decode hook")
    if algorithm.decode(copies(payload), decoded) is not None:  # type: ignore[func-returns-value]
        raise TypeError('decode returns a value; assign it, as in `message["update"] = result`')
    update, buffers, counters = (whole[p].index_copy(0, shared[p], decoded[p]) for p in _PARTS)
    return replace(
        result,
        update=update,
        buffers=buffers,
        counters=counters,
        uploads={name: decoded[name] for name in result.uploads},
        payload_bytes=payload_bytes,
    )


def with_uploads(message: Tensors, uploads: Tensors) -> Tensors:
    for name in uploads.keys() & _PARTS.keys():
        raise ValueError(f"the upload {name!r} has the name of a part of the message; rename it")
    return message | uploads


def size_in_bytes(payload: object, source: str) -> int:
    if not (isinstance(payload, Mapping) and all(map(torch.is_tensor, payload.values()))):
        raise TypeError(f"{source} must return a dict of tensors, so that its bytes can be counted")
    return sum(tensor.nbytes for tensor in payload.values())
