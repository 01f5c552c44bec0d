"""Counts the hosts for each server of a report, from all that its runs under one workload show."""

from collections.abc import Sequence

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.ranking.eligibility import Remedy
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.counting.demand_of_runs import has_arrivals
from vllm_fleet.counting.estimate import Estimate, estimate_hosts
from vllm_fleet.counting.host_count import HostCount, hosts_at
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.counting.order import Uncounted
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.slo import Slo


class HostCounter:
    def __init__(
        self,
        groups: Sequence[Group],
        runs: Sequence[Run],
        target_rate: float | None,
        candidates: Sequence[MeasuredCandidate],
    ) -> None:
        """The `candidates` of a decision keep the estimates that it goes by."""
        self._candidates = {run: each for each in candidates for run in each.runs}
        self._target_rate = target_rate
        self._replays = group_by((run for run in runs if run.replay), lambda run: (run.host.name, run.fingerprint))
        # Each pattern of load has a group of its own, and they all tell of the same server.
        self._runs: dict[object, list[Run]] = {}
        for group in groups:
            for series in group.series:
                self._runs.setdefault(_server(group, series), []).extend(series.all_runs)
        self._estimates: dict[object, Estimate] = {}

    def has_demand(self, group: Group, slo: Slo | None) -> bool:
        return bool(self._target_rate or (slo and has_arrivals(group.series[0].example)))

    def count(self, group: Group, capacity: Capacity) -> HostCount | Uncounted:
        if not capacity.slo:
            assert self._target_rate
            if served := capacity.rate(REQUEST_THROUGHPUT):
                return HostCount(capacity, self._target_rate, hosts_at(served, self._target_rate), None)
            return Uncounted("its results lack the requests a second", Remedy.REQUEST_TIMES)
        try:
            estimate = self._estimate(_server(group, capacity.series), capacity.slo)
        except NotCounted as error:
            return Uncounted(str(error), error.remedy)
        if estimate.needed is None:
            return Uncounted(estimate.why_none, remedy=None)
        return HostCount(capacity, estimate.demand.peak_rate, estimate.needed, estimate)

    def _estimate(self, server: object, slo: Slo) -> Estimate:
        runs = self._runs[server]
        if (candidate := self._candidates.get(runs[0])) and candidate.estimate:
            return candidate.estimate
        if server not in self._estimates:
            replays = self._replays.get((runs[0].host.name, runs[0].fingerprint), [])
            self._estimates[server] = estimate_hosts(runs, replays, slo, self._target_rate)
        return self._estimates[server]


def _server(group: Group, series: Series) -> object:
    return group.family, group.checkpoint, group.workload, series.labels
