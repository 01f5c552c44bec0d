"""Copies of a model whose weights are rounded to fewer bits, as a plain quantizer would round them."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

GROUP = 32
MATRICES = re.compile(r"\.layers?\.\d+\..*(_proj|dense|query|key|value)\.weight")  # As Llama and BERT name them.


def write_rounded_copy(model_id: str, folder: Path, bits: int) -> str:
    """Each group of weights has a scale of its own, as in llama.cpp's Q4_0, Q5_0 and Q8_0."""
    snapshot_download(model_id, local_dir=folder, allow_patterns=["*.json", "model.safetensors"])
    content = np.memmap(folder / "model.safetensors", mode="r+")
    body = 8 + int(content[:8].view("<u8")[0])
    for name, tensor in json.loads(content[8:body].tobytes()).items():
        if not MATRICES.search(name):
            continue
        stored = content[body + tensor["data_offsets"][0] : body + tensor["data_offsets"][1]]
        if tensor["dtype"] == "BF16":  # The upper half of a float32.
            halves = stored.view("<u2")
            weights = rounded((halves.astype("<u4") << 16).view("<f4"), bits)
            halves[:] = (weights.view("<u4") + 0x8000) >> 16
        else:
            stored.view("<f4")[:] = rounded(stored.view("<f4"), bits)
    content.flush()
    return str(folder)


def rounded(weights: Any, bits: int) -> Any:
    groups = weights.reshape(-1, GROUP)
    step = np.maximum(np.abs(groups).max(axis=1, keepdims=True), 1e-20) / (2 ** (bits - 1) - 1)
    return (np.round(groups / step) * step).astype("<f4").ravel()
