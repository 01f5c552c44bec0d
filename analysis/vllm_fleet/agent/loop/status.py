"""How far a study has come, and its finished runs for the controller."""

import base64
import io
import tarfile
import time
from collections import Counter
from datetime import datetime
from statistics import fmean
from typing import Any

from vllm_fleet.agent.loop.lifecycle import agent_holds_lock, cancel_lock, running_study, where_the_agent_logs
from vllm_fleet.agent.loop.schedule import ScheduledRun, scheduled_runs, unfinished
from vllm_fleet.agent.loop.store import Store, run_folders
from vllm_fleet.common.files import read_json
from vllm_fleet.common.hostpaths import HostPaths

_BATCH_BYTES = 32 * 2**20


def status(paths: HostPaths, study: str) -> dict[str, Any]:
    with cancel_lock(paths):
        store, active = Store(paths, study), running_study(paths)
        plan, progress = read_json(store.plan), read_json(store.progress, {})
    if plan is None:
        return {"state": "not started"}
    stamp = _stamp(store)
    runs, records = scheduled_runs(plan), store.records()
    missing = unfinished(runs, records)
    running = active is not None and active["study"] == study
    problems = [*read_json(store.folder / "setup.json", {}).values(), progress.get("problems", [])]
    if not running and read_json(paths.active, {}).get("study") == study:
        problems.append([f"The agent stopped before the end. {where_the_agent_logs(paths, plan['systemd'])}"])
    latest = {record["key"]: record for record in records}
    tries = Counter(record["key"] for record in records if active and record["launch"] == active["launch"])
    to_do = [run for run in missing if tries[run.key] < plan["attempts"]]
    return {
        "state": "running" if running else "incomplete" if missing or len(runs) < len(plan["order"]) else "done",
        "doing": progress.get("doing") if running else None,
        "total": len(plan["order"]),
        "sound": len(runs) - len(missing),
        "failed": [_failure(run, latest[run.key]) for run in missing if run.key in latest],
        "seconds_left": _seconds_left(to_do, records) if running else None,
        "problems": [problem for group in problems for problem in group],
        "stopped_early": not progress.get("finished", not missing),
        "stamp": stamp,
    }


def watch(paths: HostPaths, study: str, have: list[str], stamp: str | None, seconds: float) -> dict[str, Any]:
    """Export when the next run begins, so that the controller need not log in while one is measured."""
    store, deadline = Store(paths, study), time.monotonic() + seconds
    while _stamp(store) == stamp and time.monotonic() < deadline:
        time.sleep(0.5)
        if not agent_holds_lock(paths):
            break
    return export(paths, study, have)


def export(paths: HostPaths, study: str, have: list[str]) -> dict[str, Any]:
    """A batch of the runs that the controller lacks, packed in memory because the disk may be full."""
    store, archive, size = Store(paths, study), io.BytesIO(), 0
    # First, so that a study seen as ended has all its runs in the listing.
    known, progress = set(have), status(paths, study)
    wanted = [folder for folder in run_folders(store.runs) if folder.name not in known]
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=3) as tar:
        while wanted and size < _BATCH_BYTES:
            folder = wanted.pop(0)
            size += sum(file.stat().st_size for file in folder.iterdir())
            tar.add(folder, f"runs/{folder.name}")
        for file in store.folder.glob("builds/*.txt"):
            tar.add(file, f"builds/{file.name}")
    plan = read_json(store.plan)
    return {
        "archive": base64.b64encode(archive.getvalue()).decode(),
        "more": bool(wanted),
        "status": progress,
        "summary": plan and {"host": plan["host"], "planned": _planned(plan), "skipped": plan["skipped"]},
    }


def planned_item(plan: dict[str, Any], point: dict[str, Any], repeat: int, key: str | None) -> dict[str, Any]:
    return {
        "key": key,
        "server": point["server"],
        "model": plan["servers"][point["server"]]["model"],
        "workload": point["workload"]["name"],
        "load": point["load"],
        "repeat": repeat,
    }


def _planned(plan: dict[str, Any]) -> list[dict[str, Any]]:
    keys = {(id(run.point), run.repeat): run.key for run in scheduled_runs(plan)}
    points = [(plan["points"][index], repeat) for index, repeat in plan["order"]]
    return [planned_item(plan, point, repeat, keys.get((id(point), repeat))) for point, repeat in points]


def _stamp(store: Store) -> str:
    return str(store.progress.stat().st_mtime_ns) if store.progress.exists() else "none"


def _failure(run: ScheduledRun, record: dict[str, Any]) -> dict[str, Any]:
    failure = record["failure"] or {"remedy": "", "log_lines": []}
    return {
        "run": run.label,
        "reasons": record["reasons"],
        "remedy": failure["remedy"],
        "log_lines": failure["log_lines"],
    }


def _seconds_left(to_do: list[ScheduledRun], records: list[dict[str, Any]]) -> int | None:
    """Each run is expected to last as long as its earlier repeats, or else as the average run."""
    took: dict[str, list[float]] = {}
    for record in records:
        if record["finished"] and not record["failure"]:
            span = datetime.fromisoformat(record["finished"]) - datetime.fromisoformat(record["started"])
            took.setdefault(_point_name(record["server"]["name"], record), []).append(span.total_seconds())
    every = [seconds for group in took.values() for seconds in group]
    if not every:
        return None
    return round(sum(fmean(took.get(_point_name(run.server["name"], run.point), every)) for run in to_do))


def _point_name(server: str, point: dict[str, Any]) -> str:
    return f"{server} {point['workload']['name']} {point['load']['shape']} {point['load']['value']}"
