"""Checkpoints that hosts make from a model with `quantize`: the order for one, its calibration and its recipe.

One host calibrates, and every host applies that calibration with exact arithmetic, so all make the same bytes.
"""

from __future__ import annotations

from typing import Literal

from vllm_fleet.contract.quality_check import Conversation
from vllm_fleet.contract.typing_compat import TypedDict

Quantize = Literal["w8a8"]
QUANTIZER = "llmcompressor"
QUANTIZER_VERSION = "0.14.0.1"
STAGE_PREFIX = "stage: "  # Of the quantizer's own lines, among what its libraries print.
MOST_KEPT_SHARE = 0.5  # Of the weights that could be quantized. Beyond this, 8 bits would gain little.
TARGET_KL = 0.012  # Well within the quality check's limit, so that its interval can show a pass.
CALIBRATION_TOKENS = 2048
SEQUENCE_TOKENS = 256

# Symmetric weights by channel with dynamic inputs by token suit every fast kernel. llm-compressor's own config has
# further keys, which older releases of vLLM refuse.
W8A8_CONFIG: dict[str, object] = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "quantization_status": "compressed",
    "ignore": ["lm_head"],
    "config_groups": {
        "W8A8": {
            "targets": ["Linear"],
            "weights": {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel", "dynamic": False},
            "input_activations": {
                "num_bits": 8,
                "type": "int",
                "symmetric": True,
                "strategy": "token",
                "dynamic": True,
            },
        }
    },
}


class Recipe(TypedDict):
    """How a checkpoint was made. It holds none of the user's text."""

    scheme: Quantize
    tool: str
    tokens: int  # Of the calibration.
    own_tokens: int  # Those of them that came from the user's requests.
    smoothed: int  # Blocks.
    kept: list[str]  # The blocks that stay in 16 bits.
    kept_share: float
    kl: float  # From the source, as simulated on the calibration's tokens.


class Smoothing(TypedDict):
    """Moves a power of two for each channel out of one module's outputs, and into the weights that read them."""

    source: str
    readers: list[str]
    exponents: str  # One signed byte each, in Base64.


class Calibration(TypedDict):
    recipe: Recipe
    blocks: list[str]  # Those to quantize.
    smoothings: list[Smoothing]


class MadeCheckpoint(TypedDict):
    """What a run's record says of a checkpoint that its host made."""

    recipe: Recipe
    sha256: str  # Of its files' names and hashes.


class StoredCheckpoint(MadeCheckpoint):
    """The marker in a checkpoint's folder, which is written when it is whole."""

    quantization_config: dict[str, object]
    weights_bytes: int


class PlannedCheckpoint(TypedDict):
    path: str
    made: MadeCheckpoint | None
    problem: str | None  # Why this host cannot have it.
    seconds: list[float]  # The least and the most that making it will take.


class CheckpointOrder(TypedDict):
    """A checkpoint that a host is still to make."""

    name: str  # The model's.
    scheme: Quantize
    path: str
    source: str  # The folder of the model that it is made from.
    weight_files: list[str]
    other_files: list[str]
    text_files: list[str]  # The user's requests, if there are any.
    passages: list[str]  # Our own text, for what those leave of the calibration.
    seconds: list[float]  # The least and the most that it will take.


class QuantizerJob(TypedDict):
    """What the quantizer reads from standard input. Without a calibration it makes one, and with one the checkpoint."""

    order: CheckpointOrder
    conversations: list[Conversation]
    calibration: Calibration | None
