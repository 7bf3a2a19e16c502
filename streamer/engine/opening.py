"""A state's lock and JSON header. These need no torch or Numba, so a refusal comes at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from streamer.config import resolve
from streamer.engine.ledger import Ledger
from streamer.errors import StateError
from streamer.store.store import Store

HEADER_BLOB = "header"


class Header(msgspec.Struct):
    settings: dict[str, Any]
    ledger: Ledger
    time_base: dict[str, Any]
    schema: dict[str, Any]
    rehearsal: dict[str, int]
    status: dict[str, Any]  # what `Streamer.status` gave at this commit


@dataclass
class OpenState:
    store: Store
    header: Header | None  # None before the first commit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def report(self) -> dict[str, Any]:
        """As of the last commit."""
        if self.header:
            return report(self.header.status, self.header.ledger, self.header.settings)
        counts = "records", "events", "filtered", "rejected", "nodes", "skipped_steps"
        schema: dict[str, Any] = {"types": {}, "relations": [], "metapaths": [], "clock": None}
        return report(dict.fromkeys(counts, 0) | schema, Ledger(), {})


def report(status: dict[str, Any], ledger: Ledger, settings: object) -> dict[str, Any]:
    """What `streamer status` shows."""
    extras: dict[str, Any] = msgspec.to_builtins({"rejects": ledger.rejects, "settings": settings})
    return status | extras


def open_state(folder: Path, config: Mapping[str, Any], *, create: bool) -> OpenState:
    """Take the state, and check `config` against it. Without `create`, it can only be read."""
    resolve(config)  # before a folder is made
    store = Store(folder, create=create, read_only=not create)
    try:
        blob = store.blob(HEADER_BLOB)
        header = None if blob is None else msgspec.json.decode(blob, type=Header)
        resolve(config, header.settings if header else None)
    except BaseException as error:
        store.close()
        if isinstance(error, msgspec.DecodeError):
            raise StateError(f"{folder}: the state's header is not readable: {error}") from None
        raise
    return OpenState(store, header)
