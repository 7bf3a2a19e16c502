"""A state's lock and JSON header. These need no torch or Numba, so a refusal comes at once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from streamer.config import Settings, check_model, flatten, resolve
from streamer.engine.ledger import Ledger
from streamer.errors import SettingsError, StateError
from streamer.store.store import Store

log = logging.getLogger(__name__)

HEADER_BLOB = "header"


class Header(msgspec.Struct):
    settings: dict[str, Any]
    ledger: Ledger
    time_base: dict[str, Any]
    schema: dict[str, Any]
    rehearsal: dict[str, int]
    event_ids: int  # how many the window of repeats has ever taken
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
        counts = Ledger().counts() | {"nodes": 0, "spilled_nodes": 0, "skipped_steps": 0}
        schema: dict[str, Any] = {"types": {}, "relations": [], "metapaths": [], "clock": None}
        return report(counts | schema, Ledger(), {})


def report(status: dict[str, Any], ledger: Ledger, settings: object) -> dict[str, Any]:
    """What `streamer status` shows."""
    extras: dict[str, Any] = msgspec.to_builtins({"rejects": ledger.rejects, "settings": settings})
    # A stored status lacks the counts that are newer than its commit.
    return ledger.counts() | ledger.erasure_status() | status | extras


def settings_for(config: Mapping[str, Any], header: Header | None) -> Settings:
    """`config` over what the state remembers. What contradicts its contents is refused."""
    if header is None:
        settings = resolve(config)
        check_model(settings.model)
        return settings
    given, remembered = flatten(config), flatten(header.settings)
    # What is fixed is the unit itself, whether it was set or was settled by the data.
    if given.get("time.unit") == "auto":
        del given["time.unit"]
    if "time.unit" in given:
        remembered["time.unit"] = header.time_base["unit"] or given["time.unit"]
    settings = resolve(given, remembered)
    seen = {relation["name"] for relation in header.status["relations"]}
    for name in sorted(seen & (settings.facts ^ resolve({}, remembered).facts)):
        raise SettingsError(
            f"relations.{name}.fact cannot become {str(name in settings.facts).lower()}, because "
            "this state holds edges of that relation; keep it as it was, or start a new state"
        )
    return settings


def log_mapping(config: Mapping[str, Any], settings: Settings, header: Header) -> None:
    """Says where a mapping that has changed, or that was left out, takes effect."""
    if settings.mapping != resolve({}, header.settings).mapping:
        log.warning("The mapping has changed. It applies to the records that are not yet read")
    elif settings.mapping.edges and "mapping.edges" not in flatten(config):
        log.info("Using the mapping that the state remembers; set mapping.edges=[] for none")


def open_state(
    folder: Path, config: Mapping[str, Any], *, create: bool, for_writing: bool = False
) -> OpenState:
    """Take the state, and check `config` against it. With neither flag, it can only be read."""
    resolve(config)  # before a folder is made
    store = Store(folder, create=create, read_only=not (create or for_writing))
    try:
        blob = store.blob(HEADER_BLOB)
        header = None if blob is None else msgspec.json.decode(blob, type=Header)
        settings_for(config, header)
    except BaseException as error:
        store.close()
        if isinstance(error, msgspec.DecodeError):
            raise StateError(f"{folder}: the state's header is not readable: {error}") from None
        raise
    return OpenState(store, header)
