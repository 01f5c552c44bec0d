"""The limit that a server's breakdowns set, which a model of its steps cannot foresee."""

import math
from collections.abc import Sequence

from vllm_fleet.compare.ranking.eligibility import Remedy
from vllm_fleet.compare.steady_state import steady_figure
from vllm_fleet.contract.metrics import REQUEST_THROUGHPUT, TEXTS
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.results.measurement import Load, Run


def safe_rate(runs: Sequence[Run], texts_a_request: float) -> float:
    """Returns the most requests a second to give one host, or infinity if no load broke its server down.

    Raises NotCounted.
    """
    failed = {run.load for run in runs if run.broke_down}
    carried = [run for run in runs if run.is_sound and run.load not in failed]
    if all(_has_higher(load, carried) for load in failed):  # Then the load was not the cause.
        return math.inf
    texts_a_second = 0.0
    for run in carried:
        rate = steady_figure(run, REQUEST_THROUGHPUT) or 0
        texts_a_second = max(texts_a_second, rate * (run.per_request(TEXTS) or 1))
    if not texts_a_second:
        raise NotCounted("runs failed at every load", Remedy.RUN)
    return texts_a_second / texts_a_request


def _has_higher(load: Load, runs: Sequence[Run]) -> bool:
    return any(run.load.pattern == load.pattern and run.load.order > load.order for run in runs)
