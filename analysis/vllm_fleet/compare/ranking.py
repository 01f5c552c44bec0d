"""The fastest and the cheapest of a group, and what is tied with them."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_fleet.compare.capacity import Capacity, cost_per_million
from vllm_fleet.compare.intervals import Ratio, ratio
from vllm_fleet.compare.series import Group, Point, Series
from vllm_fleet.contract.metrics import (
    OUTPUT_THROUGHPUT,
    OUTPUT_TOKENS,
)


@dataclass(frozen=True)
class Entry:
    """A series at the point where it is ranked."""

    series: Series
    point: Point
    price: float = 1

    @property
    def score(self) -> float:
        return (self.point.mean(self.series.kind.lead) or 0) / self.price

    @property
    def cost_per_million_tokens(self) -> float:
        return cost_per_million(self.price, self.point.mean(OUTPUT_THROUGHPUT) or 0)


@dataclass(frozen=True)
class Ranking:
    leader: Entry
    others: list[tuple[Entry, Ratio]]  # Best first, each with the leader's score over its own.
    unlike: list[Series]  # Not ranked: they read or wrote another amount of text.
    absent: list[Series]  # Not ranked: nothing usable to rank.

    @property
    def tied(self) -> list[Entry]:
        return [entry for entry, lead in self.others if lead.tied]


def rank_by_speed(group: Group) -> Ranking | None:
    """At one load point: of those that the most series share, the one with the highest throughput."""
    at_each_load = [
        [
            Entry(series, point)
            for series in group.series
            if (point := series.points.get(load)) and point.samples(group.kind.lead)
        ]
        for load in group.loads
    ]
    best = max(at_each_load, key=lambda entries: (len(entries), max((entry.score for entry in entries), default=0)))
    return _rank(group, best)


def rank_by_cost(group: Group, capacities: Sequence[Capacity]) -> Ranking | None:
    """Each at its own highest load within the SLO."""
    priced = [each for each in capacities if each.cost_per_million_tokens]
    return _rank(group, [Entry(each.series, each.point, each.price) for each in priced if each.point and each.price])


def _rank(group: Group, entries: list[Entry]) -> Ranking | None:
    if not entries:
        return None
    by_work = sorted(entries, key=lambda entry: entry.point.per_request(OUTPUT_TOKENS) or 0)
    typical = by_work[len(by_work) // 2].point
    alike = [entry for entry in entries if entry.point.did_like_work(typical)]
    leader, *rest = sorted(alike, key=lambda entry: -entry.score)
    others = [
        (
            entry,
            ratio([entry.point.samples(group.kind.lead)], [leader.point.samples(group.kind.lead)]).times(
                entry.price / leader.price
            ),
        )
        for entry in rest
        if entry.point.did_like_work(leader.point)
    ]
    ranked = {leader.series, *(entry.series for entry, _ in others)}
    entered = {entry.series for entry in entries}
    unlike = [entry.series for entry in entries if entry.series not in ranked]
    return Ranking(leader, others, unlike, [series for series in group.series if series not in entered])
