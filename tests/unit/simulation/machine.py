"""A machine without systemd, whose time and processes are simulated: the real agent, and the stand-in for vLLM."""

import itertools
import json
import math
import signal
import subprocess
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.host.in_build.check_schema import broken_rule
from vllm_fleet.host.servers.endpoint import Endpoint
from vllm_fleet.host.study.runner import run_active_study
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.host.system.procfs import CpuUse, Process, Procfs, ThreadUse

from tests.unit.simulation import standin
from tests.unit.simulation.clock import Clock
from tests.unit.simulation.disk import Disk

START_SECONDS = 1
_WORKER_SHARE = 0.5  # Of each of its CPUs.
_NEIGHBOUR_PID = 99


@dataclass
class Program:
    """A simulated process, as `subprocess.Popen` would return it."""

    name: str
    pid: int = 0
    parent: int = 1
    cpus: list = field(default_factory=list)
    returncode: int | None = None
    ignores_signals: bool = False
    server: standin.Server | None = None  # Once it listens.
    running: object = None  # Its process on the clock.
    is_frozen: bool = False
    rested: float = 0  # The seconds for which a worker has used no CPU, up to when its present rest begins.
    rests_from: float = math.inf

    def worked(self, now):
        return min(now, self.rests_from) - self.rested

    def poll(self):
        return self.returncode

    def communicate(self, *_):
        return b"", b""


class _Launcher(Program):
    """It is its own two pipes."""

    def __init__(self, machine):
        super().__init__("launcher")
        self.stdin = self.stdout = self
        self.machine = machine
        self.replies = deque(["fork"])

    def write(self, line):
        self.machine.clock.add_thread(self.running, partial(self._run, json.loads(line)))

    def readline(self):
        return json.dumps(self.replies.popleft()).encode() if self.replies else b""

    def _run(self, job):
        code = 1
        try:
            if self.machine.client_can_write:
                Path(job["log"]).write_text("")
                self.machine.client_runs += 1
                port = int(job["argv"][job["argv"].index("--base-url") + 1].rpartition(":")[2])
                self.machine.begin_turn(port)
                standin.bench_serve(self.machine.clock, job["argv"][3:], self.machine.server_at)
                self.machine.end_turn(port)
                code = 0
        except Exception as error:
            self.machine.crashes.append(error)
        self.replies.append(code)


class _RatesProbe(Program):
    def __init__(self, machine, env):
        super().__init__("rates")
        self.machine = machine
        self.knobs = standin.Knobs.from_environment(env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def communicate(self, question, timeout):
        self.machine.probes += 1
        self.returncode = 0 if self.knobs.read_gb_s else 1
        asked = json.loads(question)
        cores = len(parse_cpu_list(asked["cpus"]))
        rates = {"read_gb_s": self.knobs.read_gb_s * cores, "matrix_gflop_s": self.knobs.matrix_gflop_s * cores}
        rates |= {"matrix_dtype": asked["dtypes"][0], "cache_bytes": 2**20, "disturbed": False}
        return json.dumps(asked | rates).encode(), b"the stand-in has no hardware"


class _SchemaCheck(Program):
    def __init__(self):
        super().__init__("schema")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def communicate(self, question, timeout):
        self.returncode = 0
        return json.dumps([broken_rule(*pair) for pair in json.loads(question)]).encode(), b""


class _SimulatedProcfs(Procfs):
    def __init__(self, machine):
        super().__init__(machine.paths.root.parent / "no-kernel")
        self.machine = machine

    def own_pid(self):
        return next(each.pid for each in self.machine.programs() if each.running is self.machine.clock.process)

    def process(self, pid):
        return next((each for each in self.processes() if each.pid == pid), None)

    def processes(self):
        now = self.machine.clock.now
        neighbour = now * self.machine.neighbour_share * len(self.cpu_seconds())
        found = [Process(_NEIGHBOUR_PID, "backup", 1, _NEIGHBOUR_PID, 0, neighbour, 0, False, False)]
        for each in self.machine.programs():
            session = each.pid if each.parent == 1 else each.parent
            seconds = each.worked(now) * _WORKER_SHARE * len(each.cpus)
            found.append(Process(each.pid, each.name, each.parent, session, 0, seconds, 0, False, False))
        return found

    def threads(self, pid):
        cpus = next(each.cpus for each in self.machine.programs() if each.pid == pid)
        return {cpu: ThreadUse(self.machine.clock.now * _WORKER_SHARE, [cpu]) for cpu in cpus}

    def cpu_seconds(self):
        busy = self.machine.clock.now * (_WORKER_SHARE + self.machine.neighbour_share)
        return {cpu: CpuUse(busy, 0) for each in self.machine.programs() for cpu in each.cpus}


@dataclass(frozen=True)
class _SimulatedEndpoint(Endpoint):
    machine: object = None

    def is_open(self):
        return self.machine.server_at(self.port) is not None

    def request(self, path, body=None, *, timeout, copy=None, most_bytes=None):
        if server := self.machine.server_at(self.port):
            return server.request(path, "" if body is None else json.dumps(body), timeout)
        return 0, "refused"


class SimulatedMachine(Machine):
    def __init__(self, paths, monkeypatch):
        super().__init__(paths)
        self.clock = Clock()
        self.disk = Disk(self.clock, paths, monkeypatch)
        self.proc = _SimulatedProcfs(self)
        self.endpoint = partial(_SimulatedEndpoint, machine=self)
        self.neighbour_share = 0  # What another program takes of each of the server's CPUs.
        self.agent_start_seconds = 0
        self.client_can_write = True
        self.client_runs = self.probes = 0
        self.spin_seconds = 1  # For which a server's workers go on after its last request.
        self.turns = []  # For each run of the client: its port, the ports that were up, and whether a rival was busy.
        self.crashes = []
        self._programs = []
        self._pids = itertools.count(100)

    def programs(self, name=None):
        """Those that run: `agent`, `launcher`, `vllm` and `VLLM::Worker`."""
        return [each for each in self._programs if each.returncode is None and name in (None, each.name)]

    def server_at(self, port):
        for program in self.programs():
            if program.server and program.server.args.port == port:
                return program.server
        return None

    def begin_turn(self, port):
        now = self.clock.now
        own = self._workers_at(port)
        rivals = [each for each in self.programs("VLLM::Worker") if each not in own]
        ports = [each.server.args.port for each in self.programs() if each.server]
        self.turns.append((port, ports, any(each.rests_from > now for each in rivals)))
        for worker in own:
            assert not worker.is_frozen
            worker.rested += max(now - worker.rests_from, 0)
            worker.rests_from = math.inf

    def end_turn(self, port):
        for worker in self._workers_at(port):
            worker.rests_from = self.clock.now + self.spin_seconds

    def _workers_at(self, port):
        leaders = [each.pid for each in self.programs() if each.server and each.server.args.port == port]
        return [each for each in self.programs() if each.parent in leaders]

    def start_agent(self):
        def agent():
            self.clock.sleep(self.agent_start_seconds)
            run_active_study(self)

        return self._start(Program("agent"), agent)

    def start_server(self, argv):
        """Somebody else's `vllm serve`, with these arguments."""
        return self._start(Program("stranger", server=standin.Server(self.clock, argv, {})))

    def kill(self, program):
        self.send_signal(program.pid, signal.SIGKILL)

    def popen(self, argv, env=None, stdout=None, **_):
        words = list(map(str, argv))
        if words[-1] == "run":
            return self.start_agent()
        if "launcher" in words:
            return self._start(_Launcher(self), partial(self.clock.sleep, math.inf))
        if "rates" in words:
            return self._start(_RatesProbe(self, env))
        if "schema" in words:
            return self._start(_SchemaCheck())
        assert words[1] in ("serve", "bench"), f"{words} is not simulated"
        program = Program("vllm")
        return self._start(program, partial(self._vllm, program, words[1:], env, Path(stdout.name)))

    def run(self, *argv):
        return subprocess.CompletedProcess(argv, 1, "", f"{argv[0]}: command not found")

    def send_signal(self, pid, number):
        for program in self.programs():
            if program.pid == pid and number in (signal.SIGSTOP, signal.SIGCONT):
                program.is_frozen = number == signal.SIGSTOP
                program.rests_from = min(program.rests_from, self.clock.now)
            elif program.pid == pid and not program.ignores_signals:
                program.returncode = -number
                if program.running:
                    self.clock.kill(program.running)
        self.clock.sleep(0.001)  # In which it lets go of its locks.

    def on_signal(self, number, handler):
        pass

    def is_readable(self, pipe, timeout):
        return self.clock.wait(lambda: pipe.replies or pipe.returncode is not None, timeout, every=0.1)

    def disk_is_full(self):
        return self.disk.is_full

    def _start(self, program, main=None):
        def on_end(process):
            if process.error:
                self.crashes.append(process.error)
            if program.returncode is None:
                program.returncode = 1 if process.error else process.result or 0

        program.pid = next(self._pids)
        self._programs = [*self.programs(), program]
        if main:
            program.running = self.clock.spawn(main, on_end)
        return program

    def _vllm(self, program, argv, env, log):
        knobs = standin.Knobs.from_environment(env)
        self.clock.sleep(knobs.start_seconds or START_SECONDS)
        if knobs.crash:
            log.write_text(f"(EngineCore pid=1) ERROR 01-01 00:00:00 [core.py:1366] {knobs.crash}\n")
            return 1
        for cpus in env["VLLM_CPU_OMP_THREADS_BIND"].split("|"):
            self._start(Program("VLLM::Worker", parent=program.pid, cpus=parse_cpu_list(cpus)))
        if argv[0] == "serve":
            program.server = standin.Server(self.clock, argv[1:], env)
            self.clock.sleep(math.inf)
        standin.bench_throughput(self.clock, argv[2:], knobs)
        return 0
