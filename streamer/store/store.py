"""Tables of rows and named blobs in RocksDB, changed only by atomic, durable commits."""

import shutil
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from itertools import chain, islice, repeat
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rocksdict import IngestExternalFileOptions, SstFileWriter

from streamer.errors import StateError
from streamer.packed import NO_KEYS, ROWS_PER_RUN, PackedRows
from streamer.store.compaction import Compaction
from streamer.store.database import (
    OpenFiles,
    commits_in,
    files_at_rest,
    files_in_use,
    open_database,
    readable,
)
from streamer.store.disk import sync_to_disk
from streamer.store.encoding import (
    COMMITS_KEY,
    blob_key,
    decode,
    encode,
    encode_keys,
    keyed_prefix,
    table_prefix,
)
from streamer.store.faults import DAMAGE, NO_SPACE, RESTORE, explained
from streamer.store.folder import StateFolder, make_contents_private, note_commits
from streamer.store.identity import Identity
from streamer.store.options import database_options, scan_options
from streamer.store.privacy import make_folder_private
from streamer.store.purging import Rewriter

# A query that wants the GIL waits for at most this many rows.
ROWS_PER_GIL_HOLD = 256
# A run of large rows ends here, so that it stays in cache.
RUN_BYTES = 2**22
# A read by key mostly waits for the disk, so several threads share many keys.
READERS, KEYS_PER_READER = 8, 128

REMEDIES = {
    **dict.fromkeys(NO_SPACE, "free some space and run again; the last commit is intact"),
    "Read-only file system": "put the state on a writable volume",
    **dict.fromkeys(DAMAGE, RESTORE),
}

Keys = NDArray[np.int64]
Run = tuple[list[bytes], list[bytes]]


def _write_rows(writer: SstFileWriter, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
    for key, value in rows:
        if value is None:
            del writer[key]
        else:
            writer[key] = value


def _drain(writes: Iterator[None], count: int) -> None:
    """A deque of no length keeps the loop over rows in C."""
    for _ in range(0, count, ROWS_PER_GIL_HOLD):
        deque(islice(writes, ROWS_PER_GIL_HOLD), maxlen=0)


def _distinct(keys: Keys) -> Keys:
    """Ascending. `np.unique` hashes, which takes many times as long."""
    keys = np.sort(keys)
    distinct: Keys = keys[np.diff(keys, prepend=-1) != 0]
    return distinct


def _write_run(writer: SstFileWriter, prefix: bytes, run: PackedRows, deleted: Keys) -> None:
    keys, values = encode(prefix, run)
    if len(deleted):
        deletions = zip(encode_keys(prefix, np.setdiff1d(deleted, run.keys, True)), repeat(None))
        _write_rows(writer, sorted([*zip(keys, values, strict=True), *deletions]))
        return
    _drain(map(writer.__setitem__, keys, values), len(keys))


class Store:
    """The only holder of a state folder. One thread at a time may commit, and any may read.

    A commit is streamed into one table file, which RocksDB then adopts in a single step. So it
    needs no memory to speak of, and its bytes are written once, not to a log first.
    """

    def __init__(self, folder: Path, *, create: bool, read_only: bool = False) -> None:
        """Open the state in `folder`. With `create`, a missing or empty folder becomes one.

        With `read_only`, no file is changed, so the folder may be read-only, or another user's.
        """
        # RocksDB opens files by path for as long as it runs, whatever the working folder becomes.
        self.folder = folder.absolute()
        self._is_closed, self.is_read_only = False, read_only
        self.committed_bytes = 0  # since it was opened; compaction writes more
        self._identifying = threading.Lock()
        with self._storage_errors("open"), ExitStack() as resources:
            self._files = StateFolder(self.folder, create=create)
            resources.callback(self._files.release)
            if self._files.is_new:
                self._files.initialise(self._make_database)
            path = self._files.database
            if read_only:
                path = resources.enter_context(readable(path))
            # Read-only first, because a normal open deletes the tables that a damaged manifest
            # has lost.
            with closing(open_database(path, read_only=True)) as database:
                self.commits = commits_in(database)
            self._files.require_commits(self.commits)
            if not read_only:
                make_folder_private(self.folder)
                resources.callback(self._make_private)
                self._discard_staged()
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._files.lending)
            self._database = open_database(path, read_only=read_only)
            resources.callback(self._close_database)
            self._readers = resources.enter_context(ThreadPoolExecutor(READERS, "streamer-read"))
            self._rewriter = Rewriter(self._database, self._files.database)
            self._compaction = Compaction(self._database)
            if not read_only:
                self._compaction.review()
                self._make_private()
            self._resources = resources.pop_all()

    @property
    def version(self) -> int:
        """Of the format. An older one stays until the first write."""
        return self._files.version

    @property
    def identity(self) -> Identity:
        """A state of format version 1 has no id until the first write."""
        return self._files.identity

    def identify(self, export: Path | None = None) -> Identity:
        """The identity, stored and with an id unless the store is read-only. Remembers `export`."""
        if not self.is_read_only:
            with self._storage_errors("commit to"), self._identifying:
                self._files.update(**({"export": str(export.absolute())} if export else {}))
        return self.identity

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the state, abandoning any compaction. Closing twice does no harm."""
        self._resources.close()
        self._is_closed = True

    def commit(
        self,
        tables: Mapping[str, Iterable[PackedRows]],
        blobs: Mapping[str, bytes],
        deleted: Mapping[str, Keys] | None = None,
        keyed: Mapping[str, Mapping[bytes, bytes | None]] | None = None,
    ) -> None:
        """Add, replace or delete these rows and blobs: all or none, and durably on return.

        Each table's runs come in ascending order of key. Tables are read one after another,
        in order of name. A key that is both in a run and in `deleted` stays. The `keyed` tables
        have bytes for keys, and None for a deletion.
        """
        self.identify()  # so that no older release takes these rows for its own
        with self._storage_errors("commit to"):
            # 1. Ingestion ignores RocksDB's write stalls, so hold back here to bound the disk.
            self._wait_for_compaction()
            try:
                # 2. Start a file beside the database, where nothing reads it.
                writer = self._open_staged()
                # 3. Stream everything into it, in the order of its keys.
                self._write_blobs(writer, blobs)
                writer[COMMITS_KEY] = b"%d" % (self.commits + 1)
                self._write_keyed(writer, keyed or {})
                self._write_tables(writer, tables, deleted or {})
                # 4. Make the file whole and durable.
                size = self._seal_staged(writer)
                # 5. The commit itself: one synced record in RocksDB's manifest adopts the file.
                self._ingest_staged()
            finally:
                # 6. Leave nothing of a commit that failed.
                self._discard_staged()
            # 7. Note it outside RocksDB, so that its loss would be noticed.
            self._note_commit()
            # 8. See to the files: whether they are worth merging, and the modes of new ones.
            self.committed_bytes += size
            self._compaction.review(size)
            self._make_private()

    def rows(self, table: str) -> Iterator[PackedRows]:
        """All rows of a table in ascending order of key, as runs in writable arrays.

        Each run is read when it is asked for, so finish reading before the next commit.
        """
        prefix = table_prefix(table)
        for keys, values in self._scan(prefix, prefix, None, RUN_BYTES):
            yield decode(prefix, keys, values)

    def get(self, table: str, keys: Sequence[bytes]) -> list[bytes | None]:
        """Of a keyed table. Another thread may be committing."""
        prefix = keyed_prefix(table)
        starts = range(0, len(keys), KEYS_PER_READER)
        parts = [[prefix + key for key in keys[at : at + KEYS_PER_READER]] for at in starts]
        with self._storage_errors("read"):
            get: Any = self._database.get
            found = self._readers.map(get, parts) if len(parts) > 1 else map(get, parts)
            return list(chain.from_iterable(found))

    def run(self, table: str, start: bytes, stop: bytes | None) -> Run:
        """The first keys and values of a keyed table, from `start` and before `stop`."""
        prefix = keyed_prefix(table)
        keys, values = next(self._scan(prefix, prefix + start, stop and prefix + stop), ([], []))
        return [key[len(prefix) :] for key in keys], values

    def blob(self, name: str) -> bytes | None:
        with self._storage_errors("read"):
            value: bytes | None = self._database.get(blob_key(name))
        return value

    def open_files(self) -> OpenFiles:
        """The files that hold the last commit. Once open, they outlast compaction and `close`.

        One thread at a time may ask.
        """
        with self._storage_errors("back up"):
            if self.is_read_only:
                return files_at_rest(self._files.database, self._database)
            return files_in_use(self._database, self._files.lending)

    def purge(self) -> None:
        """Take all that has been deleted or replaced out of the files. Commits may go on."""
        with self._storage_errors("purge"):
            self._rewriter.rewrite()
            self._make_private()

    def abandon_purge(self) -> None:
        """Before `close`, which cannot run beside a purge."""
        self._rewriter.abandon()

    def _wait_for_compaction(self) -> None:
        self._compaction.wait()

    def _open_staged(self) -> SstFileWriter:
        writer = SstFileWriter(database_options())
        writer.open(str(self._files.staging))
        return writer

    def _write_blobs(self, writer: SstFileWriter, blobs: Mapping[str, bytes]) -> None:
        for name in sorted(blobs, key=blob_key):
            writer[blob_key(name)] = blobs[name]

    def _write_keyed(
        self, writer: SstFileWriter, tables: Mapping[str, Mapping[bytes, bytes | None]]
    ) -> None:
        for table in sorted(tables, key=keyed_prefix):
            keys = sorted(rows := tables[table])
            prefixed = map(keyed_prefix(table).__add__, keys)
            _write_rows(writer, zip(prefixed, map(rows.get, keys), strict=True))

    def _write_tables(
        self,
        writer: SstFileWriter,
        tables: Mapping[str, Iterable[PackedRows]],
        deleted: Mapping[str, Keys],
    ) -> None:
        for table in sorted({*tables, *deleted}, key=table_prefix):
            prefix, gone = table_prefix(table), _distinct(deleted.get(table, NO_KEYS))
            for run in tables.get(table, ()):
                if len(run.keys):
                    before, gone = np.split(gone, [gone.searchsorted(run.keys[-1], "right")])
                    _write_run(writer, prefix, run, before)
            for start in range(0, len(gone), ROWS_PER_RUN):
                keys = encode_keys(prefix, gone[start : start + ROWS_PER_RUN])
                _drain(map(writer.__delitem__, keys), len(keys))

    def _seal_staged(self, writer: SstFileWriter) -> int:
        sync_to_disk(self._files.staging)  # `finish` syncs too, but holds the GIL while it does
        writer.finish()
        return self._files.staging.stat().st_size

    def _ingest_staged(self) -> None:
        options = IngestExternalFileOptions()
        options.set_move_files(True)
        self._database.ingest_external_file([str(self._files.staging)], options)

    def _discard_staged(self) -> None:
        # After a kill within ingestion this name can be a hard link to a live table, so it must
        # be unlinked, never written over.
        self._files.staging.unlink(missing_ok=True)

    def _note_commit(self) -> None:
        self.commits += 1
        note_commits(self.folder, self.commits)

    def _scan(
        self, prefix: bytes, start: bytes, stop: bytes | None, most_bytes: float = inf
    ) -> Iterator[Run]:
        while True:
            with self._storage_errors("read"):
                keys, values = self._read_run(start, stop or prefix[:-1] + b"\1", most_bytes)
            if not keys:
                return
            yield keys, values
            start = keys[-1] + b"\0"

    def _read_run(self, start: bytes, stop: bytes, most_bytes: float) -> Run:
        keys: list[bytes] = []
        values: list[bytes] = []
        cursor = self._database.iter(scan_options())
        try:
            cursor.seek(start)
            for _ in range(ROWS_PER_RUN):
                if most_bytes <= 0 or not cursor.valid() or (key := cursor.key()) >= stop:
                    break
                keys.append(key)
                values.append(value := cursor.value())
                most_bytes -= len(value)
                cursor.next()
            # At a damaged block a cursor just ends; only its status tells that from the real end.
            cursor.status()
        finally:
            del cursor  # one left in a traceback would keep the database open after `close`
        return keys, values

    def _make_database(self) -> None:
        open_database(self._files.database, read_only=False, create=True).close()

    def _make_private(self) -> None:
        # The folder's own mode guards the files, so this is never worth failing a commit for.
        with suppress(OSError):
            make_contents_private(self.folder)

    def _close_database(self) -> None:
        # Every commit is already durable. Closing can only repeat an earlier error, such as a
        # full disk, and would hide the first report of it.
        with suppress(Exception):
            self._database.close()

    def _storage_errors(self, action: str) -> AbstractContextManager[None]:
        if self._is_closed:
            raise StateError(
                f"{self.folder}: cannot {action} a state that is closed; open it again"
            )
        return explained(f"{self.folder}: cannot {action} the state", REMEDIES)
