"""A server's quality and its score, in words."""

from collections.abc import Iterator

from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.states import Quality, is_lossy
from vllm_fleet.compare.quality.task_scores import TaskScore, reply_changes
from vllm_fleet.compare.ranking.quality_bars import QualityBars
from vllm_fleet.report.page import Line
from vllm_fleet.report.text.formatting import plural
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.variables import DEFAULT

NO_QUALITY = "Quality was not measured: a faster precision may give worse answers."


def checked_name(check: Run) -> str:
    names = [name for name in (check.model_name, check.variant, check.build) if name and name != DEFAULT]
    return f"{'-'.join(names)} on {check.host.name}"


def score_words(score: TaskScore) -> str:
    return f"{score.right.value:.1%} ({score.right.low:.0%} to {score.right.high:.0%})"


def greedy_words(score: TaskScore) -> Iterator[str]:
    """Yields a sentence if a temperature of 0 would make a difference that is worth the reader's while."""
    if score.greedy is not None and score.greedy - score.right.value > -limits.SCORE.bound:
        yield f"It gets {score.greedy:.1%} right if your requests set the temperature to 0, so that no word is random."


def gap_words(gap: QualityGap) -> str:
    """The one or two figures that say most to a reader."""
    if limits.PERPLEXITY in gap.figures:
        change, agreement = gap.figures[limits.PERPLEXITY].value, gap.figures[limits.AGREEMENT].value
        return f"perplexity {change:+.1%}, and the likeliest token agrees {agreement:.1%} of the time"
    if limits.SCORE_SHIFT in gap.figures:
        return f"scores move by {gap.figures[limits.SCORE_SHIFT].value:.1%} of their range"
    return f"cosine similarity at least {gap.least_cosine:.4f}"


def answer_lines(series: Series, group: Group, bars: QualityBars) -> Iterator[Line]:
    """What the first screen says of how well the leading server answers."""
    quality = bars.quality(series)
    if score := bars.score(series):
        words = " ".join([f"{score_words(score)} of {plural(score.rows, 'row')} of yours.", *greedy_words(score)])
        if score.cut_off:
            words += f" {score.cut_off} counted as wrong because they were still running on at the longest length."
        if quality.reference and quality.check:
            changes = reply_changes(quality.reference.scores, quality.check.scores, group.workload.name)
            words += f" Against {checked_name(quality.reference)}, {changes}." if changes.pairs else ""
        yield "Right replies", words
    if state := _state_words(quality, series, group):
        yield "Quality", state


def _state_words(quality: Quality, series: Series, group: Group) -> str | None:
    if quality.state == "passed" and quality.reference and quality.gap:
        return f"it passes the check against {checked_name(quality.reference)}: {gap_words(quality.gap)}."
    if quality.state == "undecided":
        return f"the check is undecided: {quality.why}."
    if quality.state == "reference":
        return "it is the reference for the other servers." if len(group.series) > 1 else None
    if len({each.precision for each in group.series}) > 1 and not quality.check:
        return "the precisions differ, and quality was not checked."
    if quality.check or (is_lossy(series.example) and not series.example.imported):
        return f"not compared, as {quality.why}."
    return None
