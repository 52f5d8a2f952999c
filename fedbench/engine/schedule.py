"""Which clients leave with the model, and whose results make each step of the server.

A visit is trained as it leaves, since only that shows what it computes and sends. Its result then
waits until the clock reaches its arrival. A synchronous round has one step, which waits for all of
its visits. An asynchronous round has several, and each takes the first results that arrive.

Lost and late visits are trained too, since that gives their time. Visits that end at one instant
arrive in an order that the seed decides, before anyone leaves. A lost client joins the end of the
queue. Presence is drawn at each step, and again at once if nobody is present.
"""

import heapq
import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fedbench.engine.clock import Clock
from fedbench.engine.executors import CohortExecutor, CohortInputs
from fedbench.engine.messages import ClientInput, ClientResult
from fedbench.engine.server import ServerState
from fedbench.engine.server_steps import ServerSteps
from fedbench.hooks.algorithm import Algorithm
from fedbench.spec.recipe import Train
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import stream_seed
from fedbench.utils.tensors import Tensors, add_prefixes, strip_prefix

MAX_ATTEMPTS = 10_000  # A step gives up after so many draws of the clients that are present.


@dataclass(frozen=True)
class Pace:
    """How often the server steps. Under any algorithm, a round has `concurrency` results."""

    concurrency: int  # This many clients train at one time.
    buffer: int  # This many results make a step.

    @classmethod
    def of(cls, algorithm: Algorithm, train: Train, clients: int) -> Self:
        concurrency = min(train.clients_per_round or clients, clients)
        asynchrony = algorithm.asynchrony(concurrency)
        if asynchrony is None:
            return cls(concurrency, concurrency)
        if asynchrony.buffer > concurrency:
            raise InputError(
                f"waits for {asynchrony.buffer} replies, and only {concurrency} clients train at "
                "one time; lower its buffer, or raise clients_per_round"
            )
        return cls(concurrency, asynchrony.buffer)

    def steps_until(self, round_index: int) -> int:
        """Count the server's steps up to the end of this round."""
        return -(-round_index * self.concurrency // self.buffer)

    def in_steps(self, train: Train) -> Train:
        """Return the recipe for the clients and the server, to which each step is a round."""
        if self.buffer == self.concurrency:
            return train
        warmup = train.warmup_rounds * self.concurrency / self.buffer
        changes = {"rounds": self.steps_until(train.rounds), "warmup_rounds": warmup}
        return train.model_copy(update=changes)


class Cohort(NamedTuple):
    """The clients whose results make one step, in the order of their numbers. It is never empty."""

    clients: list[int]
    results: Iterator[ClientResult]  # A client may train only when its result is asked for.


class Flight(NamedTuple):
    """A visit that has left. They sort in the order in which they end."""

    end: float  # At this time it arrives, or the server gives it up.
    tie_break: int
    client: int
    step: int  # It left during this step, with the weights that the step before had made.
    is_lost: bool
    is_late: bool
    result: ClientResult | None  # It is None if it will not arrive.


class Schedule:
    """The synchronous schedule. A step waits until each of its visits has ended."""

    is_asynchronous = False

    def __init__(
        self, server: ServerState, steps: ServerSteps, clock: Clock, pace: Pace, seed: int
    ) -> None:
        self._server = server
        self._steps = steps
        self.clock = clock
        self.pace = pace
        self._seed = seed
        self._results_needed = 1

        # These last for one step.
        self._visits_begun: Counter[int] = Counter()
        self._missed_deadline: dict[int, float] = {}  # The value is the seconds that it needed.

        # A checkpoint holds these.
        self.lost_visits = 0
        self.late_visits = 0

    def gather(self, executor: CohortExecutor) -> Cohort:
        """Send clients out, until some results arrive for the server's current step."""
        self._visits_begun.clear()
        self._missed_deadline.clear()
        return self._gather(executor)

    def _gather(self, executor: CohortExecutor) -> Cohort:
        for attempt in count():
            self._find_present_clients(attempt)
            leaving = self._steps.select_clients()
            # Unless a deadline decides who arrives, no result need be held for the others.
            clients = [client for client in leaving if not self._drops_out(client)]
            results = self._wait_for_all(self._send(leaving, executor))
            if self.clock.deadline or not clients:
                held = [result.copy() for result in results]
                clients = [result.client for result in held]
                results = iter(held)
            if clients:
                break
        return Cohort(clients, results)

    def _wait_for_all(self, flights: Iterator[Flight]) -> Iterator[ClientResult]:
        for flight in flights:
            self._land(flight)
            if flight.result:
                yield flight.result

    # Departures and arrivals.

    def _find_present_clients(self, attempt: int) -> None:
        """Under the same weights, a client that missed the deadline would miss it again."""
        self._refuse_hopeless_step(attempt)
        is_present = self.clock.present(self._server.round_index, attempt)
        is_present[list(self._missed_deadline)] = False
        if attempt:  # Or a cohort of clients that always drop out would be sent again and again.
            is_present &= self.clock.can_arrive
        self._server.is_present = is_present

    def _drops_out(self, client: int) -> bool:
        """Tell whether the client's next visit will be lost."""
        return self.clock.drops_out(self._server.round_index, client, self._visits_begun[client])

    def _send(self, clients: Sequence[int], executor: CohortExecutor) -> Iterator[Flight]:
        """These clients leave now. A flight's result is valid until the next one is asked for."""
        if not clients:
            return iter(())
        departure = self.clock.now
        inputs = self._steps.inputs(clients)
        if self.clock.is_timed or self.is_asynchronous:
            inputs = _with_copied_states(inputs)
        # The downloads are chosen by now, and not inside the hook that asks for the first result.
        return (self._flight(result, departure) for result in executor.train(inputs))

    def _flight(self, result: ClientResult, departure: float) -> Flight:
        server = self._server
        client = result.client
        down = server.traffic.count_download(client, result.download_bytes)
        up = server.traffic.upload_bytes(result.payload_bytes)
        seconds = self.clock.seconds(client, result.passes, down, up, result.compute_share)
        deadline = self.clock.deadline
        is_lost = self._drops_out(client)
        is_late = deadline is not None and seconds > deadline
        self._visits_begun[client] += 1
        if is_late:
            self._missed_deadline[client] = seconds

        step = server.round_index
        if not (is_lost or is_late):
            return Flight(departure + seconds, 0, client, step, False, False, result)
        server.traffic.forget_download(client)
        return Flight(departure + (deadline or seconds), 0, client, step, is_lost, is_late, None)

    def _land(self, flight: Flight) -> None:
        self.clock.wait_until(flight.end)
        if flight.is_lost:
            self.lost_visits += 1
        elif flight.is_late:
            self.late_visits += 1

    def _refuse_hopeless_step(self, attempt: int) -> None:
        needed = self._results_needed
        can_arrive = self.clock.can_arrive.copy()
        can_arrive[list(self._missed_deadline)] = False
        possible = int(can_arrive.sum())
        if possible >= needed and attempt < MAX_ATTEMPTS:
            return
        if possible < needed and self._missed_deadline:
            least = min(self._missed_deadline.values())
            raise InputError(
                f"{possible} clients meet the deadline of {self.clock.deadline:g} s, and a step "
                f"needs {needed}; the fastest that misses it takes {least:.3g} s. Raise the "
                "scenario's deadline, or exclude this pair"
            )
        raise InputError(
            f"a step needs {needed} replies, and too few clients ever arrive; raise the "
            "scenario's availability, or lower its dropout. An algorithm's own select_clients "
            "must choose among server.present"
        )

    # Checkpoints.

    def state(self) -> Tensors:
        if not (self.clock.is_timed or self.is_asynchronous):
            return {}
        return {"clock": _as_bytes([self.clock.now, self.lost_visits, self.late_visits])}

    def restore(self, state: Tensors) -> None:
        if state:
            self.clock.now, self.lost_visits, self.late_visits = _from_bytes(state["clock"])


class AsynchronousSchedule(Schedule):
    """A client leaves whenever a visit ends, and a step takes the first results that arrive.

    A client whose result waits for the step does not leave. It would train the same weights again.
    So a step has each client once, and no two results come from the same random streams.
    """

    is_asynchronous = True

    def __init__(
        self, server: ServerState, steps: ServerSteps, clock: Clock, pace: Pace, seed: int
    ) -> None:
        super().__init__(server, steps, clock, pace, seed)
        self._results_needed = pace.buffer
        self._flights: list[Flight] = []  # It is a heap.
        self._weights_sent: dict[int, Tensor] = {}  # The key is a step in which flights left.

    def _gather(self, executor: CohortExecutor) -> Cohort:
        attempts = count()
        buffer: list[Flight] = []
        queue = self._queue(next(attempts), buffer)
        while len(buffer) < self.pace.buffer:
            # Visits that end at one instant all do so before any client leaves.
            if not self._flights or self._flights[0].end > self.clock.now:
                self._fill_places(queue, executor)
            if not self._flights:
                queue = self._queue(next(attempts), buffer)
                continue
            flight = heapq.heappop(self._flights)
            self._land(flight)
            if flight.result:
                buffer.append(flight)
            elif self._may_try_again(flight.client):
                queue.append(flight.client)

        buffer.sort(key=lambda flight: flight.client)
        results = [self._with_staleness(flight) for flight in buffer]
        steps_in_flight = {flight.step for flight in self._flights}
        for step in self._weights_sent.keys() - steps_in_flight:
            del self._weights_sent[step]
        return Cohort([flight.client for flight in buffer], iter(results))

    def _queue(self, attempt: int, buffer: list[Flight]) -> deque[int]:
        """Return the clients that are present and free, in the order in which they leave."""
        self._find_present_clients(attempt)
        order = self._server.present_in_random_order()
        busy = [flight.client for flight in self._flights + buffer]
        return deque(order[~np.isin(order, busy)].tolist())

    def _may_try_again(self, client: int) -> bool:
        if client in self._missed_deadline:
            return False
        return bool(self._server.is_present[client] and self.clock.can_arrive[client])

    def _fill_places(self, queue: deque[int], executor: CohortExecutor) -> None:
        places = min(self.pace.concurrency - len(self._flights), len(queue))
        leaving = sorted(queue.popleft() for _ in range(places))
        step = self._server.round_index
        if leaving and step not in self._weights_sent:
            self._weights_sent[step] = self._server.weights["parameters"].clone()
        for flight in self._send(leaving, executor):
            # Ties go by a hash. By their numbers, the same clients would always be the stale ones.
            tie_break = stream_seed(self._seed, "ties", step, flight.client)
            result = flight.result.copy() if flight.result else None
            heapq.heappush(self._flights, flight._replace(tie_break=tie_break, result=result))

    def _with_staleness(self, flight: Flight) -> ClientResult:
        assert flight.result
        staleness = self._server.round_index - flight.step
        return replace(flight.result, staleness=staleness, received=self._weights_sent[flight.step])

    def state(self) -> Tensors:
        state = super().state()
        for step, weights in self._weights_sent.items():
            state[f"weights sent/{step}"] = weights
        flights = []
        for flight in self._flights:
            fields = None
            if flight.result:
                tensors, values = flight.result.flatten()
                state |= add_prefixes(**{f"client {flight.client}": tensors})
                fields = {"tensors": list(tensors), "values": values}
            flights.append([*flight[:-1], fields])
        return state | {"flights": _as_bytes(flights)}

    def restore(self, state: Tensors) -> None:
        super().restore(state)
        device = self._server.weights["parameters"].device
        self._weights_sent = {}
        for step, weights in strip_prefix(state, "weights sent").items():
            self._weights_sent[int(step)] = weights.to(device)
        self._flights = []
        for *facts, fields in _from_bytes(state["flights"]):
            flight = Flight._make([*facts, None])
            if fields:
                prefix = f"client {flight.client}/"
                tensors = {name: state[prefix + name].to(device) for name in fields["tensors"]}
                flight = flight._replace(result=ClientResult.unflatten(tensors, fields["values"]))
            self._flights.append(flight)


def _with_copied_states(inputs: CohortInputs) -> CohortInputs:
    """A visit writes to its client's state, which must change only if and when it arrives."""

    def make_inputs(clients: Sequence[int]) -> Iterator[ClientInput]:
        for client_input in inputs.make_inputs(clients):
            yield replace(client_input, state=client_input.state.copy())

    return replace(inputs, make_inputs=make_inputs)


def _as_bytes(value: object) -> Tensor:
    """A checkpoint holds only tensors. JSON keeps every digit of a float."""
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8).clone()


def _from_bytes(content: Tensor) -> Any:
    return json.loads(content.cpu().numpy().tobytes())
