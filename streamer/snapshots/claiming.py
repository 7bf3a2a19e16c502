"""Binds an export folder and a state to each other, before a run loads the engine."""

from pathlib import Path

from streamer.engine.opening import OpenState
from streamer.snapshots.folder import check_writable, claim
from streamer.snapshots.publisher import Publisher


def claim_for_run(folder: Path, state: OpenState) -> None:
    # 1. Refuse first, so that a state of an older format stays one that its release can open.
    check_writable(folder, Publisher.of_stored(state))
    # 2. The state has an id from here on, and knows where an erasure is to be published.
    state.store.identify(export=folder)
    # 3. The folder knows the state.
    claim(folder, Publisher.of_stored(state))
