"""Follows a study on a host, and brings its finished runs to the controller."""

import base64
import contextlib
import io
import os
import tarfile
import time
from pathlib import PurePosixPath
from typing import Any

from ansible.errors import AnsibleError

from vllm_fleet.agent.loop.store import run_folders, write_run
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_atomically
from vllm_fleet.control.preflight import skipped_lines, unreachable
from vllm_fleet.control.progress import PROBLEM_PREFIX, PROGRESS_PREFIX, describe
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.summary import update_summary

_WATCH_SECONDS = 600
_RETRY_SECONDS = 3
_INTERNAL = ("stamp", "stopped_early")


def collect(remote: Remote, wait: bool = False) -> dict[str, Any]:
    if remote.check_mode:
        return {"skipped": True, "msg": "Nothing is collected in check mode."}
    before = _runs_here(remote)
    try:
        answer = _follow(remote) if wait else _fetch(remote, "export")
    except (FleetError, AnsibleError) as error:
        problem = str(error) if isinstance(error, FleetError) else unreachable(error)
        problems = [f"{problem} A running study goes on by itself: run the same command again to reattach."]
        update_summary(remote, problems=problems)
        keys = []
    else:
        problems = _problems(answer)
        ran_to_its_end = "summary" in answer and not answer["status"]["stopped_early"]
        keys = [item["key"] for item in answer["summary"]["planned"]] if ran_to_its_end else []
    return {"changed": _runs_here(remote) != before, "problems": problems, "keys": keys}


def status(remote: Remote) -> dict[str, Any]:
    try:
        progress = remote.agent("status", study=remote.study.study) or {"state": "not started"}
    except AnsibleError as error:
        progress = {"state": "unreachable", "problems": [unreachable(error)]}
    remote.say(f"{PROGRESS_PREFIX}{remote.name}: {describe(progress)}")
    return {"status": {"study": remote.study.study, **{key: progress[key] for key in progress if key not in _INTERNAL}}}


def _follow(remote: Remote) -> dict[str, Any]:
    playbook, stamp, lost_since, said = os.getppid(), None, None, set[str]()
    # A worker outlives a killed playbook, and must not go on watching.
    while os.getppid() == playbook:
        try:
            answer = _fetch(remote, "watch", stamp=stamp, seconds=_WATCH_SECONDS)
        except (FleetError, AnsibleError):
            if lost_since is None:
                remote.say(f"{PROGRESS_PREFIX}{remote.name}: lost contact, trying again")
                stamp, lost_since = None, time.monotonic()
            if time.monotonic() - lost_since > remote.study.reconnect_timeout:
                raise
            time.sleep(_RETRY_SECONDS)
            with contextlib.suppress(AnsibleError):
                remote.reconnect()
            continue
        progress = answer["status"]
        if progress.get("stamp") != stamp or progress["state"] != "running":
            remote.say(f"{PROGRESS_PREFIX}{remote.name}: {describe(progress)}")
        if progress["state"] != "running":
            return answer
        stamp, lost_since = progress["stamp"], None
        for failure in {_failure_text(failure) for failure in progress["failed"]} - said:
            remote.say("\n".join(f"{PROBLEM_PREFIX}{remote.name}: {line}" for line in failure.splitlines()))
            said.add(failure)
    os._exit(1)


def _fetch(remote: Remote, command: str, **arguments: Any) -> dict[str, Any]:
    answer = remote.agent(command, study=remote.study.study, have=_runs_here(remote), **arguments)
    if answer is None or answer["summary"] is None:
        return {"status": {"state": "not started"}}
    _unpack(remote, base64.b64decode(answer["archive"]))
    update_summary(remote, **answer["summary"], problems=answer["status"]["problems"])
    return _fetch(remote, "export") if answer["more"] else answer


def _unpack(remote: Remote, archive: bytes) -> None:
    """Takes only plain files in the expected places, whatever the host sent."""
    runs: dict[str, dict[str, bytes]] = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts
            file = tar.extractfile(member) if member.isfile() else None
            if file is None or any(part.startswith(".") for part in parts):
                continue
            if len(parts) == 3 and parts[0] == "runs":
                runs.setdefault(parts[1], {})[parts[2]] = file.read()
            elif len(parts) == 2 and parts[0] == "builds" and not (remote.folder / member.name).exists():
                write_atomically(remote.folder / member.name, file.read())
    for run_id, files in runs.items():
        try:
            write_run(remote.folder / "runs", run_id, files)
        except OSError:
            if not (remote.folder / "runs" / run_id).exists():  # Another controller may have fetched it first.
                raise


def _runs_here(remote: Remote) -> list[str]:
    return [folder.name for folder in run_folders(remote.folder / "runs")]


def _problems(answer: dict[str, Any]) -> list[str]:
    progress = answer["status"]
    if progress["state"] == "not started":
        return ["This study has not been started on the host. Check fleet_study, or run site.yml."]
    problems: list[str] = skipped_lines(answer["summary"]["skipped"]) + progress["problems"]
    problems += map(_failure_text, progress["failed"])
    if progress["state"] == "incomplete":
        problems.append(f"{progress['total'] - progress['sound']} of {progress['total']} runs have no sound result.")
    return problems


def _failure_text(failure: dict[str, Any]) -> str:
    text = " ".join([f"{failure['run']} is invalid.", *failure["reasons"], failure["remedy"]]).strip()
    return "\n    | ".join([text, *failure["log_lines"]])
