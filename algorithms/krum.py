from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("krum", version=1, citation="Blanchard et al., 2017, arXiv:1703.02757")
class Krum(fedbench.Algorithm):
    """The server takes the update that lies nearest to the others.

    An update's score is its squared distance to its (cohort size - faulty - 2) nearest neighbours.
    The server takes the mean of the `keep` best.
    """

    # These state a threat, so they have no tuning range.
    faulty: Annotated[int, Field(ge=0)] = 1
    keep: Annotated[int, Field(ge=1)] = 1

    def check_setting(self, setting: fedbench.Setting) -> str | None:
        least = max(2 * self.faulty + 3, self.keep)
        if setting.cohort_size < least:
            raise fedbench.InputError(
                f"needs {least} clients in a round, and has {setting.cohort_size}; lower `faulty` "
                "or `keep`, or use more clients"
            )
        if setting.loses_clients:
            return "Where fewer than 2 * faulty + 3 replies arrive, Krum allows for fewer faulty."
        return None

    def server_memory(self, setting: fedbench.Setting) -> int:
        # It holds the messages, a stack of them, and their differences from one update.
        return 3 * setting.cohort_size * setting.sent_bytes

    def aggregate(
        self, server: fedbench.Server, replies: Iterator[fedbench.Reply]
    ) -> dict[str, Tensor]:
        messages = [reply.message for reply in replies]
        scores = self._scores(torch.stack([message["update"] for message in messages]))
        chosen = [messages[index] for index in scores.argsort(stable=True)[: self.keep]]
        means = {}
        for name in chosen[0]:
            means[name] = torch.stack([message[name] for message in chosen]).mean(0)
        return means

    def _scores(self, updates: Tensor) -> Tensor:
        """Sum each update's squared distances to its neighbours. Only one row is held at a time."""
        # Clients may have dropped out, and then Krum can resist only so many.
        faulty = min(self.faulty, max(0, (len(updates) - 3) // 2))
        # The nearest to each update is itself, at a distance of 0.
        neighbours = len(updates) - faulty - 1
        scores = updates.new_empty(len(updates))
        differences = torch.empty_like(updates)
        for index, update in enumerate(updates):
            distances = torch.sub(updates, update, out=differences).square_().sum(1)
            scores[index] = distances.sort().values[:neighbours].sum()
        return scores
