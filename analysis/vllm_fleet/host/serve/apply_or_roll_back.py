"""One change of the served servers, and the way back to the last set that worked. Callers hold the serving lock."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import read_note, write_json
from vllm_fleet.common.hostpaths import WATCHDOG_UNIT, HostPaths
from vllm_fleet.contract.rollout_and_status import DEFAULT_PACE, Pace
from vllm_fleet.host.serve import rollback_files
from vllm_fleet.host.serve.drain import drain, port_of, put_in_rotation, take_out_of_rotation
from vllm_fleet.host.serve.health import Condition, examine
from vllm_fleet.host.serve.readiness import Accept, await_answer, require_settled, start_and_check
from vllm_fleet.host.serve.staged_and_last_good import ServedServer, proven_servers, store_proven
from vllm_fleet.host.servers.supervisors import is_active
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.host.system.own_units import served_units

_LEFT_RUNNING: tuple[Condition, ...] = ("works", "computing", "starting")


class Change:
    """A change of the served set. changing.json exists while it lasts, so the watchdog undoes one that is cut off."""

    def __init__(
        self, machine: Machine, proven: list[ServedServer], pace: Pace, left_alone: Collection[str] = ()
    ) -> None:
        """The units in `left_alone` are neither checked nor started, because a filter leaves them out."""
        self._machine = machine
        self._paths = machine.paths
        self._proven = proven
        self._pace = pace
        self._left_alone = left_alone
        self.cautions: list[str] = []

    def apply(self, wanted: list[ServedServer], accept: Accept) -> bool:
        """Serve these, and return whether any started or stopped. After RunFailed or OSError, call `restore`."""
        changed = self._switch_to(wanted, accept)
        _enable(self._machine, wanted)
        if changed:
            os.sync()  # systemd does not sync the links that enable a unit.
        store_proven(self._paths, wanted, self._proven)
        self._end(wanted)
        return changed

    def restore(self) -> None:
        """Start the last good set. They come up as after a reboot, so nothing waits for them. May raise OSError."""
        kept = [server for server in self._proven if server.is_installed(self._paths)]
        missing = [server for server in self._proven if server not in kept]
        outgoing = self._other_units(kept)
        if outgoing or missing:
            self._prepare(missing)
            self._stop_and_uninstall(outgoing, kept)
        _install(self._machine, missing)
        put_in_rotation(self._paths, [server.port for server in self._proven])
        for server in self._proven:
            if server.unit not in self._left_alone:
                self._machine.systemctl("start", server.unit)
        try:
            _enable(self._machine, self._proven)
        except OSError as error:  # changing.json stays, so the watchdog starts them after a reboot.
            self.cautions.append(f"{error} The watchdog keeps trying.")
            return
        os.sync()
        self._end(self._proven)

    def _switch_to(self, wanted: list[ServedServer], accept: Accept) -> bool:
        """Start what has changed, and return whether anything has. Old servers stop first, to free ports and cores."""
        conditions = self._examine_proven()
        proven_files = [server.files(self._paths) for server in self._proven]
        kept = []
        starting = []
        for server in wanted:
            if server.files(self._paths) in proven_files and conditions.get(server.unit) in _LEFT_RUNNING:
                kept.append(server)
            else:
                starting.append(server)
        outgoing = self._other_units(kept)
        if outgoing or starting:
            self._prepare(starting)
            self._kill_hung(conditions)
            self._stop_and_uninstall(outgoing, kept)
            _install(self._machine, starting)
        for server in starting:  # Until all have been checked, so that a bad one gets no request.
            take_out_of_rotation(self._paths, server.port)
        started = {}
        for server in starting:
            started[server.unit] = start_and_check(self._machine, server, accept)
        for server in kept:
            if conditions[server.unit] == "starting":
                await_answer(self._machine, server)
        put_in_rotation(self._paths, [server.port for server in wanted])
        if starting:
            self._machine.clock.sleep(self._pace["settle"])
            for server in starting:
                require_settled(server, started[server.unit])
        return bool(outgoing or starting)

    def _other_units(self, kept: list[ServedServer]) -> list[str]:
        kept_units = [server.unit for server in kept]
        return [unit for unit in served_units(self._paths) if unit not in kept_units]

    def _examine_proven(self) -> dict[str, Condition]:
        conditions: dict[str, Condition] = {}
        for server in self._proven:
            if server.unit in self._left_alone:
                conditions[server.unit] = "works"
            elif server.is_installed(self._paths):
                conditions[server.unit] = examine(self._machine, server)
        for unit, condition in conditions.items():
            if condition == "computing":
                self.cautions.append(
                    f"{unit} gave no answer in time, but its workers are busy. If it hangs, the watchdog restarts it."
                )
        return conditions

    def _prepare(self, starting: list[ServedServer]) -> None:
        """Write all that needs disk space, before any server is touched."""
        if not self._paths.changing.exists():
            write_json(self._paths.changing, self._pace)
        _note_ports(self._paths, [*self._proven, *starting])
        self.cautions += start_watchdog(self._machine)
        for server in starting:
            rollback_files.prepare(self._paths, server)
        os.sync()  # Also the new build and model, which were written only moments ago.

    def _kill_hung(self, conditions: dict[str, Condition]) -> None:
        """Kill the hung servers without a drain, as they would finish no request."""
        for unit, condition in conditions.items():
            if condition == "hung":
                self._machine.systemctl("kill", "--signal=KILL", unit)
                self._machine.systemctl("stop", unit)
                self.cautions.append(f"{unit} hung, and was stopped without a drain.")

    def _stop_and_uninstall(self, units: list[str], kept: list[ServedServer]) -> None:
        self.cautions += drain(self._machine, units, self._pace)
        for unit in units:
            self._machine.systemctl("disable", "--now", unit)
            self._machine.systemctl("reset-failed", unit)
            rollback_files.set_aside(self._paths.units / unit)
        for path in set(self._paths.serving.glob("*.env")) - {Path(server.env_file) for server in kept}:
            rollback_files.set_aside(path)

    def _end(self, served: list[ServedServer]) -> None:
        rollback_files.discard(self._paths)
        self._paths.changing.unlink(missing_ok=True)
        if served:
            self.cautions += start_watchdog(self._machine)
        else:
            self._machine.systemctl("disable", "--now", WATCHDOG_UNIT)


def undo_unfinished_change(machine: Machine) -> None:
    """Start the last good set, if changing.json asks for that."""
    paths = machine.paths
    if not paths.changing.exists():
        return
    try:
        proven = proven_servers(paths)
    except DamagedFile:  # The installed units are the best guess.
        units = served_units(paths)
        put_in_rotation(paths, [port_of(paths, unit) for unit in units])
        machine.systemctl("start", *units)
        paths.changing.unlink()
        return
    Change(machine, proven, read_note(paths.changing, DEFAULT_PACE)).restore()


def start_watchdog(machine: Machine) -> list[str]:
    """Start the watchdog unless it runs. Returns a caution if it does not start."""
    if is_active(machine, WATCHDOG_UNIT):
        return []
    machine.systemctl("enable", WATCHDOG_UNIT)
    if machine.systemctl("start", WATCHDOG_UNIT).returncode:
        return [f"The watchdog did not start. See `journalctl -u {WATCHDOG_UNIT}`."]
    return []


def _note_ports(paths: HostPaths, servers: list[ServedServer]) -> None:
    """Note the served ports, which no measured server may take: clients and proxies can come back long after."""
    noted = set(read_note(paths.served_ports, []))
    ports = noted | {server.port for server in servers}
    if ports != noted:
        with suppress(OSError):  # A full disk must not keep the last good set from coming back.
            write_json(paths.served_ports, sorted(ports))


def _enable(machine: Machine, servers: list[ServedServer]) -> None:
    for server in servers:
        enabled = machine.systemctl("enable", "--no-reload", server.unit)
        if enabled.returncode:
            raise OSError(f"{server.unit} could not be enabled: {enabled.stderr.strip()}")


def _install(machine: Machine, servers: list[ServedServer]) -> None:
    for server in servers:
        rollback_files.install(machine.paths, server)
    machine.systemctl("daemon-reload")
