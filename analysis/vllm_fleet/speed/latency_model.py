"""How long vLLM takes for a step, a prompt or a run.

docs/internals/sizing-and-serving.md has the method and its errors.
"""

from collections.abc import Collection
from math import ceil

from vllm_fleet.contract.speed_estimates import CopyHardware, Engine, KernelsFit, TokenCost
from vllm_fleet.speed.ranges import Span
from vllm_fleet.speed.token_work import prompt_flops, step_bytes, step_flops

# benchmarks/speed_estimates.py fits all of these figures.
KERNELS: dict[str, KernelsFit] = {
    "x86": {"memory_share": 1, "core_gb_s": 51, "layer_ms": 0.34},
    "arm": {"memory_share": 0.76, "core_gb_s": 57, "layer_ms": 0.63},
    "emulated": {"memory_share": 1, "core_gb_s": 23, "layer_ms": 0.62},  # 16 bits on x86 with no BF16 instructions.
}
CORE_GFLOP_S = {"amx": 665, "avx512_bf16": 231, "arm_bf16": 104, "avx512": 26, "avx2": 12}
NODE_GB_S = (21, 0.62)  # Of a NUMA node of one core, and the power of its cores by which that grows.
LARGE_MODEL_RANGE = Span(0.5, 1.125)  # The truth over the estimate.
SMALL_MODEL_RANGE = Span(0.53, 1.85)

LARGE_MODEL_FLOPS = 3e9  # A token of a dense model of 2B takes 4e9.
# For each value that passes from layer to layer, however many cores there are. Read off the same results' prompts.
_ACTIVATION_NS = 2.0
# The public results have no float32. These are a little below what two cores reach in torch, and for Arm half a peak.
_FLOAT32_CORE_GFLOP_S = {"avx512": 70, "avx2": 60, "arm": 25}
_REQUEST_MS = 0.2  # Scheduling, sampling and streaming, for each request in a step. A guess.


def step_seconds(copy: CopyHardware, token: TokenCost, batch: float, context: float) -> float:
    """The time of one decoding step: reading weights and cache, arithmetic, and fitted overheads."""
    kernels = copy["kernels"]
    gigabytes = step_bytes(token, batch, context) / 1e9
    waiting = gigabytes / (copy["read_gb_s"] * kernels["memory_share"])
    working = gigabytes / (copy["cores"] * kernels["core_gb_s"])
    fixed = token["layers"] * kernels["layer_ms"] / 1000
    others = batch - 1  # The fit holds the first request's arithmetic.
    arithmetic = _arithmetic(copy, token, others, step_flops(token, others, context))
    return waiting + working + fixed + arithmetic + others * _REQUEST_MS / 1000


def prompt_seconds(copy: CopyHardware, token: TokenCost, length: float) -> float:
    return _arithmetic(copy, token, length, prompt_flops(token, length, length))


def run_seconds(engine: Engine, texts: float, in_flight: float, prompt: float, reply: float) -> float:
    """The time for this many texts, `in_flight` at a time. With no reply, a batch still takes one step."""
    copy = engine["copy"]
    token = engine["token"]
    busy = min(engine["copies"], in_flight)
    batch = min(ceil(in_flight / busy), engine["most_batch"])
    steps = ceil(texts / busy / batch) * max(reply, 1)
    decoding = steps * step_seconds(copy, token, batch if reply else 1, prompt + reply / 2)
    return texts / busy * prompt_seconds(copy, token, prompt) + decoding


def range_around(likely: float, least: float, error: Span) -> Span:
    """The range of an estimate, shifted up if it would begin below `least`, which is all that the memory allows."""
    return error * max(likely, least / error.low)


def copy_on(
    architecture: str, features: Collection[str], is_16_bit: bool, cores: float, read_gb_s: float
) -> CopyHardware:
    kernels, core_gflop_s = _kernels_of(architecture, features, is_16_bit)
    return {"cores": cores, "read_gb_s": read_gb_s, "core_gflop_s": core_gflop_s, "kernels": KERNELS[kernels]}


def usual_node_gb_s(cores: float) -> float:
    """A guess at a node's bandwidth, good to a factor of two: enough for a study's hours, not to choose a host."""
    return float(NODE_GB_S[0] * cores ** NODE_GB_S[1])


def is_large(token: TokenCost) -> bool:
    return token["flops"] >= LARGE_MODEL_FLOPS


def _kernels_of(architecture: str, features: Collection[str], is_16_bit: bool) -> tuple[str, float]:
    if architecture == "aarch64":
        return "arm", CORE_GFLOP_S["arm_bf16"] if is_16_bit and "bf16" in features else _FLOAT32_CORE_GFLOP_S["arm"]
    vectors = "avx512" if "avx512f" in features else "avx2"
    if not is_16_bit:
        return "x86", _FLOAT32_CORE_GFLOP_S[vectors]
    if "amx_bf16" in features:
        return "x86", CORE_GFLOP_S["amx"]
    if "avx512_bf16" in features:
        return "x86", CORE_GFLOP_S["avx512_bf16"]
    return "emulated", CORE_GFLOP_S[vectors]


def _arithmetic(copy: CopyHardware, token: TokenCost, tokens: float, flops: float) -> float:
    serial_ns = tokens * token["layers"] * token["hidden_size"] * _ACTIVATION_NS
    return (flops / (copy["cores"] * copy["core_gflop_s"]) + serial_ns) / 1e9
