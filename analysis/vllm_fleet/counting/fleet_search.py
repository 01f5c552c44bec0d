"""Searches for the fewest hosts, or the highest rate, at which a simulated fleet keeps the SLO in every window.

A whole log takes long, so a search tries only the windows that are known to be hard. One pass over the whole log then
checks its answer, and adds the worst window to those. This is known as constraint generation.
"""

import math
from dataclasses import dataclass

import numpy as np

from vllm_fleet.compare.steady_state import WARM_UP
from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.demand import Demand
from vllm_fleet.counting.engine import ServerModel
from vllm_fleet.counting.schedule import WINDOW_SECONDS, Schedule
from vllm_fleet.counting.simulation import Outcome, simulate
from vllm_fleet.counting.slo_windows import SloCheck, Span, check_slo, windows, worst_window
from vllm_fleet.study.slo import Slo

MOST_HOSTS = 2000
_ALL_OF_IT: Span = (-math.inf, math.inf)
_MOST_PASSES = 4
_FEW_REQUESTS = 2500  # So few are simulated whole every time.
_HOSTS_RESOLUTION = 1.015
_RATE_RESOLUTION = 1.03
_LEAST_LEAD_SECONDS = 30
_REQUESTS_TO_WARM_CACHES = 20_000
_POISSON_WARM_UP = 0.2  # Of its arrivals.
_USUAL_BATCH = 8  # For a first guess.


@dataclass(frozen=True)
class Trial:
    """A simulation of some stretch, and its worst window."""

    schedule: Schedule
    outcome: Outcome
    window: Span
    slo_check: SloCheck


class FleetSearch:
    def __init__(
        self, model: ServerModel, demand: Demand, slo: Slo, routing: Routing, safe_rate: float = math.inf
    ) -> None:
        """No host is given more than `safe_rate` of the peak, whatever the model says."""
        self.model = model
        self.demand = demand
        self.slo = slo
        self.routing: Routing = routing
        self.safe_rate = safe_rate
        self._least = max(math.ceil(demand.peak_rate / safe_rate), 1)
        self.idle_hosts = 1  # So many that each request is alone, once a search has gone that far.
        heaviest, self._guess = self._heaviest(demand.schedule)
        self._hard = [heaviest] if demand.has_times and len(demand.schedule) > _FEW_REQUESTS else [_ALL_OF_IT]

    def hosts_for_whole_log(self) -> int | None:
        """Returns None if even idle hosts miss the SLO, or it takes too many."""
        if max(self._guess, self._least) > MOST_HOSTS:
            self.idle_hosts = MOST_HOSTS
            return None
        least = 1
        for _ in range(_MOST_PASSES):
            hosts = self.hosts_for_hard_windows(least=least)
            if hosts is None or self._hard == [_ALL_OF_IT]:
                return hosts
            whole = self._trial(self.model, self.demand.schedule, hosts, _ALL_OF_IT)
            if whole.window not in self._hard:
                self._hard.append(whole.window)
            if whole.slo_check.meets:
                return hosts
            least = hosts + 1
        return self.hosts_for_hard_windows(least=least)

    def hosts_for_hard_windows(self, slowness: float = 1, least: int = 1) -> int | None:
        """Gallops from a guess until the answer is enclosed, and then bisects."""
        least = max(least, self._least)
        too_few, enough = least - 1, None
        hosts = min(max(round(self._guess * slowness), least), MOST_HOSTS)
        stride = 1.04
        while enough is None or enough > max(too_few + 1, too_few * _HOSTS_RESOLUTION):
            trial = self.worst_trial(hosts, slowness)
            if trial.slo_check.meets:
                enough = hosts
            elif enough is None and hosts >= min(trial.outcome.most_in_flight, MOST_HOSTS):
                self.idle_hosts = hosts
                return None
            else:
                too_few = hosts
            if enough is None:
                hosts = min(math.ceil(hosts * stride), MOST_HOSTS)
            elif too_few < least:
                hosts = max(int(hosts / stride), least)
            else:
                hosts = (too_few + enough) // 2
            stride = min(stride**2, 2)
        if slowness == 1:
            self._guess = enough
        return enough

    def highest_rate(self, hosts: int, slowness: float) -> float:
        """Returns the highest peak that these hosts carry, given that they carry today's."""
        carried, too_much = self.demand.peak_rate, None
        stride = max(hosts / (self._guess * slowness), _RATE_RESOLUTION)
        while too_much is None or too_much > carried * _RATE_RESOLUTION:
            rate = carried * stride if too_much is None else math.sqrt(carried * too_much)
            if self.worst_trial(hosts, slowness, self.demand.at_peak(rate, near=self._hard)).slo_check.meets:
                carried = rate
            else:
                too_much = rate
            stride = min(stride**2, 3)
        return min(carried, hosts * self.safe_rate)

    def worst_trial(self, hosts: int, slowness: float, grown: Demand | None = None) -> Trial:
        """Returns the trial of a hard window that misses the SLO, or else of the one that comes nearest to that."""
        schedule = (grown or self.demand).schedule
        spans = self._hard[::-1]  # The latest is the likeliest to miss.
        if grown and grown.has_times and len(schedule) > _FEW_REQUESTS:
            spans = [self._heaviest(schedule)[0], *(span for span in spans if span != _ALL_OF_IT)]
        trials = []
        for span in spans:
            trials.append(self.trial(hosts, slowness, span, schedule))
            if not trials[-1].slo_check.meets:
                break
        return max(trials, key=lambda each: each.slo_check.share)

    def trial(self, hosts: int, slowness: float, span: Span, schedule: Schedule) -> Trial:
        """Simulates a span, with enough before it to fill the queues and the caches, and enough after it."""
        margin = max(3 * WARM_UP * self.demand.reply_seconds, _LEAST_LEAD_SECONDS)
        start = span[0] - margin
        if schedule.tree and start > 0:
            earlier = max(int(np.searchsorted(schedule.times, span[0])) - _REQUESTS_TO_WARM_CACHES, 0)
            start = min(start, max(span[0] - 2 * WINDOW_SECONDS, schedule.times[earlier]))
        return self._trial(self.model.slowed(slowness), schedule.between(start, span[1] + margin / 2), hosts, span)

    def _trial(self, model: ServerModel, schedule: Schedule, hosts: int, span: Span) -> Trial:
        outcome = simulate(model, schedule, hosts, self.routing)
        times = outcome.times(schedule.replies)
        if self.demand.has_times:
            return Trial(schedule, outcome, *worst_window(schedule.times, times, self.slo, span))
        # Poisson arrivals have no peak, and their worst window would only be the luck of this draw.
        first = round(len(schedule) * _POISSON_WARM_UP)
        settled = (float(schedule.times[first]), float(schedule.times[-1]))
        return Trial(schedule, outcome, settled, check_slo(times, self.slo, slice(first, None)))

    def _heaviest(self, schedule: Schedule) -> tuple[Span, float]:
        """Returns the window with the most work a second, and about how many hosts that keeps busy."""
        costs = self.model.costs
        unshared = schedule.prompts - np.minimum(schedule.traffic.shared[schedule.rows], schedule.prompts)
        reply_token = costs.step / _USUAL_BATCH + costs.reply_token + costs.context_token * schedule.prompts
        work = costs.admission + unshared * costs.prompt_token + schedule.replies * reply_token
        heaviest, most = _ALL_OF_IT, 0.0
        for window in windows(schedule.times, self.slo):
            span = (float(schedule.times[window.start]), float(schedule.times[window.stop - 1]))
            busy = float(work[window].sum()) / max(span[1] - span[0], 1) / self.model.limits.copies
            if busy > most:
                heaviest, most = span, busy
        return heaviest, most
