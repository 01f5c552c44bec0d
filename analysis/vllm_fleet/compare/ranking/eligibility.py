"""Which servers of a group may be ranked, which are excluded, and which were planned but have no sound run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from vllm_fleet.compare.confidence_intervals import FIRST_REPEATS
from vllm_fleet.compare.groups.grouping import family_of
from vllm_fleet.compare.groups.label_repeats import Labels
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.ranking.quality_bars import QualityBars
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.missing.unmeasured import Unmeasured

_MOST_REPEATS = 24  # Beyond these, a host's drift outweighs what more would tell.


class Remedy(Enum):
    """What the user can do to get an undecided ranking decided."""

    RUN = auto()
    REPEATS = auto()
    REDO_SUSPECT = auto()
    MORE_LOADS = auto()
    SAME_LOADS = auto()
    EQUAL_LENGTHS = auto()
    PRICE = auto()
    REQUEST_TIMES = auto()
    REPLAY = auto()
    SLO = auto()
    QUALITY_CHECK = auto()
    SCORED_ROWS = auto()
    OWN_JUDGEMENT = auto()  # Of its replies, as the check cannot tell.
    NONE = auto()  # No more runs would tell.


@dataclass(frozen=True)
class UndecidedReason:
    """A reason why a ranking or a count of hosts is undecided, with its remedy."""

    reason: str
    remedy: Remedy
    hosts: tuple[str, ...] = ()
    repeats: int | None = None


def too_noisy(reason: str, servers: Sequence[Capacity], needed: int | None = None) -> UndecidedReason:
    """A reason that asks for at least twice the repeats, so that obeying it ends soon, or for none past a limit."""
    counts = []
    for series in (server.series for server in servers):
        tried = max(run.repeat or 0 for run in series.all_runs)
        counts.append(max(tried, *(point.repeats for point in series.points.values())))
    made = min(counts)
    if made >= _MOST_REPEATS:
        return UndecidedReason(f"{reason}, even after {made} repeats", Remedy.NONE)
    repeats = min(max(FIRST_REPEATS, 2 * made, needed or 0), _MOST_REPEATS)
    return UndecidedReason(reason, Remedy.REPEATS, repeats=max(repeats, *counts))


@dataclass(frozen=True)
class ServersToRank:
    group: Group
    capacities: list[Capacity]
    eligible: list[Capacity]
    excluded: dict[Series, str]  # These cannot win, for the reason given.
    absent: list[UndecidedReason]  # Servers and loads that were not measured, and might have won.
    doubts: dict[Series, list[UndecidedReason]]  # About the answers of each. Those of the leader count.


def servers_to_rank(
    group: Group,
    capacities: Sequence[Capacity],
    ungrouped: Mapping[Run, Labels],
    absent: Sequence[Unmeasured],
    families: Mapping[str | None, str],
    bars: QualityBars,
) -> ServersToRank:
    """Sorts a group's servers into the eligible, the excluded and the absent. `families` are by model name."""
    excluded = {series: "superseded by later runs" for series in group.series if series.labels.superseded}
    current = [series for series in group.series if series not in excluded]
    excluded |= {series: why for series in current if (why := bars.why_barred(series))}
    excluded |= {series: "does not cope with the log's requests" for series in current if _is_refused(series)}
    eligible = [each for each in capacities if each.series not in excluded]
    unmeasured = [*_failed_servers(group, ungrouped), *_never_measured(group, eligible, absent, families)]
    doubts = {each.series: _doubts(bars, each.series, has_rivals=len(current) > 1) for each in eligible}
    return ServersToRank(group, list(capacities), eligible, excluded, list(dict.fromkeys(unmeasured)), doubts)


def _is_refused(series: Series) -> bool:
    return any(run.bars_its_server for run in series.all_runs)


def _doubts(bars: QualityBars, series: Series, has_rivals: bool) -> list[UndecidedReason]:
    hosts = (series.labels.host,)
    doubts = []
    if why := bars.doubt_about_score(series):
        doubts.append(UndecidedReason(why, Remedy.SCORED_ROWS, hosts))
    if has_rivals and (why := bars.doubt_about_quality(series)):
        remedy = Remedy.OWN_JUDGEMENT if bars.quality(series).is_final else Remedy.QUALITY_CHECK
        doubts.append(UndecidedReason(why, remedy, hosts))
    return doubts


def _failed_servers(group: Group, ungrouped: Mapping[Run, Labels]) -> Iterator[UndecidedReason]:
    declared = {series.example.workload for series in group.series}
    for run, labels in ungrouped.items():
        is_of_group = (family_of(run), run.load.pattern) == (group.family, group.pattern) and run.workload in declared
        if is_of_group and not (labels.superseded or run.dropped or run.not_accepted):
            server = " / ".join(part for part in (labels.host, labels.model, labels.build) if part)
            yield UndecidedReason(f"{server} has only invalid runs", Remedy.RUN, (labels.host,))


def _never_measured(
    group: Group, eligible: Sequence[Capacity], absent: Sequence[Unmeasured], families: Mapping[str | None, str]
) -> Iterator[UndecidedReason]:
    # A load at which a server broke down is no gap in its curve: it is where the curve ends.
    # Nor is one above a miss, if this report's SLO is missed there too.
    limits = set()
    misses = set()
    for capacity in eligible:
        labels = capacity.series.labels
        names = (labels.host, labels.model, labels.build, labels.variant)
        limits |= {(*names, load) for load in capacity.series.overloaded}
        misses |= {(*names, at.load) for at in capacity.attainments if at.meets is False}
    studies = {series.example.study for series in group.series}
    for each in absent:
        server = (each.host, each.model, each.build, each.variant)
        if each.cannot_work or each.is_single_run:
            continue
        if (*server, each.load) in limits or (*server, each.passed_over_after) in misses:
            continue
        is_of_workload = each.workload in (None, group.workload.name) and (each.workload or each.study in studies)
        is_of_shape = each.load is None or group.kind.load_name or each.load.pattern == group.pattern
        if is_of_workload and is_of_shape and families.get(each.model, group.family) == group.family:
            yield UndecidedReason(str(each), Remedy.RUN, (each.host,) if each.host else ())
