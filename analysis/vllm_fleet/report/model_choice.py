"""Sets different models against each other. With a least score, the cheapest that reaches it wins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm_fleet.compare.confidence_intervals import TIE, ratio
from vllm_fleet.compare.groups.turns import margin_between
from vllm_fleet.compare.ranking.eligibility import Remedy, ServersToRank, UndecidedReason, too_noisy
from vllm_fleet.compare.ranking.fastest_and_cheapest import undecided_on, untried_load_reason
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.order import Order, choose_order
from vllm_fleet.report.group_findings import GroupFindings


@dataclass(frozen=True)
class Candidate:
    of_model: GroupFindings
    capacity: Capacity

    @property
    def count(self) -> HostCount | None:
        return self.of_model.host_counts.get(self.capacity)

    @property
    def why_excluded(self) -> str | None:
        return self.of_model.servers.excluded.get(self.capacity.series)

    @property
    def requests_a_second(self) -> float:
        """Of one host. Requests are compared and not tokens, because each model has tokens of its own."""
        return self.capacity.rate(REQUEST_THROUGHPUT) or 0


@dataclass(frozen=True)
class ModelChoice:
    candidates: list[Candidate]  # The winner, the others that may win from the cheapest up, and then the rest.
    winner: Candidate | None  # None without a least score, or if no server reaches it within the SLO.
    doubts: list[UndecidedReason]
    order: Order | None = None


def choose_model(models: Sequence[GroupFindings], absent: list[UndecidedReason], has_min_score: bool) -> ModelChoice:
    """`models` had one workload, and `absent` are those that were to have it too."""
    candidates = []
    for each in models:
        candidates += [Candidate(each, one) for one in each.servers.capacities if not one.series.labels.superseded]
    by_cost = any(each.capacity.price for each in candidates)
    candidates.sort(key=lambda each: _place(each, by_cost))
    if not has_min_score:
        return ModelChoice(candidates, None, [])

    servers = _all_servers(models, absent)
    counts = {capacity: count for each in models for capacity, count in each.host_counts.items()}
    uncounted = {capacity: why for each in models for capacity, why in each.uncounted.items()}
    if counts or uncounted:
        if not (order := choose_order(servers, counts, uncounted, None)):
            return ModelChoice(candidates, None, [])
        winner = next(each for each in candidates if each.capacity is order.best.capacity)
        own = winner.of_model.order.doubts if winner.of_model.order else []
        doubts = list(dict.fromkeys([*order.doubts, *own]))
        return ModelChoice(_first(winner, candidates), winner, doubts, replace(order, doubts=doubts))

    rankings = {each.capacity: each.of_model.cheapest if by_cost else each.of_model.fastest for each in candidates}
    leaders = [each for each in candidates if (ranking := rankings[each.capacity]) and ranking.leader is each.capacity]
    if not leaders:
        return ModelChoice(candidates, None, [])
    winner = leaders[0]
    own_ranking = rankings[winner.capacity]
    assert own_ranking
    doubts = [*own_ranking.undecided_reasons, *servers.absent]
    for other in candidates:
        if other.of_model is not winner.of_model and not other.why_excluded:
            doubts += _doubts_about(winner, other, by_cost)
    return ModelChoice(_first(winner, candidates), winner, list(dict.fromkeys(doubts)))


def _place(candidate: Candidate, by_cost: bool) -> tuple[bool, bool, bool, float, float]:
    price = candidate.capacity.price if by_cost else 1
    count = candidate.count
    cost = count.recommended * (price or 0) if count else float("inf")
    speed = candidate.requests_a_second
    return bool(candidate.why_excluded), not speed, not price, cost, -speed / (price or 1)


def _first(winner: Candidate, candidates: list[Candidate]) -> list[Candidate]:
    return [winner, *(each for each in candidates if each is not winner)]


def _all_servers(models: Sequence[GroupFindings], absent: list[UndecidedReason]) -> ServersToRank:
    merged = ServersToRank(models[0].group, [], [], {}, list(absent), {})
    for servers in (each.servers for each in models):
        merged.eligible.extend(servers.eligible)
        merged.absent.extend(servers.absent)
        merged.doubts.update(servers.doubts)
    return merged


def _doubts_about(winner: Candidate, rival: Candidate, by_cost: bool) -> list[UndecidedReason]:
    """Why another model's server might be better by more than a tie."""
    ours, theirs = winner.capacity, rival.capacity
    name = f"{rival.of_model.group.family} on {theirs.series.name}"
    if by_cost and not theirs.price:
        return [undecided_on(theirs, f"{name} has no price", Remedy.PRICE)]
    assert ours.point
    cheaper = theirs.price / ours.price if by_cost and theirs.price and ours.price else 1
    if not theirs.point:
        if theirs.is_unknown:
            return [undecided_on(theirs, f"{name} lacks a figure that the ranking needs", Remedy.REQUEST_TIMES)]
        at_most = theirs.series.points[min(theirs.series.points, key=lambda load: load.order)].mean(REQUEST_THROUGHPUT)
        may_win = theirs.upper_bound and (at_most or 0) >= winner.requests_a_second * cheaper
        return [untried_load_reason(theirs)] if may_win else []
    lead = ratio([theirs.point.samples(REQUEST_THROUGHPUT)], [ours.point.samples(REQUEST_THROUGHPUT)]).times(cheaper)
    interval = lead.with_margin(margin_between(ours.series, theirs.series)).interval
    if interval is None:
        return [too_noisy(f"it or {name} has one run, so the noise is unknown", [ours, theirs])]
    least = interval[0] * (1 + TIE)
    if least > theirs.upper_bound_beside(ours) / theirs.best_speed and not theirs.carries_every_rate:
        return []
    if least > 1:
        return [untried_load_reason(theirs, ours)]
    return [too_noisy(f"the noise is too large to tell it from {name}", [ours, theirs])]
