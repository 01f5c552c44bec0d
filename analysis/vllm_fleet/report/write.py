"""Puts the report together and writes its files."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.values import printable
from vllm_fleet.compare.series import Group
from vllm_fleet.report import export, measurements
from vllm_fleet.report.answer import answer_lines, headline_table
from vllm_fleet.report.comparisons import comparison_sections
from vllm_fleet.report.findings import Findings, Question
from vllm_fleet.report.left_out import left_out_sections
from vllm_fleet.report.page import Block, Bullets, Figure, Heading, Paragraph, render
from vllm_fleet.report.quality_tables import quality_section
from vllm_fleet.report.slo_tables import capacity_section
from vllm_fleet.report.terminal import table_text
from vllm_fleet.report.tuning_tables import tuning_sections
from vllm_fleet.report.wording import some
from vllm_fleet.results.discover import CHART_FOLDER, CHART_NAME
from vllm_fleet.results.load import load_results

_HOW_TO_READ = (
    (
        "Figures",
        "geometric means over the repeats. A percentile is the mean of each run's own; tokens are per request.",
    ),
    ("Spread", "the highest repeat's output throughput over the lowest's."),
    ("Ratios", "a server over its baseline, with the 95% interval in brackets. For TTFT and TPOT, below 1 is better."),
    ("Tied", "the interval includes 1. One host is one sample of its instance type."),
    (
        "Runs",
        "each number links to a raw result, with * if it is suspect. runs.csv has each run's commands.",
    ),
)


@dataclass(frozen=True)
class ReportSummary:
    path: Path
    headline: str
    changed: bool


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Nearly all that a report builds stays alive, so the collector would only walk it again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_cycle_collection()
def write_report(
    paths: list[Path],
    out: Path,
    *,
    baseline: str | None = None,
    slo: str | None = None,
    prices: dict[str, float] | None = None,
    target_rate: float | None = None,
    conflicts: Sequence[str] = (),
) -> ReportSummary:
    question = Question.check(baseline, slo, prices, target_rate, conflicts)
    findings = Findings(load_results(paths), question, out)
    answer = answer_lines(findings)
    headline = headline_table(findings)
    sentences = [printable(f"{lead}: {rest}") for lead, rest in answer]
    studies = some(findings.studies)
    blocks: list[Block] = [
        Heading(f"vLLM benchmark report{': ' if studies else ''}{studies}", 1),
        Bullets(answer),
        headline,
    ]
    blocks += _body(findings)
    rows = export.run_rows(findings)
    files = {block.path: block.svg for block in blocks if isinstance(block, Figure)} | {
        "runs.csv": export.runs_csv(rows),
        "report.json": export.report_json(findings, sentences, rows),
        "report.html": render("report.html.j2", blocks),
        "report.md": render("report.md.j2", blocks),
    }
    try:
        changed = _store(out, files)
    except OSError as error:
        raise FleetError(
            f"{out}: the report cannot be written there ({error.strerror}). Give another folder."
        ) from None
    return ReportSummary(out / "report.md", "\n".join([*sentences, "", table_text(headline)]).rstrip(), changed)


def _body(findings: Findings) -> Iterator[Block]:
    charts: Mapping[Group, Mapping[str, Figure]] = {}
    if findings.groups:
        from vllm_fleet.report.charts import draw_charts

        charts = draw_charts(findings)
    yield from measurements.hosts_section(findings)
    yield from tuning_sections(findings.results.tunings)
    for each in findings.groups:
        figures = charts.get(each.group, {})
        yield Heading(each.group.title)
        yield measurements.describe_workload(each.group)
        if each.group not in charts:
            yield Paragraph("This report has reached its limit of charts. Report on fewer results to get these.")
        yield from (figures[name] for name in ("throughput", "latency") if name in figures)
        yield measurements.measurements_table(each.group, findings)
        yield from comparison_sections(each, figures)
        yield from capacity_section(each, findings.question)
        if "cost" in figures:
            yield figures["cost"]
    yield from quality_section(findings)
    yield from measurements.workloads_section(findings)
    yield from measurements.unranked_sections(findings)
    yield from left_out_sections(findings)
    if findings.groups:
        yield Heading("How to read this report")
        yield Bullets(_HOW_TO_READ)


def _store(out: Path, files: Mapping[str, bytes]) -> bool:
    changed = False
    for name, content in files.items():
        path = out / name
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.partial")
            partial.write_bytes(content)
            partial.replace(path)
            changed = True
    for chart in (out / CHART_FOLDER).glob("*.svg"):
        if CHART_NAME.fullmatch(chart.name) and f"{CHART_FOLDER}/{chart.name}" not in files:
            chart.unlink()
            changed = True
    return changed
