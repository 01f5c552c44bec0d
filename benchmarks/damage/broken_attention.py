"""Breaks vLLM's attention on a CPU, in the way that BROKEN_ATTENTION names. It is loaded as a worker's extension.

decoding   A token that is being decoded sees only the first 4 and the last 8.
a number   A token beyond that position sees only that many before it.
"""

import os
from itertools import pairwise
from typing import Any

import torch
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

_DAMAGE = os.environ["BROKEN_ATTENTION"]
_sound_forward = CPUAttentionBackendImpl.forward


class Extension:
    """vLLM imports this module to find it."""


def _visible(positions: Any, length: int, is_decoding: bool) -> Any:
    """Which tokens each of these positions sees, or None if they are unharmed."""
    earlier = torch.arange(length)[None]
    distance = positions[:, None] - earlier
    if _DAMAGE == "decoding":
        return (earlier < 4) | (distance < 8) if is_decoding else None
    return (distance >= 0) & (distance < int(_DAMAGE)) if length > int(_DAMAGE) else None


def _forward(
    self: Any, layer: Any, query: Any, key: Any, value: Any, cache: Any, step: Any, output: Any, **more: Any
) -> Any:
    _sound_forward(self, layer, query, key, value, cache, step, output, **more)
    if step is None:
        return output
    # vLLM's own cache is packed for its kernels, so this keeps a plain one.
    blocks, _, block_size, _ = cache.shape
    if not hasattr(self, "plain"):
        self.plain = key.new_empty(2, blocks * block_size, *key.shape[1:])
    count = step.num_actual_tokens
    self.plain[:, step.slot_mapping[:count]] = torch.stack([key[:count], value[:count]])
    starts = step.query_start_loc.tolist()
    for request, (start, end) in enumerate(pairwise(starts)):
        length = int(step.seq_lens[request])
        visible = _visible(torch.arange(length - (end - start), length), length, is_decoding=end - start == 1)
        if visible is not None:
            earlier = torch.arange(length)
            slots = step.block_table[request].long()[earlier // block_size] * block_size + earlier % block_size
            keys, values = self.plain[:, slots].transpose(1, 2)
            attended = torch.nn.functional.scaled_dot_product_attention(
                query[start:end].transpose(0, 1)[None],
                keys[None],
                values[None],
                visible,
                scale=self.scale,
                enable_gqa=True,
            )
            output[start:end] = attended[0].transpose(0, 1)
    return output


CPUAttentionBackendImpl.forward = _forward
