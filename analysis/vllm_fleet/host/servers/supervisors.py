"""The two ways to run a unit's argv and environment: under systemd, or as a child process."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Protocol

from vllm_fleet.common.files import read_if_present, write_atomically
from vllm_fleet.common.hostpaths import UNIT_LOG
from vllm_fleet.common.quoting import environment_lines
from vllm_fleet.common.secrets import reveal_variables, reveal_words
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.host_secrets import ServerSecrets
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.contract.plan import Container, StudyPlan, Unit
from vllm_fleet.contract.unit_secrets import private_variables
from vllm_fleet.host.servers.shared_memory import SharedMemoryFiles
from vllm_fleet.host.system import children
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.host.system.own_units import measured_units

_GRACE_SECONDS = 15
_CONTAINER_START_SECONDS = 600
_LOG_BYTES = 4 * 2**20
_CGROUP_HIERARCHIES = ("sys/fs/cgroup", "sys/fs/cgroup/systemd")  # Of versions 2 and 1.


class Supervisor(Protocol):
    """Runs one unit."""

    def start(self) -> int:
        """Return the id of vLLM's first process."""

    def fatal_signal(self) -> int | None:
        """Return the signal that ended it, if one did."""

    def log(self) -> str:
        """Return what it has written since its start."""

    def stop(self) -> None:
        """Return when all of its processes are gone."""


def is_active(machine: Machine, unit: str) -> bool:
    return machine.systemctl("is-active", "--quiet", unit).returncode == 0


def stop_units(machine: Machine, *units: str) -> None:
    """Stop these units. Raises FleetError if a process survives, of which `systemctl stop` says nothing."""
    machine.systemctl("stop", *units)
    for unit in units:
        for hierarchy in _CGROUP_HIERARCHIES:
            members = machine.proc.read(f"{hierarchy}/system.slice/{unit}/cgroup.procs")
            children.require_gone(machine, [int(pid) for pid in members.split()])


def unit_property(machine: Machine, unit: str, name: str) -> str:
    return machine.systemctl("show", "--value", "--property", name, unit).stdout.strip()


def first_process(machine: Machine, unit: str, container: Container | None) -> int:
    return _vllm_process(machine, container, int(unit_property(machine, unit, "ExecMainPID")))


def private_environment(unit: Unit, secrets: ServerSecrets) -> str:
    """The lines of a file that only root can read, from which systemd takes what the unit's own files conceal."""
    return environment_lines(private_variables(unit, secrets))


def stop_leftovers(machine: Machine, plan: StudyPlan | None, systemd: bool) -> None:
    """End whatever an earlier agent started for a study. Raises FleetError, after trying all, if a process lives on."""
    try:
        children.end_leftovers(machine)
    finally:
        if systemd:
            _stop_measured_units(machine)
        elif plan:
            containers = [unit["container"] for unit in plan["units"].values() if unit["container"]]
            for container in {each["name"]: each for each in containers}.values():
                _remove_container(machine, container)


class _SystemdUnit:
    def __init__(self, machine: Machine, name: str, container: Container | None) -> None:
        self._machine = machine
        self.name = name
        self._container = container

    def start(self) -> int:
        started = self._machine.systemctl("start", self.name)
        if started.returncode:
            reason = Code.UNIT_NOT_STARTED.reason(unit=self.name, error=started.stderr.strip())
            raise RunFailed(reason, "Provision the host again.")
        return first_process(self._machine, self.name, self._container)

    def fatal_signal(self) -> int | None:
        killed_or_dumped = unit_property(self._machine, self.name, "ExecMainCode") in ("2", "3")
        return int(unit_property(self._machine, self.name, "ExecMainStatus")) if killed_or_dumped else None


class MeasuredUnit(_SystemdUnit):
    def __init__(self, machine: Machine, unit: Unit, secrets: ServerSecrets) -> None:
        super().__init__(machine, unit["unit"], unit["container"])
        self._private = private_environment(unit, secrets)
        self._log = _own_file(UNIT_LOG, unit)
        self._secrets_file = _own_file(machine.paths.server_secrets, unit)

    def start(self) -> int:
        _begin_log(self._log)
        if self._private:
            write_atomically(self._secrets_file, self._private.encode(), mode=0o600)
        return super().start()

    def log(self) -> str:
        return _read_log(self._log)

    def stop(self) -> None:
        self._secrets_file.unlink(missing_ok=True)
        try:
            stop_units(self._machine, self.name)
        finally:  # Not before, because systemd makes it anew for the command that removes a container.
            self._log.unlink(missing_ok=True)
        self._machine.systemctl("reset-failed", self.name)


class ServedUnit(_SystemdUnit):
    """The unit of a server that stays running. It logs to the journal, which rotates."""

    def __init__(self, machine: Machine, name: str, container: Container | None) -> None:
        super().__init__(machine, name, container)
        machine.run("journalctl", "--sync")  # So that all that the server before it wrote has an earlier time.
        self._began = f"{machine.clock.time():.6f}"

    def log(self) -> str:
        options = (f"--unit={self.name}", f"--since=@{self._began}", "--output=cat", "-n2000")
        return self._machine.run("journalctl", *options).stdout

    def stop(self) -> None:
        self._machine.systemctl("stop", self.name)


class ChildProcess:
    def __init__(self, machine: Machine, unit: Unit, secrets: ServerSecrets) -> None:
        self._machine = machine
        self._container = unit["container"]
        self._argv = reveal_words(unit["argv"], secrets["words"])
        self._env = reveal_variables(unit["env"], secrets["variables"])
        self._child: subprocess.Popen[bytes] | None = None
        self._shared_memory = SharedMemoryFiles(machine.proc)
        self._log = _own_file(machine.paths.server_log, unit)

    def start(self) -> int:
        _begin_log(self._log)
        env = {**os.environ, **self._env} if self._container else self._env
        with self._log.open("wb") as log:
            self._child = children.start(self._machine, self._argv, env=env, stdout=log, stderr=log)
        return _vllm_process(self._machine, self._container, self._child.pid)

    def fatal_signal(self) -> int | None:
        code = self._child.poll() if self._child else None
        return -code if code and code < 0 else None

    def log(self) -> str:
        return _read_log(self._log)

    def stop(self) -> None:
        if self._child:
            self._shared_memory.note(self._child.pid)
            children.end(self._machine, self._child.pid, _GRACE_SECONDS)
            self._shared_memory.remove()
            self._child.poll()
            self._child = None
            if self._container:
                _remove_container(self._machine, self._container)


def _stop_measured_units(machine: Machine) -> None:
    _remove_with_any_suffix(machine.paths.server_secrets)
    if units := measured_units(machine.paths):
        try:
            stop_units(machine, *units)
        finally:
            _remove_with_any_suffix(UNIT_LOG)
        machine.systemctl("reset-failed", *units)


def _own_file(path: Path, unit: Unit) -> Path:
    return Path(f"{path}{unit.get('suffix', '')}")


def _remove_with_any_suffix(path: Path) -> None:
    for each in [path, *path.parent.glob(f"{path.name}.rival[0-9]")]:
        each.unlink(missing_ok=True)


def _begin_log(log: Path) -> None:
    """Make an empty log, which is private because vLLM logs its arguments."""
    log.unlink(missing_ok=True)
    log.touch(0o600, exist_ok=False)


def _vllm_process(machine: Machine, container: Container | None, started: int) -> int:
    """The id of vLLM's first process. In a container, that descends from the engine's monitor, and not `started`."""
    deadline = machine.clock.monotonic() + _CONTAINER_START_SECONDS
    while container and machine.proc.process(started):
        pid = machine.run(container["engine"], "inspect", "--format={{.State.Pid}}", container["name"]).stdout.strip()
        if pid.isdigit() and int(pid):
            return int(pid)
        if machine.clock.monotonic() > deadline:
            raise RunFailed(Code.CONTAINER_NOT_STARTED.reason(), f"Check that `{container['engine']} run` works.")
        machine.clock.sleep(0.2)
    return started


def _remove_container(machine: Machine, container: Container) -> None:
    machine.run(container["engine"], "rm", "--force", container["name"])


def _read_log(log: Path) -> str:
    return (read_if_present(log, _LOG_BYTES) or b"").decode(errors="replace")
