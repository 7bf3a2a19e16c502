"""Where scores go: a file of JSON lines, or a Kafka topic."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from streamer.config import KafkaSettings
from streamer.errors import ExportError
from streamer.sources.kafka.address import Topics
from streamer.store import sync_to_disk

LINE_START = b'{"position":'


class Outlet(Protocol):
    def send(self, scores: Sequence[bytes], keys: Sequence[str]) -> None: ...

    def make_durable(self) -> None:
        """Returns only if no crash can lose a score that was sent."""

    def close(self) -> None: ...


def open_outlet(target: Path | Topics, settings: KafkaSettings) -> closing[Outlet]:
    if isinstance(target, Path):
        return closing(FileOutlet(target))
    from streamer.surprise.topic import TopicOutlet

    return closing(TopicOutlet(target, settings))


class FileOutlet:
    """Appends. If the file is moved away, as logs are rotated, a new one takes its name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._failure: ExportError | None = None
        with self._explained():
            self._file = self._open()

    def send(self, scores: Sequence[bytes], keys: Sequence[str]) -> None:
        with self._explained():
            if self._has_moved():
                os.fsync(self._file.fileno())
                self._file.close()
                self._file = self._open()
            unwritten = memoryview(b"\n".join([*scores, b""]))
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]

    def make_durable(self) -> None:
        with self._explained():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _has_moved(self) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        except FileNotFoundError:
            return True

    def _open(self) -> BinaryIO:
        path = self._path
        if path.exists() and not path.is_file():
            raise ExportError(f"{path}: this is no plain file; name a file for the surprise scores")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            if file.tell():
                with mmap.mmap(file.fileno(), 0) as content:
                    opening, whole = content[: len(LINE_START)], content.rfind(b"\n") + 1
                if not LINE_START.startswith(opening):
                    raise ExportError(
                        f"{path}: this file holds something other than surprise scores, "
                        "and is left as it is; name another"
                    )
                # Half a line is from a kill. Its event was not committed, and will come again.
                file.truncate(whole)
        sync_to_disk(path.parent)
        return path.open("ab", buffering=0)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # After a failed sync the next one may succeed, though the scores are gone.
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            self._failure = ExportError(
                f"{self._path}: cannot write surprise scores: {error.strerror or error}; mend that "
                "and run again, which scores every event since the last commit"
            )
            raise self._failure from error
