"""The KV cache of one rank, counted in blocks as vLLM counts it."""

from collections import Counter
from dataclasses import dataclass
from math import ceil

from vllm_fleet.sizing.host import GIB
from vllm_fleet.sizing.model import ModelShape, UnknownShapeError


@dataclass(frozen=True)
class _LayerGroup:
    """Layers that cache alike."""

    groups: int
    block_tokens: int
    window: int | None


@dataclass(frozen=True)
class KvCache:
    bytes_per_token: int
    """Over all layers, for a token that is still inside every sliding window."""
    block_bytes: int
    kinds: tuple[_LayerGroup, ...]
    batched_tokens: int

    def blocks_for(self, tokens: int) -> int:
        """The most blocks that one request of this length holds at a time."""
        blocks = 0
        for kind in self.kinds:
            if kind.window is None:
                blocks += kind.groups * ceil(tokens / kind.block_tokens)
            else:
                # A window need not start on a block's edge, hence one more.
                held = min(kind.window - 1 + self.batched_tokens, tokens)
                blocks += kind.groups * (ceil(held / kind.block_tokens) + 1)
        return blocks

    def gib_for(self, requests: int, tokens: int, margin: float = 1) -> int:
        # vLLM holds one block back, so an exact fit fails.
        return ceil((requests * self.blocks_for(tokens) * margin + 1) * self.block_bytes / GIB)

    def requests_in(self, gib: int, tokens: int) -> int:
        return max(gib * GIB // self.block_bytes - 1, 0) // self.blocks_for(tokens)

    def capacity_tokens(self, gib: int, max_model_len: int) -> int:
        """The figure in vLLM's line `CPU KV cache size: N tokens`."""
        return int(gib * GIB // self.block_bytes / self.blocks_for(max_model_len) * max_model_len)


def kv_cache(model: ModelShape, *, tp: int, value_bytes: int, block_tokens: int, batched_tokens: int) -> KvCache:
    layers = model.layers()
    # The last layers of some Gemma models read an earlier layer's cache.
    layers = layers[: max(len(layers) - model.number("num_kv_shared_layers"), 0)]
    if not layers:
        raise UnknownShapeError("none of its layers has a KV cache")
    # An MLA latent is not split: every rank holds all of it. KV heads are split until each rank has one.
    counts = Counter(
        ((model.latent_size or max(1, layer.kv_heads // tp) * 2 * layer.head_size) * value_bytes, layer.window)
        for layer in layers
    )
    # vLLM deals the layers into groups of one size, and gives every layer the same page size.
    fewest = min(counts.values())
    most = max(counts.values())
    group_size = most if most < fewest * 1.5 else fewest
    widest = max(width for width, _ in counts)
    if len({window for _, window in counts}) == 1:
        kinds = [_LayerGroup(1, block_tokens, layers[0].window)]
        block_bytes = block_tokens * sum(width * count for (width, _), count in counts.items())
    else:
        kinds = [
            _LayerGroup(ceil(count / group_size), block_tokens * (1 if widest % width else widest // width), window)
            for (width, window), count in counts.items()
        ]
        block_bytes = block_tokens * widest * group_size
    return KvCache(
        bytes_per_token=sum(width * count for (width, _), count in counts.items()),
        block_bytes=block_bytes,
        kinds=tuple(kinds),
        batched_tokens=batched_tokens,
    )
