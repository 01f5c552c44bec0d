"""The measured servers that are up: one, or rivals that take turns."""

from __future__ import annotations

import signal
from contextlib import ExitStack

from vllm_fleet.contract.host_secrets import NO_SERVER_SECRETS, HostSecrets
from vllm_fleet.contract.plan import StudyPlan
from vllm_fleet.contract.starts import Start, start_for, team_of
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.servers.supervisors import ChildProcess, MeasuredUnit, Supervisor
from vllm_fleet.host.study.remaining_runs import ScheduledRun
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.kinds.base import ServerKind

# vLLM's processes spin for a second after their last request, which would slow the start of a rival's turn.
_QUIET_CORES = 0.15
_QUIET_FOR_SECONDS = 0.2
_PATIENCE_SECONDS = 3


class ServersUp:
    def __init__(self, machine: Machine, plan: StudyPlan, secrets: HostSecrets, key: str | None) -> None:
        self._machine = machine
        self._plan = plan
        self._secrets = secrets
        self._key = key
        self._servers: dict[str, RunningServer] = {}
        self._started_for: dict[str, Start] = {}
        self._resting: set[str] = set()
        self._frozen: dict[str, list[int]] = {}

    def get(self, name: str) -> RunningServer | None:
        return self._servers.get(name)

    def ready(self, kind: ServerKind, run: ScheduledRun, served_name: str) -> RunningServer:
        """Return the run's server, which is started unless it is up for this run. Raises RunFailed."""
        name = run.server["name"]
        start = start_for(self._plan, run.point, run.repeat)
        team = team_of(self._plan["together"], name)
        for other in list(self._servers):
            if other not in team or self._started_for.get(other) != start:
                self.stop(other)
        if server := self._servers.get(name):
            self._wake(name)
            return server
        server = self._add(run)
        timeout = self._plan["timeouts"]["start"]
        if server.supervisor:
            server.start(timeout)
        server.require_ready(kind, served_name, run.server["needs_chat"], timeout)
        return server

    def engine_for(self, run: ScheduledRun) -> RunningServer:
        """Return an offline batch's engine, which has the host to itself and is yet to be started."""
        self.stop_all()
        engine = self._add(run)
        del self._started_for[run.server["name"]]  # It ends with its batch, so no later run may take it for a server.
        return engine

    def quiet_all_but(self, name: str) -> None:
        """Return when no other server uses the CPUs. One that never rests is frozen until its next turn."""
        for other, server in self._servers.items():
            if other == name or other in self._resting or server.pid is None:
                continue
            self._resting.add(other)
            pids = [member.pid for member in self._machine.proc.family(server.pid)]
            if not self._comes_to_rest(pids):
                self._frozen[other] = pids
                for pid in pids:
                    self._machine.send_signal(pid, signal.SIGSTOP)

    def stop(self, name: str) -> None:
        self._wake(name)
        server = self._servers.get(name)
        if server and server.supervisor:
            server.supervisor.stop()
        self._servers.pop(name, None)

    def stop_all(self) -> None:
        with ExitStack() as stops:  # One that cannot be ended must not keep the others up.
            for name in self._servers:
                stops.callback(self.stop, name)

    def _add(self, run: ScheduledRun) -> RunningServer:
        name = run.server["name"]
        endpoint = self._machine.endpoint(run.server["url"], self._key, self._plan["client_env"].get("SSL_CERT_FILE"))
        self._servers[name] = RunningServer(self._machine, endpoint, self._supervisor(run), self._secrets["hidden"])
        self._started_for[name] = start_for(self._plan, run.point, run.repeat)
        return self._servers[name]

    def _supervisor(self, run: ScheduledRun) -> Supervisor | None:
        if run.server["build"] is None:
            return None
        unit = self._plan["units"][run.point["unit"]]
        secrets = self._secrets["servers"].get(run.server["name"], NO_SERVER_SECRETS)
        if self._plan["systemd"]:
            return MeasuredUnit(self._machine, unit, secrets)
        return ChildProcess(self._machine, unit, secrets)

    def _comes_to_rest(self, pids: list[int]) -> bool:
        for _ in range(round(_PATIENCE_SECONDS / _QUIET_FOR_SECONDS)):
            before = self._cpu_seconds(pids)
            self._machine.clock.sleep(_QUIET_FOR_SECONDS)
            if self._cpu_seconds(pids) - before <= _QUIET_CORES * _QUIET_FOR_SECONDS:
                return True
        return False

    def _cpu_seconds(self, pids: list[int]) -> float:
        return sum(process.cpu_seconds for process in map(self._machine.proc.process, pids) if process)

    def _wake(self, name: str) -> None:
        self._resting.discard(name)
        for pid in self._frozen.pop(name, []):
            self._machine.send_signal(pid, signal.SIGCONT)
