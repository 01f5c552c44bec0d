"""The types for a study's progress: on its host, in `status`, and in study.json."""

from __future__ import annotations

from typing import Literal, TypedDict

from vllm_fleet.contract.plan import PlannedPoint, SizedStudy, SkippedServer, StudyPlan
from vllm_fleet.contract.rollout_and_status import Pace
from vllm_fleet.contract.run_record import HostRecord, LoadPoint
from vllm_fleet.contract.typing_compat import NotRequired


class ActiveStudy(TypedDict):
    """state/active.json, which exists only while a study has runs left."""

    format_version: int
    study: str
    fingerprint: str
    systemd: bool
    launch: str
    pace: Pace  # Of the drain before a pause.


class ProgressNote(TypedDict):
    """progress.json in the study's folder."""

    launch: str
    doing: str | None
    problems: list[str]
    finished: NotRequired[bool]  # A cancel does not say.


class FailedRun(TypedDict):
    run: str
    reasons: list[str]
    remedy: str
    log_lines: list[str]


class NotStarted(TypedDict):
    state: Literal["not started"]


class Unreachable(TypedDict):
    state: Literal["unreachable"]
    problems: list[str]


class StudyProgress(TypedDict):
    state: Literal["running", "incomplete", "done"]
    doing: str | None
    total: int
    sound: int
    passed_over: int  # Runs above a load that clearly missed the SLO.
    failed: list[FailedRun]
    seconds_left: int | None
    problems: list[str]


class AgentStatus(StudyProgress):
    stopped_early: bool
    stamp: str  # Changes whenever a run begins.


class PlannedRun(TypedDict):
    key: str | None
    server: str
    model: str
    build: str | None  # None behind a URL.
    variant: str | None  # None if it is unknown.
    workload: str
    load: LoadPoint
    repeat: int
    slice: NotRequired[int]
    passed_over_after: NotRequired[LoadPoint]  # The lower load at which its server clearly missed the SLO.


class HostName(TypedDict):
    name: str


class StudySummary(TypedDict, total=False):
    """A host's study.json on the controller. Each step writes the keys that it knows."""

    format: str
    format_version: int
    study: str
    host: HostRecord | HostName
    machine: str | None
    former_names: list[str]  # Runs beside this file that have one of these are this host's.
    fingerprint: str  # Of the variables that `planned` comes from.
    launched: list[str]  # The fingerprints that were launched from this folder, with the latest last.
    workloads: list[str]  # In the study's order, which that of the runs need not follow.
    planned: list[PlannedRun]
    skipped: list[SkippedServer]
    problems: list[str]


def planned_run(plan: SizedStudy | StudyPlan, point: PlannedPoint, repeat: int, key: str | None) -> PlannedRun:
    server = plan["servers"][point["server"]]
    run: PlannedRun = {
        "key": key,
        "server": point["server"],
        "model": server["model"],
        "build": server["build"],
        "variant": server["variant"],
        "workload": point["workload"]["name"],
        "load": point["load"],
        "repeat": repeat,
    }
    if "slice" in point:
        run["slice"] = point["slice"]["number"]
    return run
