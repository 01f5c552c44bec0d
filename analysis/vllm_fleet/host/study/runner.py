"""Runs a launched study to its end, and takes it up again after a crash or a reboot."""

from __future__ import annotations

import contextlib
import fcntl
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_json
from vllm_fleet.common.run_folders import RESULT_FILE
from vllm_fleet.contract.failure import RunFailed, last_lines
from vllm_fleet.contract.formats import ACTIVE_STUDY_FORMAT
from vllm_fleet.contract.invalid_run_reasons import Code, fails_acceptance
from vllm_fleet.contract.progress import ActiveStudy
from vllm_fleet.contract.run_record import Record, Status, is_sound
from vllm_fleet.contract.starts import Step, step_of
from vllm_fleet.host.bench.measure import Bench
from vllm_fleet.host.evidence.validity import judge
from vllm_fleet.host.serve.lock import serving_lock
from vllm_fleet.host.serve.pause import await_resumed_servers, pause_serving, resume_serving
from vllm_fleet.host.serve.pause_hold import is_held, renew_hold
from vllm_fleet.host.servers.supervisors import stop_leftovers
from vllm_fleet.host.study.new_record import ended_record, failed_record, new_record, now
from vllm_fleet.host.study.remaining_runs import ScheduledRun, unfinished
from vllm_fleet.host.study.store import Store
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.migrations import read_stored

_CONTROLLER_SECONDS = 5  # A controller that is not back by then is taken to be gone.
_DISK_FULL = RunFailed(Code.DISK_FULL.reason(), "Free some space, then run the same command again.").failure
_INTERRUPTED = RunFailed(Code.INTERRUPTED.reason(), "None, unless it happens again.").failure


def run_active_study(machine: Machine) -> None:
    with machine.paths.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        active: ActiveStudy | None = read_stored(ACTIVE_STUDY_FORMAT, machine.paths.active)
        if active is None:
            return
        lock.truncate(0)
        print(machine.proc.own_pid(), file=lock, flush=True)
        machine.on_signal(signal.SIGTERM, lambda *_: sys.exit(0))
        StudyLoop(machine, active).run()
        machine.paths.active.unlink(missing_ok=True)


class StudyLoop:
    """Makes the runs of one launch that have no sound record yet, or that it is to make again."""

    def __init__(self, machine: Machine, active: ActiveStudy) -> None:
        self._machine = machine
        self.paths = machine.paths
        self.launch = active["launch"]
        self.store = Store(machine.paths, active["study"])
        plan = self.store.launched_plan()
        assert plan, "a study is active only once its plan is stored"
        self.plan = plan
        self.records = self.store.records()
        self.bench = Bench(machine, self.plan, self.records)
        self.problems: list[str] = []
        self._failed_starts: Counter[str] = Counter()
        self._not_accepted: set[str] = set()
        self._pace = active["pace"]
        self._must_pause = plan["pause_serving"]
        self._announced: tuple[int, Step] | None = None

    def run(self) -> None:
        try:
            finished = self._make_runs()
        except FleetError as error:  # A process cannot be ended, so no later run would have the host to itself.
            self.problems.append(f"The study stopped early. {error}")
            finished = False
        self.store.release_reserve()
        renew_hold(self._machine)
        if not is_held(self._machine):
            self._end_pause()
        self._report(None, finished)

    def _make_runs(self) -> bool:
        """Make each run that is due. False means that the study could not go on."""
        stop_leftovers(self._machine, self.plan, self.plan["systemd"])
        if not self.plan["pause_serving"]:
            self._end_pause()  # A search that went away may have left one.
        interrupted = self.store.interrupted(self.problems)
        if interrupted and all(record["id"] != interrupted["id"] for record in self.records):
            self._save(failed_record(interrupted, _INTERRUPTED, None), {})
        with contextlib.closing(self.bench):
            for run in self._due_runs():
                if not self._try_until_sound(run):
                    return False
        return True

    def _due_runs(self) -> Iterator[ScheduledRun]:
        """Yield each run that is due, once. A result can have higher loads passed over, or bring them back."""
        given = set()
        while run := next((each for each in unfinished(self.plan, self.records) if each.key not in given), None):
            given.add(run.key)
            yield run

    def _try_until_sound(self, run: ScheduledRun) -> bool:
        """Try a run until it is sound or out of attempts. False means that the study cannot go on."""
        name = run.server["name"]
        attempts = self.plan["attempts"]
        tried = sum(record["key"] == run.key and record["launch"] == self.launch for record in self.records)
        for _ in range(attempts - tried):
            if self._failed_starts[name] >= attempts or name in self._not_accepted:
                break
            if not self._wait_for_disk():
                self.problems.append(f"The study stopped early. {_DISK_FULL['cause']} {_DISK_FULL['remedy']}")
                return False
            self._pause_once()
            if is_sound(self._attempt(run)):
                break
            self.bench.servers.stop(name)
            if any(map(fails_acceptance, self.records[-1]["reason_codes"])):
                self._not_accepted.add(name)
            elif self._failed_starts[name] == attempts:
                self.problems.append(
                    f"{name} failed to start {attempts} times in a row, so its other runs were left out."
                )
        return True

    def _pause_once(self) -> None:
        """Pause the served servers before the first run, if the study is to."""
        if self._must_pause:
            for caution in pause_serving(self._machine, self._pace):
                print(caution, flush=True)
            self._must_pause = False

    def _end_pause(self) -> None:
        if self.paths.paused.exists():
            self._report("bringing the served servers back")
            with serving_lock(self.paths):
                resume_serving(self._machine)
            self.problems += await_resumed_servers(self._machine)

    def _attempt(self, run: ScheduledRun) -> Status:
        begun = new_record(self.plan, run, self.launch, self.records, self._machine.clock)
        before_measuring = self._announce(run)
        result = failure = None
        try:
            write_json(self.store.in_flight, begun)
            result = self.bench.measure(run, begun, before_measuring)
            reasons = judge(begun, result)
        except RunFailed as error:
            failure = error.failure
        except Exception as error:  # Whatever went wrong costs this run, and not the night.
            lines = last_lines(traceback.format_exc())
            failure = RunFailed(Code.AGENT_ERROR.reason(error=str(error)), "Please report it.", lines).failure
        if result is None and self._machine.disk_is_full():
            failure = _DISK_FULL
        elif begun["server"]["start_id"] is None:
            self._failed_starts[run.server["name"]] += 1
        else:
            self._failed_starts.pop(run.server["name"], None)
        begun["finished"] = now(self._machine.clock)
        files = self.bench.files(run)
        if failure:
            record = failed_record(begun, failure, files.get(RESULT_FILE))
        else:
            record = ended_record(begun, reasons, files.get(RESULT_FILE))
        self._save(record, files)
        return record["status"]

    def _announce(self, run: ScheduledRun) -> Callable[[], object]:
        """Say that a run begins. Returns a function that waits until the controller is idle again.

        A controller fetches the last run as this one begins, which takes CPU time that must not be measured.
        Slices are too short for that, so only the first at each load wakes it.
        """
        turns = (run.repeat, step_of(run.point))
        if "slice" in run.point and turns == self._announced:
            return lambda: None
        self._announced = turns
        patience = _CONTROLLER_SECONDS if self.store.follower_is_idle() else 0
        self._report(run.label)
        machine = self._machine
        deadline = machine.clock.monotonic() + patience
        return lambda: machine.wait_until(self.store.follower_is_idle, deadline - machine.clock.monotonic())

    def _save(self, record: Record, files: dict[str, bytes]) -> None:
        self.store.add(record, files)
        self.records.append(record)
        self.store.in_flight.unlink(missing_ok=True)

    def _wait_for_disk(self) -> bool:
        self.store.keep_reserve()
        if self._machine.disk_is_full():
            self.store.release_reserve()
            self._report("waiting for disk space")
            self.store.keep_reserve()  # Or the next run would start in the reserve's space.
        if not self._machine.wait_until(lambda: not self._machine.disk_is_full(), self.plan["timeouts"]["stall"], 1):
            return False
        self.store.keep_reserve()
        return True

    def _report(self, doing: str | None, finished: bool = False) -> None:
        self.store.note_progress(
            {"launch": self.launch, "doing": doing, "problems": self.problems, "finished": finished}
        )
