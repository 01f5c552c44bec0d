"""Whether a host can make an 8-bit checkpoint of a model, and what that takes."""

from vllm_fleet.contract.checkpoints import CALIBRATION_TOKENS, MOST_KEPT_SHARE, SEQUENCE_TOKENS
from vllm_fleet.sizing.host import GIB, Host
from vllm_fleet.sizing.layers import layers_of
from vllm_fleet.sizing.model import ModelShape, UnknownShapeError, table
from vllm_fleet.sizing.parameters import parts_of
from vllm_fleet.speed.ranges import Span

_INT8_INSTRUCTIONS = {"avx512_vnni", "avx_vnni", "amx_int8", "i8mm"}
# Their matrices have other names than quantizer/blocks.py knows, or are stored the other way round.
_UNKNOWN_LAYOUTS = ("gpt2", "gpt_oss", "llama4_text", "nemotron_h", "granitemoehybrid", "gemma4_text")
_PROCESS_BYTES = 1.5 * GIB
_FLOAT = 4
_PASSES = Span(5, 8)  # Over the calibration's tokens: one to predict, three for the gradients, and one to four trials.
_CORE_FLOPS = Span(25e9, 110e9)
_SECONDS_A_BILLION_WEIGHTS = Span(10, 120)  # To widen, scale, round, write and hash them.


def has_int8_instructions(host: Host) -> bool:
    return not _INT8_INSTRUCTIONS.isdisjoint(host.flags)


def why_not_quantizable(source: ModelShape) -> str | None:
    """What in the model itself is in the way. Whether the CPU has a kernel is for sizing to say."""
    if source.quantization:
        return f"it is {source.precision} already. Give the id of the unquantised model"
    if not source.generates:
        return "only text generators can be"
    if table(source.config, "text_config") or table(source.config, "vision_config"):
        return "it also reads images or sound, and only models of text alone can be"
    if not source.is_recognised or source.model_type in _UNKNOWN_LAYOUTS:
        return f"we do not know the layers of a {source.model_type} model"
    if source.files and not any(name.endswith(".safetensors") for name in source.files):
        return "its weights are not in safetensors files"
    try:
        parts_of(source)
    except UnknownShapeError as unknown:
        return str(unknown)
    return None


def most_checkpoint_bytes(source: ModelShape) -> int:
    """The size of its weights, if calibration leaves as many in 16 bits as it may."""
    parts = parts_of(source)
    width = _stored_width(source)
    quantizable = sum(part.parameters for part in parts if part.module)
    others = sum(part.parameters for part in parts) - quantizable
    return int(others * width + quantizable * (1 - MOST_KEPT_SHARE + MOST_KEPT_SHARE * width))


def memory_to_quantize(source: ModelShape, calibrates: bool) -> int:
    """The peak. Calibration holds the model once, and writing holds one layer or the embeddings."""
    parameters = sum(part.parameters for part in parts_of(source))
    layers = len(layers_of(source))
    vocabulary = source.required("vocab_size")
    largest_part = max(parameters / layers, vocabulary * source.hidden_size * (1 if source.has_tied_embeddings else 2))
    writing = 3 * largest_part * _FLOAT
    if not calibrates:
        return int(_PROCESS_BYTES + writing)
    inner = max(source.number("intermediate_size"), source.number("num_experts_per_tok") * source.expert_size)
    kept_a_token = (4 * layers + 32) * source.hidden_size + 32 * inner + 6 * vocabulary
    calibrating = parameters * _stored_width(source) + SEQUENCE_TOKENS * kept_a_token * _FLOAT
    return int(_PROCESS_BYTES + max(writing, calibrating))


def seconds_to_quantize(source: ModelShape, cores: int, calibrates: bool) -> Span:
    parts = parts_of(source)
    seconds = _SECONDS_A_BILLION_WEIGHTS * (sum(part.parameters for part in parts) / 1e9)
    if not calibrates:
        return seconds
    share = source.number("num_experts_per_tok") / source.experts if source.experts else 1
    flops = 2 * CALIBRATION_TOKENS * sum(part.parameters * (share if part.is_experts else 1) for part in parts)
    # So few tokens at a time do not keep many cores busy.
    fastest = _PASSES.low * flops / (_CORE_FLOPS.high * cores)
    slowest = _PASSES.high * flops / (_CORE_FLOPS.low * min(cores, 16))
    return seconds * 2 + Span(fastest, slowest)


def _stored_width(source: ModelShape) -> float:
    parameters = sum(part.parameters for part in parts_of(source))
    return 4 if (source.weights_bytes or 0) > 3 * parameters else 2
