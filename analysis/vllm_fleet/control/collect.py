"""Follows a study on a host, and brings its finished runs to the controller."""

import base64
import contextlib
import io
import os
import tarfile
import time
from dataclasses import dataclass
from pathlib import PurePosixPath

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_atomically
from vllm_fleet.common.run_folders import run_folders, write_run
from vllm_fleet.contract.agent_commands import EXPORT, STATUS, WATCH, Export
from vllm_fleet.contract.progress import AgentStatus, NotStarted, StudyProgress, StudySummary, Unreachable
from vllm_fleet.contract.steps import Collected, HostStatus
from vllm_fleet.control.messages import (
    PROBLEM_PREFIX,
    PROGRESS_PREFIX,
    describe_failed_run,
    describe_progress,
    skipped_lines,
    unreachable,
)
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.summary import update_summary

_WATCH_SECONDS = 600
_RETRY_SECONDS = 3
_NOT_STARTED: NotStarted = {"state": "not started"}


@dataclass(frozen=True)
class _Fetched:
    """A study that has been started, with all of its finished runs now on the controller."""

    status: AgentStatus
    summary: StudySummary


def collect(remote: Remote, wait: bool = False) -> Collected:
    remote.skip_in_check_mode("Nothing is collected in check mode.")
    before = _runs_here(remote)
    keys = []
    try:
        fetched = _follow(remote) if wait else _store(remote, _export(remote))
    except (FleetError, AnsibleError) as error:
        problem = str(error) if isinstance(error, FleetError) else unreachable(error)
        problems = [f"{problem} A running study goes on by itself: run the same command again to reattach."]
        update_summary(remote, {"problems": problems})
    else:
        problems = _problems(fetched)
        if fetched and not fetched.status["stopped_early"]:
            keys = [planned["key"] for planned in fetched.summary["planned"]]
    return {"changed": _runs_here(remote) != before, "problems": problems, "keys": keys}


def show_status(remote: Remote) -> HostStatus:
    progress: StudyProgress | NotStarted | Unreachable
    try:
        answer = remote.ask(STATUS({"study": remote.study.study}))
        progress = answer or _NOT_STARTED
    except AnsibleError as error:
        progress = {"state": "unreachable", "problems": [unreachable(error)]}
    _say(remote, describe_progress(progress))
    return {"study": remote.study.study, "progress": progress}


def _follow(remote: Remote) -> _Fetched | None:
    playbook = os.getppid()
    stamp = None
    lost_since = None
    said: set[str] = set()
    # A worker outlives a killed playbook, and must not go on watching.
    while os.getppid() == playbook:
        try:
            fetched = _store(remote, _watch(remote, stamp))
        except (FleetError, AnsibleError):
            if lost_since is None:
                _say(remote, "lost contact, trying again")
                stamp = None
                lost_since = time.monotonic()
            if time.monotonic() - lost_since > remote.study.reconnect_timeout:
                raise
            time.sleep(_RETRY_SECONDS)
            with contextlib.suppress(AnsibleError):
                remote.reconnect()
            continue
        if fetched is None or fetched.status["state"] != "running":
            _say(remote, describe_progress(fetched.status if fetched else _NOT_STARTED))
            return fetched
        if fetched.status["stamp"] != stamp:
            _say(remote, describe_progress(fetched.status))
        stamp = fetched.status["stamp"]
        lost_since = None
        for failure in set(map(describe_failed_run, fetched.status["failed"])) - said:
            remote.say("\n".join(f"{PROBLEM_PREFIX}{remote.name}: {line}" for line in failure.splitlines()))
            said.add(failure)
    os._exit(1)


def _say(remote: Remote, progress: str) -> None:
    remote.say(f"{PROGRESS_PREFIX}{remote.name}: {progress}")


def _export(remote: Remote) -> Export | None:
    return remote.ask(EXPORT({"study": remote.study.study, "have": _runs_here(remote)}))


def _watch(remote: Remote, stamp: str | None) -> Export | None:
    return remote.ask(
        WATCH({"study": remote.study.study, "have": _runs_here(remote), "stamp": stamp, "seconds": _WATCH_SECONDS})
    )


def _store(remote: Remote, batch: Export | None) -> _Fetched | None:
    """Store this batch of runs and fetch the rest. None if the study has not been started."""
    if batch is None or batch["summary"] is None or batch["status"]["state"] == "not started":
        return None
    _unpack(remote, base64.b64decode(batch["archive"]))
    update_summary(remote, {**batch["summary"], "problems": batch["status"]["problems"]})
    return _store(remote, _export(remote)) if batch["more"] else _Fetched(batch["status"], batch["summary"])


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


def _problems(fetched: _Fetched | None) -> list[str]:
    if fetched is None:
        return ["This study has not been started on the host. Check fleet_study, or run site.yml."]
    status = fetched.status
    problems = skipped_lines(fetched.summary["skipped"]) + status["problems"]
    problems += map(describe_failed_run, status["failed"])
    if status["state"] == "incomplete":
        problems.append(f"{status['total'] - status['sound']} of {status['total']} runs have no sound result.")
    return problems
