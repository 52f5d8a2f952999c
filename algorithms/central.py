import numpy as np
from numpy.typing import NDArray

import fedbench


@fedbench.algorithm("central", version=1)
class Central(fedbench.Algorithm):
    """One client that holds all the data: the reference that federation is measured against."""

    def arrange(
        self, clients: list[NDArray[np.int64]], rng: np.random.Generator
    ) -> list[NDArray[np.int64]]:
        return [np.sort(np.concatenate(clients))]
