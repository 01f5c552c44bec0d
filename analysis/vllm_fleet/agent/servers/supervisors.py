"""The two ways to run a unit's argv and environment: under systemd, or as a child process."""

import os
import subprocess
import time
from typing import Any, Protocol

from vllm_fleet.agent.failure import RunFailed
from vllm_fleet.agent.system import children, procfs
from vllm_fleet.common.files import read_if_present
from vllm_fleet.common.hostpaths import UNIT_PREFIX, HostPaths

_GRACE_SECONDS = 15
_CONTAINER_START_SECONDS = 600
_LOG_BYTES = 4 * 2**20


class Supervisor(Protocol):
    def start(self, unit: dict[str, Any]) -> int:
        """Return the id of vLLM's first process."""

    def fatal_signal(self) -> int | None:
        """The signal that ended it, if one did."""

    def log(self) -> str:
        """What it wrote since the start."""

    def stop(self) -> None:
        """Return when all of its processes are gone."""


def systemctl(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return _run("systemctl", *arguments)


def stop_leftovers(paths: HostPaths, plan: dict[str, Any]) -> None:
    children.end_leftovers(paths)
    if plan.get("systemd"):
        Systemd(paths).stop()
    elif containers := [unit["container"] for unit in plan.get("units", {}).values() if unit["container"]]:
        _remove(containers[0])  # Measured servers take turns under one name.


class Systemd:
    def __init__(self, paths: HostPaths) -> None:
        self.paths, self.unit = paths, ""

    def start(self, unit: dict[str, Any]) -> int:
        self.unit = unit["unit"]
        self._begin_log()
        started = systemctl("start", self.unit)
        if started.returncode:
            raise RunFailed(
                f"systemd could not start {self.unit}: {started.stderr.strip()}", "Provision the host again."
            )
        return _first_process(unit, int(self._show("ExecMainPID")))

    def fatal_signal(self) -> int | None:
        killed_or_dumped = self._show("ExecMainCode") in ("2", "3")
        return int(self._show("ExecMainStatus")) if killed_or_dumped else None

    def log(self) -> str:
        return _read_log(self.paths)

    def stop(self) -> None:
        for action in ("stop", "reset-failed"):
            systemctl(action, f"{UNIT_PREFIX}server-*")

    def _begin_log(self) -> None:
        self.paths.server_log.unlink(missing_ok=True)

    def _show(self, name: str) -> str:
        return systemctl("show", "--value", "--property", name, self.unit).stdout.strip()


class ServedUnit(Systemd):
    """A server that stays running logs to the journal, which rotates."""

    def log(self) -> str:
        return _run("journalctl", f"--unit={self.unit}", f"--since=@{self._began}", "--output=cat", "-n2000").stdout

    def stop(self) -> None:
        systemctl("stop", self.unit)

    def _begin_log(self) -> None:
        self._began = int(time.time())


class ChildProcess:
    def __init__(self, paths: HostPaths) -> None:
        self.paths = paths
        self.child: subprocess.Popen[bytes] | None = None
        self._container: dict[str, str] | None = None

    def start(self, unit: dict[str, Any]) -> int:
        self._container = unit["container"]
        with self.paths.server_log.open("wb") as log:
            self.child = children.spawn(
                self.paths,
                unit["argv"],
                env=os.environ if self._container else unit["env"],
                cwd=self.paths.data,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return _first_process(unit, self.child.pid)

    def fatal_signal(self) -> int | None:
        code = self.child.poll() if self.child else None
        return -code if code and code < 0 else None

    def log(self) -> str:
        return _read_log(self.paths)

    def stop(self) -> None:
        if self.child:
            children.end(self.paths, self.child.pid, _GRACE_SECONDS)
            self.child.poll()
            self.child = None
            if self._container:
                _remove(self._container)


def _first_process(unit: dict[str, Any], started: int) -> int:
    """A container's processes descend from its engine's monitor, not from the command that was started."""
    container, deadline = unit["container"], time.monotonic() + _CONTAINER_START_SECONDS
    while container and procfs.process(started):
        pid = _run(container["engine"], "inspect", "--format={{.State.Pid}}", container["name"]).stdout.strip()
        if pid.isdigit() and int(pid):
            return int(pid)
        if time.monotonic() > deadline:
            raise RunFailed("The container did not start.", f"Check that `{container['engine']} run` works.")
        time.sleep(0.2)
    return started


def _remove(container: dict[str, str]) -> None:
    _run(container["engine"], "rm", "--force", container["name"])


def _read_log(paths: HostPaths) -> str:
    return (read_if_present(paths.server_log, _LOG_BYTES) or b"").decode(errors="replace")


def _run(*argv: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(argv, capture_output=True, errors="replace", timeout=300, check=False)
