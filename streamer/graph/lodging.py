"""The graph's arrays, and the nodes that move into and out of them.

A node in memory is one of three kinds. Most are *listed* in the index of numbers, so that other
nodes' pasts lead to them. One that is *returning* from the store stays unlisted until its batch
ends: to appear at once would give away that an event names it. A *guest* is a copy of a spilled
node that serves one query or export, and is never listed.
"""

from collections import deque
from typing import Protocol

import numpy as np
import pyarrow as pa

from streamer.examples import BLANK, MATCHED_PATHS, Reading
from streamer.graph import layout
from streamer.graph.arena import HEADROOM_WORDS, IN_USE, LINE_WORDS, SIZE_CLASSES, WORD_BYTES
from streamer.graph.blocks import move_blocks
from streamer.graph.degrees import DegreeSampler
from streamer.graph.ids import IdTable, Texts, texts_of
from streamer.graph.layout import NO_NODE, Arena, GraphArrays, arena_over
from streamer.graph.numbering import SlotIndex
from streamer.kernels import Array, Record, aligned_zeros, with_room

NO_SLOTS = np.zeros(0, np.int32)
# A free block serves only its own size. Past this share of the used words, the arena is tidied.
MOST_FREE_SHARE = 0.5
# A slot's record, flags, id record and entries in two hash tables.
BYTES_PER_SLOT = layout.NODE.itemsize + 112


class Elsewhere(Protocol):
    """Where the nodes are that are not in memory."""

    def __len__(self) -> int: ...

    def bring_back(self, slots: Array) -> Array:
        """Fill those of the new slots whose ids it has. Returns which they are."""

    def invite(self, types: Array, ids: pa.Array) -> None:
        """Those of the ids that it has come as guests."""

    def invite_numbers(self, numbers: Array) -> None: ...


def _empty_arena(words: int) -> Arena:
    free = np.zeros(SIZE_CLASSES, np.int64)
    free[0] = LINE_WORDS  # word 0 ends a free list, so no block starts there
    return arena_over(aligned_zeros((words + -words % LINE_WORDS,), np.int64), free)


class Lodging:
    def __init__(self, reading: Reading) -> None:
        self.ids, self._index = IdTable(), SlotIndex()
        self._by_degree = DegreeSampler() if reading.as_in_papers else None
        pool_limit = 1 << (reading.instances - 1).bit_length()  # a ring's is a power of two
        near, far, _ = reading.reach
        self.arrays = GraphArrays(
            stream=np.zeros(1, layout.STREAM),
            reading=np.array([(pool_limit, near, far, reading.as_in_papers)], layout.READING),
            nodes=aligned_zeros((1,), layout.NODE),
            changed=np.zeros(1, np.bool_),
            slot_index=self._index.entries,
            # One more than the limit, for scoring a relation never seen.
            relations=np.zeros(layout.MAX_RELATIONS + 1, layout.RELATION),
            paths=np.zeros(0, layout.PATH),
            matched=np.zeros((layout.MAX_RELATIONS + 1, MATCHED_PATHS), layout.PATH),
            arena=_empty_arena(2 * HEADROOM_WORDS),
        )
        self.is_stored = np.zeros(1, np.bool_)  # whether a commit has written the slot's id
        self.resident = 0  # nodes in memory, guests aside
        self.returning, self.guests = NO_SLOTS, NO_SLOTS
        # The slots and numbers of new nodes, until the model's thread gives them rows.
        self.newcomers: deque[tuple[Array, Array]] = deque()
        self.elsewhere: Elsewhere | None = None

    @property
    def stream(self) -> Record:
        return self.arrays.stream[0]

    @property
    def numbers(self) -> Array:
        """Each slot's permanent number, or NO_NODE."""
        return self.arrays.nodes["number"][: self.ids.used]

    def bytes_in_use(self) -> int:
        blocks = int(self.arrays.arena.free[IN_USE]) * WORD_BYTES
        return self.resident * BYTES_PER_SLOT + blocks + 2 * self.ids.letter_count

    def slots_of(self, numbers: Array) -> Array:
        """BLANK for a node that is not listed."""
        return self._index.slots_of(numbers)

    def find(self, types: Array, ids: pa.Array) -> Array:
        """Each id's slot, or BLANK. Spilled nodes come as guests."""
        texts = texts_of(types, ids)
        slots = self.ids.look_up(texts)
        if self.elsewhere and len(absent := np.flatnonzero(slots == BLANK)):
            self.elsewhere.invite(types[absent], ids.take(absent))
            slots = self.ids.look_up(texts)
        return slots

    def find_numbers(self, numbers: Array) -> Array:
        """`find`, by permanent number."""
        slots = self._slots_also_unlisted(numbers)
        if self.elsewhere and len(absent := numbers[(slots == BLANK) & (numbers > NO_NODE)]):
            self.elsewhere.invite_numbers(np.unique(absent))
            slots = self._slots_also_unlisted(numbers)
        return slots

    def intern(self, *columns: Texts, wanted: Array | None = None) -> Array:
        """As `IdTable.intern`. Spilled nodes return, and the other new ids become new nodes."""
        slots, new = self.ids.intern(*columns, wanted=wanted)
        if not len(new):
            return slots
        self.make_room()
        self.resident += len(new)
        self.stream["slots"] = self.ids.used - 1
        if self.elsewhere and (is_back := self.elsewhere.bring_back(new)).any():
            back, new, nodes = new[is_back], new[~is_back], self.arrays.nodes
            nodes["changed_buckets"][back], self.arrays.changed[back] = -1, True
            self.returning = np.concatenate([self.returning, back])
        if len(new):
            last = int(self.stream["nodes"])
            numbers = np.arange(last + 1, last + 1 + len(new))
            self.stream["nodes"] = last + len(new)
            self.arrays.nodes["number"][new] = numbers
            self._list(new)
            self.newcomers.append((new, numbers))
        return slots

    def add_guests(self, texts: Texts) -> Array:
        """Slots for distinct ids that are not in memory."""
        _, slots = self.ids.intern(texts)
        self.make_room()
        self.guests = np.concatenate([self.guests, slots])
        return slots

    def dismiss_guests(self, kept: int) -> None:
        """All but the first `kept`, leaving no trace."""
        self.guests, leaving = self.guests[:kept], self.guests[kept:]
        self._clear(leaving, 1 + int(self.guests.max(initial=self.stream["slots"])))

    def list_returning(self) -> Array:
        """Returns their slots."""
        slots, self.returning = self.returning, NO_SLOTS
        # One that a removal has named must not count as idle.
        nodes = self.arrays.nodes
        nodes["named_at"][slots], self.arrays.changed[slots] = self.stream["events"], True
        self._list(slots)
        return slots

    def vacate(self, slots: Array) -> None:
        """The nodes in these distinct slots leave memory."""
        self._unlist(slots)
        self.returning = self.returning[~np.isin(self.returning, slots)]
        self.resident -= len(slots)
        self.stream["vacated"] += len(slots)
        self._clear(slots, self.ids.used)

    def enter(self, numbers: Array, slots: Array) -> None:
        self._index.enter(numbers, slots)
        if self._index.entries is not self.arrays.slot_index:
            self.arrays = self.arrays._replace(slot_index=self._index.entries)

    def resume(self, returning: Array) -> None:
        """The last step of a restore, until which every node can be found by its number."""
        slots = self.ids.occupied()
        self.resident, self.returning = len(slots), returning
        self._enrol(slots)
        self._unlist(returning)

    def make_room(self) -> None:
        """For every slot that the id table has given."""
        if self.ids.used > len(self.arrays.nodes):
            nodes = with_room(self.arrays.nodes, self.ids.used)
            changed = with_room(self.arrays.changed, len(nodes))
            self.is_stored = with_room(self.is_stored, len(nodes))
            self.arrays = self.arrays._replace(nodes=nodes, changed=changed)

    def reserve(self, words: int) -> None:
        """Make sure that the arena has this many words that were never used."""
        arena = self.arrays.arena
        used = int(arena.free[0])
        if used + words > len(arena.words):
            grown = with_room(arena.words, used + words + -words % LINE_WORDS, used)
            self.arrays = self.arrays._replace(arena=arena_over(grown, arena.free))

    def release_blocks(self, slots: Array, relations: Array) -> None:
        move_blocks(self.arrays, slots, relations, _empty_arena(0))

    def tidy_arena(self) -> None:
        """If much of it is free, move every block into a new one, and give the old one back."""
        arena = self.arrays.arena
        used, in_use = int(arena.free[0]), int(arena.free[IN_USE])
        if used - in_use > MOST_FREE_SHARE * in_use + HEADROOM_WORDS:
            tidy = _empty_arena(len(arena.words))
            move_blocks(self.arrays, self.ids.occupied(), self.arrays.relations, tidy)
            self.arrays = self.arrays._replace(arena=tidy)

    def _slots_also_unlisted(self, numbers: Array) -> Array:
        slots, unlisted = self.slots_of(numbers), np.concatenate([self.returning, self.guests])
        if len(unlisted):
            others = SlotIndex()
            others.enter(self.numbers[unlisted], unlisted)
            slots += others.slots_of(numbers)
        return slots

    def _list(self, slots: Array) -> None:
        self.enter(self.numbers[slots], slots)
        self._enrol(slots)

    def _enrol(self, slots: Array) -> None:
        if self._by_degree:
            self._by_degree.enrol(slots, self.ids.types[slots], self.arrays.nodes["events"][slots])

    def _unlist(self, slots: Array) -> None:
        self.enter(self.numbers[slots], np.full_like(slots, BLANK))
        if self._by_degree:
            self._by_degree.reserve(self.ids.used, 0)
            self._by_degree.dismiss(slots)

    def _clear(self, slots: Array, used: int) -> None:
        self.release_blocks(slots, self.arrays.relations[:0])
        nodes = self.arrays.nodes
        nodes.view(np.int64).reshape(len(nodes), -1)[slots] = 0
        self.arrays.changed[slots] = self.is_stored[slots] = False
        self.ids.remove(slots, used)
