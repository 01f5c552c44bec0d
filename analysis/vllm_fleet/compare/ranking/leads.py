"""How much faster one server is than another at their best loads, by all that a group's runs say."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean, geometric_mean

from vllm_fleet.compare.confidence_intervals import Ratio, Samples, mean, paired_ratio, ratio
from vllm_fleet.compare.groups.series import Point, Series
from vllm_fleet.compare.groups.turns import MARGIN, margin_between, start_differences, took_turns, turn_differences
from vllm_fleet.compare.ranking.instances import instances_of_types, look_alike
from vllm_fleet.compare.ranking.pooled_noise import Noise, noise_from_scatter, pooled_noise
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import Metric
from vllm_fleet.results.measurement import Load


class Leads:
    def __init__(self, capacities: Sequence[Capacity], metric: Metric) -> None:
        self._servers = [each for each in capacities if each.point]
        self._metric = metric
        self._instances = instances_of_types(capacities)
        # If all are of one type, the question must be which machine is best.
        self.ranks_types = not all(look_alike(each, capacities[0]) for each in capacities)
        if not self.ranks_types:
            self._instances = {each: [each] for each in self._servers}
        self._noise_over: dict[tuple[Load, ...], Noise | None] = {}

    def are_of_one_type(self, one: Capacity, other: Capacity) -> bool:
        return other in self._instances[one]

    def speed_of_type(self, server: Capacity) -> float:
        return geometric_mean(each.best_speed for each in self._instances[server])

    def have_instances(self, one: Capacity, other: Capacity) -> bool:
        """Whether each was measured on several machines of its type, whose scatter then takes the margin's place."""
        ours, theirs = self._instances[one], self._instances[other]
        hosts = {each.series.labels.host for each in ours}
        return len(ours) > 1 and len(theirs) > 1 and not any(each.series.labels.host in hosts for each in theirs)

    def bounds(self, leader: Capacity, other: Capacity, alpha: float) -> tuple[float, float] | None:
        """The least and the most that the lead may be, or None if nothing tells of the noise."""
        stand_in = self.stand_in(leader, other)
        own = self.at_best(leader, other).interval_at(alpha)
        evidence = [
            self.at_best(stand_in, other),
            self._over_loads(stand_in, other),
            self._over_instances(leader, other),
        ]
        intervals = [interval for each in evidence if each and (interval := each.interval_at(alpha))]
        if not intervals:
            return None
        return max(low for low, _ in intervals), own[1] if own else max(high for _, high in intervals)

    def at_best(self, leader: Capacity, other: Capacity) -> Ratio:
        assert leader.point and other.point
        ours, theirs = leader.point.samples(self._metric), other.point.samples(self._metric)
        plain = ratio([theirs], [ours])
        if plain.repeats < 2:
            return self._without_repeats(plain, leader, other)
        if took_turns(leader.series, other.series):
            pairs = start_differences(other.point, leader.point, self._metric)
            if len(pairs) > 1:
                noise = pooled_noise([self._differences(leader.series, other.series) or [pairs]])
                return _with_noise(paired_ratio([pairs]), noise, 1 / len(pairs))
        pooled = _with_noise(plain, self._noise, 1 / len(ours) + 1 / len(theirs))
        return pooled.with_margin(margin_between(leader.series, other.series))

    def stand_in(self, leader: Capacity, other: Capacity) -> Capacity:
        """The instance of the leader's type on the other's machine, or else the slowest: the best was lucky."""
        if self.are_of_one_type(leader, other):
            return leader
        for each in self._instances[leader]:
            if each.series.labels.host == other.series.labels.host:
                return each
        return self._instances[leader][-1]

    @cached_property
    def _noise(self) -> Noise | None:
        by_server = [[point.samples(self._metric) for point in each.series.points.values()] for each in self._servers]
        return pooled_noise(by_server)

    def _differences(self, ours: Series, theirs: Series) -> list[Samples]:
        shared = [load for load in ours.points if load in theirs.points]
        return [start_differences(theirs.points[load], ours.points[load], self._metric) for load in shared]

    def _without_repeats(self, plain: Ratio, leader: Capacity, other: Capacity) -> Ratio:
        """The lead with the noise that shows from slice to slice, or else from load to load."""
        assert leader.point and other.point
        ours, theirs = leader.series, other.series
        if ours.example.imported or theirs.example.imported:
            return plain  # Its server may have been warm, which would flatter all of its loads alike.
        shared = [load for load in ours.points if load in theirs.points]
        if took_turns(ours, theirs) and leader.point.load == other.point.load:
            by_load = {load: self._turns(ours.points[load], theirs.points[load]) for load in shared}
            if len(turns := by_load[leader.point.load]) > 1:
                noise = noise_from_scatter(list(by_load.values()))
                return _with_noise(replace(plain, log=fmean(turns)), noise, 1 / len(turns)).with_margin(MARGIN)
        return _with_noise(plain, noise_from_scatter([self._log_ratios(ours, theirs, shared)]), 1).with_margin(MARGIN)

    def _turns(self, ours: Point, theirs: Point) -> list[float]:
        return [log for turns in turn_differences(theirs, ours, self._metric).values() for log in turns]

    def _log_ratios(self, ours: Series, theirs: Series, loads: Sequence[Load]) -> list[float]:
        sides = [(ours.points[load].samples(self._metric), theirs.points[load].samples(self._metric)) for load in loads]
        return [mean(ahead) - mean(behind) for ahead, behind in sides if ahead and behind]

    def _over_loads(self, leader: Capacity, other: Capacity) -> Ratio | None:
        """The lead over all loads, which is less noisy, if both carry the same loads and it is ahead at each.

        It may pass the lead at their best loads by half a standard error at most, so low loads alone win nothing.
        """
        loads = tuple(point.load for point in leader.within)
        if len(loads) < 2 or loads != tuple(point.load for point in other.within):
            return None
        logs = self._log_ratios(leader.series, other.series, loads)
        if len(logs) < len(loads) or min(logs) <= 0:
            return None
        overall = self._mean_lead(leader.series, other.series, loads)
        if not overall or overall.error is None:
            return None
        return replace(
            overall, log=min(overall.log, math.log(leader.best_speed / other.best_speed) + overall.error / 2)
        )

    def _mean_lead(self, leader: Series, other: Series, loads: tuple[Load, ...]) -> Ratio | None:
        ours, theirs = self._by_repeat(leader, loads), self._by_repeat(other, loads)
        if not (ours and theirs):
            return None
        plain = ratio([theirs], [ours])
        if plain.repeats < 2:
            if not (_has_a_start_for_each_load(leader) and _has_a_start_for_each_load(other)):
                return None
            noise = noise_from_scatter([self._log_ratios(leader, other, loads)])
            return _with_noise(plain, noise, 1 / len(loads)).with_margin(MARGIN)
        if took_turns(leader, other):
            pairs = {repeat: log - theirs[repeat] for repeat, log in ours.items() if repeat in theirs}
            return paired_ratio([pairs]) if pairs else None
        if loads not in self._noise_over:
            self._noise_over[loads] = pooled_noise([[self._by_repeat(each.series, loads)] for each in self._servers])
        pooled = _with_noise(plain, self._noise_over[loads], 1 / len(ours) + 1 / len(theirs))
        return pooled.with_margin(margin_between(leader, other))

    def _by_repeat(self, series: Series, loads: Sequence[Load]) -> Samples:
        """The mean log over these loads in each repeat that has them all. They drift together, so it is one sample."""
        logs: dict[str, dict[Load, list[float]]] = defaultdict(lambda: defaultdict(list))
        for load in loads:
            for run, log in series.points.get(load, Point(load)).logs(self._metric).items():
                if run.repeat is not None:
                    logs[str(run.repeat)][load].append(log)
        return {repeat: fmean(map(fmean, each.values())) for repeat, each in logs.items() if len(each) == len(loads)}

    def _over_instances(self, leader: Capacity, other: Capacity) -> Ratio | None:
        """The lead of one type of machine over another, with each instance as a sample."""
        if not self.have_instances(leader, other):
            return None
        ours, theirs = (
            {each.series.labels.host: math.log(each.best_speed) for each in self._instances[side]}
            for side in (leader, other)
        )
        return _with_noise(ratio([theirs], [ours]), pooled_noise([[ours], [theirs]]), 1 / len(ours) + 1 / len(theirs))


def _with_noise(plain: Ratio, noise: Noise | None, weight: float) -> Ratio:
    """The ratio with an error from this noise, or else with its own. Its variance is `weight` times a sample's."""
    if noise is None:
        return plain
    return replace(plain, error=math.sqrt(noise.variance * weight), freedom=noise.freedom)


def _has_a_start_for_each_load(series: Series) -> bool:
    return len({run.sample for run in series.runs}) >= len(series.points)
