"""Requests in the order of their times, and the rates at which they come."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.counting.prefix_cache import PromptTree
from vllm_fleet.request_log.traffic import Counts, Traffic

WINDOW_SECONDS = 300  # The SLO must hold in each. The peak is the rate in the busiest.


@dataclass(frozen=True, eq=False)
class Schedule:
    """What a simulation sends. The times are seconds from the start."""

    traffic: Traffic
    tree: PromptTree | None  # None if no two prompts begin alike.
    times: NDArray[np.float64]
    rows: NDArray[np.intp]  # Of `traffic`.
    copies: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[tuple[float, int, int, int, int, int]]:
        """Yields each request's time, row, copy, conversation, prompt and reply."""
        named = self.traffic.conversations[self.rows] + self.copies * len(self.traffic)
        columns = (self.rows, self.copies, named, self.prompts, self.replies)
        rows, copies, conversations, prompts, replies = (np.ascontiguousarray(column).data for column in columns)
        return zip(self.times.tolist(), rows, copies, conversations, prompts, replies, strict=True)

    @cached_property
    def prompts(self) -> Counts:
        return self.traffic.prompts[self.rows]

    @cached_property
    def replies(self) -> Counts:
        return self.traffic.replies[self.rows]

    def between(self, start: float, end: float) -> "Schedule":
        return self.only(slice(np.searchsorted(self.times, start), np.searchsorted(self.times, end, "right")))

    def only(self, chosen: slice | NDArray[np.bool_]) -> "Schedule":
        return replace(self, times=self.times[chosen], rows=self.rows[chosen], copies=self.copies[chosen])


def rates_from_each(times: NDArray[np.float64], seconds: float) -> NDArray[np.float64]:
    """Returns, for each of these ordered times, the rate in so many seconds from it."""
    return (np.searchsorted(times, times + seconds, "right") - np.arange(len(times))) / seconds


def busiest(times: NDArray[np.float64], span: float) -> tuple[float, float]:
    """Returns when the busiest window of these ordered times begins, and its rate. A shorter log is one window."""
    rates = rates_from_each(times, min(WINDOW_SECONDS, span))
    return float(times[rates.argmax()]), float(rates.max())
