"""One way to run a model on a host: a dtype and a split, with its cores, its memory and what is wrong with it."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

from vllm_fleet.sizing.binding import Binding, bind
from vllm_fleet.sizing.host import GIB, Host
from vllm_fleet.sizing.kv import CacheSettings, KvCache, kv_cache
from vllm_fleet.sizing.memory import bytes_beside_kv, room_per_rank, token_table_bytes
from vllm_fleet.sizing.model import ModelShape, UnknownShapeError
from vllm_fleet.sizing.support import uses_fp8_cache
from vllm_fleet.sizing.weights import DTYPE_BYTES, loaded_weights_bytes
from vllm_fleet.study.settings import Settings
from vllm_fleet.upstream.cpu_defaults import BLOCK_TOKENS, STEP_REQUESTS, STEP_TOKENS
from vllm_fleet.upstream.flags import (
    BLOCK_SIZE,
    CHUNKED_PREFILL,
    MAMBA_CACHE_DTYPE,
    MAMBA_STATE_DTYPE,
    flag_value,
    is_switched_on,
)

KV_MARGIN = 1.25
_OFFLINE_FACTOR = 2  # An engine without a server takes twice as many tokens and requests in a step.
_MLA_BLOCK_TOKENS = 16


@dataclass(frozen=True)
class Demand:
    """What a server's workloads ask of it."""

    max_tokens: int  # The longest prompt plus reply, with an allowance for the chat template.
    concurrency: int  # The most requests in flight at a server.
    # Set if only this much of `max_tokens` is sure to be needed, so that a shorter context is no problem.
    proven_tokens: int | None = None
    offline_batch: int = 0  # The most requests that an engine without a server is given at once.


def step_limits(settings: Settings, tp: int, is_offline: bool = False) -> tuple[int, int]:
    """The most tokens and requests in one step."""
    scale = tp * _OFFLINE_FACTOR if is_offline else tp
    return settings.max_num_batched_tokens or STEP_TOKENS * scale, settings.max_num_seqs or STEP_REQUESTS * scale


@dataclass(frozen=True)
class Candidate:
    host: Host
    model: ModelShape
    settings: Settings
    demand: Demand
    max_model_len: int
    dtype: str
    tp: int
    dp: int

    @property
    def largest_step(self) -> tuple[int, int]:
        """The most tokens and requests in one step, under any of the workloads."""
        return step_limits(self.settings, self.tp, is_offline=self.demand.offline_batch > 0)

    @property
    def has_plain_latent_attention(self) -> bool:
        """Whether it has MLA without the kernels for AMX."""
        return bool(self.model.latent_size) and not self.host.has_amx

    @property
    def reads_in_one_step(self) -> bool:
        """Whether vLLM takes a prompt whole, so that a step must be as long as the context."""
        is_chunked = is_switched_on(self.settings.extra_args, CHUNKED_PREFILL, default=True)
        return self.model.is_encoder or self.has_plain_latent_attention or not is_chunked

    @property
    def batched_tokens(self) -> int:
        tokens = self.largest_step[0]
        return max(tokens, self.max_model_len) if self.reads_in_one_step else tokens

    @property
    def requests(self) -> int:
        """The requests that one copy of the model runs at once. Those that queue hold no cache."""
        online = min(ceil(self.demand.concurrency / self.dp), step_limits(self.settings, self.tp)[1])
        return max(online, min(self.demand.offline_batch, self.largest_step[1]))

    @cached_property
    def kv(self) -> KvCache | UnknownShapeError | None:
        """One rank's KV cache, or why it is unknown. None for an encoder, which has no cache."""
        if self.model.is_encoder:
            return None
        block = flag_value(self.settings.extra_args, BLOCK_SIZE)
        block_tokens = int(block) if block.isdecimal() and int(block) else BLOCK_TOKENS
        cache = CacheSettings(
            tp=self.tp,
            block_tokens=_MLA_BLOCK_TOKENS if self.has_plain_latent_attention else block_tokens,
            batched_tokens=self.batched_tokens,
            value_bytes=1 if uses_fp8_cache(self.model, self.settings) else DTYPE_BYTES[self.dtype],
            compute_bytes=DTYPE_BYTES[self.dtype],
            state_bytes=DTYPE_BYTES["float32" if self._has_float32_state else self.dtype],
            # With prefix caching, a request also holds the state at the start of its block.
            states_per_request=(2 if self.settings.in_effect().prefix_caching else 1) + self.settings.draft_tokens,
        )
        try:
            return kv_cache(self.model, cache)
        except UnknownShapeError as unknown:
            return unknown

    @property
    def _has_float32_state(self) -> bool:
        """Whether vLLM widens a recurrent state, as it does when asked to and for its AVX-512 BF16 kernels."""
        asked = [flag_value(self.settings.extra_args, flag) for flag in (MAMBA_CACHE_DTYPE, MAMBA_STATE_DTYPE)]
        asked += [self.model.text.get(key, "") for key in ("mamba_ssm_dtype", "mamba_ssm_cache_dtype")]
        return "float32" in asked or "avx512_bf16" in self.host.features

    @cached_property
    def weights_bytes(self) -> int | None:
        """The size of one rank's weights in memory, if that is known."""
        try:
            return ceil(loaded_weights_bytes(self.model, self.dtype) / self.tp)
        except UnknownShapeError:
            return None

    @cached_property
    def fixed_bytes(self) -> int:
        """One rank's peak memory without its KV cache."""
        return token_table_bytes(self.largest_step[1], self.max_model_len) + bytes_beside_kv(
            self.model,
            self.weights_bytes or 0,
            dtype=self.dtype,
            tp=self.tp,
            dp=self.dp,
            batched_tokens=self.batched_tokens,
            sequences=self.requests,
        )

    @property
    def least_kv_gib(self) -> int:
        """The smallest cache that vLLM starts with, which holds one request of max_model_len."""
        if self.kv is None:
            return 0
        return self.kv.gib_for(1, self.max_model_len) if isinstance(self.kv, KvCache) else 1

    @property
    def wanted_kv_gib(self) -> int:
        if self.kv and self.settings.kv_cache_gib != "auto":
            return self.settings.kv_cache_gib
        if not isinstance(self.kv, KvCache):
            return self.least_kv_gib
        return max(self.kv.gib_for(self.requests, self.demand.max_tokens, KV_MARGIN), self.least_kv_gib)

    @cached_property
    def binding(self) -> Binding:
        return bind(self.host, self.settings, self.tp * self.dp, self.fixed_bytes + self.wanted_kv_gib * GIB)

    @cached_property
    def room(self) -> tuple[int, str]:
        return room_per_rank(self.host, self.binding.nodes)

    @property
    def most_kv_gib(self) -> int:
        return (self.room[0] - self.fixed_bytes) // GIB

    @property
    def kv_gib(self) -> int:
        if self.kv and self.settings.kv_cache_gib != "auto":
            return self.settings.kv_cache_gib
        return max(min(self.wanted_kv_gib, self.most_kv_gib), self.least_kv_gib)

    @property
    def requests_held(self) -> int:
        if not isinstance(self.kv, KvCache):
            return self.requests
        return min(self.kv.requests_in(self.kv_gib, self.demand.max_tokens), self.requests)

    @property
    def problems(self) -> list[str]:
        return self.binding.problems + self._memory_problems()

    def _memory_problems(self) -> list[str]:
        room, limit = self.room
        least = self.least_kv_gib
        most = self.most_kv_gib
        if most < least:
            weights = (self.weights_bytes or 0) / GIB
            return [
                f"Too little memory: as {self.tp * self.dp} rank(s) in {self.dtype}, each needs "
                f"{self.fixed_bytes / GIB + least:.1f} GiB (weights {weights:.1f}, KV cache for one request of "
                f"{self.max_model_len} tokens {least}, working memory {self.fixed_bytes / GIB - weights:.1f}), and "
                f"{limit} leaves it {room / GIB:.1f} GiB. {self._memory_remedy()}"
            ]
        if self.kv_gib > most:
            return [
                f"fleet_kv_cache_gib {self.kv_gib} does not fit in memory: {limit} leaves a rank {room / GIB:.1f} GiB, "
                f"and the weights and working memory take {self.fixed_bytes / GIB:.1f} GiB. "
                f"Set it to {most} or less, or to auto."
            ]
        if self.kv_gib < least:
            return [
                f"fleet_kv_cache_gib {self.kv_gib} cannot hold one request of {self.max_model_len} tokens, so vLLM "
                f"would not start. Set it to {least} or more, or to auto; or lower fleet_max_model_len."
            ]
        return []

    def _memory_remedy(self) -> str:
        if self.most_kv_gib >= 1:
            return "Lower fleet_max_model_len or the workload's lengths, or use a host with more memory."
        pinned = ("dtype", "tensor_parallel_size", "data_parallel_size", "omp_threads_bind")
        names = [f"fleet_{name}" for name in pinned if getattr(self.settings, name) != "auto"]
        remedy = "Use a host with more memory for each NUMA node, or a smaller or quantized checkpoint"
        return f"{remedy}; or try auto for {' and '.join(names)}." if names else f"{remedy}."
