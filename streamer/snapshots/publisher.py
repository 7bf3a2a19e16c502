"""The state that writes to an export folder, and which snapshots there are its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

from streamer.config.sections import ModelSettings
from streamer.engine.opening import OpenState, settings_for
from streamer.store import Identity, Store
from streamer.store.folder import is_in_use
from streamer.store.identity import is_elsewhere

Manifest = Mapping[str, Any]


class Claim(msgspec.Struct):
    """That a state runs with an export folder."""

    id: str
    state: str
    folder: str  # a copy of the folder is not claimed


@dataclass(frozen=True)
class Publisher:
    """An engine with no state folder has no id, like a state of format version 1."""

    identity: Identity
    state: Path | None = None
    # `model`, `dim`, `records`, `relations` and `positions`, as its manifests give them.
    facts: Manifest = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        store: Store | None,
        model: ModelSettings,
        status: Mapping[str, Any],
        positions: Mapping[str, Any],
    ) -> Self:
        facts = {
            "model": {"preset": model.preset, "encoder": model.encoder},
            "dim": model.dim,
            "records": status["records"],
            "relations": status["relations"],
            "positions": dict(positions),
        }
        return cls(store.identity, store.folder, facts) if store else cls(Identity(), None, facts)

    @classmethod
    def of_stored(cls, state: OpenState) -> Self:
        """As of the last commit, with no engine loaded."""
        if not (header := state.header):
            return cls(state.store.identity, state.store.folder)
        model = settings_for({}, header).model
        return cls.of(state.store, model, state.report(), header.ledger.positions)

    def signature(self) -> dict[str, Any]:
        """For a manifest."""
        return {"state": {"id": self.identity.id, "predates_id": self.identity.predates_id}}

    def wrote(self, manifest: Manifest) -> bool:
        own, writer = self.identity, manifest.get("state") or {}
        if writer.get("id"):
            if writer["id"] == own.id:
                return True
            # A backup of format version 1 lacks the id that its state was given later.
            if not (own.is_restored and writer.get("predates_id")):
                return False
        return own.predates_id and _have_one_history(self.facts, manifest)

    def claim_on(self, folder: Path) -> bytes:
        assert self.identity.id
        assert self.identity.path
        claim = Claim(self.identity.id, self.identity.path, str(folder.resolve()))
        return msgspec.json.encode(claim) + b"\n"

    def rival(self, folder: Path, stored_claim: bytes) -> Claim | None:
        """The claim, if it is on this folder, and by another state or copy that is still there."""
        try:
            claim = msgspec.json.decode(stored_claim, type=Claim)
        except ValueError:
            return None
        is_on_folder = claim.folder == str(folder.resolve())
        is_live = is_on_folder and is_elsewhere(claim.id, Path(claim.state), self.state)
        return claim if is_live else None

    def may_replace(self, rival: Claim) -> bool:
        """A restored state follows its original, which may be kept, damaged, where it was."""
        own = self.identity
        is_successor = own.is_restored and (own.id == rival.id or own.predates_id)
        return is_successor and not is_in_use(Path(rival.state))


def _have_one_history(facts: Manifest, manifest: Manifest) -> bool:
    """Without ids, all that can be asked is whether one could have grown into the other.

    Either may be the earlier: a kill or a restore puts a state behind its snapshots.
    """
    if not facts or any(facts[key] != manifest.get(key) for key in ("model", "dim")):
        return False
    relations, others = facts["relations"], manifest.get("relations", [])
    if relations and others and not any(each in others for each in relations):
        return False
    if manifest.get("period"):  # it lists no sources
        return True
    own_sources, sources = _sources(facts), _sources(manifest)
    # A pipe or a Python program leaves no position.
    is_ahead = facts["records"] >= manifest.get("records", 0)
    return bool(own_sources & sources) or (not sources and (is_ahead or not own_sources))


def _sources(facts: Manifest) -> set[str]:
    """The digests of files, and the partitions of topics."""
    return set(facts.get("positions", ()))
