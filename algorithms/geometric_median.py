from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import fedbench

TOLERANCE = 1e-5  # The search ends at a step this short, beside the distance of a typical update.


@fedbench.algorithm(
    "geometric-median",
    aliases=["rfa"],
    version=1,
    citation="Pillutla et al., 2022, arXiv:1912.13445",
)
class GeometricMedian(fedbench.Algorithm):
    """The server takes the point nearest to all the updates together.

    That point has the least weighted sum of distances. A distance counts as at least `eps`, and an
    update that is not finite is left out.

    As in its authors' code (krishnap25/tRFA), eps is 1e-5 and the search starts at the mean. They
    stop after 4 iterations, since each costs them a secure sum. `iterations: 4` gives their rule.
    """

    # It is not tuned. With few iterations the result is nearly the mean, which honest clients'
    # validation scores may prefer, but which resists attacks less.
    iterations: Annotated[int, Field(ge=1)] = 100
    eps: Annotated[float, Field(gt=0)] = 1e-5

    def server_memory(self, setting: fedbench.Setting) -> int:
        # It holds the messages, a stack of them, and their differences from the median.
        return 3 * setting.cohort_size * setting.sent_bytes

    def aggregate(
        self, server: fedbench.Server, replies: Iterator[fedbench.Reply]
    ) -> dict[str, Tensor] | None:
        finite = [reply for reply in replies if reply.update.norm().isfinite()]
        if not finite:  # The plain mean then ends the run as diverged.
            return None
        updates = torch.stack([reply.update for reply in finite])
        weights = self._weights(updates, updates.new_tensor([reply.share for reply in finite]))
        medians = {}
        for name in finite[0].message:
            values = torch.stack([reply.message[name] for reply in finite])
            medians[name] = weights.to(values) @ values
        return medians

    def _weights(self, updates: Tensor, shares: Tensor) -> Tensor:
        """Return the weights whose mean of the updates is the median, by Weiszfeld's iteration."""
        median = shares @ updates / shares.sum()
        differences = torch.empty_like(updates)
        weights = shares
        for _ in range(self.iterations):
            distances = torch.sub(updates, median, out=differences).norm(dim=1)
            weights = shares / distances.clamp(min=self.eps)
            weights /= weights.sum()
            previous = median
            median = weights @ updates
            if (median - previous).norm() <= TOLERANCE * distances.median():
                break
        return weights
