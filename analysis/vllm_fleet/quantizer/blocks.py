"""Which weights may be quantized, by their names. Any other, such as a router, an embedding or the head, never is.

A block is a set of matrices that vLLM joins, so they are quantized together or not at all.
"""

from __future__ import annotations

import re

_PARTS = {
    "q_proj": "qkv_proj",
    "k_proj": "qkv_proj",
    "v_proj": "qkv_proj",
    "qkv_proj": "qkv_proj",
    "o_proj": "o_proj",
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
    "gate_up_proj": "gate_up_proj",
    "down_proj": "down_proj",
}
_DENSE = re.compile(r"(model\.layers\.\d+\.(?:self_attn|mlp|mlp\.shared_experts?))\.(\w+)")
_EXPERT = re.compile(r"(model\.layers\.\d+)\.\w+\.experts\.\d+\.(gate_proj|up_proj|down_proj|w1|w2|w3)")

# For each kind of block, the module whose outputs it reads in most architectures.
_SOURCES = {
    "self_attn.qkv_proj": "input_layernorm",
    "mlp.gate_up_proj": "post_attention_layernorm",
    "mlp.down_proj": "mlp.up_proj",
}


def block_of(module: str) -> str | None:
    if expert := _EXPERT.fullmatch(module):
        return f"{expert[1]}.experts"
    dense = _DENSE.fullmatch(module)
    if dense and dense[2] in _PARTS:
        return f"{dense[1]}.{_PARTS[dense[2]]}"
    return None


def layer_of(name: str) -> str | None:
    found = re.match(r"model\.layers\.\d+(?=\.)", name)
    return found[0] if found else None


def kind_of(block: str) -> str:
    """The block's name within its layer."""
    return block.removeprefix(f"{layer_of(block)}.")


def likely_source(block: str) -> str | None:
    """The module that could take over a scale from the block's inputs. Calibration tests whether it can."""
    source = _SOURCES.get(kind_of(block))
    return f"{layer_of(block)}.{source}" if source else None
