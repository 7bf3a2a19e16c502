"""What tells a state from every other, and from its own copies."""

import uuid
from pathlib import Path

import msgspec

from streamer.errors import StateError
from streamer.store.disk import replace_file
from streamer.store.faults import RESTORE

IDENTITY_FILE = "identity.json"


class Identity(msgspec.Struct, frozen=True):
    """The defaults describe a state of format version 1, which has no such file."""

    id: str | None = None  # random; copies and backups share it
    path: str | None = None  # where the state was when it was last written
    export: str | None = None  # the folder that `run --export` last used
    predates_id: bool = True  # so it may have written snapshots that name no state
    is_restored: bool = False

    def at(self, folder: Path) -> "Identity":
        """As found in `folder`. A state that was moved keeps its export folder; a copy does not."""
        identity = self
        if self.path and self.id and is_elsewhere(self.id, Path(self.path), folder):
            identity = msgspec.structs.replace(self, export=None, is_restored=False)
        return msgspec.structs.replace(identity, path=str(folder.resolve()))


def new_id() -> str:
    return uuid.uuid4().hex


def is_elsewhere(state_id: str, other: Path, folder: Path | None) -> bool:
    """Whether `other` holds a state with this id, and is not just another name for `folder`."""
    try:
        return not (folder and other.samefile(folder)) and read_identity(other).id == state_id
    except PermissionError:  # another user's state is there
        return True
    except (OSError, StateError):
        return False


def read_identity(folder: Path) -> Identity:
    try:
        return msgspec.json.decode((folder / IDENTITY_FILE).read_bytes(), type=Identity)
    except FileNotFoundError:
        return Identity()
    except ValueError:
        raise StateError(f"{folder}: {IDENTITY_FILE} is not readable; {RESTORE}") from None


def write_identity(folder: Path, identity: Identity) -> None:
    replace_file(folder / IDENTITY_FILE, msgspec.json.encode(identity) + b"\n")
