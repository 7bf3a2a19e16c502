"""Events from a file: in order of time, and each record once."""

import logging
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from streamer.errors import InputError
from streamer.events import MAX_TICKS, Delivery, EventBatch, Reject
from streamer.sources import parquet_format
from streamer.sources.formats import PIECE_BYTES, decode, read_pieces
from streamer.sources.positions import Recognizer
from streamer.sources.records import Block, shown
from streamer.sources.rules import NAMES, no_events, to_events
from streamer.sources.spool import Spool, key_of
from streamer.sources.tally import Tally
from streamer.sources.times import TimeBase

logger = logging.getLogger(__name__)


class FileSource:
    """The records of a file that `positions` does not cover, as deliveries.

    Opening reads, checks and hashes the whole file into a spool. So a bad file fails before
    anything is learned, and what later happens to the file cannot affect this run.
    """

    def __init__(
        self,
        path: Path,
        times: TimeBase,
        positions: Mapping[str, Any],
        *,
        chunk_rows: int = 65536,
    ) -> None:
        self._name = shown(str(path))
        self._chunk_rows = chunk_rows
        self._spools = ExitStack()
        try:
            tally = self._open(path, times, positions)
        except BaseException:
            self._spools.close()
            raise
        self._segments = [
            (
                key,
                segment,
                selection,
                self._rejects.count(selection) + self._events.count(selection),
            )
            for key, segment, selection in self._recognizer.unfinished()
        ]
        self.unread = sum(count for *_, count in self._segments)
        self.already_read = max(0, tally.records - self.unread)
        is_new = all(segment.after is None for _, segment, *_ in self._segments)
        if is_new and not self.already_read and self._recognizer.starts_like_a_known_file():
            logger.warning(
                "%s starts like a file that was learned before, but is shorter or differs later; "
                "all of it is learned as a new file",
                self._name,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spools.close()

    def __iter__(self) -> Iterator[Delivery]:
        for key, segment, selection, left in self._segments:
            for rows in chain(self._rejects.in_order(selection), self._events.in_order(selection)):
                for start in range(0, len(rows), self._chunk_rows):
                    chunk = rows[start : start + self._chunk_rows]
                    left -= len(chunk)
                    positions = {key: segment.reached(key_of(chunk, -1), done=left == 0)}
                    yield Delivery(
                        self._origin, *_unpacked(chunk, self._origin), positions=positions
                    )

    def _open(self, path: Path, times: TimeBase, positions: Mapping[str, Any]) -> Tally:
        with _opened(path, self._name) as file:
            try:
                first_draft = times.draft()
                tally = self._scan(file, first_draft, positions)
                draft = times.redraft(first_draft)
                if draft.to_json() != first_draft.to_json():
                    # The first block misled about the unit of time.
                    self._spools.close()
                    tally = self._scan(file, draft, positions)
                tally.check()
                self._events.seal()
            except OSError as error:
                raise InputError(
                    f"{self._name}: cannot keep its working copy in {tempfile.gettempdir()} "
                    f"({error.strerror or error}); free some space there, or set TMPDIR"
                ) from None
        times.adopt(draft)
        return tally

    def _scan(self, file: IO[bytes], draft: TimeBase, positions: Mapping[str, Any]) -> Tally:
        self._events = self._spools.enter_context(closing(Spool()))
        self._rejects = self._spools.enter_context(closing(Spool()))
        self._recognizer = Recognizer(positions)
        tally = Tally(self._name)
        for block in filter(None, _blocks(file, self._name)):
            self._origin = block.records.origin
            events, rejects = to_events(block.records, draft)
            tally.add(len(events), rejects)
            event_rows, reject_rows = _packed(block, events, rejects)
            self._recognizer.add(block, event_rows)
            self._events.add(event_rows)
            self._rejects.add(reject_rows)
        return tally


def _opened(path: Path, name: str) -> IO[bytes]:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{name}: this is a folder; name the files in it")
        if not stat.S_ISREG(mode):
            raise InputError(
                f"{name}: this is a pipe or device, which cannot be read twice; "
                "send it to standard input and give - as the source"
            )
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None


def _blocks(file: IO[bytes], name: str) -> Iterator[Block | None]:
    file.seek(0)
    is_parquet = file.read(len(parquet_format.MAGIC)) == parquet_format.MAGIC
    file.seek(0)
    if is_parquet:
        return parquet_format.parquet_blocks(file, name)
    return decode(_enlarged(read_pieces(file.read, name)), name)


def _enlarged(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Gzip gives small pieces, and decoding has a fixed cost for each."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= PIECE_BYTES:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)


def _packed(
    block: Block, events: EventBatch, rejects: list[Reject]
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    place = block.records.place
    is_event = np.isin(place, events.place) if rejects else np.ones(len(place), np.bool_)
    reject_columns = {
        # Earlier than any event, so that one key tells how far both have been delivered.
        "time": np.full(len(rejects), -MAX_TICKS),
        "place": place[~is_event],
        "last_line": block.last_line[~is_event],
        "reason": pa.array([reject.reason for reject in rejects], pa.large_string()),
        "record": pa.array([reject.record for reject in rejects], pa.large_string()),
    }
    event_columns = {**vars(events), "last_line": block.last_line[is_event]}
    return pa.record_batch(event_columns), pa.record_batch(reject_columns)


def _unpacked(rows: pa.RecordBatch, origin: str) -> tuple[EventBatch, list[Reject]]:
    if "reason" in rows.schema.names:
        return no_events(), [
            Reject(f"{origin} {row['place']}", row["reason"], row["record"])
            for row in rows.to_pylist()
        ]
    # Copies, as Numba compiles a kernel anew for an array that is read-only.
    numbers = {name: rows[name].to_numpy().copy() for name in ("time", "weight", "place")}
    return EventBatch(**numbers, **{name: rows[name] for name in NAMES}), []
