"""How many hosts of one server a demand takes, by simulation, and how many its replays show to be enough."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vllm_fleet.compare.ranking.eligibility import Remedy
from vllm_fleet.compare.steady_state import WARM_UP
from vllm_fleet.contract.metrics import E2EL, TTFT
from vllm_fleet.contract.quality_check import ServedReply
from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.demand import Demand
from vllm_fleet.counting.demand_of_runs import demand_of
from vllm_fleet.counting.fit import Fit, fit_server
from vllm_fleet.counting.fleet_search import MOST_HOSTS, FleetSearch, Trial
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.counting.observations import requests_of
from vllm_fleet.counting.replays import ReplayedFleet, replayed_fleets
from vllm_fleet.counting.safe_rate import safe_rate
from vllm_fleet.counting.schedule import WINDOW_SECONDS
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.slo import Objective, Slo

# Clients must name their conversations for the balancer to keep them, so that has to be worth it.
_LEAST_REUSE = 0.05  # Of all prompt tokens.
_LEAST_SAVING = 0.05  # Of the hosts.
_UNLUCKY = 3  # Standard deviations of the number of Poisson arrivals in a window.
_LEAST_IN_A_WINDOW = 400
_LONGEST_WAIT_SECONDS = 30
_STEP = 1.07  # The least change in the number of hosts that is worth another replay.
_FAR_FEWER = 1.15  # Of speed. A report and `capacity` may fit different runs, which must not make them disagree.
_NO_LENGTHS = "its runs do not say how long their requests were, or how long they took"


def estimate_hosts(
    runs: Sequence[Run], replays: Sequence[Run], slo: Slo, target_rate: float | None, served: Sequence[ServedReply] = ()
) -> "Estimate":
    """Fits a server to its runs of one workload, failed ones included, and simulates its fleet. Raises NotCounted."""
    sound = [run for run in runs if run.is_sound]
    if not any(map(requests_of, sound)):
        raise NotCounted(_NO_LENGTHS, Remedy.REQUEST_TIMES)
    demand = demand_of(sound, target_rate, served)
    slo = _keeping_up(slo, demand)
    fleets = replayed_fleets(replays, demand.name, slo)
    fit = fit_server([*sound, *(run for fleet in fleets for run in fleet.runs if run.is_sound)])
    if not fit:
        raise NotCounted(_NO_LENGTHS, Remedy.REQUEST_TIMES)
    return Estimate(fit, demand, slo, fleets, safe_rate(runs, demand.texts_a_request))


def _keeping_up(slo: Slo, demand: Demand) -> Slo:
    """Adds a limit on waiting to an SLO that has none, which a queue without end would otherwise meet."""
    if slo.on([TTFT, E2EL]):
        return slo
    seconds = math.ceil(max(_LONGEST_WAIT_SECONDS, WARM_UP * demand.reply_seconds))
    return Slo((*slo.objectives, Objective(TTFT, 95, 1000 * seconds)))


class Estimate:
    def __init__(self, fit: Fit, demand: Demand, slo: Slo, fleets: list[ReplayedFleet], safe_rate: float) -> None:
        self.fit = fit
        self.demand = demand
        self.slo = slo
        self._tried: dict[tuple[int, float], bool] = {}
        of_this_peak = [each for each in fleets if math.isclose(each.peak_rate, demand.peak_rate, rel_tol=1e-6)]
        self.fleets = [each for each in of_this_peak if not each.is_too_short]
        self.has_too_short_replays = len(self.fleets) < len(of_this_peak)
        self.search = FleetSearch(fit.model, demand, slo, "least connections", safe_rate)
        self.simulated = self.simulated_without_keeping = self.search.hosts_for_whole_log()
        if self._has_conversations_to_keep and self.simulated != 1:
            keeping = FleetSearch(fit.model, demand, slo, "conversations", safe_rate)
            hosts = keeping.hosts_for_whole_log()
            if hosts and self._is_worth_keeping(hosts):
                self.search, self.simulated = keeping, hosts

    @property
    def routing(self) -> Routing:
        return self.search.routing

    @cached_property
    def needed(self) -> int | None:
        """The likeliest number of hosts. None if even idle hosts miss the SLO."""
        return self.simulated and max(self.simulated, self.most_that_missed + 1)

    @property
    def caution(self) -> float:
        """The factor by which a confirmed fleet may be slower: for the server's noise, and for the luck of arrivals."""
        return self.with_the_luck_of_arrivals(self.fit.margin(self.simulated or 1))

    def with_the_luck_of_arrivals(self, margin: float) -> float:
        if self.demand.has_times:
            return margin
        in_a_window = max(self.demand.peak_rate * WINDOW_SECONDS, _LEAST_IN_A_WINDOW)
        return math.exp(math.hypot(math.log(margin), _UNLUCKY / math.sqrt(in_a_window)))

    @cached_property
    def most(self) -> int | None:
        """The hosts that it takes if the server is as slow as its runs allow. None if idle ones would then miss."""
        return self.most_if_slower(1)

    def most_if_slower(self, factor: float) -> int | None:
        """The hosts that it takes if the server is slower still, by this factor."""
        return self.simulated and self.search.hosts_for_hard_windows(factor * self.caution, least=self.simulated)

    def needed_if_faster(self, factor: float) -> int | None:
        """The hosts that it takes if the server is faster by this factor."""
        hosts = self.search.hosts_for_hard_windows(1 / factor)
        return min(hosts, self.needed) if hosts and self.needed else hosts

    def would_do(self, hosts: int, faster_by: float) -> bool:
        """Whether so many hosts meet the SLO if the server is faster by this factor. A replay's miss stands."""
        if hosts <= self.most_that_missed or hosts * self.search.safe_rate < self.demand.peak_rate:
            return False
        for (tried, factor), met in self._tried.items():  # A simulation takes a while, and an earlier one may tell.
            if met and tried <= hosts and factor <= faster_by:
                return True
            if not met and tried >= hosts and factor >= faster_by:
                return False
        self._tried[hosts, faster_by] = self.search.worst_trial(hosts, 1 / faster_by).slo_check.meets
        return self._tried[hosts, faster_by]

    @property
    def most_that_missed(self) -> int:
        return self.largest_miss.hosts if self.largest_miss else 0

    @property
    def largest_miss(self) -> ReplayedFleet | None:
        """The largest fleet whose replays missed the SLO. That stands, or trying again would end in a lucky pass."""
        return next((each for each in reversed(self._routed_alike) if not each.meets), None)

    @cached_property
    def longest_breakdown(self) -> int:
        """The requests of the longest replay that broke down. A shorter one might pass by ending before the fault."""
        return max((run.load.prompts or 0 for each in self.fleets for run in each.runs if run.broke_down), default=0)

    @cached_property
    def confirmation(self) -> ReplayedFleet | None:
        """The smallest fleet whose replays met the SLO, if no larger one's missed it."""
        if self.most is None:
            return None
        for fleet in self._routed_alike:
            longest = max(run.load.prompts or 0 for run in fleet.runs)
            if fleet.hosts > self.most_that_missed and longest >= self.longest_breakdown:
                return fleet
        return None

    @cached_property
    def enough(self) -> int | None:
        """The confirmed number of hosts. A replay covers only a few on one day, so it is never below `most`."""
        if not (self.confirmation and self.most) or self.is_confirmation_outdated:
            return None
        return max(self.confirmation.hosts, self.most)

    @cached_property
    def is_confirmation_outdated(self) -> bool:
        """Whether far fewer hosts would do than were replayed, as after the SLO has been loosened."""
        if not (self.confirmation and self.next_to_replay):
            return False
        fewer = self.search.hosts_for_hard_windows(self.caution * _FAR_FEWER, least=self.next_to_replay)
        return fewer is not None and fewer < self.confirmation.hosts

    @property
    def next_to_replay(self) -> int | None:
        """The number of hosts to try next, or None if no further replay would change the answer."""
        if self.why_no_replay or not self.most:
            return None
        hosts = max(self.most, math.ceil(self.most_that_missed * _STEP))
        if self.confirmation and hosts * _STEP > self.confirmation.hosts:
            return None
        return hosts

    @cached_property
    def highest_rate(self) -> float | None:
        """The highest peak that the recommended hosts carry, with the same caution as their number."""
        hosts = self.enough or self.needed
        if not hosts:
            return None
        peak, miss = self.demand.peak_rate, self.largest_miss
        if miss and miss.broke_down:  # At some unknown load above today's.
            return peak
        caution = self.caution if self.enough else 1
        rate = self.search.highest_rate(hosts, caution)
        if miss:
            rate = min(rate, peak * hosts / miss.hosts / self.caution)
        return max(rate, peak)

    @cached_property
    def at_the_peak(self) -> Trial:
        """The worst window on the recommended hosts, or on as many as leave each request alone."""
        return self.search.worst_trial(self._hosts_at_the_peak, 1)

    @property
    def in_flight_at_the_peak(self) -> float:
        """The requests that one host then has at a time, on average."""
        trial = self.at_the_peak
        start, end = trial.window
        within = (trial.schedule.times >= start) & (trial.schedule.times <= end)
        return float(trial.outcome.latencies[within].sum()) / max(end - start, 1) / self._hosts_at_the_peak

    @property
    def _hosts_at_the_peak(self) -> int:
        return self.enough or self.needed or self.search.idle_hosts

    @property
    def why_no_replay(self) -> str | None:
        """A clause that says why no replay could confirm a number, or None if one could."""
        if self.fit.model.limits.speculates:
            return "the server drafts tokens, which the made-up tokens of a replay would not test"
        if self.most is None:
            return "even idle hosts come so near to the SLO that the server's noise may take them beyond it"
        return None

    @property
    def is_too_many(self) -> bool:
        """Whether it takes more hosts than can be simulated."""
        return not self.needed and self.search.idle_hosts >= MOST_HOSTS

    @property
    def why_none(self) -> str:
        """A clause for a server of which no number of hosts would do."""
        if self.is_too_many:
            return f"it would take over {MOST_HOSTS:,} hosts, so check the rate, or count one part of the fleet"
        trial = self.at_the_peak
        missed = []
        for objective, value in trial.slo_check.observed_ms.items():
            if not objective.allows(value):
                missed.append(f"a {objective.latency.of(objective.statistic).label} of about {value:,.0f} ms")
        return f"even idle hosts would have {' and '.join(missed)} in the worst window"

    @property
    def _routed_alike(self) -> list[ReplayedFleet]:
        return [each for each in self.fleets if each.routing == self.routing or each.hosts == 1]

    @property
    def _has_conversations_to_keep(self) -> bool:
        traffic = self.demand.traffic
        is_later_turn = (traffic.parents >= 0) & (traffic.conversations[traffic.parents] == traffic.conversations)
        own = np.sum(traffic.shared[is_later_turn], dtype=np.int64)
        return self.fit.model.limits.caches_prefixes and bool(
            own > _LEAST_REUSE * np.sum(traffic.prompts, dtype=np.int64)
        )

    def _is_worth_keeping(self, hosts: int) -> bool:
        """A routing that has been replayed stays, or a fit that moves a little would void its replays."""
        if replayed := [each.routing for each in self.fleets if each.hosts > 1]:
            return "conversations" in replayed
        return self.simulated is None or hosts <= self.simulated * (1 - _LEAST_SAVING)
