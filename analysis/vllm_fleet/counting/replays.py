"""What the replays of a server's runs show of a number of hosts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vllm_fleet.compare.request_times import Milliseconds, milliseconds, pooled
from vllm_fleet.compare.slo.attainment import requests_needed
from vllm_fleet.contract.metrics import E2EL
from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.slo_windows import SloCheck, check_slo
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.slo import Slo


@dataclass(frozen=True)
class ReplayedFleet:
    """The replays of one number of hosts, judged by an SLO."""

    hosts: int
    peak_rate: float
    routing: Routing
    runs: list[Run]
    slo: Slo

    @property
    def broke_down(self) -> bool:
        return any(run.broke_down for run in self.runs)

    @cached_property
    def meets(self) -> bool:
        """Whether all their requests together meet the SLO or, for several hosts, most of the runs do."""
        if self.broke_down:
            return False
        if self.slo_check.meets:
            return True
        # A slow start must take its whole share, where a balancer would spare it.
        can_each_tell = min(self._requests_by_run) >= self._requests_needed
        return self.hosts > 1 and can_each_tell and 2 * self.runs_that_meet > len(self.runs)

    @property
    def is_too_short(self) -> bool:
        """Whether the replays have too few requests for the SLO's percentile, as those made for a lower one may."""
        return not self.broke_down and self.requests < self._requests_needed

    @cached_property
    def slo_check(self) -> SloCheck:
        return check_slo(pooled(self._times_by_run), self.slo)

    @property
    def runs_that_meet(self) -> int:
        return sum(check_slo(times, self.slo).meets for times in self._times_by_run)

    @property
    def requests(self) -> int:
        return sum(self._requests_by_run)

    @property
    def _requests_by_run(self) -> list[int]:
        return [len(times[E2EL]) for times in self._times_by_run]

    @property
    def _requests_needed(self) -> int:
        return requests_needed(self.slo.highest_percentile)

    @cached_property
    def _times_by_run(self) -> list[Milliseconds]:
        return [_judged(run) for run in self.runs]


def replayed_fleets(runs: Sequence[Run], demand: str, slo: Slo) -> list[ReplayedFleet]:
    """Returns those of this demand that broke down or have all their shares, with the fewest hosts first."""
    by_fleet: dict[tuple[int, float, Routing, int], list[Run]] = {}
    for run in runs:
        replay = run.replay
        is_final = (run.is_sound and run.requests) or run.broke_down
        if replay and replay["demand"] == demand and is_final and not run.set_aside:
            key = (replay["hosts"], replay["peak_rate"], replay["routing"], replay["shares"])
            by_fleet.setdefault(key, []).append(run)
    fleets = []
    for (hosts, peak_rate, routing, shares), own in sorted(by_fleet.items()):
        fleet = ReplayedFleet(hosts, peak_rate, routing, own, slo)
        if fleet.broke_down or len({run.replay["share"] for run in own if run.replay}) == shares:
            fleets.append(fleet)
    return fleets


def _judged(run: Run) -> Milliseconds:
    assert run.replay and run.requests
    times = milliseconds(run.requests)
    return pooled([{each: times[each][first:end] for each in times} for first, end in run.replay["judged"]])
