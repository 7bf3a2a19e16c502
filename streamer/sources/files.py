"""A file's node records, then its events in order of time; each record once."""

import logging
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from streamer.errors import InputError, SettingsError
from streamer.events import (
    MAX_TICKS,
    Delivery,
    EventBatch,
    Input,
    NodeBatch,
    NodeRecords,
    Origin,
    Reject,
)
from streamer.sources import parquet_format
from streamer.sources.cells import TEXT
from streamer.sources.cut_line import find_cut_line
from streamer.sources.formats import PIECE_BYTES, decode, read_pieces
from streamer.sources.positions import Recognizer
from streamer.sources.records import Block
from streamer.sources.row_keys import ChangeOrder
from streamer.sources.rulebook import DEFAULT_RULES, Rulebook
from streamer.sources.rules import Outcome, no_events, to_events
from streamer.sources.showing import shown
from streamer.sources.spool import Spool, count_records, key_of, whole_records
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
        book: Rulebook = DEFAULT_RULES,
        *,
        chunk_rows: int = 65536,
    ) -> None:
        self._name = shown(str(path))
        self._book, self._chunk_rows = book, chunk_rows
        self._spools = ExitStack()
        try:
            tally = self._open(path, times, positions)
        except BaseException:
            self._spools.close()
            raise
        self._segments = [
            (key, segment, selection, sum(spool.count(selection) for spool in self._in_turn))
            for key, segment, selection in self._recognizer.unfinished()
        ]
        if tally.unseen_fields:
            logger.warning(
                "%s: the mapping names %s, but no record has a value there",
                self._name,
                " and ".join(tally.unseen_fields),
            )
        self.unread = sum(count for *_, count in self._segments)
        if is_held := self._recognizer.is_last_line_held():
            logger.warning(
                "%s: the last line has no line break and may be cut short, so its removal or "
                "erasure is left for a run after the line has ended",
                self._name,
            )
        self.already_read = max(0, tally.records - self.unread - is_held)
        is_new = all(segment.after is None for _, segment, *_ in self._segments)
        if is_new and not self.already_read and self._recognizer.starts_like_a_known_file():
            logger.info(
                "%s starts like a file that was learned before, but is shorter or differs later; "
                "the records that both have count as duplicates",
                self._name,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spools.close()

    def __iter__(self) -> Iterator[Delivery]:
        for key, segment, selection, left in self._segments:
            own = Input(key, self._recognizer.shared_keys(), True, self._written_at)
            is_first = segment.after is None
            for rows in chain.from_iterable(spool.in_order(selection) for spool in self._in_turn):
                for chunk in whole_records(rows, self._chunk_rows):
                    left -= count_records(chunk)
                    positions = {key: segment.reached(key_of(chunk, -1), done=left == 0)}
                    delivery = replace(_unpacked(chunk, self._origin, positions), input=own)
                    if self._cut and self._cut.key == key:
                        delivery, is_first = self._cut.mended(delivery, is_first=is_first), False
                    yield delivery

    def _open(self, path: Path, times: TimeBase, positions: Mapping[str, Any]) -> Tally:
        with opened(path, self._name) as file:
            self._written_at = os.fstat(file.fileno()).st_mtime
            try:
                tally, draft = times.read_whole(lambda draft: self._scan(file, draft, positions))
                self._check_earlier_rules()
                tally.check()
                self._cut = find_cut_line(file, self._name, self._recognizer, draft, self._book)
                for spool in self._in_turn:
                    spool.seal()
            except OSError as error:
                raise InputError(
                    f"{self._name}: cannot keep its working copy in {tempfile.gettempdir()} "
                    f"({error.strerror or error}); free some space there, or set TMPDIR"
                ) from None
        times.adopt(draft)
        return tally

    def _scan(self, file: IO[bytes], draft: TimeBase, positions: Mapping[str, Any]) -> Tally:
        self._spools.close()
        # The others are the records that are rejected or filtered.
        self._in_turn = [self._spools.enter_context(closing(Spool())) for _ in range(3)]
        nodes, others, events = self._in_turn
        self._recognizer = Recognizer(positions, self._book.digest)
        tally = Tally(self._name)
        order = ChangeOrder()
        for block in blocks_of(file, self._name, self._book):
            self._origin = block.records.origin
            outcome = to_events(block.records, draft, self._book)
            outcome = replace(outcome, events=order.dated(outcome.events))
            tally.add(outcome)
            event_rows, other_rows = _packed(block, outcome)
            node_rows = _packed_nodes(block, outcome)
            self._recognizer.add(block, event_rows, node_rows)
            nodes.add(node_rows)
            others.add(other_rows)
            events.add(event_rows)
        return tally

    def _check_earlier_rules(self) -> None:
        earlier = self._recognizer.read_by_other_rules()
        if not all(segment.done for segment in earlier):
            # Other rules give another order, in which the rank reached means nothing.
            raise SettingsError(
                f"{self._name}: an interrupted run read part of it under other mapping, input or "
                "time.format settings; finish it under those first, or start a new state"
            )
        if earlier:
            logger.warning(
                "%s was read before under other mapping, input or time.format settings. The new "
                "ones apply only to records added since; to apply them to all, start a new state",
                self._name,
            )


def opened(path: Path, name: str) -> IO[bytes]:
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


def blocks_of(file: IO[bytes], name: str, book: Rulebook) -> Iterator[Block]:
    file.seek(0)
    is_parquet = file.read(len(parquet_format.MAGIC)) == parquet_format.MAGIC
    file.seek(0)
    if is_parquet:
        return parquet_format.parquet_blocks(file, name, book)
    return filter(None, decode(_enlarged(read_pieces(file.read, name)), name, book))


def _enlarged(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Gzip gives small pieces, and decoding has a fixed cost for each."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= PIECE_BYTES:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)


def _packed(block: Block, outcome: Outcome) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """The rows of the events, and a row for each record that is not learned."""
    events, rows = outcome.events, outcome.rows
    others = np.delete(np.arange(len(block.records)), np.append(rows, outcome.nodes.rows))
    rejects = [outcome.rejects.get(row) for row in others.tolist()]
    other_columns = {
        # Earlier than any event, so that one key tells how far both have been delivered.
        "time": np.full(len(others), -MAX_TICKS),
        "place": block.records.place[others],
        "last_line": block.last_line[others],
        "skipped": outcome.skipped[others],
        "reason": pa.array([reject and reject.reason for reject in rejects], TEXT),
        "record": pa.array([reject and reject.record for reject in rejects], TEXT),
    }
    skipped = (outcome.skipped[rows] * events.starts_record).astype(np.int32)
    event_columns = {**vars(events), "last_line": block.last_line[rows], "skipped": skipped}
    return pa.record_batch(event_columns), pa.record_batch(other_columns)


def _packed_nodes(block: Block, outcome: Outcome) -> pa.RecordBatch:
    batch, rows, *_ = outcome.nodes
    time = np.full(len(rows), -MAX_TICKS - 1)  # Earlier still than the records not learned.
    return pa.record_batch({**vars(batch), "time": time, "last_line": block.last_line[rows]})


def _unpacked(rows: pa.RecordBatch, origin: Origin, positions: Mapping[str, Any]) -> Delivery:
    if "features" in rows.schema.names:
        batch = NodeBatch(**{each.name: _column(rows[each.name]) for each in fields(NodeBatch)})
        nodes = NodeRecords(origin, batch, np.zeros(len(batch), np.int64))
        return Delivery(origin, no_events(), (), positions, nodes=nodes)
    skipped = int(rows["skipped"].to_numpy().sum())
    if "reason" in rows.schema.names:
        rejects = [
            Reject(f"{origin} {row['place']}", row["reason"], row["record"])
            for row in rows.filter(rows["reason"].is_valid()).to_pylist()
        ]
        return Delivery(origin, no_events(), rejects, positions, len(rows) - len(rejects), skipped)
    events = EventBatch(**{each.name: _column(rows[each.name]) for each in fields(EventBatch)})
    return Delivery(origin, events, (), positions, skipped_edges=skipped)


def _column(cells: pa.Array) -> Any:
    if not pa.types.is_primitive(cells.type):
        return cells
    # A copy, as Numba compiles a kernel anew for an array that is read-only.
    return cells.to_numpy(zero_copy_only=False, writable=True)
