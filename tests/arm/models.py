"""Tiny Qwen3 mixture-of-experts checkpoints with random weights. They write nonsense, through the real kernels."""

import json
import struct

import numpy as np

from tests.standin.files import write_model

# The Arm expert kernel takes only sizes that are multiples of 32.
HIDDEN, EXPERT, EXPERTS, HEAD, LAYERS = 128, 64, 4, 64, 2
_SPECIAL_TOKENS = 2
_INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
_W8A8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {**_INT8, "strategy": "channel", "dynamic": False},
            "input_activations": {**_INT8, "strategy": "token", "dynamic": True},
        }
    },
}


def write_moe(folder):
    vocab_size = _write_config(folder)
    rng = np.random.default_rng(0)
    weights = {
        name: np.ones(shape) if "norm" in name else rng.normal(0, 0.05, shape) for name, shape in _shapes(vocab_size)
    }
    # A reply of special tokens would be empty, and the server would never count as ready.
    weights["lm_head.weight"][:_SPECIAL_TOKENS] = 0
    _save_bfloat16(weights, folder / "model.safetensors")


def write_w8a8_config(folder):
    """Enough for preflight; the weights do not match it."""
    _write_config(folder, quantization_config=_W8A8)


def _write_config(folder, **extra):
    config = json.loads((write_model(folder) / "config.json").read_text()) | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "hidden_size": HIDDEN,
        "moe_intermediate_size": EXPERT,
        "num_experts": EXPERTS,
        "num_experts_per_tok": 2,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": HEAD,
        "tie_word_embeddings": False,
        "eos_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config | extra))
    return config["vocab_size"]


def _shapes(vocab_size):
    yield "model.embed_tokens.weight", (vocab_size, HIDDEN)
    yield "model.norm.weight", (HIDDEN,)
    yield "lm_head.weight", (vocab_size, HIDDEN)
    layer = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        "self_attn.q_proj": (2 * HEAD, HIDDEN),
        "self_attn.k_proj": (HEAD, HIDDEN),
        "self_attn.v_proj": (HEAD, HIDDEN),
        "self_attn.o_proj": (HIDDEN, 2 * HEAD),
        "self_attn.q_norm": (HEAD,),
        "self_attn.k_norm": (HEAD,),
        "mlp.gate": (EXPERTS, HIDDEN),
    }
    for expert in range(EXPERTS):
        layer[f"mlp.experts.{expert}.gate_proj"] = layer[f"mlp.experts.{expert}.up_proj"] = (EXPERT, HIDDEN)
        layer[f"mlp.experts.{expert}.down_proj"] = (HIDDEN, EXPERT)
    for number in range(LAYERS):
        yield from ((f"model.layers.{number}.{name}.weight", shape) for name, shape in layer.items())


def _save_bfloat16(weights, path):
    """NumPy has no bfloat16, so the safetensors library cannot write it without torch."""
    index, data = {}, b""
    for name, values in weights.items():
        upper_halves = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        index[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data + upper_halves)]}
        data += upper_halves
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
