"""Where in a state folder an id can still be found."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from rocksdict import AccessType, Options, Rdict

SECRET = "7f3c9a1e-55b2-4d0e-9c1a-0b6e2f8d4a77@example.org"
# Either end, as a reject may be cut short; and in hex, as RocksDB logs keys.
_PIECES = [SECRET[:12].encode(), SECRET[-24:].encode()]
_FORMS = [*_PIECES, *(piece.hex().upper().encode() for piece in _PIECES)]


def _holds_secret(data):
    return any(form in data for form in _FORMS)


def files_with_secret(state):
    while True:
        try:
            files = [path for path in state.rglob("*") if path.is_file()]
            return [path.name for path in files if _holds_secret(path.read_bytes())]
        except FileNotFoundError:  # a compaction has replaced it
            continue


def traces(state):
    """Of a stopped state: the files, and also the rows, in case those are compressed."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(state / "rocksdb", Path(folder, "copy"))
        database = Rdict(str(copy), Options(raw_mode=True), access_type=AccessType.read_only())
        rows = list(database.items())
        database.close()
    assert rows
    return files_with_secret(state) + [key for key, value in rows if _holds_secret(key + value)]
