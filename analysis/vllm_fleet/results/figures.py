"""The figures in a `vllm bench serve` result, of any version, and what they say about the run's validity."""

import math
import re
from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from vllm_fleet.common.values import number
from vllm_fleet.results.measurement import Requests, Run

TOTALS = (
    "num_prompts",
    "completed",
    "failed",
    "duration",
    "total_input_tokens",
    "total_output_tokens",
    "request_throughput",
    "output_throughput",
    "total_token_throughput",
)
_EXTRAS = ("request_goodput", "input_throughput", "max_output_tokens_per_s", "max_concurrent_requests")
_LATENCY = re.compile(r"(mean|median|std|p[0-9]+(\.[0-9]+)?)_\w+_ms")
_ESSENTIAL = ("completed", "failed", "duration", "output_throughput", "median_ttft_ms", "median_tpot_ms")
_RERUN = "Read the server's log for the cause, then measure again."


@lru_cache(maxsize=1024)
def metric_name(key: str) -> str | None:
    """Today's name for a result key, or None if it is not a metric."""
    if _LATENCY.fullmatch(key):
        return key.replace("_latency_ms", "_e2el_ms")
    name = key.removesuffix(":")  # Some versions wrote "request_goodput:".
    return name if name in TOTALS or name in _EXTRAS else None


def is_serve_result(document: Mapping[str, Any]) -> bool:
    measured = any(key in document for key in ("request_throughput", "output_throughput", "mean_ttft_ms"))
    return measured and any(key in document for key in ("num_prompts", "completed", "model_id"))


def take_figures(run: Run, document: Mapping[str, Any]) -> None:
    for key, raw in document.items():
        if not (name := metric_name(key)):
            continue
        value = number(raw)
        if value is None and raw is not None and name in _ESSENTIAL:
            run.mark("invalid", f"{key} is {str(raw)[:20]}, which is not a measurement", "Measure again.")
        # vLLM writes a latency of 0 when it has no sample.
        if value or (value == 0 and not name.endswith("_ms")):
            run.metrics[name] = value
    run.requests = _requests(document)


def check_requests(run: Run, planned: int | None = None, fixed_output_tokens: int | None = None) -> None:
    """vLLM exits 0 and writes a normal file however many requests failed, so count them."""
    completed, failed = run.metrics.get("completed"), run.metrics.get("failed", 0)
    if completed is None:
        run.mark("suspect" if run.imported else "invalid", "the result has no request counts, so some may have failed")
        return
    sent = max(planned or 0, run.metrics.get("num_prompts", 0), completed + failed)
    generated = run.metrics.get("total_output_tokens")
    if completed < sent or completed == 0:
        run.mark("invalid", f"only {completed:.0f} of {sent:.0f} requests completed", _RERUN)
    elif 0 in (generated, run.metrics.get("output_throughput"), run.metrics.get("duration")):
        run.mark("invalid", "requests completed, but no output was measured", _RERUN)
    elif fixed_output_tokens and generated and generated < completed * fixed_output_tokens:
        due = completed * fixed_output_tokens
        run.mark("invalid", f"replies were cut short: {generated:.0f} of {due:.0f} tokens", _RERUN)


def _requests(document: Mapping[str, Any]) -> Requests | None:
    try:
        ttfts, output_lens = array("d", document["ttfts"]), array("d", document["output_lens"])
        if "latencies" in document:
            latencies = array("d", document["latencies"])
        else:
            latencies = array("d", [ttft + sum(gaps) for ttft, gaps in zip(ttfts, document["itls"], strict=True)])
        if any(errors := document.get("errors") or ()):
            output_lens = array("d", [0 if error else size for size, error in zip(output_lens, errors, strict=True)])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    sound = 0 < len(ttfts) == len(latencies) == len(output_lens) and math.isfinite(sum(ttfts) + sum(latencies))
    return Requests(ttfts, latencies, output_lens) if sound else None
