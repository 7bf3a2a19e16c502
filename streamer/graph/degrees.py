"""Negatives of the target's type, drawn in proportion to degree^¾.

Each type has a Fenwick tree over its nodes, so a draw or an update takes at most 31 steps. Masses
are whole numbers, so trees rebuilt from the stored degrees draw just as the lost ones would have.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.draws import NEGATIVE, draw, scramble
from streamer.examples import BLANK
from streamer.graph.layout import MAX_CHANNELS, Events
from streamer.kernels import Array, Record, inlined, kernel, with_room

MASS_OF_ONE_EVENT = 4096
# A draw of the true target is made again. After this many, the negative stays blank.
MOST_DRAWS = 8

# Cells `start + 1` to `start + capacity`, a power of two. The last one sums the whole tree.
TREE = np.dtype([("start", "i8"), ("capacity", "i8"), ("size", "i8")], align=True)
MEMBER = np.dtype([("degree", "i8"), ("type", "i4"), ("rank", "i4")], align=True)


class Forest(NamedTuple):
    trees: Array  # TREE, by type
    members: Array  # MEMBER, by slot; ranks count from 1
    sums: Array  # by cell
    slots: Array  # by cell


@inlined
def _mass(degree: int) -> int:
    return int(MASS_OF_ONE_EVENT * math.sqrt(degree * math.sqrt(degree)))


@inlined
def _raise_degree(forest: Forest, slot: int, events: int) -> None:
    member = forest.members[slot]
    tree, gain = forest.trees[member.type], _mass(member.degree + events) - _mass(member.degree)
    member.degree += events
    cell = np.int64(member.rank)
    while cell <= tree.capacity:
        forest.sums[tree.start + cell] += gain
        cell += cell & -cell


@inlined
def _slot_at(forest: Forest, tree: Record, mass: int) -> int:
    """The node at which the running sum of masses first passes `mass`."""
    passed, stride = 0, tree.capacity >> 1
    while stride:
        block = forest.sums[tree.start + passed + stride]
        if block <= mass:
            mass -= block
            passed += stride
        stride >>= 1
    slot: int = forest.slots[tree.start + passed + 1]
    return slot


@kernel
def _count_degrees(forest: Forest, first_slot: int, degrees: Array) -> None:
    for row, degree in enumerate(degrees):
        if degree:
            _raise_degree(forest, first_slot + row, degree)


@kernel
def _draw_then_count(forest: Forest, stream: Array, events: Events, candidates: Array) -> None:
    for event, target in enumerate(events.target):
        tree = forest.trees[forest.members[target].type]
        total = forest.sums[tree.start + tree.capacity]
        bits = draw(stream[0].seed, stream[0].events + event, NEGATIVE)
        for column in range(1, candidates.shape[1]):
            for _ in range(MOST_DRAWS if total else 0):
                bits = scramble(bits)
                slot = _slot_at(forest, tree, bits % total)
                if slot != target:
                    candidates[event, column] = slot
                    break
        _raise_degree(forest, events.source[event], 1)
        if target != events.source[event]:
            _raise_degree(forest, target, 1)


class DegreeSampler:
    def __init__(self) -> None:
        # Each end of each relation may bring a type.
        trees = np.zeros(MAX_CHANNELS, TREE)
        self._forest = Forest(
            trees, np.zeros(1, MEMBER), np.zeros(1, np.int64), np.zeros(1, np.int32)
        )
        self._used_slots, self._used_cells = BLANK + 1, 1

    def catch_up(self, types: Array, degrees: Array) -> None:
        """Take in the nodes that are new here. Both arrays are by slot."""
        first, self._used_slots = self._used_slots, len(types)
        self._forest = self._forest._replace(members=with_room(self._forest.members, len(types)))
        self._forest.members["type"][first : len(types)] = types[first:]
        for node_type in np.unique(types[first:]):
            self._enrol(
                self._forest.trees[node_type], first + np.flatnonzero(types[first:] == node_type)
            )
        _count_degrees(self._forest, first, degrees[first : len(types)].copy())

    def draw(self, stream: Array, events: Events, candidates: Array) -> None:
        """Fill the blank `candidates[:, 1:]` of the stream's next events, and count the events."""
        _draw_then_count(self._forest, stream, events, candidates)

    def _enrol(self, tree: Record, slots: Array) -> None:
        ranks = tree["size"] + 1 + np.arange(len(slots))
        tree["size"] += len(slots)
        if tree["size"] > tree["capacity"]:
            self._move(tree, 1 << int(tree["size"]).bit_length())
        self._forest.members["rank"][slots] = ranks
        self._forest.slots[tree["start"] + ranks] = slots

    def _move(self, tree: Record, capacity: int) -> None:
        """To new cells. Of the added ones, those at powers of two cover all the old nodes."""
        old_start, old_capacity, start = int(tree["start"]), int(tree["capacity"]), self._used_cells
        self._used_cells += capacity + 1
        sums = with_room(self._forest.sums, self._used_cells)
        slots = with_room(self._forest.slots, self._used_cells)
        for cells in sums, slots:
            cells[start : start + old_capacity + 1] = cells[old_start:][: old_capacity + 1]
        for exponent in range(old_capacity.bit_length(), capacity.bit_length()):
            sums[start + (1 << exponent)] = sums[old_start + old_capacity]
        tree["start"], tree["capacity"] = start, capacity
        self._forest = self._forest._replace(sums=sums, slots=slots)
