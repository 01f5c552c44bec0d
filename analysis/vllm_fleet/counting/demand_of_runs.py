"""Finds the requests to count a server's hosts for: those of its log, or else ones like those that it was sent."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.compare.ranking.eligibility import Remedy
from vllm_fleet.contract.metrics import INPUT_TOKENS, OUTPUT_TOKENS, TEXTS
from vllm_fleet.contract.quality_check import ServedReply
from vllm_fleet.contract.request_log import traffic_file
from vllm_fleet.counting.demand import Demand
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.counting.observations import requests_of
from vllm_fleet.counting.reply_stretch import reply_stretch
from vllm_fleet.request_log.traffic import NO_PARENT, Counts, Traffic, read_traffic
from vllm_fleet.results.measurement import Run

_MOST_TOKENS = 2**30


def has_arrivals(run: Run) -> bool:
    """Whether its requests come from a log with times."""
    return bool(run.profile and run.profile["arrivals"])


def demand_of(runs: Sequence[Run], target_rate: float | None, served: Sequence[ServedReply]) -> Demand:
    """Returns the demand behind one server's sound runs of one workload. Raises NotCounted.

    `served` are the server's own replies to some of the log's rows, by which longer ones are counted in.
    """
    example = runs[-1]
    sent = [requests for run in runs if (requests := requests_of(run))]
    prompts = np.concatenate([each.input_lens for each in sent]).astype(np.int32)
    replies = np.concatenate([each.output_lens for each in sent]).astype(np.int32)
    reply_seconds = min(statistics.fmean(each.latencies) for each in sent)
    stretch = None
    if example.profile:
        name = traffic_file(example.profile)
        try:
            logged = _stored(example.path.resolve().parents[3] / name)  # STUDY/HOST/runs/ID/result.json
        except FleetError as error:
            raise NotCounted(str(error), Remedy.RUN) from None
        traffic = _in_own_tokens(logged, runs, replies)
        if ratio := _reply_ratio(runs):
            stretch = reply_stretch(served, ratio)
    else:
        name = str(example.workload.definition)
        traffic = _like_those_sent(example, prompts, replies)
    if stretch and stretch > 1:
        name += f" with replies {stretch} times as long"
        traffic = replace(traffic, replies=_scaled(traffic.replies, stretch))
        reply_seconds *= stretch
    texts = example.per_request(TEXTS) or 1
    traffic = _within_context(traffic, example)
    return Demand(digest(name), traffic, target_rate, reply_seconds, texts, reply_stretch=stretch)


def _stored(path: Path) -> Traffic:
    return _read_once(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=2)
def _read_once(path: Path, changed: int) -> Traffic:
    return read_traffic(path)


def _in_own_tokens(traffic: Traffic, runs: Sequence[Run], sent_replies: Counts) -> Traffic:
    """A log counts with another tokenizer, or not at all. The rows that were measured give the ratio to the model's."""
    assert runs[0].profile
    logged = [(run, run.logged) for run in runs if run.logged]
    prompt_ratio = 1.0
    if logged_prompts := sum(tokens["prompt"] for _, tokens in logged):
        prompt_ratio = sum(run.metrics.get(INPUT_TOKENS, 0) for run, _ in logged) / logged_prompts or 1
    sources = set(runs[0].profile["reply_sources"])
    is_logged = (traffic.replies > 0) & sources.isdisjoint({"workload", "natural"})
    drawn = np.random.default_rng(1).choice(sent_replies, len(traffic))
    return replace(
        traffic,
        prompts=_scaled(traffic.prompts, prompt_ratio),
        replies=np.where(is_logged, _scaled(traffic.replies, _reply_ratio(runs) or 1), drawn),
        shared=_scaled(traffic.shared, prompt_ratio),
    )


def _reply_ratio(runs: Sequence[Run]) -> float | None:
    """Returns the model's tokens for each that the log counts, or None unless the log gave every reply its length."""
    assert runs[0].profile
    logged = sum(run.logged["reply"] for run in runs if run.logged)
    if not logged or not set(runs[0].profile["reply_sources"]) <= {"usage", "reply"}:
        return None
    return sum(run.metrics.get(OUTPUT_TOKENS, 0) for run in runs if run.logged) / logged


def _scaled(tokens: Counts, ratio: float) -> Counts:
    return np.asarray(np.minimum(np.rint(tokens * ratio), _MOST_TOKENS), np.int32)


def _like_those_sent(example: Run, prompts: Counts, replies: Counts) -> Traffic:
    count = len(prompts)
    prefix = int(dict(example.workload.definition).get("shared_prefix_tokens", 0)) if not example.imported else 0
    parents = np.full(count, 0 if prefix else NO_PARENT, np.int32)
    shared = np.full(count, prefix, np.int32)
    parents[0], shared[0] = NO_PARENT, 0
    texts = np.full(count, round(example.per_request(TEXTS) or 1), np.int32)
    return Traffic(np.empty(0), prompts, replies, texts, np.arange(count, dtype=np.int32), parents, shared)


def _within_context(traffic: Traffic, example: Run) -> Traffic:
    """Cuts the few requests that the server would refuse to the longest that it takes."""
    prompts, replies = np.maximum(traffic.prompts, 1), np.maximum(traffic.replies, 1)
    if context := example.limits.context:
        replies = np.minimum(replies, context - np.minimum(prompts, context // 2))
        prompts = np.minimum(prompts, (context - replies) * traffic.texts)
    return replace(traffic, prompts=prompts, replies=replies)
