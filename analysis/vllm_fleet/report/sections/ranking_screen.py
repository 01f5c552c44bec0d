"""The first screen for one model: its best server, the runner-up, and how sure that is."""

import math
from collections.abc import Iterator

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.counting.order import Order
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Line
from vllm_fleet.report.sections.order import order_details, order_words
from vllm_fleet.report.sections.screen import FirstScreen
from vllm_fleet.report.text.formatting import first_few, format_number, listed, money, plural
from vllm_fleet.report.text.host_counts import cost_words
from vllm_fleet.report.text.quality import answer_lines
from vllm_fleet.report.text.rankings import (
    beyond_the_loads,
    name_of,
    why_no_order,
    why_undecided,
    within_slo,
)
from vllm_fleet.report.text.servers import server_words
from vllm_fleet.report.text.workloads import load_words, request_words, slo_words, workload_words


def ranking_screen(each: GroupFindings, findings: Findings) -> FirstScreen:
    screen = _best_server(each, findings.options)
    ranking = each.cheapest or each.fastest
    best = each.order.best.capacity if each.order else ranking and ranking.leader
    if best and screen.lead != "No recommendation":
        screen.details[:0] = answer_lines(best.series, each.group, findings.bars)
    return screen


def _best_server(each: GroupFindings, options: Options) -> FirstScreen:
    asked = question_words(each, options)
    if each.order:
        return _order(asked, each, each.order, options)
    if not each.servers.eligible and each.servers.excluded:
        barred = first_few((f"{series.name} {why}" for series, why in each.servers.excluded.items()), separator="; ")
        return FirstScreen(asked, "No recommendation", f"no server can win: {barred}.", is_decided=False, group=each)
    if each.uncounted:
        return FirstScreen(asked, "No recommendation", why_no_order(each), is_decided=False, group=each)
    ranking = each.cheapest or each.fastest
    if not ranking:
        answer = within_slo(each) if each.slo else "the results hold no throughput."
        return FirstScreen(asked, "No recommendation", answer, is_decided=False, group=each)
    best, undecided = ranking.leader, ranking.undecided_reasons
    if options.prices and each.capacities and not each.cheapest:
        undecided = [_no_price(each), *undecided]
    described = f"{server_words(best.series, each.group)}: {cost_and_speed(best, each, options)}"
    details = [*_runner_up(each, ranking, options), ("How sure", _confidence_words(each, ranking, best, undecided))]
    has_others = sum(not series.labels.superseded for series in each.group.series) > 1
    if undecided:
        details.append(("To decide it", f"{each.remedies.words(undecided)}."))
    lead, answer = lead_and_answer(described, undecided, "Recommendation" if has_others else "Measured")
    return FirstScreen(asked, lead, answer, is_decided=not undecided, details=details, group=each)


def _order(asked: str, each: GroupFindings, order: Order, options: Options) -> FirstScreen:
    doubts = order.doubts
    if options.prices and not order.best.hourly_cost:
        doubts = [_no_price(each), *doubts]
    described = f"{server_words(order.best.capacity.series, each.group)}: {order_words(order.best, options)}"
    lead, answer = lead_and_answer(described, doubts, "Recommendation")
    if order.unconfirmed and not doubts:
        answer += " That number is an estimate."
    details = list(order_details(each, order, doubts, options))
    return FirstScreen(asked, lead, answer, is_decided=not (doubts or order.unconfirmed), details=details, group=each)


def _no_price(each: GroupFindings) -> UndecidedReason:
    hosts = tuple(series.labels.host for series in each.group.series)
    return UndecidedReason("none of the servers that qualify has a price", Remedy.PRICE, hosts)


def lead_and_answer(described: str, undecided: list[UndecidedReason], if_decided: str) -> Line:
    if not undecided:
        return if_decided, f"{described}."
    if all(reason.remedy is Remedy.NONE for reason in undecided):
        return "Too close to call", f"these runs show no clear winner. The best in them is {described}."
    return "Undecided", f"the best so far is {described}."


def _what_differs(group: Group) -> str:
    """Returns what the study's servers were set up to choose between."""
    current = [series for series in group.series if not series.labels.superseded]
    choices = []
    if len({series.labels.host for series in current}) > 1:
        choices.append("host")
    if len({series.precision for series in current}) > 1:
        choices.append("precision")
    elif len({series.labels.model for series in current}) > 1:
        choices.append("checkpoint")
    if len({series.labels.build for series in current}) > 1:
        choices.append("build")
    variants = {(series.labels.variant, series.example.dtype) for series in current}
    if len({name for name, _ in variants}) > len({dtype for _, dtype in variants}):
        choices.append("set of settings")
    return listed(choices) if choices else "server"


def question_words(each: GroupFindings, options: Options, among_models: bool = False) -> str:
    family = "this workload" if among_models else each.group.family
    which = "Which model and server" if among_models else f"Which {_what_differs(each.group)}"
    if each.order or each.uncounted:
        goal = "at the lowest cost" if options.prices else "on the fewest hosts"
        demand = f"{options.target_rate:g} requests a second" if options.target_rate else "your log's requests"
        asked = f"{which} carries {demand} {goal}" if among_models else f"{which} carries {demand} of {family} {goal}"
    elif each.cheapest:
        asked = f"{which} runs {family} at the lowest cost{'' if among_models else ' a token'}"
    else:
        asked = f"{which} runs {family} fastest"
    limits = f", keeping {slo_words(each.slo)}" if each.slo else ", however long a request waits"
    if options.min_score is not None:
        limits += f", with at least {options.min_score * 100:g}% right replies"
    requests = (
        request_words(each.group) if each.order else workload_words(each.group)
    )  # A count has arrivals of its own.
    return f"{asked}{limits}? The requests are {requests}."


def cost_and_speed(capacity: Capacity, each: GroupFindings, options: Options) -> str:
    assert capacity.point
    speed = f"{format_number(capacity.best_speed)} {each.group.kind.lead.unit}"
    if requests := capacity.rate(REQUEST_THROUGHPUT):
        speed += f" ({format_number(requests)} requests/s)"
    speed += f" at {load_words(capacity.point.load)}"
    cost_of_tokens = capacity.cost_per_million_tokens
    if capacity.price and cost_of_tokens and each.cheapest:
        tokens = f"{money(cost_of_tokens, options.currency)} per million {each.group.kind.lead.counted}"
        return f"{tokens}. One host costs {cost_words(capacity.price, options.currency)}, and gives {speed}"
    return speed


def _runner_up(each: GroupFindings, ranking: Ranking, options: Options) -> Iterator[Line]:
    others = [runner_up.capacity for runner_up in ranking.runners_up if runner_up.standing != "same type"]
    if others:
        yield "Runner-up", f"{name_of(others[0])}: {cost_and_speed(others[0], each, options)}."
    elif ranking.not_ranked:
        left = first_few(f"{series.name} ({why})" for series, why in ranking.not_ranked.items())
        yield "Runner-up", f"none. Not ranked: {left}."


def _confidence_words(each: GroupFindings, ranking: Ranking, best: Capacity, undecided: list[UndecidedReason]) -> str:
    assert best.point
    basis = f"It rests on {plural(best.point.repeats, 'repeat')} a load"
    if undecided:
        sentences = [f"not sure, because {why_undecided(undecided)}.", f"{basis}."]
    elif ranking.standing("behind") or ranking.standing("tied"):
        if tied := ranking.standing("tied"):
            verb = "is" if len(tied) == 1 else "are"
            lead = f"{first_few(name_of(runner_up.capacity) for runner_up in tied)} {verb} tied with it, to within 5%"
        else:
            least = min(runner_up.bounds[0] for runner_up in ranking.standing("behind") if runner_up.bounds)
            lead = f"it is ahead of every other by at least {math.floor(least * 100) / 100:.2f}x"
            if twins := ranking.standing("same type"):
                lead += f", apart from {first_few(name_of(twin.capacity) for twin in twins)}, of its own type"
        sentences = [f"at 95% confidence among the {len(ranking.runners_up) + 1} servers, {lead}.", f"{basis}."]
        if margin := max(runner_up.margin for runner_up in ranking.runners_up):
            sentences.append(f"That allows for the {margin:.0%} by which another machine, day or start may differ.")
    else:
        sentences = [f"there is nothing to rank it against. {basis}."]
    if best.is_rising or any(runner_up.capacity.is_rising for runner_up in ranking.runners_up):
        sentences.append(beyond_the_loads(ranking, load_words(each.group.loads[-1])))
    if best.contradiction:
        sentences.append(f"Oddly, {best.contradiction}.")
    if best.attainment and best.attainment.too_few:
        sentences.append(f"Its {best.attainment.requests} requests are too few to be sure of the SLO's percentile.")
    if best.point.suspect:
        sentences.append("Some of its runs are suspect.")
    return " ".join(sentences)
