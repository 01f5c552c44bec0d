"""How many hosts of one server it takes: by simulation within an SLO, and by plain division without one."""

import math
from dataclasses import dataclass
from functools import cached_property

from vllm_fleet.compare.confidence_intervals import mean_interval
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.counting.estimate import Estimate


@dataclass(frozen=True)
class HostCount:
    capacity: Capacity
    peak_rate: float
    needed: int
    estimate: Estimate | None  # None without an SLO.

    @property
    def enough(self) -> int | None:
        return self.estimate.enough if self.estimate else None

    @property
    def recommended(self) -> int:
        return self.enough or self.needed

    @property
    def hourly_cost(self) -> float | None:
        return self.recommended * self.capacity.price if self.capacity.price else None

    @property
    def hourly_cost_with_spare(self) -> float | None:
        return (self.recommended + 1) * self.capacity.price if self.capacity.price else None

    @property
    def highest_rate(self) -> float | None:
        """The highest peak that the recommended hosts carry."""
        if self.estimate:
            return self.estimate.highest_rate
        return self.needed * (self.capacity.rate(REQUEST_THROUGHPUT) or 0)

    @property
    def margin(self) -> float | None:
        """The factor by which the server may be faster than it was found to be, or None if its noise is unknown."""
        if self.estimate:
            return self.estimate.fit.margin()
        assert self.capacity.point
        interval = mean_interval(self.capacity.point.samples(REQUEST_THROUGHPUT), alpha=0.05)
        return math.sqrt(interval[1] / interval[0]) if interval else None

    @cached_property
    def fewest(self) -> int:
        """The hosts that it would take if the server were as fast as the noise of its runs allows."""
        return self.needed_if_faster(self.margin or 1)

    def needed_if_faster(self, factor: float) -> int:
        """The hosts that it would take if the server were faster by this factor."""
        if self.estimate:
            return self.estimate.needed_if_faster(factor) or self.needed
        return hosts_at((self.capacity.rate(REQUEST_THROUGHPUT) or 0) * factor, self.peak_rate)


def hosts_at(served_rate: float, target_rate: float) -> int:
    return max(1, math.ceil(round(target_rate / served_rate, 9)))
