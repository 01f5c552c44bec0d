"""The report's first screen: the question, the answer, the runner-up, and how sure it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.verdict.explanations import drift_warnings
from vllm_fleet.compare.verdict.upgrades import Upgrade, leading_upgrade
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.counting.order import Order
from vllm_fleet.report.findings import Findings, GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Line
from vllm_fleet.report.sections.order import order_details, order_words
from vllm_fleet.report.sections.tuning import tuning_line
from vllm_fleet.report.text.commands import Commands
from vllm_fleet.report.text.formatting import first_few, format_number, listed, money, plural, sentence
from vllm_fleet.report.text.host_counts import cost_words
from vllm_fleet.report.text.rankings import (
    beyond_the_loads,
    name_of,
    unchecked_quality,
    why_no_order,
    why_undecided,
    within_slo,
)
from vllm_fleet.report.text.servers import server_words
from vllm_fleet.report.text.workloads import load_words, request_words, slo_words, without_acronyms, workload_words
from vllm_fleet.results.native.tuning import Tuning
from vllm_fleet.results.native.upgrade_runs import is_of_upgrade_check

_VERDICTS = {
    "pass": "Build {new} is within {tolerance} of {old}, or better",
    "regressed": "Build {new} is worse than {old}",
    "inconclusive": "These runs do not show that build {new} is as good as {old}",
    "not_comparable": "Builds {new} and {old} have too little in common to be judged",
}
_REASONS_SHOWN = 3
_BUILDS_IN_SERVICE = ("old", "current", "baseline", "before", "stable")


@dataclass(frozen=True)
class FirstScreen:
    """What the first screen says."""

    question: str
    lead: str
    answer: str
    is_decided: bool
    details: list[Line] = field(default_factory=list)
    upgrade: Upgrade | None = None  # What its chart shows: this, or else the group's ranking.
    group: GroupFindings | None = None


def first_screen_of(findings: Findings) -> FirstScreen:
    if any(map(_is_an_upgrade, findings.upgrades)):
        return _upgrade(leading_upgrade(findings.upgrades), findings)
    if findings.results.tunings:
        return _tuning(findings.results.tunings)
    if not findings.groups:
        return FirstScreen(
            "How fast does each server run?", "No answer", "there is no usable serving run.", is_decided=False
        )
    first, *others = findings.leading_groups
    screen = _recommendation(first, findings.options)
    if others:
        titles = first_few((each.group.title for each in others), separator="; ")
        screen.details.append(("Also measured", f"{titles}. Each has its own answer below, which may differ."))
    return screen


def _is_an_upgrade(upgrade: Upgrade) -> bool:
    """Whether one build is to replace the other. Two builds of one version are rivals, unless their names say so."""
    if upgrade.baseline.lower() in _BUILDS_IN_SERVICE or not upgrade.coverage.pairs:
        return True
    for pair in upgrade.coverage.pairs:
        versions = {side.facts.get("vLLM") for side in pair.sides}
        if len(versions) > 1 or None in versions:
            return True
    return False


def _build_words(name: str, upgrade: Upgrade, side: int) -> str:
    versions = sorted({pair.sides[side].facts.get("vLLM", "") for pair in upgrade.coverage.pairs} - {""})
    return f"{name} (vLLM {first_few(versions)})" if versions and versions != [name] else name


def _upgrade(upgrade: Upgrade, findings: Findings) -> FirstScreen:
    outcome = upgrade.outcome
    old = _build_words(upgrade.baseline, upgrade, 0)
    new = _build_words(upgrade.candidate, upgrade, 1)
    tolerance = f"{outcome.thresholds.tolerance:g}%"
    hosts = first_few(upgrade.hosts) or "these hosts"
    question = f"Can build {new} replace {old} on {hosts}, with at most {tolerance} lost?"
    if len(findings.groups) == 1:
        group = findings.groups[0].group
        question += f" It served {group.family} with {workload_words(group)}."
    words = _VERDICTS[outcome.verdict].format(old=old, new=new, tolerance=tolerance)
    if models := [pair.candidate.example.model or pair.group.family for pair in upgrade.coverage.pairs]:
        words += f", serving {first_few(models)}"
    drift = list(drift_warnings(upgrade.coverage.pairs)) if outcome.checks else []
    reasons = [sentence(without_acronyms(reason)) for reason in outcome.reasons if reason not in drift]
    details = [("Also" if index else "Why", reason) for index, reason in enumerate(reasons[:_REASONS_SHOWN])]
    details += [("Not in turns", sentence(words)) for words in drift]
    runs = [run for pair in upgrade.coverage.pairs for run in pair.candidate.runs]
    are_builds_of_one_study = upgrade.coverage.pairs and all(pair.took_turns for pair in upgrade.coverage.pairs)
    if outcome.repeats_may_decide and are_builds_of_one_study and not is_of_upgrade_check(runs[0]):
        check = Commands(findings.options, runs).check_upgrade(upgrade.baseline, upgrade.candidate)
        details.append(("To decide it", f"{check}."))
    if others := [each for each in findings.upgrades if each is not upgrade and each.outcome.verdict != "pass"]:
        verdicts = (f"{each.candidate} against {each.baseline} is {each.outcome.words}" for each in others)
        details.append(("Other builds", f"{first_few(verdicts, separator='; ')}."))
    if more := len(reasons[_REASONS_SHOWN:]):
        details.append(("More", f"{plural(more, 'further point')} under the upgrade's heading below."))
    gaps = [pair.quality for pair in upgrade.coverage.pairs]
    if gaps and not any(gaps):
        details.append(("Quality", "not compared."))
    elif gaps and all(gap and not gap.reasons for gap in gaps):
        details.append(("Quality", "the candidate answers fixed texts as the baseline does."))
    answer = f"{outcome.words}. {words}."
    return FirstScreen(question, "Verdict", answer, outcome.verdict == "pass", details, upgrade=upgrade)


def _tuning(tunings: Sequence[Tuning]) -> FirstScreen:
    """Returns the confirmed result as the answer, because a ranking of the trials would overstate the best."""
    first, *others = map(tuning_line, tunings[:_REASONS_SHOWN])
    return FirstScreen(
        "Which settings give the most throughput?", *first, tunings[0].verdict in ("better", "no better"), others
    )


def _recommendation(each: GroupFindings, options: Options) -> FirstScreen:
    asked = _question_words(each, options)
    if each.order:
        return _order(asked, each, each.order, options)
    if each.uncounted:
        return FirstScreen(asked, "No recommendation", why_no_order(each), is_decided=False, group=each)
    ranking = each.cheapest or each.fastest
    if not ranking:
        answer = within_slo(each) if each.slo else "the results hold no throughput."
        return FirstScreen(asked, "No recommendation", answer, is_decided=False, group=each)
    best, undecided = ranking.leader, ranking.undecided_reasons
    if options.prices and each.capacities and not each.cheapest:
        undecided = [_no_price(each), *undecided]
    described = f"{server_words(best.series, each.group)}: {_cost_and_speed(best, each, options)}"
    details = [*_runner_up(each, ranking, options), ("How sure", _confidence_words(each, ranking, best, undecided))]
    has_others = sum(not series.labels.superseded for series in each.group.series) > 1
    if undecided:
        details.append(("To decide it", f"{each.remedies.words(undecided)}."))
    lead, answer = _lead_and_answer(described, undecided, "Recommendation" if has_others else "Measured")
    return FirstScreen(asked, lead, answer, is_decided=not undecided, details=details, group=each)


def _order(asked: str, each: GroupFindings, order: Order, options: Options) -> FirstScreen:
    doubts = order.doubts
    if options.prices and not order.best.hourly_cost:
        doubts = [_no_price(each), *doubts]
    described = f"{server_words(order.best.capacity.series, each.group)}: {order_words(order.best, options)}"
    lead, answer = _lead_and_answer(described, doubts, "Recommendation")
    if order.unconfirmed and not doubts:
        answer += " That number is an estimate."
    details = list(order_details(each, order, doubts, options))
    return FirstScreen(asked, lead, answer, is_decided=not (doubts or order.unconfirmed), details=details, group=each)


def _no_price(each: GroupFindings) -> UndecidedReason:
    hosts = tuple(series.labels.host for series in each.group.series)
    return UndecidedReason("none of the servers that qualify has a price", Remedy.PRICE, hosts)


def _lead_and_answer(described: str, undecided: list[UndecidedReason], if_decided: str) -> Line:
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


def _question_words(each: GroupFindings, options: Options) -> str:
    family = each.group.family
    which = f"Which {_what_differs(each.group)}"
    if each.order or each.uncounted:
        goal = "at the lowest cost" if options.prices else "on the fewest hosts"
        demand = f"{options.target_rate:g} requests a second" if options.target_rate else "your log's requests"
        asked = f"{which} carries {demand} of {family} {goal}"
    elif each.cheapest:
        asked = f"{which} runs {family} at the lowest cost a token"
    else:
        asked = f"{which} runs {family} fastest"
    limits = f", keeping {slo_words(each.slo)}" if each.slo else ", however long a request waits"
    requests = (
        request_words(each.group) if each.order else workload_words(each.group)
    )  # A count has arrivals of its own.
    return f"{asked}{limits}? The requests are {requests}."


def _cost_and_speed(capacity: Capacity, each: GroupFindings, options: Options) -> str:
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
        yield "Runner-up", f"{name_of(others[0])}: {_cost_and_speed(others[0], each, options)}."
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
    sentences += unchecked_quality(best, each)
    return " ".join(sentences)
