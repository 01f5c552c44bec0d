"""Ranks a group's servers by speed or by cost, each at its best load within the SLO, and says whether that is sure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from vllm_fleet.compare.confidence_intervals import TIE, Ratio, is_narrow
from vllm_fleet.compare.groups.series import Series
from vllm_fleet.compare.ranking.eligibility import Remedy, ServersToRank, UndecidedReason, too_noisy
from vllm_fleet.compare.ranking.instances import look_alike
from vllm_fleet.compare.ranking.leads import Leads
from vllm_fleet.compare.slo.capacity import Capacity, load_ratio

_ALPHA = 0.02  # A lead can be shown in several ways, which together err about 2.5% of the time.

Standing = Literal["behind", "tied", "same type", "undecided"]


@dataclass(frozen=True)
class RunnerUp:
    """A ranked server other than the leader, and how far the leader is ahead of it."""

    capacity: Capacity
    lead: Ratio  # The leader's score over this one's.
    bounds: tuple[float, float] | None  # Of the lead: for the noise, the margin and the loads not tried.
    standing: Standing
    margin: float = 0  # That the lead had to clear, for another machine, day or start.


@dataclass(frozen=True)
class Ranking:
    leader: Capacity
    runners_up: list[RunnerUp]  # Best first.
    not_ranked: dict[Series, str]  # With the reason.
    undecided_reasons: list[UndecidedReason]

    @property
    def decided(self) -> bool:
        return not self.undecided_reasons

    @property
    def best_first(self) -> list[Capacity]:
        return [self.leader, *(runner_up.capacity for runner_up in self.runners_up)]

    @property
    def may_overtake(self) -> list[Capacity]:
        """The rivals that would lead after one more step of load, if every curve went on as it last did."""
        gain = self.leader.last_gain
        rising = [each for each in self.standing("behind") if len(each.capacity.within) > 1]
        return [each.capacity for each in rising if each.capacity.last_gain > each.lead.value * gain]

    def standing(self, standing: Standing) -> list[RunnerUp]:
        return [runner_up for runner_up in self.runners_up if runner_up.standing == standing]


def did_like_work(one: Capacity, other: Capacity) -> bool:
    """Whether two servers read and wrote about as much, at a load that both have, as prompts can differ by load."""
    if one.series.example.family != other.series.example.family:
        return True  # Two models count the same requests in tokens of their own.
    shared = [load for load in one.series.points if load in other.series.points]
    if shared:
        return one.series.points[shared[-1]].did_like_work(other.series.points[shared[-1]])
    return not (one.point and other.point) or one.point.did_like_work(other.point)


def undecided_on(capacity: Capacity, reason: str, remedy: Remedy) -> UndecidedReason:
    """An undecided reason whose remedy lies on this server's host."""
    return UndecidedReason(reason, remedy, hosts=(capacity.series.labels.host,))


def untried_load_reason(capacity: Capacity, leader: Capacity | None = None) -> UndecidedReason:
    """The reason to give for a server that might do more at a load that was not tried."""
    name = capacity.series.name
    if any(each.meets is None for each in capacity.attainments):
        return undecided_on(capacity, f"the results of {name} lack a figure that the SLO needs", Remedy.REQUEST_TIMES)
    if capacity.contradiction:
        return undecided_on(capacity, f"{name}: {capacity.contradiction}", Remedy.MORE_LOADS)
    if leader and leader.point and capacity.untried_peak(leader) > capacity.upper_bound:
        reason = f"{name} was not tried at {leader.point.load}, where {leader.series.name} does best"
        return undecided_on(capacity, reason, Remedy.SAME_LOADS)
    if capacity.is_rising:
        reason = f"{name} was still gaining at {capacity.loads[-1]}, the highest load tried"
    elif capacity.highest:
        beyond = capacity.next_load(capacity.highest) or capacity.highest
        reason = f"the limit of {name} lies somewhere between {capacity.highest} and {beyond}"
    else:
        reason = f"{name} misses the SLO at {capacity.loads[0]}, and no lower load was tried"
    return undecided_on(capacity, reason, Remedy.MORE_LOADS)


class Ranker:
    """Makes one ranking, by speed or by cost."""

    def __init__(self, servers: ServersToRank, by_cost: bool) -> None:
        self.servers = servers
        self.by_cost = by_cost
        self.metric = servers.group.kind.lead
        self.leads = Leads(servers.eligible, self.metric)
        self.not_ranked = dict(servers.excluded)
        self.undecided_reasons = list(servers.absent)

    def ranking(self) -> Ranking | None:
        eligible = self.servers.eligible
        scored = [each for each in eligible if each.point and self._price(each)]
        scored.sort(
            key=lambda each: (self.leads.speed_of_type(each) / self._price(each), self._score(each)), reverse=True
        )
        if not scored:
            return None
        leader = scored[0]
        runners_up = []
        for each in scored[1:]:
            if did_like_work(leader, each):
                runners_up.append(self._against(leader, each))
            else:
                predicate = "read or wrote another amount of text"
                self._leave_out(each, "a different amount of text", predicate, Remedy.EQUAL_LENGTHS)
        if any(each.standing == "undecided" for each in runners_up):
            runners_up = [self._among_all_pairs(leader, each, len(scored)) for each in runners_up]
        for each in eligible:
            if each not in scored:
                self._consider_unscored(leader, each)
        self.undecided_reasons += self.servers.doubts[leader.series]
        if not leader.confirmed_point:
            self.undecided_reasons += self._unsure_load(leader)
        return Ranking(leader, runners_up, self.not_ranked, list(dict.fromkeys(self.undecided_reasons)))

    def _price(self, capacity: Capacity) -> float:
        return (capacity.price or 0) if self.by_cost else 1

    def _score(self, capacity: Capacity) -> float:
        return capacity.best_speed / self._price(capacity)

    def _leave_out(self, capacity: Capacity, why: str, predicate: str, remedy: Remedy) -> None:
        self.not_ranked[capacity.series] = why
        self.undecided_reasons.append(undecided_on(capacity, f"{capacity.series.name} {predicate}", remedy))

    def _consider_unscored(self, leader: Capacity, other: Capacity) -> None:
        if not self._price(other) and other.upper_bound:
            self._leave_out(other, "no price", "has no price", Remedy.PRICE)
        elif other.is_unknown or not other.attainments:
            self._leave_out(other, "a figure is missing", "lacks a figure that the ranking needs", Remedy.REQUEST_TIMES)
        else:
            self.not_ranked[other.series] = "not within the SLO"
            if any(point.suspect for point in other.series.points.values()):
                reason = f"{other.series.name} misses the SLO in suspect runs"
                self.undecided_reasons.append(UndecidedReason(reason, Remedy.REDO_SUSPECT))
            elif self.leads.ranks_types and look_alike(leader, other):
                reason = f"{other.series.name} is of the same type as {leader.series.name}, and misses the SLO"
                self.undecided_reasons.append(undecided_on(other, reason, Remedy.MORE_LOADS))
            elif other.upper_bound and other.upper_bound / self._price(other) * (1 + TIE) >= self._score(leader):
                self.undecided_reasons.append(untried_load_reason(other))

    def _against(self, leader: Capacity, other: Capacity) -> RunnerUp:
        """Compares the leader with another server, and notes why the lead is undecided if it is.

        To be the best it must beat every rival, so no test needs a correction for their number.
        """
        lead = self.leads.at_best(leader, other).times(self._price(other) / self._price(leader))
        alpha = _ALPHA / self._possible_best_loads(leader, lead)
        noise = self._bounds(self.leads, leader, other, alpha)
        if self.leads.are_of_one_type(leader, other):
            return RunnerUp(other, lead, noise, "same type")
        if other.carries_every_rate:
            reason = f"{other.series.name} carried {other.loads[-1]}, the highest load tried, so its limit is unknown"
            self.undecided_reasons.append(undecided_on(other, reason, Remedy.MORE_LOADS))
            return RunnerUp(other, lead, None, "undecided")
        names = (leader.series.name, other.series.name)
        if not noise:
            reason = "{} or {} has one run, so the noise is unknown".format(*names)
            self.undecided_reasons.append(too_noisy(reason, [leader, other]))
            return RunnerUp(other, lead, None, "undecided")
        # Widen the interval by what either might gain at loads not tried, and what the leader may not keep.
        room = other.upper_bound_beside(leader) / other.best_speed
        leader_room = leader.upper_bound_beside(other) / leader.best_speed
        confirmed_share = leader.speed(leader.confirmed_point) / leader.best_speed
        bounds = (noise[0] * confirmed_share / room, noise[1] * leader_room)
        as_measured = lead.with_margin(0).interval_at(alpha) or noise  # Of these very machines, on this day.
        stand_in = self.leads.stand_in(leader, other)
        slowest_share = stand_in.best_speed / leader.best_speed
        widened = (as_measured[0] * slowest_share * confirmed_share / room, as_measured[1] * leader_room)
        reasons: list[UndecidedReason] = []
        if bounds[0] > 1:
            reasons += self._rests_on_suspects(leader, other, alpha, room / confirmed_share)
        elif is_narrow(widened):
            return RunnerUp(other, lead, widened, "tied")
        elif noise[0] / room > 1:  # Only the doubt about the leader's own load is in the way.
            reasons += self._unsure_load(leader)
        elif room > 1 and lead.value < room * (1 + max(TIE, lead.margin)):
            reasons.append(untried_load_reason(other, leader))
        elif is_narrow(as_measured) and stand_in is leader:
            reasons += self._unsure_load(leader) or [untried_load_reason(leader)]
        elif lead.repeats > 1 and as_measured[1] * slowest_share < 1 + lead.margin:
            reasons.append(self._too_close(stand_in, other, lead.margin))
        else:
            distance = max(lead.log - math.log(room) - math.log1p(lead.margin), math.log1p(TIE))
            needed = lead.repeats_to_resolve(distance, alpha) if lead.repeats > 1 else None
            reason = "the noise is too large to tell {} from {}".format(*names)
            reasons.append(too_noisy(reason, [leader, other], needed))
        self.undecided_reasons += reasons
        margin = 0 if self.leads.have_instances(leader, other) else lead.margin
        return RunnerUp(other, lead, bounds, "behind" if bounds[0] > 1 and not reasons else "undecided", margin)

    def _too_close(self, ours: Capacity, other: Capacity, margin: float) -> UndecidedReason:
        both = f"{ours.series.name} and {other.series.name}"
        if self.leads.have_instances(ours, other):
            return UndecidedReason(f"the types of {both} differ too little beside their own instances", Remedy.NONE)
        return UndecidedReason(
            f"{both} are closer than the {margin:.0%} by which machines and days differ", Remedy.NONE
        )

    def _among_all_pairs(self, leader: Capacity, runner_up: RunnerUp, count: int) -> RunnerUp:
        """Without a winner, to call one server behind is to pick one of all pairs, and needs their correction."""
        if runner_up.standing != "behind" or not runner_up.bounds:
            return runner_up
        alpha = _ALPHA / self._possible_best_loads(leader, runner_up.lead)
        usual = self._bounds(self.leads, leader, runner_up.capacity, alpha)
        strict = self._bounds(self.leads, leader, runner_up.capacity, alpha / math.comb(count, 2))
        assert usual and strict
        bounds = (runner_up.bounds[0] * strict[0] / usual[0], runner_up.bounds[1] * strict[1] / usual[1])
        return replace(runner_up, bounds=bounds, standing="behind" if bounds[0] > 1 else "undecided")

    def _bounds(self, leads: Leads, leader: Capacity, other: Capacity, alpha: float) -> tuple[float, float] | None:
        bounds = leads.bounds(leader, other, alpha)
        cheaper = self._price(other) / self._price(leader)
        return bounds and (bounds[0] * cheaper, bounds[1] * cheaper)

    def _possible_best_loads(self, leader: Capacity, lead: Ratio) -> int:
        """The number of the leader's loads that noise might have made its best, among which it had its pick."""
        least = leader.best_speed * math.exp(-2 * (lead.error or 0))
        return max(1, sum(leader.speed(point) >= least for point in leader.within))

    @cached_property
    def _undisturbed(self) -> dict[Capacity, Capacity]:
        clean = {each: each.series.without_suspects() for each in self.servers.eligible}
        return {each: replace(each, series=series) for each, series in clean.items() if series.points}

    @cached_property
    def _undisturbed_leads(self) -> Leads:
        return Leads(list(self._undisturbed.values()), self.metric)

    def _rests_on_suspects(
        self, leader: Capacity, other: Capacity, alpha: float, needed: float
    ) -> Iterator[UndecidedReason]:
        assert leader.point
        if not (leader.point.suspect or any(point.suspect for point in other.series.points.values())):
            return
        ours, theirs = self._undisturbed.get(leader), self._undisturbed.get(other)
        if ours and theirs and ours.point and theirs.point:
            # A load with only disturbed runs may hide the other's true best, and speed grows no faster than load.
            hidden = [load for load in other.series.points if load not in theirs.series.points]
            needed = max([needed, *(load_ratio(load, theirs.point.load) for load in hidden)])
            needed = max(needed, other.best_speed / theirs.best_speed if hidden else 1)
            bounds = self._bounds(self._undisturbed_leads, ours, theirs, alpha)
            if bounds and bounds[0] > needed:
                return
        yield UndecidedReason(f"the lead over {other.series.name} rests on suspect runs", Remedy.REDO_SUSPECT)

    def _unsure_load(self, leader: Capacity) -> list[UndecidedReason]:
        assert leader.point
        if why := leader.doubt_at(leader.point.load):
            return [undecided_on(leader, f"{leader.series.name}: {why}", Remedy.MORE_LOADS)]
        return []
