"""One type's node features, and their learned projection to the model's dimension.

Columns may be in any unit: each is centred and scaled, by about the latest RECORD_MEMORY
records.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from streamer.models.device import upload
from streamer.models.encoders.batch import Array
from streamer.models.encoders.encoder import Dropout
from streamer.models.weights import EPSILON, MEAN_MEMORY, SQUARE_MEMORY, Weights
from streamer.record_rows import RecordRows

# Of a typical projection at first. It must stand out against a new node's random vector.
FIRST_LENGTH = 2.0
# Of what is learned, against that random start.
PACE = 0.4
# A spread below this share of a column's size is rounding, and counts as none.
LEAST_SPREAD, SMALLEST_SPREAD = 1e-5, 1e-30
# Scaling brings each column's spread within this factor of the median's.
MOST_UNEVEN = 2.5
RECORD_MEMORY = 2**20


class ProjectionWeights(Weights):
    """Adam with one spread for all weights. With one each, rare columns are learned by heart."""

    def descend(self, gradient: Tensor, rate: float) -> None:
        mean_share, square_share = self._count_step()
        mean, square = self._moments[0], self._moments[1, :1]
        mean.lerp_(gradient, 1 - MEAN_MEMORY)
        square.lerp_(gradient.square().mean(), 1 - SQUARE_MEMORY)
        spread = (square / square_share).sqrt_().add_(EPSILON)
        self.values.addcdiv_(mean, spread, value=-rate / mean_share.item())


class Features:
    def __init__(self, width: int, dim: int, seed: int, device: torch.device) -> None:
        """The rows stay on the host, where there is room for wide ones."""
        self.rows, self._device = RecordRows(width, np.float32), device
        first = np.random.default_rng([seed, width]).standard_normal((width, dim), np.float32)
        self._first = torch.from_numpy(first / math.sqrt(dim)).to(device)
        self.weights = ProjectionWeights({"projection": torch.zeros_like(self._first)}, {}, device)
        self._sums = np.zeros((3, width))  # of 1, x and x²
        self._rescale()

    def add(self, slots: Array, values: Array) -> None:
        self.rows.put(slots, values)
        for row in values.astype(np.float64):  # one by one, so that chunks cannot change a sum
            if self._sums[0, 0] >= RECORD_MEMORY:
                self._sums *= 1 - 1 / RECORD_MEMORY
            self._sums[0] += 1
            self._sums[1] += row
            self._sums[2] += row * row
        self._rescale()

    def project(self, values: Tensor, rows: Array, drop: Dropout) -> Tensor:
        """[rows, dim], where `values` are those of `weights`."""
        learned = self._first + PACE * values.view_as(self._first)
        projection = learned * drop(self._scale)[:, None]
        (features,) = upload([self.rows.values.take(rows, 0)], self._device)
        return torch.addmm(self._mean @ projection, features, projection, beta=-1)

    def arrays(self) -> dict[str, Array]:
        return self.weights.arrays() | {"sums": self._sums}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.weights.restore(arrays)
        self._sums = arrays["sums"]
        self._rescale()

    def _rescale(self) -> None:
        mean, square = self._sums[1:] / np.maximum(self._sums[0], 1)
        spread = np.sqrt(np.maximum(square - mean * mean, 0))
        varies = spread > LEAST_SPREAD * np.abs(mean) + SMALLEST_SPREAD
        scale = np.zeros_like(spread)
        if varies.any():
            # Columns of one unit keep their proportions, so that a rare word stays quiet.
            usual = np.median(spread[varies])
            evened = np.clip(spread[varies] / usual, 1 / MOST_UNEVEN, MOST_UNEVEN)
            scale[varies] = FIRST_LENGTH * evened / np.linalg.norm(evened) / spread[varies]
        self._mean, self._scale = (self._first.new_tensor(each) for each in (mean, scale))
