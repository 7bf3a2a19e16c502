"""A model's shared weights, and their optimiser: Muon for layers, and Adam for the rest.

`torch.optim` takes over a second to load, and cannot grow a parameter when a relation appears.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from streamer.kernels import Array

MEAN_MEMORY, SQUARE_MEMORY = 0.9, 0.999
EPSILON = 1e-8
# Per unit of the rate. Steps keep their size, so without this the weights would wander ever further
# from zero, and each step would count for less. It spares the first steps, in which they must grow.
WEIGHT_DECAY, STEPS_WITHOUT_DECAY = 0.1, 1000
# A layer's step, in units of the rate, along each direction of its gradient.
LAYER_STEP = 8.0
# Jordan's quintic Newton-Schulz iteration, which pushes every singular value towards 1.
POLAR_TERMS, POLAR_ROUNDS = (3.4445, -4.775, 2.0315), 3


def _evened(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values near 1.

    Logs of counts are nearly collinear, so the plain gradient hardly moves what tells them apart.
    """
    linear, cubic, quintic = POLAR_TERMS
    matrix = matrix / (matrix.norm() + EPSILON)
    for _ in range(POLAR_ROUNDS):
        gram = matrix.T @ matrix
        powers = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, matrix, powers, beta=linear)
    return matrix


class Named(dict[str, Tensor]):
    """The weights at one moment, by name."""

    def __init__(self, parts: Iterable[tuple[str, Tensor]]) -> None:
        super().__init__(parts)
        self._derived: dict[Callable[[Named], Any], Any] = {}

    def derived[Result](self, make: "Callable[[Named], Result]") -> Result:
        """`make(self)`, made once, so that the scores between two steps share it."""
        if make not in self._derived:
            self._derived[make] = make(self)
        result: Result = self._derived[make]
        return result


class Weights:
    """Named tensors, then one row per relation, all parts of one vector for the optimiser."""

    def __init__(
        self,
        shared: Mapping[str, Tensor],
        per_relation: Mapping[str, int],
        device: torch.device,
        layers: Collection[str] = (),
    ) -> None:
        """`per_relation` gives the width of each group of columns. They start at zero."""
        self._shapes = {name: tensor.shape for name, tensor in shared.items()}
        self._widths, self._layers = dict(per_relation), layers
        self._row_width = sum(per_relation.values())
        self._shared_size = sum(tensor.numel() for tensor in shared.values())
        parts = [tensor.flatten() for tensor in shared.values()]
        self.values = torch.cat(parts or [torch.zeros(0, dtype=torch.float32)]).to(device)
        self._moments = self.values.new_zeros(2, len(self.values))
        # On the device, because a replayed step runs no Python.
        self._steps = torch.zeros((), dtype=torch.int64, device=device)
        self._memories = self.values.new_tensor([MEAN_MEMORY, SQUARE_MEMORY], dtype=torch.float64)

    @property
    def relations(self) -> int:
        return (len(self.values) - self._shared_size) // max(self._row_width, 1)

    def reserve(self, relations: int) -> None:
        if self._row_width and relations > self.relations:
            padding = 0, (relations - self.relations) * self._row_width
            self.values, self._moments = (
                torch.nn.functional.pad(each, padding) for each in (self.values, self._moments)
            )

    def named(self, values: Tensor) -> Named:
        """The parts of `values`. Relation tables end in one more row, of zeros, for any other."""
        sizes = [shape.numel() for shape in self._shapes.values()]
        *shared, rows = torch.split(values, [*sizes, len(values) - self._shared_size])
        padded = torch.nn.functional.pad(rows, (0, self._row_width))
        # By `values` alone: another thread may hold a copy from before the weights grew.
        table = padded.view(len(padded) // max(self._row_width, 1) or 1, self._row_width)
        columns = torch.split(table, list(self._widths.values()), 1) if self._widths else ()
        shaped = [
            part.view(shape) for part, shape in zip(shared, self._shapes.values(), strict=True)
        ]
        return Named(zip([*self._shapes, *self._widths], [*shaped, *columns], strict=True))

    def rewrite(
        self,
        rows: Array,
        change: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]],
        *,
        with_moments: bool = True,
    ) -> None:
        """Keep these rows of the relation tables, then replace the parts that `change` returns."""

        def rewritten(values: Tensor, is_changed: bool) -> Tensor:
            parts = dict(self.named(values))
            parts |= {name: parts[name][rows] for name in self._widths}
            parts |= change(parts) if is_changed else {}
            table = [torch.cat([parts[name] for name in self._widths], 1)] if self._widths else []
            shared = [parts[name] for name in self._shapes]
            return torch.cat([each.flatten() for each in (values[:0], *shared, *table)])

        self.values = rewritten(self.values, True)
        self._moments = torch.stack([rewritten(each, with_moments) for each in self._moments])

    def decay(self, gradient: Tensor, rate: float) -> None:
        """Only the weights in use, so that a rare relation keeps what it has learned."""
        decays = (gradient != 0) & (self._steps >= STEPS_WITHOUT_DECAY)
        self.values.addcmul_(self.values, decays, value=-rate * WEIGHT_DECAY)

    def descend(self, gradient: Tensor, rate: float) -> None:
        mean_share, square_share = self._count_step()
        mean, square = self._moments
        mean.lerp_(gradient, 1 - MEAN_MEMORY)
        square.lerp_(gradient.square(), 1 - SQUARE_MEMORY)
        spread = (square / square_share).sqrt_().add_(EPSILON)
        step, start = mean / spread.mul_(mean_share), 0
        for name, shape in self._shapes.items():
            part, start = slice(start, start + shape.numel()), start + shape.numel()
            if name in self._layers:
                ahead = gradient[part].lerp(mean[part], MEAN_MEMORY).view(shape)
                step[part] = LAYER_STEP * _evened(ahead).flatten()
        self.values.sub_(step, alpha=rate)

    @contextmanager
    def undone_unless(self, mask: Tensor | None) -> Iterator[None]:
        """A step within this block counts only if `mask` is true, which the host never reads."""
        before = [] if mask is None else [(mask, each, each.clone()) for each in self.tensors()]
        yield
        for is_kept, tensor, old in before:
            torch.where(is_kept, tensor, old, out=tensor)

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        return [self.values, self._moments, self._steps]

    def arrays(self) -> dict[str, Array]:
        state = zip(("weights", "moments", "steps"), self.tensors(), strict=True)
        return {name: tensor.cpu().numpy() for name, tensor in state}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.values = self.values.new_tensor(arrays["weights"])
        self._moments = self.values.new_tensor(arrays["moments"])
        self._steps.fill_(int(arrays["steps"]))

    def _count_step(self) -> tuple[Tensor, ...]:
        """Returns the share of each moment that gradients have filled since its start at zero."""
        return (1 - self._memories ** self._steps.add_(1)).unbind()
