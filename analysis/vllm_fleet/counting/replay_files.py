"""Writes hosts' shares of a simulated fleet's worst window as files for vLLM's client. They have no user's text."""

import hashlib
import json
import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np

from vllm_fleet.common.files import write_atomically
from vllm_fleet.compare.slo.attainment import requests_needed
from vllm_fleet.compare.steady_state import MEASURED, WARM_UP
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.replay import Replay
from vllm_fleet.counting.estimate import Estimate
from vllm_fleet.counting.fleet_search import Trial
from vllm_fleet.counting.host_share import MadeUpRequest, share_of
from vllm_fleet.counting.slo_windows import Span
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.prompts.made_up_text import WORDS
from vllm_fleet.study.workloads import ReplayFile
from vllm_fleet.upstream.cpu_defaults import BLOCK_TOKENS

_BURSTINESS = (0.05, 100)  # The least and the most.
_LONG_ENOUGH_SECONDS = 600
_LEAST_POISSON_REQUESTS = 10
_ROOM_FOR_CHANCE = 1.5  # A stretch of Poisson arrivals may have fewer than its length promises.
_QUERY_WORDS = 4
_SPECIAL_TOKENS = {ModelTask.EMBED: 2, ModelTask.RERANK: 3 + _QUERY_WORDS}


def write_replays(
    estimate: Estimate, hosts: int, task: ModelTask, folder: Path, *, shares: int, least_seconds: float
) -> list[ReplayFile]:
    """Writes the shares of as many hosts, or of the same ones again if the fleet has fewer."""
    search = estimate.search
    worst = search.worst_trial(hosts, slowness=1)
    least_requests = math.ceil(requests_needed(search.slo.highest_percentile) / shares)
    files = []
    for share in range(shares):
        trial, span = worst, worst.window
        if not search.demand.has_times:
            arrivals = _ROOM_FOR_CHANCE * max(least_requests, _LEAST_POISSON_REQUESTS) * hosts
            span = _fresh_span(worst, share, shares, max(least_seconds, arrivals / search.demand.peak_rate))
            trial = search.trial(hosts, 1, span, search.demand.schedule)
        requests, judged = _shares_in_turn(
            estimate, trial, span, _hosts_for(trial, span, share, shares), least_requests
        )
        rows = _timed_rows(requests) if task is ModelTask.GENERATE else _text_rows(requests, task, share)
        content = "".join(json.dumps(row) + "\n" for row in rows).encode()
        sha256 = hashlib.sha256(content).hexdigest()
        path = folder / f"{sha256[:12]}.jsonl"
        write_atomically(path, content)
        gaps = np.diff([each.time for each in requests])
        evenness = float(gaps.mean() ** 2 / gaps.var()) if len(gaps) > 1 and gaps.var() else 1
        replay: Replay = {
            "demand": search.demand.name,
            "peak_rate": search.demand.peak_rate,
            "routing": search.routing,
            "hosts": hosts,
            "share": share + 1,
            "shares": shares,
            "sha256": sha256,
            "judged": judged,
            "texts": sum(each.texts for each in requests),
            "input_tokens": sum(each.prompt for each in requests),
            "output_tokens": sum(each.reply for each in requests) if task is ModelTask.GENERATE else 0,
            "reusable_tokens": _reusable_tokens(requests, task),
            "burstiness": round(min(max(evenness, _BURSTINESS[0]), _BURSTINESS[1]), 3),
        }
        rate = float(f"{len(requests) / max(requests[-1].time, 1):.3g}")
        files.append(ReplayFile(path=str(path), rate=rate, prompts=len(requests), replay=replay))
    return files


def _fresh_span(worst: Trial, share: int, shares: int, least_seconds: float) -> Span:
    """Returns a share's own stretch of Poisson arrivals, which have no worst window."""
    reply_seconds = float(worst.outcome.latencies.mean())
    last = float(worst.schedule.times[-1])
    warm_up = min(WARM_UP * reply_seconds, last / 4)
    seconds = min(max(least_seconds, MEASURED * reply_seconds), last - warm_up)
    start = warm_up + (last - warm_up - seconds) * share / shares
    return start, start + seconds


def _hosts_for(trial: Trial, span: Span, share: int, shares: int) -> list[int]:
    """Deals out the hosts that have requests in the span among the replays."""
    within = (trial.schedule.times >= span[0]) & (trial.schedule.times <= span[1])
    used: list[int] = np.unique(trial.outcome.hosts[within] if within.any() else trial.outcome.hosts).tolist()
    return used[share % len(used) :: shares]


def _shares_in_turn(
    estimate: Estimate, trial: Trial, span: Span, hosts: list[int], least_requests: int
) -> tuple[list[MadeUpRequest], list[list[int]]]:
    """Returns the first host's requests, and the next ones' after them while they are too few for the percentile.

    To have `least_requests`, or to be as long as a replay that broke down, it begins again with the first host.
    """
    requests: list[MadeUpRequest] = []
    judged = []
    count = 0
    seconds = 0.0
    for turn in range(max(len(hosts), least_requests, estimate.longest_breakdown)):
        share = share_of(estimate.fit.model, trial, span, hosts[turn % len(hosts)], seed=turn)
        judged.append([len(requests) + share.first, len(requests) + share.end])
        requests += [replace(each, time=each.time + seconds) for each in share.requests]
        count += share.end - share.first
        seconds += share.seconds
        if count < least_requests or len(requests) < estimate.longest_breakdown:
            continue
        can_tell_alone = count >= requests_needed(estimate.slo.highest_percentile)
        if can_tell_alone or turn + 1 >= len(hosts) or seconds > _LONG_ENOUGH_SECONDS:
            break
    return requests, judged


def _reusable_tokens(requests: list[MadeUpRequest], task: ModelTask) -> int:
    if task is not ModelTask.GENERATE:
        return sum(min(TEMPLATE_TOKENS * each.texts, each.prompt) for each in requests)
    blocks = [block for each in requests for block in each.blocks]
    return (len(blocks) - len(set(blocks))) * BLOCK_TOKENS


def _timed_rows(requests: list[MadeUpRequest]) -> list[dict[str, object]]:
    return [
        {
            "timestamp": round(each.time, 3),
            "input_length": each.prompt,
            "output_length": each.reply,
            "hash_ids": each.blocks,
        }
        for each in requests
    ]


def _text_rows(requests: list[MadeUpRequest], task: ModelTask, seed: int) -> list[dict[str, object]]:
    """Returns texts of common words, each of which is one token."""
    chance = random.Random(seed)
    rows: list[dict[str, object]] = []
    for each in requests:
        lengths = [max(round(each.prompt / each.texts) - _SPECIAL_TOKENS[task], 1)] * each.texts
        if task is ModelTask.RERANK:
            lengths.insert(0, _QUERY_WORDS)
        rows.append({"prompt": [" ".join(chance.choices(WORDS, k=words)) for words in lengths]})
    return rows
