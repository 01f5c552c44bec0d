"""Whether a server meets an SLO at one load point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.compare.groups.series import Point, Series
from vllm_fleet.compare.request_times import Milliseconds, milliseconds, pooled, statistic
from vllm_fleet.compare.steady_state import MEASURED, is_mostly_volley, reply_times, steady_window
from vllm_fleet.contract.metrics import COMPLETED, DURATION, E2EL, Latency
from vllm_fleet.results.measurement import Load, Run
from vllm_fleet.study.slo import Objective, Slo

_BACKLOG_TOLERANCE = 0.1


@dataclass(frozen=True)
class Attainment:
    """How a server did against the SLO at one load point. report.json has these fields, under these names."""

    load: Load
    meets: bool | None  # None if the results cannot tell.
    observed_ms: tuple[float | None, ...]  # One an objective. Infinite if failed requests reach that percentile.
    from_requests: bool  # Otherwise each figure is a mean of the runs' own percentiles.
    requests: int
    too_few: bool  # Whether the requests are too few for the highest percentile.
    too_short: bool  # Whether it met the SLO only in arrivals that ended before a queue could show.
    good_share: float | None
    goodput: float | None
    notes: tuple[str, ...]
    repeats_missing: int  # The repeats that miss the SLO by themselves, though together they meet it.


def requests_needed(percentile: float) -> int:
    """How many requests without a miss show, with 95% confidence, that a percentile is within its limit.

    This is Wilks's one-sided tolerance bound.
    """
    return math.ceil(math.log(0.05) / math.log(percentile / 100))


def run_goodput(run: Run, slo: Slo) -> float | None:
    """Requests a second that met every limit. A failed request is a miss."""
    if not run.requests or not run.metrics.get(DURATION):
        return None
    return int(_good_requests(_judged(run), slo).sum()) / _judged_seconds(run)


def attainment_at(series: Series, load: Load, slo: Slo) -> Attainment:
    """Checks the SLO on the steady windows of all repeats at a load together, and on all of an overloaded run."""
    point = series.points.get(load)
    failed = series.overloaded.get(load, [])
    copies_once = {(run.sample, run.key, run.attempt): run for run in (point.runs if point else []) + failed}
    runs = [run for run in copies_once.values() if run.metrics]
    sent = _distinct_requests(runs)
    lost = sum(run.lost_requests for run in failed)
    notes = [f"{lost} failed requests count as misses"] if lost else []
    share = goodput = None
    detailed = bool(runs) and all(run.requests for run in runs)
    if detailed:
        times = pooled([_judged(run) for run in runs])
        observed = [statistic(times[each.latency], each.percentile) for each in slo.objectives]
        verdicts = [_allows(each, value) for each, value in zip(slo.objectives, observed, strict=True)]
        good = int(_good_requests(times, slo).sum())
        seconds = sum(map(_judged_seconds, runs))
        share = good / len(times[E2EL])
        goodput = good / seconds if seconds else None
    else:
        observed = [_mean_of_summaries(point, each.latency, each.percentile) for each in slo.objectives]
        verdicts = [False] if failed else [_summaries_meet(point, each) for each in slo.objectives]
        if runs:
            notes.append("no per-request data (--save-detailed), so figures are means of each run's own")
    broken = [run for run in failed if run.broke_off]
    if broken:
        verdicts.append(False)
        notes.append(f"a run broke off ({broken[0].reasons[0].rstrip('.')})")
    if any(map(_fell_behind, runs)):
        verdicts.append(False)
        notes.append("the server fell behind the arrivals, so a longer run would only queue more")
    highest = slo.highest_percentile
    too_few = 0 < sent < requests_needed(highest)
    if too_few:
        notes.append(f"too few requests for p{highest:g}: {sent}, where it takes {requests_needed(highest)}")
    meets = _all_met(verdicts)
    too_short = bool(meets) and any((reply_times(run) or MEASURED) < MEASURED for run in runs)
    if too_short:
        notes.append(f"its arrivals lasted under {MEASURED} reply times, which is too short for a queue to show")
    if is_mostly_volley(load):
        notes.append("too few prompts for a steady window, so the opening volley counts")
    missing = len({run.sample for run in runs if _misses(run, slo)}) if meets else 0
    if missing and point:
        notes.append(f"{missing} of {point.repeats} repeats miss the SLO by themselves")
    return Attainment(
        load=load,
        meets=meets,
        observed_ms=tuple(observed),
        from_requests=detailed,
        requests=sent,
        too_few=too_few,
        too_short=too_short,
        good_share=share,
        goodput=goodput,
        notes=tuple(notes),
        repeats_missing=missing,
    )


def _misses(run: Run, slo: Slo) -> bool:
    if not run.requests:
        return any(_summaries_meet(Point(run.load, [run]), each) is False for each in slo.objectives)
    times = _judged(run)
    return any(_allows(each, statistic(times[each.latency], each.percentile)) is False for each in slo.objectives)


def _all_met(verdicts: list[bool | None]) -> bool | None:
    """False if any objective is missed, or else None if any is unknown."""
    if False in verdicts:
        return False
    return None if None in verdicts else True


def _fell_behind(run: Run) -> bool:
    """Whether the server fell behind the arrivals. A short run can end before its queue breaks any limit."""
    if run.load.shape != "rate" or not (run.requests and run.load.value):
        return False
    latencies = run.requests.latencies
    arrivals_end = len(latencies) / run.load.value
    usual_latency = max(latencies[: max(1, len(latencies) // 4)])
    return run.metrics.get(DURATION, 0) - usual_latency > arrivals_end * (1 + _BACKLOG_TOLERANCE)


def _allows(objective: Objective, value: float | None) -> bool | None:
    return None if value is None else objective.allows(value)


def _mean_of_summaries(point: Point | None, latency: Latency, percentile: float | None) -> float | None:
    """The arithmetic mean of the runs' own figures, or None if any lacks it. A geometric one plays down a bad run."""
    if not point:
        return None
    metric = latency.mean if percentile is None else latency.percentile(percentile)
    synonym = latency.median if percentile == 50 else metric
    values = [run.metrics.get(metric) or run.metrics.get(synonym) or 0 for run in point.runs]
    return sum(values) / len(values) if all(values) else None


def _summaries_meet(point: Point | None, objective: Objective) -> bool | None:
    """Whether the runs' own figures meet an objective, or None if they cannot tell.

    Without the percentile itself, a higher one within the limit or a lower one beyond it still decides.
    """
    exact = _mean_of_summaries(point, objective.latency, objective.percentile)
    if exact is not None or objective.percentile is None:
        return _allows(objective, exact)
    for percentile in (50, 75, 90, 95, 99, 99.9):
        verdict = _allows(objective, _mean_of_summaries(point, objective.latency, percentile))
        if verdict == (percentile > objective.percentile):
            return verdict
    return None


def _judged(run: Run) -> Milliseconds:
    """The times of the requests in the run's steady window, or of all if it has none."""
    assert run.requests
    window = steady_window(run)
    return window.times if window else milliseconds(run.requests)


def _judged_seconds(run: Run) -> float:
    window = steady_window(run)
    return len(window) / window.request_rate if window else run.metrics.get(DURATION, 0)


def _distinct_requests(runs: Sequence[Run]) -> int:
    """Repeats of the same traffic tell of the server's noise, and no more of the traffic's tail than one does."""
    by_traffic = {}
    for run in runs:
        window = steady_window(run)
        by_traffic[run.seed or run] = len(window) if window else run.metrics.get(COMPLETED, 0) + run.lost_requests
    return int(sum(by_traffic.values()))


def _good_requests(times: Milliseconds, slo: Slo) -> NDArray[np.bool_]:
    """Which requests met every limit. Of two limits on one metric, as for p50 and p99, the looser counts."""
    good = np.ones(len(times[E2EL]), dtype=bool)
    loosest = {each.latency: each for each in sorted(slo.objectives, key=lambda each: each.limit_ms)}
    for latency, each in loosest.items():
        too_slow = times[latency] > each.limit_ms if each.inclusive else times[latency] >= each.limit_ms
        good &= ~too_slow
    return good
