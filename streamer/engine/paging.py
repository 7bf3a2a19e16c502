"""How a table with a row for each node is stored: in pages where many rows change, else singly.

A put costs as much as several hundred bytes, so one for each row would be most of a large commit.
A *page* holds the rows of PAGE_NODES consecutive numbers: the length of each, 0 for none, and then
the rows. A *single* row overrides its page's, and goes when that page is next written. So a node
has at most two rows in a table, and the commit that deletes the node deletes both.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streamer.examples import BLANK
from streamer.graph.graph import Graph
from streamer.graph.layout import slot_of
from streamer.graph.numbering import SlotIndex
from streamer.graph.spans import gather_spans, joined
from streamer.kernels import Array, inlined, kernel, with_room
from streamer.packed import NO_KEYS, ROWS_PER_RUN, ChangedRows, Pack, PackedRows, Reader

PAGE_BITS = 5
PAGE_NODES = 1 << PAGE_BITS
PAGES_PER_RUN = ROWS_PER_RUN // PAGE_NODES
LENGTH = np.dtype("<u4")
HEADER_BYTES = PAGE_NODES * LENGTH.itemsize
# A page is written if at least this many of its rows have changed, and at least this share.
LEAST_CHANGED, DENSE_SHARE = 4, 0.5
# The bits of a slot's mark: where the store may have its row, and whether it awaits a place.
IN_PAGE, SINGLE, UNPLACED = 1, 2, 4


def pages_of(table: str) -> str:
    return f"{table} pages"


@inlined
def _is_dense(indexes: tuple[Array, Array], marks: Array, page: int, members: Array) -> bool:
    """Also lists the slots of the page's rows, with BLANK for a number that has none."""
    rows = changed = 0
    for rank in range(PAGE_NODES):
        number = page << PAGE_BITS | rank
        slot = slot_of(indexes[0], number) or slot_of(indexes[1], number)
        members[rank] = slot if marks[slot] else BLANK
        rows += marks[slot] != 0
        changed += marks[slot] >= UNPLACED
    return changed >= max(LEAST_CHANGED, DENSE_SHARE * rows)


@kernel
def _place(
    nodes: Array,
    indexes: tuple[Array, Array],
    marks: Array,
    left: Array,
    changed: Array,
    plan: tuple[Array, Array, Array, Array],
) -> tuple[int, int, int]:
    """Plan the pages that are `left`, and a place for each `changed` slot. Returns the counts."""
    pages, members, singles, superseded = plan
    page_count = single_count = superseded_count = 0
    for slot in changed:
        marks[slot] |= UNPLACED
    for rank in range(-len(left), len(changed)):  # first the pages that are left
        if rank >= 0 and marks[changed[rank]] < UNPLACED:
            continue
        pages[page_count] = left[rank] if rank < 0 else nodes[changed[rank]].number >> PAGE_BITS
        is_whole = _is_dense(indexes, marks, pages[page_count], members[page_count]) or rank < 0
        for slot in members[page_count]:
            if is_whole and slot != BLANK:
                marks[slot] = marks[slot] & SINGLE | IN_PAGE
                if marks[slot] & SINGLE:
                    superseded[superseded_count], superseded_count = slot, superseded_count + 1
            elif marks[slot] >= UNPLACED:
                marks[slot] = marks[slot] & IN_PAGE | SINGLE
                singles[single_count], single_count = slot, single_count + 1
        page_count += is_whole
    return page_count, single_count, superseded_count


@dataclass
class _Table:
    # By slot. A bit is set before a commit and cleared after it, as one that fails may yet be in.
    marks: Array = field(default_factory=lambda: np.zeros(1, np.uint8))
    # The pages and the singles that have a row of a node that has left since the last commit.
    left_pages: set[int] = field(default_factory=set)
    left_singles: list[Array] = field(default_factory=list)
    superseded: Array = field(default_factory=NO_KEYS.copy)  # slots whose singles a plan deletes


class Paging:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tables = defaultdict[str, _Table](_Table)
        self._found: list[tuple[str, int, Array]] = []

    def plan(
        self, name: str, changed: ChangedRows
    ) -> tuple[dict[str, Iterator[PackedRows]], dict[str, Array]]:
        """The rows and the deleted keys of the next commit, by their tables in the store."""
        table, numbers = self._tables[name], self._graph.numbers
        pages, members, singles, table.superseded = self._placed(name, changed.slots)
        order, has_rows = np.argsort(pages), np.count_nonzero(members, 1) > 0
        rows = {
            name: _single_runs(changed.pack, singles, numbers[singles]),
            pages_of(name): _page_runs(changed.pack, pages, members, order[has_rows[order]]),
        }
        gone = np.concatenate([numbers[table.superseded], *table.left_singles])
        return rows, {name: gone, pages_of(name): pages[~has_rows]}

    def mark_stored(self) -> None:
        for table in self._tables.values():
            table.marks[table.superseded] = IN_PAGE
            table.left_pages, table.left_singles, table.superseded = set(), [], NO_KEYS

    def leave(self, slots: Array) -> Array:
        """Before these nodes leave memory. Returns which of them may be in the store."""
        numbers, is_stored = self._graph.numbers[slots], np.zeros(len(slots), np.bool_)
        for name, table in self._tables.items():
            marks = self._marks(name)[slots]
            table.left_pages.update((numbers[marks & IN_PAGE != 0] >> PAGE_BITS).tolist())
            table.left_singles.append(numbers[marks & SINGLE != 0])
            table.marks[slots] = 0
            is_stored |= marks != 0
        return is_stored

    def nodes_to_rewrite(self) -> int:
        """At most how many the next commit will hold only because they share a page."""
        return PAGE_NODES * max((len(each.left_pages) for each in self._tables.values()), default=0)

    def rows(self, stored: Reader, name: str) -> Iterator[PackedRows]:
        """Each row of a table once. `resume` must follow."""
        keys = [NO_KEYS]
        for run in stored(name):
            keys.append(run.keys)
            self._found.append((name, SINGLE, run.keys))
            yield run
        singles = np.concatenate(keys)
        for pages in stored(pages_of(name)):
            numbers, starts, lengths = _rows_in(pages)
            self._found.append((name, IN_PAGE, numbers))
            first, last = singles.searchsorted([numbers[0], numbers[-1] + 1])
            holds = ~np.isin(numbers, singles[first:last])
            if holds.any():
                yield gather_spans(pages.data, starts[holds], lengths[holds], numbers[holds])

    def resume(self) -> None:
        """Once the restored nodes can be found by their numbers."""
        for name, bit, numbers in self._found:
            self._marks(name)[self._graph.slots_of(numbers)] |= bit
        self._found = []

    def _marks(self, name: str) -> Array:
        table = self._tables[name]
        table.marks = with_room(table.marks, self._graph.ids.used)
        return table.marks

    def _placed(self, name: str, changed: Array) -> tuple[Array, Array, Array, Array]:
        """The pages to write, their slots, the slots of new singles, and of superseded ones."""
        graph, left, returning = self._graph, self._tables[name].left_pages, SlotIndex()
        returning.enter(graph.numbers[graph.returning], graph.returning)
        most = len(left) + len(changed) // LEAST_CHANGED + 1
        pages, members = np.empty(most, np.int64), np.empty((most, PAGE_NODES), np.int32)
        singles, superseded = np.empty(len(changed), np.int32), np.empty(members.size, np.int32)
        counts = _place(
            graph.arrays.nodes,
            (graph.arrays.slot_index, returning.entries),
            self._marks(name),
            np.fromiter(left, np.int64),
            np.asarray(changed, np.int64),
            (pages, members, singles, superseded),
        )
        return (
            pages[: counts[0]],
            members[: counts[0]],
            singles[: counts[1]],
            superseded[: counts[2]],
        )


def _single_runs(pack: Pack, slots: Array, numbers: Array) -> Iterator[PackedRows]:
    order = np.argsort(numbers)
    for start in range(0, len(order), ROWS_PER_RUN):
        run = order[start : start + ROWS_PER_RUN]
        yield pack(slots[run], numbers[run])


def _page_runs(pack: Pack, pages: Array, members: Array, order: Array) -> Iterator[PackedRows]:
    for start in range(0, len(order), PAGES_PER_RUN):
        run = order[start : start + PAGES_PER_RUN]
        yield _packed_pages(pack, pages[run], members[run])


def _packed_pages(pack: Pack, pages: Array, members: Array) -> PackedRows:
    has_row = members != BLANK
    slots, lengths = members[has_row], np.zeros(members.shape, LENGTH)
    rows = pack(slots, slots)
    lengths[has_row] = np.diff(rows.offsets)
    bodies = np.concatenate([[0], lengths.sum(1, np.int64).cumsum()])
    return joined(PackedRows.of_equal_rows(pages, lengths), PackedRows(pages, bodies, rows.data))


def _rows_in(pages: PackedRows) -> tuple[Array, Array, Array]:
    """The number of each, its start in the data, and its length."""
    starts = pages.offsets[:-1]
    headers = gather_spans(pages.data, starts, np.full(len(starts), HEADER_BYTES), pages.keys)
    lengths = headers.data.view(LENGTH).reshape(-1, PAGE_NODES).astype(np.int64)
    starts = starts[:, None] + HEADER_BYTES + lengths.cumsum(1) - lengths
    numbers, has_row = pages.keys[:, None] << PAGE_BITS | np.arange(PAGE_NODES), lengths > 0
    return numbers[has_row], starts[has_row], lengths[has_row]
