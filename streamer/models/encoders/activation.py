"""ELU, to within 10⁻⁷. On a CPU, torch's own takes over ten times as long, for its exact eˣ - 1."""

from typing import Any

import torch
from torch import Tensor

from streamer.models.query import LOG2_E


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        slope = values.clamp(max=0).mul_(LOG2_E).exp2_()
        context.save_for_backward(slope)
        return (slope - 1).add_(values.relu())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        slope: Tensor = context.saved_tensors[0]
        return gradients[0] * slope


def elu(values: Tensor) -> Tensor:
    result: Tensor = _Elu.apply(values)
    return result
