"""The nodes whose vectors have the largest inner product with a query."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamer.queries.arrays import NO_SLOTS, Array, best, parts_of
from streamer.queries.upkeep import Upkeep
from streamer.queries.view import Read, View

# A type with up to this many nodes is always searched exactly.
MOST_EXACT = 32768
TRAINING_ROWS = 4096
# The index proposes this many nodes more than are wanted, and their live rows decide.
SPARE_PROPOSALS = 3072
# Codes clip the longest vectors, which are the likeliest to win, so those are always proposed.
LONGEST = 1024
# An exact search takes rows in parts that stay in the processor's cache.
ROWS_PER_PRODUCT = 2048
LEAST_LENGTH = 1e-12

Rows = Callable[[View, Array], Array]


def directions(view: View, slots: Array) -> Array:
    """The published vectors at length 1, whose inner product is the cosine."""
    vectors = view.model.vectors(slots)
    lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))
    vectors /= np.maximum(lengths, LEAST_LENGTH)[:, None]
    return vectors


def target_vectors(view: View, slots: Array) -> Array:
    return view.model.target_vectors(slots)


class Index(NamedTuple):
    codes: Any  # FAISS's
    slots: Array  # the type's members when it was built
    longest: Array


def _in_pairs(rows: Array) -> Array:
    """A code stands for two columns."""
    return np.pad(rows, ((0, 0), (0, 1))) if rows.shape[1] % 2 else rows


def _build(rows: Rows, read: Read, node_type: int) -> Index:
    """Four-bit product codes, all of which a search scans.

    Unlike a graph or clusters, they take seconds to build and assume nothing of how vectors lie.
    """
    import faiss

    def copy(slots: Array) -> Array:
        return _in_pairs(read(lambda view: rows(view, slots)))

    faiss.omp_set_num_threads(1)  # for this thread
    slots = read(lambda view: view.members(node_type))
    sample = copy(slots[:: max(len(slots) // TRAINING_ROWS, 1)][:TRAINING_ROWS].copy())
    width, squares = sample.shape[1], []
    # At length 1 distance gives the same order, and a code's error disturbs it far less.
    metric = faiss.METRIC_L2 if rows is directions else faiss.METRIC_INNER_PRODUCT
    codes = faiss.IndexPQFastScan(width, width // 2, 4, metric)
    codes.train(sample)
    for vectors in map(copy, parts_of(slots)):
        codes.add(vectors)
        squares.append(np.einsum("nd,nd->n", vectors, vectors))
    return Index(codes, slots, slots[best(np.concatenate(squares), LONGEST)])


class Nearest:
    def __init__(self, read: Read, rows: Rows) -> None:
        self._rows = rows
        self.indexes: Upkeep[int, Index] = Upkeep(read, partial(_build, rows))

    def search(
        self, view: View, node_type: int, query: Array, count: int, likely: Sequence[Array] = ()
    ) -> tuple[Array, Array]:
        """The best slots, and their products from the live rows.

        While a large type has no index, only the `likely` slots are searched, if any are given.
        """
        slots = view.members(node_type)
        if len(slots) > MOST_EXACT and (index := self.indexes.get(view, node_type)):
            _, places = index.codes.search(_in_pairs(query[None]), count + SPARE_PROPOSALS)
            proposed = np.union1d(index.slots[places[places >= 0]], index.longest)
            slots = np.concatenate([proposed, slots[len(index.slots) :]])  # and all newer nodes
        elif len(slots) > MOST_EXACT and likely:
            slots = np.unique(np.concatenate(likely))
        if not len(slots):
            return NO_SLOTS, np.zeros(0, np.float32)
        # Not `@`, which may start a thread for each core.
        rows = (self._rows(view, part) for part in parts_of(slots, ROWS_PER_PRODUCT))
        products = np.concatenate([np.einsum("nd,d->n", part, query) for part in rows])
        places = best(products, count)
        return slots[places], products[places]
