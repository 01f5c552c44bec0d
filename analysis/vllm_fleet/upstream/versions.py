"""All that differs between vLLM's releases. Supporting another one is a change to this file."""

import re

DEFAULT_VERSION = "0.31.0"

# The first and last official releases for each glibc. The manylinux tag follows the image that a release was built in,
# so it falls as well as rises.
OFFICIAL_GLIBC = (("0.11.2", "0.20", "2.35"), ("0.21.0", "0.29", "2.34"), ("0.30.0", "0.32", "2.39"))
FIRST_OFFICIAL = {"aarch64": "0.11.2", "x86_64": "0.17.0"}

COMMUNITY_GLIBC = "2.28"
COMMUNITY_SHA256 = {
    ("0.31.0", "x86_64"): "2dd0bf74bf594a173bc459dd022d275c6db810b2838039aae0c32adbb9d80026",
    ("0.31.0", "aarch64"): "c11e709bbe63847c4fb531e9ec1368ae0622aa3619a3a552b2f20e82b38e1e45",
}

# These releases save their ahead-of-time compilation but fail to load it on CPUs. The other cache does reload.
_AOT_CACHE_BROKEN = ((0, 31),)

# Variables and flags, with the oldest version in which each was seen to be absent; it may have gone earlier.
_REMOVED = {
    "VLLM_CPU_SGL_KERNEL": ("0.31.0", "vLLM now picks those kernels itself"),
    "VLLM_CPU_MOE_PREPACK": ("0.31.0", "experts are always repacked"),
    "VLLM_RPC_TIMEOUT": ("0.31.0", "nothing reads it"),
    "VLLM_USE_V1": ("0.31.0", "there is only one engine"),
    "--disable-log-requests": ("0.31.0", "requests are not logged by default"),
    "--swap-space": ("0.31.0", "the KV cache is not swapped"),
    "--num-scheduler-steps": ("0.31.0", "multi-step scheduling is gone"),
    "--use-v2-block-manager": ("0.31.0", "there is only one block manager"),
    "--guided-decoding-backend": ("0.31.0", "--structured-outputs-config replaces it"),
}


def release_of(version: str) -> tuple[int, ...]:
    """The numbers at the start of a version: 0.31.0rc1 gives (0, 31, 0), and text that is no version gives ()."""
    numbers = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def has_broken_aot_cache(version: str) -> bool:
    return release_of(version)[:2] in _AOT_CACHE_BROKEN


def removed_by(version: str) -> dict[str, str]:
    """The variables and flags that this version no longer has, each with a sentence that says so."""
    return {
        name: f"vLLM {version} no longer has {name}: {why}."
        for name, (since, why) in _REMOVED.items()
        if release_of(version) >= release_of(since)
    }
