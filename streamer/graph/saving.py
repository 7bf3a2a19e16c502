"""Nodes as rows and back: those of a commit, and the whole nodes that are spilled."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from streamer.graph import packing
from streamer.graph.arena import IN_USE, PAIR_WORDS, WORD_BYTES
from streamer.graph.graph import Graph
from streamer.graph.ids import Texts, texts_of, unpacked_ids
from streamer.graph.layout import NODE, PAIR
from streamer.graph.pairs import BUCKET_SIZE
from streamer.graph.spans import gather_spans, scatter_spans
from streamer.graph.targets import TargetLists
from streamer.kernels import Array
from streamer.packed import ROWS_PER_RUN, PackedRows, runs_by_key

# Usually enough for a run of nodes; a hub with many relations makes it grow.
RUN_WORDS = 2**19
SLOT = np.dtype("<i4")


def small_arrays(graph: Graph, lists: TargetLists) -> dict[str, Array]:
    own = {"stream": graph.arrays.stream, "returning": graph.returning}
    return own | {"words": graph.arrays.arena.free[IN_USE]} | lists.small_arrays()


def changed_rows(graph: Graph, lists: TargetLists) -> dict[str, Iterator[PackedRows]]:
    """By table. An id is written once for each stay in memory, with its slot."""
    numbers = graph.numbers
    changed = np.flatnonzero(graph.arrays.changed[: graph.ids.used])
    return {
        "ids": _id_rows(graph, runs_by_key(changed[~graph.is_stored[changed]], numbers)),
        "nodes": _node_rows(graph, runs_by_key(changed, numbers)),
        "pairs": _pair_rows(graph, runs_by_key(changed, numbers)),
        "negatives": lists.changed_rows(),
    }


def stored_keys(graph: Graph, slots: Array) -> dict[str, Array]:
    """By table, the keys that commits have written for these nodes."""
    nodes = graph.arrays.nodes
    numbers, buckets = nodes["number"][slots], -(-nodes["pairs_capacity"][slots] // BUCKET_SIZE)
    ranks = np.arange(buckets.sum()) - (buckets.cumsum() - buckets).repeat(buckets)
    pairs = numbers.repeat(buckets) << packing.BUCKET_BITS | ranks
    return {"ids": numbers, "nodes": numbers, "pairs": pairs}


def mark_stored(graph: Graph, lists: TargetLists) -> None:
    changed = np.flatnonzero(graph.arrays.changed[: graph.ids.used])
    graph.arrays.nodes["changed_buckets"][changed] = 0
    graph.arrays.changed[changed], graph.is_stored[changed] = False, True
    lists.mark_stored()


def restore(
    graph: Graph,
    lists: TargetLists,
    small: dict[str, Array],
    rows: Callable[[str], Iterable[PackedRows]],
) -> None:
    """Fill a graph that is empty but for its schema. `Graph.resume` must follow."""
    graph.arrays.stream[:] = small["stream"]
    graph.reserve(int(small["words"]))
    lists.restore(small, rows("negatives"))
    graph.ids.restore(1 + int(graph.stream["slots"]), _entered_ids(graph, rows("ids")))
    graph.make_room()
    graph.is_stored[graph.ids.occupied()] = True
    for run in rows("nodes"):
        _unpack_nodes(graph, graph.slots_of(run.keys), run)
    for run in rows("pairs"):
        offsets = run.offsets // WORD_BYTES
        packing.unpack_pairs(graph.arrays, run.keys, offsets, run.data.view(np.int64))


def pack_whole(graph: Graph, slots: Array) -> dict[str, list[bytes]]:
    """By part, a value for each node."""
    nodes, parts = graph.arrays.nodes, defaultdict[str, list[bytes]](list)
    starts, lengths = (
        PAIR.itemsize * nodes[field][slots].astype(np.int64)
        for field in ("pairs_start", "pairs_capacity")
    )
    parts["ids"] = graph.ids.pack(slots, slots).values()
    parts["pairs"] = gather_spans(graph.arrays.arena.words, starts, lengths, slots).values()
    for run in _node_rows(graph, [slots.astype(np.int64)]):
        parts["nodes"] += run.values()
    return parts


def unpack_whole(graph: Graph, slots: Array, parts: Mapping[str, PackedRows]) -> None:
    """Into the slots that their ids have been given."""
    _unpack_nodes(graph, slots, parts["nodes"])
    starts = PAIR.itemsize * graph.arrays.nodes["pairs_start"][slots]
    scatter_spans(parts["pairs"], graph.arrays.arena.words, starts)


def records_of(graph: Graph, slots: Array) -> Array:
    """A copy of their NODE records, taken as words because NumPy goes field by field."""
    nodes = graph.arrays.nodes
    return nodes.view(np.int64).reshape(len(nodes), -1)[slots].view(NODE)[:, 0]


def _records_in(run: PackedRows) -> Array:
    """The NODE records with which the rows of nodes start."""
    lengths = np.full(len(run.keys), NODE.itemsize)
    return gather_spans(run.data, run.offsets[:-1], lengths, run.keys).data.view(NODE)


def _entered_ids(graph: Graph, runs: Iterable[PackedRows]) -> Iterator[tuple[Array, Texts]]:
    for run in runs:
        starts, stops = run.offsets[:-1], run.offsets[1:] - SLOT.itemsize
        slots = run.data[stops[:, None] + np.arange(SLOT.itemsize)].view(SLOT).ravel()
        graph.enter(run.keys, slots)
        ids = gather_spans(run.data, starts, stops - starts, run.keys)
        yield slots, texts_of(*unpacked_ids(ids))


def _unpack_nodes(graph: Graph, slots: Array, run: PackedRows) -> None:
    words = run.data.view(np.int64)
    # A block is at most four times its content: one entry takes a cache line.
    graph.reserve(4 * len(words) + PAIR_WORDS * int(_records_in(run)["pairs_capacity"].sum()))
    packing.unpack_nodes(graph.arrays, graph.arrays.nodes.view(np.int64), slots, words)


def _packed(keys: Array, offsets: Array, words: Array) -> PackedRows:
    offsets = offsets[: len(keys) + 1]
    return PackedRows(keys, offsets * WORD_BYTES, words[: offsets[-1]].view(np.uint8))


def _id_rows(graph: Graph, runs: Iterable[Array]) -> Iterator[PackedRows]:
    for slots in runs:
        keys, offsets, data = graph.ids.pack(slots, graph.numbers[slots])
        data = np.insert(data, offsets[1:].repeat(SLOT.itemsize), slots.astype(SLOT).view(np.uint8))
        yield PackedRows(keys, offsets + SLOT.itemsize * np.arange(len(offsets)), data)


def _node_rows(graph: Graph, runs: Iterable[Array]) -> Iterator[PackedRows]:
    size = RUN_WORDS
    for slots in runs:
        while len(slots):
            offsets, words = np.zeros(len(slots) + 1, np.int64), np.empty(size, np.int64)
            node_words = graph.arrays.nodes.view(np.int64)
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
