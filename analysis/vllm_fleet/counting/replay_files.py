"""Cuts one host's share out of a simulated fleet's worst window, as a file for vLLM's client. It has no user's text."""

import hashlib
import json
import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vllm_fleet.common.files import write_atomically
from vllm_fleet.compare.slo.attainment import requests_needed
from vllm_fleet.compare.steady_state import MEASURED, WARM_UP
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.replay import CACHE_BLOCK, Replay
from vllm_fleet.counting.fleet_search import FleetSearch, Trial
from vllm_fleet.counting.prefix_cache import PrefixCache
from vllm_fleet.counting.windows import Span
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.prompts.made_up_text import WORDS
from vllm_fleet.study.workloads import ReplayFile

_LONGEST_IDLE_SECONDS = 2
_BURSTINESS = (0.05, 100)  # The least and the most.
_LONG_ENOUGH_SECONDS = 600
_QUERY_WORDS = 4
_SPECIAL_TOKENS = {ModelTask.EMBED: 2, ModelTask.RERANK: 3 + _QUERY_WORDS}


@dataclass(frozen=True)
class _Request:
    time: float
    prompt: int
    reply: int
    texts: int
    blocks: list[int]  # Equal where prompts are.


def write_replays(
    search: FleetSearch, hosts: int, task: ModelTask, folder: Path, *, shares: int, least_seconds: float
) -> list[ReplayFile]:
    """Writes the shares of as many hosts, or of the same ones again if the fleet has fewer."""
    worst = search.worst_trial(hosts, slowness=1)
    files = []
    for share in range(shares):
        trial, span = worst, worst.window
        if not search.demand.has_times:
            span = _fresh_span(search, worst, hosts, share, shares, least_seconds)
            trial = search.trial(hosts, 1, span, search.demand.schedule)
        requests, judged = _shares_in_turn(search, trial, span, _hosts_for(trial, span, share, shares))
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


def _fresh_span(search: FleetSearch, worst: Trial, hosts: int, share: int, shares: int, least_seconds: float) -> Span:
    """Poisson arrivals have no worst window, so each share gets another stretch, which is as short as will tell."""
    reply_seconds = float(worst.outcome.latencies.mean())
    for_the_percentile = requests_needed(search.slo.highest_percentile) / shares * hosts / search.demand.peak_rate
    last = float(search.demand.schedule.times[-1])
    warm_up = min(WARM_UP * reply_seconds, last / 4)
    seconds = min(max(least_seconds, MEASURED * reply_seconds, for_the_percentile), last - warm_up)
    start = warm_up + (last - warm_up - seconds) * share / shares
    return start, start + seconds


def _hosts_for(trial: Trial, span: Span, share: int, shares: int) -> list[int]:
    """Deals out the hosts that have requests in the span among the replays."""
    within = (trial.schedule.times >= span[0]) & (trial.schedule.times <= span[1])
    used: list[int] = np.unique(trial.outcome.hosts[within] if within.any() else trial.outcome.hosts).tolist()
    return used[share % len(used) :: shares]


def _shares_in_turn(
    search: FleetSearch, trial: Trial, span: Span, hosts: list[int]
) -> tuple[list[_Request], list[list[int]]]:
    """Returns the first host's requests, and the next ones' after them while they are too few for the percentile."""
    requests: list[_Request] = []
    judged = []
    start = 0.0
    for host in hosts:
        own, first, end = _share_of(search, trial, span, host)
        judged.append([len(requests) + first, len(requests) + end])
        requests += [replace(each, time=each.time + start) for each in own]
        start = requests[-1].time + 1.5 * float(trial.outcome.latencies[trial.outcome.hosts == host].max())
        if (
            sum(end - first for first, end in judged) >= requests_needed(search.slo.highest_percentile)
            or start > _LONG_ENOUGH_SECONDS
        ):
            break
    return requests, judged


def _share_of(search: FleetSearch, trial: Trial, span: Span, host: int) -> tuple[list[_Request], int, int]:
    """Returns a host's requests, and the places of the first in the span and of the first after it."""
    times, outcome = trial.schedule.times, trial.outcome
    reply_seconds = float(outcome.latencies.mean())
    chosen = (outcome.hosts == host) & (times >= span[0] - WARM_UP * reply_seconds) & (times <= span[1] + reply_seconds)
    own = trial.schedule.only(chosen)
    cache = PrefixCache(None)
    names: dict[tuple[int, int], int] = {}
    primers: list[_Request] = []
    requests: list[_Request] = []
    priming_seconds = 0.0
    skipped = idle_from = float(own.times[0])
    simulated = zip(outcome.cached[chosen].tolist(), outcome.latencies[chosen].tolist(), strict=True)
    for (time, row, copy, _, prompt, reply), (cached, latency) in zip(own, simulated, strict=True):
        parts = own.tree.parts(row, copy, prompt) if own.tree else [(len(requests), 0, prompt)]
        blocks = []
        for block in range(math.ceil(prompt / CACHE_BLOCK)):
            last_token = min((block + 1) * CACHE_BLOCK, prompt) - 1
            owner = next(key for key, start, _ in parts if start <= last_token)
            # What the simulated host had dropped gets a new name, or the replay would find it in the cache.
            if last_token >= cached or (owner, block) not in names:
                names[owner, block] = random.Random(f"{host} {len(requests)} {block}").getrandbits(48)
            blocks.append(names[owner, block])
        if missing := max(cached - cache.use(parts, 0), 0):  # The host had these from before the replay begins.
            primers.append(_Request(priming_seconds, cached, 1, 1, blocks[: cached // CACHE_BLOCK]))
            priming_seconds += 1.5 * search.model.seconds_alone(cached, cached - missing)
        skipped += max(time - idle_from - max(_LONGEST_IDLE_SECONDS, reply_seconds), 0)
        idle_from = max(idle_from, time + latency)
        requests.append(_Request(time - skipped, prompt, reply, int(own.traffic.texts[row]), blocks))
    first = len(primers) + int(np.searchsorted(own.times, span[0]))
    end = len(primers) + int(np.searchsorted(own.times, span[1], "right"))
    return primers + [replace(each, time=each.time + priming_seconds) for each in requests], first, end


def _reusable_tokens(requests: list[_Request], task: ModelTask) -> int:
    if task is not ModelTask.GENERATE:
        return sum(min(TEMPLATE_TOKENS * each.texts, each.prompt) for each in requests)
    blocks = [block for each in requests for block in each.blocks]
    return (len(blocks) - len(set(blocks))) * CACHE_BLOCK


def _timed_rows(requests: list[_Request]) -> list[dict[str, object]]:
    return [
        {
            "timestamp": round(each.time, 3),
            "input_length": each.prompt,
            "output_length": each.reply,
            "hash_ids": each.blocks,
        }
        for each in requests
    ]


def _text_rows(requests: list[_Request], task: ModelTask, seed: int) -> list[dict[str, object]]:
    """Returns texts of common words, each of which is one token."""
    chance = random.Random(seed)
    rows: list[dict[str, object]] = []
    for each in requests:
        lengths = [max(round(each.prompt / each.texts) - _SPECIAL_TOKENS[task], 1)] * each.texts
        if task is ModelTask.RERANK:
            lengths.insert(0, _QUERY_WORDS)
        rows.append({"prompt": [" ".join(chance.choices(WORDS, k=words)) for words in lengths]})
    return rows
