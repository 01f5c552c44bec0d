"""Applies a calibration to a model's files, one layer at a time, and has llm-compressor quantize each.

Scaling by powers of two and rounding to nearest give the same bytes on every CPU.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import torch
from llmcompressor.entrypoints.model_free.converter import ModelFreePtqConverter, split_fused_moe_experts
from llmcompressor.entrypoints.model_free.validate import validate_config
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import read_note, write_atomically, write_json
from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.hashing import file_sha256
from vllm_fleet.common.hostpaths import calibration_file, model_marker
from vllm_fleet.contract.checkpoints import W8A8_CONFIG, Calibration, CheckpointOrder, Smoothing, StoredCheckpoint
from vllm_fleet.hub.model_files import SAFETENSORS_INDEX
from vllm_fleet.quantizer.blocks import block_of, layer_of

# Granite stacks its experts under names that llm-compressor does not split.
_STACKED_EXPERTS = {
    "block_sparse_moe.input_linear.weight": "block_sparse_moe.experts.gate_up_proj",
    "block_sparse_moe.output_linear.weight": "block_sparse_moe.experts.down_proj",
}


def write_checkpoint(order: CheckpointOrder, calibration: Calibration, say: Callable[[str], None]) -> None:
    folder = Path(order["path"])
    for stale in (model_marker(folder), *folder.glob(".model-*")):  # The latter were cut off while being written.
        stale.unlink(missing_ok=True)
    if read_note(calibration_file(folder), None) != calibration:  # Then an earlier try's layers are of no use.
        for stale in folder.glob("*.safetensors"):
            stale.unlink()
        write_json(calibration_file(folder), calibration)
    homes = _files_by_tensor([Path(order["source"], name) for name in order["weight_files"]])
    layers = list(group_by(sorted(homes), layer_of).values())
    shards = []
    for number, names in enumerate(layers, 1):
        shards.append(folder / f"model-{number:05d}-of-{len(layers):05d}.safetensors")
        if not shards[-1].exists():
            say(f"part {number} of {len(layers)}")
            tensors = _quantized({name: _read(homes[name], name) for name in names}, order, calibration)
            write_atomically(shards[-1], save(tensors, {"format": "pt"}), 0o644)

    for name in order["other_files"]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(Path(order["source"], name), folder / name)
    weights_bytes = sum(shard.stat().st_size for shard in shards)
    weight_map = {name: file.name for name, file in _files_by_tensor(shards).items()}
    index = {"metadata": {"total_size": weights_bytes}, "weight_map": weight_map}
    (folder / SAFETENSORS_INDEX).write_text(json.dumps(index, sort_keys=True))
    _require_all_quantized(weight_map, calibration)
    quantization = {**W8A8_CONFIG, "ignore": _left_in_16_bits(shards)}
    config = {**json.loads((folder / "config.json").read_bytes()), "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config, indent=2))

    files = sorted([*order["other_files"], SAFETENSORS_INDEX, *(shard.name for shard in shards)])
    listing = "".join(f"{file_sha256(folder / name)}  {name}\n" for name in files)
    marker: StoredCheckpoint = {
        "recipe": calibration["recipe"],
        "sha256": hashlib.sha256(listing.encode()).hexdigest(),
        "quantization_config": quantization,
        "weights_bytes": weights_bytes,
    }
    write_json(model_marker(folder), marker)


def _files_by_tensor(files: list[Path]) -> dict[str, Path]:
    homes: dict[str, Path] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            homes.update(dict.fromkeys(file.keys(), path))
    return homes


def _read(path: Path, name: str) -> Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)


def _quantized(tensors: dict[str, Tensor], order: CheckpointOrder, calibration: Calibration) -> dict[str, Tensor]:
    for old, new in _STACKED_EXPERTS.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    tensors = split_fused_moe_experts(tensors)
    for smoothing in calibration["smoothings"]:
        if f"{smoothing['source']}.weight" in tensors:
            _smooth(tensors, smoothing)
    converter = ModelFreePtqConverter(validate_config(None, order["scheme"].upper(), []))
    done = {}
    for name, tensor in tensors.items():
        if name.endswith(".weight") and block_of(name.removesuffix(".weight")) in calibration["blocks"]:
            done.update(converter.process({name: tensor.float()}))  # In 16 bits, the division itself would round.
        else:
            done[name] = tensor.clone()  # Experts that were split share their storage, which safetensors refuses.
    return done


def _smooth(tensors: dict[str, Tensor], smoothing: Smoothing) -> None:
    exponents = memoryview(base64.b64decode(smoothing["exponents"])).cast("b")
    scale = torch.tensor([2.0**exponent for exponent in exponents])
    for name in (f"{smoothing['source']}.weight", f"{smoothing['source']}.bias"):
        if name in tensors:
            by_row = scale if tensors[name].ndim == 1 else scale[:, None]
            tensors[name] = (tensors[name] / by_row).to(tensors[name].dtype)
    for reader in smoothing["readers"]:
        if f"{reader}.weight" not in tensors:
            raise FleetError(f"Its files have no {reader}, so we cannot quantize it. Remove `quantize`.")
        tensors[f"{reader}.weight"] = tensors[f"{reader}.weight"] * scale


def _require_all_quantized(weight_map: dict[str, str], calibration: Calibration) -> None:
    """transformers renames some models' weights as it loads them. Those would stay in 16 bits, unsaid."""
    found = {block_of(name.removesuffix(".weight_scale")) for name in weight_map}
    for block in calibration["blocks"]:
        if block not in found:
            raise FleetError(f"Its files have no {block} in a form that we know. Remove `quantize`.")


def _left_in_16_bits(shards: list[Path]) -> list[str]:
    """The modules that vLLM must not take for quantized. The head is among them even if it is the embedding."""
    names = ["lm_head"]
    for path in shards:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 - It is no dict.
                tensor = file.get_slice(name)
                module = name.removesuffix(".weight")
                if layer_of(name) and module != name and len(tensor.get_shape()) == 2 and tensor.get_dtype() != "I8":
                    # vLLM has its own names for an expert's matrices, and sizing goes by the source's.
                    layer, is_expert, _ = module.partition(".experts.")
                    names.append(
                        rf"re:{re.escape(layer)}\.(experts|input_linear|output_linear)" if is_expert else module
                    )
    return list(dict.fromkeys(names))
