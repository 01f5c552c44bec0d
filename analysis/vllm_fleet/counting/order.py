"""Which server's hosts come cheapest for a demand, and whether that is sure.

That need not be the one with the cheapest token: hosts come in whole numbers, and half of a large one may stand idle.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.compare.groups.turns import margin_between
from vllm_fleet.compare.ranking.eligibility import Remedy, ServersToRank, UndecidedReason, too_noisy
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking, did_like_work, undecided_on, untried_load_reason
from vllm_fleet.compare.ranking.instances import look_alike
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.counting.host_count import HostCount

TOLERANCE = 0.1  # A choice stands if no other can be cheaper by more than this.


@dataclass(frozen=True)
class Uncounted:
    """Why a server has no number of hosts."""

    why: str
    remedy: Remedy | None  # None if no number would do.


@dataclass(frozen=True)
class Order:
    """The servers, ranked by what their hosts would cost."""

    best: HostCount
    others: list[HostCount]  # Cheapest first or, without prices, fewest first.
    twins: list[HostCount]  # The other instances of the best one's type, none of which takes more hosts.
    doubts: list[UndecidedReason]  # About which server is best.
    unconfirmed: UndecidedReason | None  # About the best one's number.

    @property
    def undecided_reasons(self) -> list[UndecidedReason]:
        return self.doubts + ([self.unconfirmed] if self.unconfirmed else [])


def choose_order(
    servers: ServersToRank,
    counts: Mapping[Capacity, HostCount],
    uncounted: Mapping[Capacity, Uncounted],
    ranking: Ranking | None,
) -> Order | None:
    """Ranks the servers by their hosts, or returns None if none has a number. `ranking` is by their best loads."""
    counted = [each for each in servers.eligible if each in counts]
    by_cost = any(each.price for each in counted)

    def cost(capacity: Capacity, hosts: int) -> float:
        return hosts * (capacity.price or 0) if by_cost else hosts

    slowness = {each: (counts[each].recommended, -each.best_speed) for each in counted if each.price or not by_cost}
    slowest = []
    for each in slowness:
        comparable = {other: slowness[other] for other in slowness if did_like_work(other, each)}
        if slowest_of_its_type(each, comparable) is each:
            slowest.append(counts[each])
    if not slowest:
        return None
    best, *others = sorted(slowest, key=lambda each: (cost(each.capacity, each.recommended), _tie_breaker(each)))

    doubts = [*servers.absent, *servers.doubts[best.capacity.series]]
    if ranking:
        doubts += [each for each in ranking.undecided_reasons if each.remedy is Remedy.REDO_SUSPECT]
    to_beat = cost(best.capacity, best.needed) / (1 + TOLERANCE)
    for other in others:
        doubts += _doubts_about(best, other, to_beat / cost(other.capacity, 1))
    for each in servers.eligible:
        name = each.series.name
        if each in counts and by_cost and not each.price:
            doubts.append(undecided_on(each, f"{name} has no price", Remedy.PRICE))
        elif each in uncounted and (remedy := uncounted[each].remedy):
            doubts.append(undecided_on(each, f"{name} has no number of hosts, as {uncounted[each].why}", remedy))
        elif each in uncounted and look_alike(each, best.capacity):
            reason = f"{name} is of the same type as {best.capacity.series.name}, and misses the SLO"
            doubts.append(undecided_on(each, reason, Remedy.NONE))
    same_work = [each for each in others if did_like_work(best.capacity, each.capacity)]
    twins = [counts[each] for each in counted if _are_twins(each, best.capacity)]
    return Order(best, same_work, twins, list(dict.fromkeys(doubts)), _unconfirmed(best))


def slowest_of_its_type(one: Capacity, slowness: Mapping[Capacity, tuple[float, ...]]) -> Capacity:
    """An order is for machines that were not measured, so a type counts by its slowest instance."""
    instances = [other for other in slowness if other is one or look_alike(other, one)]
    return max(instances, key=slowness.__getitem__)


def joint_margin(*margins: float) -> float:
    """Returns the factor by which a ratio may be off, given those by which its independent parts may be."""
    return math.exp(math.hypot(*map(math.log, margins)))


def _are_twins(one: Capacity, other: Capacity) -> bool:
    return one is not other and look_alike(one, other) and did_like_work(one, other)


def _tie_breaker(count: HostCount) -> tuple[bool, float]:
    """A key that puts a confirmed number first, and then the one with the most to spare for its price."""
    return not count.enough, -(count.highest_rate or 0) / count.recommended / (count.capacity.price or 1)


def _doubts_about(best: HostCount, other: HostCount, hosts_to_win: float) -> Iterator[UndecidedReason]:
    """Yields why the other might need fewer than `hosts_to_win`."""
    ours, theirs = best.capacity, other.capacity
    name = theirs.series.name
    if not did_like_work(ours, theirs):
        yield undecided_on(theirs, f"{name} read or wrote another amount of text", Remedy.EQUAL_LENGTHS)
        return
    if hosts_to_win <= 1:
        return
    if not other.estimate:  # Without a model, nothing is known of the loads that were not tried.
        room = theirs.upper_bound_beside(ours) / theirs.best_speed
        if theirs.carries_every_rate or other.needed_if_faster(room) < hosts_to_win <= other.needed:
            yield untried_load_reason(theirs, ours)
            return
    if best.margin is None or other.margin is None:
        yield too_noisy(f"{ours.series.name} or {name} has one run, so the noise is unknown", [ours, theirs])
        return
    apart = margin_between(ours.series, theirs.series)
    if other.needed_if_faster(joint_margin(best.margin, other.margin, 1 + apart)) >= hosts_to_win:
        return
    if apart and other.needed_if_faster(1 + apart) < hosts_to_win:
        yield UndecidedReason(f"{name} would need less on a machine or a day that is {apart:.0%} faster", Remedy.NONE)
    else:
        yield too_noisy(f"the noise is too large to tell {ours.series.name} from {name}", [ours, theirs])


def _unconfirmed(best: HostCount) -> UndecidedReason | None:
    name = best.capacity.series.name
    if best.enough or not best.capacity.series.kind.slo_latencies:
        return None
    if not best.estimate:
        return undecided_on(best.capacity, f"the hosts of {name} would only keep up on average", Remedy.SLO)
    if why := best.estimate.why_no_replay:
        return undecided_on(best.capacity, why, Remedy.NONE)
    return undecided_on(best.capacity, f"no replay has confirmed the hosts of {name}", Remedy.REPLAY)
