"""The first screen of `decide`'s report, which is for whoever signs the order."""

from collections.abc import Iterator

from vllm_fleet.compare.groups.turns import MARGIN
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.states import is_lossy
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.order import TOLERANCE
from vllm_fleet.counting.standings import Standings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Cell, Line, Row, Table, without_uniform_columns
from vllm_fleet.report.sections.screen import REASONS_SHOWN, FirstScreen
from vllm_fleet.report.text.decision import (
    cost_clause,
    hosts_words,
    model_words,
    monthly_cost,
    monthly_cost_words,
    number_of_hosts,
    precision_of,
    why_it_stands,
)
from vllm_fleet.report.text.formatting import first_few, listed, number, plural, sentence
from vllm_fleet.report.text.host_counts import assumptions, confidence, room, weakness_notes
from vllm_fleet.report.text.quality import gap_words, greedy_words, score_words
from vllm_fleet.report.text.servers import settings_in_words
from vllm_fleet.report.text.workloads import slo_words, without_acronyms


def decision_screen(standings: Standings, options: Options) -> FirstScreen:
    assert options.slo
    slo = next((each.capacity.slo for each in standings.measured if each.capacity), None) or options.slo
    question = f"What is the cheapest way to carry your requests with {slo_words(slo)}?"
    table = _table(standings, options.currency)
    leader = standings.leader
    if not leader:
        answer, details = _why_none(standings)
        return FirstScreen(question, "No recommendation", answer, False, details, last_table=table)
    assert leader.count and leader.estimate and leader.capacity
    run = leader.capacity.series.example
    answer = f"serve {model_words(leader)} on {hosts_words(leader)} like {leader.candidate.host} ({run.host.hardware})"
    answer += f"{cost_clause(leader, options.currency)}."
    details = [
        *_still_open(standings),
        ("Settings", f"{listed(settings_in_words(run))}.{_tuning(leader, standings)}"),
        *_without_prices(standings),
        ("How well it answers", " ".join(_how_well(leader, standings))),
        *_runners_up(leader, standings, options.currency),
        ("How sure", without_acronyms(" ".join(_how_sure(leader, standings)))),
    ]
    if leader.count.enough:
        details.append(("Room", room(leader.count, options.currency)))
    details.append(("It assumes", sentence(assumptions(leader.estimate))))
    lead = "Recommendation" if standings.is_decided else "Best so far, but undecided"
    count = leader.count if leader.count.enough else None
    return FirstScreen(question, lead, answer, standings.is_decided, details, count=count, last_table=table)


def open_questions(standings: Standings) -> list[str]:
    """Returns a clause for each thing that keeps the answer from being decided."""
    questions = [f"{host} failed before anything was measured there" for host in standings.unseen_hosts]
    for each in standings.open:
        state = "has not been measured" if standings.states[each] == "not measured" else "may be cheaper"
        questions.append(f"{each.candidate.name} {state}")
    leader = standings.leader
    if leader and leader.estimate and not leader.estimate.enough:
        questions.append(leader.estimate.why_no_replay or "no replay has confirmed the number of hosts")
    if leader and (doubt := standings.doubt_about_answers(leader)):
        questions.append(doubt)
    return questions


def _still_open(standings: Standings) -> Iterator[Line]:
    if not (questions := open_questions(standings)):
        return
    decision = standings.decision
    yield "Still open", sentence(first_few(questions, separator="; "))
    leader = standings.leader
    remedies = []
    unfinished = [*standings.open, *([leader] if leader and leader.count and not leader.count.enough else [])]
    gone = {each.candidate.host for each in unfinished}.intersection(decision.released)
    if lacking := sorted({*gone, *decision.failed_hosts}):
        remedies.append(f"see that {first_few(lacking)} can be reached and works, or leave it out with -l")
    if leader and standings.doubt_about_answers(leader):
        remedies.append("check that enough rows have a sound expected answer, and set fleet_min_score to what you need")
    if decision.out_of_time:
        remedies.append(f"raise --max-minutes above the {decision.seconds / 60:.0f} that are spent")
    if leader and leader.estimate and leader.estimate.why_no_replay:
        remedies.append("turn off speculative decoding, or take the number as an estimate")
    yield "To decide it", f"{listed([*remedies, 'run the same `vllm-fleet decide` again'])}. It keeps what it has."


def _why_none(standings: Standings) -> tuple[str, list[Line]]:
    if open_questions(standings):
        return "none of the candidates that were measured so far will do.", list(_still_open(standings))
    nearest = standings.ranked[0]
    answer = f"none of the candidates will do. The nearest is {nearest.candidate.name}, "
    answer += f"which {why_it_stands(nearest, standings)}."
    if "misses the SLO" not in standings.states.values():
        return answer, []
    return answer, [("What would help", "a smaller model, a faster host or a looser SLO. More hosts would not.")]


def _tuning(leader: MeasuredCandidate, standings: Standings) -> str:
    if leader.candidate.tuned_from:
        return " Tuning found these faster than the sized ones."
    if leader.candidate.was_tuned:
        return " In the time that it had, tuning found none that are surely better."
    if standings.decision.out_of_time and standings.is_decided:
        return " With more --max-minutes, it might find a cheaper order."
    return ""


def _without_prices(standings: Standings) -> Iterator[Line]:
    if not standings.has_prices:
        yield "Cost", "unknown, so the fewest hosts win. Give each host a fleet_price_per_hour, which costs no run."


def _how_well(leader: MeasuredCandidate, standings: Standings) -> Iterator[str]:
    quality = standings.quality(leader)
    assert quality and leader.capacity
    if not is_lossy(leader.capacity.series.example):
        yield "it is the model as it was published, with nothing lost for speed."
    elif quality.state == "passed" and quality.gap:
        yield f"it passes our check against the model as it was published ({gap_words(quality.gap)})."
    elif quality.state == "undecided":
        yield f"our check against the model as it was published is undecided: {quality.why}."
    else:
        yield f"it was not held against the unquantised model, as {quality.why}."
    others = _best_of_other_models(leader, standings)
    if score := standings.score(leader):
        yield f"Of {plural(score.rows, 'request')} of yours, it gets {score_words(score)} right."
        yield from greedy_words(score)
        for other in others:
            if theirs := standings.score(other):
                yield f"{other.candidate.model_id} gets {score_words(theirs)}."
        return
    yield "Its answers were not scored, which takes an expected answer in the rows of your log."
    if others:
        yield "So every model that you named was taken to be good enough."


def _runners_up(leader: MeasuredCandidate, standings: Standings, currency: str | None) -> Iterator[Line]:
    def words(each: MeasuredCandidate) -> str:
        described = f"{model_words(each)} on {hosts_words(each)} like {each.candidate.host}"
        if (each.candidate.model, each.candidate.host) == (leader.candidate.model, leader.candidate.host):
            described += f", as {each.candidate.server}"
        return described + cost_clause(each, currency)

    others = [each for each in standings.ranked if each is not leader]
    usable = [each for each in others if each.hosts_to_order and standings.is_in_the_running(each)]
    usable.sort(key=standings.likely_cost)
    if usable:
        yield "Runner-up", f"{words(usable[0])}."
    elif others and standings.states[others[0]] != "cannot work":
        yield (
            "Runner-up",
            f"no other will do. The nearest, {others[0].candidate.name}, {why_it_stands(others[0], standings)}.",
        )
    shown = {leader.candidate.family, *(each.candidate.family for each in usable[:1])}
    for each in usable:
        if each.candidate.family not in shown and len(shown) < REASONS_SHOWN:
            shown.add(each.candidate.family)
            yield "With another model", f"{words(each)}."
    if unfit := [each for each in others if standings.states[each] == "cannot work"]:
        more = f" All findings has {len(unfit) - 1} more that cannot." if unfit[1:] else ""
        yield "Not tried", f"{unfit[0].candidate.name} {why_it_stands(unfit[0], standings)}.{more}"
    ours = standings.cost(leader, leader.hosts_to_order)
    for each in others:
        if (
            each not in usable
            and standings.states[each] != "same type"
            and standings.cost(each, each.hosts_to_order) < ours
        ):
            passed_over = f"{words(each)}. It {why_it_stands(each, standings)}."
            if standings.states[each] == "scores lower":
                passed_over += " If that is enough for you, set fleet_min_score below it."
            yield "Cheaper, but passed over", passed_over
            return


def _best_of_other_models(leader: MeasuredCandidate, standings: Standings) -> list[MeasuredCandidate]:
    best: dict[str, MeasuredCandidate] = {}
    for each in standings.ranked:
        if each.candidate.family != leader.candidate.family and each.capacity:
            best.setdefault(each.candidate.family, each)
    return list(best.values())


def _how_sure(leader: MeasuredCandidate, standings: Standings) -> Iterator[str]:
    assert leader.count and leader.estimate
    states = standings.states
    if close := [each.candidate.name for each, state in states.items() if state == "too close to tell"]:
        yield f"The choice is a near tie with {first_few(close)}, which more runs would not settle."
    elif "not cheaper" in states.values() and not standings.open:
        yield f"With noise allowed for, no other candidate that will do looks over {TOLERANCE:.0%} cheaper."
    for other in _best_of_other_models(leader, standings):
        ours, theirs = standings.score(leader), standings.score(other)
        is_likely_better = ours and theirs and ours.right.value - theirs.right.value < limits.SCORE.bound
        if is_likely_better and standings.bars.min_score is None and other.hosts_to_order:
            yield f"{other.candidate.model_id} may well answer better, but too few requests were scored to be sure."
    if rivals := [each.candidate.host for each in states if standings.may_win_on_another_machine(each)]:
        yield f"Machines of one type can differ by {MARGIN:.0%}, which could put {first_few(rivals)} ahead."
    replayed = leader.estimate.confirmation
    if leader.count.enough and replayed and replayed.slo_check.meets:
        share = "Your busiest minutes were" if replayed.hosts == 1 else "One host's share of your busiest minutes was"
        yield f"{share} replayed on the real server, and it kept your limits over {replayed.requests:,} requests."
        yield f"The number of hosts allows for a server that is {leader.estimate.caution - 1:.0%} slower."
    else:
        yield confidence(leader.count)
    yield from weakness_notes(leader.count)


def _table(standings: Standings, currency: str | None) -> Table:
    rows = [_row(each, standings, currency) for each in standings.ranked]
    return Table(without_uniform_columns(rows, ["Build", "Settings"]))


def _row(each: MeasuredCandidate, standings: Standings, currency: str | None) -> Row:
    candidate = each.candidate
    hosts, cost, score = each.hosts_to_order, monthly_cost(each), standings.score(each)
    return {
        "Model": candidate.family,
        "Precision": (precision_of(each) or "").upper(),
        "Host": candidate.host,
        "Build": candidate.build,
        "Settings": candidate.variant,
        "Hosts": Cell(number_of_hosts(each), hosts) if hosts else "",
        "Cost a month": Cell(monthly_cost_words(each, currency), cost) if cost else "",
        "Right": Cell(f"{score.right.value:.0%}", score.right.value) if score else "",
        "Times measured": number(candidate.starts),
        "Standing": standings.states[each],
    }
