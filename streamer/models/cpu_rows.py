"""The row primitives of `rows.py` in their faster form for the CPU.

They skip padding, prefetch rows, and never hold a tensor of [examples, slots, dim]. A `width` is
one record with a `row` as long as the table's, so that loops are compiled for that length.
"""

import math

import numpy as np

from streamer.draws import FIRST_VECTOR, draw, scramble
from streamer.examples import BLANK
from streamer.kernels import CACHE_LINE_BYTES, Array, inlined, kernel, prefetch, vectorised

ROWS_AHEAD = 48
LINE_VALUES = CACHE_LINE_BYTES // 4


def width_of(dim: int) -> Array:
    return np.zeros(1, [("row", np.float32, (dim,))])


@inlined
def _prefetch_ahead(table: Array, slots: Array, rank: int, dim: int) -> None:
    slot = slots[min(rank + ROWS_AHEAD, len(slots) - 1)]
    for line in range(-(-dim // LINE_VALUES)):
        prefetch(table, slot, line)


@inlined
def _mentions(slots: Array, room: Array) -> tuple[Array, Array, Array]:
    """The slot, row and column of all but the padding. `room` is [3, slots.size].

    Padding falls irregularly, so a branch on it would often be mispredicted.
    """
    count = 0
    for example in range(slots.shape[0]):
        for column in range(slots.shape[1]):
            slot = slots[example, column]
            room[0, count], room[1, count], room[2, count] = slot, example, column
            count += slot != BLANK
    return room[0, :count], room[1, :count], room[2, :count]


@kernel
def gather(table: Array, slots: Array, out: Array) -> None:
    for rank, slot in enumerate(slots):
        _prefetch_ahead(table, slots, rank, table.shape[1])
        row, copy = table[slot], out[rank]
        for axis in range(len(row)):
            copy[axis] = row[axis]


@kernel
def differences(table: Array, pairs: Array, out: Array) -> None:
    for rank in range(len(pairs)):
        _prefetch_ahead(table, pairs[:, 1], rank, table.shape[1])
        first, second, difference = table[pairs[rank, 0]], table[pairs[rank, 1]], out[rank]
        for axis in range(len(first)):
            difference[axis] = first[axis] - second[axis]


@kernel
def assign(table: Array, changed: Array, slots: Array, rows: Array) -> None:
    for rank, slot in enumerate(slots):
        _prefetch_ahead(table, slots, rank, table.shape[1])
        row, new = table[slot], rows[rank]
        for axis in range(len(row)):
            row[axis] = new[axis]
        changed[slot] = True


@vectorised
def dots(table: Array, width: Array, slots: Array, queries: Array, room: Array, out: Array) -> None:
    dim, (named, examples, columns) = len(width[0].row), _mentions(slots, room)
    out[:] = 0
    for rank, slot in enumerate(named):
        _prefetch_ahead(table, named, rank, dim)
        row, query, total = table[slot], queries[examples[rank]], np.float32(0)
        for axis in range(dim):
            total += row[axis] * query[axis]
        out[examples[rank], columns[rank]] = total


@vectorised
def weighted_sums(
    table: Array, width: Array, slots: Array, weights: Array, room: Array, out: Array
) -> None:
    dim, (named, examples, columns) = len(width[0].row), _mentions(slots, room)
    cleared = 0  # rows of `out`, each just before its use, so that memory is passed over once
    for rank, slot in enumerate(named):
        _prefetch_ahead(table, named, rank, dim)
        while cleared <= examples[rank]:
            for axis in range(dim):
                out[cleared, axis] = 0
            cleared += 1
        row, total = table[slot], out[examples[rank]]
        weight = weights[examples[rank], columns[rank]]
        for axis in range(dim):
            total[axis] += weight * row[axis]
    out[cleared:] = 0


@inlined
def _chain(named: Array, first: Array, following: Array, distinct: Array) -> int:
    """Link each slot's mentions: `first[slot]`, then `following[mention]`, counted from 1."""
    count = 0
    for mention in range(len(named) - 1, -1, -1):
        prefetch(first, named[max(mention - ROWS_AHEAD, 0)], 0)
        slot = distinct[count] = named[mention]
        count += not first[slot]
        following[mention], first[slot] = first[slot], mention + 1
    return count


@vectorised
def adagrad(
    rows: tuple[Array, Array, Array, Array],
    width: Array,
    gradients: tuple[Array, Array, Array],
    constants: tuple[np.float32, np.float32, np.float32],
    room: Array,
) -> None:
    """One step for each slot. `room` is [5, slots.size], and `first` is zero before and after."""
    (table, energy, changed, first), (slots, coefficients, directions) = rows, gradients
    (rate, memory, floor), gradient, following = constants, width[0].row, room[3]
    dim, (named, examples, columns) = len(gradient), _mentions(slots, room)
    distinct = room[4, : _chain(named, first, following, room[4])]
    for rank, slot in enumerate(distinct):
        _prefetch_ahead(table, distinct, rank, dim)
        _prefetch_ahead(energy, distinct, rank, 1)
        _prefetch_ahead(changed, distinct, rank, 1)
        _prefetch_ahead(first, distinct, rank, 1)
        for axis in range(dim):
            gradient[axis] = 0
        mention, first[slot] = first[slot], 0
        while mention:
            example, column = examples[mention - 1], columns[mention - 1]
            direction, coefficient = directions[example], coefficients[example, column]
            for axis in range(dim):
                gradient[axis] += coefficient * direction[axis]
            mention = following[mention - 1]
        squares = np.float32(0)
        for axis in range(table.shape[1]):  # with `dim`, LLVM would unroll this into a scalar chain
            squares += gradient[axis] * gradient[axis]
        energy[slot] = memory * energy[slot] + squares / np.float32(dim)
        row, step = table[slot], rate / np.float32(math.sqrt(energy[slot] + floor))
        for axis in range(dim):
            row[axis] -= step * gradient[axis]
        changed[slot] = True


@kernel
def unit_vectors(seed: int, numbers: Array, out: Array) -> None:
    """For each node number, its own random corner of a cube, of length 1."""
    side = np.float32(1 / math.sqrt(out.shape[1]))
    for row, number in enumerate(numbers):
        bits = draw(seed, number, FIRST_VECTOR)
        for axis in range(out.shape[1]):
            if axis % 32 == 0:
                bits = scramble(bits)
            out[row, axis] = side * np.float32(2 * (bits >> (axis % 32) & 1) - 1)


@kernel
def pack(table: Array, energy: Array, slots: Array, out: Array) -> None:
    for rank, slot in enumerate(slots):
        _prefetch_ahead(table, slots, rank, table.shape[1])
        row, copy = table[slot], out[rank]
        for axis in range(len(row)):
            copy[axis] = row[axis]
        copy[len(row)] = energy[slot]


@kernel
def unpack(table: Array, energy: Array, slots: Array, rows: Array) -> None:
    for rank, slot in enumerate(slots):
        row, new = table[slot], rows[rank]
        for axis in range(len(row)):
            row[axis] = new[axis]
        energy[slot] = new[len(row)]
