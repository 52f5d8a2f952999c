"""The bytes that a run would send over a real network."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from fedbench.data.dataset import Indices
from fedbench.utils.tensors import Tensors


class Traffic:
    """A byte counter for the weights of every visit, and for each image that leaves its owner.

    Such an image is uploaded once, and downloaded by each other holder at its first visit.
    If the algorithm changes the number of clients, no image counts as moved.
    """

    def __init__(
        self,
        owned: Sequence[Indices],
        arranged: Sequence[Indices],
        image_bytes: int,
        visit_up: int,
        visit_down: int,
    ) -> None:
        self._visit_up, self._visit_down = visit_up, visit_down
        self._have_model: set[int] = set()
        self._owed: dict[int, int] = {}
        self._this_round: Counter[int] = Counter()
        self.up = self.down = 0
        self.busiest = 0  # A round waits for the client that moves the most bytes.
        if len(owned) == len(arranged):
            moved = np.zeros(max(held.max() for held in arranged) + 1, bool)
            for client, (own, held) in enumerate(zip(owned, arranged, strict=True)):
                received = np.setdiff1d(held, own)
                moved[received] = True
                self._owed[client] = len(received) * image_bytes
            self.up = int(moved.sum()) * image_bytes

    def count_download(self, client: int) -> None:
        """A client that was asked a question need not get the same model again to train it."""
        if client not in self._have_model:
            self._have_model.add(client)
            size = self._visit_down + self._owed.pop(client, 0)
            self.down += size
            self._this_round[client] += size

    def count_upload(self, client: int, payload_bytes: int | None) -> None:
        size = self._visit_up if payload_bytes is None else payload_bytes
        self.up += size
        self._this_round[client] += size

    def model_changed(self) -> None:
        self._have_model.clear()

    def end_round(self) -> None:
        self.model_changed()
        self.busiest += max(self._this_round.values())
        self._this_round.clear()

    def state(self) -> Tensors:
        owed = torch.tensor([c for c, size in self._owed.items() if size], dtype=torch.int64)
        return {"bytes": torch.tensor([self.up, self.down, self.busiest]), "owed": owed}

    def restore(self, state: Tensors) -> None:
        self.up, self.down, self.busiest = state["bytes"].tolist()
        self._owed = {client: self._owed[client] for client in state["owed"].tolist()}
