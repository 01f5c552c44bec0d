"""The two ways to run a server's argv and environment: a systemd unit, or a child process."""

import subprocess
from typing import Any, Protocol

from vllm_fleet.agent import children
from vllm_fleet.agent.failure import RunFailed
from vllm_fleet.hostpaths import UNIT_PREFIX, HostPaths

_GRACE_SECONDS = 15


class Supervisor(Protocol):
    def start(self, server: dict[str, Any]) -> int:
        """Return the main process's id."""

    def fatal_signal(self) -> int | None:
        """The signal that ended the server, if one did."""

    def stop(self) -> None:
        """Return when all of the server's processes are gone."""


def systemctl(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(["systemctl", *arguments], capture_output=True, text=True, timeout=300, check=False)


def stop_leftovers(paths: HostPaths, systemd: bool) -> None:
    children.end_leftovers(paths)
    if systemd:
        Systemd().stop()


class Systemd:
    unit = ""

    def start(self, server: dict[str, Any]) -> int:
        self.unit = server["unit"]
        started = systemctl("start", self.unit)
        if started.returncode:
            raise RunFailed(
                f"systemd could not start {self.unit}: {started.stderr.strip()}", "Provision the host again."
            )
        return int(self._show("ExecMainPID"))

    def fatal_signal(self) -> int | None:
        killed_or_dumped = self._show("ExecMainCode") in ("2", "3")
        return int(self._show("ExecMainStatus")) if killed_or_dumped else None

    def stop(self) -> None:
        for action in ("stop", "reset-failed"):
            systemctl(action, f"{UNIT_PREFIX}server-*")

    def _show(self, name: str) -> str:
        return systemctl("show", "--value", "--property", name, self.unit).stdout.strip()


class ChildProcess:
    def __init__(self, paths: HostPaths) -> None:
        self.paths = paths
        self.child: subprocess.Popen[bytes] | None = None

    def start(self, server: dict[str, Any]) -> int:
        with self.paths.server_log.open("ab") as log:
            self.child = children.spawn(
                self.paths,
                server["argv"],
                env=server["env"],
                cwd=self.paths.data,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.child.pid

    def fatal_signal(self) -> int | None:
        code = self.child.poll() if self.child else None
        return -code if code and code < 0 else None

    def stop(self) -> None:
        if self.child:
            children.end(self.paths, self.child.pid, _GRACE_SECONDS)
            self.child.poll()
            self.child = None
