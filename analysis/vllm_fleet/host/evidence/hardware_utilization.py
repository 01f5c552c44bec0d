"""A run's shares of the ceiling, and whether it was faster than the hardware allows.

docs/internals/sizing-and-serving.md has the method.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vllm_fleet.contract import metrics
from vllm_fleet.contract.invalid_run_reasons import Code, Reason
from vllm_fleet.contract.run_record import OpenRecord
from vllm_fleet.contract.speed_estimates import Binds, Ceiling, Rates, Share, TokenCost
from vllm_fleet.kinds.base import Figures, ResultJson
from vllm_fleet.speed.durations import texts_of
from vllm_fleet.speed.token_work import prompt_flops, step_bytes, step_flops, weights_read

_FAR_ABOVE = 1.5
_FAR_ABOVE_A_ROUGH_ONE = 3
_TUNED_KERNELS = 2  # vLLM's own may multiply this much faster than torch's,
_INTEGER_KERNELS = 4  # and those for quantised weights this much faster than its floats.

_Interval = tuple[float, float]


@dataclass(frozen=True)
class _Floor:
    """The least time that the hardware allows."""

    seconds: float
    binds: Binds

    def over(self, seconds_taken: float) -> Share:
        return {"share": float(f"{self.seconds / seconds_taken:.4g}"), "binds": self.binds}


@dataclass(frozen=True)
class _RunWork:
    """What a run had the model do."""

    token: TokenCost
    rates: Rates
    texts: float
    prompt_length: float
    computed_tokens: float  # Of the prompts, without those from the prefix cache.
    later_tokens: float  # Of the replies, without each one's first, which comes with its prompt.

    @property
    def context(self) -> float:
        return self.prompt_length + self.later_tokens / self.texts / 2

    def step_floor(self, batch: float, copies: int) -> _Floor:
        """The least time for one step of every copy that has a request."""
        busy = min(copies, batch)
        reading = busy * step_bytes(self.token, batch / busy, self.context)
        return self._floor(reading, step_flops(self.token, batch, self.context))

    def prompts_floor(self, batch: float) -> _Floor:
        """The least time to read all prompts, `batch` of them in each step."""
        passes = self.texts / batch
        reading = passes * weights_read(self.token, self.computed_tokens / passes)
        return self._floor(reading, prompt_flops(self.token, self.computed_tokens, self.prompt_length))

    def _floor(self, read_bytes: float, flops: float) -> _Floor:
        reading = read_bytes / self.rates["read_gb_s"] / 1e9
        multiplying = flops / self.rates["matrix_gflop_s"] / 1e9
        return _Floor(reading, "memory") if reading >= multiplying else _Floor(multiplying, "matrix")


def add_shares(record: OpenRecord, result: ResultJson, figures: Figures) -> None:
    """Add to the record's ceiling, if it has one, the shares that this result allows."""
    work = _run_work(record, figures)
    if work is None:
        return
    ceiling = record["ceiling"]
    copies = ceiling["server"]["copies"]
    at_once = min(_in_flight(record), _most_batched(ceiling, record, work))
    waits, replies = _phases(result)
    step_ms = figures.get(metrics.ITL.median, 0) / ceiling["server"]["steps_a_chunk"]
    if replies and step_ms:
        ceiling["batch"] = round(sum(end - start for start, end in replies) / _covered(replies), 2)
        ceiling["decoding"] = work.step_floor(ceiling["batch"], copies).over(step_ms / 1000)
    # The wait of a request that queues behind others' replies is not its prompt's time.
    if waits and _most_at_once([*waits, *replies]) <= at_once:
        ceiling["prompts"] = work.prompts_floor(ceiling.get("batch", at_once)).over(_covered(waits))
    if not waits and record["load"]["shape"] != "rate":
        prompts = work.prompts_floor(at_once)
        step = work.step_floor(at_once, copies)
        decoding = step.seconds * work.later_tokens / at_once
        whole = _Floor(prompts.seconds + decoding, step.binds if decoding > prompts.seconds else prompts.binds)
        ceiling["overall" if work.later_tokens else "prompts"] = whole.over(figures[metrics.DURATION])


def beyond_ceiling(record: OpenRecord, figures: Figures) -> Iterator[Reason]:
    """The reason, if the run beat its hardware even with all caches, every draft accepted and the fewest experts."""
    work = _run_work(record, figures)
    if work is None:
        return
    rates = work.rates
    read_bytes = max(weights_read(work.token, 1) - rates["cache_bytes"], 0)
    token_seconds = read_bytes / rates["read_gb_s"] / 1e9 / (1 + record["ceiling"]["server"]["draft_tokens"])
    gflop_s = rates["matrix_gflop_s"] * _TUNED_KERNELS
    if work.token["is_quantized"] and rates["matrix_dtype"] != "int8":
        gflop_s *= _INTEGER_KERNELS
    multiplying = (work.computed_tokens + work.later_tokens) * work.token["flops"] / gflop_s / 1e9
    least_seconds = max(work.later_tokens / _in_flight(record) * token_seconds, multiplying)
    times = least_seconds / figures[metrics.DURATION]
    if token_ms := figures.get(metrics.TPOT.median):
        times = max(times, token_seconds * 1000 / token_ms)
    if times > (_FAR_ABOVE_A_ROUGH_ONE if rates["disturbed"] else _FAR_ABOVE):
        yield Code.ABOVE_CEILING.reason(times=times, gb_s=rates["read_gb_s"], gflop_s=rates["matrix_gflop_s"])


def _run_work(record: OpenRecord, figures: Figures) -> _RunWork | None:
    if "ceiling" not in record:
        return None
    token = record["ceiling"]["server"]["token"]
    rates = record["ceiling"]["rates"]
    requests = figures.get(metrics.COMPLETED)
    prompt_tokens = figures.get(metrics.INPUT_TOKENS)
    if not (token and rates and requests and prompt_tokens and figures.get(metrics.DURATION)):
        return None
    texts = figures.get(metrics.TEXTS) or requests
    computed = max(prompt_tokens - (record["evidence"].get("prefix_cache_hits") or 0), texts)
    later = max(figures.get(metrics.OUTPUT_TOKENS, 0) - requests, 0)
    return _RunWork(token, rates, texts, prompt_tokens / texts, computed, later)


def _in_flight(record: OpenRecord) -> float:
    """The most texts that were in flight at once."""
    texts, in_flight = texts_of(record["workload"], record["load"])
    if sent := record.get("sent"):  # A row may hold another number of texts than `batch_size`.
        return in_flight * sent["texts"] / texts
    return in_flight


def _most_batched(ceiling: Ceiling, record: OpenRecord, work: _RunWork) -> float:
    """The requests that the server runs at once."""
    each = float(ceiling["server"]["most_batch"])
    if kv_tokens := record["evidence"].get("kv_cache_tokens"):
        each = min(each, max(kv_tokens / (work.prompt_length + work.later_tokens / work.texts), 1))
    return each * ceiling["server"]["copies"]


def _phases(result: ResultJson) -> tuple[list[_Interval], list[_Interval]]:
    """When each request waited for its first token, and when it got the others. Only a stream's result tells."""
    waits = []
    replies = []
    for start, first, gaps in zip(*(result.get(key, ()) for key in ("start_times", "ttfts", "itls"))):
        if first:
            waits.append((start, start + first))
        if first and sum(gaps):
            replies.append((start + first, start + first + sum(gaps)))
    return waits, replies


def _covered(intervals: Iterable[_Interval]) -> float:
    """The seconds that at least one interval covers."""
    seconds = 0.0
    reached = -float("inf")
    for start, end in sorted(intervals):
        seconds += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return seconds


def _most_at_once(intervals: Iterable[_Interval]) -> int:
    most = now = 0
    for _, change in sorted(edge for start, end in intervals for edge in ((start, 1), (end, -1))):
        now += change
        most = max(most, now)
    return most
