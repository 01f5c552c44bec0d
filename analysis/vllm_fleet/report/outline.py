"""The order of a report's pages: the first screen, and then a section for each matter."""

from collections.abc import Iterator, Mapping, Sequence

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.groups.turns import MARGIN
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.page import Block, Bullets, Callout, Figure, Heading, Line, Paragraph, Table, WarningLine
from vllm_fleet.report.sections import measurements
from vllm_fleet.report.sections.capacity import capacity_section
from vllm_fleet.report.sections.comparisons import comparison_sections
from vllm_fleet.report.sections.excluded_runs import excluded_sections
from vllm_fleet.report.sections.hardware_utilization import ceiling_section
from vllm_fleet.report.sections.history import history_section
from vllm_fleet.report.sections.order import host_counts_section
from vllm_fleet.report.sections.quality import quality_section
from vllm_fleet.report.sections.screen import FirstScreen
from vllm_fleet.report.sections.tuning import tuning_sections
from vllm_fleet.report.sections.verdict import verdict_blocks
from vllm_fleet.report.text.formatting import HOURS_A_MONTH, dates, first_few, plural
from vllm_fleet.report.text.rankings import ranking_lines
from vllm_fleet.report.text.requests import lengths_table, traffic_bullets
from vllm_fleet.report.text.workloads import LATENCY_WORDS

_MAX_WARNINGS = 3
_TERMS = (
    ("Token", "a piece of a word. Models read and write text in tokens."),
    *((latency.name.upper(), f"the {words}.") for latency, words in LATENCY_WORDS.items()),
    ("p95", "the time that 95% of requests stay under. The median is p50."),
    ("SLO", "the limits that these times must keep. Goodput counts the requests a second that keep them all."),
    ("Load", "how hard a server is driven. Concurrency is the number of requests in flight."),
    ("Repeat", "the same measurement on a freshly started server. A suspect one was disturbed, and is marked with *."),
    ("Figures", "geometric means over the repeats. A percentile is the mean of each run's own."),
    ("Steady", "a run's speed without its opening and its drain. Rankings, ratios and the SLO rest on that part."),
    ("Spread", "the fastest repeat over the slowest."),
    ("Ratios", "a server over its baseline, with the 95% interval in brackets. For a time, below 1 is better."),
    ("Tied", "shown to be within 5% of each other. Undecided means that the runs cannot tell."),
    (
        "Hosts",
        f"a lead over another host must clear {MARGIN:.0%}, as instances differ. A month is {HOURS_A_MONTH} hours.",
    ),
)


def report_blocks(findings: Findings, screen: FirstScreen, answer: Sequence[Line], headline: Table) -> Iterator[Block]:
    from vllm_fleet.report.charts.selection import draw_charts  # Importing matplotlib takes longer than many a command.

    first_charts, charts = draw_charts(findings, screen)
    studies = first_few(findings.studies)
    measured = dates(findings.results.runs)
    yield Heading(f"vLLM benchmark report: {studies}" if studies else "vLLM benchmark report", 1)
    yield Paragraph(f"Measured {measured or 'on an unknown date'}. {screen.question}")
    yield Callout(screen.lead, screen.answer, screen.is_decided)
    if screen.table:
        yield screen.table
    warnings: list[Line] = [line for line in answer if isinstance(line, WarningLine)]
    if more := len(warnings[_MAX_WARNINGS:]):
        warnings[_MAX_WARNINGS:] = [("More", f"{plural(more, 'further warning')} under All findings.")]
    if details := [*screen.details, *warnings]:
        yield Bullets(details)
    if screen.last_table:
        yield screen.last_table
    yield from first_charts
    if findings.groups:
        yield Heading("Terms")
        yield Bullets(_TERMS)
    yield Heading("All findings")
    yield Bullets(answer)
    yield headline
    yield from _sections(findings, charts)


def _sections(findings: Findings, charts: Mapping[Group, Mapping[str, Figure]]) -> Iterator[Block]:
    for upgrade in findings.upgrades:
        yield Heading(f"Build {upgrade.candidate} against {upgrade.baseline}: {upgrade.outcome.words}")
        yield from verdict_blocks(upgrade.outcome)
    yield from measurements.hosts_section(findings)
    yield from tuning_sections(findings.results.tunings)
    for each in findings.groups:
        yield from _group_section(each, findings, charts.get(each.group))
    yield from quality_section(findings)
    yield from measurements.workloads_section(findings)
    yield from measurements.unranked_sections(findings)
    yield from excluded_sections(findings)


def _group_section(each: GroupFindings, findings: Findings, charts: Mapping[str, Figure] | None) -> Iterator[Block]:
    figures = charts or {}
    yield Heading(each.group.title)
    yield measurements.describe_workload(each.group)
    yield traffic_bullets(each.group)
    yield measurements.servers_table(each.group)
    yield lengths_table(each.group)
    if len(findings.groups) > 1 and not findings.standings:
        yield Bullets(list(ranking_lines(each, findings.options, "")))
    if charts is None:
        yield Paragraph("This report has reached its limit of charts. Report on fewer results to get these.")
    for name in ("throughput", "latency"):
        if name in figures:
            yield figures[name]
    yield measurements.measurements_table(each.group, findings)
    yield from ceiling_section(each.group)
    yield from history_section(each, figures)
    yield from comparison_sections(each, figures)
    yield from capacity_section(each, findings.options)
    if "cost" in figures:
        yield figures["cost"]
    yield from host_counts_section(each, findings.options)
    if "load" in figures:
        yield figures["load"]
