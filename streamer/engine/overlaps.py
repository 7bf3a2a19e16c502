"""Records that another input has already brought, known by a hash of all their edges.

An input that holds a record n times, where all inputs so far have had it learned m times, gets the
first m counted as duplicates and the rest learned. So repeats within one input stay.

Hashes are stored in pages, each of one input. Only the pages whose times overlap a delivery's are
ever read, so inputs that follow each other in time cost just the hashing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from streamer.engine.hashing import hash_rows
from streamer.events import MAX_TICKS, EventBatch, Input
from streamer.kernels import Array, with_room
from streamer.store import Store
from streamer.store.overlay import Overlay

PAGE_RECORDS = 4096
# Hashing has a fixed cost, which calls of one row would feel.
MAX_UNHASHED_BATCHES = 256

PAGE = np.dtype(
    [
        ("number", "<i8"),
        ("input", "<u8"),  # a hash of its name
        ("first", "<i8"),  # the times between which its records lie
        ("last", "<i8"),
        ("records", "<i8"),
        ("is_duplicates", "?"),  # they were not learned, and each has used up one that was
    ]
)


class _Loaded(NamedTuple):
    pages: bytes
    hashes: Array  # ascending


def _key(number: int) -> bytes:
    return int(number).to_bytes(8)


def _code(name: str) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(name.encode()))


def _counts(ascending: Array, hashes: Array) -> Array:
    counts: Array = ascending.searchsorted(hashes, "right") - ascending.searchsorted(hashes)
    return counts


def _hash_records(events: EventBatch) -> Array:
    kinds = events.weight.view(np.uint32).astype(np.int64) << 2
    kinds |= events.is_removal + 2 * events.is_erasure
    kinds ^= events.row_key << 2
    names = events.src_type, events.src, events.relation, events.dst_type, events.dst
    hashes = hash_rows(hash_rows(events.time, names[0]) ^ kinds, *names[1:], events.event_id)
    if events.starts_record.all():
        return hashes
    return np.add.reduceat(hashes, np.flatnonzero(events.starts_record))


class Overlaps:
    def __init__(self, limit: int, store: Store | None) -> None:
        """The latest `limit` records are remembered. With no store, there is only one input."""
        self._limit = limit if store else 0
        self.tables = Overlay("record_pages", store), Overlay("record_hashes", store)
        self._index, self._hashes = self.tables
        stored = b"".join(value for run in self._index.scan() for _, value in run)
        self._pages: Array = np.frombuffer(stored, PAGE).copy()
        self._count = len(self._pages)
        self._input: Input | None = None
        self._open: dict[bool, int] = {}  # by `is_duplicates`, the number of the page being filled
        self._filling: dict[bool, bytes] = {}
        self._others_last = -MAX_TICKS
        self._unhashed: list[EventBatch] = []
        self._loaded: dict[bool, _Loaded] = {}

    def admit(self, events: EventBatch, source: Input) -> Array | None:
        """Remembers whole records. Returns the rows of the new ones, or None if all are."""
        if not self._limit or not len(events) or not events.starts_record[0]:
            return None
        if source != self._input:
            self._turn_to(source)
        if events.time.min() > self._others_last:
            self._unhashed.append(events)
            if len(events) >= PAGE_RECORDS // 16 or len(self._unhashed) >= MAX_UNHASHED_BATCHES:
                self.flush()
            return None
        self.flush()
        hashes, times = _hash_records(events), events.time[events.starts_record]
        is_duplicate = self._match(hashes, times)
        self._append(hashes[~is_duplicate], times[~is_duplicate], False)
        self._append(hashes[is_duplicate], times[is_duplicate], True)
        if not is_duplicate.any():
            return None
        return np.flatnonzero(~is_duplicate[events.starts_record.cumsum() - 1])

    def flush(self) -> None:
        """Before a commit takes the tables' changes."""
        if batches := self._unhashed:
            events = batches[0] if len(batches) == 1 else EventBatch.joined(batches)
            self._unhashed = []
            self._append(_hash_records(events), events.time[events.starts_record], False)

    def clear(self) -> None:
        self.flush()
        self._drop_oldest(self._count)
        self._input, self._loaded = None, {}

    def _drop_oldest(self, count: int) -> None:
        for table in self.tables:
            table.delete([_key(each) for each in self._pages["number"][:count]])
        self._pages, self._count = self._pages[count : self._count].copy(), self._count - count

    def _turn_to(self, source: Input) -> None:
        self.flush()
        self._input, self._open = source, {}
        self._others_last = int(self._listed(False)["last"].max(initial=-MAX_TICKS))

    def _listed(self, is_duplicates: bool) -> Array:
        """The input's own pages of duplicates, or the others' pages of learned records."""
        assert self._input
        pages, names = self._pages[: self._count], [self._input.name, *self._input.earlier_names]
        is_own = np.isin(pages["input"], list(map(_code, names)))
        listed: Array = pages[(is_own == is_duplicates) & (pages["is_duplicates"] == is_duplicates)]
        return listed

    def _match(self, hashes: Array, times: Array) -> Array:
        order = hashes.argsort(kind="stable")
        ascending, times = hashes[order], np.sort(times)
        unused = _counts(self._load(False, times), ascending)
        if unused.any():
            unused -= _counts(self._load(True, times), ascending)
        is_duplicate = np.empty(len(hashes), np.bool_)
        is_duplicate[order] = np.arange(len(hashes)) - ascending.searchsorted(ascending) < unused
        return is_duplicate

    def _load(self, is_duplicates: bool, times: Array) -> Array:
        """The hashes of the listed pages that may hold one of these ascending times."""
        pages = self._listed(is_duplicates)
        pages = pages[
            times.searchsorted(pages["first"]) < times.searchsorted(pages["last"], "right")
        ]
        loaded = self._loaded.get(is_duplicates)
        if not loaded or loaded.pages != pages.tobytes():
            values = self._hashes.get([_key(number) for number in pages["number"]])
            hashes = np.sort(np.frombuffer(b"".join(filter(None, values)), "<i8"))
            loaded = self._loaded[is_duplicates] = _Loaded(pages.tobytes(), hashes)
        return loaded.hashes

    def _append(self, hashes: Array, times: Array, is_duplicates: bool) -> None:
        for page, rows in self._room_for(len(hashes), is_duplicates):
            page["first"] = min(page["first"], times[rows].min())
            page["last"] = max(page["last"], times[rows].max())
            page["records"] += rows.stop - rows.start
            self._filling[is_duplicates] += hashes[rows].astype("<i8").tobytes()
            self._index.put([_key(page["number"])], [page.tobytes()])
            self._hashes.put([_key(page["number"])], [self._filling[is_duplicates]])

    def _room_for(self, count: int, is_duplicates: bool) -> Iterator[tuple[np.void, slice]]:
        start = 0
        while start < count:
            place = self._open.get(is_duplicates, -1) - int(self._pages["number"][:1].sum())
            if place < 0 or self._pages[place]["records"] == PAGE_RECORDS:
                place = self._begin_page(is_duplicates)
            stop = min(count, start + PAGE_RECORDS - int(self._pages[place]["records"]))
            yield self._pages[place], slice(start, stop)
            start = stop

    def _begin_page(self, is_duplicates: bool) -> int:
        """Returns its place, once the oldest pages have made room."""
        assert self._input
        pages = self._pages[: self._count]
        number = int(pages["number"][-1]) + 1 if len(pages) else 0
        # A short page counts in part, which bounds the list of pages too.
        sizes = pages["records"].clip(min=PAGE_RECORDS // 16)
        if sizes.sum() > self._limit:
            newer = sizes[::-1].cumsum() - sizes[::-1]
            self._drop_oldest(int(np.count_nonzero(newer >= self._limit)))
        self._pages = with_room(self._pages, self._count + 1)
        self._pages[self._count] = (
            *(number, _code(self._input.name), MAX_TICKS, -MAX_TICKS, 0, is_duplicates),
        )
        self._open[is_duplicates], self._filling[is_duplicates] = number, b""
        self._count += 1
        return self._count - 1
