"""How much longer a model's own replies are than those in the log, which another model may have written."""

import math
from collections.abc import Sequence

from vllm_fleet.compare.confidence_intervals import mean, mean_interval
from vllm_fleet.contract.quality_check import ServedReply

_LEAST_ROWS = 10


def reply_stretch(served: Sequence[ServedReply], tokens_a_logged_token: float) -> float:
    """Returns a factor of at least 1. An excess within its noise counts for nothing, and a clear one nearly in full."""
    own, logged = [], []
    for reply in served:
        if reply["tokens"] and reply["logged_tokens"]:
            own.append(reply["tokens"])
            logged.append(reply["logged_tokens"] * tokens_a_logged_token)
    if len(own) < _LEAST_ROWS:
        return 1
    # In logs, or one reply that runs on would pass for noise, and hide the length of all the others.
    logs = {str(row): math.log(own[row] / logged[row]) for row in range(len(own))}
    interval = mean_interval(logs, alpha=0.05)
    assert interval
    excess = mean(logs)
    noise = excess - math.log(interval[0])
    if excess <= noise:
        return 1
    weight = 1 - (noise / excess) ** 2
    return round(1 + weight * max(sum(own) / sum(logged) - 1, 0), 1)
