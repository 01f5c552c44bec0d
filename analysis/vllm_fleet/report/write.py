"""Writes the files of a report."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import read_if_present, write_atomically
from vllm_fleet.common.run_folders import close_results
from vllm_fleet.common.untrusted_values import printable
from vllm_fleet.report import export
from vllm_fleet.report.changed_replies import changed_replies
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.options import Options
from vllm_fleet.report.outline import report_blocks
from vllm_fleet.report.page import Figure, WarningLine, render
from vllm_fleet.report.saved_tolerance import saved_thresholds
from vllm_fleet.report.sections.all_findings import finding_lines, headline_table
from vllm_fleet.report.sections.first_screen import first_screen_of
from vllm_fleet.report.terminal import table_text
from vllm_fleet.results.find_files import CHANGED_REPLIES, CHART_FOLDER, CHART_NAME, REPORT_JSON
from vllm_fleet.results.load import Results, load_results
from vllm_fleet.results.run_rows import run_row


@dataclass(frozen=True)
class ReportSummary:
    path: Path
    headline: str
    changed: bool


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Turns off the garbage collector, which would walk a report's objects again and again and free almost none."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_cycle_collection()
def write_report(paths: Sequence[Path], out: Path, options: Options | None = None) -> ReportSummary:
    results = load_results(paths)
    return write_results(results, out, replace(options or Options(), thresholds=saved_thresholds(results.runs)))


def write_results(results: Results, out: Path, options: Options) -> ReportSummary:
    findings = Findings(results, options, out)
    screen = first_screen_of(findings)
    answer = finding_lines(findings)
    headline = headline_table(findings)
    blocks = list(report_blocks(findings, screen, answer, headline))
    first_line = printable(f"{screen.lead}: {screen.answer}")
    sentences = [printable(f"{lead}: {rest}") for lead, rest in answer]
    rows = [run_row(run) | {"source": findings.source(run)} for run in results.runs]
    files = {block.path: block.svg for block in blocks if isinstance(block, Figure)} | {
        "runs.csv": export.as_csv(rows),
        REPORT_JSON: export.report_json(findings, first_line, sentences, rows),
        "report.html": render("report.html.j2", blocks),
        "report.md": render("report.md.j2", blocks),
    }
    try:
        changed = _write_files(out, files)
        changed |= _write_changed_replies(out / CHANGED_REPLIES, changed_replies(findings))
    except OSError as error:
        raise FleetError(
            f"{out}: the report cannot be written there ({error.strerror}). Give another folder."
        ) from None
    if findings.standings:  # Its first screen is the whole answer.
        shown = [*screen.details, *(line for line in answer if isinstance(line, WarningLine))]
        others = [printable(f"{lead}: {rest}") for lead, rest in shown]
    else:
        others = [sentence for sentence in sentences if sentence != first_line]
    text = "\n".join([first_line, *others, "", table_text(screen.last_table or headline)]).rstrip()
    return ReportSummary(out / "report.md", text, changed)


def _write_changed_replies(path: Path, rows: list[dict[str, object]]) -> bool:
    """Returns whether the file changed. It holds the user's text, so only its owner can read it."""
    content = export.as_csv(rows) if rows else None
    if read_if_present(path) == content:
        return False
    if content:
        write_atomically(path, content)
    else:
        path.unlink()
    return True


def _write_files(out: Path, files: Mapping[str, bytes]) -> bool:
    """Writes the files that differ, removes charts that are left over, and returns whether anything changed."""
    close_results(out)
    changed = False
    for name, content in files.items():
        path = out / name
        if read_if_present(path) != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, mode=0o666)  # A report is as open as the umask allows.
            changed = True
    for chart in (out / CHART_FOLDER).glob("*.svg"):
        if CHART_NAME.fullmatch(chart.name) and f"{CHART_FOLDER}/{chart.name}" not in files:
            chart.unlink(missing_ok=True)  # Another command may be writing this report too.
            changed = True
    return changed
