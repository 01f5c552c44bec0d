"""Reads our own runs into the form that reports use. docs/internals/results-format.md describes the files."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from vllm_fleet.common.run_folders import RESULT_FILE
from vllm_fleet.common.secrets import conceal_variables, hide, secrets_in_variables
from vllm_fleet.common.untrusted_values import number, text
from vllm_fleet.contract.invalid_run_reasons import Code, Effect, describe, effect_of, fails_acceptance
from vllm_fleet.contract.metrics import ACCEPTANCE_RATE, CACHE_HIT_RATE, metric_named
from vllm_fleet.contract.run_record import HostRecord, Record
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import CheckKind, ExpectedWork, WorkloadKind
from vllm_fleet.results.json_documents import read_documents
from vllm_fleet.results.measurement import (
    OUR_TOOL,
    Load,
    MeasuredHost,
    MeasuredWorkload,
    Run,
    ServerLimits,
    UnreadableError,
)
from vllm_fleet.results.native.checksums import require_unaltered
from vllm_fleet.results.native.migrate_and_validate import read_record
from vllm_fleet.results.native.settings import given_settings, quantization_of, without_secrets
from vllm_fleet.results.quality.generation import SCORES_BY_TASK
from vllm_fleet.results.quality.server_form import ServerForm, lossy_and_extras
from vllm_fleet.results.read_metrics import as_requests, check_complete
from vllm_fleet.upstream.bench_arguments import SEED
from vllm_fleet.upstream.cpu_defaults import STEP_REQUESTS, STEP_TOKENS
from vllm_fleet.upstream.flags import conceal_command, flag_value, secrets_in_command

_HOST = TypeAdapter(MeasuredHost)
_COLLECT_AGAIN = "Collect the run from the host again."
_BUSY_HOST = {
    code.name.lower()
    for code in (Code.OTHER_LOAD, Code.OTHER_LOAD_ON_A_CORE, Code.STEAL, Code.STEAL_ON_A_CORE, Code.SWAPPED)
}
# The keys that tell workloads apart, in the order in which a report shows them.
_WORKLOAD_KEYS = (
    *("dataset", "subset_sha256", "input_tokens", "output_tokens", "natural_stop", "sampling", "seed", "warmups"),
    *("input_range", "output_range", "shared_prefix_tokens", "batch_size", "log"),
)
# Thousands of runs share a few commands, workloads and package lists, so each is worked out once.
_quote = lru_cache(maxsize=4096)(shlex.quote)


def read_run(path: Path, document: object, present_names: Mapping[str, str]) -> Run:
    """The run whose record.json is at `path`. `present_names` maps a host's former names to its present one."""
    record = read_record(path, document)
    require_unaltered(path)
    host = measured_host(record["host"])
    if record["host"]["name"] in present_names:
        host = replace(host, name=present_names[record["host"]["name"]])
    try:
        facts = _shown_facts(to_json(_facts(record)))
        workload = _workload(to_json(record["workload"]))
    except ValueError as error:
        raise UnreadableError(f"it is damaged ({error}). Collect it from the host again") from None
    server = record["server"]
    settings: Mapping[str, object] = server["settings"] or {}
    command, secrets = _shown_command(tuple(server["argv"] or ()), tuple((server["env"] or {}).items()))
    kind = KINDS[record["workload"]["kind"]]
    load_name = kind.load_name if isinstance(kind, WorkloadKind) else None
    effects = {effect_of(reason) for reason in record["reason_codes"]}
    run = Run(
        path=path.with_name(RESULT_FILE),
        tool=OUR_TOOL,
        metrics={},
        kind=kind,
        started=record["started"],
        host=host,
        model=record["model"]["id"],
        model_name=record["model"]["name"],
        family=record["model"]["family"],
        precision=record["model"]["precision"],
        dtype=facts.get("dtype"),
        build=record["build"]["name"],
        variant=server["variant"],
        facts=facts,
        workload=workload,
        load=Load(load_name or record["load"]["shape"], record["load"]["value"], record["load"]["prompts"]),
        server_command=command,
        client_command=" ".join(map(_quote, record["client"]["argv"] or ())) or None,
        status=record["status"],
        reasons=[hide(describe(reason), secrets) for reason in record["reason_codes"]],
        sample=f"{record['study']}/{host.name}/{_start_of(record)}",
        study=record["study"],
        launch=record["launch"],
        key=record["key"],
        repeat=record["repeat"],
        slice=record.get("slice"),
        attempt=record["attempt"],
        fingerprint=server["fingerprint"],
        given_settings=given_settings(settings, server["reasons"]),
        quantization=quantization_of(server["settings"]["extra_args"]) if server["settings"] else None,
        form=_form(record, host),
        quantized=record["model"].get("quantized"),
        acceptance=record.get("acceptance"),
        not_accepted=any(map(fails_acceptance, record["reason_codes"])),
        seed=flag_value(record["client"]["argv"] or [], SEED) or None,
        limits=_limits(record),
        ceiling=record.get("ceiling"),
        worker_utilisation=record["evidence"].get("worker_utilisation"),
        disturbed=any(reason["code"] in _BUSY_HOST for reason in record["reason_codes"]),
        outside_cause=Effect.OUTSIDE in effects and Effect.SERVER not in effects,
    )
    if sent := record.get("sent"):
        run.rows = sent["rows"]
        run.profile = sent.get("profile")
        run.learnt = sent.get("learnt")
        run.logged = sent.get("logged")
    if replay := record["load"].get("replay"):
        run.replay = replay
        run.load = replace(run.load, shape="replayed rate")
    if failure := record["failure"]:
        run.status = "invalid"
        run.remedy = failure["remedy"]
        run.unfinished = True
        run.server_down = failure["server_down"]
        run.broke_off = failure["server_down"] and server["start_id"] is not None
    was_sound = run.is_sound
    _add_result(run, record, path)
    run.lost_result = was_sound and not run.is_sound and not run.lost_requests
    return run


def measured_host(host: HostRecord) -> MeasuredHost:
    return _HOST.validate_python(host)


def _form(record: Record, host: MeasuredHost) -> ServerForm:
    model = record["model"]
    made = model.get("quantized")
    settings = record["server"]["settings"]
    lossy, extras = lossy_and_extras(settings)
    return ServerForm(
        model=model["id"],
        revision=model["revision"] or record["server"]["url"],
        quantize=made["recipe"]["scheme"] if made else None,
        checkpoint_sha256=made["sha256"] if made else None,
        version=record["build"]["version"],
        lossy=lossy,
        extras=extras,
        dtype=settings["dtype"] if settings else None,
        build=record["build"]["name"],
        cpu=host.cpu,
        host=host.name,
    )


def _limits(record: Record) -> ServerLimits:
    settings = record["server"]["settings"]
    if not settings:
        return ServerLimits()
    ranks = max(settings["tensor_parallel_size"], 1)
    return ServerLimits(
        copies=max(settings["data_parallel_size"], 1),
        batch=settings["max_num_seqs"] or STEP_REQUESTS * ranks,
        step_tokens=settings["max_num_batched_tokens"] or STEP_TOKENS * ranks,
        cache_tokens=record["evidence"].get("kv_cache_tokens"),
        context=settings["max_model_len"],
        caches_prefixes=settings["prefix_caching"],
        speculates="speculative_config" in settings or ACCEPTANCE_RATE in (record["figures"] or {}),
    )


def _start_of(record: Record) -> str:
    """The start of the run's server. The slices that were meant to share one count as one, even if it was cut short."""
    server = record["server"]
    if "slice" not in record:
        return server["start_id"] or record["id"]
    start = f"{server['name']} {server['fingerprint']} {record['repeat']}"
    if server.get("restart") == "run":
        start += f" {record['workload']['name']} {record['load']['shape']} {record['load']['value']}"
    return start


def _add_result(run: Run, record: Record, record_path: Path) -> None:
    """Give the run its figures, unless the result.json that they came from is lost or altered."""
    explained = not run.is_sound and bool(run.reasons)
    try:
        if not run.path.is_file():
            run.path = record_path
            raise UnreadableError("it is missing")
        require_unaltered(run.path)
        if record["figures"] is None:
            raise UnreadableError("it is damaged")
        if isinstance(run.kind, CheckKind):
            _add_scores(run, run.kind)
            return
    except UnreadableError as error:
        if not explained:
            run.mark("invalid", f"{RESULT_FILE}: {error}", _COLLECT_AGAIN)
        return
    for key, value in record["figures"].items():
        if (metric := metric_named(key)) and number(value) is not None:
            run.metrics[metric] = value
    run.requests = as_requests(record["requests"])
    hits = number(record["evidence"].get("prefix_cache_hits"))
    if hits is not None and (queries := record["evidence"].get("prefix_cache_queries")):
        run.metrics[CACHE_HIT_RATE] = 100 * hits / queries
    if not explained:
        check_complete(run, ExpectedWork.of_record(record))


def _add_scores(run: Run, check: CheckKind) -> None:
    """Read a quality check's scores, which are too many for its record."""
    try:
        run.scores = SCORES_BY_TASK[check.task].model_validate(read_documents(run.path)[0])
    except ValidationError:
        raise UnreadableError("it holds no scores") from None
    run.metrics |= run.scores.figures


@lru_cache(maxsize=1024)
def _shown_command(argv: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> tuple[str | None, list[str]]:
    """The command as it may be shown, and its secrets. The rule for what is secret can grow after a run."""
    env = dict(variables)
    words = [f"{name}={_quote(value)}" for name, value in conceal_variables(env).items()]
    words += map(_quote, conceal_command(argv))
    return " ".join(words) if argv else None, secrets_in_command(argv) + secrets_in_variables(env)


@lru_cache(maxsize=1024)
def _shown_facts(encoded: bytes) -> dict[str, str]:
    return {key: words for key, value in without_secrets(from_json(encoded)).items() if (words := text(value))}


@lru_cache(maxsize=1024)
def _workload(encoded: bytes) -> MeasuredWorkload:
    values = from_json(encoded)
    definition = tuple((key, words) for key in _WORKLOAD_KEYS if (words := text(values.get(key))))
    return MeasuredWorkload(definition, values.get("natural_stop"), values["name"], values["kind"])


def _facts(record: Record) -> dict[str, object]:
    """The run's software and settings, in the order in which a report shows differences: the packages are last."""
    build = record["build"]
    evidence = record["evidence"]
    packages = build["packages"] or {}
    facts: dict[str, object] = {
        "vLLM": build["version"],
        "build source": build["source"],
        "image": build["image"],
        "torch": packages.get("torch"),
        "transformers": packages.get("transformers"),
        "model runner": evidence.get("model_runner"),
        "zentorch": packages.get("zentorch"),
        **(record["server"]["settings"] or {}),
        "transparent huge pages": evidence.get("transparent_huge_pages"),
        "CPU governor": evidence.get("cpu_governor"),
        "NUMA balancing": evidence.get("numa_balancing"),
        "compiler": evidence.get("compiler"),
        "kernel": record["host"]["kernel"],
        "OS": record["host"]["os"],
        "glibc": record["host"]["glibc"],
        "Python": build["python"],
        "model revision": record["model"]["revision"],
        "checkpoint sha256": record["model"]["quantized"]["sha256"] if "quantized" in record["model"] else None,
        "client version": record["client"]["version"],
        "wheel or image sha256": build["sha256"],
    }
    return {**facts, **packages, "vllm": None}
