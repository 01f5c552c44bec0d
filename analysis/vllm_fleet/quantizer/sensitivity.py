"""Estimates how much each block would lose in 8 bits, under each strength of smoothing.

The loss is the diagonal Fisher approximation of the KL divergence: each rounding error squared, weighted by the square
of its gradient. One backward pass gives it for all blocks and strengths. The scales are SmoothQuant's, in powers of 2.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from vllm_fleet.quantizer.simulated_model import LEVELS, Matrix, SimulatedModel, rounded

_STRENGTHS = (0.35, 0.5, 0.65, 0.8)
_MOST_EXPONENT = 8  # Weights in float16 have no room for more.


@dataclass
class Trial:
    """One way to smooth a block."""

    exponents: Tensor
    loss: float = 0.0


def best_trials(model: SimulatedModel, sequences: list[list[int]], smoothable: Collection[str]) -> dict[str, Trial]:
    """Returns each block's smoothing with the least loss. The matrices must have their `input_peaks`."""
    trials = {}
    for block, matrices in model.blocks.items():
        trials[block] = _smoothings(list(matrices.values())) if block in smoothable else [Trial(torch.zeros(1))]
        for matrix in matrices.values():
            steps = [_steps(matrix, 2**trial.exponents) for trial in trials[block]]
            matrix.on_gradient = partial(_add_losses, trials[block], steps)
    generator = torch.Generator().manual_seed(0)
    for tokens in sequences:
        with torch.enable_grad():
            predicted = model.log_probabilities(tokens)
            drawn = torch.multinomial(predicted.detach().exp(), 1, generator=generator)
            predicted.gather(1, drawn).sum().backward()
    return {block: min(own, key=lambda trial: trial.loss) for block, own in trials.items()}


def _smoothings(matrices: list[Matrix]) -> list[Trial]:
    inputs = matrices[0].input_peaks.clamp(min=1e-5).log2()
    weights = torch.stack([matrix.weight.abs().amax(dim=0) for matrix in matrices]).amax(dim=0)
    weights = weights.float().clamp(min=1e-5).log2()
    trials = [Trial(torch.zeros_like(inputs))]
    for strength in _STRENGTHS:
        exponents = strength * inputs - (1 - strength) * weights
        trials.append(Trial((exponents - exponents.median()).round().clamp(-_MOST_EXPONENT, _MOST_EXPONENT)))
    return trials


def _steps(matrix: Matrix, scale: Tensor) -> Tensor:
    """The distance between two 8-bit values, for each output's weights."""
    return torch.cat([rows.mul_(scale).abs_().amax(dim=1) for rows in matrix.widened()]) / LEVELS


def _add_losses(
    trials: list[Trial], steps: list[Tensor], inputs: Tensor, of_inputs: Tensor, of_outputs: Tensor
) -> None:
    squared = of_outputs.square()
    for trial, step in zip(trials, steps):
        scale = 2**trial.exponents
        smoothed = inputs / scale
        by_inputs = ((rounded(smoothed) - smoothed) * scale * of_inputs).square().sum()
        # A weight's rounding error is uniform within its step.
        by_weights = (squared @ step.square() / 12) @ smoothed.square().sum(dim=1)
        trial.loss += float(by_inputs + by_weights) / 2
