"""What of the graph goes into a commit, and how a graph comes back from the store."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from streamer.graph import packing
from streamer.graph.arena import PAIR_WORDS, WORD_BYTES, allocate
from streamer.graph.graph import Graph
from streamer.graph.layout import MAX_TARGETS, NODE
from streamer.kernels import Array
from streamer.packed import ROWS_PER_RUN, PackedRows, runs_by_key

# Usually enough for a run of nodes; a hub with many relations makes it grow.
RUN_WORDS = 2**19
_CAPACITY_WORD = NODE.fields["pairs_capacity"][1] // WORD_BYTES  # type: ignore[index]


def small_arrays(graph: Graph) -> dict[str, Array]:
    relations = graph.arrays.relations[: len(graph.schema.relations)]
    return {"stream": graph.arrays.stream, "targets": relations["targets"]["added"]}


def changed_rows(graph: Graph) -> dict[str, Iterator[PackedRows]]:
    """By table. An id is written once."""
    numbers = graph.numbers
    changed = np.flatnonzero(graph.arrays.changed[: graph.ids.used])
    new = changed[numbers[changed] > graph.last_stored_number]
    return {
        "ids": (graph.ids.pack(run, numbers[run]) for run in runs_by_key(new, numbers)),
        "nodes": _node_rows(graph, runs_by_key(changed, numbers)),
        "pairs": _pair_rows(graph, runs_by_key(changed, numbers)),
    }


def mark_stored(graph: Graph) -> None:
    changed = np.flatnonzero(graph.arrays.changed[: graph.ids.used])
    graph.arrays.nodes["changed_buckets"][changed] = 0
    graph.arrays.changed[changed] = False
    graph.last_stored_number = int(graph.stream["nodes"])


def restore(
    graph: Graph, small: Mapping[str, Array], rows: Callable[[str], Iterable[PackedRows]]
) -> None:
    """Fill a graph that is empty but for its schema."""
    graph.arrays.stream[:] = small["stream"]
    graph.last_stored_number = int(graph.stream["nodes"])
    for relation, added in zip(graph.arrays.relations, small["targets"].tolist(), strict=False):
        size = min(added, MAX_TARGETS)
        graph.reserve(2 * size)
        arena = graph.arrays.arena
        relation["targets"] = allocate(arena.words, arena.free, size), added
    for slots, numbers in graph.ids.restore(rows("ids")):
        graph.place(int(slots[0]), numbers)
    node_words = graph.arrays.nodes.view(np.int64)
    for run in rows("nodes"):
        words, offsets = run.data.view(np.int64), run.offsets // WORD_BYTES
        pair_words = PAIR_WORDS * int(words[offsets[:-1] + _CAPACITY_WORD].sum())
        # A block is at most four times its content: one entry takes a cache line.
        graph.reserve(4 * len(words) + pair_words)
        packing.unpack_nodes(graph.arrays, node_words, run.keys, words)
    for run in rows("pairs"):
        offsets = run.offsets // WORD_BYTES
        packing.unpack_pairs(graph.arrays, run.keys, offsets, run.data.view(np.int64))


def _packed(keys: Array, offsets: Array, words: Array) -> PackedRows:
    offsets = offsets[: len(keys) + 1]
    return PackedRows(keys, offsets * WORD_BYTES, words[: offsets[-1]].view(np.uint8))


def _node_rows(graph: Graph, runs: Iterable[Array]) -> Iterator[PackedRows]:
    node_words, size = graph.arrays.nodes.view(np.int64), RUN_WORDS
    for slots in runs:
        while len(slots):
            offsets, words = np.zeros(len(slots) + 1, np.int64), np.empty(size, np.int64)
            done = packing.pack_nodes(graph.arrays, node_words, slots, offsets, words)
            yield _packed(graph.numbers[slots[:done]], offsets, words)
            slots, size = slots[done:], size if done else 2 * size


def _pair_rows(graph: Graph, runs: Iterable[Array]) -> Iterator[PackedRows]:
    for slots in runs:
        while len(slots):
            keys, offsets = np.empty(ROWS_PER_RUN, np.int64), np.zeros(ROWS_PER_RUN + 1, np.int64)
            words = np.empty(RUN_WORDS, np.int64)
            done, count = packing.pack_pairs(graph.arrays, slots, keys, offsets, words)
            yield _packed(keys[:count], offsets, words)
            slots = slots[done:]
