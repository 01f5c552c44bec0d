"""The tables of capacity within an SLO, and of cost."""

import math
from collections.abc import Iterator

from vllm_fleet.compare.capacity import Attainment, Capacity
from vllm_fleet.compare.series import Group
from vllm_fleet.contract.metrics import (
    REQUEST_THROUGHPUT,
)
from vllm_fleet.report.findings import GroupFindings, Question
from vllm_fleet.report.measurements import load_cell
from vllm_fleet.report.page import Block, Cell, Heading, Paragraph, Table
from vllm_fleet.report.wording import marked, number, percent
from vllm_fleet.study.slo import Slo


def capacity_section(each: GroupFindings, question: Question) -> Iterator[Block]:
    if not each.capacities:
        return
    slo = question.slo
    yield Heading(f"Capacity within {slo}" if slo else "Capacity with no SLO", 3)
    if not slo:
        yield Paragraph("Each server is taken at the load with its highest throughput, however slow the replies were.")
    yield Table([_capacity_row(each.group, capacity, question) for capacity in each.capacities])
    if slo:
        rows = [(capacity, found) for capacity in each.capacities for found in capacity.attainments]
        yield Table([_attainment_row(each.group, capacity, found, slo) for capacity, found in rows])


def _capacity_row(group: Group, capacity: Capacity, question: Question) -> dict[str, Cell | str | None]:
    point = capacity.point
    attainment = capacity.attainment
    notes = list(attainment.notes) if attainment else []
    load: Cell | str
    if point:
        at_least = "at least " if capacity.at_least and question.slo else ""
        load = Cell(at_least + group.name_load(point.load), point.load.value)
        if any(each.meets is False and each.load.order < point.load.order for each in capacity.attainments):
            notes.append("a lower load misses the SLO")
    else:
        load = "unknown" if any(each.meets is None for each in capacity.attainments) else "none"
    if question.prices and not capacity.price:
        notes.append(f"no price for {capacity.series.labels.host}")
    hosts = capacity.hosts_for(question.target_rate)
    return {
        "Server": marked(capacity.series.name, bool(point and point.suspect)),
        "Highest load" if question.slo else "Load": load,
        group.kind.lead.heading: number(capacity.rate(group.kind.lead)),
        "Per core": number(capacity.tokens_per_core),
        REQUEST_THROUGHPUT.heading: number(capacity.rate(REQUEST_THROUGHPUT)),
        "Goodput req/s": number(attainment.goodput if attainment else None),
        "Cost per million output tokens": number(capacity.cost_per_million_tokens),
        f"Hosts for {question.target_rate or 0:g} req/s": number(hosts),
        "Their price an hour": number(hosts * capacity.price if hosts and capacity.price else None),
        "Notes": "; ".join(notes),
    }


def _attainment_row(group: Group, capacity: Capacity, found: Attainment, slo: Slo) -> dict[str, Cell | str | None]:
    point = capacity.series.points.get(found.load)
    observed = {
        objective.latency.of(objective.statistic).heading: "failed" if value == math.inf else number(value)
        for objective, value in zip(slo.objectives, found.observed_ms, strict=True)
    }
    return {
        "Server": marked(capacity.series.name, bool(point and point.suspect)),
        "Load": load_cell(group, found.load),
        "Meets the SLO": {True: "yes", False: "no", None: "unknown"}[found.meets],
        **observed,
        "Requests": number(found.requests or None),
        "Within every limit": percent(found.good_share),
        "Goodput req/s": number(found.goodput),
        "Notes": "; ".join(found.notes),
    }
