"""The interface of an encoder with weights: it gives one layer, and this stacks it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from streamer.config import Settings
from streamer.models.encoders.batch import Batch, Edges
from streamer.models.preset import Named
from streamer.models.weights import Weights

Dropout = Callable[[Tensor], Tensor]


class Layer(NamedTuple):
    vectors: Tensor  # [N, dim]
    shares: Tensor  # [E] each link's weight in its node's vector; they sum to 1 per node
    penalty: Tensor | float = 0.0  # added to the loss


class Encoder(ABC):
    # Whether each relation of a node has a softmax of its own, and the node counts as one more.
    by_relation = True

    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.dim, self.heads = settings.model.dim, settings.model.heads
        self.depth = settings.model.layers
        self._generator = torch.Generator().manual_seed(settings.seed)
        shared: dict[str, Tensor] = {}
        per_kind: dict[str, int] = {}
        for depth in range(self.depth):
            shared |= {f"{depth}.{name}": each for name, each in self.first_weights(depth).items()}
            per_kind |= {f"{depth}.{name}": each for name, each in self.relation_widths().items()}
        self.weights = Weights(shared, per_kind, device)

    @abstractmethod
    def first_weights(self, depth: int) -> dict[str, Tensor]:
        """Those of one layer that all relations share."""

    @abstractmethod
    def layer(self, weights: Named, below: Tensor, edges: Edges, along: Tensor | None) -> Layer:
        """`along` is what `along_paths` gave, for the last layer."""

    def relation_widths(self) -> dict[str, int]:
        """Of the weights that each relation has in each layer. They start at zero."""
        return {}

    def along_paths(self, weights: Named, inputs: Tensor, batch: Batch) -> Tensor | None:
        """What each centre hears along its meta-path instances, for an encoder that reads them."""
        return None

    def observe(self, inputs: Tensor, batch: Batch) -> None:  # noqa: B027
        """Update `buffers`, after a training step on this batch."""

    def path_weights(self) -> Tensor | None:
        """The logits of the schema's meta-paths, for an encoder that weighs them itself."""
        return None

    def buffers(self) -> dict[str, Tensor]:
        """State besides the weights. A restore writes into these."""
        return {}

    def forward(self, values: Tensor, inputs: Tensor, batch: Batch, drop: Dropout) -> list[Layer]:
        """`values` are those of `weights`, and `inputs` [U, dim] those of the batch's slots."""
        named, below, layers = self.weights.named(values), inputs, []
        for depth, edges in enumerate(batch.layers):
            weights, below = self.of_layer(named, depth), drop(below)
            if not depth:
                inputs = below
            along = self.along_paths(weights, inputs, batch) if depth == self.depth - 1 else None
            layers.append(self.layer(weights, below, edges, along))
            below = layers[-1].vectors
        return layers

    def of_layer(self, named: Named, depth: int) -> Named:
        prefix = f"{depth}."
        own = (name for name in named if name.startswith(prefix))
        return Named((name.removeprefix(prefix), named[name]) for name in own)

    def random(self, *shape: int, gain: float = 1.0) -> Tensor:
        """Weights that keep the length of what their last two axes, or only one, multiply."""
        values = torch.randn(shape, generator=self._generator, dtype=torch.float32)
        return values * (gain / math.sqrt(shape[-2:][0]))
