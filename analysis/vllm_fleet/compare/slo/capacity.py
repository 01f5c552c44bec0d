"""What a server can carry within an SLO, how much more it might, and what that costs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from vllm_fleet.compare.groups.series import Point, Series
from vllm_fleet.compare.slo.attainment import Attainment, attainment_at
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT, Metric
from vllm_fleet.results.measurement import Load
from vllm_fleet.study.slo import Slo

_LUCK_OF_ONE_RUN = 0.1  # A load that was run once must be this much faster than a repeated one to count as better.
_KEEPING_UP = 0.85
_GAIN_OF_ONE_POINT = 2  # With one load point there is no slope to go by.


@dataclass(frozen=True, eq=False)
class Capacity:
    """One server's best load within the SLO. Without an SLO, every load at which no run failed is within it."""

    series: Series
    slo: Slo | None
    price: float | None

    @cached_property
    def loads(self) -> list[Load]:
        """The loads that were tried, from the lowest up."""
        return sorted({*self.series.points, *self.series.overloaded}, key=lambda load: load.order)

    @cached_property
    def attainments(self) -> list[Attainment]:
        return [attainment_at(self.series, load, self.slo) for load in self.loads] if self.slo else []

    @cached_property
    def _missed(self) -> set[Load]:
        return {each.load for each in self.attainments if each.meets is False} | set(self.series.overloaded)

    @cached_property
    def within(self) -> list[Point]:
        """The points that count: those that meet the SLO below the first miss, or else all that meet it."""
        points = self.series.points
        if not self.attainments:
            return [point for load, point in points.items() if load not in self._missed] or list(points.values())
        below_a_miss = takewhile(lambda each: each.meets is not False, self.attainments)
        met = [each for each in below_a_miss if each.meets]
        if not met:
            met = [each for each in self.attainments if each.meets]
        return [points[each.load] for each in met if each.load in points]

    @cached_property
    def point(self) -> Point | None:
        """The fastest point within the SLO. It need not be the highest, as more load can mean less throughput."""
        return self._best(self.within)

    @cached_property
    def confirmed_point(self) -> Point | None:
        """The fastest point at which every repeat meets the SLO, and below which no load misses it."""
        return self._best(point for point in self.within if not self.doubt_at(point.load))

    @property
    def highest(self) -> Load | None:
        """The highest load within the SLO."""
        return self.within[-1].load if self.within else None

    @property
    def at_least(self) -> bool:
        """Whether the capacity is only a lower bound, because no higher load was measured."""
        return self.highest == self.loads[-1] if self.attainments else self.is_rising

    @property
    def is_rising(self) -> bool:
        """Whether it did best at the highest load tried, so that its limit is unknown."""
        return self.point is not None and self.point.load == self.loads[-1]

    @property
    def attainment(self) -> Attainment | None:
        """How it did against the SLO at its best load."""
        for each in self.attainments:
            if self.point and each.load == self.point.load:
                return each
        return None

    @property
    def is_unknown(self) -> bool:
        return self.point is None and any(each.meets is None for each in self.attainments)

    def doubt_at(self, load: Load) -> str | None:
        """Why the server cannot be relied on at this load, or None."""
        if failed := self.series.overloaded.get(load):
            return f"{len(failed)} of its runs failed at {load}"
        for each in self.attainments:
            if each.load == load and each.repeats_missing:
                return f"{each.repeats_missing} of {self.series.points[load].repeats} repeats miss the SLO at {load}"
            if each.load == load and each.too_short:
                return f"its runs at {load} were too short for a queue to show"
            if each.meets is False and each.load.order < load.order:
                return f"it misses the SLO at {each.load}, a lower load"
        return None

    @property
    def contradiction(self) -> str | None:
        """A sentence that names a load which meets the SLO above one that misses it, if there is one."""
        missed = [each.load for each in self.attainments if each.meets is False]
        met = [each.load for each in self.attainments if each.meets]
        if missed and met and met[-1].order > missed[0].order:
            return f"it meets the SLO at {met[-1]} but misses it at {missed[0]}"
        return None

    def speed(self, point: Point | None) -> float:
        """The throughput by which its kind of workload is ranked, or 0 if it is unknown."""
        if point is None:
            return 0
        return point.mean(self.series.kind.lead) or 0

    @property
    def best_speed(self) -> float:
        return self.speed(self.point)

    def next_load(self, load: Load | None) -> Load | None:
        """The lowest load that was tried above this one."""
        for each in self.loads:
            if load is None or each.order > load.order:
                return each
        return None

    @cached_property
    def upper_bound(self) -> float:
        """The highest speed that it might have within the SLO, up to the highest load tried.

        Its limit lies between the last load that did not miss and the next, so the next one's speed bounds it.
        """
        possible = [load for load in self.series.points if load not in self._missed]
        speeds = [self.speed(self.series.points[load]) for load in possible]
        last = possible[-1] if possible else None
        beyond = self.next_load(last)
        if beyond and _has_room(last, beyond):
            if beyond in self.series.points:
                speeds.append(self.speed(self.series.points[beyond]))
            elif last:  # It failed there, and speed grows no faster than load.
                speeds.append(speeds[-1] * load_ratio(beyond, last))
        return max([*speeds, self.best_speed])

    @property
    def last_gain(self) -> float:
        """The factor by which one more step of load might raise its speed, going by the last step."""
        if not self.is_rising:
            return 1
        speeds = [self.speed(point) for point in self.within[-2:]]
        if len(speeds) < 2 or not all(speeds):
            return _GAIN_OF_ONE_POINT
        return speeds[1] / speeds[0]

    def upper_bound_beside(self, other: "Capacity") -> float:
        """The upper bound, raised for loads that only the other was tried at."""
        upper_bound = max(self.upper_bound, self.untried_peak(other))
        if not self.is_rising:
            return upper_bound
        return upper_bound * max(1, load_ratio(other.loads[-1], self.loads[-1]))

    @property
    def carries_every_rate(self) -> bool:
        """Whether it kept up with the highest rate tried. Its speed there is the client's, and not its own."""
        top = self.loads[-1]
        if top.shape != "rate" or self.highest != top:
            return False
        return (self.series.points[top].mean(REQUEST_THROUGHPUT) or 0) >= _KEEPING_UP * (top.value or 0)

    def untried_peak(self, other: "Capacity") -> float:
        """The speed that it might have where the other peaks, if it was tried only above or around that load."""
        if not other.point or other.point.load in (other.highest, *self.loads):
            return 0
        peak = other.point.load
        if self.loads[-1].order < peak.order or any(load.order < peak.order for load in self._missed):
            return 0
        below = [point for point in self.series.points.values() if point.load.order < peak.order]
        nearest = below[-1] if below else next(iter(self.series.points.values()))
        return self.speed(nearest) * max(load_ratio(peak, nearest.load), load_ratio(nearest.load, peak))

    def rate(self, metric: Metric) -> float | None:
        return self.point.mean(metric) if self.point else None

    @property
    def cost_per_million_tokens(self) -> float | None:
        """The cost of a million of the tokens by which its kind of workload is ranked."""
        tokens = self.rate(self.series.kind.lead)
        return self.price / (tokens * 3600) * 1e6 if self.price and tokens else None

    @property
    def tokens_per_core(self) -> float | None:
        tokens = self.rate(self.series.kind.lead)
        cores = self.series.example.host.physical_cores
        return tokens / cores if tokens and cores else None

    def cost_per_million(self, speed: Metric) -> float | None:
        """The cost of a million tokens, if `speed` is what ranks it. No cost is split between input and output."""
        return self.cost_per_million_tokens if speed == self.series.kind.lead else None

    def _best(self, points: Iterable[Point]) -> Point | None:
        def merit(point: Point) -> float:
            return self.speed(point) * (1 if point.repeats > 1 else 1 - _LUCK_OF_ONE_RUN)

        return max(filter(self.speed, points), key=merit, default=None)


def load_ratio(load: Load, other: Load) -> float:
    return load.value / other.value if load.value and other.value else 1


def _has_room(below: Load | None, above: Load) -> bool:
    """Whether any load lies between the two. Requests in flight come in whole numbers."""
    gap = above.value or 0
    if below and below.value:
        gap -= below.value
    return gap > (1 if above.shape in ("concurrency", "burst") else 0)
