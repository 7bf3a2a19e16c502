"""Nodes as rows and back: those of a commit, and the whole nodes that are spilled."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from streamer.graph import packing
from streamer.graph.arena import HEADROOM_WORDS, IN_USE
from streamer.graph.graph import Graph
from streamer.graph.ids import Texts, texts_of
from streamer.graph.layout import NODE
from streamer.graph.pairs import BUCKET_SIZE, BUCKETS_PER_MASK
from streamer.graph.spans import gather_spans, joined
from streamer.graph.squeezing import HALF
from streamer.graph.targets import TargetLists
from streamer.kernels import Array
from streamer.packed import ROWS_PER_RUN, ChangedRows, PackedRows, Reader

# Usually enough for a node; hubs make the buffer grow.
HALVES_PER_NODE = 256
HALVES_PER_BUCKET = 3 * packing.BUCKET_WORDS  # more than its halves and their masks
ID_HEAD = np.dtype([("slot", "<i4"), ("type", "<u2")])


def small_arrays(graph: Graph, lists: TargetLists) -> dict[str, Array]:
    own = {"stream": graph.arrays.stream, "returning": graph.returning}
    own["watermark"] = graph.watermark.array
    return own | {"words": graph.arrays.arena.free[IN_USE]} | lists.small_arrays()


def changed_nodes(graph: Graph) -> dict[str, ChangedRows]:
    """The tables with a row for each node. An id changes once for each stay in memory."""
    changed = _changed_slots(graph)
    return {
        "ids": ChangedRows(changed[~graph.is_stored[changed]], partial(_id_rows, graph)),
        "nodes": ChangedRows(changed, partial(_node_rows, graph, BUCKET_SIZE)),
    }


def changed_rows(graph: Graph, lists: TargetLists) -> dict[str, Iterator[PackedRows]]:
    """The other tables."""
    return {"pairs": _changed_buckets(graph), "negatives": lists.changed_rows()}


def stored_buckets(graph: Graph, slots: Array) -> Array:
    """The keys that commits may have written to `pairs` for these nodes."""
    return _buckets(graph, slots)[1]


def mark_stored(graph: Graph, lists: TargetLists) -> None:
    changed = _changed_slots(graph)
    graph.arrays.nodes["changed_buckets"][changed] = 0
    graph.arrays.changed[changed], graph.is_stored[changed] = False, True
    lists.mark_stored()


def restore_ids(graph: Graph, small: dict[str, Array], runs: Iterable[PackedRows]) -> None:
    """Into a graph that is empty but for its schema. Each node then has its slot."""
    graph.arrays.stream[:], graph.watermark.array[:] = small["stream"], small["watermark"]
    numbers = np.zeros(1 + int(graph.stream["slots"]), np.int64)
    graph.ids.restore(len(numbers), _ids_in(runs, numbers))
    graph.make_room()
    slots = graph.ids.occupied()
    graph.enter(numbers[slots], slots)
    graph.is_stored[slots] = True


def restore_nodes(
    graph: Graph, lists: TargetLists, small: dict[str, Array], rows: Reader, node_rows: Reader
) -> None:
    """After `restore_ids`. `Graph.resume` must follow."""
    graph.reserve(int(small["words"]))
    lists.restore(small, rows("negatives"))
    for run in node_rows("nodes"):
        unpack_nodes(graph, graph.slots_of(run.keys), run)
    for run in rows("pairs"):
        packing.unpack_buckets(graph.arrays, _halves(graph)[1], run.keys, *_as_halves(run))


def pack_whole(graph: Graph, slots: Array) -> dict[str, list[bytes]]:
    """By part, a value for each node."""
    nodes = _node_rows(graph, int(graph.stream["pair_limit"]), slots, slots)
    return {"ids": graph.ids.pack(slots, slots).values(), "nodes": nodes.values()}


def unpack_nodes(graph: Graph, slots: Array, run: PackedRows) -> None:
    """Into the slots that their ids have been given."""
    (offsets, rows), done = _as_halves(run), 0
    while done < len(slots):
        graph.reserve(HEADROOM_WORDS)
        rest = slots[done:], offsets[done:]
        done += packing.unpack_nodes(graph.arrays, _halves(graph), *rest, rows)


def records_of(graph: Graph, slots: Array) -> Array:
    """A copy of their NODE records, taken as words because NumPy goes field by field."""
    nodes = graph.arrays.nodes
    return nodes.view(np.int64).reshape(len(nodes), -1)[slots].view(NODE)[:, 0]


def _changed_slots(graph: Graph) -> Array:
    return np.flatnonzero(graph.arrays.changed[: graph.ids.used])


def _halves(graph: Graph) -> packing.Halves:
    return graph.arrays.nodes.view(HALF), graph.arrays.arena.words.view(HALF)


def _as_halves(run: PackedRows) -> tuple[Array, Array]:
    return run.offsets // HALF.itemsize, run.data.view(HALF)


def _packed(keys: Array, offsets: Array, halves: Array) -> PackedRows:
    return PackedRows(keys, offsets * HALF.itemsize, halves[: offsets[-1]].view(np.uint8))


def _id_rows(graph: Graph, slots: Array, keys: Array) -> PackedRows:
    """The slot and the type, then the text."""
    heads = np.empty(len(slots), ID_HEAD)
    heads["slot"], heads["type"] = slots, graph.ids.types[slots]
    _, offsets, letters = texts_of(heads["type"], graph.ids.text(slots))
    return joined(
        PackedRows.of_equal_rows(keys, heads), PackedRows(keys, offsets.copy(), letters.copy())
    )


def _ids_in(runs: Iterable[PackedRows], numbers: Array) -> Iterator[tuple[Array, Texts]]:
    """Also fills in each slot's number."""
    for keys, offsets, data in runs:
        starts, head_bytes = offsets[:-1], np.full(len(keys), ID_HEAD.itemsize)
        heads = gather_spans(data, starts, head_bytes, keys).data.view(ID_HEAD)
        _, ends, letters = gather_spans(
            data, starts + head_bytes, np.diff(offsets) - head_bytes, keys
        )
        ends.flags.writeable = letters.flags.writeable = False  # as `texts_of` gives them
        numbers[heads["slot"]] = keys
        yield heads["slot"].copy(), Texts(heads["type"].astype(np.int32), ends, letters)


def _node_rows(graph: Graph, most_pairs: int, slots: Array, keys: Array) -> PackedRows:
    slots, offsets = np.asarray(slots, np.int32), np.zeros(len(slots) + 1, np.int64)
    out, done = np.empty(HALVES_PER_NODE * len(slots), HALF), 0
    while True:
        rest = slots[done:], most_pairs, offsets[done:]
        done += packing.pack_nodes(graph.arrays, _halves(graph), *rest, out)
        if done == len(slots):
            return _packed(keys, offsets, out)
        out = np.concatenate([out, out])


def _buckets(graph: Graph, slots: Array) -> tuple[Array, Array]:
    """The slot and the key of each bucket that is a row of its own, in order of key."""
    nodes = graph.arrays.nodes
    slots = slots[nodes["pairs_capacity"][slots] > BUCKET_SIZE]
    slots = slots[np.argsort(nodes["number"][slots])]
    counts = nodes["pairs_capacity"][slots] // BUCKET_SIZE
    ranks = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return slots.repeat(counts), nodes["number"][slots].repeat(
        counts
    ) << packing.BUCKET_BITS | ranks


def _changed_buckets(graph: Graph) -> Iterator[PackedRows]:
    slots, keys = _buckets(graph, _changed_slots(graph))
    masks = graph.arrays.nodes["changed_buckets"][slots]
    rows = np.flatnonzero(masks >> (keys % BUCKETS_PER_MASK) & 1)
    # At least one run, so that a warm-up compiles the kernel.
    for run in np.split(rows, range(ROWS_PER_RUN, len(rows), ROWS_PER_RUN)):
        offsets = np.zeros(len(run) + 1, np.int64)
        out, (_, blocks) = np.empty(len(run) * HALVES_PER_BUCKET, HALF), _halves(graph)
        packing.pack_buckets(graph.arrays.nodes, blocks, slots[run], keys[run], offsets, out)
        yield _packed(keys[run], offsets, out)
