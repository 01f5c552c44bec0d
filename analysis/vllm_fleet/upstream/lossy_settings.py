"""The settings with which vLLM computes something coarser than its checkpoint."""

from __future__ import annotations

from collections.abc import Sequence

from vllm_fleet.upstream import flags

_LOSSLESS_VALUES = {
    flags.QUANTIZATION: ("None",),
    flags.QUANTIZATION_CONFIG: (),
    flags.KV_CACHE_DTYPE: ("auto", "bfloat16"),
    flags.MAMBA_CACHE_DTYPE: ("auto", "float32"),
    flags.MAMBA_STATE_DTYPE: ("auto", "float32"),
    flags.HF_OVERRIDES: (),
}


def lossy_settings(dtype: str | None, extra_args: Sequence[str]) -> tuple[str, ...]:
    """Returns each as it would be written. float16 counts, as most models were trained for a wider range."""
    found = ["--dtype float16"] if dtype == "float16" else []
    for flag in flags.parse_flags(extra_args):
        if flag.name in _LOSSLESS_VALUES and flag.value not in _LOSSLESS_VALUES[flag.name]:
            found.append(f"{flag.name} {flag.value}")
    return tuple(sorted(found))
