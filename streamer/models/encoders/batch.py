"""The neighbourhood batch: `Surroundings` without their padding, as lists of edges per layer.

It is laid out on the host, so that the device never has to report a shape.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.examples import BLANK, Reach, Surroundings
from streamer.models.device import upload

Array = NDArray[Any]

# The kind of the edge from a node to itself. Channel or path k is kind 1 + k.
SELF = 0
# Rows are padded to blocks of one kind, so that any number of relations takes one batched product.
BLOCK = 64


class Links(NamedTuple):
    """E edges, on the host."""

    centre: Array  # [E] the node that receives, of N
    source: Array  # [E] the row of the layer below that it hears
    kind: Array
    age: Array


class Edges(NamedTuple):
    """One layer's work. A group is the edges of one node that share a softmax.

    Of the P rows, some are edges, some the groups' own nodes, and the rest padding. Only edges
    have a group below G.
    """

    own: Tensor  # [N] each node's row in the layer below
    source: Tensor  # [P] rows of the layer below
    age: Tensor  # [P]
    group: Tensor  # [P]
    block_kind: Tensor  # [P / BLOCK]
    group_own: Tensor  # [G] the row, of P, with the group's own node
    group_centre: Tensor  # [G] of N
    group_kind: Tensor  # [G]
    place: Tensor  # [E] each link's row, of P
    links: Links


class Batch(NamedTuple):
    slots: Array  # [U] the distinct nodes, whose input vectors lie below the first layer
    layers: list[Edges]  # the last one's nodes are the centres
    instances: Edges | None  # from the centres along meta-paths, over the input vectors


def batch_of(
    around: Surroundings[Array], reach: Reach, by_relation: bool, device: torch.device
) -> Batch:
    """With `by_relation`, each relation of a node is a group, and the node itself is one more."""
    count, far_stop = len(around.centre), reach.near * (1 + reach.far)
    row, column = np.nonzero(around.slots != BLANK)
    mentions = np.concatenate([around.centre, around.slots[row, column]])
    slots, inputs = np.unique(mentions, return_inverse=True)
    every = Links(row, inputs[count:], 1 + around.kind[row, column], around.age[row, column])

    def among(is_wanted: Array) -> Links:
        return Links(*(each[is_wanted] for each in every))

    def layer(own: Array, links: Links) -> Edges:
        if by_relation:
            nothing = np.zeros(len(own), np.int32)
            loops = Links(np.arange(len(own)), own, SELF + nothing, nothing.astype(np.float32))
            links = _joined(loops, links)
        return _edges(own, links, links.kind if by_relation else np.ones_like(links.kind), device)

    is_near, own = column < reach.near, inputs[:count]
    near = among(is_near)
    if reach.far:
        is_far = ~is_near & (column < far_stop)
        hidden = np.zeros((count, reach.near), np.int64)
        hidden[row[is_near], column[is_near]] = count + np.arange(len(near.centre))
        parents = hidden[row[is_far], (column[is_far] - reach.near) // reach.far]
        far = among(is_far)._replace(centre=parents)
        layers = [
            layer(np.concatenate([own, near.source]), _joined(near, far)),
            layer(np.arange(count), near._replace(source=count + np.arange(len(near.centre)))),
        ]
    else:
        layers = [layer(own, near)]
    along = among(column >= far_stop)
    return Batch(slots, layers, _edges(own, along, along.kind, device) if reach.walks else None)


def _joined(first: Links, second: Links) -> Links:
    return Links(*map(np.concatenate, zip(first, second, strict=True)))


def _edges(own: Array, links: Links, kind: Array, device: torch.device) -> Edges:
    keys, group = np.unique(kind.astype(np.int64) * len(own) + links.centre, return_inverse=True)
    group_kind, group_centre = np.divmod(keys, len(own))
    # Loops come first among both the links and the groups, and are their own nodes' rows.
    loops = int(np.count_nonzero(group_kind == SELF))
    places, block_kind = _in_blocks(np.concatenate([kind, group_kind[loops:]]))
    place, rows = places[: len(kind)], BLOCK * len(block_kind)
    source, age = np.zeros(rows, np.int64), np.zeros(rows, np.float32)
    groups = np.full(rows, len(keys))
    source[places] = np.concatenate([links.source, own[group_centre[loops:]]])
    age[place], groups[place] = links.age, group
    group_own = np.concatenate([place[:loops], places[len(kind) :]])
    arrays = own, source, age, groups, block_kind, group_own, group_centre, group_kind, place
    return Edges._make([*upload(arrays, device), links])


def _in_blocks(kinds: Array) -> tuple[Array, Array]:
    """A row for each item such that a block holds one kind, and each block's kind."""
    order, counts = np.argsort(kinds.astype(np.int16), kind="stable"), np.bincount(kinds)
    blocks = -(-counts // BLOCK)
    padding = BLOCK * blocks - counts
    places = np.empty(len(kinds), np.int64)
    places[order] = np.arange(len(kinds)) + (padding.cumsum() - padding).repeat(counts)
    return places, np.arange(len(counts)).repeat(blocks)
