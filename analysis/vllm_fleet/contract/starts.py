"""Which runs share a start of their server. The agent acts on this, and the estimates of time follow it."""

from __future__ import annotations

from typing import NamedTuple

from vllm_fleet.contract.plan import PlannedPoint, SizedStudy, StudyPlan


class Step(NamedTuple):
    """One workload at one load, whatever the server and the slice."""

    workload: str
    shape: str
    value: float
    share: int  # Of a replay, and otherwise 0.


class Start(NamedTuple):
    """What a server is started for."""

    repeat: int
    step: Step | None  # None if it is for all of the repeat's.


def step_of(point: PlannedPoint) -> Step:
    load = point["load"]
    share = load["replay"]["share"] if "replay" in load else 0
    return Step(point["workload"]["name"], load["shape"], load["value"], share)


def is_later_slice(point: PlannedPoint) -> bool:
    return "slice" in point and point["slice"]["number"] > 1


def start_for(plan: SizedStudy | StudyPlan, point: PlannedPoint, repeat: int) -> Start:
    return Start(repeat, step_of(point) if plan["restart"] == "run" else None)


def team_of(together: list[list[str]], server: str) -> list[str]:
    """The servers that may be up beside this one, and itself."""
    for team in together:
        if server in team:
            return team
    return [server]
