"""An order of hosts: its lines on the first screen, and the table of every server's count."""

from collections.abc import Iterator

from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.order import TOLERANCE, Order
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Block, Heading, Line, Paragraph, Row, Table
from vllm_fleet.report.text.formatting import first_few, number, sentence
from vllm_fleet.report.text.host_counts import (
    assumptions,
    cautions,
    confidence,
    cost_words,
    count_words,
    room,
    weakness_notes,
)
from vllm_fleet.report.text.rankings import name_of, why_undecided
from vllm_fleet.report.text.workloads import without_acronyms


def order_words(count: HostCount, options: Options) -> str:
    cost = f", for {cost_words(count.hourly_cost, options.currency)}" if count.hourly_cost else ""
    return count_words(count) + cost


def order_details(each: GroupFindings, order: Order, doubts: list[UndecidedReason], options: Options) -> Iterator[Line]:
    best = order.best
    if best.estimate:
        yield "It assumes", sentence(assumptions(best.estimate))
    yield "Room", room(best, options.currency)
    if order.others:
        yield "Runner-up", f"{name_of(order.others[0].capacity)}: {order_words(order.others[0], options)}."
    elif each.uncounted:
        left = first_few(
            (f"for {one.series.name}, {found.why}" for one, found in each.uncounted.items()), separator="; "
        )
        yield "Runner-up", without_acronyms(f"none: {left}.")
    yield "How sure", without_acronyms(" ".join(_how_sure(each, order, doubts)))
    if doubts:
        yield "To decide it", f"{each.remedies.words(doubts)}."
    if order.unconfirmed and order.unconfirmed.remedy is not Remedy.NONE:
        yield "To confirm the number", f"{each.remedies.words([order.unconfirmed])}."


def _how_sure(each: GroupFindings, order: Order, doubts: list[UndecidedReason]) -> Iterator[str]:
    best = order.best
    if doubts:
        yield f"Not sure of the server, because {why_undecided(doubts)}."
    elif order.others:
        yield f"At 95% confidence, no other server that qualifies needs over {TOLERANCE:.0%} less."
    yield confidence(best)
    if order.twins:
        fastest = min(order.twins, key=lambda twin: twin.recommended)
        yield (
            f"It is counted from the slowest of {len(order.twins) + 1} hosts of one type. "
            f"Like {name_of(fastest.capacity)}, it would take {count_words(fastest)}."
        )
    yield from weakness_notes(best)


def host_counts_section(each: GroupFindings, options: Options) -> Iterator[Block]:
    if not (each.host_counts or each.uncounted):
        return
    yield Heading("Number of hosts", 3)
    if each.slo:
        yield Paragraph("The times are those of the worst window, in a simulation of the recommended hosts.")
    rows = [_row(count, options) for count in each.host_counts.values()]
    rows += [{"Server": name_of(capacity), "Notes": found.why} for capacity, found in each.uncounted.items()]
    yield Table(rows)


def _row(count: HostCount, options: Options) -> Row:
    currency = f", {options.currency}" if options.currency else ""
    row: Row = {
        "Server": name_of(count.capacity),
        "Needed": number(count.needed),
        "Enough": number(count.enough),
        f"Price an hour{currency}": number(count.hourly_cost),
        "With a spare": number(count.hourly_cost_with_spare),
        "Highest peak, req/s": number(count.highest_rate),
    }
    if estimate := count.estimate:
        for objective, value in estimate.at_the_peak.slo_check.observed_ms.items():
            row[objective.latency.of(objective.statistic).heading] = number(value)
        row["Routing"] = estimate.routing
        row["Notes"] = "; ".join(cautions(estimate))
    return row
