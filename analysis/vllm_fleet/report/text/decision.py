"""A decision's candidates in words: what each is, what it would cost, and why it stands where it does."""

from collections.abc import Iterator

from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.standings import Standings
from vllm_fleet.report.text.formatting import HOURS_A_MONTH, money, plural
from vllm_fleet.report.text.quality import score_words
from vllm_fleet.report.text.workloads import without_acronyms

_WEIGHTS = {"bf16": "16 bits", "fp16": "16 bits", "fp32": "32 bits", "w8a8": "8 bits"}


def precision_of(each: MeasuredCandidate) -> str | None:
    return each.capacity.series.example.precision if each.capacity else each.candidate.quantize


def model_words(each: MeasuredCandidate) -> str:
    """Returns the model with its precision, as in: Qwen/Qwen3-4B in 8 bits (W8A8)."""
    precision = precision_of(each)
    if not precision:
        return each.candidate.model_id
    name = f"{_WEIGHTS[precision]} ({precision.upper()})" if precision in _WEIGHTS else precision.upper()
    return f"{each.candidate.model_id} in {name}"


def monthly_cost(each: MeasuredCandidate) -> float | None:
    hosts, price = each.hosts_to_order, each.candidate.price
    return hosts * price * HOURS_A_MONTH if hosts and price else None


def _hosts_from_and_to(each: MeasuredCandidate) -> list[int]:
    """Until a number is confirmed, it lies between the likeliest and the one that allows for the noise of few runs."""
    if not (each.count and each.hosts_to_order):
        return []
    return sorted({each.count.recommended, each.count.enough or each.hosts_to_order})


def number_of_hosts(each: MeasuredCandidate) -> str:
    ends = _hosts_from_and_to(each)
    is_one_estimate = len(ends) == 1 and not (each.count and each.count.enough)
    return f"about {ends[0]}" if is_one_estimate else " to ".join(map(str, ends))


def hosts_words(each: MeasuredCandidate) -> str:
    return f"{number_of_hosts(each)} host{'' if each.hosts_to_order == 1 else 's'}"


def monthly_cost_words(each: MeasuredCandidate, currency: str | None) -> str:
    """Returns the cost or its range, or nothing if it is unknown."""
    price = each.candidate.price
    return " to ".join(money(hosts * price * HOURS_A_MONTH, currency) for hosts in _hosts_from_and_to(each) if price)


def cost_clause(each: MeasuredCandidate, currency: str | None) -> str:
    cost = monthly_cost_words(each, currency)
    return f", for {cost} a month" if cost else ""


def why_it_stands(each: MeasuredCandidate, standings: Standings) -> str:
    """Returns the candidate's state with its cause, as a clause."""
    state = standings.states[each]
    quality = standings.quality(each)
    score = standings.score(each)
    if state == "cannot work":
        return f"cannot work: {(each.why_it_cannot_work or '').rstrip('.')}"
    if state == "fails on quality" and quality:
        return f"fails the quality check: {quality.why}"
    if state == "quality in doubt":
        return f"cannot be recommended, as {standings.doubt_about_answers(each)}"
    if state == "scores too low" and score:
        return f"gets {score_words(score)} right, which is below fleet_min_score"
    if state == "scores lower" and score:
        return f"gets {score_words(score)} right, which is surely less than the best of your models"
    if state == "misses the SLO" and each.estimate:
        why = each.estimate.why_no_replay if each.count else each.estimate.why_none
        return without_acronyms(f"misses the SLO: {why}")
    if state == "same type":
        return "is counted by a slower host of its type"
    return {"too close to tell": "is too close to tell", "not cheaper": "is not cheaper"}.get(state, state)


def news_between(earlier: Standings | None, now: Standings, currency: str | None) -> Iterator[str]:
    """Yields a line for each candidate that has had more runs, or stands elsewhere."""
    before = earlier.states if earlier else {}
    for each, state in now.states.items():
        if state == "not measured" or before.get(each) == state:
            continue
        words = f"{each.candidate.name} {why_it_stands(each, now)}"
        if each.hosts_to_order:
            words += (
                f" ({hosts_words(each)}{cost_clause(each, currency)}, after {plural(each.candidate.starts, 'start')})"
            )
        yield words
