"""One of `decide`'s candidates, with what its runs so far show."""

from collections.abc import Sequence
from functools import cached_property

from vllm_fleet.compare.groups.grouping import group_runs
from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.quality.task_scores import served_replies
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.counting.estimate import Estimate, estimate_hosts
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.native.decision import Candidate
from vllm_fleet.study.slo import Slo

_MOST_BREAKDOWNS = 3


class MeasuredCandidate:
    """A candidate with its runs and their fit. Make a new one when it has more runs."""

    def __init__(self, candidate: Candidate, runs: Sequence[Run], slo: Slo, target_rate: float | None) -> None:
        """`runs` may be those of any server and host."""
        self.candidate = candidate
        keys = set(candidate.keys)
        self.runs = [run for run in runs if run.key in keys and run.host.name == candidate.host]
        self._slo = slo
        self._target_rate = target_rate

    @cached_property
    def group(self) -> Group | None:
        """None if it has no sound run under load."""
        groups = group_runs(self.runs)
        if not groups:
            return None
        groups[0].series[0].name = self.candidate.name  # It is alone in its group, which names it by its host.
        return groups[0]

    @cached_property
    def capacity(self) -> Capacity | None:
        if not self.group:
            return None
        return Capacity(self.group.series[0], self._slo.on(self.group.kind.slo_latencies), self.candidate.price)

    @property
    def estimate(self) -> Estimate | None:
        return self._counted if isinstance(self._counted, Estimate) else None

    @cached_property
    def count(self) -> HostCount | None:
        """None if no number of hosts would do, or none is known."""
        if not (self.capacity and self.estimate and self.estimate.needed):
            return None
        return HostCount(self.capacity, self.estimate.demand.peak_rate, self.estimate.needed, self.estimate)

    @property
    def hosts_to_order(self) -> int | None:
        """The confirmed number, or else the one that would be confirmed."""
        if not (self.estimate and self.estimate.needed and self.estimate.most):
            return None
        return self.estimate.enough or self.estimate.next_to_replay or max(self.estimate.most, self.estimate.needed)

    @property
    def why_its_runs_failed(self) -> str | None:
        """Set if it did not take the log's requests or get through the quality check, or never carried a load."""
        for run in self.runs:
            is_check = not run.is_comparable
            if run.bars_its_server or (run.failed and not self.group) or (is_check and run.failed and not run.retried):
                return " ".join(filter(None, [run.reasons[0], run.remedy]))
        return None

    @property
    def why_it_cannot_work(self) -> str | None:
        if self.candidate.refusal:
            return self.candidate.refusal
        if isinstance(self._counted, NotCounted):
            return f"Its hosts cannot be counted, as {self._counted}."
        return self._why_more_hosts_do_not_help

    @property
    def _why_more_hosts_do_not_help(self) -> str | None:
        if not self.estimate or self.estimate.confirmation:
            return None
        broken = [fleet for fleet in self.estimate.fleets if fleet.broke_down]
        if not broken or (len(broken) < _MOST_BREAKDOWNS and broken[-1].hosts < 2 * broken[0].hosts):
            return None
        cause = next(run.reasons[0] for run in broken[-1].runs if run.broke_down)
        return (
            f"It lost requests in the replays for {broken[0].hosts} to {broken[-1].hosts} hosts, "
            f"so the load is hardly the cause. {cause} Once that is mended, decide under a new fleet_study."
        )

    @cached_property
    def _counted(self) -> Estimate | NotCounted | None:
        if not (self.capacity and self.capacity.slo):
            return None
        replays = [run for run in self.runs if run.replay]
        served = [reply for run in self.runs if run.is_sound for reply in served_replies(run.own_scores)]
        try:
            return estimate_hosts(self.capacity.series.all_runs, replays, self.capacity.slo, self._target_rate, served)
        except NotCounted as error:
            return error
