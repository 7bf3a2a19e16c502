"""Backups: a copy of one commit, checked when it is made, verified or restored.

backup.json   what it holds, and each file's size and SHA-256
rocksdb/      the tables and their manifest
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self, TypedDict

import msgspec

from streamer.errors import StateError
from streamer.store.database import ROCKSDICT_FILE, Census, OpenFiles, read_whole, stand_in
from streamer.store.disk import Fingerprint, fingerprint
from streamer.store.faults import DAMAGE, NO_SPACE, explained
from streamer.store.filling import appearing, filling
from streamer.store.folder import (
    BACKUP_FILE,
    DATABASE_FOLDER,
    FORMAT_FILE,
    FORMAT_VERSION,
    READABLE_VERSIONS,
    UNFINISHED_FILE,
    Format,
    encode_format,
    note_commits,
)
from streamer.store.identity import IDENTITY_FILE, Identity
from streamer.store.privacy import FOLDER_MODE

FORMAT_NAME = "streamer-backup"
USE_ANOTHER = "use another backup"
WRITING_REMEDIES = {
    **dict.fromkeys(NO_SPACE, "free some space there, or name another folder; nothing was kept"),
    "Read-only file system": "name a folder on a writable volume",
    "not empty": "something else has taken that name meanwhile; name another folder",
}
READING_REMEDIES = {
    "Permission denied": "give this user the right to read it",
    **dict.fromkeys(DAMAGE, USE_ANOTHER),
}

FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]


class Summary(TypedDict):
    """For people who choose among backups."""

    events: int
    nodes: int


class Manifest(Format):
    """Its version is that of the state."""

    created: datetime
    summary: Summary
    commits: int
    rows: int
    files: dict[FileName, Fingerprint]
    identity: Identity = Identity()


class Source(msgspec.Struct):
    """One commit of a state. A daemon of format version 1 gives only the fields with no default."""

    files: OpenFiles
    commits: int
    summary: Summary
    version: int = 1
    identity: Identity = Identity()

    @classmethod
    def of(cls, files: OpenFiles, facts: dict[str, Any]) -> Self:
        """From the other fields as JSON values."""
        facts = facts | {"identity": msgspec.convert(facts.get("identity", {}), Identity)}
        return cls(files, **facts)


def back_up(state: Path, folder: Path, borrow: Callable[[], Source]) -> Manifest:
    """Copy what `borrow` gives. It is called once `folder` is known to be free."""
    if folder.resolve().is_relative_to(state.resolve()):
        raise StateError(f"{folder}: a backup cannot go inside its state; name another folder")
    with (
        explained(f"{folder}: cannot write the backup", WRITING_REMEDIES),
        appearing(folder.absolute()) as draft,
    ):
        source, copy = borrow(), draft / DATABASE_FOLDER
        created = datetime.now(UTC).replace(microsecond=0)
        _copy(source.files, copy)
        census = _read_copy(state, copy, source.commits)
        files = {name: fingerprint(copy / name) for name in sorted(source.files)}
        manifest = Manifest(
            FORMAT_NAME, source.version, created, source.summary, *census, files, source.identity
        )
        (draft / BACKUP_FILE).write_bytes(
            msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        )
    return manifest


def verify(backup: Path) -> Manifest:
    """Check every file and read every row. Nothing is written to `backup`."""
    manifest = _read_manifest(backup)
    with _reading(backup), stand_in(backup / DATABASE_FOLDER, manifest.files) as links:
        _check(backup, manifest, links)
    return manifest


def restore(backup: Path, state: Path) -> Manifest:
    """The checks are those of `verify`, made on the copy, so they hold for what will run."""
    manifest, copy = _read_manifest(backup), state / DATABASE_FOLDER
    with explained(f"{state}: cannot restore into this folder", WRITING_REMEDIES), filling(state):
        copy.mkdir(FOLDER_MODE)
        for name in manifest.files:
            shutil.copyfile(backup / DATABASE_FOLDER / name, copy / name)
        with _reading(backup):
            _check(backup, manifest, copy)
        note_commits(state, manifest.commits)
        identity = msgspec.structs.replace(manifest.identity.at(state), is_restored=True)
        (state / IDENTITY_FILE).write_bytes(msgspec.json.encode(identity) + b"\n")
        (state / FORMAT_FILE).write_bytes(encode_format(manifest.version))
    return manifest


def _copy(files: OpenFiles, folder: Path) -> None:
    with ExitStack() as unread:
        for file in files.values():
            unread.enter_context(file)
        folder.mkdir(FOLDER_MODE)
        for name, file in files.items():
            # Closed at once, to free the space of a table that compaction has replaced.
            with file, (folder / name).open("xb") as copy:
                shutil.copyfileobj(file, copy)


def _read_copy(state: Path, copy: Path, commits: int) -> Census:
    remedy = "the state is damaged, so no backup was made; restore it from an earlier one"
    with explained(f"{state}: cannot read back its copy", dict.fromkeys(DAMAGE, remedy)):
        census = read_whole(copy)
    (copy / ROCKSDICT_FILE).unlink()
    if census.commits < commits:
        raise StateError(f"{state}: its files hold {census.commits} of {commits} commits; {remedy}")
    return census


def _read_manifest(backup: Path) -> Manifest:
    """Also refuses a backup that plainly lacks a part, before anything is copied."""
    with _reading(backup):
        if (backup / UNFINISHED_FILE).exists():
            raise StateError(f"{backup}: the writing of this backup was cut short; {USE_ANOTHER}")
        if not (backup / BACKUP_FILE).exists():
            raise StateError(
                f"{backup}: there is no whole backup here, for {BACKUP_FILE} is missing; "
                "name a folder that `streamer backup --out` made"
            )
        manifest = _decode(backup, (backup / BACKUP_FILE).read_bytes())
        for name, expected in manifest.files.items():
            file = backup / DATABASE_FOLDER / name
            if not file.is_file():
                raise _damaged(backup, f"{name} is missing")
            if (size := file.stat().st_size) != expected["bytes"]:
                raise _damaged(backup, f"{name} has {size:,} bytes, not {expected['bytes']:,}")
    return manifest


def _decode(backup: Path, text: bytes) -> Manifest:
    try:
        found = msgspec.json.decode(text, type=Format)
        if found.format != FORMAT_NAME or found.version not in READABLE_VERSIONS:
            raise StateError(
                f"{backup}: the backup has format {found.format!r} version {found.version}, and "
                f"this release reads up to version {FORMAT_VERSION}; use the release that wrote it"
            )
        return msgspec.json.decode(text, type=Manifest)
    except ValueError as error:
        raise _damaged(backup, f"{BACKUP_FILE} is not readable ({error})") from None


def _check(backup: Path, manifest: Manifest, database: Path) -> None:
    for name, expected in manifest.files.items():
        if fingerprint(database / name) != expected:
            raise _damaged(backup, f"{name} does not match its checksum")
    found = read_whole(database)
    if found != (manifest.commits, manifest.rows):
        raise _damaged(
            backup,
            f"it holds {found.rows:,} rows at commit {found.commits}, "
            f"not {manifest.rows:,} at commit {manifest.commits}",
        )


def _reading(backup: Path) -> AbstractContextManager[None]:
    return explained(f"{backup}: cannot read the backup", READING_REMEDIES)


def _damaged(backup: Path, cause: str) -> StateError:
    return StateError(f"{backup}: the backup is damaged: {cause}; {USE_ANOTHER}")
