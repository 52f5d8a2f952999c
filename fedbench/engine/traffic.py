"""The bytes that a run would send over a real network."""

from collections.abc import Sequence

import numpy as np

from fedbench.data.dataset import Indices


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
        self._owed: dict[int, int] = {}
        self.up = self.down = 0
        if len(owned) == len(arranged):
            moved = np.zeros(max(held.max() for held in arranged) + 1, bool)
            for client, (own, held) in enumerate(zip(owned, arranged, strict=True)):
                received = np.setdiff1d(held, own)
                moved[received] = True
                self._owed[client] = len(received) * image_bytes
            self.up = int(moved.sum()) * image_bytes

    def count_round(self, cohort: Sequence[int]) -> None:
        self.up += len(cohort) * self._visit_up
        self.down += sum(self._visit_down + self._owed.pop(client, 0) for client in cohort)
