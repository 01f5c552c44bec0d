"""Takes one measurement: a ready server, a warm-up, the benchmark, and its evidence."""

import json
import shutil
import time
import uuid
from typing import Any

from vllm_fleet.agent import api, evidence
from vllm_fleet.agent.client import Client
from vllm_fleet.agent.diagnosis import notable_lines
from vllm_fleet.agent.failure import RunFailed, last_lines
from vllm_fleet.agent.files import read_if_present
from vllm_fleet.agent.schedule import Run
from vllm_fleet.agent.server import RunningServer
from vllm_fleet.agent.supervisors import ChildProcess, Supervisor, Systemd
from vllm_fleet.agent.validity import explained_cache_hits
from vllm_fleet.cpulists import parse_cpu_list
from vllm_fleet.hostpaths import HostPaths

_CLIENT_LOG_BYTES = 2**20


class Bench:
    """Holds the server and the client between runs."""

    def __init__(self, plan: dict[str, Any], paths: HostPaths) -> None:
        self.plan, self.paths = plan, paths
        self.supervisor: Supervisor = Systemd() if plan["systemd"] else ChildProcess(paths)
        self.client = Client(paths, plan["client_env"], plan["user"])
        self.server: RunningServer | None = None
        self._serves: tuple[str, int] | None = None
        self._log = paths.scratch / "client.log"
        self._result = paths.scratch / "result.json"

    def measure(self, run: Run, record: dict[str, Any]) -> dict[str, Any] | None:
        """Fill in the record, and return vLLM's result. Raises RunFailed."""
        for stale in (self._log, self._result):
            stale.unlink(missing_ok=True)
        server = self._server_for(run)
        record["server"]["start_id"] = server.start_id
        record["evidence"]["startup_seconds"] = server.startup_seconds
        watch = _Watch(server, self.plan["timeouts"])
        self.client.wait_until_ready(watch)
        record["client"]["mode"] = self.client.mode
        cpus = parse_cpu_list(run.server["client_cpus"] or "")
        if run.point["warmup_argv"]:
            self._bench(self._complete(run.point["warmup_argv"], "warmup.json"), cpus, watch)
        record["client"]["argv"] = self._complete(run.point["argv"], self._result.name)
        before = evidence.snapshot(server.pid, self.client.pid, server.port)
        self._bench(record["client"]["argv"], cpus, watch)
        after = evidence.snapshot(server.pid, self.client.pid, server.port)
        result = self._read_result()
        record["evidence"] |= evidence.between(before, after, result and result.get("duration"))
        record["evidence"] |= notable_lines(server.log())
        record["evidence"]["explained_cache_hits"] = (
            explained_cache_hits(
                run.subset["shared_prefix_tokens"], server.template_tokens, run.point["load"]["prompts"]
            )
            if run.subset
            else run.point["chance_cache_hits"]
        )
        return result

    def files(self) -> dict[str, bytes]:
        found = {
            "result.json": read_if_present(self._result),
            "client.log": read_if_present(self._log, _CLIENT_LOG_BYTES),
            "server.log": self.server.log().encode() if self.server else None,
        }
        return {name: content for name, content in found.items() if content is not None}

    def stop_server(self) -> None:
        if self.server:
            self.supervisor.stop()
        self.server = self._serves = None

    def close(self) -> None:
        self.client.close()
        self.stop_server()

    def _server_for(self, run: Run) -> RunningServer:
        wanted = (run.server["name"], run.repeat)
        if self.server is None or self.plan["restart"] == "run" or self._serves != wanted:
            self.stop_server()
            self.client.prepare()
            self.server, self._serves = (
                RunningServer(run.server, self.plan["port"], self.supervisor, self.paths),
                wanted,
            )
            self.server.start(self.plan["models"][run.server["model"]]["id"], self.plan["timeouts"]["start"])
        return self.server

    def _complete(self, argv: list[str], result_name: str) -> list[str]:
        """A fresh salt hides whatever earlier requests left in the prefix cache."""
        salt = json.dumps({"cache_salt": uuid.uuid4().hex})
        return [*argv, "--extra-body", salt, "--result-dir", str(self.paths.scratch), "--result-filename", result_name]

    def _bench(self, argv: list[str], cpus: list[int], watch: "_Watch") -> None:
        code = self.client.run(argv, self._log, cpus, watch)
        watch.server.require_alive()
        if code:
            if not disk_is_full(self.paths):
                self.client.fall_back_to_plain()
            log = (read_if_present(self._log, _CLIENT_LOG_BYTES) or b"").decode(errors="replace")
            raise RunFailed(f"vllm bench serve ended with code {code}.", "Read the run's client.log.", last_lines(log))

    def _read_result(self) -> dict[str, Any] | None:
        try:
            result: dict[str, Any] = json.loads(read_if_present(self._result) or b"")
        except ValueError:
            return None
        return result


def disk_is_full(paths: HostPaths) -> bool:
    return any(shutil.disk_usage(folder).free < 4 * 2**20 for folder in (paths.state, paths.scratch, paths.studies))


class _Watch:
    """Ends a run whose server died or hung, or that outlasts its limit."""

    def __init__(self, server: RunningServer, timeouts: dict[str, int]) -> None:
        self.server, self.timeouts = server, timeouts
        self._began = self._moved = self._checked = time.monotonic()
        self._counters: dict[str, int] = {}

    def __call__(self) -> None:
        self.server.require_alive()
        moment, stall = time.monotonic(), self.timeouts["stall"]
        if moment - self._began > self.timeouts["run"]:
            raise RunFailed(f"The run took more than {self.timeouts['run']} s.", "Raise fleet_run_timeout.")
        # A scrape costs the server time, so there are only a few in each stall period.
        if moment - self._checked < stall / 4:
            return
        self._checked = moment
        counters = api.counters(self.server.port, timeout=stall / 4)
        if counters and counters != self._counters:
            self._counters, self._moved = counters, moment
        elif time.monotonic() - self._moved > stall:
            raise RunFailed(
                f"The server hung: it processed no token for {stall} s.",
                "If the host is only slow, raise fleet_stall_timeout.",
                last_lines(self.server.log()),
            )
