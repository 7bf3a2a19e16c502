"""Rows set aside in a temporary file, and read back in order of time within bounded memory."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# A row's time and place. Only the rows of one record share one, and they are never parted.
# Ordering by it is a stable sort by time.
Key = tuple[int, int]

MAX_RUNS = 128
PAGE_BYTES = 2**18
_MERGE_BYTES = 2**23
_IN_MEMORY_BYTES = 2**23


class Selection(NamedTuple):
    """The rows whose last line lies in (start, end], and whose key is above `after`."""

    start: int
    end: int
    after: Key | None = None


class _Page(NamedTuple):
    first: Key
    lowest_line: int
    highest_line: int
    records: int
    offset: int
    size: int

    def within(self, selection: Selection) -> bool:
        start, end, after = selection
        is_ahead = after is None or self.first > after
        return is_ahead and start < self.lowest_line and self.highest_line <= end

    def touches(self, selection: Selection) -> bool:
        return selection.start < self.highest_line and self.lowest_line <= selection.end


class Spool:
    """An external merge sort of record batches with int64 `time`, `place` and `last_line`.

    The file has no name, so nothing is left behind however the process ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0
        self._schema: pa.Schema = None
        self._runs: list[list[_Page]] = []  # each in order of key
        self._last: Key | None = None

    def close(self) -> None:
        self._file.close()

    def add(self, rows: pa.RecordBatch) -> None:
        if len(rows) == 0:
            return
        self._schema = rows.schema
        rows = _ordered(rows)
        if self._last is None or key_of(rows, 0) < self._last:
            self._runs.append([])
        self._runs[-1] += self._write(rows)
        self._last = key_of(rows, -1)

    def seal(self) -> None:
        """Merges runs until a page of each fits in memory. Call it after the last `add`."""
        everything = Selection(0, np.iinfo(np.int64).max)
        while len(self._runs) > MAX_RUNS:
            count = min(MAX_RUNS, len(self._runs) - MAX_RUNS + 1)
            merged = self._merge(self._runs[:count], everything)
            run = [page for rows in merged for page in self._write(rows)]
            self._runs = [*self._runs[count:], run]
        self._file.flush()

    def count(self, selection: Selection) -> int:
        """Records, not rows."""
        return sum(
            page.records if page.within(selection) else count_records(self._read(page, selection))
            for run in self._runs
            for page in run
            if page.touches(selection)
        )

    def in_order(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        return self._merge(self._runs, selection)

    def _merge(self, runs: list[list[_Page]], selection: Selection) -> Iterator[pa.RecordBatch]:
        """Loads pages by their first key; rows below the next page's first key are then final."""
        pages = sorted(page for run in runs for page in run if page.touches(selection))
        loaded: list[pa.RecordBatch] = []
        budget = _MERGE_BYTES
        for index, page in enumerate(pages):
            loaded.append(self._read(page, selection))
            budget -= page.size
            is_last = index + 1 == len(pages)
            if budget > 0 and not is_last:
                continue
            rows = _ordered(pa.concat_batches(loaded))
            waiting = 0 if is_last else np.count_nonzero(_above(rows, pages[index + 1].first))
            final = len(rows) - waiting
            loaded = [rows[final:]]
            # Loading as much again as is waiting keeps the cost of sorting it again in proportion.
            budget = max(_MERGE_BYTES, loaded[0].nbytes)
            if final:
                yield rows[:final]

    def _write(self, rows: pa.RecordBatch) -> list[_Page]:
        starts = _record_starts(rows)
        cuts = _cuts(starts, len(rows), max(1, len(rows) * PAGE_BYTES // rows.nbytes))
        firsts, lines = cuts[:-1], rows["last_line"].to_numpy()
        summaries = np.column_stack(
            [
                rows["time"].to_numpy()[firsts],
                rows["place"].to_numpy()[firsts],
                np.minimum.reduceat(lines, firsts),
                np.maximum.reduceat(lines, firsts),
                np.diff(starts.searchsorted(cuts)),
            ]
        )
        pages = []
        self._file.seek(self._size)
        for (start, stop), summary in zip(pairwise(cuts.tolist()), summaries.tolist(), strict=True):
            time, place, low, high, records = summary
            size = self._file.write(rows[start:stop].serialize())
            pages.append(_Page((time, place), low, high, records, self._size, size))
            self._size += size
        return pages

    def _read(self, page: _Page, selection: Selection) -> pa.RecordBatch:
        self._file.seek(page.offset)
        rows = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(page.size)), self._schema)
        if page.within(selection):
            return rows
        lines = rows["last_line"].to_numpy()
        wanted = (lines > selection.start) & (lines <= selection.end)
        return rows.filter(wanted & _above(rows, selection.after) if selection.after else wanted)


def whole_records(rows: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """`rows` in parts of about `size`."""
    for start, stop in pairwise(_cuts(_record_starts(rows), len(rows), size).tolist()):
        yield rows[start:stop]


def _cuts(starts: NDArray[np.int64], count: int, size: int) -> NDArray[np.int64]:
    """One of `starts` about every `size` rows, and then the end."""
    return np.union1d(starts[starts.searchsorted(np.arange(0, count, size), "right") - 1], count)


def count_records(rows: pa.RecordBatch) -> int:
    return len(_record_starts(rows))


def _record_starts(rows: pa.RecordBatch) -> NDArray[np.int64]:
    return np.flatnonzero(np.diff(rows["place"].to_numpy(), prepend=-1))


def key_of(rows: pa.RecordBatch, row: int) -> Key:
    return rows["time"][row].as_py(), rows["place"][row].as_py()


def _above(rows: pa.RecordBatch, key: Key) -> NDArray[np.bool_]:
    time, place = rows["time"].to_numpy(), rows["place"].to_numpy()
    return np.asarray((time > key[0]) | ((time == key[0]) & (place > key[1])))


def _ordered(rows: pa.RecordBatch) -> pa.RecordBatch:
    time, place = rows["time"].to_numpy(), rows["place"].to_numpy()
    steps = np.diff(time)
    if ((steps > 0) | ((steps == 0) & (np.diff(place) >= 0))).all():
        return rows
    return rows.take(np.lexsort((place, time)))
