"""Lengthens a server's context and enlarges its KV cache, from what its workloads need to what clients may send.

Each function takes `base`, the candidate that was sized for the workloads alone. So a long context never decides the
dtype or the split, and never keeps a server from fitting its host. Where its buffers find no other room, they take it
from a default cache: otherwise the context would hang on what a whole number of GiB happens to leave over.
"""

import json
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, floor

from vllm_fleet.sizing.candidate_layout import KV_MARGIN, Candidate
from vllm_fleet.sizing.host import GIB
from vllm_fleet.sizing.kv import KvCache
from vllm_fleet.sizing.memory_headroom import Spare
from vllm_fleet.sizing.model import ModelShape, table
from vllm_fleet.sizing.weights import DTYPE_BYTES
from vllm_fleet.study.settings import Settings
from vllm_fleet.upstream import flags

CONTEXT_STEP = 1024
_LIMIT_IF_NONE_IS_GIVEN = 2048  # What vLLM assumes.
# vLLM runs a whole step as it starts, and a much longer one would take a CPU many minutes.
_LONGEST_SINGLE_STEP = 8192
# vLLM does not start unless one request fits, so these allow for our count of its blocks being short.
_CHECKED_MARGIN = 1.05
_GUESSED_MARGIN = 2
_TRAFFIC_SHARE = 0.25  # Of the spare cache.


@dataclass(frozen=True)
class Choice:
    value: int
    reason: str


def choose_context(base: Candidate, spare: Spare) -> Choice:
    """The longest context that the model and the memory allow."""
    limit = _limit(base)
    if limit.value < base.max_model_len:
        return Choice(base.max_model_len, f"covers the workload's longest request, of {base.demand.max_tokens} tokens")
    if not _obstacle(base, limit.value, spare):
        return limit
    lengths = [*range(CONTEXT_STEP, limit.value, CONTEXT_STEP), limit.value]
    fitting = bisect_left(lengths, True, key=lambda tokens: bool(_obstacle(base, tokens, spare)))
    reason = f"as much of {limit.value} as {_obstacle(base, lengths[fitting], spare)} allows"
    if base.dtype == "float32" and base.settings.kv_cache_gib == "auto":
        reason += " in float32"
    return Choice(max(fitting * CONTEXT_STEP, base.max_model_len), reason)


def choose_cache(base: Candidate, context: int, spare: Spare) -> Choice:
    """The GiB for the workloads and one request of the whole context, and for more such requests if memory is ample."""
    longer = replace(base, max_model_len=context)
    kv = longer.kv
    assert isinstance(kv, KvCache), "an encoder has no cache, and an unknown one is the user's to size"
    workload = f"{base.requests} requests of {base.demand.max_tokens} tokens"
    workload_bytes = kv.bytes_for(base.requests, base.demand.max_tokens, KV_MARGIN)
    wanted = ceil((workload_bytes + _bytes_for_one_request(longer)) / GIB)
    most = min(_cache_share_gib(base, longer, spare), _cache_room_gib(base, longer, spare))
    if wanted > most:
        return Choice(most, f"all that can be spared, for {workload} or one of {context}")
    if base.model.generates:
        full_step = kv.gib_for(base.largest_step[1], context)
        for_traffic = min(full_step, base.kv_gib + int((most - base.kv_gib) * _TRAFFIC_SHARE))
        if for_traffic > wanted:
            return Choice(for_traffic, f"holds {kv.requests_in(for_traffic, context)} requests of {context} tokens")
    return Choice(wanted, f"holds {workload}, plus {KV_MARGIN - 1:.0%}, and one of {context}")


def _limit(base: Candidate) -> Choice:
    """The longest context, however much memory there is."""
    settings = base.settings
    model = _with_overrides(base.model, settings)
    limits = [Choice(_LIMIT_IF_NONE_IS_GIVEN, "vLLM's default, as the model gives no limit")]
    if model.context_limit:
        limits = [Choice(model.context_limit, "the model's limit")]
    if flags.is_switched_on(settings.extra_args, flags.DISABLE_SLIDING_WINDOW) and model.number("sliding_window"):
        limits.append(Choice(model.number("sliding_window"), "the model's limit without its sliding window"))
    if base.reads_in_one_step:
        step = settings.max_num_batched_tokens or _LONGEST_SINGLE_STEP
        if base.has_plain_latent_attention:  # vLLM then sets the step itself.
            step = max(step, _LONGEST_SINGLE_STEP)
        limits.append(Choice(step, "the longest step, as vLLM reads this model's prompts whole"))
    return min(limits, key=lambda limit: limit.value)


def _with_overrides(model: ModelShape, settings: Settings) -> ModelShape:
    """The model with the config that --hf-overrides gives it, as JSON or in dotted flags."""
    config = model.config
    for flag in flags.parse_flags(settings.extra_args):
        name, *path = flag.name.split(".")
        if name != flags.HF_OVERRIDES:
            continue
        overrides: object = flag.value
        with suppress(ValueError, RecursionError):
            overrides = json.loads(flag.value)
        for key in reversed(path):
            overrides = {key: overrides}
        if isinstance(overrides, dict):
            text_config = {**table(config, "text_config"), **table(overrides, "text_config")}
            config = {**config, **overrides, "text_config": text_config}
    return replace(model, config=config)


def _obstacle(base: Candidate, context: int, spare: Spare) -> str | None:
    """The name of what has no room for this context, or None."""
    longer = replace(base, max_model_len=context)
    needed_gib = _bytes_for_one_request(longer) / GIB
    memory = "the memory"
    if base.kv and base.settings.kv_cache_gib != "auto":
        if needed_gib > base.kv_gib:
            return "your KV cache"
        needed_gib = base.kv_gib
        memory = "the memory beside your KV cache"
    if needed_gib > _cache_room_gib(base, longer, spare):
        return memory
    if needed_gib > _cache_share_gib(base, longer, spare):
        return f"a default's share of {memory}"
    return None


def _cache_room_gib(base: Candidate, longer: Candidate, spare: Spare) -> int:
    """The largest cache that fits beside the buffers of the longer context."""
    buffers = longer.fixed_bytes - base.fixed_bytes
    return base.kv_gib + floor((spare.bytes - buffers) / GIB)


def _cache_share_gib(base: Candidate, longer: Candidate, spare: Spare) -> int:
    """The largest cache that leaves other programs their part. Each whole GiB of buffers counts against it."""
    # Beside weights of unknown size, no memory is known to be spare.
    growth = 0 if base.weights_bytes is None else spare.cache_gib
    return base.kv_gib + growth - (longer.fixed_bytes - base.fixed_bytes) // GIB


def _bytes_for_one_request(server: Candidate) -> float:
    """The cache that a request of the whole context is sure to fit in."""
    kv = server.kv
    model = server.model
    tokens = server.max_model_len
    if kv is None:
        return 0
    if not isinstance(kv, KvCache):
        # As if every layer kept a key and a value for every head.
        values = 2 * model.number("num_hidden_layers", "n_layer") * model.hidden_size
        return values * DTYPE_BYTES[server.dtype] * tokens * _GUESSED_MARGIN if values else float("inf")
    # A draft model's layers take their part of the same cache.
    is_checked = model.is_recognised and not server.settings.speculates
    needed = kv.bytes_for(1, tokens, _CHECKED_MARGIN if is_checked else _GUESSED_MARGIN)
    for flag in (flags.DISABLE_HYBRID_CACHE, flags.DISABLE_SLIDING_WINDOW):
        if flags.is_switched_on(server.settings.extra_args, flag):  # Every layer then keeps every token.
            return max(needed, kv.bytes_per_token * tokens * _GUESSED_MARGIN)
    return needed
