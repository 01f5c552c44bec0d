"""Files of `vllm bench serve`, `sweep`, `throughput` and `latency` that came without our record."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_fleet.common.values import SECRET, count, number, text
from vllm_fleet.results.figures import check_requests, metric_name, take_figures
from vllm_fleet.results.measurement import Load, MeasuredHost, MeasuredWorkload, Run
from vllm_fleet.results.names import REPEAT_WORD, name_model

_HEADER = {"date", "backend", "endpoint_type", "model_id", "request_rate", "burstiness", "max_concurrency", "rtfx"}
# Metadata that describes the requests, and so belongs to the workload.
WORKLOAD_KEYS = (
    "dataset",
    "dataset_name",
    "random_prefix_len",
    "random_range_ratio",
    "temperature",
    "top_p",
    "top_k",
    "best_of",
    "use_beam_search",
)
_BUILD_KEYS = ("build", "vllm_version", "backend_version", "version")
_ARM_RECIPE_NAME = re.compile(r".+_sharegpt_mc[0-9]+")
THROUGHPUT_KEYS = ("elapsed_time", "num_requests", "total_num_tokens", "requests_per_second", "tokens_per_second")


def import_serve(path: Path, document: Mapping[str, Any]) -> Run:
    run = Run(path, "vllm bench serve", {}, started=text(document.get("date")), load=_load(document))
    take_figures(run, document)
    check_requests(run)
    name_model(run, text(document.get("model_id")))
    run.facts = facts = _metadata(document)
    run.host = MeasuredHost(name=facts.pop("host", None) or facts.pop("hostname", None), cpu=facts.get("cpu_model"))
    run.build = next((facts[key] for key in _BUILD_KEYS if key in facts), None)
    run.dtype = facts.get("dtype")
    run.workload = _workload(path, document)
    run.sample = content_id(run)
    return run


def import_throughput(path: Path, document: Mapping[str, Any]) -> Run:
    figures = {key: document.get(key) for key in THROUGHPUT_KEYS}
    return offline_run(Run(path, "vllm bench throughput", {}, "throughput"), figures, document.get("model_id"))


def import_latency(path: Path, document: Mapping[str, Any]) -> Run:
    figures = {"avg_latency": document.get("avg_latency")}
    if isinstance(percentiles := document.get("percentiles"), dict):
        figures |= {f"p{percentile}_latency": value for percentile, value in percentiles.items()}
    if isinstance(latencies := document.get("latencies"), list):
        figures["iterations"] = len(latencies)
    return offline_run(Run(path, "vllm bench latency", {}, "latency"), figures, document.get("model_id"))


def offline_run(run: Run, figures: Mapping[str, Any], model: Any) -> Run:
    run.metrics = {key: value for key, raw in figures.items() if (value := number(raw))}
    run.load = Load("offline")
    name_model(run, text(model))
    run.sample = content_id(run)
    if not run.metrics.keys() & {"tokens_per_second", "avg_latency"}:
        run.mark("invalid", "it holds no measurement above zero", "Measure again.")
    return run


def content_id(run: Run) -> str:
    """Equal for copies of one result, however they were saved."""
    figures = sorted((key, float(value)) for key, value in run.metrics.items())
    return hashlib.sha256(ascii((run.started, run.model, figures)).encode()).hexdigest()[:16]


def _load(document: Mapping[str, Any]) -> Load:
    prompts, cap = count(document.get("num_prompts")), count(document.get("max_concurrency"))
    if strategy := document.get("ramp_up_strategy"):
        start, end = document.get("ramp_up_start_rps"), number(document.get("ramp_up_end_rps"))
        return Load(f"{strategy} ramp from {start}/s to rate", end, prompts, cap)
    if rate := number(document.get("request_rate")):
        raw = document.get("burstiness")
        shape = "constant rate" if raw == float("inf") else "rate"
        return Load(shape, rate, prompts, cap, None if number(raw) == 1 else number(raw))
    return Load("concurrency", cap, prompts) if cap else Load("burst", prompts, prompts)


def _metadata(document: Mapping[str, Any]) -> dict[str, str]:
    """--metadata gives strings; a sweep adds its overrides with their own types. Other numbers are measurements."""
    from_sweep = "run_number" in document
    facts = {
        key: words
        for key, value in document.items()
        if (isinstance(value, str) or (from_sweep and isinstance(value, int | float | dict)))
        and not (key in _HEADER or key in WORKLOAD_KEYS or metric_name(key) or SECRET.search(key))
        and not key.startswith(("spec_decode_", "probe_", "ramp_up_", "diffusion_", "run_number"))
        and (words := text(value))
    }
    if facts.get("tokenizer_id") == document.get("model_id"):
        facts.pop("tokenizer_id", None)
    if label := re.sub(rf"(^|[-_ ]){REPEAT_WORD}(?![a-z0-9])", "", facts.pop("label", "")).strip("-_ "):
        facts["label"] = label
    return facts


def _workload(path: Path, document: Mapping[str, Any]) -> MeasuredWorkload:
    chat = "chat" in str(document.get("endpoint_type") or document.get("backend"))
    definition = {"endpoint": "chat" if chat else "completions"}
    for key in WORKLOAD_KEYS:
        # Old versions wrote these two at their defaults, and new ones leave them out.
        if (value := text(document.get(key))) and (key, value) not in (("best_of", "1"), ("use_beam_search", "false")):
            definition[key.removesuffix("_name")] = value
    # The Arm recipe lets replies stop by themselves, so their lengths can differ within one workload.
    arm_recipe = bool(_ARM_RECIPE_NAME.fullmatch(path.stem))
    name = "sharegpt" if arm_recipe else definition.get("dataset")
    return MeasuredWorkload(tuple(sorted(definition.items())), arm_recipe or None, name)
