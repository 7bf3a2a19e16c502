"""The nodes whose vectors have the largest inner product with a query."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamer.queries.arrays import Array, best, distinct, parts_of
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
    numbers: Array  # the type's members when it was built
    longest: Array


def _in_pairs(rows: Array) -> Array:
    """A code stands for two columns."""
    return np.pad(rows, ((0, 0), (0, 1))) if rows.shape[1] % 2 else rows


def _build(rows: Rows, read: Read, node_type: int) -> Index:
    """Four-bit product codes, all of which a search scans.

    Unlike a graph or clusters, they take seconds to build and assume nothing of how vectors lie.
    """
    import faiss

    def copy(part: Array) -> Array:
        return _in_pairs(read(lambda view: view.read_nodes(part, partial(rows, view))[0]))

    faiss.omp_set_num_threads(1)  # for this thread
    numbers = read(lambda view: view.members(node_type))
    sample = copy(numbers[:: max(len(numbers) // TRAINING_ROWS, 1)][:TRAINING_ROWS])
    width, squares = sample.shape[1], []
    # At length 1 distance gives the same order, and a code's error disturbs it far less.
    metric = faiss.METRIC_L2 if rows is directions else faiss.METRIC_INNER_PRODUCT
    codes = faiss.IndexPQFastScan(width, width // 2, 4, metric)
    codes.train(sample)
    for vectors in map(copy, parts_of(numbers, ROWS_PER_PRODUCT)):
        codes.add(vectors)
        squares.append(np.einsum("nd,nd->n", vectors, vectors))
    longest = best(np.concatenate(squares), 0 if rows is directions else LONGEST)
    return Index(codes, numbers, numbers[longest])


class Nearest:
    def __init__(self, read: Read, rows: Rows) -> None:
        self._read, self._rows = read, rows
        self.indexes: Upkeep[int, Index] = Upkeep(read, partial(_build, rows))

    def search(
        self, view: View, node_type: int, query: Array, count: int, likely: Sequence[Array] = ()
    ) -> tuple[Array, Array]:
        """The best slots, and their products from the live rows.

        While a large type has no index, only the `likely` numbers are searched, if any are given.
        """
        numbers = view.members(node_type)
        if len(numbers) > MOST_EXACT and (index := self.indexes.get(view, node_type)):
            _, places = index.codes.search(_in_pairs(query[None]), count + SPARE_PROPOSALS)
            proposed = distinct(index.numbers[places[places >= 0]], index.longest)
            newer = numbers[numbers.searchsorted(index.numbers[-1], "right") :]
            numbers = np.concatenate([proposed, newer])
        elif len(numbers) > MOST_EXACT and likely:
            numbers = distinct(*likely)
        numbers, products = self._best(lambda look: look(view), numbers, query, count)
        return view.graph.find_numbers(numbers), products

    def needs_scouting(self, view: View, node_type: int) -> bool:
        """Whether a search would read so many spilled nodes as to hold up the stream."""
        return view.beyond.spilled(node_type) > MOST_EXACT and not self.indexes.get(view, node_type)

    def scout(self, node_type: int, query: Array, count: int) -> Array:
        """Likely numbers for `search`, from many short reads. So call this outside a `Read`."""
        numbers = self._read(lambda view: view.members(node_type))
        return self._best(self._read, numbers, query, count + SPARE_PROPOSALS)[0]

    def _best(self, read: Read, numbers: Array, query: Array, count: int) -> tuple[Array, Array]:
        if not len(numbers):
            return numbers, np.zeros(0, np.float32)

        def products_of(part: Array, view: View) -> Array:
            rows, exists = view.read_nodes(part, partial(self._rows, view))
            # Not `@`, which may start a thread for each core.
            return np.where(exists, np.einsum("nd,d->n", rows, query), -np.inf)

        parts = parts_of(numbers, ROWS_PER_PRODUCT)
        products = np.concatenate([read(partial(products_of, part)) for part in parts])
        places = best(products, count)
        places = places[products[places] > -np.inf]
        return numbers[places], products[places]
