"""What vLLM's CPU kernels can run. vLLM itself finds out late, or dies on an illegal instruction."""

from vllm_fleet.sizing.host import Host
from vllm_fleet.sizing.model import ModelShape, UnknownShapeError

TENSOR_PARALLEL_SIZES = (1, 2, 3, 4, 8)  # what the shared-memory all-reduce implements
_KERNEL_TILE = 32
_VOCABULARY_PADDING = 64
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


def cpu_problems(host: Host) -> list[str]:
    if host.architecture not in ("x86_64", "aarch64"):
        return [f"vLLM has no CPU wheel for the {host.architecture} architecture. Use an x86_64 or aarch64 host."]
    if host.architecture == "x86_64" and "avx2" not in host.flags:
        return [
            "This CPU lacks AVX2, so vLLM would die on an illegal instruction. "
            "Use a newer CPU; in a virtual machine, pass the host's CPU model through."
        ]
    if not host.usable_nodes:
        return ["No NUMA node has both CPUs and memory that may be used. Widen this account's cpuset."]
    return []


def precision_problems(host: Host, model: ModelShape) -> list[str]:
    precision = model.precision
    arm = host.architecture == "aarch64"
    if precision == "w8a8" and arm and "i8mm" not in host.flags:
        return [
            "W8A8 needs the i8mm instructions, which this CPU lacks. "
            "Use the model's BF16 checkpoint, or a Neoverse-V1, V2 or N2 host."
        ]
    integer_experts = model.experts and precision in ("w8a8", "w4a16") and not arm
    if (integer_experts or precision in ("fp8", "mxfp4")) and not host.has_amx:
        what = f"a {precision.upper()} mixture of experts" if integer_experts else f"{precision.upper()} weights"
        return [
            f"vLLM's CPU kernels for {what} need AMX, which this CPU lacks. "
            "Use the model's BF16 checkpoint, or a Xeon of the 4th generation or later."
        ]
    if model.experts and model.hidden_size % _KERNEL_TILE:
        return [
            f"vLLM's CPU expert kernels need a hidden size that is a multiple of {_KERNEL_TILE}, "
            f"and this model's is {model.hidden_size}. Use another model."
        ]
    return []


def dtype_problem(host: Host, model: ModelShape, dtype: str) -> str | None:
    if dtype == "float32" and model.quantization and model.precision != "w8a8":
        cause = f"{model.precision} weights cannot be computed in float32"
    elif dtype == "float16" and (model.precision == "mxfp4" or model.model_type in _NO_FLOAT16):
        cause = "vLLM refuses float16 for this model"
    elif dtype == "bfloat16" and model.experts and host.architecture == "aarch64" and not host.has_bf16:
        cause = "vLLM's Arm expert kernels for bfloat16 use bf16 instructions, which this CPU lacks"
    else:
        return None
    return f"fleet_dtype {dtype} cannot work: {cause}. Set it to auto."


def split_problem(model: ModelShape, tp: int, dp: int) -> str | None:
    """Why the model cannot be split this way, if it cannot."""
    if model.experts and dp > 1:
        # The server starts, then dies on its first request: the CPU communicator has no all_gatherv.
        return "vLLM on CPUs cannot run data-parallel copies of a mixture of experts"
    if tp not in TENSOR_PARALLEL_SIZES:
        return f"vLLM on CPUs supports only the tensor-parallel sizes {', '.join(map(str, TENSOR_PARALLEL_SIZES))}"
    if model.heads % tp:
        return f"its {model.heads} attention heads do not divide by {tp}"
    try:
        kv_heads = set() if model.latent_size else {layer.kv_heads for layer in model.layers()}
    except UnknownShapeError:
        if tp > 1 and not model.heads:
            return "its config.json gives no number of attention heads"
        kv_heads = {model.number("num_key_value_heads") or 1}
    for count in sorted(kv_heads):
        if count % tp and tp % count:
            return f"its {count} KV heads cannot be shared among {tp} ranks"
    padded_vocabulary = -(-model.number("vocab_size") // _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    for name, size in (("feed-forward size", model.number("intermediate_size")), ("vocabulary", padded_vocabulary)):
        if size % tp:
            return f"its {name} of {size} does not divide by {tp}"
    return _expert_split_problem(model, tp) if model.experts else None


def _expert_split_problem(model: ModelShape, ranks: int) -> str | None:
    # Only unquantized experts are padded to the kernel's tile, and GPT-OSS's never.
    step = _KERNEL_TILE if model.quantization or model.model_type == "gpt_oss" else 1
    block = model.quantization.get("weight_block_size")
    if ranks > 1 and isinstance(block, list) and block and isinstance(block[0], int):
        step = max(step, block[0])
    if model.expert_size % (ranks * step):
        parts = f"{ranks} multiples of {step}" if step > 1 else f"{ranks} equal parts"
        return f"its expert size of {model.expert_size} does not divide into {parts}"
    return None
