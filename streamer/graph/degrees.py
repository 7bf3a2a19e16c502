"""Negatives of the target's type, drawn from the nodes in memory in proportion to degree^¾.

Each type has a Fenwick tree over groups of slots, so a draw or an update takes few steps. Masses
are whole numbers, so trees rebuilt from the stored degrees draw just as the lost ones would have.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.draws import NEGATIVE, draw, scramble
from streamer.examples import BLANK
from streamer.graph.layout import Events
from streamer.kernels import Array, inlined, kernel

MASS_OF_ONE_EVENT = 256
# A draw of the true target is made again. After this many, the negative stays blank.
MOST_DRAWS = 8
SLOTS_PER_CELL = 8

# A slot that is not enrolled has no mass, and gains none.
MEMBER = np.dtype([("mass", "i8"), ("degree", "i8"), ("type", "i4"), ("is_enrolled", "?")], True)


class Forest(NamedTuple):
    members: Array  # MEMBER, by slot
    sums: Array  # [types, 1 + cells]; cells count from 1 to a power of two, which sums them all


@inlined
def _set_degree(forest: Forest, slot: int, degree: int) -> None:
    member = forest.members[slot]
    mass = int(MASS_OF_ONE_EVENT * math.sqrt(degree * math.sqrt(degree)))
    cell, gain = 1 + np.int64(slot) // SLOTS_PER_CELL, mass - member.mass
    member.mass, member.degree = mass, degree
    while gain and cell < forest.sums.shape[1]:
        forest.sums[member.type, cell] += gain
        cell += cell & -cell


@inlined
def _slot_at(forest: Forest, node_type: int, mass: int) -> int:
    """The node at which the running sum of masses first passes `mass`."""
    passed, stride = 0, forest.sums.shape[1] >> 1
    while stride:
        block = forest.sums[node_type, passed + stride]
        if block <= mass:
            mass -= block
            passed += stride
        stride >>= 1
    slot = passed * SLOTS_PER_CELL - 1
    while mass >= 0:
        slot += 1
        mass -= forest.members[slot].mass * (forest.members[slot].type == node_type)
    return slot


@kernel
def _set_degrees(forest: Forest, slots: Array, degrees: Array) -> None:
    for row, slot in enumerate(slots):
        _set_degree(forest, slot, degrees[row])


@inlined
def _count_event(forest: Forest, slot: int) -> None:
    if forest.members[slot].is_enrolled:
        _set_degree(forest, slot, forest.members[slot].degree + 1)


@kernel
def _draw_then_count(
    forest: Forest, stream: Array, events: Events, types: Array, candidates: Array
) -> None:
    for event, target in enumerate(events.target):
        total = forest.sums[types[event], -1]
        bits = draw(stream[0].seed, stream[0].events + event, NEGATIVE)
        for column in range(1, candidates.shape[1]):
            for _ in range(MOST_DRAWS if total else 0):
                bits = scramble(bits)
                slot = _slot_at(forest, types[event], bits % total)
                if slot != target:
                    candidates[event, column] = slot
                    break
        _count_event(forest, events.source[event])
        if target != events.source[event]:
            _count_event(forest, target)


class DegreeSampler:
    def __init__(self) -> None:
        self._forest = Forest(np.zeros(2 * SLOTS_PER_CELL, MEMBER), np.zeros((1, 3), np.int64))

    def enrol(self, slots: Array, types: Array, degrees: Array) -> None:
        self.reserve(int(slots.max(initial=BLANK)) + 1, int(types.max(initial=0)) + 1)
        members = self._forest.members
        members["type"][slots], members["is_enrolled"][slots] = types, True
        _set_degrees(self._forest, slots.astype(np.int32), degrees.astype(np.int64))

    def dismiss(self, slots: Array) -> None:
        _set_degrees(self._forest, slots.astype(np.int32), np.zeros(len(slots), np.int64))
        self._forest.members["is_enrolled"][slots] = False

    def draw(self, stream: Array, events: Events, types: Array, candidates: Array) -> None:
        """Fill the blank `candidates[:, 1:]` of the stream's next events, and count the events.

        `types` are those of the targets.
        """
        _draw_then_count(self._forest, stream, events, types, candidates)

    def reserve(self, slots: int, types: int) -> None:
        members, sums = self._forest
        if slots > len(members) or types > len(sums):
            capacity = max(len(members), 1 << (slots - 1).bit_length())
            shape = max(types, len(sums)), 1 + capacity // SLOTS_PER_CELL
            self._forest = Forest(np.zeros(capacity, MEMBER), np.zeros(shape, np.int64))
            known = np.flatnonzero(members["is_enrolled"])
            self.enrol(known, members["type"][known], members["degree"][known])
