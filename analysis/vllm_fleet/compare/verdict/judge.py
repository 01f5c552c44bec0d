"""The one verdict of `compare`, `check-upgrade` and the report: pass, regressed, inconclusive or not_comparable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from vllm_fleet.compare.confidence_intervals import holm_bonferroni
from vllm_fleet.compare.groups.label_repeats import PER_RUN_KEY
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Point
from vllm_fleet.compare.verdict.alpha_spending import alpha_for
from vllm_fleet.compare.verdict.disqualifiers import Objection, objections
from vllm_fleet.compare.verdict.explanations import advise, drift_warnings, how_paired, scope_of_a_pass, times_apart
from vllm_fleet.compare.verdict.metric_checks import (
    TAIL_SEEN,
    MetricCheck,
    Thresholds,
    checks_of,
    judged_metrics,
    tail_checks,
)
from vllm_fleet.compare.verdict.pair_servers import SIDE_NAMES, Coverage, pair_sides
from vllm_fleet.compare.verdict.sides import Side
from vllm_fleet.contract.metrics import INPUT_TOKENS, OUTPUT_TOKENS
from vllm_fleet.results.measurement import Load

Verdict = Literal["pass", "regressed", "inconclusive", "not_comparable"]
_MAX_CHANGES = 12
_LOST_TOLERANCE = (
    "the check's own tolerance is unknown, because it did not end or its report.json is lost. "
    "Run `vllm-fleet check-upgrade` again, or `vllm-fleet compare` with that --tolerance"
)


@dataclass
class Judgement:
    """A verdict, with its reasons and the checks behind it."""

    verdict: Verdict
    reasons: list[str]
    thresholds: Thresholds
    checks: list[MetricCheck] = field(default_factory=list)
    tails: list[MetricCheck] = field(default_factory=list)
    not_judged: list[str] = field(default_factory=list)
    repeats_needed: int | None = None
    repeats_may_decide: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def words(self) -> str:
        return self.verdict.replace("_", " ")


def compare_sides(baseline: Side, candidate: Side, thresholds: Thresholds) -> Judgement:
    """The verdict on two sides, with notes on what differs between them and on the runs that were left out."""
    coverage = pair_sides(baseline, candidate)
    outcome = judge(coverage, thresholds)
    for pair in coverage.pairs:
        outcome.notes += _pair_notes(pair)
    outcome.notes += dict.fromkeys(coverage.notes)
    for name, side in zip(SIDE_NAMES, (baseline, candidate), strict=True):
        unknown = sum(run.imported and not run.is_comparable for run in side.runs)
        if unknown:
            outcome.reasons.append(
                f"{unknown} of the {name}'s files do not say what they measured, and are no part of it"
            )
        for run in side.runs:
            if run.status != "valid":
                treatment = "excluded" if not run.is_sound else "suspect"
                outcome.notes.append(f"{name}: {treatment}: {run.source}: {'; '.join(run.reasons)}")
        outcome.notes += [f"{name}: {remark}" for remark in side.remarks]
    return outcome


def judge(coverage: Coverage, thresholds: Thresholds) -> Judgement:
    """The verdict on paired servers. A pass or a regression must hold both with the suspect runs and without them."""
    thresholds = replace(thresholds, alpha=min(thresholds.alpha, alpha_for(coverage.pairs)))
    if refusals := [each.reason for each in coverage.unjudged if each.is_regression]:
        return replace(_apply_rules(coverage.pairs, [], thresholds), verdict="regressed", reasons=refusals)
    unjudged = [each.reason for each in coverage.unjudged]
    if thresholds.tolerance_is_lost:
        unjudged.append(_LOST_TOLERANCE)
    if thresholds.is_interim_look:  # A side was changed, and the other side's runs are those of an earlier check.
        afresh = "the sides were not measured in turns. Start afresh, under another fleet_study"
        unjudged += [f"{pair.name}: {afresh}" for pair in coverage.pairs if times_apart(pair)]
    outcome = _apply_rules(coverage.pairs, unjudged, thresholds)
    if outcome.verdict in ("pass", "regressed") and not _holds_without_suspects(outcome, coverage):
        reason = (
            f"the verdict would be {outcome.verdict}, but not without the suspect runs: "
            "measure those again, by adding `--redo suspect` to the command that made them"
        )
        outcome = replace(outcome, verdict="inconclusive", reasons=[reason, *outcome.reasons], repeats_may_decide=True)
    if outcome.checks:
        outcome.reasons += drift_warnings(coverage.pairs) + how_paired(coverage.pairs)
    if outcome.checks and thresholds.is_interim_look:
        confidence = f"{1 - 2 * thresholds.alpha:.1%}"
        outcome.reasons.append(f"this is one of several planned looks, so it was judged by {confidence} intervals")
    return outcome


def _holds_without_suspects(outcome: Judgement, coverage: Coverage) -> bool:
    if not any(pair.suspect(load) for pair in coverage.pairs for load in pair.loads):
        return True
    pairs = []
    gaps = []
    for pair in coverage.pairs:
        sound = Pair(pair.group, pair.baseline.without_suspects(), pair.candidate.without_suspects())
        if sound.loads:
            pairs.append(sound)
        if sound.loads != pair.loads:
            gaps.append(pair.name)
    if outcome.verdict == "regressed" and any(each.proven for each in _objections(coverage.pairs, outcome.thresholds)):
        return True  # A busy host explains no crash and no wrong answer.
    return _apply_rules(pairs, gaps, outcome.thresholds).verdict == outcome.verdict


def _objections(pairs: Sequence[Pair], thresholds: Thresholds) -> list[Objection]:
    found = []
    for pair in pairs:
        found += objections(pair, thresholds.alpha / len(pairs))  # Bonferroni's correction.
    return found


def _apply_rules(pairs: Sequence[Pair], unjudged: Sequence[str], thresholds: Thresholds) -> Judgement:
    """The verdict by the first rule that applies, as docs/internals/method.md lists them."""
    unlike_work = []
    gaps = list(unjudged)
    checks = []
    tails = []
    for pair in pairs:
        unlike_work += [_describe_work(pair, load) for load in pair.unlike_loads]
        tails += tail_checks(pair, thresholds)
        for metric in judged_metrics(pair):
            found = checks_of(pair, metric, thresholds)
            checks += found
            if sum(check.load is not None for check in found) < len(pair.like_loads):
                gaps.append(f"{pair.name}: {metric.label} is missing from the results")

    proven = []
    obstacles = list(unlike_work)
    for objection in _objections(pairs, thresholds):
        if objection.proven:
            proven.append(objection.reason)
        else:
            obstacles.append(objection.reason)
    obstacles += [f"not judged: {gap}" for gap in gaps]
    for check in _mark_regressions(checks, thresholds):
        proven.append(f"{check}, beyond the {thresholds.tolerance:g}% tolerance")
    for check in _mark_regressions(tails, thresholds):
        proven.append(f"{check}, a far worse tail")
    outcome = Judgement("inconclusive", obstacles, thresholds, checks, tails, not_judged=unlike_work + gaps)

    if proven:
        return replace(outcome, verdict="regressed", reasons=proven + obstacles)
    if unlike_work or not checks:
        reasons = obstacles or ["the sides have only runs that their study no longer asks for"]
        return replace(outcome, verdict="not_comparable", reasons=reasons)
    long_tails = [
        f"{check}, and {check.ratio_of_means:.1f}x in the plain mean of the repeats, which may be a far worse tail"
        for check in tails
        if check.ratio_of_means > 1 + TAIL_SEEN / 100
    ]
    unsettled = [check for check in checks if not check.passes]
    if unsettled:
        advice, repeats = advise(unsettled, checks, thresholds)
        reasons = obstacles + advice + long_tails
        return replace(outcome, reasons=reasons, repeats_needed=repeats, repeats_may_decide=True)
    if obstacles or long_tails:
        return replace(outcome, reasons=obstacles + long_tails, repeats_may_decide=bool(long_tails))
    return replace(outcome, verdict="pass", reasons=list(scope_of_a_pass(checks, tails, thresholds)))


def _mark_regressions(checks: Sequence[MetricCheck], thresholds: Thresholds) -> list[MetricCheck]:
    """Marks and returns the checks whose loss is significantly beyond the tolerance, those over all loads first."""
    tested = [check for check in checks if check.ratio.error is not None and check.stands_alone]
    p_values = [check.ratio.p_value(check.excess) for check in tested]
    for index in holm_bonferroni(p_values, thresholds.alpha):
        tested[index].regressed = True
    regressed = [check for check in tested if check.regressed]
    return sorted(regressed, key=lambda check: check.load is not None)


def _describe_work(pair: Pair, load: Load) -> str:
    def tokens(point: Point) -> str:
        return f"{point.per_request(INPUT_TOKENS) or 0:.1f} in and {point.per_request(OUTPUT_TOKENS) or 0:.1f} out"

    old = tokens(pair.baseline.points[load])
    new = tokens(pair.candidate.points[load])
    return f"{pair.name}, {load}: the sides did different work, {old} against {new} tokens a request"


def _pair_notes(pair: Pair) -> Iterator[str]:
    if pair.changes:
        more = f"; and {len(pair.changes) - _MAX_CHANGES} more" if len(pair.changes) > _MAX_CHANGES else ""
        yield f"{pair.name}: what differs: {'; '.join(pair.changes[:_MAX_CHANGES])}{more}"
    if pair.quality and pair.quality.verdict == "pass":
        yield f"{pair.name}: the candidate passes the quality check"
    elif pair.changes_precision and not pair.quality:
        yield f"{pair.name}: the precisions differ, and quality was not measured"
    if pair.quality and pair.quality.changes.pairs:
        yield f"{pair.name}: {pair.quality.changes}"
    for name, series in zip(SIDE_NAMES, pair.sides, strict=True):
        mixed = [key for key in series.mixed_facts if not PER_RUN_KEY.search(key)]
        if mixed:
            yield f"{pair.name}: the {name}'s runs differ among themselves in {', '.join(mixed[:_MAX_CHANGES])}"
        if any(run.is_from_sweep for run in series.runs):
            yield (
                f"{pair.name}: the {name} is from a sweep, whose repeats share one server process, "
                "so its intervals leave out the variation between starts"
            )
