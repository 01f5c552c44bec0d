"""Each request's TTFT, TPOT and whole latency, and their percentiles."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT, Latency
from vllm_fleet.results.measurement import Requests

Milliseconds = dict[Latency, NDArray[np.float64]]
"""Each request's times: infinite if it failed, and NaN for a TPOT that it does not have."""


def milliseconds(requests: Requests) -> Milliseconds:
    return times_of(requests.ttfts, requests.latencies, requests.output_lens)


def times_of(ttfts: ArrayLike, latencies: ArrayLike, replies: ArrayLike) -> Milliseconds:
    ttft = np.asarray(ttfts) * 1000
    e2el = np.asarray(latencies) * 1000
    tokens = np.asarray(replies)
    tpot = np.where((tokens > 1) & (e2el >= ttft), (e2el - ttft) / np.maximum(tokens - 1, 1), np.nan)
    times = {TTFT: ttft, TPOT: tpot, E2EL: e2el}
    return {latency: np.where(tokens > 0, values, np.inf) for latency, values in times.items()}


def pooled(several: Sequence[Milliseconds]) -> Milliseconds:
    return {latency: np.concatenate([each[latency] for each in several]) for latency in several[0]}


def statistic(values: NDArray[np.float64], percentile: float | None) -> float | None:
    """Returns a percentile, or for None the mean."""
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return None
    if percentile is None:
        return float(ordered.mean())
    # Interpolated as vLLM does. numpy's own percentile gives NaN next to an infinity.
    position = (len(ordered) - 1) * percentile / 100
    below = float(ordered[math.floor(position)])
    above = float(ordered[math.ceil(position)])
    return above if math.isinf(above) else below + (above - below) * (position % 1)
