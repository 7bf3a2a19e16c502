"""The row primitives of `rows.py` in their faster form for the CPU.

They skip padding, prefetch rows, and never hold a tensor of [examples, slots, dim].
"""

import math

import numpy as np

from streamer.draws import FIRST_VECTOR, draw, scramble
from streamer.examples import BLANK
from streamer.kernels import CACHE_LINE_BYTES, Array, inlined, kernel, prefetch, vectorised

EXAMPLES_AHEAD = 4
ROWS_AHEAD = 8


@inlined
def _prefetch_row(table: Array, slot: int) -> None:
    if slot != BLANK:
        for line in range(table.strides[0] // CACHE_LINE_BYTES):
            prefetch(table, slot, line)


@kernel
def gather(table: Array, slots: Array, out: Array) -> None:
    for rank, slot in enumerate(slots):
        _prefetch_row(table, slots[min(rank + ROWS_AHEAD, len(slots) - 1)])
        row, copy = table[slot], out[rank]
        for axis in range(len(row)):
            copy[axis] = row[axis]


@kernel
def differences(table: Array, pairs: Array, out: Array) -> None:
    for rank in range(len(pairs)):
        _prefetch_row(table, pairs[min(rank + ROWS_AHEAD, len(pairs) - 1), 1])
        first, second, difference = table[pairs[rank, 0]], table[pairs[rank, 1]], out[rank]
        for axis in range(len(first)):
            difference[axis] = first[axis] - second[axis]


@kernel
def assign(table: Array, changed: Array, slots: Array, rows: Array) -> None:
    for rank, slot in enumerate(slots):
        _prefetch_row(table, slots[min(rank + ROWS_AHEAD, len(slots) - 1)])
        row, new = table[slot], rows[rank]
        for axis in range(len(row)):
            row[axis] = new[axis]
        changed[slot] = True


@vectorised
def dots(table: Array, slots: Array, queries: Array, out: Array) -> None:
    for example in range(len(slots)):
        ahead = min(example + EXAMPLES_AHEAD, len(slots) - 1)
        for column in range(slots.shape[1]):
            _prefetch_row(table, slots[ahead, column])
            slot, total = slots[example, column], np.float32(0)
            if slot != BLANK:
                row, query = table[slot], queries[example]
                for axis in range(len(row)):
                    total += row[axis] * query[axis]
            out[example, column] = total


@vectorised
def weighted_sums(table: Array, slots: Array, weights: Array, out: Array) -> None:
    for example in range(len(slots)):
        ahead, total = min(example + EXAMPLES_AHEAD, len(slots) - 1), out[example]
        for axis in range(len(total)):
            total[axis] = 0
        for column in range(slots.shape[1]):
            _prefetch_row(table, slots[ahead, column])
            if slots[example, column] != BLANK:
                row, weight = table[slots[example, column]], weights[example, column]
                for axis in range(len(row)):
                    total[axis] += weight * row[axis]


@kernel
def chain_mentions(slots: Array, first: Array, following: Array, distinct: Array) -> int:
    """Link each slot's mentions: `first[slot]`, then `following[mention]`, counted from 1."""
    count = 0
    for mention in range(len(slots) - 1, -1, -1):
        slot = slots[mention]
        if slot != BLANK:
            if not first[slot]:
                distinct[count] = slot
                count += 1
            following[mention] = first[slot]
            first[slot] = mention + 1
    return count


@vectorised
def adagrad(
    rows: tuple[Array, Array, Array],
    chains: tuple[Array, Array, Array],
    coefficients: Array,
    directions: Array,
    constants: tuple[np.float32, np.float32, np.float32],
    gradient: Array,
) -> None:
    """One step for each chained slot. Leaves `first` zero again; `gradient` is scratch."""
    (table, energy, changed), (first, following, distinct) = rows, chains
    rate, memory, floor = constants
    columns = coefficients.shape[1]
    for rank, slot in enumerate(distinct):
        ahead = distinct[min(rank + ROWS_AHEAD, len(distinct) - 1)]
        _prefetch_row(table, ahead)
        prefetch(energy, ahead, 0)
        for axis in range(len(gradient)):
            gradient[axis] = 0
        mention, first[slot] = first[slot] - 1, 0
        while mention >= 0:
            example = np.uint32(mention) // np.uint32(columns)
            direction = directions[example]
            coefficient = coefficients[example, mention - np.int64(example) * columns]
            for axis in range(len(gradient)):
                gradient[axis] += coefficient * direction[axis]
            mention = following[mention] - 1
        squares = np.float32(0)
        for axis in range(len(gradient)):
            squares += gradient[axis] * gradient[axis]
        energy[slot] = memory * energy[slot] + squares / np.float32(len(gradient))
        row, step = table[slot], rate / np.float32(math.sqrt(energy[slot] + floor))
        for axis in range(len(gradient)):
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
