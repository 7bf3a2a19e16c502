"""One type's classifier: a softmax over its labels, from a node's vector."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize

from streamer.models.weights import Weights

# What a vector is multiplied by, or the length that it is given. Against the decay of the weights,
# these set how closely the labels are fitted.
GAIN, LENGTH = 0.35, 8.0


class Classifier:
    def __init__(self, dim: int, by_direction: bool, device: torch.device) -> None:
        """`by_direction` is for an encoder that cannot learn the lengths of its vectors."""
        self.weights = Weights({}, {"direction": dim, "bias": 1}, device)  # a row for each label
        self._by_direction = by_direction

    def logits(self, values: Tensor, vectors: Tensor) -> Tensor:
        """[nodes, labels], where `values` are those of `weights`."""
        named = self.weights.named(values)
        scaled = LENGTH * normalize(vectors) if self._by_direction else GAIN * vectors
        return linear(scaled, named["direction"][:-1], named["bias"][:-1, 0])

    def loss(self, values: Tensor, vectors: Tensor, labels: Tensor) -> Tensor:
        """Summed over the nodes."""
        return cross_entropy(self.logits(values, vectors), labels, reduction="sum")
