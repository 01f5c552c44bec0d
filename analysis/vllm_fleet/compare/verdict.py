"""The verdict on paired series: pass, regressed, inconclusive or not_comparable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from vllm_fleet.compare.intervals import ALPHA, MAX_REPEATS, Ratio, holm
from vllm_fleet.compare.pairs import Pair
from vllm_fleet.contract.metrics import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Better,
    Metric,
)
from vllm_fleet.results.measurement import Load

Verdict = Literal["pass", "regressed", "inconclusive", "not_comparable"]
DEFAULT_TOLERANCE = 5.0
_FIRST_REPEATS = 5


@dataclass
class Check:
    """One metric at one load point or, if `load` is None, over all of a pair's."""

    pair: Pair
    metric: Metric
    load: Load | None
    ratio: Ratio
    tolerance: float
    regressed: bool = False

    @property
    def excess(self) -> float:
        """How far beyond the tolerance the loss is, in logs. Negative is within it."""
        if self.metric.better is Better.HIGHER:
            return math.log(1 - self.tolerance / 100) - self.ratio.log
        return self.ratio.log - math.log(1 + self.tolerance / 100)

    @property
    def clear(self) -> bool:
        """Together the points must exclude a loss beyond the tolerance; alone, each must not show one."""
        if self.load is None:
            return self.ratio.p_value(-self.excess) < ALPHA
        return self.ratio.error is not None and self.excess <= 0

    @property
    def slower(self) -> bool:
        worse = self.ratio.log < 0 if self.metric.better is Better.HIGHER else self.ratio.log > 0
        return worse and self.ratio.interval is not None and not self.ratio.tied

    @property
    def where(self) -> str:
        return self.pair.group.name_load(self.load) if self.load else "all load points"

    def __str__(self) -> str:
        interval = (
            "95% interval {:.3f} to {:.3f}".format(*self.ratio.interval) if self.ratio.interval else "no interval"
        )
        return f"{name_pair(self.pair)}, {self.where}: {self.metric.label} is {self.ratio.value:.3f}x ({interval})"


@dataclass
class Judgement:
    """A verdict, with its reasons and the checks behind it."""

    verdict: Verdict
    reasons: list[str]
    checks: list[Check] = field(default_factory=list)
    repeats_needed: int | None = None
    notes: list[str] = field(default_factory=list)


def name_pair(pair: Pair) -> str:
    return pair.group.title if len(pair.group.series) == 1 else f"{pair.group.title}, {pair.baseline.name}"


def judge(pairs: Sequence[Pair], tolerance: float = DEFAULT_TOLERANCE, gaps: Sequence[str] = ()) -> Judgement:
    """`gaps` are parts of the question that the pairs leave unanswered. Any gap prevents a pass."""
    unlike = [_describe_work(pair, load) for pair in pairs for load in pair.unlike_loads]
    checks: list[Check] = []
    gaps = list(gaps)
    for pair in pairs:
        checks += _checks(pair, tolerance, gaps)
    claims = [check for check in checks if check.ratio.error is not None and (check.load or len(check.pair.loads) > 1)]
    for index in holm([check.ratio.p_value(check.excess) for check in claims]):
        claims[index].regressed = True

    if regressed := [check for check in claims if check.regressed]:
        regressed.sort(key=lambda check: check.load is not None)
        beyond = [f"{check}, beyond the {tolerance:g}% tolerance" for check in regressed]
        return Judgement("regressed", beyond + unlike + gaps, checks)
    if unlike or not checks:
        return Judgement("not_comparable", unlike + gaps, checks)
    if doubtful := [check for check in checks if not check.clear]:
        return _inconclusive(doubtful, checks, len(claims), gaps)
    if gaps:
        return Judgement("inconclusive", gaps, checks)
    tolerable = [f"{check}: a real slowdown, but tolerable" for check in checks if check.slower and not check.load]
    return Judgement("pass", [f"the intervals exclude a loss beyond {tolerance:g}%", *tolerable], checks)


def _checks(pair: Pair, tolerance: float, gaps: list[str]) -> list[Check]:
    checks = []
    for metric in pair.group.kind.judged(pair.baseline.example.per_request(OUTPUT_TOKENS)):
        ratios = {load: pair.at(metric, load) for load in pair.loads if load not in pair.unlike_loads}
        known = {load: ratio for load, ratio in ratios.items() if ratio}
        if overall := pair.over(metric, list(known)):
            checks.append(Check(pair, metric, None, overall, tolerance))
        checks += [Check(pair, metric, load, ratio, tolerance) for load, ratio in known.items()]
        if len(known) < len(ratios):
            gaps.append(f"{name_pair(pair)}: {metric.label} is missing from the results, so it was not judged")
    return checks


def _describe_work(pair: Pair, load: Load) -> str:
    old, new = (
        f"{point.per_request(INPUT_TOKENS) or 0:.1f} in and {point.per_request(OUTPUT_TOKENS) or 0:.1f} out"
        for point in (pair.baseline.points[load], pair.candidate.points[load])
    )
    return f"{name_pair(pair)}, {load}: the sides did different work, {old} against {new} tokens a request"


def _inconclusive(doubtful: list[Check], checks: list[Check], claims: int, gaps: list[str]) -> Judgement:
    if single := [check for check in doubtful if check.ratio.error is None]:
        places = list(dict.fromkeys(f"{name_pair(check.pair)}, {check.where}" for check in single if check.load))
        reason = f"a side has only one independent run, so there is no interval: {'; '.join(places[:4])}"
        if len(places) > 4:
            reason += "; …"
        advice = f"measure {_FIRST_REPEATS} repeats a side, each on a fresh server"
        return Judgement("inconclusive", [reason, *gaps, advice], checks, _FIRST_REPEATS)

    # One proven loss settles it; without one in sight, every doubt must be cleared.
    if beyond := [check for check in doubtful if check.excess > 0]:
        options = [check.ratio.repeats_to_resolve(check.excess, ALPHA / claims) for check in beyond]
        needed = min((repeats for repeats in options if repeats), default=None)
    else:
        options = [check.ratio.repeats_to_resolve(-check.excess, ALPHA) for check in doubtful]
        needed = None if None in options else max(repeats for repeats in options if repeats)
    advice = (
        f"about {needed} repeats a side would settle it; measure them afresh rather than adding runs until it passes"
        if needed
        else f"more than {MAX_REPEATS} repeats a side would be needed: the change is too near the tolerance"
    )
    shown = [check for check in doubtful if check.load is None or len(check.pair.loads) > 1]
    reasons = [f"{check}, which may be beyond the {check.tolerance:g}% tolerance" for check in shown]
    return Judgement("inconclusive", [*reasons, *gaps, advice], checks, needed)
