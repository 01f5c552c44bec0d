"""The requests that a fleet must carry: a log at its own times, that log scaled to a peak, or Poisson arrivals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.counting.prefix_cache import PromptTree
from vllm_fleet.counting.schedule import WINDOW_SECONDS, Schedule, busiest
from vllm_fleet.request_log.traffic import Counts, Traffic

MOST_REQUESTS = 2_000_000  # Of a longer log, the stretch around its peak is simulated.
TURN_SECONDS = 30  # Between the turns of a conversation, if its log has no times.
_POISSON_REQUESTS = 8000  # The same draw serves for every rate, so that more traffic never takes fewer hosts.
_POISSON_REPLY_TIMES = 25
_LONGEST_CONVERSATION = 200
_SCALINGS = 6
_AROUND_SECONDS = 3 * WINDOW_SECONDS
_NEIGHBOURS = 24  # On either side. With fewer, copies would turn chance clusters into bursts.
_LUCK, _MOVES, _ARRIVALS = 101, 102, 103  # Seeds. Draws from one seed would go together.


@dataclass(frozen=True, eq=False)
class Demand:
    name: str  # A hash of what its requests come from.
    traffic: Traffic  # In the model's own tokens, and with every reply's length.
    target_rate: float | None  # Needed if the traffic has no times.
    reply_seconds: float  # About how long a request takes.
    texts_measured: float = 1  # In a request of the runs. A workload's batch_size makes it differ from the traffic's.
    near: tuple[tuple[float, float], ...] = ()  # If given, a log is kept only around these spans and its peak.
    reply_stretch: float | None = None  # Its replies' lengths over the log's, if they come from those.

    @property
    def has_times(self) -> bool:
        return bool(len(self.traffic.times))

    @cached_property
    def texts_a_request(self) -> float:
        return float(self.traffic.texts.mean())

    @property
    def peak_rate(self) -> float:
        return self.target_rate or self.logged_peak

    @property
    def logged_peak(self) -> float:
        return self._busiest[1]

    @property
    def peak_seconds(self) -> float:
        """The length of the window in which the peak is taken."""
        return min(WINDOW_SECONDS, self._span)

    @property
    def is_whole(self) -> bool:
        """Whether all of a log is simulated."""
        return len(self.traffic) * self.peak_rate / self.logged_peak <= MOST_REQUESTS

    def at_peak(self, rate: float, near: Iterable[tuple[float, float]]) -> "Demand":
        return replace(self, target_rate=rate, near=tuple(near))

    @cached_property
    def schedule(self) -> Schedule:
        if not self.has_times:
            return self._poisson()
        scale = self.peak_rate / self.logged_peak
        schedule = self._overlaid(scale)
        for _ in range(_SCALINGS):  # Copies even out chance peaks, and a part of a log has new ones.
            shortfall = self.peak_rate / max(busiest(schedule.times, self._span)[1], 1 / self._span)
            if math.isclose(shortfall, 1, rel_tol=0.01):
                break
            scale *= shortfall
            schedule = self._overlaid(scale)
        return schedule

    @cached_property
    def _times(self) -> NDArray[np.float64]:
        return self.traffic.times - float(self.traffic.times.min())

    @cached_property
    def _span(self) -> float:
        return float(self._times.max())

    @cached_property
    def _busiest(self) -> tuple[float, float]:
        return busiest(np.sort(self._times), self._span)

    @cached_property
    def _rows_in_order(self) -> NDArray[np.intp]:
        is_kept = np.full(len(self.traffic), not self.near)
        for start, end in (*self.near, (self._busiest[0], self._busiest[0] + WINDOW_SECONDS)):
            is_kept |= (self._times >= start - _AROUND_SECONDS) & (self._times <= end + _AROUND_SECONDS)
        rows = np.flatnonzero(is_kept)
        return rows[np.argsort(self._times[rows], kind="stable")]

    @cached_property
    def _together(self) -> Counts:
        """Equal for rows that are left out or moved together: those of a conversation that is not all of a service."""
        conversations = self.traffic.conversations
        is_long = np.bincount(conversations)[conversations] > _LONGEST_CONVERSATION
        return np.where(is_long, np.arange(len(conversations), dtype=np.int32), conversations)

    @cached_property
    def _luck(self) -> NDArray[np.float64]:
        """For each row a number below 1, which is the same for all of a conversation. A part of a log keeps the low."""
        return np.random.default_rng(_LUCK).random(len(self.traffic))[self._together]

    def _overlaid(self, scale: float) -> Schedule:
        """Puts each copy of a request among that request's neighbours, so bursts grow and keep their length."""
        rows = self._rows_in_order
        if len(rows) * scale > MOST_REQUESTS:
            count = math.ceil(MOST_REQUESTS / scale)
            middle = np.searchsorted(self._times[rows], self._busiest[0] + WINDOW_SECONDS / 2)
            rows = rows[max(min(middle - count // 2, len(rows) - count), 0) :][:count]
        ranks = np.zeros(len(self.traffic))
        ranks[rows] = np.arange(len(rows))
        places, copies = self._copies(rows, scale)
        _, conversations = np.unique(self._together[places] + copies * len(self.traffic), return_inverse=True)
        moves = np.random.default_rng(_MOVES).uniform(-1, 1, len(places))[conversations]  # Its turns move alike.
        last = len(rows) - 1
        moved = last - np.abs(last - np.abs(ranks[places] + moves * min(_NEIGHBOURS, last)))  # Mirrored at both ends.
        times = np.interp(np.where(copies > 0, moved, ranks[places]), np.arange(len(rows)), self._times[rows])
        return self._in_order(times, places, copies)

    def _poisson(self) -> Schedule:
        rate = self.peak_rate
        count = max(_POISSON_REQUESTS, _POISSON_REPLY_TIMES * rate * self.reply_seconds)
        places, copies = self._copies(np.arange(len(self.traffic)), min(count, MOST_REQUESTS) / len(self.traffic))
        seconds = len(places) / rate
        # Each conversation begins at a random time, and its turns follow at random gaps.
        conversations = self.traffic.conversations[places] + copies * len(self.traffic)
        order = np.lexsort((places, conversations))
        is_first = np.diff(conversations[order], prepend=-1) != 0
        chance = np.random.default_rng(_ARRIVALS)
        gaps = np.where(is_first, chance.uniform(0, seconds, len(order)), chance.exponential(TURN_SECONDS, len(order)))
        return self._in_order(np.cumsum(gaps) % seconds, places[order], copies[order])

    def _copies(self, rows: NDArray[np.intp], scale: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Returns the row and the copy of each request in `scale` times these rows."""
        whole = int(scale)
        luckiest = np.argsort(self._luck[rows], kind="stable")
        part = rows[luckiest[: math.ceil((scale - whole) * len(rows))]]
        copies = np.concatenate([np.repeat(np.arange(whole), len(rows)), np.full(len(part), whole)])
        return np.concatenate([np.tile(rows, whole), part]), copies

    def _in_order(self, times: NDArray[np.float64], rows: NDArray[np.intp], copies: NDArray[np.intp]) -> Schedule:
        order = np.argsort(times, kind="stable")
        tree = PromptTree(self.traffic) if self.traffic.shared.any() else None
        return Schedule(self.traffic, tree, times[order], rows[order], copies[order])
