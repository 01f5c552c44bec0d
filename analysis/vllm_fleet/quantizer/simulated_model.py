"""The source model in transformers, with matrices that can be smoothed and rounded for a trial.

Its weights stay as they are in their files. Each is widened to float32 only while it is used, which is fast on every
CPU and needs no second copy of the model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from llmcompressor.modeling.moe.linearize import linearize_moe
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from transformers import AutoConfig, AutoModelForCausalLM

from vllm_fleet.hub.model_files import SAFETENSORS_INDEX
from vllm_fleet.quantizer.blocks import block_of

LEVELS = 127
_WEIGHTS_AT_A_TIME = 2**21  # So few stay in the cache, and in memory that the allocator uses again.


def rounded(rows: Tensor) -> Tensor:
    """Each row in 8 bits with a scale of its own, as W8A8 has a token's inputs and an output's weights."""
    step = rows.abs().amax(dim=-1, keepdim=True).clamp(min=1e-20) / LEVELS
    return (rows / step).round_().mul_(step)


class Matrix(nn.Module):
    """Stands in for a linear layer."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias
        self.rows_at_a_time = max(_WEIGHTS_AT_A_TIME // linear.in_features, 256)
        self.input_scale: Tensor | None = None
        self.output_scale: Tensor | None = None
        self.is_quantized = False
        self.input_peaks = torch.zeros(linear.in_features)
        # Given the inputs, their gradient and that of the outputs.
        self.on_gradient: Callable[[Tensor, Tensor, Tensor], None] | None = None

    def widened(self) -> Iterator[Tensor]:
        """Yields a copy of its rows in float32, a few at a time."""
        for rows in self.weight.split(self.rows_at_a_time):
            yield rows.to(torch.float32, copy=True)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = _Product.apply(inputs.flatten(end_dim=-2), self).unflatten(0, inputs.shape[:-1])
        if self.bias is not None:
            outputs = outputs + self.bias
        return outputs if self.output_scale is None else outputs / self.output_scale


class _Product(torch.autograd.Function):
    """Torch's own product would keep each widened matrix for the backward pass."""

    @staticmethod
    def forward(context: FunctionCtx, inputs: Tensor, matrix: Matrix) -> Tensor:
        context.matrix = matrix
        context.save_for_backward(inputs)
        if matrix.is_quantized:
            inputs = rounded(inputs)
        outputs = []
        for rows in matrix.widened():
            if matrix.input_scale is not None:
                rows *= matrix.input_scale
            outputs.append(inputs @ (rounded(rows) if matrix.is_quantized else rows).T)
        return torch.cat(outputs, dim=1)

    @staticmethod
    def backward(context: FunctionCtx, of_outputs: Tensor) -> tuple[Tensor, None]:
        matrix = context.matrix
        (inputs,) = context.saved_tensors
        of_inputs = torch.zeros_like(inputs)
        for part, rows in zip(of_outputs.split(matrix.rows_at_a_time, dim=1), matrix.widened()):
            of_inputs.addmm_(part, rows)
        if matrix.on_gradient:
            matrix.on_gradient(inputs, of_inputs, of_outputs)
        return of_inputs, None


class SimulatedModel:
    def __init__(self, folder: str) -> None:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        # vLLM goes by the index, and transformers would prefer a model.safetensors that an earlier save left behind.
        if Path(folder, SAFETENSORS_INDEX).exists():
            config.transformers_weights = SAFETENSORS_INDEX
        self._model = AutoModelForCausalLM.from_pretrained(folder, config=config, dtype="auto", trust_remote_code=False)
        linearize_moe(self._model)
        self._model.requires_grad_(False)
        # The backward pass then computes each layer again, and need not keep all their activations.
        self._model.gradient_checkpointing_enable({"use_reentrant": False})
        self._model.disable_input_require_grads()
        for layer in self._model.model.layers:
            layer.training = True
        self.blocks: dict[str, dict[str, Matrix]] = {}
        for name, module in list(self._model.named_modules()):
            if isinstance(module, nn.Linear):
                matrix = Matrix(module)
                self._model.set_submodule(name, matrix)
                if block := block_of(name):
                    self.blocks.setdefault(block, {})[name] = matrix
            elif not isinstance(module, nn.Embedding):
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.float()
        self.modules: dict[str, nn.Module] = dict(self._model.named_modules())

    def log_probabilities(self, tokens: list[int]) -> Tensor:
        """For each position, those of the next token."""
        embedded = self._model.get_input_embeddings()(torch.tensor([tokens])).float()
        embedded.requires_grad_(torch.is_grad_enabled())
        return self._model(inputs_embeds=embedded, use_cache=False).logits[0].log_softmax(dim=-1)

    def smooth(self, block: str, source: str, scale: Tensor) -> None:
        """Divides the source's outputs by the scale, as a checkpoint would, and multiplies the block's weights."""
        module = self.modules[source]
        if isinstance(module, Matrix):
            module.output_scale = scale if module.output_scale is None else module.output_scale * scale
        else:
            for parameter in module.parameters():
                parameter.data = parameter.data / scale
        for matrix in self.blocks[block].values():
            matrix.input_scale = scale if matrix.input_scale is None else matrix.input_scale * scale
