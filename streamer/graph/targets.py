"""Each relation's lists of the targets in memory, from which negatives are drawn.

A node that returns from the store is always a true target. If no negative were ever as idle, the
model would learn that idle means likely. So a few idle nodes stay, and stand in for all the rest.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from streamer.graph.arena import HEADROOM_WORDS, WORD_BYTES, allocate, push
from streamer.graph.graph import Graph
from streamer.graph.layout import IN, MAX_RELATIONS, MAX_TARGETS, GraphArrays
from streamer.graph.spans import gather_spans, scatter_spans
from streamer.kernels import Array, kernel
from streamer.packed import ROWS_PER_RUN, PackedRows

LISTS = "targets", "stand_ins"
# However many nodes are idle, the vectors of the others need some negatives.
MOST_IDLE_SHARE = 0.9
PAGE_LENGTH, PAGE_BITS = 256, 32


@kernel
def _enlist(graph: GraphArrays, slots: Array, start: int) -> int:
    """From `start`, until the arena runs short. Returns the next row."""
    arena = graph.arena
    for row in range(start, len(slots)):
        node = graph.nodes[slots[row]]
        for history in arena.histories[node.directory.start :][: node.directory.added]:
            if history.channel % 2 == IN:
                if arena.free[0] + MAX_TARGETS > len(arena.words):
                    return row
                relation = graph.relations[history.channel // 2]
                is_idle = node.named_at < graph.stream[0].idle_before
                ring = relation.stand_ins if is_idle else relation.targets
                arena.words[push(arena.words, arena.free, ring, 1, MAX_TARGETS)] = node.number
    return len(slots)


def _rings(graph: Graph) -> Array:
    """A copy: list `2 * relation` has the relation's targets, and the next its stand-ins."""
    relations = graph.arrays.relations[: len(graph.schema.relations)]
    return np.stack([relations[name] for name in LISTS], 1).ravel()


class TargetLists:
    """They only grow between two rebuilds, so a commit holds the pages at their ends."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._stored = np.zeros(len(LISTS) * MAX_RELATIONS, np.int64)

    def add(self, slots: Array) -> None:
        done = 0
        while done < len(slots):
            self._graph.reserve(HEADROOM_WORDS)
            done = _enlist(self._graph.arrays, slots, done)

    def rebuild(self, spilled: int) -> None:
        """From the nodes in memory, whose idle ones stand in for `spilled` more."""
        graph, slots = self._graph, self._graph.ids.occupied()
        relations = graph.arrays.relations[: len(graph.schema.relations)]
        graph.release_blocks(slots[:0], relations)
        for name in LISTS:
            relations[name] = 0
        self.add(slots)
        idle = np.count_nonzero(graph.arrays.nodes["named_at"][slots] < graph.stream["idle_before"])
        mass = relations["stand_ins"]["added"] * (1 + spilled / max(int(idle), 1))
        share = mass / np.maximum(mass + relations["targets"]["added"], 1)
        relations["idle_share"] = np.minimum(share, MOST_IDLE_SHARE)
        self._stored[:] = graph.stream["vacated"] = 0

    def small_arrays(self) -> dict[str, Array]:
        shares = self._graph.arrays.relations["idle_share"][: len(self._graph.schema.relations)]
        return {"targets": _rings(self._graph)["added"], "idle_shares": shares}

    def changed_rows(self) -> Iterator[PackedRows]:
        for number, (start, added) in enumerate(_rings(self._graph).tolist()):
            if (stored := int(self._stored[number])) == added:
                continue
            touched = np.arange(stored // PAGE_LENGTH, (added - 1) // PAGE_LENGTH + 1)
            pages = np.unique(touched % (MAX_TARGETS // PAGE_LENGTH))
            for part in np.split(pages, range(ROWS_PER_RUN, len(pages), ROWS_PER_RUN)):
                lengths = np.minimum(min(added, MAX_TARGETS) - part * PAGE_LENGTH, PAGE_LENGTH)
                starts, words = start + part * PAGE_LENGTH, self._graph.arrays.arena.words
                keys = number << PAGE_BITS | part
                yield gather_spans(words, starts * WORD_BYTES, lengths * WORD_BYTES, keys)

    def mark_stored(self) -> None:
        added = _rings(self._graph)["added"]
        self._stored[: len(added)] = added

    def restore(self, small: dict[str, Array], runs: Iterable[PackedRows]) -> None:
        graph, relations = self._graph, self._graph.arrays.relations
        relations["idle_share"][: len(small["idle_shares"])] = small["idle_shares"]
        for number, added in enumerate(small["targets"].tolist()):
            graph.reserve(HEADROOM_WORDS)
            arena, size = graph.arrays.arena, min(added, MAX_TARGETS)
            start = allocate(arena.words, arena.free, size) if size else 0
            relations[LISTS[number % 2]][number // 2] = start, added
        rings = _rings(graph)
        for run in runs:
            ring, first = rings[run.keys >> PAGE_BITS], run.keys % 2**PAGE_BITS * PAGE_LENGTH
            # The store keeps the last pages of a list that has since become shorter.
            lengths = np.diff(run.offsets) * (first < ring["added"])
            pages = gather_spans(run.data, run.offsets[:-1], lengths, run.keys)
            scatter_spans(pages, graph.arrays.arena.words, (ring["start"] + first) * WORD_BYTES)
        self.mark_stored()
