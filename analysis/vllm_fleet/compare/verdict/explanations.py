"""The sentences that explain a verdict: what it does and does not show, and how many repeats would show more."""

import math
from collections.abc import Iterator, Sequence

from vllm_fleet.compare.confidence_intervals import FIRST_REPEATS, MAX_REPEATS
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.verdict.metric_checks import TAIL_SEEN, MetricCheck, Thresholds
from vllm_fleet.results.run_times import time_span

_IN_SLICES = "`vllm-fleet check-upgrade` needs far fewer, because its servers take short turns"
SHOWS_NOTHING = 0.5  # A bound on the loss that is beyond this is not worth stating.
_IN_TURNS = "To interleave them, use `vllm-fleet check-upgrade`, or one study with both in fleet_builds"
# A single load point need only stay within the tolerance, not prove that it is.
_POINT_ALPHA = 0.1


def least_certain(checks: Sequence[MetricCheck]) -> MetricCheck | None:
    """The check that leaves the largest loss possible, or None if any has no interval."""
    if not checks or any(check.worst_loss is None for check in checks):
        return None
    return max(checks, key=lambda check: check.worst_loss or 0)


def _noise(checks: Sequence[MetricCheck]) -> float | None:
    """The standard deviation from one run to the next, as a share, pooled over all metrics and load points."""
    variances = []
    for check in checks:
        if check.load and check.ratio.error is not None:
            variances.append(check.ratio.error**2 * check.ratio.repeats / 2)
    return math.sqrt(sum(variances) / len(variances)) if variances else None


def scope_of_a_pass(
    checks: Sequence[MetricCheck], tails: Sequence[MetricCheck], thresholds: Thresholds
) -> Iterator[str]:
    """Sentences that say which losses a pass excludes, and which it does not."""
    several = any(len(check.pair.loads) > 1 for check in checks)
    together = " over the load points together" if several else ""
    yield f"the intervals exclude a loss beyond {thresholds.tolerance:g}%{together}"
    for check in checks:
        if check.is_slower and not check.load:
            yield f"{check}: a real slowdown, but tolerable"
    point = least_certain([check for check in checks if check.load])
    if several and point and (point.worst_loss or 0) <= thresholds.tolerance / 100:
        yield "they exclude it at each single load point too"
    elif several and point and (point.worst_loss or 0) > SHOWS_NOTHING:
        yield f"at a single load point they show too little to exclude one ({point.metric.label} at {point.where})"
    elif several and point:
        yield (
            f"at a single load point they exclude only a loss beyond {_percent(point.worst_loss)} "
            f"({point.metric.label} at {point.where})"
        )
    latencies = sum(len(pair.group.kind.latencies) for pair in {check.pair for check in checks})
    if tails:
        worst = max(tails, key=lambda check: check.ratio_of_means)
        yield (
            f"tail latency is not shown to be equal, only to be under {1 + TAIL_SEEN / 100:g}x; "
            f"the worst mean is {worst.ratio_of_means:.2f}x ({worst.metric.label}, {worst.where})"
        )
    if sum(check.load is None for check in tails) < latencies:
        yield "tail latency was not judged where the results hold no p90, p95 or p99"


def advise(
    unsettled: Sequence[MetricCheck], checks: Sequence[MetricCheck], thresholds: Thresholds
) -> tuple[list[str], int | None]:
    """Sentences on why the `unsettled` checks neither passed nor regressed, and the repeats that would settle them."""
    single = [check for check in unsettled if check.ratio.error is None]
    if single:
        places = list(dict.fromkeys(f"{check.pair.name}, {check.where}" for check in single if check.load))
        more = "; …" if len(places) > 4 else ""
        why = f"a side has only one independent run, so no loss is ruled out: {'; '.join(places[:4])}{more}"
        return [why, f"measure {FIRST_REPEATS} repeats a side, each on a fresh server"], FIRST_REPEATS
    overall = least_certain([check for check in checks if check.load is None])
    sentences = []
    slower = [check for check in unsettled if check.is_slower and check.stands_alone]
    if slower:
        sentences += [f"{check}, a loss that may be beyond the {thresholds.tolerance:g}% tolerance" for check in slower]
        needed = _repeats_to_place(slower, sum(check.stands_alone for check in checks), thresholds)
        settles = "would settle it"
    else:
        sentences.append(f"no loss is proven, but the runs are too noisy to exclude one of {thresholds.tolerance:g}%")
        needed = _repeats_to_pass(unsettled, thresholds)
        settles = "would pass a candidate that is no slower"
    if overall and (overall.worst_loss or 0) > SHOWS_NOTHING:
        sentences.append("so few runs that vary so much show nothing yet: the candidate may be far slower, or faster")
    elif overall:
        sentences.append(
            f"repeats vary by {_percent(_noise(checks))} from one to the next, so they rule out only a loss beyond "
            f"{_percent(overall.worst_loss)} (in {overall.metric.label}, over the load points together)"
        )
    faster = "" if thresholds.is_interim_look else f"; {_IN_SLICES}"
    if needed:
        afresh = "" if thresholds.is_interim_look else ", measured afresh and not added until it passes,"
        sentences.append(f"about {needed} repeats a side{afresh} {settles}{faster}")
    else:
        sentences.append(f"it would take more than {MAX_REPEATS} repeats of such runs{faster}")
    return sentences, needed


def times_apart(pair: Pair) -> str | None:
    """The times at which the sides began, if one had ended before the other began."""
    old = time_span(pair.baseline.runs)
    new = time_span(pair.candidate.runs)
    if old and new and (old[1] < new[0] or new[1] < old[0]):
        return f"{old[0]:%Y-%m-%d %H:%M:%S} and {new[0]:%Y-%m-%d %H:%M:%S}"
    return None


def drift_warnings(pairs: Sequence[Pair]) -> list[str]:
    """A warning, unless the sides were measured at the same time. The intervals take a host's drift for a change."""
    drift = f"so a drift of the host could hide a loss or feign one. {_IN_TURNS}"
    for pair in pairs:
        if not pair.took_turns and (times := times_apart(pair)):
            return [f"the sides were measured at different times, from {times}, {drift}"]
    for pair in pairs:
        if not (time_span(pair.baseline.runs) and time_span(pair.candidate.runs)):
            return [f"the files do not show that the sides were measured at the same time, {drift}"]
    return []


def how_paired(pairs: Sequence[Pair]) -> list[str]:
    """A remark if slices were asked for, and the builds could not be up together."""
    for pair in pairs:
        if any(run.slice and not run.slice["together"] for run in pair.candidate.runs):
            return [
                f"{pair.name}: the builds could not be up together, so whole starts were paired in place of short "
                "turns, which needs more repeats on a noisy host. `vllm-fleet plan` with both in fleet_builds and "
                "`fleet_slices: auto` says why"
            ]
    return []


def _repeats_to_place(slower: Sequence[MetricCheck], test_count: int, thresholds: Thresholds) -> int | None:
    """The repeats that would prove any of these losses beyond the tolerance or, if none looks so, all within it."""
    beyond = [check for check in slower if check.excess > 0]
    if beyond:
        needed = [check.ratio.repeats_to_resolve(check.excess, thresholds.alpha / test_count) for check in beyond]
        return min(filter(None, needed), default=None)
    return _most([check.ratio.repeats_to_resolve(-check.excess, thresholds.alpha) for check in slower])


def _repeats_to_pass(unsettled: Sequence[MetricCheck], thresholds: Thresholds) -> int | None:
    """The repeats with which a candidate that is no slower would pass all of these checks."""
    needed = []
    for check in unsettled:
        alpha = _POINT_ALPHA if check.load else thresholds.alpha
        needed.append(check.ratio.repeats_to_resolve(check.margin, alpha))
    return _most(needed)


def _most(options: Sequence[int | None]) -> int | None:
    return None if None in options else max(filter(None, options))


def _percent(share: float | None) -> str:
    """A share as a percentage, rounded up because it is a bound."""
    percent = math.ceil((share or 0) * 1000) / 10
    return f"{percent:.1f}%" if percent < 10 else f"{math.ceil(percent)}%"
