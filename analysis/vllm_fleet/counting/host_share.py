"""The requests that one host got in a simulation, made fit to be sent to a fresh server."""

import math
import random
from dataclasses import dataclass

import numpy as np

from vllm_fleet.compare.steady_state import WARM_UP
from vllm_fleet.counting.engine import ServerModel
from vllm_fleet.counting.fleet_search import Trial
from vllm_fleet.counting.prefix_cache import Part, PrefixCache
from vllm_fleet.counting.slo_windows import Span
from vllm_fleet.upstream.cpu_defaults import BLOCK_TOKENS

_LONGEST_IDLE_SECONDS = 2
_ROOM_TO_FINISH = 1.5  # Times as long as the model says.


@dataclass(frozen=True)
class MadeUpRequest:
    time: float
    prompt: int
    reply: int
    texts: int
    blocks: list[int]  # Names, which are equal where prompts are.


@dataclass(frozen=True)
class HostShare:
    requests: list[MadeUpRequest]
    first: int  # The place of the first request in the span.
    end: int  # That of the first after it.
    seconds: float  # Until the server is idle again.


def share_of(model: ServerModel, trial: Trial, span: Span, host: int, seed: int) -> HostShare:
    """Returns a host's requests in and around a span. Shares with different seeds have no block in common."""
    times, outcome = trial.schedule.times, trial.outcome
    reply_seconds = float(outcome.latencies.mean())
    chosen = (outcome.hosts == host) & (times >= span[0] - WARM_UP * reply_seconds) & (times <= span[1] + reply_seconds)
    own = trial.schedule.only(chosen)
    cached: list[int] = outcome.cached[chosen].tolist()
    prompts = []
    for number, (_, row, copy, _, prompt, _) in enumerate(own):
        prompts.append(own.tree.parts(row, copy, prompt) if own.tree else [(number, 0, prompt)])
    blocks = _name_blocks(prompts, cached, random.Random(seed))

    requests, start = _priming(model, prompts, cached, blocks)
    first = len(requests) + int(np.searchsorted(own.times, span[0]))
    end = len(requests) + int(np.searchsorted(own.times, span[1], "right"))
    offsets = _without_long_pauses(own.times.tolist(), outcome.latencies[chosen].tolist(), reply_seconds)
    for (_, row, _, _, prompt, reply), offset, names in zip(own, offsets, blocks, strict=True):
        requests.append(MadeUpRequest(start + offset, prompt, reply, int(own.traffic.texts[row]), names))
    longest = float(outcome.latencies[outcome.hosts == host].max())
    return HostShare(requests, first, end, requests[-1].time + _ROOM_TO_FINISH * longest)


def _name_blocks(prompts: list[list[Part]], cached: list[int], chance: random.Random) -> list[list[int]]:
    names: dict[tuple[int, int], int] = {}
    named = []
    for parts, cached_tokens in zip(prompts, cached, strict=True):
        tokens = parts[0][2]
        blocks = []
        for block in range(math.ceil(tokens / BLOCK_TOKENS)):
            last_token = min((block + 1) * BLOCK_TOKENS, tokens) - 1
            owner = next(key for key, start, _ in parts if start <= last_token)
            # What the simulated host had dropped gets a new name, or the replay would find it in the cache.
            if last_token >= cached_tokens or (owner, block) not in names:
                names[owner, block] = chance.getrandbits(48)
            blocks.append(names[owner, block])
        named.append(blocks)
    return named


def _priming(
    model: ServerModel, prompts: list[list[Part]], cached: list[int], blocks: list[list[int]]
) -> tuple[list[MadeUpRequest], float]:
    """Returns requests that bring what the host had cached from before the share, and the seconds that they take."""
    cache = PrefixCache(None)
    requests = []
    seconds = 0.0
    for parts, tokens, names in zip(prompts, cached, blocks, strict=True):
        from_the_share = cache.use(parts, 0)
        if from_the_share < tokens:
            requests.append(MadeUpRequest(seconds, tokens, 1, 1, names[: tokens // BLOCK_TOKENS]))
            seconds += _ROOM_TO_FINISH * model.seconds_alone(tokens, from_the_share)
    return requests, seconds


def _without_long_pauses(times: list[float], latencies: list[float], reply_seconds: float) -> list[float]:
    """Returns the times from 0, with each pause of an idle server cut short."""
    skipped = idle_from = times[0]
    offsets = []
    for time, latency in zip(times, latencies, strict=True):
        skipped += max(time - idle_from - max(_LONGEST_IDLE_SECONDS, reply_seconds), 0)
        idle_from = max(idle_from, time + latency)
        offsets.append(time - skipped)
    return offsets
