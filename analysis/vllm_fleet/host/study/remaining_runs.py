"""The runs of a launched plan, and which of them are still to be made."""

from __future__ import annotations

from dataclasses import dataclass

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.untrusted_values import zip_equal
from vllm_fleet.contract.plan import (
    ClearMiss,
    LaunchedPlan,
    OwnServer,
    PlannedPoint,
    Redo,
    ServerAtUrl,
)
from vllm_fleet.contract.run_record import LoadPoint, Record, is_sound
from vllm_fleet.contract.starts import Step, step_of
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import Kind


@dataclass(frozen=True)
class ScheduledRun:
    key: str
    fingerprint: str
    subset_sha256: str | None
    concealed_hash: str | None
    index: int  # Of its point.
    repeat: int
    point: PlannedPoint
    server: OwnServer | ServerAtUrl

    @property
    def kind(self) -> Kind:
        return KINDS[self.point["workload"]["kind"]]

    @property
    def label(self) -> str:
        load = self.point["load"]
        label = f"{self.server['name']}_{self.point['workload']['name']}_{load['shape']}{load['value']:g}"
        if "slice" in self.point:
            return f"{label}_r{self.repeat}s{self.point['slice']['number']}"
        if "replay" in load:
            return f"{label}_share{load['replay']['share']}"
        return f"{label}_r{self.repeat}"


def scheduled_runs(plan: LaunchedPlan) -> list[ScheduledRun]:
    """Return the runs in the plan's order, without those whose model, vocabulary or subset could not be prepared."""
    runs = []
    for (index, repeat), found in zip_equal(plan["order"], plan["run_keys"]):
        if found:
            point = plan["points"][index]
            server = plan["servers"][point["server"]]
            runs.append(ScheduledRun(**found, index=index, repeat=repeat, point=point, server=server))
    return runs


def records_to_redo(plan: LaunchedPlan, records: list[Record], status: Redo) -> list[str]:
    """The ids of all attempts at the planned runs whose latest sound record has this status."""
    sound = _latest_sound(records)
    keys = {run.key for run in scheduled_runs(plan) if run.key in sound and sound[run.key]["status"] == status}
    return [record["id"] for record in records if record["key"] in keys]


def records_that_count(plan: LaunchedPlan, records: list[Record]) -> list[Record]:
    set_aside = set(plan["set_aside"])
    return [record for record in records if record["id"] not in set_aside]


def unfinished(plan: LaunchedPlan, records: list[Record]) -> list[ScheduledRun]:
    settled = {*_latest_sound(records_that_count(plan, records)), *plan["collected"], *passed_over(plan, records)}
    return [run for run in scheduled_runs(plan) if run.key not in settled]


def require_known_server(plan: LaunchedPlan, records: list[Record]) -> None:
    """Raise FleetError if stored runs would answer for a server behind a URL that gives no version.

    A study whose server never gave one may still be resumed.
    """
    runs = scheduled_runs(plan)
    if plan["url_version"] or not runs or runs[0].server["build"] is not None:
        return
    url = runs[0].server["url"]
    stored = [record for record in records if record["server"]["url"] == url and is_sound(record["status"])]
    if any(record["build"]["version"] for record in stored) or not unfinished(plan, records):
        raise FleetError(
            "The server behind fleet_url does not answer /version, so the runs that this study has may be of another "
            "server. If it should answer, check that it is up, and fleet_api_key. To measure it afresh, set a new "
            "fleet_study. For the report of the stored runs, use `vllm-fleet collect`."
        )


def passed_over(plan: LaunchedPlan, records: list[Record]) -> dict[str, LoadPoint]:
    """The keys of runs that are not to be made, each with the lower load that clearly missed the SLO."""
    misses = plan["clear_misses"]
    if not misses:
        return {}
    sound = _latest_sound(records_that_count(plan, records))
    runs = scheduled_runs(plan)
    made: dict[tuple[str, Step], list[ScheduledRun]] = {}
    for run in runs:
        if run.key in sound:
            made.setdefault((run.point["server"], step_of(run.point)), []).append(run)
    missed = [same[0].point for same in made.values() if _clearly_missed([sound[run.key] for run in same], misses)]
    missed.sort(key=lambda point: point["load"]["value"])
    found: dict[str, LoadPoint] = {}
    for run in runs:
        lower = [point["load"] for point in missed if _is_below(point, run.point)]
        if lower and run.key not in sound:
            found[run.key] = lower[0]
    return found


def _clearly_missed(repeats: list[Record], misses: list[ClearMiss]) -> bool:
    """Whether every repeat so far clearly missed the SLO, and at least one of them was undisturbed."""

    def is_miss(record: Record) -> bool:
        times = record["evidence"].get("latencies_ms", {})
        return any(all(times.get(metric, 0) > miss["above_ms"] for metric in miss["metrics"]) for miss in misses)

    return all(map(is_miss, repeats)) and any(record["status"] == "valid" for record in repeats)


def _is_below(point: PlannedPoint, other: PlannedPoint) -> bool:
    """Whether a point is a lower load than the other, on the same curve."""
    if (point["server"], point["workload"]) != (other["server"], other["workload"]):
        return False
    return point["load"]["shape"] == other["load"]["shape"] and point["load"]["value"] < other["load"]["value"]


def _latest_sound(records: list[Record]) -> dict[str, Record]:
    """The latest sound record of each run that has one, by its key."""
    return {record["key"]: record for record in records if is_sound(record["status"])}
