"""Filling a folder so that, however that ends, nobody takes a part for the whole."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamer.errors import StateError
from streamer.store.disk import sync_to_disk
from streamer.store.folder import (
    DATABASE_FOLDER,
    OWN_FILES,
    UNFINISHED_FILE,
    StateInUseError,
    entries_of,
    locked,
    make_contents_private,
)
from streamer.store.privacy import FOLDER_MODE, make_folder_private

DRAFT_PREFIX = ".streamer-backup-"


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """In place, as a volume's root needs. A mark stands in `folder` until it is whole."""
    is_new = not folder.exists()
    folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    _require_free(folder)  # the truer refusal for a state that is running
    with locked(folder):
        _require_free(folder)
        make_folder_private(folder)
        mark = folder / UNFINISHED_FILE
        try:
            _clear(folder)
            mark.touch()
            sync_to_disk(folder)
            yield folder
            _sync_contents(folder)
        except BaseException:
            with suppress(OSError):  # the first error is the one to report
                _clear(folder)
                mark.unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()
            raise
        mark.unlink()
        sync_to_disk(folder)
        if is_new:
            sync_to_disk(folder.parent)


@contextmanager
def appearing(folder: Path) -> Iterator[Path]:
    """Like `filling`, but a new folder is filled under a hidden name, and appears whole."""
    if folder.exists():
        with filling(folder):
            yield folder
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    _sweep(folder.parent)
    draft = _new_draft(folder.parent)
    draft.mkdir(FOLDER_MODE)
    try:
        with locked(draft):
            mark = draft / UNFINISHED_FILE
            mark.touch()  # an empty draft is never swept
            yield draft
            mark.unlink()
            _sync_contents(draft)
            draft.rename(folder)  # fails if anything has been put there meanwhile
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_to_disk(folder.parent)


def _require_free(folder: Path) -> None:
    entries = entries_of(folder)
    if UNFINISHED_FILE in entries:
        entries -= {UNFINISHED_FILE, DATABASE_FOLDER, *OWN_FILES}
    if entries:
        raise StateError(
            f"{folder}: the folder is not empty (it holds {min(entries)!r}), and nothing is ever "
            "overwritten; name a new or empty folder, or move this one away"
        )


def _clear(folder: Path) -> None:
    for name in OWN_FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / DATABASE_FOLDER)


def _sync_contents(folder: Path) -> None:
    make_contents_private(folder)
    tables = (folder / DATABASE_FOLDER).iterdir()
    sync_to_disk(*tables, *(folder / name for name in entries_of(folder)), folder)


def _new_draft(parent: Path) -> Path:
    return parent / f"{DRAFT_PREFIX}{uuid.uuid4().hex}"


def _sweep(parent: Path) -> None:
    """Delete the drafts of writers that were killed. A living one locks before it writes."""
    for draft in parent.glob(f"{DRAFT_PREFIX}{'?' * 32}"):
        with suppress(OSError, StateInUseError):
            if entries_of(draft):
                with locked(draft, tries=1):
                    # A lock may not reach other machines. Renamed, it can never be published.
                    shutil.rmtree(draft.rename(_new_draft(parent)))
