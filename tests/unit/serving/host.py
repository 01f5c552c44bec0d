"""The real agent and watchdog on a simulated host. Files and locks are real; time, systemd, vLLM and runs are not."""

import json
from types import SimpleNamespace

from vllm_fleet.common.hostpaths import OUR_HEADER, HostPaths, served_unit
from vllm_fleet.contract.formats import FORMAT_VERSION
from vllm_fleet.contract.rollout_and_status import DEFAULT_PACE
from vllm_fleet.host.serve import rollout as swap
from vllm_fleet.host.serve import staged_and_last_good as served_set
from vllm_fleet.host.servers.endpoint import Endpoint
from vllm_fleet.host.study import cancel as stopping
from vllm_fleet.host.study import launch as launching
from vllm_fleet.host.study import runner
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.host.system.procfs import Procfs
from vllm_fleet.kinds.online import ONLINE

from tests.unit.serving.systemd import Systemd
from tests.unit.simulation.clock import Clock
from tests.unit.simulation.disk import Disk

STALL_SECONDS = 150
START_TIMEOUT = 400
RUN_SECONDS = 20
PORTS = {"a": 8000, "b": 8001}


class SimulatedProcfs(Procfs):
    def __init__(self, clock, systemd):
        super().__init__(systemd.folder)
        self.clock, self.systemd = clock, systemd

    def family(self, pid):
        for server in self.systemd.servers:
            if server.pid == pid:
                is_loading = self.clock.now < server.ready_at and not server.is_hung
                used = self.clock.now if server.is_in_a_long_step or is_loading else 0
                return [SimpleNamespace(pid=pid, name="VLLM::Worker", cpu_seconds=used, reaped_cpu_seconds=0)]
        return []

    def is_running(self, pid):
        return bool(self.family(pid))


class SimulatedMachine(Machine):
    def __init__(self, paths, clock, systemd):
        class SimulatedEndpoint(Endpoint):
            def request(self, *given, **named):
                return systemd.request(self, *given, **named)

            def is_open(self):
                return systemd.listener(self.port) is not None

        super().__init__(paths)
        self.clock, self.systemd, self.run = clock, systemd, systemd.run
        self.proc = SimulatedProcfs(clock, systemd)
        self.endpoint = SimulatedEndpoint

    def on_signal(self, number, handler):
        pass

    def send_signal(self, pid, number):
        raise AssertionError("Under systemd the agent is stopped by its unit. This pid is the test's own.")

    def disk_is_full(self):
        return self.systemd.disk.is_full

    def thread(self, target, args, daemon):
        process = self.clock.process

        def run():
            try:
                target(*args)
            except Exception as error:
                self.systemd.crashes.append(error)

        return SimpleNamespace(start=lambda: self.clock.add_thread(process, run), is_alive=lambda: True)


class SimulatedHost:
    def __init__(self, folder, monkeypatch):
        self.paths = HostPaths(folder / "root")
        self.units = self.paths.units = folder / "units"
        for each in (self.units, self.paths.state, self.paths.home, self.paths.staged):
            each.mkdir(parents=True)
        self.clock = Clock()
        self.disk = Disk(self.clock, self.paths, monkeypatch)
        self.systemd = Systemd(self.clock, self.disk, self.paths)
        self.machine = self.systemd.machine = SimulatedMachine(self.paths, self.clock, self.systemd)
        self.commands = []
        self.runs_left = 0
        self.measured_beside_a_server = False
        self._staged = {}
        self._patch = monkeypatch.setattr
        self._replace_the_study()

    def server(self, name, version="1", key="first-key", flaw=""):
        env_file = self.paths.serving / f"{name}.env"
        return served_set.ServedServer(
            unit=served_unit(name),
            unit_text=f"{OUR_HEADER}\nEnvironmentFile={env_file}\nExecStart=vllm-{version} --port {PORTS[name]}\n",
            env_file=str(env_file),
            env_text=json.dumps({"model": name, "key": key, "version": version, "flaw": flaw}),
            key=key,
            container=None,
            url=f"http://127.0.0.1:{PORTS[name]}",
            model=name,
            needs_chat=True,
            on_network=False,
            timeout=START_TIMEOUT,
            kind=ONLINE.name,
            hidden=[],
            other_keys={},
            probe=ONLINE.probe,
            stall=STALL_SECONDS,
            description=None,
        )

    def serve(self, servers, only=PORTS):
        self.paths.serving_plan.write_text(json.dumps({"units": list(only), "servers": {}}))
        fingerprint = str(len(self._staged))
        self._staged[fingerprint] = servers
        return self._command(lambda: swap.serve(self.machine, {"fingerprint": fingerprint, "pace": DEFAULT_PACE}))

    def remove(self, names):
        request = {"fingerprint": None, "pace": DEFAULT_PACE, "remove": names}
        return self._command(lambda: swap.serve(self.machine, request))

    def launch(self, runs, search=None):
        self.runs_left = runs
        plan = {
            "study": "default",
            "fingerprint": "f",
            "systemd": True,
            "pause_serving": True,
            "attempts": 1,
            "timeouts": {"stall": STALL_SECONDS},
            "builds": {},
            "units": {"m": {}},
            "servers": {"m": {"url": "http://127.0.0.1:8071"}},
            "format_version": FORMAT_VERSION,
        }
        self.paths.plan.write_text(json.dumps(plan))
        return self._command(lambda: launching.launch(self.machine, {"search": search}))

    def cancel(self):
        return self._command(lambda: stopping.cancel(self.machine, {}))

    def end_search(self, search):
        return self._command(lambda: stopping.end_search(self.machine, {"search": search}))

    def reboot(self):
        for command in self.commands:
            self.clock.kill(command)
        self.systemd.reboot()

    def wait(self, condition, seconds):
        return self.clock.wait(condition, seconds)

    def finish(self, command):
        assert self.wait(lambda: command.has_ended, 4 * START_TIMEOUT)
        return command

    def serves(self, servers):
        """Whether these, and no others, are in rotation and answer with their key."""
        if len(self.systemd.servers) != len(servers):
            return False
        for server in servers:
            found = self.systemd.listener(server.port)
            env = json.loads(server.env_text)
            if not found or found.is_hung or found.flaw or env != {name: getattr(found, name) for name in env}:
                return False
            if server.endpoint(self.machine).request("/health", timeout=1)[0] != 200:
                return False
        return True

    def _command(self, function):
        self.commands.append(self.clock.spawn(function))
        return self.commands[-1]

    def _replace_the_study(self):
        def unfinished(*_):
            return [SimpleNamespace(key=left, server={"name": "m"}) for left in range(self.runs_left, 0, -1)]

        def attempt(*_):
            for _ in range(RUN_SECONDS):
                self.measured_beside_a_server |= bool(self.systemd.servers)
                self.clock.sleep(1)
            self.runs_left -= 1
            return "valid"

        self._patch(swap, "staged_servers", lambda paths, fingerprint, proven: self._staged[fingerprint])
        self._patch(launching, "_to_launch", lambda paths, plan, *_: plan)
        self._patch(launching, "unfinished", unfinished)
        self._patch(runner, "unfinished", unfinished)
        self._patch(runner, "Bench", lambda *_: SimpleNamespace(close=lambda: None))
        self._patch(runner.Store, "keep_reserve", lambda store: None)
        self._patch(runner.StudyLoop, "_attempt", attempt)
