"""A table with a vector per node. Every gather and every update of rows goes through here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from streamer.examples import BLANK
from streamer.kernels import Array, aligned_zeros, with_room
from streamer.models import cpu_rows
from streamer.models.device import allocating, upload
from streamer.packed import ChangedRows, PackedRows

# Adagrad's sum forgets a little at each of a row's steps, so a row never stops learning.
ENERGY_MEMORY = 0.995
ENERGY_FLOOR = 1e-4
# Moving a table costs a GPU all its recorded steps, so a small one grows in few, long strides.
FIRST_DEVICE_ROWS, SMALL_TABLE_BYTES = 2**16, 2**27


class RowGradient(NamedTuple):
    """Row `slots[n, c]` has the gradient `coefficients[n, c] * directions[n]`."""

    slots: Tensor  # [N, C]
    coefficients: Tensor  # [N, C]
    directions: Tensor  # [N, dim]

    def masked(self, mask: Tensor | None) -> "RowGradient":
        """If `mask` is false, this names only BLANK, and so moves no row."""
        return self if mask is None else self._replace(slots=self.slots * mask)


def dense_gradient(slots: Tensor, gradients: Tensor) -> RowGradient:
    """Of rows that were gathered: `slots` [...] and `gradients` [..., dim]."""
    column = slots.reshape(-1, 1)
    return RowGradient(column, gradients.new_ones(column.shape), gradients.reshape(len(column), -1))


def _array(tensor: Tensor, dtype: type[np.generic] = np.float32) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True), dtype)


class RowTable:
    """This form runs on any device. `CpuRowTable` gives the same results, faster."""

    def __init__(self, dim: int, device: torch.device) -> None:
        self.device = device
        self.values = self._zeros((1, dim), np.float32)
        self.energy = self._zeros((1,), np.float32)
        self.changed = self._zeros((1,), np.bool_)
        self._scratch = self._zeros((1,), np.int32)  # on the CPU, zero between calls

    @property
    def bytes_per_row(self) -> int:
        return sum(column.nbytes for column in self.tensors()) // len(self.values)

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        return [self.values, self.energy, self.changed, self._scratch]

    @allocating
    def reserve(self, slots: int) -> None:
        if slots <= len(self.values):
            return
        growth = 4 if self.values.nbytes < SMALL_TABLE_BYTES else 2
        length = max(slots, growth * len(self.values), FIRST_DEVICE_ROWS)
        values = self._zeros((length, self.values.shape[1]), np.float32)
        energy, changed = self._zeros((length,), np.float32), self._zeros((length,), np.bool_)
        scratch = self._zeros((length,), np.int32)
        for old, new in (self.values, values), (self.energy, energy), (self.changed, changed):
            new[: len(old)] = old
        self.values, self.energy, self.changed, self._scratch = values, energy, changed, scratch

    def gather(self, slots: Tensor) -> Tensor:
        """[...] slots to a copy of their rows, [..., dim]."""
        return self.values.index_select(0, slots.reshape(-1)).view(*slots.shape, -1)

    def differences(self, pairs: Tensor) -> Tensor:
        """[N, 2] slots to the first one's row less the second's, [N, dim]."""
        return self.gather(pairs[:, 0]).sub_(self.gather(pairs[:, 1]))

    def places_to_read(self, is_needed: Tensor) -> Tensor:
        """Flat indices, of at least the true places. Here all, so that the shape is fixed."""
        return torch.arange(is_needed.numel(), device=self.device)

    def if_trained(self, slots: Tensor) -> Tensor:
        """The slots, with BLANK for those whose rows no step has moved."""
        return slots * (self.energy[slots] > 0)

    def assign(self, slots: Tensor, rows: Tensor) -> None:
        """Replace the rows of distinct slots. BLANK may pad them, and stays zero."""
        index = slots.long()
        self.values.index_copy_(0, index, rows)[BLANK].zero_()
        self.changed.index_fill_(0, index, True)

    def dots(self, slots: Tensor, queries: Tensor) -> Tensor:
        """⟨row of slots[n, c], queries[n]⟩ as [N, C]. Differentiable in the queries."""
        if not queries.requires_grad:
            return self.plain_dots(slots, queries)
        result: Tensor = _Dots.apply(self, slots, queries)
        return result

    def weighted_sums(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Σ_c weights[n, c] · row of slots[n, c] as [N, dim]. Differentiable in the weights."""
        if not weights.requires_grad:
            return self.plain_sums(slots, weights)
        result: Tensor = _Sums.apply(self, slots, weights)
        return result

    def descend(self, gradient: RowGradient, rate: float) -> None:
        """One step of row-wise Adagrad, on the sum of each row's gradients. BLANK stays zero."""
        slots = gradient.slots.reshape(-1).long()
        each = (gradient.coefficients[:, :, None] * gradient.directions[:, None]).flatten(0, 1)
        # Sum at whichever mention of a slot is written last. Unlike `unique`, this keeps shapes
        # fixed. Padding is not summed, because atomic additions to one row wait for each other.
        mentions = torch.arange(len(slots), dtype=torch.int32, device=self.device)
        owners = self._scratch.scatter_(0, slots, mentions).index_select(0, slots)
        owners = owners.where(slots != BLANK, mentions)
        summed = torch.zeros_like(each).index_add_(0, owners, each).index_select(0, owners)
        energy = ENERGY_MEMORY * self.energy[slots] + summed.square().mean(1)
        self.energy.index_copy_(0, slots, energy)[BLANK].zero_()
        step = summed.mul_((energy + ENERGY_FLOOR).rsqrt_()[:, None])
        self.assign(slots, self.gather(slots).sub_(step, alpha=rate))

    @allocating
    def packed(self, slots: Array, keys: Array) -> PackedRows:
        """A row is the vector, then its energy."""
        (index,) = upload([slots], self.device)
        rows = torch.cat([self.gather(index), self.energy[index, None]], 1)
        return PackedRows.of_equal_rows(keys, rows.cpu().numpy())

    def changed_rows(self) -> ChangedRows:
        slots = np.flatnonzero(self.changed.cpu().numpy())
        return ChangedRows(slots[slots != BLANK], self.packed)

    def mark_stored(self) -> None:
        self.changed.zero_()

    @allocating
    def restore(self, slots: Array, run: PackedRows, *, is_stored: bool) -> None:
        """The reverse of `packed`. Unless the rows are stored, the next commit will hold them."""
        values = run.data.view(np.float32).reshape(len(slots), -1)
        index, rows = upload([slots.astype(np.int64), values], self.device)
        self.values.index_copy_(0, index, rows[:, :-1])
        self.energy.index_copy_(0, index, rows[:, -1])
        self.changed.index_fill_(0, index, not is_stored)

    @allocating
    def wipe(self, slots: Array) -> None:
        """Leave nothing for the slots' next owners."""
        (index,) = upload([slots.astype(np.int64)], self.device)
        for column in self.values, self.energy, self.changed:
            column.index_fill_(0, index, 0)

    def plain_dots(self, slots: Tensor, queries: Tensor) -> Tensor:
        return (self.gather(slots) * queries[:, None]).sum(2)

    def plain_sums(self, slots: Tensor, weights: Tensor) -> Tensor:
        return embedding_bag(slots, self.values, per_sample_weights=weights, mode="sum")

    def _zeros(self, shape: tuple[int, ...], dtype: type[np.generic]) -> Tensor:
        return torch.from_numpy(np.zeros(0, dtype)).new_zeros(shape, device=self.device)


class CpuRowTable(RowTable):
    def __init__(self, dim: int, device: torch.device) -> None:
        super().__init__(dim, device)
        self._width = cpu_rows.width_of(dim)
        # The same memory as `tensors`, which a conversion at every call would slow down.
        self._arrays: Any = tuple(column.numpy() for column in self.tensors())

    def reserve(self, slots: int) -> None:
        if slots > len(self.values):
            self._arrays = tuple(with_room(array, slots) for array in self._arrays)
            shortest = min(map(len, self._arrays))
            columns = (torch.from_numpy(array[:shortest]) for array in self._arrays)
            self.values, self.energy, self.changed, self._scratch = columns

    def gather(self, slots: Tensor) -> Tensor:
        table, index = self._arrays[0], _array(slots, np.int32)
        out = self.values.new_empty(*index.shape, table.shape[1])  # unlike NumPy's, aligned
        rows = out.numpy().reshape(-1, table.shape[1])
        cpu_rows.gather(table, index.reshape(-1), rows)
        return out

    def differences(self, pairs: Tensor) -> Tensor:
        out = aligned_zeros((len(pairs), self.values.shape[1]), np.float32)
        cpu_rows.differences(self._arrays[0], _array(pairs, np.int32), out)
        return torch.from_numpy(out)

    def places_to_read(self, is_needed: Tensor) -> Tensor:
        return is_needed.flatten().nonzero()[:, 0]

    def assign(self, slots: Tensor, rows: Tensor) -> None:
        table, _, changed, _ = self._arrays
        cpu_rows.assign(table, changed, _array(slots, np.int32), _array(rows))

    def descend(self, gradient: RowGradient, rate: float) -> None:
        slots = _array(gradient.slots, np.int32)
        cpu_rows.adagrad(
            self._arrays,
            self._width,
            (slots, _array(gradient.coefficients), _array(gradient.directions)),
            (np.float32(rate), np.float32(ENERGY_MEMORY), np.float32(ENERGY_FLOOR)),
            np.empty((5, slots.size), np.uint32),
        )

    def packed(self, slots: Array, keys: Array) -> PackedRows:
        rows = np.empty((len(slots), self.values.shape[1] + 1), np.float32)
        cpu_rows.pack(self.values.numpy(), self.energy.numpy(), np.asarray(slots, np.int32), rows)
        return PackedRows.of_equal_rows(keys, rows)

    def restore(self, slots: Array, run: PackedRows, *, is_stored: bool) -> None:
        rows = run.data.view(np.float32).reshape(len(slots), self.values.shape[1] + 1)
        self.changed.numpy()[slots] = not is_stored
        cpu_rows.unpack(self.values.numpy(), self.energy.numpy(), np.asarray(slots, np.int32), rows)

    def plain_dots(self, slots: Tensor, queries: Tensor) -> Tensor:
        return self._by_mention(cpu_rows.dots, slots, queries, slots.shape[1])

    def plain_sums(self, slots: Tensor, weights: Tensor) -> Tensor:
        return self._by_mention(cpu_rows.weighted_sums, slots, weights, self._arrays[0].shape[1])

    def _by_mention(
        self, kernel: Callable[..., None], slots: Tensor, factors: Tensor, columns: int
    ) -> Tensor:
        index = _array(slots, np.int32)
        room, out = np.empty((3, index.size), np.uint32), self.values.new_empty(len(index), columns)
        kernel(self._arrays[0], self._width, index, _array(factors), room, out.numpy())
        return out


def row_table(dim: int, device: torch.device) -> RowTable:
    return (CpuRowTable if device.type == "cpu" else RowTable)(dim, device)


# Each of these two is the other's derivative. Neither keeps rows for the backward pass, so a table
# must not change between the two passes.
class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: RowTable, slots: Tensor, queries: Tensor) -> Tensor:
        context.table, context.slots = table, slots
        return table.plain_dots(slots, queries)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.table.plain_sums(context.slots, gradients[0])


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: RowTable, slots: Tensor, weights: Tensor) -> Tensor:
        context.table, context.slots = table, slots
        return table.plain_sums(slots, weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.table.plain_dots(context.slots, gradients[0])
