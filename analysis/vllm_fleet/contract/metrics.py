"""The table of metrics. Everything else names a metric by its constant here, never by its key."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache


class Better(Enum):
    HIGHER = "higher"
    LOWER = "lower"
    NEITHER = "neither"  # A count, which says how much work was done and not how well.


class Metric(str):
    """A figure of a run. As a string it is its key in vLLM's JSON and in ours."""

    label: str  # In a sentence.
    heading: str  # Over a column.
    unit: str
    better: Better

    def __new__(cls, key: str, label: str, heading: str, unit: str, better: Better) -> Metric:
        metric = super().__new__(cls, key)
        metric.label = label
        metric.heading = heading
        metric.unit = unit
        metric.better = better
        return metric

    @property
    def ratio_heading(self) -> str:
        """Over a column of ratios, which have no unit."""
        return self.heading.removesuffix(f" {self.unit}")

    @property
    def is_far_tail(self) -> bool:
        return self.startswith("p99_")

    @property
    def counted(self) -> str:
        """What a speed counts, such as output tokens."""
        return self.unit.removesuffix("/s")


_HIGHER = Better.HIGHER
_LOWER = Better.LOWER
_NEITHER = Better.NEITHER

SENT = Metric("num_prompts", "requests sent", "Prompts", "requests", _NEITHER)
COMPLETED = Metric("completed", "requests completed", "Completed", "requests", _NEITHER)
FAILED = Metric("failed", "requests failed", "Failed", "requests", _LOWER)
DURATION = Metric("duration", "duration", "Seconds", "s", _NEITHER)
INPUT_TOKENS = Metric("total_input_tokens", "input tokens", "Tokens in", "tokens", _NEITHER)
OUTPUT_TOKENS = Metric("total_output_tokens", "output tokens", "Tokens out", "tokens", _NEITHER)
REQUEST_THROUGHPUT = Metric("request_throughput", "request throughput", "Req/s", "requests/s", _HIGHER)
OUTPUT_THROUGHPUT = Metric("output_throughput", "output throughput", "Output tok/s", "output tokens/s", _HIGHER)
TOTAL_THROUGHPUT = Metric("total_token_throughput", "total throughput", "Total tok/s", "tokens/s", _HIGHER)
INPUT_THROUGHPUT = Metric("input_throughput", "input throughput", "Input tok/s", "input tokens/s", _HIGHER)
GOODPUT = Metric("request_goodput", "goodput", "Goodput req/s", "requests/s", _HIGHER)
PEAK_OUTPUT = Metric("max_output_tokens_per_s", "peak output", "Peak tok/s", "output tokens/s", _HIGHER)
PEAK_IN_FLIGHT = Metric("max_concurrent_requests", "most requests in flight", "In flight", "requests", _NEITHER)

# Of embedding models and rerankers, whose requests hold several texts.
TEXTS = Metric("total_input_sequences", "texts", "Texts", "texts", _NEITHER)
TEXT_THROUGHPUT = Metric("input_sequence_throughput", "text throughput", "Texts/s", "texts/s", _HIGHER)

# What the server saved itself, in percent.
CACHE_HIT_RATE = Metric("prefix_cache_hit_rate", "the prefix cache's hit rate", "Cache hits", "%", _NEITHER)
ACCEPTANCE_RATE = Metric("spec_decode_acceptance_rate", "drafted tokens accepted", "Drafts accepted", "%", _NEITHER)

# From GuideLLM, whose runs can end on a time limit. Its OUTPUT_THROUGHPUT counts the requests that were cut off too.
INCOMPLETE = Metric("incomplete", "requests cut off", "Cut off", "requests", _NEITHER)
OUTPUT_WITH_INCOMPLETE = Metric(
    "output_throughput_with_incomplete", "output throughput of all requests", "All tok/s", "output tokens/s", _HIGHER
)

# From `vllm bench throughput`.
BATCH_SECONDS = Metric("elapsed_time", "the batch's duration", "Seconds", "s", _NEITHER)
BATCH_REQUESTS = Metric("num_requests", "the batch's requests", "Requests", "requests", _NEITHER)
BATCH_TOKENS = Metric("total_num_tokens", "the batch's tokens", "Tokens", "tokens", _NEITHER)
BATCH_REQUEST_RATE = Metric("requests_per_second", "request throughput", "Req/s", "requests/s", _HIGHER)
BATCH_TOKEN_RATE = Metric("tokens_per_second", "total throughput", "Total tok/s", "tokens/s", _HIGHER)

# From `vllm bench latency`.
BATCH_MEAN = Metric("avg_latency", "the batch's mean time", "Batch mean s", "s", _LOWER)
ITERATIONS = Metric("iterations", "batches timed", "Iterations", "batches", _NEITHER)

# From the quality check.
PERPLEXITY = Metric("perplexity", "perplexity", "Perplexity", "", _LOWER)


def batch_percentile(percentile: int | str) -> Metric:
    heading = "Median s" if str(percentile) == "50" else f"p{percentile} s"
    return Metric(f"p{percentile}_latency", f"the batch's p{percentile} time", heading, "s", _LOWER)


@dataclass(frozen=True)
class Latency:
    """A time that each request has. Each statistic of it over a run's requests is a metric."""

    name: str  # As in vLLM's keys, and in an SLO.

    def of(self, statistic: str) -> Metric:
        """`statistic` is mean, median, std, or a percentile such as p95."""
        return _statistic_of(self.name, statistic)

    def percentile(self, percentile: float) -> Metric:
        return self.of(f"p{percentile:g}")

    @property
    def mean(self) -> Metric:
        return self.of("mean")

    @property
    def median(self) -> Metric:
        return self.of("median")


TTFT = Latency("ttft")  # Time to the first token.
TPOT = Latency("tpot")  # Time for each output token after the first.
ITL = Latency("itl")  # Time between two pieces of a stream.
E2EL = Latency("e2el")  # Time for the whole request.

_LATENCY_KEY = re.compile(r"(mean|median|std|p[0-9]+(?:\.[0-9]+)?)_(\w+)_ms")


@lru_cache(maxsize=1024)
def _statistic_of(latency: str, statistic: str) -> Metric:
    name = latency.upper()
    return Metric(f"{statistic}_{latency}_ms", f"{statistic} {name}", f"{name} {statistic} ms", "ms", _LOWER)


def latency_metric(key: str) -> Metric | None:
    """The metric under a key such as p99_ttft_ms, or None if it is not a statistic of a latency."""
    match = _LATENCY_KEY.fullmatch(key)
    return Latency(match[2]).of(match[1]) if match else None


_CONSTANTS = {str(each): each for each in list(globals().values()) if isinstance(each, Metric)}


@lru_cache(maxsize=1024)
def metric_named(key: str) -> Metric | None:
    """The metric under a key of a record's `figures`, or None if this release has none such."""
    return _CONSTANTS.get(key) or latency_metric(key)
