"""The reader's process. Its arguments are the descriptors of the data and control sockets."""

import gc
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from streamer.errors import StreamerError
from streamer.sources.kafka import batches
from streamer.sources.kafka.clients import Cluster
from streamer.sources.kafka.messages import no_messages
from streamer.sources.kafka.mirror import Mirror
from streamer.sources.kafka.reader import Reader
from streamer.sources.kafka.wire import CLOSE, DONE, FINISHED, LAST_MIRROR_SECONDS, LogLine, Start

# Reading goes on while the parent commits, which leaves a core free.
_PARCELS_AHEAD = 16


class Child(logging.Handler):
    """Runs a Reader, and is the handler that sends its log lines to the parent."""

    def __init__(self, data: Connection, control: Connection) -> None:
        super().__init__()
        self._data, self._control = data, control
        self._sending = threading.Lock()
        self._outbox: queue.Queue[object] = queue.Queue(_PARCELS_AHEAD)
        self._mirror: Mirror | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(LogLine(record.name, record.levelno, record.getMessage()))

    def run(self) -> None:
        start: Start | str = self._control.recv()
        if not isinstance(start, Start):
            return
        try:
            cluster = Cluster(start.topics, start.settings.kafka)
            reader = Reader(cluster, start, self._outbox, self._tell)
        except StreamerError as error:
            self._data.send(error)
            return
        if group := start.settings.kafka.group:
            self._mirror = Mirror(cluster, group)
        for job in (self._obey, self._send_data):
            threading.Thread(target=_exit_after, args=[job], daemon=True).start()
        ending: object = FINISHED
        try:
            reader.run()
        except StreamerError as error:
            ending = error
        self._tell(DONE)
        self._outbox.put(ending)
        # The parent has yet to commit, and to have that mirrored.
        threading.Event().wait()

    def _tell(self, item: object) -> None:
        with self._sending:
            self._control.send(item)

    def _send_data(self) -> None:
        while True:
            self._data.send(self._outbox.get())

    def _obey(self) -> None:
        while (positions := self._control.recv()) != CLOSE:
            if self._mirror:
                self._mirror.submit(positions)
        if self._mirror:
            self._mirror.flush(LAST_MIRROR_SECONDS)


def _exit_after(job: Callable[[], None]) -> None:
    """Ends the process with the job, without waiting for threads that the broker may hold up."""
    try:
        with suppress(EOFError, ConnectionError):  # The parent has died.
            job()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def main() -> None:
    no_messages()  # Arrow imports more on first use, which would delay the first message.
    batches.install()
    # Messages pass by the million and form no cycles, so looking for cycles often is wasted.
    gc.freeze()
    gc.set_threshold(100_000)
    child = Child(*(Connection(int(descriptor)) for descriptor in sys.argv[1:]))
    logger = logging.getLogger("streamer")
    logger.setLevel(logging.INFO)
    logger.addHandler(child)
    _exit_after(child.run)


if __name__ == "__main__":
    main()
