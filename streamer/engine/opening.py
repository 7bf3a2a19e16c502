"""A state's lock and JSON header. These need no torch or Numba, so a refusal comes at once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from streamer.config import Settings, check_model, differences, flatten, resolve, without_effect
from streamer.engine.ledger import Ledger
from streamer.errors import SettingsError, StateError
from streamer.store.store import Store

log = logging.getLogger(__name__)

HEADER_BLOB = "header"
TIME_COUNTS = "ahead_events", "late_events", "expired_nodes", "waiting_node_records"
_UNUSED_PATH = "The meta-path %s is unused: a relation has not appeared, or types do not connect"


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
    is_writable: bool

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
    return (
        dict.fromkeys(TIME_COUNTS, 0) | ledger.counts() | ledger.erasure_status() | status | extras
    )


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
    _check_changes(resolve({}, remembered), settings, header.status)
    return settings


def _check_changes(before: Settings, settings: Settings, status: Mapping[str, Any]) -> None:
    """For the keys that may change, but not in every way."""
    for name in sorted(_relation_names(status) & (settings.facts ^ before.facts)):
        raise SettingsError(
            f"relations.{name}.fact cannot become {str(name in settings.facts).lower()}, because "
            "this state holds edges of that relation; keep it as it was, or start a new state"
        )
    for names in before.graph.metapaths:
        if names not in settings.graph.metapaths and list(names) in status["metapaths"]:
            raise SettingsError(
                f"graph.metapaths cannot lose {' > '.join(names)}, because stored instances and "
                "learned weights refer to it; keep it in the list, or start a new state"
            )
    changed = differences(before, settings)
    for key, reason in without_effect(settings).items():
        if key in changed:
            raise SettingsError(f"changing {key} would have no effect: {reason}; leave it out")


def _relation_names(status: Mapping[str, Any]) -> set[str]:
    return {relation["name"] for relation in status["relations"]}


def log_settings(config: Mapping[str, Any], settings: Settings, state: OpenState | None) -> bool:
    """Says what has changed, and what has no effect. Returns whether a commit is owed for that."""
    if state and not state.is_writable:  # a reader's settings end with it
        return False
    given = flatten(config)
    for key, reason in without_effect(settings).items():
        if key in given:
            log.warning("%s has no effect: %s", key, reason)
    if not state or not state.header:
        return False
    before = resolve({}, state.header.settings)
    for key, (old, new) in differences(before, settings).items():
        if not key.startswith("mapping."):
            log.info("%s has changed from %s to %s", key, old, new)
    if settings.graph.metapaths and not before.graph.metapaths:
        log.info("The meta-paths that were derived stay in use, and no more will be derived")
    if settings.mapping != before.mapping:
        log.warning("The mapping has changed. It applies to the records that are not yet read")
    elif settings.mapping.edges and "mapping.edges" not in given:
        log.info("Using the mapping that the state remembers; set mapping.edges=[] for none")
    return settings != before


def log_unused(settings: Settings, status: Mapping[str, Any]) -> None:
    """Warns of the settings that name what the stream has not brought, as a misspelling would."""
    for names in settings.graph.metapaths:
        if list(names) not in status["metapaths"]:
            log.warning(_UNUSED_PATH, " > ".join(names))
    for name in sorted(settings.relations.keys() - _relation_names(status)):
        log.warning("relations.%s is unused: no such relation has appeared", name)
    for name in sorted(settings.ttl.keys() - status["types"].keys()):
        log.warning("ttl.%s is unused: no node of that type has appeared", name)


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
    return OpenState(store, header, is_writable=create or for_writing)
