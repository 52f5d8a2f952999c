from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

import fedbench

BUCKET = 512  # This many values share a scale.


@fedbench.algorithm("qsgd", version=1, citation="Alistarh et al., 2017, arXiv:1610.02132")
class QSGD(fedbench.Algorithm):
    """Clients round their updates to a few bits, to send less.

    The rounding is stochastic, and each block of values is scaled by its largest magnitude. There
    is no entropy coding. Buffers are sent whole, since a rounded variance could become negative.
    """

    bits: Literal[2, 4, 8] = 4

    def encode(self, visit: fedbench.Visit, message: dict[str, Tensor]) -> dict[str, Tensor]:
        update = message.pop("update")
        buckets = F.pad(update, (0, -len(update) % BUCKET)).view(-1, BUCKET)
        scales = buckets.abs().amax(1, keepdim=True).clamp(1e-30) / self._levels
        rounded = (buckets / scales + torch.rand_like(buckets)).floor()
        codes = (rounded.clamp(-self._levels, self._levels) + self._levels).byte()
        # Several codes share one byte.
        shifted = codes.view(-1, 8 // self.bits) << self._shifts(codes)
        return message | {"codes": shifted.sum(1, dtype=torch.uint8), "scales": scales}

    def decode(self, payload: dict[str, Tensor], message: dict[str, Tensor]) -> None:
        packed = payload["codes"]
        codes = (packed[:, None] >> self._shifts(packed)) & (2**self.bits - 1)
        buckets = (codes.view(-1, BUCKET).float() - self._levels) * payload["scales"]
        message["update"] = buckets.flatten()[: len(message["update"])]

    @property
    def _levels(self) -> int:
        """There are this many on each side of zero."""
        return (1 << (self.bits - 1)) - 1

    def _shifts(self, like: Tensor) -> Tensor:
        return torch.arange(0, 8, self.bits, dtype=torch.uint8, device=like.device)
