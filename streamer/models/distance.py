"""What `htne` and `thine` share: a vector u and a decay δ per node, and a logistic loss.

Both are built on g(a, b) = -‖u_a - u_b‖², and both export u itself.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from streamer.examples import BLANK, Examples
from streamer.models.preset import FIRST_LENGTH, Losses, Named, Preset, RowSteps, logistic_losses
from streamer.models.rows import RowGradient, dense_gradient, row_table
from streamer.models.weights import Weights

# Ages are in units of the shortest decay scale, so a first δ of 1 would forget nearly everything.
FIRST_DECAY = 0.1
_DECAY_SHIFT = math.log(math.expm1(FIRST_DECAY))


class Geometry(NamedTuple):
    """All that an intensity reads of u, and how a gradient of that becomes one of rows."""

    values: Tensor
    to_rows: Callable[[Tensor], RowGradient]


def decay_of(stored: Tensor) -> Tensor:
    """δ, which is positive whatever is stored, and FIRST_DECAY for 0."""
    return softplus(stored + _DECAY_SHIFT)


class DistancePreset(Preset):
    def __init__(self, dim: int, shared: dict[str, Tensor], device: torch.device) -> None:
        self.published = self.vectors = row_table(dim, device)
        self.decays = row_table(1, device)
        self.tables = {"vectors": self.vectors, "decays": self.decays}
        self.weights = Weights(shared, {}, device)

    @abstractmethod
    def decaying(self, examples: Examples[Tensor]) -> Tensor:
        """The slots whose δ count, [B, any]."""

    @abstractmethod
    def geometry(self, examples: Examples[Tensor]) -> Geometry: ...

    @abstractmethod
    def intensity(
        self, weights: Named, examples: Examples[Tensor], geometry: Tensor, decay: Tensor
    ) -> Tensor:
        """Log-intensities [B, C], from the values of `geometry` and the δ of `decaying`."""

    def admit(self, slots: Tensor, directions: Tensor) -> None:
        self.vectors.assign(slots, FIRST_LENGTH * directions)

    def score(self, weights: Named, examples: Examples[Tensor]) -> tuple[Tensor, Tensor]:
        # A node gets its first vector with its first event, so that vector would betray the event.
        source, candidates = map(self.vectors.if_trained, (examples.source, examples.candidates))
        apart = self.vectors.gather(source)[:, None] - self.vectors.gather(candidates)
        known = examples._replace(source=source, candidates=candidates)
        return self._plain(weights, known), -apart.square_().sum(2)

    def queries(self, weights: Named, examples: Examples[Tensor]) -> Tensor:
        """Two more columns carry the squared lengths that g needs."""
        own, squares, ones = self._with_squares(examples.source)
        return torch.cat([2 * own, -ones, -squares], 1)

    def target_vectors(self, slots: Tensor) -> Tensor:
        return torch.cat(self._with_squares(slots), 1)

    def _with_squares(self, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.vectors.gather(self.vectors.if_trained(slots))
        squares = rows.square().sum(1, keepdim=True)
        return rows, squares, torch.ones_like(squares)

    def typical_decay(self) -> Tensor:
        """The median δ of trained nodes, as [relations, 1]."""
        stored = self.decays.values[self.decays.energy > 0, 0]
        median = stored.median() if len(stored) else stored.new_zeros(())
        return decay_of(median).expand(self.relations, 1)

    def losses(self, weights: Named, examples: Examples[Tensor]) -> Losses:
        (values, to_vectors), slots = self.geometry(examples), self.decaying(examples)
        values, stored = values.requires_grad_(), self.decays.gather(slots).requires_grad_()
        log_intensity = self.intensity(weights, examples, values, decay_of(stored[:, :, 0]))
        # A blank negative only means that there was no node to draw.
        each = examples.weight * logistic_losses(log_intensity, examples.candidates[:, 1:] != BLANK)

        def to_rows(by_value: Tensor, by_decay: Tensor) -> RowSteps:
            return [
                (self.vectors, to_vectors(by_value)),
                (self.decays, dense_gradient(slots, by_decay)),
            ]

        return Losses(each, log_intensity, [values, stored], to_rows)

    def _plain(self, weights: Named, examples: Examples[Tensor]) -> Tensor:
        decay = decay_of(self.decays.gather(self.decaying(examples))[:, :, 0])
        return self.intensity(weights, examples, self.geometry(examples).values, decay)
