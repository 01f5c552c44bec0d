"""Takes one measurement: a ready server, a warm-up, the benchmark, and its evidence."""

import json
import shutil
import uuid
from pathlib import Path
from typing import Any

from vllm_fleet.agent.evidence import snapshots
from vllm_fleet.agent.evidence.validity import explained_cache_hits
from vllm_fleet.agent.failure import RunFailed, last_lines
from vllm_fleet.agent.loop.schedule import ScheduledRun
from vllm_fleet.agent.measure.client import Client
from vllm_fleet.agent.measure.engine import run_batch
from vllm_fleet.agent.measure.scoring import score_text
from vllm_fleet.agent.measure.watch import Watch
from vllm_fleet.agent.servers.endpoint import Endpoint
from vllm_fleet.agent.servers.running import RunningServer
from vllm_fleet.agent.servers.supervisors import ChildProcess, Supervisor, Systemd
from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.common.files import json_bytes, read_if_present, read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.upstream.logs import notable_lines

_CLIENT_LOG_BYTES = 2**20


class Bench:
    """Holds the server and the client between runs."""

    def __init__(self, plan: dict[str, Any], paths: HostPaths) -> None:
        self.plan, self.paths = plan, paths
        self.supervisor: Supervisor = Systemd(paths) if plan["systemd"] else ChildProcess(paths)
        self._key = None if plan["units"] else read_json(paths.secrets)["api_key"]
        key_env = {"OPENAI_API_KEY": self._key} if self._key else {}
        self.client = Client(paths, plan["client_env"] | key_env, plan["user"])
        self.server: RunningServer | None = None
        self._serves: tuple[str, int] | None = None
        self._log = paths.scratch / "client.log"
        self._result_file = paths.scratch / "result.json"
        self._result: bytes | None = None

    def measure(self, run: ScheduledRun, record: dict[str, Any]) -> dict[str, Any] | None:
        """Fill in the record, and return the result. Raises RunFailed."""
        self._result = None
        for stale in (self._log, self._result_file, self.paths.offline_result):
            stale.unlink(missing_ok=True)
        kinds = {"serve": self._requests, "throughput": self._offline_batch, "quality": self._quality}
        kinds[run.point["workload"]["kind"]](run, record)
        return self._parsed_result()

    def files(self) -> dict[str, bytes]:
        log = read_if_present(self._log, _CLIENT_LOG_BYTES)
        found = {
            "result.json": self._result or read_if_present(self._result_file),
            "client.log": log.replace(self._key.encode(), b"***") if log and self._key else log,
            "server.log": self.server.log().encode() if self.server and self.server.pid is not None else None,
        }
        return {name: content for name, content in found.items() if content is not None}

    def stop_server(self) -> None:
        if self.server and self.server.supervisor:
            self.supervisor.stop()
        self.server = self._serves = None

    def close(self) -> None:
        self.client.close()
        self.stop_server()

    def _requests(self, run: ScheduledRun, record: dict[str, Any]) -> None:
        self.client.prepare()
        server = self._ready_server(run, record)
        watch = Watch(server, self.plan["timeouts"])
        self.client.wait_until_ready(watch)
        record["client"]["mode"] = self.client.mode
        cpus = parse_cpu_list(run.server["client_cpus"] or "")
        if run.point["warmup_argv"]:
            self._bench(self._complete(run.point["warmup_argv"], Path("warmup.json")), cpus, watch)
        record["client"]["argv"] = self._complete(run.point["argv"], self._result_file)
        before = snapshots.snapshot(server.endpoint.counters(), server.pid, self.client.pid)
        self._bench(record["client"]["argv"], cpus, watch)
        after = snapshots.snapshot(server.endpoint.counters(), server.pid, self.client.pid)
        self._result = read_if_present(self._result_file)
        if server.supervisor:
            record["evidence"] |= snapshots.between(before, after, (self._parsed_result() or {}).get("duration"))
            record["evidence"] |= notable_lines(server.log())
        else:
            record["evidence"] |= snapshots.counted_between(before, after)
        record["evidence"]["explained_cache_hits"] = (
            explained_cache_hits(
                run.subset["shared_prefix_tokens"], server.template_tokens, run.point["load"]["prompts"]
            )
            if run.subset
            else run.point["chance_cache_hits"]
        )

    def _offline_batch(self, run: ScheduledRun, record: dict[str, Any]) -> None:
        server = self._new_server(run)
        record["evidence"] |= run_batch(server, self.plan["units"][run.point["unit"]], self.plan["timeouts"])
        self._result = read_if_present(self.paths.offline_result)
        if self._result is None:
            raise server.death()
        record["server"]["start_id"] = server.start_id
        record["evidence"] |= notable_lines(server.log())

    def _quality(self, run: ScheduledRun, record: dict[str, Any]) -> None:
        server, model = self._ready_server(run, record), self.plan["models"][run.server["model"]]["served_name"]
        self._result = json_bytes(score_text(server, model, run.point["text"], self.plan["timeouts"]["stall"]))

    def _new_server(self, run: ScheduledRun) -> RunningServer:
        self.stop_server()
        endpoint = Endpoint(run.server["url"], self._key, self.plan["client_env"].get("SSL_CERT_FILE"))
        self.server = RunningServer(endpoint, self.supervisor if run.server["build"] else None)
        return self.server

    def _ready_server(self, run: ScheduledRun, record: dict[str, Any]) -> RunningServer:
        server, wanted, timeout = self.server, (run.server["name"], run.repeat), self.plan["timeouts"]["start"]
        if server is None or self.plan["restart"] == "run" or self._serves != wanted:
            server, self._serves = self._new_server(run), wanted
            if server.supervisor:
                server.require_free_port()
                server.start(self.plan["units"][run.point["unit"]], timeout)
            model = self.plan["models"][run.server["model"]]["served_name"]
            server.complete_once(model, run.server["needs_chat"], timeout)
        if not server.supervisor:
            # The one thing that it says of itself. Runs of two versions are no repeats.
            record["build"]["version"] = server.endpoint.version()
            record["server"]["fingerprint"] = digest([run.fingerprint, record["build"]["version"]])
        record["server"]["start_id"] = server.start_id
        record["evidence"]["startup_seconds"] = server.startup_seconds
        return server

    def _complete(self, argv: list[str], result: Path) -> list[str]:
        """A fresh salt hides whatever earlier requests left in the prefix cache."""
        salt = json.dumps({"cache_salt": uuid.uuid4().hex})
        return [*argv, "--extra-body", salt, "--result-dir", str(self.paths.scratch), "--result-filename", result.name]

    def _bench(self, argv: list[str], cpus: list[int], watch: Watch) -> None:
        code = self.client.run(argv, self._log, cpus, watch)
        watch.server.require_alive()
        if code:
            if not disk_is_full(self.paths):
                self.client.fall_back_to_plain()
            log = self.files().get("client.log", b"").decode(errors="replace")
            raise RunFailed(f"vllm bench serve ended with code {code}.", "Read the run's client.log.", last_lines(log))

    def _parsed_result(self) -> dict[str, Any] | None:
        try:
            result: dict[str, Any] = json.loads(self._result or b"")
        except ValueError:
            return None
        return result


def disk_is_full(paths: HostPaths) -> bool:
    return any(shutil.disk_usage(folder).free < 4 * 2**20 for folder in (paths.state, paths.scratch, paths.studies))
