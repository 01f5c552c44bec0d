"""Chooses how to smooth a model, and which of its blocks to leave in 16 bits."""

from __future__ import annotations

import base64
from collections.abc import Callable

import torch
from torch import Tensor

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.checkpoints import (
    MOST_KEPT_SHARE,
    QUANTIZER_VERSION,
    TARGET_KL,
    Calibration,
    CheckpointOrder,
    Smoothing,
)
from vllm_fleet.contract.quality_check import Conversation
from vllm_fleet.quantizer.blocks import kind_of, likely_source
from vllm_fleet.quantizer.sensitivity import Trial, best_trials
from vllm_fleet.quantizer.sequences import calibration_sequences
from vllm_fleet.quantizer.simulated_model import Matrix, SimulatedModel

_LIKELIEST = 64  # Tokens of the source's prediction that are kept for each position.
_PROBE_TOKENS = 16
_AIM = 0.85  # Below the target, so that another trial is seldom needed.

_Prediction = tuple[Tensor, Tensor]  # The log-probabilities and the ids of each position's likeliest tokens.


@torch.no_grad()  # type: ignore[untyped-decorator]
def calibrate(order: CheckpointOrder, conversations: list[Conversation], say: Callable[[str], None]) -> Calibration:
    say("reading the model")
    sequences, own_tokens = calibration_sequences(order, conversations)
    model = SimulatedModel(order["source"])
    if not model.blocks:
        raise FleetError("It has no layer that we know how to quantize. Remove `quantize`.")
    reference = _predict_and_note_peaks(model, sequences)
    sources = _smoothable(model, sequences[0][:_PROBE_TOKENS])

    say("finding the layers that suffer most")
    trials = best_trials(model, sequences, sources)
    smoothed = [block for block in sources if trials[block].exponents.any()]
    for block in smoothed:
        model.smooth(block, sources[block], 2 ** trials[block].exponents)

    sizes = {block: sum(each.weight.numel() for each in own.values()) for block, own in model.blocks.items()}
    kept: list[str] = []
    more = _to_keep(trials, sizes, kept, most_loss=_AIM * TARGET_KL * sum(map(len, sequences)))
    while True:
        kept += more
        kept_share = sum(sizes[block] for block in kept) / sum(sizes.values())
        say(f"trying it with {kept_share:.0%} of the weights in 16 bits")
        kl = _kl_without(model, kept, sequences, reference)
        if kl <= TARGET_KL:
            break
        loss = sum(trial.loss for block, trial in trials.items() if block not in kept)
        if not (more := _to_keep(trials, sizes, kept, most_loss=loss * _AIM * TARGET_KL / kl)):
            break

    smoothings = [_smoothing(model, block, sources[block], trials[block]) for block in smoothed if block not in kept]
    return {
        "recipe": {
            "scheme": order["scheme"],
            "tool": f"llm-compressor {QUANTIZER_VERSION}",
            "tokens": sum(map(len, sequences)),
            "own_tokens": own_tokens,
            "smoothed": len(smoothings),
            "kept": [block for block in model.blocks if block in kept],
            "kept_share": round(kept_share, 4),
            "kl": round(kl, 5),
        },
        "blocks": [block for block in model.blocks if block not in kept],
        "smoothings": smoothings,
    }


def _predict_and_note_peaks(model: SimulatedModel, sequences: list[list[int]]) -> list[_Prediction]:
    def note(matrix: Matrix, given: tuple[Tensor]) -> None:
        matrix.input_peaks = torch.cat([matrix.input_peaks[None], given[0].flatten(end_dim=-2).abs()]).amax(dim=0)

    hooks = [matrix.register_forward_pre_hook(note) for own in model.blocks.values() for matrix in own.values()]
    predictions = []
    for tokens in sequences:
        predicted = model.log_probabilities(tokens)
        if predicted.isnan().any():
            raise FleetError("Its predictions are not numbers, so its weights are damaged. Save or copy them again.")
        predictions.append(predicted.topk(min(_LIKELIEST, predicted.shape[1] - 1)))
    for hook in hooks:
        hook.remove()
    return predictions


def _smoothable(model: SimulatedModel, probe: list[int]) -> dict[str, str]:
    """Returns the source of each block that the architecture lets us smooth.

    Powers of two are exact, so a kind of block is smoothable if a trial scale changes no prediction. That rules out a
    norm that adds one to its weight, comes after its block, or has other readers.
    """
    likely = {}
    for block, matrices in model.blocks.items():
        source = likely_source(block)
        weight = getattr(model.modules.get(source or ""), "weight", None)
        if source and weight is not None and len(weight) == len(next(iter(matrices.values())).input_peaks):
            likely[block] = source
    before = model.log_probabilities(probe)
    sources = {}
    for blocks in group_by(likely, kind_of).values():
        scales = {block: 4.0 ** (torch.arange(len(model.modules[likely[block]].weight)) % 2) for block in blocks}
        for block in blocks:
            model.smooth(block, likely[block], scales[block])
        if torch.allclose(model.log_probabilities(probe), before, atol=1e-3):
            sources.update({block: likely[block] for block in blocks})
        for block in blocks:
            model.smooth(block, likely[block], 1 / scales[block])
    return sources


def _to_keep(trials: dict[str, Trial], sizes: dict[str, int], kept: list[str], most_loss: float) -> list[str]:
    """Returns more blocks to leave in 16 bits, those that lose most for their size first, as far as there is room."""
    others = [block for block in trials if block not in kept]
    loss = sum(trials[block].loss for block in others)
    room = MOST_KEPT_SHARE * sum(sizes.values()) - sum(sizes[block] for block in kept)
    chosen = []
    for block in sorted(others, key=lambda block: trials[block].loss / sizes[block], reverse=True):
        if loss > most_loss and sizes[block] <= room:
            chosen.append(block)
            loss -= trials[block].loss
            room -= sizes[block]
    return chosen


def _kl_without(
    model: SimulatedModel, kept: list[str], sequences: list[list[int]], reference: list[_Prediction]
) -> float:
    """The mean KL divergence with all other blocks in 8 bits. The unlikely tokens count as one."""
    for block, matrices in model.blocks.items():
        for matrix in matrices.values():
            matrix.is_quantized = block not in kept
    total = 0.0
    for tokens, (expected, likeliest) in zip(sequences, reference):
        old = _with_the_rest(expected)
        new = _with_the_rest(model.log_probabilities(tokens).gather(1, likeliest))
        total += float((old * (old / new).log()).sum())
    return total / sum(map(len, sequences))


def _with_the_rest(log_probabilities: Tensor) -> Tensor:
    shares = log_probabilities.exp()
    return torch.cat([shares, 1 - shares.sum(dim=1, keepdim=True)], dim=1).clamp(min=1e-7)


def _smoothing(model: SimulatedModel, block: str, source: str, trial: Trial) -> Smoothing:
    exponents = base64.b64encode(trial.exponents.to(torch.int8).numpy().tobytes()).decode()
    return {"source": source, "readers": list(model.blocks[block]), "exponents": exponents}
