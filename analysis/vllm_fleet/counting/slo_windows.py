"""Holds each window of a simulation to the SLO, so that a quiet night cannot make up for a bad peak."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.compare.request_times import Milliseconds, statistic
from vllm_fleet.counting.schedule import WINDOW_SECONDS
from vllm_fleet.study.slo import Objective, Slo

_BEYOND_THE_PERCENTILE = 10  # A window is lengthened until so many of its requests may miss: 200 for p95.
_LEAST_REQUESTS = 100

Span = tuple[float, float]
"""The times of a window's first request and of its last."""


@dataclass(frozen=True)
class SloCheck:
    """The figure that some requests have for each of an SLO's limits."""

    observed_ms: dict[Objective, float]

    @property
    def meets(self) -> bool:
        return all(objective.allows(value) for objective, value in self.observed_ms.items())

    @property
    def share(self) -> float:
        """The highest share of its limit that any figure has."""
        return max((value / objective.limit_ms for objective, value in self.observed_ms.items()), default=0)


def check_slo(times: Milliseconds, slo: Slo, chosen: slice = slice(None)) -> SloCheck:
    observed = {each: statistic(times[each.latency][chosen], each.percentile) for each in slo.objectives}
    return SloCheck({objective: value for objective, value in observed.items() if value is not None})


def windows(starts: NDArray[np.float64], slo: Slo, span: Span = (-math.inf, math.inf)) -> Iterator[slice]:
    """Yields windows of these ordered times that lie within `span`. Each begins half way through the one before."""
    least = max(round(_BEYOND_THE_PERCENTILE * 100 / (100 - slo.highest_percentile)), _LEAST_REQUESTS)
    lowest, limit = int(np.searchsorted(starts, span[0])), int(np.searchsorted(starts, span[1], "right"))
    first = lowest
    while first < limit:
        end = max(int(np.searchsorted(starts, starts[first] + WINDOW_SECONDS)), first + least)
        if end >= limit - 1:  # The last one is as long as the others.
            first = min(int(np.searchsorted(starts, starts[limit - 1] - WINDOW_SECONDS)), limit - least, first)
            yield slice(max(first, lowest), limit)
            return
        yield slice(first, end)
        first = (first + end) // 2


def worst_window(starts: NDArray[np.float64], times: Milliseconds, slo: Slo, span: Span) -> tuple[Span, SloCheck]:
    worst, most = span, SloCheck({})
    for window in windows(starts, slo, span):
        slo_check = check_slo(times, slo, window)
        if slo_check.share >= most.share:
            worst, most = (float(starts[window.start]), float(starts[window.stop - 1])), slo_check
    return worst, most
