"""Runs gathered into points (repeats), series (one server over the loads) and groups (series that did like work)."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vllm_fleet.compare.intervals import Samples, mean
from vllm_fleet.compare.like_work import WORK_TOLERANCE, differing, resolve_workloads
from vllm_fleet.compare.variants import DEFAULT_VARIANT, Labels, label_runs
from vllm_fleet.contract.metrics import (
    COMPLETED,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Metric,
)
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.results.measurement import Load, MeasuredWorkload, Run

_TOKEN_TOTALS = (INPUT_TOKENS, OUTPUT_TOKENS)
_FAILED_RUN_LENGTH_TOLERANCE = 0.25


@dataclass(eq=False)
class Point:
    """The repeats of one server at one load."""

    load: Load
    runs: list[Run] = field(default_factory=list)
    _samples: dict[Metric, Samples] = field(default_factory=dict)
    _means: dict[Metric, float | None] = field(default_factory=dict)

    def samples(self, metric: Metric) -> Samples:
        """Logs by server start: runs that shared a start are averaged into one sample."""
        if metric not in self._samples:
            logs: dict[str, list[float]] = defaultdict(list)
            for run in self.runs:
                if value := run.metrics.get(metric):
                    logs[run.sample].append(math.log(value))
            self._samples[metric] = {start: math.fsum(each) / len(each) for start, each in logs.items()}
        return self._samples[metric]

    def mean(self, metric: Metric) -> float | None:
        """Geometric, so that the ratio of two means is the ratio that a comparison gives."""
        if metric not in self._means:
            samples = self.samples(metric)
            # Rounded, so that the mean of equal values is that value.
            self._means[metric] = float(f"{math.exp(mean(samples)):.13g}") if samples else None
        return self._means[metric]

    def per_request(self, total: Metric) -> float | None:
        tokens = self.mean(total)
        completed = self.mean(COMPLETED)
        return tokens / completed if tokens and completed else None

    def spread(self, metric: Metric) -> float | None:
        """The highest repeat over the lowest, less one."""
        logs = self.samples(metric).values()
        return math.exp(max(logs) - min(logs)) - 1 if len(logs) > 1 else None

    def work_ratio(self, baseline: "Point", total: Metric) -> float | None:
        ours = self.per_request(total)
        theirs = baseline.per_request(total)
        return ours / theirs if ours and theirs else None

    def did_like_work(self, other: "Point") -> bool:
        ratios = (self.work_ratio(other, total) or 1 for total in _TOKEN_TOTALS)
        return all(max(each, 1 / each) <= 1 + WORK_TOLERANCE for each in ratios)

    @property
    def repeats(self) -> int:
        return len({run.sample for run in self.runs})

    @property
    def suspect(self) -> bool:
        return any(run.status == "suspect" for run in self.runs)


@dataclass(eq=False)
class Series:
    """One server under one workload, over the loads."""

    labels: Labels
    points: dict[Load, Point] = field(default_factory=dict)  # From the lowest load up.
    failed: dict[Load, list[Run]] = field(default_factory=dict)  # Runs that lost requests or broke off.
    name: str = ""  # What sets it apart within its group.

    @property
    def runs(self) -> list[Run]:
        return [run for point in self.points.values() for run in point.runs]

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
        """The checkpoint's precision and the compute type."""
        return " as ".join(part for part in (self.labels.precision, self.example.dtype) if part)

    @cached_property
    def mixed_facts(self) -> dict[str, list[str]]:
        """Those on which its own runs disagree, such as a kernel that was upgraded between repeats."""
        distinct = {id(run.facts): run.facts for run in self.runs}.values()
        return {key: sorted({facts.get(key, "not recorded") for facts in distinct}) for key in differing(distinct)}

    @cached_property
    def facts(self) -> dict[str, str]:
        mixed = {key: _a_few(values) for key, values in self.mixed_facts.items()}
        host = self.example.host
        known = {"model id": self.example.model, "CPU": host.cpu, "physical cores": host.physical_cores}
        return {key: str(value) for key, value in known.items() if value} | {**self.example.facts} | mixed


@dataclass(eq=False)
class Group:
    """The series that can be compared: one family of models, one workload and one pattern of load."""

    family: str
    workload: MeasuredWorkload
    pattern: str
    series: list[Series] = field(default_factory=list)
    title: str = ""

    @property
    def key(self) -> tuple[str, MeasuredWorkload, str]:
        return self.family, self.workload, self.pattern

    @property
    def kind(self) -> WorkloadKind:
        return self.series[0].kind

    @property
    def description(self) -> dict[str, str]:
        return {"model": self.family, **dict(self.workload.definition), "load shape": self.pattern}

    @cached_property
    def loads(self) -> list[Load]:
        return sorted({load for each in self.series for load in each.points}, key=lambda load: load.order)

    def name_load(self, load: Load) -> str:
        ambiguous = any(other.value == load.value and other != load for other in self.loads)
        return f"{load}, {load.prompts} prompts" if ambiguous else str(load)


def _a_few(values: list[str]) -> str:
    shown = " or ".join(values[:3])
    return f"{shown}…" if len(values) > 3 else shown


def natural_order(*words: str) -> list[list[tuple[int, str]]]:
    """Sorts host2 before host10, and 0.9 before 0.31."""
    return [[(len(part) * part.isdigit(), part) for part in re.split("([0-9]+)", word)] for word in words]


def group_runs(
    runs: Sequence[Run], workloads: Mapping[Run, MeasuredWorkload] | None = None, split_by_metadata: bool = True
) -> list[Group]:
    """Invalid runs enter no point."""
    served = [run for run in runs if run.is_comparable]
    if workloads is None:
        workloads = resolve_workloads([run for run in served if run.is_sound])
    labels = label_runs(served, workloads, split_by_metadata)
    groups: dict[tuple[str, MeasuredWorkload, str], Group] = {}
    found: dict[tuple[Group, Labels], Series] = {}
    for run in sorted((run for run in served if run.is_sound), key=lambda run: run.load.order):
        key = (run.family or "unknown model", workloads[run], run.load.pattern)
        group = groups.get(key) or groups.setdefault(key, Group(*key))
        if not (series := found.get((group, labels[run]))):
            series = found[group, labels[run]] = Series(labels[run])
            group.series.append(series)
        (series.points.get(run.load) or series.points.setdefault(run.load, Point(run.load))).runs.append(run)
    _attach_failed_runs(served, labels, found)
    for group in groups.values():
        group.series.sort(key=lambda series: natural_order(*map(str, series.labels)))
        _name_series(group)
    return _with_titles(groups.values())


def _attach_failed_runs(
    runs: Sequence[Run], labels: Mapping[Run, Labels], found: Mapping[tuple[Group, Labels], Series]
) -> None:
    declared: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for (group, _), series in found.items():
        declared[series.labels, series.example.workload, group.pattern].append(series)
    for run in runs:
        if run.is_sound or run.retried or not (run.lost_requests or run.broke_off):
            continue
        for series in declared[labels[run], run.workload, run.load.pattern]:
            # The token counts of a failed run are those of its survivors, so they only roughly give its workload.
            ours, theirs = (each.per_request(INPUT_TOKENS) for each in (run, series.example))
            if not (run.imported and ours and theirs and abs(ours / theirs - 1) > _FAILED_RUN_LENGTH_TOLERANCE):
                series.failed.setdefault(run.load, []).append(run)


def _name_series(group: Group) -> None:
    def varies(label: str) -> bool:
        return len({getattr(series.labels, label) for series in group.series}) > 1

    shown = [label for label in ("host", "model", "precision", "build", "variant") if varies(label)] or ["host"]
    checkpoints = {(series.labels.model, series.labels.precision) for series in group.series}
    if (
        "precision" in shown
        and "model" in shown
        and len({precision for _, precision in checkpoints}) == len(checkpoints)
    ):
        shown.remove("model")
    for series in group.series:
        parts = (getattr(series.labels, label) for label in shown)
        series.name = " / ".join(part for part in parts if part) or DEFAULT_VARIANT


def _with_titles(groups: Iterable[Group]) -> list[Group]:
    by_title: dict[str, list[Group]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: natural_order(*group.description.values())):
        parts = dict(group.workload.definition)
        lengths = " ".join(f"{parts[key]} {way}" for way in ("in", "out") if (key := f"{way}put_tokens") in parts)
        shape = "" if group.pattern == "concurrency" else group.pattern
        words = (group.family, group.workload.name or lengths, shape)
        by_title[", ".join(word for word in words if word)].append(group)
    for title, same in by_title.items():
        for number, group in enumerate(same, 1):
            group.title = f"{title} ({number})" if len(same) > 1 else title
    return [group for same in by_title.values() for group in same]
