"""The highest load that meets an SLO: double until it misses, halve the gap, and confirm. See docs/tuning.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict

from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import INPUT_THROUGHPUT, OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT
from vllm_fleet.contract.run_record import LoadShape
from vllm_fleet.search.budget import Budget
from vllm_fleet.search.rounds import Measure, NothingMeasured, Round, Say, SearchStopped
from vllm_fleet.search.server_under_test import CountRequests, Subject, with_load
from vllm_fleet.study.slo import Slo
from vllm_fleet.study.workloads import Workload

_RESOLUTION = 1.05
_LOWEST = {"concurrency": 1, "rate": 0.01}
_HIGHEST = {"concurrency": 256, "rate": 32}
_MOST_CONFIRMATIONS = 4


@dataclass(frozen=True)
class CapacityGoal:
    """What `vllm-fleet capacity` was asked for."""

    slo: Slo
    shape: LoadShape = "concurrency"
    highest: float | None = None
    repeats: int = 3
    seconds: float = 60  # Of arrivals at a rate, for a queue to show.
    max_minutes: float | None = None


class _OutOfTime(Exception):
    """The next round would end after --max-minutes."""


class TriedLoad(TypedDict):
    """A load that was measured, and whether it met the SLO."""

    value: float
    meets: bool


class CapacityAnswer(TypedDict):
    """The answer for one server, as `capacity --json` prints it."""

    host: str
    server: str
    workload: str
    slo: str
    shape: LoadShape
    capacity: float | None
    at_least: bool
    out_of_time: bool  # Then `capacity` is null, and `loads` says what is known.
    output_throughput: float | None
    request_throughput: float | None
    cost_per_million_output_tokens: float | None
    # In place of the two of output, for an embedding model or a reranker.
    input_throughput: float | None
    cost_per_million_input_tokens: float | None
    kv_cache_gib: int | str | None
    notes: list[str]
    runs: int
    loads: list[TriedLoad]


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
        done = self.measure(self.subject.variables({variant: self._settings}, self._workload(value), repeats))
        self._rounds[value] = done
        self._budget.spend(done)
        capacity = self._capacity(value)
        if capacity is None:
            # A server that cannot start, or that has carried no load at all, says nothing about this one.
            if any(run.lost_requests or (run.broke_off and self._any_worked) for run in done.runs):
                return False
        elif capacity.point is None or capacity.point.repeats >= repeats:
            return capacity.point is not None
        raise NothingMeasured(
            f"At {self.goal.shape} {value:g}: {done.why_no_series(variant)} Run again to go on from here."
        )

    @property
    def _any_worked(self) -> bool:
        return any(map(self._capacity, self._rounds))

    def _capacity(self, value: float) -> Capacity | None:
        series = self._rounds[value].series(self.subject.server.variant)
        return Capacity(series, self.goal.slo, self.subject.study.price_per_hour) if series else None

    def _workload(self, value: float) -> Workload:
        workload = self.subject.workload
        changes = {"prompts": self._prompts(value)}
        if workload.dataset != "random":  # One subset for all loads, or their runs would not be one curve.
            changes["subset_size"] = workload.subset_size or self._prompts(self.highest)
        return with_load(workload, self.goal.shape, [value], **changes)

    def _prompts(self, value: float) -> int:
        return max(self.subject.workload.prompts, math.ceil(value * self._prompts_a_unit))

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
        found = self._capacity(limit) if limit else None
        notes = list(found.attainment.notes) if found and found.attainment else []
        if found and found.point and found.point.suspect:
            notes.append("suspect")
        return {
            "host": self.subject.host_name,
            "server": self.subject.server.name,
            "workload": self.subject.workload_name,
            "slo": str(self.goal.slo),
            "shape": self.goal.shape,
            "capacity": limit,
            "at_least": limit == self.highest,
            "out_of_time": False,
            "output_throughput": found.rate(OUTPUT_THROUGHPUT) if found else None,
            "request_throughput": found.rate(REQUEST_THROUGHPUT) if found else None,
            "cost_per_million_output_tokens": found.cost_per_million(OUTPUT_THROUGHPUT) if found else None,
            "input_throughput": found.rate(INPUT_THROUGHPUT) if found else None,
            "cost_per_million_input_tokens": found.cost_per_million(INPUT_THROUGHPUT) if found else None,
            "kv_cache_gib": None if self.subject.study.url else self._settings.kv_cache_gib,
            "notes": notes,
            "runs": sum(len(done.runs) for done in self._rounds.values()),
            "loads": [{"value": value, "meets": self._met(value)} for value in self._rounds],
        }

    def _met(self, value: float) -> bool:
        capacity = self._capacity(value)
        return bool(capacity and capacity.point)
