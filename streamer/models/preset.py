"""What a model preset gives to `Model`, which decides whether a step is taken, and takes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from streamer.examples import Examples, Neighbourhoods, Walks
from streamer.models.rows import RowGradient, RowTable
from streamer.models.weights import Named as Named
from streamer.models.weights import Weights

FIRST_LENGTH = 0.3

RowSteps = list[tuple[RowTable, RowGradient]]


class Losses(NamedTuple):
    each: Tensor  # [B], with the event's weight; differentiable in shared weights and leaves
    log_intensity: Tensor | None  # [B, C]; only sure to be there for examples with features
    leaves: list[Tensor]  # all that the losses take from rows
    to_rows: Callable[..., RowSteps]  # takes the gradient of each leaf


class Preset(ABC):
    tables: dict[str, RowTable]  # by their names in the store
    published: RowTable  # the one that is exported
    weights: Weights
    # The size of the schema, which `Model` keeps up to date.
    relations = paths = 0
    # Whether `walk_gradients` and `publish` do anything, and so deserve samples of the graph.
    revisits_graph = False

    @abstractmethod
    def admit(self, slots: Tensor, directions: Tensor) -> None:
        """Give new nodes their first rows, from a random unit vector each."""

    @abstractmethod
    def score(self, weights: Named, examples: Examples[Tensor]) -> tuple[Tensor, Tensor]:
        """The log-intensities, and the term that the vectors alone give, each [B, C]."""

    @abstractmethod
    def queries(self, weights: Named, examples: Examples[Tensor]) -> Tensor:
        """[B, width]: the inner product with a row of `target_vectors` is the vector term."""

    @abstractmethod
    def target_vectors(self, slots: Tensor) -> Tensor: ...

    @abstractmethod
    def losses(self, weights: Named, examples: Examples[Tensor]) -> Losses:
        """Examples with no columns of features give the same gradients of rows."""

    @abstractmethod
    def path_logits(self, weights: Named) -> Tensor:
        """log ω, less a constant, as [relations, paths]. No rows if there is no ω."""

    @abstractmethod
    def decay_curves(self, weights: Named, ages: Tensor) -> dict[str, Tensor]:
        """The weight left at each age, as [relations, ages], by what it weighs."""

    def walk_gradients(self, walks: Walks[Tensor]) -> RowSteps:
        raise NotImplementedError

    def publish(self, sample: Neighbourhoods[Tensor]) -> None:
        raise NotImplementedError

    def buffers(self) -> dict[str, Tensor]:
        """State besides tables and weights. A restore writes into these."""
        return {}


def softplus(values: Tensor) -> Tensor:
    """log(1 + eˣ), to within 10⁻⁷. On a CPU, torch's own takes three times as long."""
    return -torch.stack([torch.zeros_like(values), values]).log_softmax(0)[0]


def logistic_losses(log_intensity: Tensor, counts: Tensor | None = None) -> Tensor:
    """Per event, with candidate 0 true. `counts` [B, C - 1] picks among the negatives."""
    each = softplus(log_intensity)
    false = each[:, 1:] if counts is None else each[:, 1:] * counts
    return each[:, 0] - log_intensity[:, 0] + false.sum(1)
