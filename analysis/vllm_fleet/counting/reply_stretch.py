"""How much longer a model's own replies are than those in the log, which another model may have written."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from vllm_fleet.contract.quality_check import ServedReply

_LEAST_ROWS = 10
_CONFIDENCE = 0.95


def reply_stretch(served: Sequence[ServedReply], tokens_a_logged_token: float) -> float:
    """Returns a factor of at least 1. An excess within its noise counts for nothing, and a clear one nearly in full."""
    excesses = []
    logged = []
    for reply in served:
        if reply["tokens"] and reply["logged_tokens"]:
            logged.append(reply["logged_tokens"] * tokens_a_logged_token)
            excesses.append(reply["tokens"] - logged[-1])
    if len(logged) < _LEAST_ROWS:
        return 1
    excess = statistics.fmean(excesses)
    noise = float(stdtrit(len(logged) - 1, _CONFIDENCE)) * statistics.stdev(excesses) / math.sqrt(len(logged))
    if excess <= noise:
        return 1
    return round(1 + (excess - noise**2 / excess) / statistics.fmean(logged), 1)
