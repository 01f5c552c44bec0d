"""Quantizes a tiny model of each architecture, in the quantizer's venv. Its argument is a folder with a tokenizer."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from vllm_fleet.common.errors import FleetError
from vllm_fleet.quantizer.blocks import kind_of
from vllm_fleet.quantizer.calibrate import calibrate
from vllm_fleet.quantizer.write_checkpoint import write_checkpoint

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 16}
SIZES |= {"num_key_value_heads": 2, "vocab_size": 49152, "pad_token_id": 0, "initializer_range": 0.1}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
# Each with its own keys, and the sources through which it may be smoothed.
ARCHITECTURES = {
    "qwen2": ({}, {"input_layernorm", "post_attention_layernorm", "mlp.up_proj"}),
    "phi3": ({}, {"input_layernorm", "post_attention_layernorm"}),
    "gemma3_text": ({}, {"mlp.up_proj"}),
    "cohere": ({}, {"mlp.up_proj"}),
    "stablelm": ({}, {"input_layernorm", "post_attention_layernorm", "mlp.up_proj"}),
    "mixtral": (EXPERTS, {"input_layernorm"}),
    "qwen3_moe": (EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32}, {"input_layernorm"}),
}
TEXT = "The quick brown fox jumps over the lazy dog, and then runs home to count to 1234567890. " * 4
# No text, half of an emoji, and a template whose error quotes the request.
UNUSABLE = [{"prompt": ""}, {"prompt": "cut \ud83d"}, {"messages": [{"role": "user", "content": "{private}"}]}]
UNUSABLE[-1]["chat_template_kwargs"] = {"chat_template": "{{ messages[0].content.format() }}"}


def write_source(name, folder):
    """A few channels are far larger than the others, as in a trained model."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **SIZES, **ARCHITECTURES[name][0]))
    for key, weight in model.named_parameters():
        if key.endswith(("layernorm.weight", "up_proj.weight")) and "experts" not in key:
            weight.data[:2] *= 16
        elif key.endswith("down_proj.weight"):
            weight.data[:, :2] /= 16
    model.to(torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(folder)


def widened(source, checkpoint, folder):
    """The checkpoint's weights in floating point, under the source's config."""
    tensors = {}
    for path in checkpoint.glob("*.safetensors"):
        tensors |= load_file(path)
    for name in [name for name in tensors if name.endswith("_scale")]:
        tensors[name.removesuffix("_scale")] = tensors[name.removesuffix("_scale")] * tensors.pop(name)
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text((source / "config.json").read_text())
    return folder


def predictions(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.arange(100, 164)[None]).logits[0].log_softmax(dim=-1)


def check(name, work):
    source = work / "source"
    write_source(name, source)
    order = {"scheme": "w8a8", "path": str(work / "made"), "source": str(source), "passages": [TEXT] * 2}
    order |= {"weight_files": ["model.safetensors"], "other_files": ["config.json"]}
    (work / "made").mkdir()
    calibration = calibrate(order, UNUSABLE, lambda _: None)
    assert calibration["recipe"]["own_tokens"] == 0
    sources = {kind_of(each["source"]) for each in calibration["smoothings"]}
    assert sources and sources <= ARCHITECTURES[name][1], (name, sources)
    write_checkpoint(order, calibration, lambda _: None)
    old, new = predictions(source), predictions(widened(source, work / "made", work / "wide"))
    kl = float((old.exp() * (old - new)).sum(dim=1).mean())
    assert 0 < kl < 0.03, (name, kl)
    print(name, sorted(sources), f"KL {kl:.4f}")
    return {"order": order, "conversations": [], "calibration": calibration}


def hash_made_with(kernels, job):
    folder = Path(job["order"]["path"])
    for path in folder.glob("*.safetensors"):
        path.unlink()
    code = "from vllm_fleet.quantizer.main import quantize_from_standard_input as run; run()"
    env = os.environ | {"ATEN_CPU_CAPABILITY": kernels}
    subprocess.run(
        [sys.executable, "-c", code], input=json.dumps(job).encode(), env=env, check=True, capture_output=True
    )
    return json.loads((folder / ".fleet-model.json").read_text())["sha256"]


def check_leftover_file(job):
    """A model that is saved in shards over an earlier one keeps that one's single file beside them."""
    source = Path(job["order"]["source"])
    stale = {name: tensor * torch.nan for name, tensor in load_file(source / "model.safetensors").items()}
    AutoModelForCausalLM.from_pretrained(source).save_pretrained(source, max_shard_size="5MB")
    save_file(stale, source / "model.safetensors", {"format": "pt"})
    assert calibrate(job["order"], [], lambda _: None)["smoothings"] == job["calibration"]["smoothings"]
    (source / "model.safetensors.index.json").unlink()
    try:
        calibrate(job["order"], [], lambda _: None)
    except FleetError as error:
        assert "its weights are damaged" in str(error)
    else:
        raise AssertionError("It calibrated weights that are not numbers.")


with tempfile.TemporaryDirectory() as top, torch.no_grad():
    jobs = [check(name, Path(top, name)) for name in ARCHITECTURES]
    first = json.loads(Path(jobs[0]["order"]["path"], ".fleet-model.json").read_text())["sha256"]
    assert hash_made_with("default", jobs[0]) == first
    check_leftover_file(jobs[0])
print("All hold.")
