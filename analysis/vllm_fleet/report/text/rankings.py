"""Fastest, cheapest and how many, as sentences. Each is true as it stands, or says that it is undecided and why."""

from collections.abc import Iterator, Sequence

from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking, RunnerUp, undecided_on
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.counting.order import Order
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Line, WarningLine
from vllm_fleet.report.text.formatting import first_few, format_number, mark_suspect, money
from vllm_fleet.report.text.host_counts import assumptions, count_words, rate_words
from vllm_fleet.study.slo import SLO_FOR_POOLING


def ranking_lines(each: GroupFindings, options: Options, scope: str) -> Iterator[Line]:
    """Yields a group's lines on what is fastest, what is cheapest and how many hosts it takes."""
    within = f" within {each.slo}" if each.slo else ""
    if ranking := each.fastest:
        leader = ranking.leader
        speed = f"{format_number(leader.best_speed)} {each.group.kind.lead.unit}"
        lead = "Measured" if ranking.decided and not (ranking.runners_up or ranking.not_ranked) else "Fastest"
        yield f"{lead}{within} for {each.group.title}", _ranking_words(ranking, speed, each)
    if ranking := each.cheapest:
        amount = money(ranking.leader.cost_per_million_tokens or 0, options.currency)
        cost = f"{amount} per million {each.group.kind.lead.counted}"
        yield f"Cheapest{within or ' with no SLO'}{scope}", _ranking_words(ranking, cost, each)
    elif each.slo:
        yield f"Within {each.slo}{scope}", within_slo(each)
    elif options.slo and each.group.kind.slo_latencies:
        yield WarningLine(f"No SLO{scope}", f"{options.slo} limits no time that these requests have. {SLO_FOR_POOLING}")
    if each.order:
        lead = f"Hosts for {rate_words(each.order.best.peak_rate)} requests a second{scope}"
        yield lead, _order_words(each.order, each, options)
    elif each.uncounted:
        yield f"Hosts{scope}", why_no_order(each)


def name_of(capacity: Capacity) -> str:
    return mark_suspect(capacity.series.name, bool(capacity.point and capacity.point.suspect))


def _lead_words(runner_up: RunnerUp) -> str:
    if runner_up.bounds is None:
        return f"{runner_up.lead.value:.2f}x, with no interval because a side has one run"
    return "{:.2f}x, between {:.2f} and {:.2f}".format(runner_up.lead.value, *runner_up.bounds)


def why_undecided(reasons: Sequence[UndecidedReason]) -> str:
    return first_few((reason.reason for reason in reasons), separator="; ")


def beyond_the_loads(ranking: Ranking, highest: str) -> str:
    words = f"Loads above {highest} were not measured"
    if rivals := ranking.may_overtake:
        return f"{words}, and {first_few(map(name_of, rivals))} gained so steeply that it may lead there."
    return f"{words}."


def within_slo(each: GroupFindings) -> str:
    current = [capacity for capacity in each.capacities if not capacity.series.labels.superseded]
    met = [(capacity.highest, capacity) for capacity in current if capacity.highest]
    if not met:
        if any(capacity.is_unknown for capacity in current):
            return "nothing is known to meet it: the results lack a figure it needs."
        return "nothing meets it at any load that was measured."
    loads = []
    for load, capacity in sorted(met, key=lambda pair: -pair[0].order[0]):
        if reason := capacity.contradiction or capacity.doubt_at(load):
            loads.append(f"{name_of(capacity)} may carry {load}, but that is undecided, as {reason}")
        else:
            loads.append(f"{name_of(capacity)} carries {'at least ' if capacity.at_least else ''}{load}")
    return f"{first_few(loads, separator='; ')}."


def _ranking_words(ranking: Ranking, result: str, each: GroupFindings) -> str:
    leader = ranking.leader
    assert leader.point
    load = each.group.name_load(leader.point.load)
    if ranking.decided:
        sentences = [f"{name_of(leader)}, {result} at {load}."]
    else:
        sentences = [
            f"undecided: {why_undecided(ranking.undecided_reasons)}.",
            f"To decide it: {each.remedies.words(ranking.undecided_reasons)}.",
            f"So far {name_of(leader)} has {result} at {load}.",
        ]
    if tied := ranking.standing("tied"):
        sentences.append(f"Tied with it, to within 5%: {first_few(name_of(runner_up.capacity) for runner_up in tied)}.")
    if twins := ranking.standing("same type"):
        sentences.append(f"Of the same type: {first_few(name_of(runner_up.capacity) for runner_up in twins)}.")
    if behind := ranking.standing("behind"):
        sentences.append(f"Ahead of {name_of(behind[0].capacity)} by {_lead_words(behind[0])}.")
    if ranking.runners_up and any(capacity.is_rising for capacity in ranking.best_first):
        sentences.append(beyond_the_loads(ranking, str(each.group.loads[-1])))
    for why in dict.fromkeys(ranking.not_ranked.values()):
        names = (series.name for series, reason in ranking.not_ranked.items() if reason == why)
        sentences.append(f"Not ranked ({why}): {first_few(names)}.")
    return " ".join(sentences)


def _order_words(order: Order, each: GroupFindings, options: Options) -> str:
    counts = []
    for count in (order.best, *order.others):
        words = f"{name_of(count.capacity)}, {count_words(count)}"
        if count.hourly_cost:
            words += f" ({money(count.hourly_cost, options.currency)} an hour)"
        counts.append(words)
    sentences = [f"{first_few(counts, separator='; ')}."]
    if order.doubts:
        remedy = each.remedies.words(order.doubts)
        sentences.insert(0, f"undecided: {why_undecided(order.doubts)}. To decide it: {remedy}. So far:")
    if order.best.estimate:
        sentences.append(f"It assumes {assumptions(order.best.estimate)}.")
    if order.unconfirmed:
        sentences.append(f"It is an estimate: {order.unconfirmed.reason}.")
    if order.unconfirmed and order.unconfirmed.remedy is not Remedy.NONE:
        sentences.append(f"To confirm it: {each.remedies.words([order.unconfirmed])}.")
    return " ".join(sentences)


def why_no_order(each: GroupFindings) -> str:
    reasons = [f"For {capacity.series.name}, {found.why}" for capacity, found in each.uncounted.items()]
    words = f"no number of hosts can be given. {first_few(reasons, separator='. ')}."
    remedies = [
        undecided_on(capacity, found.why, found.remedy) for capacity, found in each.uncounted.items() if found.remedy
    ]
    return f"{words} To get one: {each.remedies.words(remedies)}." if remedies else words
