"""Servers that took turns on one host. Their runs are pairs, from whose ratios the host's drift cancels out."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from vllm_fleet.compare.confidence_intervals import Ratio, Samples, paired_ratio, ratio
from vllm_fleet.compare.groups.series import Point, Series
from vllm_fleet.contract.metrics import Metric
from vllm_fleet.results.measurement import Load
from vllm_fleet.results.run_times import time_span

# One instance of a type differs from the next, and one day from the next, by about 5%, and no repeat shows that. Two
# that are equal then differ by more than this about once in forty times.
MARGIN = 0.17


def took_turns(one: Series, other: Series) -> bool:
    """Whether one study measured both on one host, and most of their like runs in the same launch."""
    ours, theirs = one.example, other.example
    if not ours.launch or (ours.study, ours.occasion, ours.host.name) != (
        theirs.study,
        theirs.occasion,
        theirs.host.name,
    ):
        return False
    launches = {(run.load, run.turn): run.launch for run in one.runs}
    together = [launches[run.load, run.turn] == run.launch for run in other.runs if (run.load, run.turn) in launches]
    return 2 * sum(together) > len(together)


def margin_between(one: Series, other: Series) -> float:
    """The share by which two servers may differ for their machines or their days alone."""
    if one.labels.host != other.labels.host:
        return MARGIN
    ours, theirs = time_span(one.runs), time_span(other.runs)
    overlap = ours and theirs and ours[0] <= theirs[1] and theirs[0] <= ours[1]
    return 0 if overlap or took_turns(one, other) else MARGIN


def turn_differences(baseline: Point, candidate: Point, metric: Metric) -> dict[str, list[float]]:
    """The log ratio at each turn that both took, by the baseline's start."""
    theirs = {run.turn: log for run, log in candidate.logs(metric).items()}
    differences = defaultdict(list)
    for run, log in baseline.logs(metric).items():
        if run.turn in theirs:
            differences[run.sample].append(theirs[run.turn] - log)
    return differences


def start_differences(baseline: Point, candidate: Point, metric: Metric) -> Samples:
    """The log ratio for each pair of starts. Slices are not samples: they share whatever their start got wrong."""
    return {start: fmean(turns) for start, turns in turn_differences(baseline, candidate, metric).items()}


def ratio_over(
    baseline: Series, candidate: Series, metric: Metric, loads: Sequence[Load], in_pairs: bool
) -> Ratio | None:
    """A metric's ratio over these loads together, or None if a side lacks it at any."""
    old = [baseline.points[load].samples(metric) for load in loads]
    new = [candidate.points[load].samples(metric) for load in loads]
    if not (loads and all(old) and all(new)):
        return None
    if in_pairs:
        differences = [start_differences(baseline.points[load], candidate.points[load], metric) for load in loads]
        if all(differences):
            return paired_ratio(differences)
    return ratio(old, new)
