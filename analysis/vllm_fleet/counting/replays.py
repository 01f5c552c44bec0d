"""What the replays of a server's runs show of a number of hosts."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.slo.attainment import requests_needed
from vllm_fleet.compare.steady_state import Milliseconds, milliseconds, pooled
from vllm_fleet.contract.metrics import E2EL
from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.windows import Strain, strain_of
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.slo import Slo


@dataclass(frozen=True)
class ReplayedFleet:
    """The replays of one number of hosts."""

    hosts: int
    peak_rate: float
    routing: Routing
    runs: list[Run]
    strain: Strain | None  # Of all their requests together. None if a request failed, or the server did.
    requests: int
    runs_that_meet: int
    has_long_runs: bool  # Whether each has enough requests to tell the SLO's percentile by itself.

    @property
    def meets(self) -> bool:
        """A slow start must take its whole share, where a balancer would spare it. So most of the runs will do."""
        if self.strain is None:
            return False
        return self.strain.meets or (self.hosts > 1 and self.has_long_runs and 2 * self.runs_that_meet > len(self.runs))


def replayed_fleets(runs: Sequence[Run], demand: str, slo: Slo) -> list[ReplayedFleet]:
    """Returns those of this demand whose shares have all been replayed, with the fewest hosts first."""
    by_fleet: dict[tuple[int, float, Routing, int], list[Run]] = {}
    for run in runs:
        replay = run.replay
        is_final = (run.is_sound and run.requests) or ((run.lost_requests or run.broke_off) and not run.retried)
        if replay and replay["demand"] == demand and is_final and not run.set_aside:
            by_fleet.setdefault((replay["hosts"], replay["peak_rate"], replay["routing"], replay["shares"]), []).append(
                run
            )
    fleets = []
    for (hosts, peak_rate, routing, shares), own in sorted(by_fleet.items()):
        if not all(run.is_sound for run in own):
            fleets.append(
                ReplayedFleet(
                    hosts, peak_rate, routing, own, strain=None, requests=0, runs_that_meet=0, has_long_runs=False
                )
            )
        elif len(group_by(own, lambda run: run.replay and run.replay["share"])) == shares:
            each_runs = [_judged(run) for run in own]
            times = pooled(each_runs)
            are_long = min(len(each[E2EL]) for each in each_runs) >= requests_needed(slo.highest_percentile)
            that_meet = sum(strain_of(each, slo).meets for each in each_runs)
            fleets.append(
                ReplayedFleet(
                    hosts, peak_rate, routing, own, strain_of(times, slo), len(times[E2EL]), that_meet, are_long
                )
            )
    return fleets


def _judged(run: Run) -> Milliseconds:
    assert run.replay and run.requests
    times = milliseconds(run.requests)
    return pooled([{each: times[each][first:end] for each in times} for first, end in run.replay["judged"]])
