"""All that a backup needs of whoever holds the state. The command itself makes the copy."""

from typing import TYPE_CHECKING, Any

import msgspec

from streamer.service.control import Loan
from streamer.store import Store

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer

SUMMARY = "events", "nodes"


def lend(store: Store, status: dict[str, Any]) -> Loan:
    facts = {
        "commits": store.commits,
        "summary": {name: status[name] for name in SUMMARY},
        "version": store.version,
        "identity": msgspec.to_builtins(store.identity),
    }
    return Loan(facts, store.open_files())


def lend_running(engine: "Streamer", store: Store) -> Loan:
    with engine.paused():
        engine.commit()
        return lend(store, engine.status())
