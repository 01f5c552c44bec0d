"""The tables that put two series side by side."""

from collections.abc import Iterator, Mapping

from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.same_workload import WORK_TOLERANCE
from vllm_fleet.compare.verdict.judge import Judgement
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT, TPOT, Metric
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.page import Block, Figure, Heading, Paragraph, Row, Table
from vllm_fleet.report.sections.measurements import load_cell
from vllm_fleet.report.text.formatting import first_few, mark_suspect, percent, range_cell, ratio_cell
from vllm_fleet.report.text.quality import NO_QUALITY, gap_words
from vllm_fleet.results.measurement import Load

_TITLES = {
    "host": "Host against host",
    "precision": "Precision against precision",
    "build": "Build against build",
    "variant": "Variant against variant",
    "model": "Checkpoint against checkpoint",
}


def comparison_sections(each: GroupFindings, figures: Mapping[str, Figure]) -> Iterator[Block]:
    if len(each.group.series) > 1 and not each.pairs:
        yield Paragraph("No two servers differ in only one of host, build, precision and variant.")
    for axis, title in _TITLES.items():
        pairs = [pair for pair in each.pairs if pair.axis == axis]
        if not pairs:
            continue
        yield Heading(title, 3)
        if any(pair.changes_precision and not any(side.example.scores for side in pair.sides) for pair in pairs):
            yield Paragraph(NO_QUALITY)
        if any(pair.unlike_loads for pair in pairs):
            yield Paragraph(
                f"Where the sides' token counts differ by more than {WORK_TOLERANCE:.0%}, they did different work: "
                "the ratio is shown, but names no winner."
            )
        yield Table([_summary_row(pair, each.verdicts.get(pair)) for pair in pairs])
        if figure := figures.get(f"speedup-{axis}"):
            yield figure
        if rows := [_load_row(pair, load) for pair in pairs for load in pair.loads]:
            yield Table(rows)


def compared_metrics(kind: WorkloadKind) -> list[Metric]:
    """Returns the metrics whose ratios a comparison shows."""
    return list(dict.fromkeys([kind.lead, REQUEST_THROUGHPUT, *(latency.median for latency in kind.latencies)]))


def ranges(pair: Pair) -> dict[str, list[float]]:
    """Returns the three figures of the Arm recipe's summary at each load, by their names in report.json."""

    def ratios(metric: Metric) -> list[float]:
        return [ratio.value for load in pair.loads if (ratio := pair.at(metric, load))]

    return {
        "request_speedup": ratios(REQUEST_THROUGHPUT),
        "token_speedup": ratios(pair.group.kind.lead),
        "mean_tpot_reduction": [1 - value for value in ratios(TPOT.mean)],
    }


def _summary_row(pair: Pair, outcome: Judgement | None) -> Row:
    summary = ranges(pair)
    remarks = ["different work"] if pair.unlike_loads else []
    if lone := [load for load in (*pair.baseline.points, *pair.candidate.points) if load not in pair.loads]:
        remarks.append(f"only one side has {first_few(map(pair.group.name_load, lone))}")
    if outcome:
        needed = f", about {outcome.repeats_needed} repeats would settle it" if outcome.repeats_needed else ""
        remarks.insert(0, outcome.verdict.replace("_", " ") + needed)
    return {
        "Server": mark_suspect(pair.candidate.name, any(map(pair.suspect, pair.loads))),
        "Baseline": pair.baseline.name,
        "Request speed-up": range_cell(summary["request_speedup"], "{:.2f}x"),
        "Token speed-up": range_cell(summary["token_speedup"], "{:.2f}x"),
        "Mean TPOT reduction": range_cell(summary["mean_tpot_reduction"], "{:.1%}"),
        **_quality_cells(pair),
        "Verdict" if outcome else "Remarks": "; ".join(remarks),
        "What differs": first_few(pair.changes, 10, "; "),
    }


def _quality_cells(pair: Pair) -> Row:
    if not (gap := pair.quality):
        return {"Quality": None}
    return {"Quality": gap.verdict, "Answers": gap_words(gap)}


def _load_row(pair: Pair, load: Load) -> Row:
    work = pair.work(load)
    shows_work = pair.group.workload.natural_stop or abs((work or 1) - 1) > 0.0005
    return {
        "Server": mark_suspect(pair.candidate.name, pair.suspect(load)),
        "Baseline": pair.baseline.name,
        "Load": load_cell(pair.group, load),
        **{metric.ratio_heading: ratio_cell(pair.at(metric, load)) for metric in compared_metrics(pair.group.kind)},
        "Tokens generated": percent(work - 1, signed=True) if work and shows_work else "",
        "Throughput is": _throughput_verdict(pair, load),
    }


def _throughput_verdict(pair: Pair, load: Load) -> str | None:
    if load in pair.unlike_loads:
        return "not ranked: different work"
    ratio = pair.at(pair.group.kind.lead, load)
    if not ratio:
        return None
    if ratio.interval is None:
        return "one run: no interval"
    if ratio.tied:
        return "tied"
    if not ratio.differs:
        return "undecided"
    return "higher" if ratio.value > 1 else "lower"
