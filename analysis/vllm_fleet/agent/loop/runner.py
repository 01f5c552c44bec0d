"""Runs a launched study to its end, and takes it up again after a crash or a reboot."""

import contextlib
import fcntl
import os
import signal
import sys
import time
import traceback
from collections import Counter
from typing import Any

from vllm_fleet.agent.evidence.validity import SOUND, judge
from vllm_fleet.agent.failure import RunFailed, last_lines
from vllm_fleet.agent.loop.schedule import ScheduledRun, new_record, now, scheduled_runs, unfinished
from vllm_fleet.agent.loop.store import Store
from vllm_fleet.agent.measure.bench import Bench, disk_is_full
from vllm_fleet.agent.servers.pause import pause_serving, resume_serving
from vllm_fleet.agent.servers.supervisors import stop_leftovers
from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.common.hostpaths import HostPaths

_DISK_FULL = RunFailed("The disk was full.", "Free some space, then run the same command again.").failure
_INTERRUPTED = RunFailed(
    "The run was interrupted: the host rebooted, or the agent was stopped.", "None, unless it happens again."
).failure


def run_active_study(paths: HostPaths) -> None:
    with paths.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        active = read_json(paths.active)
        if active is None:
            return
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        Loop(paths, active).run()
        resume_serving(paths)
        paths.active.unlink(missing_ok=True)


class Loop:
    def __init__(self, paths: HostPaths, active: dict[str, Any]) -> None:
        self.paths, self.launch = paths, active["launch"]
        self.store = Store(paths, active["study"])
        self.plan = read_json(self.store.plan)
        self.records = self.store.records()
        self.bench = Bench(self.plan, paths)
        self.problems: list[str] = []
        self._failed_starts: Counter[str] = Counter()

    def run(self) -> None:
        stop_leftovers(self.paths, self.plan)
        if self.plan["pause_serving"]:
            pause_serving(self.paths)
        interrupted = read_json(self.store.in_flight)
        if interrupted and all(record["id"] != interrupted["id"] for record in self.records):
            self._save(interrupted | {"failure": _INTERRUPTED}, None, {})
        try:
            finished = all(map(self._finish, unfinished(scheduled_runs(self.plan), self.records)))
        finally:
            self.bench.close()
        self.store.release_reserve()
        self._report(None, finished)

    def _finish(self, run: ScheduledRun) -> bool:
        """Try a run until it is sound or out of attempts. False means that the study cannot go on."""
        name, attempts = run.server["name"], self.plan["attempts"]
        tried = sum(record["key"] == run.key and record["launch"] == self.launch for record in self.records)
        for _ in range(attempts - tried):
            if self._failed_starts[name] >= attempts:
                break
            if not self._wait_for_disk():
                self.problems.append(f"The study stopped early. {_DISK_FULL['cause']} {_DISK_FULL['remedy']}")
                return False
            if self._attempt(run) in SOUND:
                break
            self.bench.stop_server()
            if self._failed_starts[name] == attempts:
                self.problems.append(
                    f"{name} failed to start {attempts} times in a row, so its other runs were left out."
                )
        return True

    def _attempt(self, run: ScheduledRun) -> str:
        record, result = new_record(self.plan, run, self.launch, self.records), None
        self._report(run.label)
        try:
            write_json(self.store.in_flight, record)
            result = self.bench.measure(run, record)
        except RunFailed as error:
            record["failure"] = error.failure
        except Exception as error:  # Whatever went wrong costs this run, and not the night.
            lines = last_lines(traceback.format_exc())
            record["failure"] = RunFailed(f"The agent met an error: {error}", "Please report it.", lines).failure
        if result is None and disk_is_full(self.paths):
            record["failure"] = _DISK_FULL
        elif record["server"]["start_id"] is None:
            self._failed_starts[run.server["name"]] += 1
        else:
            self._failed_starts.pop(run.server["name"], None)
        return self._save(record | {"finished": now()}, result, self.bench.files())

    def _save(self, record: dict[str, Any], result: dict[str, Any] | None, files: dict[str, bytes]) -> str:
        status, reasons = judge(record, result)
        record = record | {"status": status, "reasons": reasons}
        self.store.add(record, files)
        self.records.append(record)
        self.store.in_flight.unlink(missing_ok=True)
        return status

    def _wait_for_disk(self) -> bool:
        deadline = time.monotonic() + self.plan["timeouts"]["stall"]
        self.store.keep_reserve()
        if disk_is_full(self.paths):
            self.store.release_reserve()
            self._report("waiting for disk space")
            self.store.keep_reserve()  # Or the next run would start in the reserve's space.
        while disk_is_full(self.paths):
            if time.monotonic() > deadline:
                return False
            time.sleep(1)
        self.store.keep_reserve()
        return True

    def _report(self, doing: str | None, finished: bool = False) -> None:
        with contextlib.suppress(OSError):
            progress = {"launch": self.launch, "doing": doing, "problems": self.problems, "finished": finished}
            write_json(self.store.progress, progress)
