"""Measurements of one server at different times: a line at the top of the report, and a table."""

from collections.abc import Iterator, Mapping

from vllm_fleet.compare.groups.label_repeats import DEFAULT_VARIANT
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.turns import MARGIN
from vllm_fleet.compare.history import History, HistoryEntry
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.page import Block, Figure, Heading, Line, Paragraph, Row, Table, WarningLine
from vllm_fleet.report.text.formatting import bounded_cell, first_few, number, plural


def history_name(history: History) -> str:
    labels = history.labels
    parts = (labels.host, labels.precision, labels.variant)
    return " / ".join(part for part in parts if part not in ("", DEFAULT_VARIANT))


def history_lines(each: GroupFindings, scope: str) -> Iterator[Line]:
    if not each.histories:
        return
    changes = []
    for history in each.histories:
        for entry in reversed(history.entries):
            if entry.change in ("faster", "slower"):
                when = f"on {entry.date:%Y-%m-%d}, with {entry.build}"
                changes.append(f"{history_name(history)} became {entry.change} {when}: {_ratio_words(entry)}")
    entries = plural(max(len(history.entries) for history in each.histories), "measurement")
    found = first_few(changes, separator="; ") if changes else "no change is proven at the loads that they share"
    yield WarningLine(f"Over time{scope}", f"{entries} made at different times are kept apart, and {found}.")


def history_section(each: GroupFindings, figures: Mapping[str, Figure]) -> Iterator[Block]:
    if not each.histories:
        return
    yield Heading("Over time", 3)
    yield Paragraph(
        "A change is proven if its interval excludes 1. The interval is corrected for the number of steps, and "
        f"widened by the {MARGIN:.0%} by which one day may differ from another. "
        "A change may come from anything that differs, or from the host itself."
    )
    if "history" in figures:
        yield figures["history"]
    yield Table([_row(each, history, entry) for history in each.histories for entry in history.entries])


def _ratio_words(entry: HistoryEntry) -> str:
    return bounded_cell(entry.ratio.value, entry.interval).text if entry.ratio else ""


def _row(each: GroupFindings, history: History, entry: HistoryEntry) -> Row:
    lead = each.group.kind.lead
    point = entry.series.points.get(history.load)
    return {
        "Server": history_name(history),
        "Date": f"{entry.date:%Y-%m-%d %H:%M}",
        "Study": entry.series.example.study,
        "Build": entry.build,
        "Load": str(history.load),
        lead.heading: number(point.mean(lead) if point else None),
        "Over the one before, at the loads of both": _ratio_words(entry),
        "Change": entry.change or "",
        "What differs": first_few(_differences(entry.pair), 6, "; ") if entry.pair else "",
    }


def _differences(pair: Pair) -> list[str]:
    lost = [f"no usable run at {load}" for load in pair.baseline.points if load not in pair.loads]
    return lost + pair.changes
