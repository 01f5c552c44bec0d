"""GuideLLM's benchmarks.json, versions 0.3 to 0.7. Each entry is a load point."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_fleet.common.values import count, dig, number, text
from vllm_fleet.results.figures import check_requests
from vllm_fleet.results.imported import content_id
from vllm_fleet.results.measurement import Load, MeasuredWorkload, Requests, Run, UnreadableError
from vllm_fleet.results.names import name_model

_SCHEMA_VERSIONS = (None, 1, 2)
# GuideLLM's time_per_output_token_ms is not vLLM's TPOT: it includes the wait for the first token.
_LATENCIES = {
    "ttft": ("time_to_first_token_ms", 1),
    "tpot": ("inter_token_latency_ms", 1),
    "e2el": ("request_latency", 1000),
}
_PERCENTILES = (50, 90, 95, 99)
_MAX_RATE_MISMATCH = 2


def import_guidellm(path: Path, document: Mapping[str, Any]) -> list[Run]:
    version = dig(document, "metadata", "version")
    if version not in _SCHEMA_VERSIONS:
        raise UnreadableError(
            f"it has GuideLLM's schema version {version}, and 2 is the newest known. Upgrade vllm-fleet"
        )
    if not document["benchmarks"] or not all(isinstance(dig(each, "metrics"), dict) for each in document["benchmarks"]):
        raise UnreadableError("it has no GuideLLM benchmarks with metrics. Check that it is a result file")
    arguments = dig(document, "config", "spec") or document.get("args")
    return [_run(path, benchmark, arguments) for benchmark in document["benchmarks"]]


def _run(path: Path, benchmark: Mapping[str, Any], arguments: Any) -> Run:
    run = Run(path, "GuideLLM", _totals(benchmark), started=text(benchmark.get("start_time")), load=_load(benchmark))
    _add_rates(run, benchmark)
    _add_latencies(run, benchmark)
    model = (
        dig(benchmark, "config", "backend", "model")
        or dig(benchmark, "benchmarker", "backend", "model")
        or dig(benchmark, "worker", "backend_model")
        or dig(arguments, "backend", "model")
        or dig(arguments, "model")
    )
    name_model(run, text(model))
    data = text(dig(benchmark, "request_loader", "data") or dig(arguments, "data") or None)
    run.workload = MeasuredWorkload((("data", data),) if data else ())
    run.sample = content_id(run)
    check_requests(run)
    return run


def _load(benchmark: Mapping[str, Any]) -> Load:
    strategies = (dig(benchmark, part, "strategy") for part in ("config", "scheduler", "args"))
    strategy = next((each for each in strategies if isinstance(each, dict)), {})
    kind, cap = text(strategy.get("type_")), count(strategy.get("max_concurrency"))
    if kind in ("synchronous", "concurrent"):
        return Load("concurrency", 1 if kind == "synchronous" else count(strategy.get("streams")))
    if kind in ("poisson", "constant"):
        return Load("rate" if kind == "poisson" else "constant rate", number(strategy.get("rate")), None, cap)
    return Load(kind or "unknown load", max_concurrency=cap)


def _successful(benchmark: Mapping[str, Any], metric: str, *statistic: str) -> float | None:
    return number(dig(benchmark, "metrics", metric, "successful", *statistic))


def _totals(benchmark: Mapping[str, Any]) -> dict[str, float]:
    counts = dig(benchmark, "metrics", "request_totals") or benchmark.get("request_totals")
    inputs, outputs, both = (
        _successful(benchmark, f"{part}_token_count", "total_sum") for part in ("prompt", "output", "total")
    )
    totals = {
        "completed": dig(counts, "successful"),
        "failed": dig(counts, "errored"),
        "incomplete": dig(counts, "incomplete"),  # Cut off by the time limit, which is no failure.
        "duration": benchmark.get("duration"),
        "total_input_tokens": inputs,
        "total_output_tokens": both - inputs if outputs is None and both and inputs else outputs,
    }
    return {key: value for key, raw in totals.items() if (value := number(raw)) is not None}


def _add_rates(run: Run, benchmark: Mapping[str, Any]) -> None:
    requests = _successful(benchmark, "requests_per_second", "mean")
    output = _successful(benchmark, "output_tokens_per_second", "mean")
    total = _successful(benchmark, "tokens_per_second", "mean")
    with_incomplete = number(dig(benchmark, "metrics", "output_tokens_per_second", "total", "mean"))
    tokens_in, tokens_out = run.per_request("total_input_tokens"), run.per_request("total_output_tokens")
    # Some 0.4 files hold the mean speed of one request under the name of the server's throughput.
    if requests and tokens_in and tokens_out and output and output * _MAX_RATE_MISMATCH < requests * tokens_out:
        run.mark(
            "suspect",
            f"the file's {output:.1f} output tokens/s contradicts its own request rate and token counts, "
            "so token throughput was worked out from those",
        )
        output, total, with_incomplete = requests * tokens_out, requests * (tokens_in + tokens_out), None
    rates = {
        "request_throughput": requests,
        "output_throughput": output,
        "total_token_throughput": total,
        "output_throughput_with_incomplete": with_incomplete,
    }
    run.metrics |= {key: value for key, value in rates.items() if value is not None}


def _add_latencies(run: Run, benchmark: Mapping[str, Any]) -> None:
    where = {"mean": ("mean",), "median": ("median",), "std": ("std_dev",)}
    paths: dict[str, tuple[str, ...]] = {**where, **{f"p{p}": ("percentiles", f"p{p}") for p in _PERCENTILES}}
    for ours, (theirs, to_ms) in _LATENCIES.items():
        for statistic, path in paths.items():
            if value := _successful(benchmark, theirs, *path):
                run.metrics[f"{statistic}_{ours}_ms"] = value * to_ms

    listed = dig(benchmark, "requests", "successful")
    if not isinstance(listed, list) or len(listed) != run.metrics.get("completed"):
        return  # A sample, or with warm-ups mixed in.
    ttfts, latencies, lengths, tpots = (
        [value for each in listed if (value := number(dig(each, key)))]
        for key in ("time_to_first_token_ms", "request_latency", "output_tokens", "inter_token_latency_ms")
    )
    if len(ttfts) == len(latencies) == len(lengths) == len(listed) > 0:
        failed = [0.0] * min(int(run.metrics.get("failed", 0)), 1_000_000)
        run.requests = Requests([ttft / 1000 for ttft in ttfts] + failed, latencies + failed, lengths + failed)
    if len(tpots) > 1:
        # GuideLLM weights this summary by tokens; vLLM counts each request once.
        cuts = statistics.quantiles(tpots, n=100, method="inclusive")
        run.metrics |= {f"p{p}_tpot_ms": cuts[p - 1] for p in _PERCENTILES}
        run.metrics |= {
            "mean_tpot_ms": statistics.fmean(tpots),
            "median_tpot_ms": statistics.median(tpots),
            "std_tpot_ms": statistics.pstdev(tpots),
        }
