"""What has been read of which files, known by content and never by name.

A segment is the lines (or Parquet rows) that were new when a file was opened. It is stored under
the digest of the file up to its end, so any file that begins with that content finds it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from streamer.sources.cells import offsets_and_bytes
from streamer.sources.records import Block
from streamer.sources.spool import Key, Selection

PREFIX = "file:"


class OpenEnd(msgspec.Struct, frozen=True):
    """A segment's last line had no line break, so a writer may still have been at it."""

    before: str  # the digest up to the line before
    event: str | None  # the digest of the events that it gave, if any


class Segment(msgspec.Struct, frozen=True, omit_defaults=True):
    start: int  # the lines that earlier segments cover
    end: int
    opening: str  # the digest up to the file's first record
    rules: str  # the digest of the rulebook that it is read by
    open_end: OpenEnd | None = None
    # The rank reached, as the key of the last record delivered. A count would shift if an open
    # last line changed before the segment was finished.
    after: Key | None = None
    done: bool = False

    def reached(self, after: Key, *, done: bool) -> Any:
        """The JSON value to store."""
        moved = msgspec.structs.replace(self, after=None if done else after, done=done)
        return msgspec.json.decode(msgspec.json.encode(moved))


class Recognizer:
    """Hashes a file as it is read, then finds the stored segments that it begins with."""

    def __init__(self, positions: Mapping[str, Any], rules: str) -> None:
        self._rules = rules
        self._known = {
            key: msgspec.convert(value, Segment)
            for key, value in positions.items()
            if key.startswith(PREFIX)
        }
        ends = np.array([segment.end for segment in self._known.values()], np.int64)
        self._marks = np.union1d(ends, ends - 1)
        self._open_ends = {each.end for each in self._known.values() if each.open_end}
        self._hash = xxhash.xxh3_128()
        self._before_open_end = self._hash.copy()
        self._lines = 0
        self._digests = {0: self._hash.hexdigest()}  # by the number of lines hashed
        self._events: dict[int, str] = {}  # digests of events, by last line
        self._first = self._end = 0  # the last lines of the first and the last record
        self._unterminated = False
        self._ends_in_removed_id = self._adds_edges = False
        # By the key of a segment, what its file had of a last line that goes on in this file.
        self._cuts: dict[str, bytes] = {}

    def add(self, block: Block, *learned: pa.RecordBatch) -> None:
        """`learned` has the rows of the block's events, and those of its node records."""
        before, self._lines = self._lines, self._lines + len(block.content)
        marks = {self._lines, *self._marks[(self._marks > before) & (self._marks < self._lines)]}
        if len(block.last_line):
            self._first = self._first or int(block.last_line[0])
            self._end = int(block.last_line[-1])
            self._unterminated = block.unterminated
            self._note_removals(block, learned[0])
            marks |= {int(block.last_line[0]), self._end - 1, self._end}
        offsets, data = offsets_and_bytes(block.content)
        hashed = 0
        for mark in sorted(map(int, marks)):
            self._hash.update(data[offsets[hashed] : offsets[mark - before]].data)
            self._digests[mark] = self._hash.hexdigest()
            hashed = mark - before
            if mark in self._open_ends and mark > before:
                self._find_cuts(mark, block.content[mark - before - 1].as_py())
            if mark + 1 in self._open_ends:
                self._before_open_end = self._hash.copy()
            if mark in self._open_ends or block.unterminated:
                for rows in learned:
                    self._remember_event(rows, mark)

    def unfinished(self) -> list[tuple[str, Segment, Selection]]:
        """The segments that are left to learn, oldest first, and this file's part in each."""
        found = []
        covered = 0
        for key, segment in self._known.items():
            if (end := self._shared_end(key, segment)) is not None:
                covered = max(covered, end)
                if not segment.done:
                    found.append((key, segment, Selection(segment.start, end, segment.after)))
        found.sort(key=lambda entry: (entry[2].start, entry[2].end, entry[0]))
        end = self._end - self.is_last_line_held()
        if covered < end:
            open_end = None
            if self._unterminated and end == self._end:
                open_end = OpenEnd(self._digests[end - 1], self._events.get(end))
            new = Segment(covered, end, self._digests[self._first], self._rules, open_end)
            found.append((PREFIX + self._digests[end], new, Selection(covered, end)))
        return found

    def is_last_line_held(self) -> bool:
        """A removal or erasure cannot be taken back, and in a log of events its id may be cut."""
        is_log = self._adds_edges or bool(self.shared_keys())
        return self._ends_in_removed_id and is_log

    def shared_keys(self) -> frozenset[str]:
        """Of the segments that this file begins with."""
        known = self._known.items()
        return frozenset(key for key, each in known if self._shared_end(key, each) is not None)

    def cut_line(self) -> tuple[str, int, bytes] | None:
        """A line that gave other events when it was cut short, and has not been read whole since.

        Gives the key of the segment that will read it, its number, and what there was of it.
        """
        for new_key, segment, _ in self.unfinished():
            cuts = [key for key in self._cuts if self._known[key].end == segment.start + 1]
            if cuts:
                key = max(cuts, key=lambda key: len(self._cuts[key]))
                if (open_end := self._known[key].open_end) and open_end.event:
                    return new_key, segment.start + 1, self._cuts[key]
        return None

    def read_by_other_rules(self) -> list[Segment]:
        return [
            segment
            for key, segment in self._known.items()
            if segment.rules != self._rules and self._shared_end(key, segment) is not None
        ]

    def starts_like_a_known_file(self) -> bool:
        return any(each.opening == self._digests[self._first] for each in self._known.values())

    def _shared_end(self, key: str, segment: Segment) -> int | None:
        """The line up to which this file holds what the segment's file held."""
        if self._digests.get(segment.end) == key.removeprefix(PREFIX):
            return segment.end
        open_end = segment.open_end
        if open_end is None or self._digests.get(segment.end - 1) != open_end.before:
            return None
        # A line that was cut in a column that is ignored has already given its event.
        if open_end.event is not None and self._events.get(segment.end) == open_end.event:
            return segment.end
        return segment.end - 1

    def _note_removals(self, block: Block, events: pa.RecordBatch) -> None:
        is_removal = np.asarray(events["is_removal"])
        self._adds_edges |= not is_removal.all()
        if block.unterminated:
            last = events.filter(is_removal & (events["last_line"].to_numpy() == self._end))
            ends = [
                f"{each}\n".encode() for name in ("src", "dst") for each in last[name].to_pylist()
            ]
            self._ends_in_removed_id = block.content[-1].as_py().endswith(tuple(ends))

    def _find_cuts(self, number: int, line: bytes) -> None:
        """A cut line is not stored, as it may hold an id. Its length follows from its digest."""
        running = self._before_open_end.copy()
        for length in range(1, len(line) - 1):
            running.update(line[length - 1 : length])
            ended = running.copy()
            ended.update(b"\n")
            key = PREFIX + ended.hexdigest()
            if key in self._known and self._known[key].end == number:
                self._cuts[key] = line[:length]

    def _remember_event(self, events: pa.RecordBatch, line: int) -> None:
        if own := events.filter(events["last_line"].to_numpy() == line).to_pylist():
            self._events[line] = xxhash.xxh3_128_hexdigest(msgspec.json.encode(own))
