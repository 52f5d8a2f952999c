"""A run's diagnostics by round and layer, which are too many for its JSON file."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

MEASURES = ("update_norm", "drift", "agreement", "batch_norm_spread")


@dataclass(frozen=True)
class StoredDiagnostics:
    layers: list[str]
    rounds: NDArray[np.int64]
    values: NDArray[np.float32]  # Its axes are round, measure and layer.

    def to_bytes(self) -> bytes:
        layers = np.frombuffer(json.dumps(self.layers).encode(), np.uint8)
        arrays = {"layers": layers, "rounds": self.rounds, "values": self.values}
        return safetensors.numpy.save({n: np.ascontiguousarray(v) for n, v in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        return cls(json.loads(arrays["layers"].tobytes()), arrays["rounds"], arrays["values"])
