"""The highest load that meets an SLO: double until it misses, halve the gap, and confirm. See docs/searches.md."""

import math
from collections.abc import Callable
from dataclasses import replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.steady_state import MEASURED, WARM_UP, reply_times
from vllm_fleet.contract.metrics import INPUT_THROUGHPUT, OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT
from vllm_fleet.search.budget import Budget
from vllm_fleet.search.capacity_answer import CapacityAnswer, CapacityGoal, empty_answer
from vllm_fleet.search.rounds import Measure, NothingMeasured, Round, Say, SearchStopped
from vllm_fleet.search.server_under_test import CountRequests, Subject, with_load
from vllm_fleet.study.workloads import Workload

_RESOLUTION = 1.05
_LOWEST = {"concurrency": 1, "rate": 0.01}
_HIGHEST = {"concurrency": 256, "rate": 32}
_MOST_CONFIRMATIONS = 4
_WAVES = 5  # Of a closed loop, of which the first and the last are not judged.
_MOST_LENGTHENINGS = 2  # If replies still slow down as the run gets longer, the server is not keeping up.
_ROOM_TO_SLOW_DOWN = 1.3


class _OutOfTime(Exception):
    """The next round would end after --max-minutes."""


def find_limit(
    meets: Callable[[float], bool],
    holds: Callable[[float], bool],
    first: float,
    bounds: tuple[float, float],
    whole: bool,
) -> float | None:
    """Return the highest value within the bounds that `meets` the SLO in one run, and `holds` it in repeats."""
    known: dict[float, bool] = {}
    for _ in range(_MOST_CONFIRMATIONS):
        while (value := _next_load(known, first, bounds, whole)) is not None:
            known[value] = meets(value)
        good = _bracket(known)[0]
        if not good or holds(good):
            return good or None
        known[good] = False
    raise SearchStopped(
        f"{_MOST_CONFIRMATIONS} loads in turn met the SLO once and then missed it. Raise the workload's prompts."
    )


def _bracket(known: dict[float, bool]) -> tuple[float, float]:
    """Return the highest load that met the SLO below the lowest that missed it, or 0, and that one, or infinity."""
    bad = min((value for value, met in known.items() if not met), default=math.inf)
    good = max((value for value, met in known.items() if met and value < bad), default=0)
    return good, bad


def _next_load(known: dict[float, bool], first: float, bounds: tuple[float, float], whole: bool) -> float | None:
    """Return the next load of a geometric bisection, or None if the limit is known well enough."""
    good, bad = _bracket(known)
    if good and bad <= good * _RESOLUTION:
        return None
    if not known:
        value = first
    elif not good:
        value = bad / 2
    elif bad == math.inf:
        value = good * 2
    else:
        value = math.sqrt(good * bad)
    rounded = round(value) if whole else float(f"{value:.3g}")
    value = min(max(rounded, bounds[0]), bounds[1])
    return None if value in known else value


class CapacitySearch:
    """Finds the highest load at which one server meets the SLO."""

    def __init__(
        self,
        subject: Subject,
        goal: CapacityGoal,
        measure: Measure,
        count: CountRequests | None = None,
        say: Say = lambda _: None,
    ) -> None:
        self.subject = subject
        self.goal = replace(goal, slo=subject.applicable_slo(goal.slo))
        self.measure = measure
        self._count = count
        self.highest = self._highest()
        self._rounds: dict[float, Round] = {}
        self._lengthened: dict[float, int] = {}  # The prompts of the rates that needed more.
        self._say = say
        self._budget = Budget(goal.max_minutes)

    def run(self) -> CapacityAnswer:
        subject = self.subject
        shape = self.goal.shape
        if subject.problems:
            raise SearchStopped(" ".join(subject.problems))
        self._settings = subject.server.settings
        if not subject.study.url:
            # One server for all loads, whose cache holds the highest: or its size would be what is found.
            subject = subject.counted(self._workload(self.highest), self._count)
            sized = subject.as_sized()
            kv_cache_gib = subject.layout(sized, self._workload(self.highest)).kv_cache_gib or sized.kv_cache_gib
            self._settings = sized.model_copy(update={"kv_cache_gib": kv_cache_gib})
        try:
            limit = find_limit(
                lambda value: self._try(value, repeats=1),
                lambda value: self._try(value, repeats=1 + self.goal.repeats),
                max(subject.workload.values_of(shape), default=1),
                (min(_LOWEST[shape], self.highest), self.highest),
                whole=shape == "concurrency",
            )
        except _OutOfTime:
            return {**self._answer(None), "out_of_time": True}
        return self._answer(limit)

    def _try(self, value: float, repeats: int) -> bool:
        if self._rounds and not self._budget.allows(whole_runs=max(repeats - 1, 1)):
            raise _OutOfTime
        meets = self._meets(value, repeats)
        good, bad = _bracket({each: self._met(each) for each in self._rounds})
        runs = "once" if repeats == 1 else f"in {repeats} repeats"
        known = f"at least {good:g}" if bad == math.inf else f"from {good:g} to below {bad:g}"
        self._say(f"{self.goal.shape} {value:g} {'meets' if meets else 'misses'} the SLO {runs}; the limit is {known}")
        return meets

    def _meets(self, value: float, repeats: int) -> bool:
        variant = self.subject.server.variant
        done = self._measure(value, repeats)
        for _ in range(_MOST_LENGTHENINGS):
            if not self._lengthen(value):
                break
            done = self._measure(value, repeats)
        capacity = self._capacity(value)
        if capacity is None:
            # A server that cannot start, or that has carried no load at all, says nothing about this one.
            if any(run.lost_requests or (run.broke_off and self._any_worked) for run in done.runs):
                return False
        elif capacity.point is None or capacity.point.repeats >= repeats:
            return self._met(value)
        raise NothingMeasured(
            f"At {self.goal.shape} {value:g}: {done.why_no_series(variant)} Run again to go on from here."
        )

    def _measure(self, value: float, repeats: int) -> Round:
        servers = {self.subject.server.variant: self._settings}
        done = self._rounds[value] = self.measure(self.subject.variables(servers, self._workload(value), repeats))
        self._budget.spend(done)
        return done

    def _lengthen(self, value: float) -> bool:
        """Gives a rate more prompts if it met the SLO too briefly for a queue to show. Returns whether it did."""
        capacity = self._capacity(value)
        if not (capacity and capacity.point):
            return False
        lasted = min(reply_times(run) or math.inf for run in capacity.point.runs)
        prompts = self._prompts(value)
        if lasted >= WARM_UP + MEASURED or prompts == self._most_prompts:
            return False
        wanted = math.ceil(prompts * _ROOM_TO_SLOW_DOWN * (WARM_UP + MEASURED) / lasted)
        self._lengthened[value] = min(wanted, self._most_prompts or wanted)
        return True

    @property
    def _any_worked(self) -> bool:
        return any(map(self._capacity, self._rounds))

    def _capacity(self, value: float) -> Capacity | None:
        series = self._rounds[value].series(self.subject.server.variant)
        return Capacity(series, self.goal.slo, self.subject.study.price_per_hour) if series else None

    def _workload(self, value: float) -> Workload:
        workload = self.subject.workload
        changes: dict[str, object] = {"prompts": self._prompts(value)}
        if workload.dataset != "random":  # One subset for all loads, or their runs would not be one curve.
            changes["subset_size"] = self._most_prompts
        return with_load(workload, self.goal.shape, [value], **changes)

    def _prompts(self, value: float) -> int:
        if value in self._lengthened:
            return self._lengthened[value]
        wanted = self._least_prompts(value)
        if self.goal.shape == "concurrency":
            wanted = max(wanted, _WAVES * int(value))
        return min(wanted, self._most_prompts or wanted)

    def _least_prompts(self, value: float) -> int:
        return max(self.subject.workload.prompts, math.ceil(value * self._prompts_a_unit))

    @property
    def _most_prompts(self) -> int | None:
        """The size of a dataset's subset. Random prompts never run out."""
        workload = self.subject.workload
        return None if workload.dataset == "random" else workload.subset_size or self._least_prompts(self.highest)

    @property
    def _prompts_a_unit(self) -> float:
        """The prompts that a run needs for each request in flight, or for each arrival a second."""
        return 2 if self.goal.shape == "concurrency" else self.goal.seconds

    def _highest(self) -> float:
        goal = self.goal
        subset = self.subject.workload.subset_size
        allowed = subset / self._prompts_a_unit if subset else math.inf
        if goal.highest and goal.highest > allowed:
            raise FleetError(f"--max: the workload's subset_size {subset} is enough for {allowed:.3g}. Raise it.")
        highest = goal.highest or min(_HIGHEST[goal.shape], allowed)
        return max(1, int(highest)) if goal.shape == "concurrency" else math.floor(highest * 1000) / 1000

    def _answer(self, limit: float | None) -> CapacityAnswer:
        answer = empty_answer(self.subject, self.goal.slo, self.goal.shape, self._settings)
        answer["capacity"] = limit
        answer["at_least"] = limit == self.highest
        answer["runs"] = sum(len(done.runs) for done in self._rounds.values())
        answer["loads"] = [{"value": value, "meets": self._met(value)} for value in self._rounds]
        if found := self._capacity(limit) if limit else None:
            answer["output_throughput"] = found.rate(OUTPUT_THROUGHPUT)
            answer["request_throughput"] = found.rate(REQUEST_THROUGHPUT)
            answer["cost_per_million_output_tokens"] = found.cost_per_million(OUTPUT_THROUGHPUT)
            answer["input_throughput"] = found.rate(INPUT_THROUGHPUT)
            answer["cost_per_million_input_tokens"] = found.cost_per_million(INPUT_THROUGHPUT)
            answer["notes"] = list(found.attainment.notes) if found.attainment else []
            if found.point and found.point.suspect:
                answer["notes"].append("suspect")
        return answer

    def _met(self, value: float) -> bool:
        capacity = self._capacity(value)
        if not (capacity and capacity.attainment):
            return False
        return not capacity.attainment.too_short or self._prompts(value) == self._most_prompts
