"""How many hosts a target rate takes, and which server's come cheapest.

That need not be the one with the cheapest token: hosts come in whole numbers, and half of a large one may stand idle.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vllm_fleet.compare.confidence_intervals import ALPHA, mean_interval
from vllm_fleet.compare.groups.turns import margin_between
from vllm_fleet.compare.ranking.eligibility import Remedy, ServersToRank, UndecidedReason, too_noisy
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking, did_like_work, undecided_on, untried_load_reason
from vllm_fleet.compare.ranking.instances import instances_of_types, look_alike
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT


@dataclass(frozen=True)
class HostCount:
    """How many hosts of one server a target rate takes."""

    capacity: Capacity
    likely: int  # At the mean rate of its best load.
    fewest: int  # Fewer are not enough at any load up to the highest tried.
    enough: int | None  # This many are, with 95% confidence. None if no number is shown to be.
    doubt: UndecidedReason | None  # Why the fewest and the enough differ.

    @property
    def recommended(self) -> int:
        return self.enough or self.likely

    @property
    def hourly_cost(self) -> float | None:
        return self.recommended * self.capacity.price if self.capacity.price else None


@dataclass(frozen=True)
class HostCountRanking:
    """The servers, ranked by what enough hosts of each would cost."""

    best: HostCount
    others: list[HostCount]  # Cheapest first or, without prices, fewest first.
    undecided_reasons: list[UndecidedReason]


def _hosts_at(served_rate: float, target_rate: float) -> int:
    return max(1, math.ceil(round(target_rate / served_rate, 9)))


def count_hosts(capacity: Capacity, target_rate: float, server_count: int) -> HostCount | None:
    """The hosts for a target rate, from the t interval of one host's rate, Bonferroni-corrected among the servers."""
    served = capacity.rate(REQUEST_THROUGHPUT)
    if not (served and capacity.point):
        return None
    alpha = ALPHA / max(1, server_count)
    at_best = mean_interval(capacity.point.samples(REQUEST_THROUGHPUT), alpha)
    most_served = at_best[1] if at_best else served
    fewest = _hosts_at(most_served * capacity.upper_bound / capacity.best_speed, target_rate)
    enough = None
    if capacity.confirmed_point:
        samples = capacity.confirmed_point.without_suspects().samples(REQUEST_THROUGHPUT)
        if interval := mean_interval(samples, alpha):
            enough = _hosts_at(interval[0], target_rate)

    name = capacity.series.name
    if fewest == enough:
        doubt = None
    elif why := capacity.doubt_at(capacity.point.load):
        doubt = undecided_on(capacity, f"{name}: {why}", Remedy.MORE_LOADS)
    elif capacity.point.suspect:
        doubt = UndecidedReason(f"the rate of {name} rests on suspect runs", Remedy.REDO_SUSPECT)
    elif at_best and fewest < _hosts_at(most_served, target_rate):
        doubt = untried_load_reason(capacity)
    else:
        doubt = too_noisy(f"the runs of {name} do not fix its rate", [capacity])
    return HostCount(capacity, likely=_hosts_at(served, target_rate), fewest=fewest, enough=enough, doubt=doubt)


def rank_by_host_count(
    servers: ServersToRank, ranking: Ranking, host_counts: Mapping[Capacity, HostCount], target_rate: float
) -> HostCountRanking | None:
    """Ranks servers by the cost of enough hosts or, without prices, by their number. `ranking` is by the same."""
    by_cost = ranking.leader.price is not None
    instances = instances_of_types(ranking.best_first)
    # An order is for machines that were not measured, so a type counts by its slowest instance.
    slowest = dict.fromkeys(instances[capacity][-1] for capacity in ranking.best_first)
    counts = [host_counts[capacity] for capacity in slowest if capacity in host_counts]
    if not counts:
        return None

    def cost(capacity: Capacity, hosts: int) -> float:
        return hosts * (capacity.price or 1) if by_cost else hosts

    # The sort is stable, so at equal cost the server with the most to spare is first.
    best, *others = sorted(counts, key=lambda count: cost(count.capacity, count.recommended))
    best_cost = cost(best.capacity, best.recommended)
    reasons = servers.absent + [each for each in ranking.undecided_reasons if each.remedy is Remedy.REDO_SUSPECT]
    if best.doubt:
        reasons.append(best.doubt)
    standings = {each.capacity: each.standing for each in ranking.runners_up}
    for other in others:
        capacity = other.capacity
        fewest = math.ceil(other.fewest * capacity.upper_bound / capacity.upper_bound_beside(best.capacity))
        if other.enough is None or cost(capacity, other.fewest) < best_cost:
            if other.doubt:
                reasons.append(other.doubt)
        elif cost(capacity, fewest) < best_cost:
            reasons.append(untried_load_reason(capacity, best.capacity))
        elif margin := margin_between(best.capacity.series, capacity.series):
            is_behind = ranking.leader in instances[best.capacity] and standings.get(capacity) in ("behind", "tied")
            on_a_good_day = _hosts_at((capacity.rate(REQUEST_THROUGHPUT) or 0) * (1 + margin), target_rate)
            if not is_behind and cost(capacity, on_a_good_day) < best_cost:
                reason = f"{capacity.series.name} would need less on a machine or a day that is {margin:.0%} faster"
                reasons.append(UndecidedReason(reason, Remedy.NONE))
    counted = {each.series for count in counts for each in instances[count.capacity]}
    for each in servers.eligible:
        if each.series in counted:
            continue
        name = each.series.name
        if by_cost and not each.price:
            if each.upper_bound:
                reasons.append(undecided_on(each, f"{name} has no price", Remedy.PRICE))
        elif each.point and not did_like_work(best.capacity, each):
            reasons.append(undecided_on(each, f"{name} read or wrote another amount of text", Remedy.EQUAL_LENGTHS))
        elif each.point or each.is_unknown:
            reasons.append(undecided_on(each, f"{name} lacks a figure that the count needs", Remedy.REQUEST_TIMES))
        elif look_alike(each, best.capacity) and not all(look_alike(each, other) for other in servers.eligible):
            reason = f"{name} is of the same type as {best.capacity.series.name}, and misses the SLO"
            reasons.append(undecided_on(each, reason, Remedy.MORE_LOADS))
        elif each.upper_bound:
            # It meets the SLO at no load tried, so its requests a second are reckoned from its tokens.
            share = each.upper_bound / best.capacity.best_speed
            fewest = _hosts_at((best.capacity.rate(REQUEST_THROUGHPUT) or 0) * share, target_rate)
            if cost(each, fewest) < best_cost:
                reasons.append(untried_load_reason(each))
    return HostCountRanking(best, others, list(dict.fromkeys(reasons)))
