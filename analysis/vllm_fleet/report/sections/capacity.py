"""The tables of capacity within an SLO, and of cost."""

import math
from collections.abc import Iterator

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.slo.attainment import Attainment
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Block, Cell, Heading, Paragraph, Row, Table
from vllm_fleet.report.sections.measurements import load_cell
from vllm_fleet.report.text.formatting import mark_suspect, number, percent
from vllm_fleet.report.text.rankings import name_of
from vllm_fleet.study.slo import Slo


def capacity_section(each: GroupFindings, options: Options) -> Iterator[Block]:
    if not each.capacities:
        return
    slo = each.slo
    yield Heading(f"Capacity within {slo}" if slo else "Capacity with no SLO", 3)
    if not slo:
        yield Paragraph("Each server is taken at the load with its highest throughput, however slow the replies were.")
    yield Table([_capacity_row(each, capacity, options) for capacity in each.capacities])
    if slo:
        rows = []
        for capacity in each.capacities:
            rows += [_attainment_row(each.group, capacity, attainment, slo) for attainment in capacity.attainments]
        yield Table(rows)


def _capacity_row(each: GroupFindings, capacity: Capacity, options: Options) -> Row:
    group = each.group
    point = capacity.point
    attainment = capacity.attainment
    notes = list(attainment.notes) if attainment else []
    highest: Cell | str = "unknown" if capacity.is_unknown else "none"
    if load := capacity.highest:
        at_least = "at least " if capacity.at_least and not capacity.contradiction else ""
        highest = Cell(at_least + group.name_load(load), load.value)
    if capacity.contradiction:
        notes.append(capacity.contradiction)
    if options.prices and not capacity.price:
        notes.append("no price")
    currency = f", {options.currency}" if options.currency else ""
    return {
        "Server": name_of(capacity),
        "Highest load": highest if each.slo else "",
        "Best load": load_cell(group, point.load) if point else "",
        group.kind.lead.heading: number(capacity.rate(group.kind.lead)),
        "Per core": number(capacity.tokens_per_core),
        REQUEST_THROUGHPUT.heading: number(capacity.rate(REQUEST_THROUGHPUT)),
        "Goodput req/s": number(attainment.goodput if attainment else None),
        f"Cost per million {group.kind.lead.counted}{currency}": number(capacity.cost_per_million_tokens),
        "Notes": "; ".join(notes),
    }


def _attainment_row(group: Group, capacity: Capacity, found: Attainment, slo: Slo) -> Row:
    point = capacity.series.points.get(found.load)
    observed: Row = {}
    for objective, value in zip(slo.objectives, found.observed_ms, strict=True):
        observed[objective.latency.of(objective.statistic).heading] = "failed" if value == math.inf else number(value)
    return {
        "Server": mark_suspect(capacity.series.name, bool(point and point.suspect)),
        "Load": load_cell(group, found.load),
        "Meets the SLO": {True: "yes", False: "no", None: "unknown"}[found.meets],
        **observed,
        "Requests": number(found.requests or None),
        "Within every limit": percent(found.good_share),
        "Goodput req/s": number(found.goodput),
        "Notes": "; ".join(found.notes),
    }
