"""Takes one measurement: a ready server, a warm-up, the benchmark, and its evidence."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.common.files import read_if_present, read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import subset_marker
from vllm_fleet.common.run_folders import RESULT_FILE
from vllm_fleet.common.secrets import hide, reveal_variables
from vllm_fleet.common.untrusted_values import json_object, number
from vllm_fleet.contract.failure import RunFailed, last_lines
from vllm_fleet.contract.host_secrets import HostSecrets
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.contract.metrics import BATCH_SECONDS, DURATION
from vllm_fleet.contract.plan import PlannedPoint, StudyPlan
from vllm_fleet.contract.prompt_subsets import SubsetInfo
from vllm_fleet.contract.request_log import Acceptance
from vllm_fleet.contract.run_evidence import Evidence
from vllm_fleet.contract.run_record import OpenRecord, Record
from vllm_fleet.contract.starts import step_of, team_of
from vllm_fleet.host.acceptance.send_examples import Examiner
from vllm_fleet.host.bench.client import Client
from vllm_fleet.host.bench.hang_watch import HangWatch
from vllm_fleet.host.bench.hardware_ceilings import Ceilings
from vllm_fleet.host.bench.learn_lengths import learn_lengths
from vllm_fleet.host.bench.offline_batch import run_offline_batch
from vllm_fleet.host.bench.run_traffic import RunTraffic
from vllm_fleet.host.bench.sent_requests import chat_prompt_tokens, sent_requests
from vllm_fleet.host.bench.servers_up import ServersUp
from vllm_fleet.host.bench.watched_server import WatchedServer
from vllm_fleet.host.evidence import conditions, snapshots, window
from vllm_fleet.host.evidence.hardware_utilization import add_shares
from vllm_fleet.host.evidence.validity import explained_cache_hits, seconds_disturbed
from vllm_fleet.host.in_build import client_command
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.study.remaining_runs import ScheduledRun
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.kinds.base import CheckKind, ClientKind, ExpectedWork, ResultJson, ServerKind, WorkloadKind
from vllm_fleet.upstream.bench_arguments import NO_READY_CHECK, with_extra_body
from vllm_fleet.upstream.logs import logged_preemptions

_CLIENT_LOG_BYTES = 2**20
# Requests in a batch that warms a server up. A larger one compiles nothing new, and a rate does not say how large.
_MOST_WARMED = 128
_WARMED_AT_A_RATE = 16


class Bench:
    """Measures one run after another, and keeps the servers and the client between them."""

    def __init__(self, machine: Machine, plan: StudyPlan, records: list[Record]) -> None:
        self.plan = plan
        self._machine = machine
        self.paths = machine.paths
        self._secrets: HostSecrets = read_json(machine.paths.secrets)
        self._key = None if plan["units"] else self._secrets["api_key"]
        client_env = reveal_variables(plan["client_env"], self._secrets["builds"].get(plan["client_build"], {}))
        if self._key:
            client_env["OPENAI_API_KEY"] = self._key
        self.client = Client(machine, client_command(machine.paths, plan, "launcher"), client_env, plan["user"])
        self._ceilings = Ceilings(machine, plan, records)
        self.servers = ServersUp(machine, plan, self._secrets, self._key)
        # By a server's fingerprint and its examples. One that has coped with them is not asked again.
        self._accepted: dict[tuple[str, str], Acceptance] = {}
        for record in records:
            if accepted := record.get("acceptance"):
                self._accepted[record["server"]["fingerprint"], accepted["examples"]] = accepted
        self._disturbed_seconds = 0.0
        self._result: bytes | None = None

    def measure(
        self, run: ScheduledRun, record: OpenRecord, before_measuring: Callable[[], object]
    ) -> ResultJson | None:
        """Fill in the record, and return the result. Raises RunFailed."""
        self._result = None
        for stale in (self.paths.client_log, self.paths.client_result, self.paths.engine_result):
            stale.unlink(missing_ok=True)
        for rival in team_of(self.plan["together"], run.server["name"]):  # Now, or its probe would stop this server.
            self._ceilings.of(rival, self.servers.stop_all)
        if ceiling := self._ceilings.of(run.server["name"], self.servers.stop_all):
            record["ceiling"] = ceiling
        if isinstance(run.kind, ClientKind):
            subset: SubsetInfo | None = read_json(subset_marker(run.point["subset"])) if run.point["subset"] else None
            if subset and "lengths_to_learn" in subset:
                self._learn_lengths(run.kind, run, record, subset)
            with closing(RunTraffic(run, subset, self.paths.scratch)) as traffic:
                self._measure_with_client(run.kind, run, traffic, record, before_measuring)
        elif isinstance(run.kind, CheckKind):
            self._ask_questions(run.kind, run, record)
        else:
            self._measure_offline_batch(run, record)
        result = json_object(self._result)
        if result and isinstance(run.kind, WorkloadKind):
            _note_result(run.kind, record, result)
        return result

    def files(self, run: ScheduledRun) -> dict[str, bytes]:
        """What this run, which was the last, left for its folder."""
        files = {}
        if (result := self._result or read_if_present(self.paths.client_result)) is not None:
            files[RESULT_FILE] = result
        if (log := self._client_log()) is not None:
            files["client.log"] = log.encode()
        server = self.servers.get(run.server["name"])
        if server and server.pid is not None:
            files["server.log"] = server.log().encode()
        return files

    def close(self) -> None:
        try:
            self.client.close()
        finally:  # A client that cannot be ended must not keep the server's memory from the served ones.
            self.servers.stop_all()

    def _measure_with_client(
        self,
        kind: ClientKind,
        run: ScheduledRun,
        traffic: RunTraffic,
        record: OpenRecord,
        before_measuring: Callable[[], object],
    ) -> None:
        self.client.start()  # It imports vLLM while the server starts.
        name = run.server["name"]
        subset = traffic.subset
        if subset and (sent := sent_requests(subset, run.point["load"]["prompts"])):
            record["sent"] = sent
        server = self._ready_server(kind, run, record)
        has_served = server.warm_for or server.has_read_examples
        if has_served and not kind.sends_salt and server.endpoint.counters().get("prefix_cache_queries"):
            self.servers.stop(name)
            server = self._ready_server(kind, run, record)
        record["evidence"].update(self._evidence_of_reading(kind, run, server, traffic))
        watch = HangWatch(self._machine.clock, server, self.plan["timeouts"], kind.progress_counters)
        self.client.wait_until_ready(watch)
        record["client"]["mode"] = self.client.mode
        cpus = parse_cpu_list(run.server["client_cpus"] or "")
        if run.point["warmup_argv"] and step_of(run.point) not in server.warm_for:
            self._run_client(_client_argv(self.paths.warmup_result, run.point["warmup_argv"]), cpus, watch)
            self._warm_batches(kind, run, server)
        server.warm_for.add(step_of(run.point))
        argv = record["client"]["argv"] = _client_argv(self.paths.client_result, traffic.argv)
        self.servers.quiet_all_but(name)
        before_measuring()
        client_pid = self.client.start().pid
        compiled_before = conditions.compiled_files(self._machine, server.pid)
        before = snapshots.snapshot(self._machine, server.endpoint.counters(), server.pid, client_pid)
        self._run_client(argv, cpus, watch)
        after = snapshots.snapshot(self._machine, server.endpoint.counters(), server.pid, client_pid)
        self._result = read_if_present(self.paths.client_result)
        if server.supervisor:
            measured_seconds = number((json_object(self._result) or {}).get(DURATION))
            memory = window.memory_of_workers(self._machine.proc, after)
            record["evidence"].update(window.between(self._machine.proc, before, after, measured_seconds, memory))
            record["evidence"].update(self._evidence_of_conditions(run, server))
            compiled = conditions.compiled_files(self._machine, server.pid) - compiled_before
            record["evidence"]["compiled_files"] = len(compiled)
            if "slice" in record:
                record["evidence"]["disturbed_before_seconds"] = self._disturbed_seconds
                self._disturbed_seconds = seconds_disturbed(record["evidence"])
        else:
            record["evidence"].update(window.counted_between(before, after))
        record["evidence"]["explained_cache_hits"] = _own_cache_hits(run.point, subset, server.template_tokens)

    def _learn_lengths(self, kind: ClientKind, run: ScheduledRun, record: OpenRecord, subset: SubsetInfo) -> None:
        assert run.point["subset"]
        name = run.server["name"]
        server = self._ready_server(kind, run, record)
        watch = HangWatch(self._machine.clock, server, self.plan["timeouts"], kind.progress_counters)
        learn_lengths(name, Examiner(self._machine, self.plan, name), watch, Path(run.point["subset"]), subset)

    def _evidence_of_reading(
        self, kind: ClientKind, run: ScheduledRun, server: RunningServer, traffic: RunTraffic
    ) -> Evidence:
        """Ask the server whether it will read the requests as we mean them."""
        model = self._served_name(run)
        evidence: Evidence = {}
        if kind.truncates:
            evidence["max_model_len"] = server.endpoint.max_model_len(model)
        if traffic.rows and traffic.subset and _is_rendered(traffic.subset):
            prompts = run.point["load"]["prompts"]
            evidence["chat_prompt_tokens"] = chat_prompt_tokens(server, model, traffic.rows, traffic.subset, prompts)
        return evidence

    def _measure_offline_batch(self, run: ScheduledRun, record: OpenRecord) -> None:
        engine = self.servers.engine_for(run)
        seen = run_offline_batch(self._machine, engine, self.plan["timeouts"])
        self._result = read_if_present(self.paths.engine_result)
        if self._result is None:
            raise engine.death()
        record["server"]["start_id"] = engine.start_id
        batch_seconds = number((json_object(self._result) or {}).get(BATCH_SECONDS))
        record["evidence"].update(seen.evidence(self._machine.proc, batch_seconds or 0))
        record["evidence"].update(self._evidence_of_conditions(run, engine))
        record["evidence"]["preemptions"] = logged_preemptions(engine.log())  # It has no /metrics.

    def _evidence_of_conditions(self, run: ScheduledRun, server: RunningServer) -> Evidence:
        """The host's conditions that move the server's speed, and what its log says."""
        unit = self.plan["units"][run.point["unit"]]
        return {**conditions.of_host(self._machine.proc, unit, self.plan["user"]), **server.evidence_in_log()}

    def _warm_batches(self, kind: ClientKind, run: ScheduledRun, server: RunningServer) -> None:
        """Have our own server compile for each size of batch. Somebody else's gets only what the user asked for."""
        if not (settings := run.server["settings"]):
            return
        load = run.point["load"]
        in_flight = _WARMED_AT_A_RATE if load["shape"] == "rate" else int(load["value"])
        at_once = min(settings["max_num_seqs"] or _MOST_WARMED, _MOST_WARMED) * settings["data_parallel_size"]
        most = min(in_flight, load["prompts"], at_once)
        kind.warm_batches(server, self._served_name(run), run.point["workload"], most, self.plan["timeouts"]["stall"])

    def _ask_questions(self, kind: CheckKind, run: ScheduledRun, record: OpenRecord) -> None:
        server = self._ready_server(kind, run, record)
        watch = HangWatch(self._machine.clock, server, self.plan["timeouts"], kind.served_as.progress_counters)
        checked = WatchedServer(Examiner(self._machine, self.plan, run.server["name"]), watch)
        text = run.point["text"]
        own = {workload: read_json(Path(path)) for workload, path in text.get("own_files", {}).items()}
        self._result = json.dumps(kind.ask(checked, text, own), separators=(",", ":")).encode()

    def _served_name(self, run: ScheduledRun) -> str:
        return self.plan["models"][run.server["model"]]["served_name"]

    def _ready_server(self, kind: ServerKind, run: ScheduledRun, record: OpenRecord) -> RunningServer:
        server = self.servers.ready(kind, run, self._served_name(run))
        if not server.supervisor and (version := server.endpoint.version()) != record["build"]["version"]:
            # It was replaced in mid-study, so its runs from here on are no repeats of the earlier ones.
            record["build"]["version"] = version
            record["server"]["fingerprint"] = digest([run.fingerprint, version])
        record["server"]["start_id"] = server.start_id
        record["evidence"]["startup_seconds"] = server.startup_seconds
        examiner = Examiner(self._machine, self.plan, run.server["name"])
        if examples := examiner.examples_hash:
            key = (record["server"]["fingerprint"], examples)
            if key not in self._accepted:
                self._accepted[key] = examiner.accept(server)
            record["acceptance"] = self._accepted[key]
        return server

    def _run_client(self, argv: list[str], cpus: list[int], watch: HangWatch) -> None:
        code = self.client.run(argv, self.paths.client_log, cpus, watch)
        watch.server.require_alive()
        if code:
            if not self._machine.disk_is_full():
                self.client.fall_back_to_plain()
            log = self._client_log()
            remedy = "Read the run's client.log."
            if log is None:
                scratch = self.paths.scratch
                remedy = f"It could not write its log. Check the disk of {scratch}, and run the same command again."
            raise RunFailed(Code.CLIENT_FAILED.reason(exit_code=code), remedy, last_lines(log or ""))

    def _client_log(self) -> str | None:
        log = read_if_present(self.paths.client_log, _CLIENT_LOG_BYTES)
        if log is None:
            return None
        return hide(log.decode(errors="replace"), [*self._secrets["hidden"], self._key or ""])


def _note_result(kind: WorkloadKind, record: OpenRecord, result: ResultJson) -> None:
    figures = kind.read(result, ExpectedWork.of_record(record)).figures
    kept = [metric for each in kind.slo_latencies for metric in (each.mean, each.median, each.percentile(90))]
    record["evidence"]["measured_seconds"] = figures.get(DURATION)
    record["evidence"]["latencies_ms"] = {metric: figures[metric] for metric in kept if metric in figures}
    add_shares(record, result, figures)


def _client_argv(result: Path, argv: list[str]) -> list[str]:
    """The client's command, with its result file and a fresh salt, which hides what is in the prefix cache."""
    salted = with_extra_body(argv, {"cache_salt": uuid.uuid4().hex})
    return [*salted, *NO_READY_CHECK, "--result-dir", str(result.parent), "--result-filename", result.name]


def _is_rendered(subset: SubsetInfo) -> bool:
    return "sizing" in subset and subset["sizing"]["form"] == "rendered"


def _own_cache_hits(point: PlannedPoint, subset: SubsetInfo | None, template_tokens: int) -> int:
    if not subset:
        return point["chance_cache_hits"]
    prompts = point["load"]["prompts"]
    texts = sum(subset["texts"][:prompts]) if "texts" in subset else prompts
    # A rendered prompt has its template among the tokens that we counted.
    return explained_cache_hits(subset["shared_prefix_tokens"], 0 if _is_rendered(subset) else template_tokens, texts)
