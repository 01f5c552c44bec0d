"""Takes from a run's result what its record keeps: the figures, and the times of each request."""

from __future__ import annotations

import math
from array import array

from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.contract.run_record import OpenRecord, RequestTimes
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ClientKind, ExpectedWork, Kind, Reading, ResultJson


def read_result(record: OpenRecord, content: bytes | None) -> tuple[Reading | None, RequestTimes | None]:
    """Return what the bytes of a result.json hold, or None twice if they are absent or no JSON object."""
    result = json_object(content)
    if result is None:
        return None, None
    kind = KINDS[record["workload"]["kind"]]
    return kind.read(result, ExpectedWork.of_record(record)), request_times(kind, result)


def request_times(kind: Kind, result: ResultJson) -> RequestTimes | None:
    """Return the times of each request, if the result has them all."""
    if not isinstance(kind, ClientKind):
        return None
    try:
        if not kind.streams:
            # A whole reply counts as one token. vLLM gives a request that failed no time.
            tokens = [1 if seconds else 0 for seconds in result["latencies"]]
            result = {**result, "ttfts": result["latencies"], "output_lens": tokens}
        ttfts = _numbers(result["ttfts"])
        output_lens = _numbers(result["output_lens"])
        input_lens = _numbers(result.get("input_lens") or [])
        starts = _numbers(result.get("start_times") or [])
        errors = result.get("errors") or [""] * len(ttfts)
        if "latencies" in result:
            latencies = _numbers(result["latencies"])
        else:
            latencies = _numbers([ttfts[index] + sum(gaps) for index, gaps in enumerate(result["itls"])])
        for index, error in enumerate(errors):
            if error:
                output_lens[index] = 0
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    if not 0 < len(ttfts) == len(latencies) == len(output_lens):
        return None
    times: RequestTimes = {"ttfts": ttfts, "latencies": latencies, "output_lens": output_lens, "input_lens": input_lens}
    if len(starts) == len(ttfts):
        times["starts"] = [round(start - starts[0], 4) for start in starts]
    return times


def _numbers(values: list[float]) -> list[float]:
    if not math.isfinite(sum(array("d", values))):  # The array refuses whatever is no number.
        raise ValueError("they are not all finite")
    return list(values)
