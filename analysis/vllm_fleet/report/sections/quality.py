"""What the quality check found: the lines at the top of the report, each server's figures, and its recipe."""

from collections.abc import Iterator

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.limits import Limit
from vllm_fleet.compare.quality.states import Quality, State
from vllm_fleet.compare.ranking.quality_bars import score_under
from vllm_fleet.contract.checkpoints import MadeCheckpoint
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.page import Block, Cell, Heading, Line, Paragraph, Row, Table, WarningLine
from vllm_fleet.report.text.formatting import first_few, number, plural
from vllm_fleet.report.text.quality import NO_QUALITY, checked_name, gap_words, score_words
from vllm_fleet.results.find_files import CHANGED_REPLIES

_HEADINGS: dict[Limit, str] = {
    limits.KL: "KL",
    limits.PERPLEXITY: "Perplexity",
    limits.AGREEMENT: "Top token agrees",
    limits.DECODING: "Decoding",
    limits.LONG_CONTEXT: "Full context",
    limits.COSINE: "Mean cosine",
    limits.SCORE_SHIFT: "Scores move",
    limits.ORDER: "Order agrees",
}
_LEADS: dict[State, str] = {
    "failed": "Fails the quality check",
    "undecided": "Quality is undecided",
    "not compared": "Quality was not compared",
    "passed": "Passes the quality check",
}


def quality_lines(findings: Findings) -> Iterator[Line]:
    by_state = group_by(findings.qualities, lambda quality: quality.state)
    for state, lead in _LEADS.items():
        if found := by_state.get(state):
            words = f"{first_few(map(_with_why, found), separator='; ')}."
            yield WarningLine(lead, words) if state in ("failed", "undecided") else (lead, words)
    too_weak = []
    for each in findings.groups:
        if findings.model_choice and all(one.of_model is not each for one in findings.model_choice.candidates):
            barred = filter(findings.bars.is_below_the_score, each.servers.excluded)
            too_weak += [f"{each.group.title} on {series.name}" for series in barred]
    if too_weak:
        yield WarningLine("Below the least score under another workload", f"{first_few(too_weak, separator='; ')}.")
    faulty = []
    for check in (quality.check for quality in findings.qualities):
        if check and check.scores and check.scores.has_many_faults:
            faulty.append(f"{checked_name(check)}: {check.scores.describe_faults()}")
    if faulty:
        yield "Bad replies", f"{first_few(faulty, separator='; ')}."
    for group in (each.group for each in findings.groups):
        is_unchecked = any(not findings.bars.quality(series).check for series in group.series)
        if is_unchecked and len({series.precision for series in group.series}) > 1:
            yield "Precisions differ", NO_QUALITY
            break


def quality_section(findings: Findings) -> Iterator[Block]:
    made = {run.quantized["sha256"]: (run.model_name, run.quantized) for run in findings.results.runs if run.quantized}
    if not (findings.qualities or made):
        return
    yield Heading("Quality")
    if findings.qualities:
        used = [
            limit for limit in _HEADINGS if any(each.gap and limit in each.gap.figures for each in findings.qualities)
        ]
        bounds = "; ".join(f"{_HEADINGS[limit]} {limit.bound:{limit.style}}" for limit in used)
        words = "Each server is held against an unquantised one of its family."
        if bounds:
            words += f" It passes if every 95% interval is within its limit, and fails if one is beyond it ({bounds})."
        if any(each.gap and each.gap.changes.changed for each in findings.qualities):
            words += f" The replies that changed are in {CHANGED_REPLIES}, which only you can read."
        yield Paragraph(words)
        yield Table([_row(quality, findings) for quality in findings.qualities])
    for name, checkpoint in made.values():
        yield Paragraph(f"{name} {_recipe_words(checkpoint)}")


def _with_why(quality: Quality) -> str:
    assert quality.check
    against = f"against {checked_name(quality.reference)}, " if quality.reference else ""
    why = gap_words(quality.gap) if quality.gap and not quality.why else quality.why
    if quality.gap and len(reasons := quality.gap.reasons) > 1:
        why = f"{reasons[0]}, and {plural(len(reasons) - 1, 'more figure')} fail"
    return f"{checked_name(quality.check)} ({against}{why})"


def _row(quality: Quality, findings: Findings) -> Row:
    check = quality.check
    assert check and check.scores
    row: Row = {"Server": checked_name(check), "State": quality.state}
    if score := score_under(quality, None):
        row["Right replies"] = Cell(f"{score_words(score)} of {score.rows}", score.right.value)
    if gap := quality.gap:
        for limit, found in gap.figures.items():
            row[_HEADINGS[limit]] = Cell(limit.figure(found), found.value)
        row |= {"Tokens": number(gap.tokens), "Yours": number(gap.own_tokens or None)}
        row["Longest prompt"] = number(gap.context_tokens)
        row["Your requests"] = str(gap.changes) if gap.changes.pairs else None
    return row | {"Replies": check.scores.describe_faults(), "File": Cell(links=[findings.link(check, "scores")])}


def _recipe_words(checkpoint: MadeCheckpoint) -> str:
    recipe = checkpoint["recipe"]
    return (
        f"was made with {recipe['tool']}, calibrated on {recipe['tokens']:,} tokens, {recipe['own_tokens']:,} of them "
        f"from your requests. It has {plural(recipe['smoothed'], 'block')} smoothed, and {recipe['kept_share']:.0%} of "
        f"its layers' weights left in 16 bits. Its hash is {checkpoint['sha256']}."
    )
