"""Reads NVIDIA AIPerf's exports, up to schema 1: the summary of a run, and the records of its requests."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path

from vllm_fleet.common.secrets import conceal_distinctly, is_credential
from vllm_fleet.common.untrusted_values import count, dig, number, text
from vllm_fleet.contract import metrics
from vllm_fleet.kinds.base import ResultJson
from vllm_fleet.kinds.online import ONLINE
from vllm_fleet.results.importers.from_names import name_model
from vllm_fleet.results.importers.vllm_bench import UNKNOWN_LOAD, set_apart_if_load_unknown, without_repeat
from vllm_fleet.results.json_documents import read_documents
from vllm_fleet.results.measurement import Load, MeasuredWorkload, Requests, Run, UnreadableError
from vllm_fleet.results.read_metrics import check_complete, read_figures

TOOL = "AIPerf"
_SCHEMA_MAJOR = "1"
_SUMMARY_FILE = "profile_export_aiperf.json"
_MANIFEST_FILE = "phase_manifest.json"
_AGGREGATE = re.compile(r"profile_export_aiperf_(aggregate|collated|sweep|timeslices)\.json")
_COMPANION = re.compile(
    r"(inputs|outputs|run_config|phase_manifest|mlflow_export|.*_timeslices)\.json"
    r"|(.*_)?(server_metrics|gpu_telemetry)(_export)?\.jsonl?|.*_(raw|accuracy|network_latency)\.jsonl"
    r"|accuracy_export\.jsonl|adaptive_scale_\w+\.jsonl?"
)

_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "sec": 1000}
_SECONDS = {unit: ms / 1000 for unit, ms in _MS.items()}
_TOKENS = {"tokens": 1}
# AIPerf spells two of these as vLLM does. Its total_output_tokens is not used, because it leaves out reasoning.
_TOTALS: dict[metrics.Metric, tuple[str, Mapping[str, float]]] = {
    metrics.COMPLETED: ("request_count", {"requests": 1}),
    metrics.FAILED: ("error_request_count", {"requests": 1}),
    metrics.DURATION: ("benchmark_duration", _SECONDS),
    metrics.INPUT_TOKENS: ("total_isl", _TOKENS),
    metrics.OUTPUT_TOKENS: ("total_osl", _TOKENS),
    metrics.REQUEST_THROUGHPUT: (metrics.REQUEST_THROUGHPUT, {"requests/sec": 1}),
    metrics.OUTPUT_THROUGHPUT: ("output_token_throughput", {"tokens/sec": 1}),
    metrics.TOTAL_THROUGHPUT: (metrics.TOTAL_THROUGHPUT, {"tokens/sec": 1}),
}
_LENGTHS = {metrics.INPUT_TOKENS: "input_sequence_length", metrics.OUTPUT_TOKENS: "output_sequence_length"}
_LATENCIES = {
    metrics.TTFT: "time_to_first_token",
    metrics.TPOT: "inter_token_latency",  # One mean for each request, as vLLM's TPOT is.
    metrics.ITL: "inter_chunk_latency",
    metrics.E2EL: "request_latency",
}
_RENAMED = {"ttft": _LATENCIES[metrics.TTFT], "benchmark_token_count": "total_osl"}
_STATISTICS = {"mean": "avg", "median": "p50", "std": "std"} | {f"p{p}": f"p{p}" for p in (50, 75, 90, 95, 99)}

# Older versions have one `loadgen` in place of `phases`.
_PHASE_KEYS = {
    "concurrency": "concurrency",
    "request_rate": "rate",
    "request_count": "requests",
    "arrival_smoothness": "smoothness",
    "benchmark_duration": "duration",
    "benchmark_grace_period": "grace_period",
    "prefill_concurrency": "prefill_concurrency",
    "concurrency_ramp_duration": "concurrency_ramp",
    "request_rate_ramp_duration": "rate_ramp",
}
_LOADGEN_GRACE_SECONDS = 30
_LOAD_MODIFIERS = ("concurrency_ramp", "rate_ramp", "rate_series", "prefill_concurrency", "adaptive_scale")
# A request that lasts less than this share of the run moves no figure by much when it is cut off.
_SHORT_REQUEST = 0.05


def is_export(document: ResultJson) -> bool:
    return "aiperf_version" in document or ("was_cancelled" in document and "input_config" in document)


def import_aiperf(path: Path, document: ResultJson) -> Run:
    version = text(document.get("schema_version"))
    if version and version.partition(".")[0] != _SCHEMA_MAJOR:
        raise UnreadableError(
            f"it has AIPerf's schema version {version[:20]}, and only {_SCHEMA_MAJOR}.x is known. Upgrade vllm-fleet"
        )
    document = _in_todays_layout(document)
    if not any(name in document for name, _ in _TOTALS.values()):
        remedy = "Read AIPerf's log" if path.name == _SUMMARY_FILE else f"Use each run's {_SUMMARY_FILE}"
        raise UnreadableError(f"it is AIPerf's, but holds no figures of a single run. {remedy}")
    config = document.get("input_config")
    phase = _measured_phase(config)
    started = _time(document.get("start_time"))
    run = Run(path, TOOL, {}, ONLINE, started=started.isoformat() if started else None, load=_load(phase))
    read_figures(run, _totals(document) | _latencies(document) | {metrics.SENT: run.load.prompts})
    _check_validity(run, document, phase)
    models = _models(config)
    name_model(run, models[0] if len(models) == 1 else None)
    run.workload = _workload(config, models)
    set_apart_if_load_unknown(run, without_repeat(path.stem))
    run.requests = _requests(run)
    return run


def may_be_companion(name: str) -> bool:
    """Whether the file may belong to a summary. Such files are read last, when the summaries are known."""
    return name.endswith(".jsonl") or bool(_COMPANION.fullmatch(name))


def why_skipped(path: Path, beside: Collection[str], summaries: Collection[Path]) -> str | None:
    """Returns why a file of an artifact folder is no run, or None. `summaries` were read from the same folder."""
    if _AGGREGATE.fullmatch(path.name):
        return "it is derived from AIPerf's summaries of single runs"
    if path.suffix == ".json" and _is_phase_folder(path.parent):
        return "it is one phase of the AIPerf run two folders up"
    summaries = [*summaries, path.with_name(_SUMMARY_FILE)] if _SUMMARY_FILE in beside else summaries
    if summaries and (_COMPANION.fullmatch(path.name) or path in map(_records_path, summaries)):
        return "it belongs to the AIPerf summary beside it"
    return None


def _in_todays_layout(document: ResultJson) -> ResultJson:
    """Returns the document with AIPerf 0.1's figures moved out of `records`, and two of them renamed."""
    records = document.get("records")
    if not isinstance(records, dict):
        return document
    return {_RENAMED.get(name) or str(name): figures for name, figures in records.items()} | dict(document)


def _is_phase_folder(folder: Path) -> bool:
    phases = folder.absolute().parent
    return phases.name == "phases" and any(phases.with_name(name).exists() for name in (_MANIFEST_FILE, _SUMMARY_FILE))


def _records_path(summary: Path) -> Path:
    return summary.with_name(f"{summary.stem.removesuffix('_aiperf')}.jsonl")


def _figure(holder: object, name: str, statistic: str, units: Mapping[str, float]) -> object:
    """Returns a figure in our unit. What is no measurement is passed on as it is, for the kind to object to."""
    raw = dig(holder, name, statistic)
    value = number(raw)
    if value is None:
        return raw
    unit = str(dig(holder, name, "unit"))
    if unit not in units:
        raise UnreadableError(f"its {name} has the unit {unit[:20]!r}, which is not known. Upgrade vllm-fleet")
    return value * units[unit]


def _totals(document: ResultJson) -> dict[str, object]:
    totals: dict[str, object] = {ours: _figure(document, name, "avg", units) for ours, (name, units) in _TOTALS.items()}
    # AIPerf leaves out a count of 0.
    if isinstance(errors := document.get("error_summary"), list) and totals[metrics.FAILED] is None:
        totals[metrics.FAILED] = sum(count(dig(each, "count")) or 1 for each in errors)
    if totals[metrics.FAILED] and totals[metrics.COMPLETED] is None:
        totals[metrics.COMPLETED] = 0
    if completed := number(totals[metrics.COMPLETED]):
        for total, name in _LENGTHS.items():
            if totals[total] is None and (length := number(_figure(document, name, "avg", _TOKENS))):
                totals[total] = round(length * completed)
        # The time that its rates are over, which can outlast benchmark_duration.
        if rate := number(totals[metrics.REQUEST_THROUGHPUT]):
            totals[metrics.DURATION] = completed / rate
    for key in (metrics.COMPLETED, metrics.FAILED, *_LENGTHS):
        totals[key] = count(totals[key]) or totals[key]
    return totals


def _latencies(document: ResultJson) -> dict[str, object]:
    return {
        latency.of(ours): _figure(document, name, theirs, _MS)
        for latency, name in _LATENCIES.items()
        for ours, theirs in _STATISTICS.items()
    }


def _check_validity(run: Run, document: ResultJson, phase: ResultJson) -> None:
    if document.get("was_cancelled"):
        run.mark("invalid", "the run was cancelled before its end", "Measure again.")
    if document.get("is_complete") is False:
        run.mark("invalid", "AIPerf says that the run is incomplete", "Read AIPerf's log, then measure again.")
    check_complete(run)
    if run.is_sound and metrics.OUTPUT_THROUGHPUT not in run.metrics:
        run.mark("invalid", "it has no output throughput, and only text generation is read from AIPerf")
    if run.is_sound and _may_have_cut_off(document, phase):
        run.mark(
            "suspect",
            "the time limit may have cut off requests, whose work AIPerf leaves out of every figure",
            "Raise --benchmark-grace-period, or use --request-count.",
        )


def _may_have_cut_off(document: ResultJson, phase: ResultJson) -> bool:
    """Whether the run used up its grace period, which is the only trace of requests that the time limit cut off."""
    limit = number(phase.get("duration"))
    if not limit:
        return False
    slowest = number(_figure(document, _LATENCIES[metrics.E2EL], "max", _SECONDS))
    if slowest and slowest < _SHORT_REQUEST * limit:
        return False
    start, end = (_time(document.get(key)) for key in ("start_time", "end_time"))
    if not start or not end:
        return True
    elapsed = end.replace(tzinfo=None) - start.replace(tzinfo=None)
    return elapsed.total_seconds() >= limit + (number(phase.get("grace_period")) or 0)


def _time(value: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(value))
    except ValueError:
        return None


def _dicts(value: object) -> list[ResultJson]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _measured_phase(config: object) -> ResultJson:
    """Returns the one measured phase, or nothing if there are several, whose loads the summary mixes."""
    if isinstance(loadgen := dig(config, "loadgen"), dict):
        return _as_phase(loadgen, dig(config, "input"))
    measured = [
        phase
        for phase in _dicts(dig(config, "phases"))
        if not phase.get("exclude_from_results") and (phase.get("kind") or phase.get("name")) != "warmup"
    ]
    return measured[0] if len(measured) == 1 else {}


def _as_phase(loadgen: ResultJson, inputs: object) -> ResultJson:
    # A trace with timestamps sets the load by itself, whatever the options say.
    traced = dig(inputs, "fixed_schedule") or "trace" in str(dig(inputs, "custom_dataset_type"))
    if traced or loadgen.get("user_centric_rate"):
        return {}
    arrivals = loadgen.get("arrival_pattern") or loadgen.get("request_rate_mode") or "poisson"
    return {
        "type": arrivals if loadgen.get("request_rate") else "concurrency",
        "grace_period": _LOADGEN_GRACE_SECONDS,
        "sessions": dig(inputs, "conversation", "num"),
        **{new: loadgen[old] for old, new in _PHASE_KEYS.items() if old in loadgen},
    }


def _load(phase: ResultJson) -> Load:
    # With a second limit, the number of requests is only an upper bound.
    prompts = None if phase.get("duration") or phase.get("sessions") else count(phase.get("requests"))
    kind = phase.get("type")
    cap = count(phase.get("concurrency"))
    rate = number(phase.get("rate"))
    # A ramp or a further cap makes it another pattern of load, which must not be merged with the plain one.
    modifiers = "".join(f"{key} {text(phase[key])}, " for key in _LOAD_MODIFIERS if phase.get(key))
    if kind == "concurrency" and cap:
        return Load(f"{modifiers}concurrency", cap, prompts)
    if kind in ("poisson", "gamma") and rate:
        # Its smoothness is the shape of the gamma distribution, as vLLM's burstiness is.
        smoothness = number(phase.get("smoothness")) if kind == "gamma" else None
        return Load(f"{modifiers}rate", rate, prompts, cap, None if smoothness == 1 else smoothness)
    if kind == "constant" and rate:
        return Load(f"{modifiers}constant rate", rate, prompts, cap)
    if kind == "user_centric" and rate and (users := count(phase.get("users"))):
        return Load(f"{modifiers}{users} users at rate", rate, prompts, cap)
    return Load(UNKNOWN_LOAD, None, prompts, cap)


def _models(config: object) -> list[str]:
    items = _dicts(dig(config, "models", "items"))
    names = dig(config, "endpoint", "model_names") or [item.get("name") for item in items]
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _workload(config: object, models: list[str]) -> MeasuredWorkload:
    """Returns the workload from the configuration, without its URLs, keys, headers and command line."""
    dataset = next(iter(_dicts(dig(config, "datasets"))), None) or dig(config, "input")
    file = text(dig(dataset, "path") or dig(dataset, "file"))
    name = text(dig(dataset, "dataset") or dig(dataset, "public_dataset")) or (file and Path(file).name)
    parts = {
        "endpoint": dig(config, "endpoint", "type"),
        "dataset": name,
        "prefix": dig(dataset, "prefix_prompts") or dig(dataset, "prompt", "prefix_prompt"),
        "turns": dig(dataset, "turns") or dig(dataset, "conversation", "turn"),
        "models": models if len(models) > 1 else None,
    }
    extra = dig(config, "endpoint", "extra") or dig(config, "input", "extra")
    if isinstance(extra, dict):
        parts = extra | parts
    elif isinstance(extra, list):
        parts = {str(pair[0]): pair[1] for pair in extra if isinstance(pair, list) and len(pair) == 2} | parts
    definition = {}
    for key, value in parts.items():
        if (words := text(value)) and not is_credential(key):
            definition[key] = conceal_distinctly(key, words)
    return MeasuredWorkload(tuple(sorted(definition.items())), name=definition.get("dataset"))


def _requests(run: Run) -> Requests | None:
    """Returns each request's times, or None unless all are there, so that no SLO is judged on only some."""
    try:
        records = read_documents(_records_path(run.path))
        measured = [each for each in records if dig(each, "metadata", "benchmark_phase") == "profiling"]
        measured.sort(key=_start_of)
        timings = list(filter(None, map(_timing, measured)))
    except UnreadableError:
        return None
    completed = sum(tokens > 0 for _, _, tokens in timings)
    expected = run.metrics.get(metrics.COMPLETED), run.metrics.get(metrics.FAILED, 0)
    if not timings or (completed, len(timings) - completed) != expected:
        return None
    ttfts, latencies, output_lens = zip(*timings, strict=True)
    requests = Requests(ttfts, latencies, output_lens)
    # Records left by another run in the same folder can have the same counts.
    mean_ms = 1000 * sum(requests.latencies) / max(completed, 1)
    return requests if abs(mean_ms - run.metrics.get(metrics.E2EL.mean, mean_ms)) <= mean_ms / 1000 else None


def _start_of(record: object) -> int:
    start = dig(record, "metadata", "request_start_ns")
    return start if isinstance(start, int) else 0


def _timing(record: ResultJson) -> tuple[float, float, float] | None:
    if record.get("error"):
        return 0, 0, 0
    values = record.get("metrics")
    ttft = number(_figure(values, _LATENCIES[metrics.TTFT], "value", _SECONDS))
    latency = number(_figure(values, _LATENCIES[metrics.E2EL], "value", _SECONDS))
    tokens = number(_figure(values, _LENGTHS[metrics.OUTPUT_TOKENS], "value", _TOKENS))
    return (ttft, latency, tokens) if ttft and latency and tokens else None
