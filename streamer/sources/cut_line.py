"""A file's last line may have been cut inside a value. Once it is whole, its false event goes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamer.events import Delivery, EventBatch
from streamer.sources.cells import offsets_and_bytes
from streamer.sources.formats import decode, read_pieces
from streamer.sources.lines import split_lines
from streamer.sources.positions import Recognizer
from streamer.sources.rulebook import Rulebook
from streamer.sources.rules import to_events
from streamer.sources.times import TimeBase


class CutLine(NamedTuple):
    key: str  # of the segment that has the whole line
    events: EventBatch

    def mended(self, delivery: Delivery, *, is_first: bool) -> Delivery:
        """Of that segment, whose first delivery takes the false events back."""
        events, taken = delivery.events, self.events.event_id[0]
        if taken.is_valid and (is_line := events.place == self.events.place[0]).any():
            # The false event has used the id up, so the true one would seem a repeat.
            is_taken = pc.and_(is_line, pc.equal(events.event_id, taken))
            events = events.replaced(event_id=pc.if_else(is_taken, None, events.event_id))
        return replace(delivery, events=events, retracted=self.events if is_first else None)


def find_cut_line(
    file: IO[bytes], name: str, recognizer: Recognizer, times: TimeBase, book: Rulebook
) -> CutLine | None:
    """Reads the file again as it was then, since a header or a separator decides a line's sense."""
    if not (found := recognizer.cut_line()):
        return None
    key, number, text = found
    blocks = decode(_as_it_was(file, name, number, text), name, book)
    block = next((each for each in blocks if each and number in each.last_line), None)
    if block is None:
        return None
    outcome = to_events(block.records, times.draft(), book)
    rows = np.flatnonzero((block.last_line[outcome.rows] == number) & ~outcome.events.is_removal)
    return CutLine(key, outcome.events[rows]) if len(rows) else None


def _as_it_was(file: IO[bytes], name: str, number: int, text: bytes) -> Iterator[bytes]:
    file.seek(0)
    left = number - 1
    for lines, _ in split_lines(read_pieces(file.read, name)):
        offsets, data = offsets_and_bytes(lines)
        yield data[offsets[0] : offsets[min(left, len(lines))]].tobytes()
        if (left := left - len(lines)) <= 0:
            break
    yield text
