"""A simulated systemd, which treats our units as their templates ask, and the servers that it runs."""

import json
import re
import subprocess
from dataclasses import dataclass

from vllm_fleet.common.hostpaths import AGENT_UNIT, WATCHDOG_UNIT
from vllm_fleet.gate import DRAINING, drain_flag
from vllm_fleet.host.serve import watchdog
from vllm_fleet.host.study import runner

START_SECONDS = 30
RESTART_SECONDS = 2
_AGENT_START_LIMIT = 10


@dataclass
class Server:
    """A process of vLLM. Its `flaw` is that it crashes, never starts, or fails every request."""

    pid: int
    port: int
    model: str
    key: str
    version: str
    flaw: str
    ready_at: float
    is_hung: bool = False
    is_in_a_long_step: bool = False
    tokens: int = 0


class Systemd:
    def __init__(self, clock, disk, paths):
        self.clock, self.disk, self.paths, self.folder = clock, disk, paths, paths.units
        self.enabled = set()
        self.running = {}  # A Server, or the Process of the agent or the watchdog.
        self.restarts = {}  # The timer of each unit that is about to start again.
        self.crashes = []
        self._pids = 100
        self._agent_starts = 0

    @property
    def servers(self):
        return [each for each in self.running.values() if isinstance(each, Server)]

    def run(self, *argv):
        self.clock.step()
        verb, *words = argv[1:]
        units = [word for word in words if word.endswith(".service")]
        code, out = 0, ""
        if verb == "show":
            out = self._show(words[-2], units[0])
        elif verb == "is-active":
            code = 0 if units[0] in self.running else 3
        elif verb == "enable" and self.disk.is_full and not self.enabled.issuperset(units):
            code = 1
        elif verb == "enable":
            self.enabled.update(units)
        elif verb == "disable":
            self.enabled.difference_update(units)
        elif verb == "reset-failed":
            self._agent_starts = 0
        for unit in units:
            if verb == "restart":
                self.stop(unit)
            if verb in ("start", "restart"):
                code = self.start(unit) or code
            elif verb == "stop" or (verb == "disable" and "--now" in words):
                self.stop(unit)
            elif verb == "kill":
                self.kill(unit)
        return subprocess.CompletedProcess(argv, code, out, "No space left on device." if self.disk.is_full else "")

    def start(self, unit):
        if unit in self.running:
            return 0
        self.stop(unit)
        if unit == AGENT_UNIT:
            self._agent_starts += 1
            if self.paths.active.exists() and self._agent_starts <= _AGENT_START_LIMIT:
                self._start_program(unit, runner.run_active_study)
        elif unit == WATCHDOG_UNIT:
            self._start_program(unit, watchdog.guard_served)
        elif not (self.folder / unit).exists():
            return 5
        elif not self.paths.paused.exists():
            return self._start_server(unit)
        return 0

    def stop(self, unit):
        if timer := self.restarts.pop(unit, None):
            self.clock.kill(timer)
        running = self.running.pop(unit, None)
        if running and not isinstance(running, Server):
            self.clock.kill(running)

    def kill(self, unit):
        if unit in self.running:
            self.stop(unit)
            self._restart_soon(unit)

    def reboot(self):
        for unit in [*self.running, *self.restarts]:
            self.stop(unit)
        self._agent_starts = 0
        for unit in sorted(self.enabled):
            self.start(unit)

    def listener(self, port):
        for server in self.servers:
            if server.port == port and self.clock.now >= server.ready_at:
                return server
        return None

    def request(self, endpoint, path, body=None, *, timeout, copy=None, most_bytes=None):
        server = self.listener(endpoint.port)
        if server is None:
            return 0, "refused"
        if path == "/health":
            return (503, DRAINING) if drain_flag(self.paths.home, server.port).exists() else (200, "")
        if endpoint.key != server.key:
            return 401, ""
        if path == "/metrics":
            return 200, f"vllm:generation_tokens_total {server.tokens}"
        deadline = self.clock.now + timeout
        while server.is_hung or server.is_in_a_long_step:
            if self.clock.now >= deadline or server not in self.servers:
                return 0, "timed out"
            self.clock.sleep(min(1, deadline - self.clock.now))
        if server.flaw == "fails" or body["model"] != server.model:
            return 500, ""
        server.tokens += 1
        return 200, json.dumps({"choices": [{"text": "w"}], "usage": {"prompt_tokens": 1}})

    def _show(self, name, unit):
        running = self.running.get(unit)
        if name == "ActiveState,Job":
            state = "activating" if unit in self.restarts else "inactive"
            return f"ActiveState={'active' if running else state}\nJob="
        return str(running.pid) if running and name.endswith("MainPID") else "0"

    def _start_server(self, unit):
        text = (self.folder / unit).read_text()
        env_file = self.paths.root / re.search("EnvironmentFile=(.*)", text)[1]
        if not env_file.exists():
            self._restart_soon(unit)
            return 1
        env = json.loads(env_file.read_text())
        self._pids += 1
        seconds = float("inf") if env["flaw"] in ("crashes", "never starts") else START_SECONDS
        port = int(re.search(r"--port (\d+)", text)[1])
        server = self.running[unit] = Server(self._pids, port, **env, ready_at=self.clock.now + seconds)

        def crash():
            self.clock.sleep(START_SECONDS / 2)
            if self.running.get(unit) is server:
                self.kill(unit)

        if server.flaw == "crashes":
            self.clock.spawn(crash)
        return 0

    def _start_program(self, unit, program):
        def on_end(process):
            if process.error and not isinstance(process.error, OSError):
                self.crashes.append(process.error)
            if self.running.get(unit) is process:
                del self.running[unit]
                if process.error or unit == WATCHDOG_UNIT:
                    self._restart_soon(unit)
            if process.error and unit == WATCHDOG_UNIT:
                self.crashes.append(process.error)

        self.running[unit] = self.clock.spawn(lambda: program(self.machine), on_end)

    def _restart_soon(self, unit):
        def restart():
            self.clock.sleep(RESTART_SECONDS)
            del self.restarts[unit]
            self.start(unit)

        self.restarts[unit] = self.clock.spawn(restart)
