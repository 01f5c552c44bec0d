"""Points (repeats), series (one server over the loads) and groups (series that did like work)."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.confidence_intervals import Samples, mean
from vllm_fleet.compare.groups.label_repeats import Labels
from vllm_fleet.compare.groups.same_workload import LEARNT_TOLERANCE, WORK_TOLERANCE, differing
from vllm_fleet.compare.steady_state import steady_figure
from vllm_fleet.contract.metrics import COMPLETED, INPUT_TOKENS, OUTPUT_TOKENS, Metric
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.results.measurement import Load, MeasuredWorkload, Run

WIDE_SPREAD = 0.25  # Repeats that are further apart than this were not made on a quiet host.


@dataclass(eq=False)
class Point:
    """The repeats of one server at one load."""

    load: Load
    runs: list[Run] = field(default_factory=list)
    _samples: dict[Metric, Samples] = field(default_factory=dict)
    _means: dict[Metric, float | None] = field(default_factory=dict)

    def samples(self, metric: Metric) -> Samples:
        """The logs of a metric, by server start. Runs that shared a start are averaged into one sample."""
        if metric not in self._samples:
            self._samples[metric] = _by_start(self.logs(metric))
        return self._samples[metric]

    def logs(self, metric: Metric) -> dict[Run, float]:
        """The log of a metric over each run's steady window."""
        return self._logs(metric, {run: steady_figure(run, metric) for run in self.runs})

    def _logs(self, metric: Metric, figures: dict[Run, float | None]) -> dict[Run, float]:
        """The log of each run's figure."""
        logs = {run: math.log(value) for run, value in figures.items() if value}
        # A slice is too short for a p99, and a mean of slices would hide a stall. So each has its start's worst.
        if self.is_sliced and metric.is_far_tail:
            for slices in group_by(logs, lambda run: run.sample).values():
                logs |= dict.fromkeys(slices, max(logs[run] for run in slices))
        return logs

    @property
    def is_sliced(self) -> bool:
        return any(run.slice for run in self.runs)

    def mean(self, metric: Metric) -> float | None:
        """The geometric mean, so that the ratio of two means is the ratio that a comparison gives."""
        if metric not in self._means:
            self._means[metric] = _geometric_mean(self.samples(metric))
        return self._means[metric]

    def reported(self, metric: Metric) -> float | None:
        """The same of the client's own figures, which cover whole runs, as the recipes define them."""
        return _geometric_mean(_by_start(self._logs(metric, {run: run.metrics.get(metric) for run in self.runs})))

    def per_request(self, total: Metric) -> float | None:
        tokens = self.mean(total)
        completed = self.mean(COMPLETED)
        return tokens / completed if tokens and completed else None

    def average(self, metric: Metric) -> float | None:
        """The arithmetic mean, for a share, which may be zero."""
        values = [run.metrics[metric] for run in self.runs if metric in run.metrics]
        return math.fsum(values) / len(values) if values else None

    def spread(self, metric: Metric) -> float | None:
        """The highest repeat over the lowest, less one."""
        logs = self.samples(metric).values()
        return math.exp(max(logs) - min(logs)) - 1 if len(logs) > 1 else None

    def work_ratio(self, baseline: "Point", total: Metric) -> float | None:
        ours = self.per_request(total)
        theirs = baseline.per_request(total)
        return ours / theirs if ours and theirs else None

    def did_like_work(self, other: "Point") -> bool:
        """Whether a request read and wrote about as many tokens at both points."""
        both_learnt = self.runs[0].learnt and other.runs[0].learnt
        tolerances = {INPUT_TOKENS: WORK_TOLERANCE, OUTPUT_TOKENS: LEARNT_TOLERANCE if both_learnt else WORK_TOLERANCE}
        for total, tolerance in tolerances.items():
            ratio = self.work_ratio(other, total) or 1
            if max(ratio, 1 / ratio) > 1 + tolerance:
                return False
        return True

    @property
    def repeats(self) -> int:
        return len({run.sample for run in self.runs})

    @property
    def suspect(self) -> bool:
        return any(run.status == "suspect" for run in self.runs)

    def without_suspects(self) -> "Point":
        return Point(self.load, [run for run in self.runs if run.status != "suspect"])


@dataclass(eq=False)
class Series:
    """One server under one workload, over the loads."""

    labels: Labels
    points: dict[Load, Point] = field(default_factory=dict)  # From the lowest load up.
    invalid: dict[Load, list[Run]] = field(default_factory=dict)
    name: str = ""  # What sets it apart within its group.

    @property
    def runs(self) -> list[Run]:
        return [run for point in self.points.values() for run in point.runs]

    @property
    def all_runs(self) -> list[Run]:
        """The sound runs and the invalid ones."""
        return list(chain(self.runs, *self.invalid.values()))

    @cached_property
    def overloaded(self) -> dict[Load, list[Run]]:
        """The runs that broke down, by load."""
        return group_by((run for run in chain(*self.invalid.values()) if run.broke_down), lambda run: run.load)

    def without_suspects(self) -> "Series":
        points = (point.without_suspects() for point in self.points.values())
        return replace(self, points={point.load: point for point in points if point.runs})

    @property
    def example(self) -> Run:
        return next(iter(self.points.values())).runs[0]

    @property
    def kind(self) -> WorkloadKind:
        kind = self.example.kind
        assert isinstance(kind, WorkloadKind), "only comparable runs are grouped"
        return kind

    @property
    def precision(self) -> str:
        """The checkpoint's precision, what the server quantised it by, and the compute type."""
        weights = self.labels.precision
        if self.example.quantization:
            weights = f"{weights} quantised by {self.example.quantization}".strip()
        return " as ".join(part for part in (weights, self.example.dtype) if part)

    @cached_property
    def mixed_facts(self) -> dict[str, list[str]]:
        """The facts on which its own runs disagree, such as a kernel that was upgraded between repeats."""
        distinct = {id(run.facts): run.facts for run in self.runs}.values()
        mixed = {}
        for key in differing(distinct):
            mixed[key] = sorted({facts.get(key, "not recorded") for facts in distinct})
        return mixed

    @cached_property
    def facts(self) -> dict[str, str]:
        mixed = {key: _a_few(values) for key, values in self.mixed_facts.items()}
        host = self.example.host
        known = {"model id": self.example.model, "CPU": host.cpu, "physical cores": host.physical_cores}
        known["memory GiB"] = round(host.memory_gib or 0)
        return {key: str(value) for key, value in known.items() if value} | dict(self.example.facts) | mixed


@dataclass(eq=False)
class Group:
    """The series that can be compared: one family of models, one workload and one pattern of load."""

    family: str
    workload: MeasuredWorkload
    pattern: str
    checkpoint: str = ""  # Which model, if a name in the family stands for several.
    series: list[Series] = field(default_factory=list)
    title: str = ""

    @property
    def key(self) -> tuple[str, MeasuredWorkload, str, str]:
        return self.family, self.workload, self.pattern, self.checkpoint

    @property
    def model(self) -> str:
        return f"{self.family} ({self.checkpoint})" if self.checkpoint else self.family

    @property
    def is_superseded(self) -> bool:
        return all(series.labels.superseded for series in self.series)

    @property
    def kind(self) -> WorkloadKind:
        return self.series[0].kind

    @property
    def description(self) -> dict[str, str]:
        return {"model": self.model, **dict(self.workload.definition), "load shape": self.pattern}

    @cached_property
    def loads(self) -> list[Load]:
        return sorted({load for each in self.series for load in each.points}, key=lambda load: load.order)

    def name_load(self, load: Load) -> str:
        ambiguous = any(other.value == load.value and other != load for other in self.loads)
        return f"{load}, {load.prompts} prompts" if ambiguous else str(load)


def _by_start(logs: dict[Run, float]) -> Samples:
    by_start: dict[str, list[float]] = defaultdict(list)
    for run, log in logs.items():
        by_start[run.sample].append(log)
    return {start: math.fsum(each) / len(each) for start, each in by_start.items()}


def _geometric_mean(samples: Samples) -> float | None:
    """Rounded, so that the mean of equal values is that value."""
    return float(f"{math.exp(mean(samples)):.13g}") if samples else None


def _a_few(values: list[str]) -> str:
    shown = " or ".join(values[:3])
    return f"{shown}…" if len(values) > 3 else shown


def natural_order(*words: str) -> list[list[tuple[int, str]]]:
    """A key for natural sorting, which puts host2 before host10, and 0.9 before 0.31."""
    key = []
    for word in words:
        parts = re.split("([0-9]+)", word)
        key.append([(len(part) if part.isdigit() else 0, part) for part in parts])
    return key
