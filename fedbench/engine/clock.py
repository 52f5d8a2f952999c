"""The virtual clock: how long each client needs, and when it is absent or drops out.

It follows the scenario, the seed, and what visits compute and send. This machine's speed never
enters. docs/scenarios.md has the formula.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedbench.engine.compute import PassCosts, Passes
from fedbench.spec.scenario import RunScenario
from fedbench.utils.hashing import seeded_rng, stream_seed

MACS_A_UNIT = 1e9  # This is the unit of `speed`, in a second.
BYTES_A_MEGABIT = 1e6 / 8


class Clock:
    """The clock of ideal clients. They are always there, and every visit takes the same time."""

    is_timed = False  # Only then does `now` count seconds.
    deadline: float | None = None

    def __init__(self, clients: int) -> None:
        self.now = 0.0
        self.can_arrive = np.ones(clients, bool)  # The others are always absent or lost.

    def wait_until(self, time: float) -> None:
        self.now = max(self.now, time)

    def present(self, step: int, attempt: int) -> NDArray[np.bool_]:
        """Tell for each client whether the server can reach it."""
        return np.ones_like(self.can_arrive)

    def drops_out(self, step: int, client: int, earlier_visits: int) -> bool:
        """`earlier_visits` counts those of this client that began in this step."""
        return False

    def seconds(
        self, client: int, passes: Passes | None, down: int, up: int, share: float = 1.0
    ) -> float:
        """Return the time from a visit's departure to its arrival. `down` and `up` are bytes.

        The client's model needs this `share` of the whole model's computation.
        """
        return 1.0


class ScenarioClock(Clock):
    """The clock of a scenario's clients."""

    is_timed = True

    def __init__(
        self, input_sizes: Sequence[float], scenario: RunScenario, seed: int, costs: PassCosts
    ) -> None:
        """Each client's inputs are so many times as large as the one that `costs` has priced."""
        clients = len(input_sizes)
        super().__init__(clients)
        self._input_sizes = input_sizes
        self._seed = seed
        self._costs = costs
        keys = scenario.keys
        self.deadline = keys.deadline

        def by_client(key: str, factors: NDArray[np.float64] | float = 1.0) -> NDArray[np.float64]:
            values: NDArray[np.float64] = np.full(clients, getattr(keys, key)) * factors
            for client, value in scenario.by_client.get(key, {}).items():
                values[client] = value
            return values

        speeds = _spread_factors(clients, keys.speed_spread, seed, "speed")
        bandwidths = _spread_factors(clients, keys.bandwidth_spread, seed, "bandwidth")
        self._macs_a_second = by_client("speed", speeds) * MACS_A_UNIT
        self._bytes_up_a_second = by_client("upload", bandwidths) * BYTES_A_MEGABIT
        self._bytes_down_a_second = by_client("download", bandwidths) * BYTES_A_MEGABIT
        self._latency = by_client("latency")
        self._availability = by_client("availability")
        self._dropout = by_client("dropout")
        self.can_arrive = (self._availability > 0) & (self._dropout < 1)

    def present(self, step: int, attempt: int) -> NDArray[np.bool_]:
        draws = seeded_rng(self._seed, "availability", step, attempt).random(len(self.can_arrive))
        return draws < self._availability

    def drops_out(self, step: int, client: int, earlier_visits: int) -> bool:
        draw = seeded_rng(self._seed, "dropout", step, client, earlier_visits).random()
        return bool(draw < self._dropout[client])

    def seconds(
        self, client: int, passes: Passes | None, down: int, up: int, share: float = 1.0
    ) -> float:
        assert passes
        downloading = self._latency[client] + down / self._bytes_down_a_second[client]
        macs = share * self._input_sizes[client] * self._costs.macs(passes)
        computing = macs / self._macs_a_second[client]
        uploading = self._latency[client] + up / self._bytes_up_a_second[client]
        return float(downloading + computing + uploading)


def _spread_factors(clients: int, spread: float, seed: int, purpose: str) -> NDArray[np.float64]:
    """Return factors around 1 in equal ratios. The seed decides only which client gets which.

    With independent draws, a few clients would differ by far less than `spread`.
    """
    if clients == 1:
        return np.ones(1)
    order = np.argsort([stream_seed(seed, purpose, client) for client in range(clients)])
    factors = np.empty(clients)
    factors[order] = spread ** np.linspace(-0.5, 0.5, clients)
    return factors
