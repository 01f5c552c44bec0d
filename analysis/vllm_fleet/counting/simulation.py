"""A discrete-event simulation of hosts behind a balancer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.compare.request_times import Milliseconds, times_of
from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.engine import Engine, Job, ServerModel
from vllm_fleet.counting.prefix_cache import PrefixCache
from vllm_fleet.counting.schedule import Schedule

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Outcome:
    """What became of each request."""

    ttfts: _Floats  # In seconds, as are the latencies.
    latencies: _Floats
    hosts: NDArray[np.int32]
    cached: NDArray[np.int32]
    most_in_flight: int  # On all hosts together.

    def times(self, replies: NDArray[np.int32]) -> Milliseconds:
        return times_of(self.ttfts, self.latencies, replies)


class _LeastConnections:
    """HAProxy's `leastconn`, which takes hosts in turn among those with the fewest."""

    def __init__(self, hosts: int) -> None:
        self._connections = [0] * hosts
        self._by_connections: list[dict[int, None]] = [dict.fromkeys(range(hosts))]
        self._fewest = 0

    def choose(self) -> int:
        while not self._by_connections[self._fewest]:
            self._fewest += 1
        return next(iter(self._by_connections[self._fewest]))

    def change(self, host: int, by: int) -> None:
        count = self._connections[host]
        del self._by_connections[count][host]
        count += by
        self._connections[host] = count
        if count == len(self._by_connections):
            self._by_connections.append({})
        self._by_connections[count][host] = None
        if count < self._fewest:
            self._fewest = count


class _Fleet:
    def __init__(self, model: ServerModel, hosts: int, requests: int) -> None:
        self.copies = model.limits.copies
        self.first_tokens = [0.0] * requests
        self.ends = [0.0] * requests
        self.engines = [Engine(model, self.first_tokens) for _ in range(hosts * self.copies)]
        self.balancer = _LeastConnections(hosts)
        self.in_flight = 0
        self.ends_in_order: list[float] = []
        self._events: list[tuple[float, int]] = []  # A heap. One whose engine has another `until` by now is void.

    def engine_on(self, host: int) -> int:
        """vLLM gives a request to the copy that has the fewest."""
        if self.copies == 1:
            return host
        own = range(host * self.copies, (host + 1) * self.copies)
        return min(own, key=lambda place: self.engines[place].in_flight)

    def send(self, place: int, job: Job, now: float) -> None:
        self.in_flight += 1
        self.balancer.change(place // self.copies, 1)
        engine = self.engines[place]
        if engine.add(job, now):
            heappush(self._events, (engine.until, place))

    def run_until(self, time: float, in_flight: int = -1) -> None:
        """Goes on to this time, or until no more than so many are in flight."""
        events = self._events
        while events and events[0][0] <= time and self.in_flight > in_flight:
            now, place = heappop(events)
            engine = self.engines[place]
            if now != engine.until:
                continue
            for number in engine.advance():
                self.ends[number] = now
                self.ends_in_order.append(now)
                self.in_flight -= 1
                self.balancer.change(place // self.copies, -1)
            if engine.in_flight:
                heappush(events, (engine.until, place))

    def finish(self, starts: Sequence[float] | _Floats, delay: float) -> tuple[_Floats, _Floats]:
        """Returns each request's TTFT and latency."""
        self.run_until(math.inf)
        return np.subtract(self.first_tokens, starts) + delay, np.subtract(self.ends, starts) + delay


def simulate(model: ServerModel, schedule: Schedule, hosts: int, routing: Routing) -> Outcome:
    count = len(schedule)
    fleet = _Fleet(model, hosts, count)
    tree = schedule.tree if model.limits.caches_prefixes else None
    caches = [PrefixCache(model.limits.cache_tokens) for _ in fleet.engines]
    homes: dict[int, int] = {}
    chosen, hits = np.zeros(count, np.int32), np.zeros(count, np.int32)
    most_in_flight = 0
    for number, (now, row, copy, conversation, prompt, reply) in enumerate(schedule):
        fleet.run_until(now)
        host = fleet.balancer.choose()
        if routing == "conversations":
            host = homes.setdefault(conversation, host)
        place = fleet.engine_on(host)
        cached = caches[place].use(tree.parts(row, copy, prompt), reply) if tree else 0
        fleet.send(place, (number, prompt, cached, reply), now)
        chosen[number] = host
        hits[number] = cached
        if fleet.in_flight > most_in_flight:
            most_in_flight = fleet.in_flight
    return Outcome(*fleet.finish(schedule.times, model.costs.delay), chosen, hits, most_in_flight)


def simulate_run(
    model: ServerModel, jobs: Sequence[Job], starts: Sequence[float], concurrency: int | None
) -> tuple[_Floats, _Floats]:
    """Returns the TTFTs and latencies on one host, whose client keeps at most `concurrency` in flight."""
    fleet = _Fleet(model, 1, len(jobs))
    sent: list[float] = []
    now = 0.0
    for job, start in zip(jobs, starts, strict=True):
        now = max(now, start)
        if concurrency and len(sent) >= concurrency:
            fleet.run_until(math.inf, in_flight=concurrency - 1)
            now = max(now, fleet.ends_in_order[len(sent) - concurrency] + model.costs.delay)
        fleet.run_until(now)
        fleet.send(fleet.engine_on(0), job, now)
        sent.append(now)
    return fleet.finish(sent, model.costs.delay)
