"""Events from a pipe, in the order and at the pace of their arrival."""

import queue
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, Self

from streamer.events import Delivery, Input
from streamer.sources.formats import PIECE_BYTES, decode, read_pieces
from streamer.sources.rulebook import DEFAULT_RULES, Rulebook
from streamer.sources.rules import Outcome, no_events, to_events
from streamer.sources.tally import Tally
from streamer.sources.times import TimeBase

NAME = "standard input"
IDLE_SECONDS = 0.2
_READ_BYTES = 2**16


class StreamSource:
    """Delivers what has arrived, and an empty delivery every IDLE_SECONDS while nothing does.

    Nothing may have been read from `stream` before.
    """

    unread = None
    already_read = 0

    def __init__(self, stream: BinaryIO, times: TimeBase, book: Rulebook = DEFAULT_RULES) -> None:
        self._stream = stream
        self._times, self._book = times, book
        # Pieces, then None for the end or the error that came instead.
        self._arrived: queue.Queue[bytes | Exception | None] = queue.Queue(
            PIECE_BYTES // _READ_BYTES
        )
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._take_arrived()  # Frees the reading thread if the queue is full.

    def __iter__(self) -> Iterator[Delivery]:
        tally, own = (
            Tally(NAME),
            Input(secrets.token_hex(8), may_be_old=True, written_at=time.time()),
        )
        for outcome in self.outcomes():
            if outcome is None:
                yield Delivery(NAME, no_events())
                continue
            tally.add(outcome)
            yield replace(outcome.delivery(), input=own)
        tally.check()

    def outcomes(self) -> Iterator[Outcome | None]:
        threading.Thread(target=self._read, name="streamer-stdin", daemon=True).start()
        for block in decode(self._pieces(), NAME, self._book):
            draft = self._times.draft()
            outcome = to_events(block.records, draft, self._book) if block else None
            self._times.adopt(draft)
            yield outcome

    def _read(self) -> None:
        # Python aborts at exit if a thread is still waiting inside a buffered standard input.
        unbuffered = getattr(self._stream, "raw", self._stream)
        try:
            for piece in read_pieces(unbuffered.read, NAME):
                for start in range(0, len(piece), _READ_BYTES):
                    if self._closed.is_set():
                        return
                    self._arrived.put(piece[start : start + _READ_BYTES])
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)

    def _take_arrived(self) -> list[bytes | Exception | None]:
        return [self._arrived.get() for _ in range(self._arrived.qsize())]

    def _pieces(self) -> Iterator[bytes]:
        while True:
            try:
                items = [self._arrived.get(timeout=IDLE_SECONDS), *self._take_arrived()]
            except queue.Empty:
                items = [b""]
            yield b"".join(item for item in items if isinstance(item, bytes))
            if items[-1] is None:
                return
            if isinstance(items[-1], Exception):
                raise items[-1]
