"""One server's measurements of one workload at different times, in date order, and where a change is proven."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from vllm_fleet.compare.confidence_intervals import ALPHA, Ratio, is_narrow
from vllm_fleet.compare.groups.label_repeats import Labels
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.groups.turns import MARGIN
from vllm_fleet.results.measurement import Load
from vllm_fleet.results.run_times import time_span

Change = Literal["faster", "slower", "within 5%", "none proven", "not comparable"]
_APART = timedelta(hours=12)

_Span = tuple[datetime, datetime]


@dataclass(frozen=True)
class HistoryEntry:
    """One measurement of the server, compared with the one before it."""

    series: Series
    date: datetime
    pair: Pair | None = None  # None for the first entry.
    ratio: Ratio | None = None  # Of throughput, over the loads at which both did like work.
    interval: tuple[float, float] | None = None  # With the Bonferroni correction for the number of entries.
    interval_without_margin: tuple[float, float] | None = None  # With the same correction.

    @property
    def build(self) -> str:
        return self.series.facts.get("vLLM") or self.series.labels.build or "unknown build"

    @property
    def change(self) -> Change | None:
        if self.pair is None:
            return None
        if self.ratio is None:
            return "not comparable"
        if is_narrow(self.interval_without_margin):
            return "within 5%"
        if self.interval and self.interval[0] > 1:
            return "faster"
        if self.interval and self.interval[1] < 1:
            return "slower"
        return "none proven"


@dataclass(frozen=True)
class History:
    labels: Labels
    entries: list[HistoryEntry]

    @property
    def load(self) -> Load:
        """The load that most entries were measured at, and the highest if there are several."""
        counts: Counter[Load] = Counter()
        for entry in self.entries:
            counts.update(entry.series.points.keys())
        return max(counts, key=lambda load: (counts[load], load.order))


def histories(group: Group) -> list[History]:
    """The history of each server in the group that was measured on more than one occasion, with whatever builds."""
    spans: dict[Series, _Span] = {}
    by_server: dict[Labels, list[Series]] = defaultdict(list)
    for series in group.series:
        if span := time_span(series.runs):
            spans[series] = span
            by_server[series.labels.unmarked._replace(build="")].append(series)
    found = []
    for labels, measured in by_server.items():
        measured.sort(key=lambda series: spans[series])
        if any(_are_apart(old, new, spans) for old, new in pairwise(measured)):
            found.append(History(labels, _entries(group, measured, spans)))
    return found


def _are_apart(old: Series, new: Series, spans: dict[Series, _Span]) -> bool:
    """Whether two series are of separate occasions, unlike builds that one study measured in turns."""
    pause = spans[new][0] - spans[old][1]
    if pause <= timedelta(0):
        return False
    return old.labels.superseded or old.example.study != new.example.study or pause > _APART


def _entries(group: Group, measured: list[Series], spans: dict[Series, _Span]) -> list[HistoryEntry]:
    entries = [HistoryEntry(measured[0], date=spans[measured[0]][0])]
    for old, new in pairwise(measured):
        pair = Pair(group, old, new, margin=MARGIN)
        ratio = pair.over(group.kind.lead, pair.like_loads)
        alpha = ALPHA / (len(measured) - 1)
        interval = ratio.interval_at(alpha) if ratio else None
        without_margin = ratio.with_margin(0).interval_at(alpha) if ratio else None
        entries.append(HistoryEntry(new, spans[new][0], pair, ratio, interval, without_margin))
    return entries
