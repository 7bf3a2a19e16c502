"""Copies what a snapshot holds from the engine to disk, so that learning can go on meanwhile."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamer.config import SnapshotSettings
from streamer.engine.streamer import Streamer
from streamer.engine.walks import Walk
from streamer.errors import ExportError
from streamer.graph.schema import Relation
from streamer.snapshots.folder import writing_in
from streamer.snapshots.publisher import Publisher
from streamer.snapshots.tables import ParkedRows
from streamer.snapshots.writer import Captured, Contents

QUERIES_FILE, TARGETS_FILE = "queries.parquet", "targets.parquet"
NAMES_SHOWN = 20
# These parts of the status can change while every row of a snapshot stays as it is.
NOT_IN_ROWS = {
    *("records", "filtered", "duplicates", "rejected", "skipped_edges"),
    *("last_miss", "unpurged_since", "spilled_nodes", "device"),
}


class PeriodEnd(NamedTuple):
    time: int
    description: Mapping[str, Any]


def capture(
    engine: Streamer, folder: Path, settings: SnapshotSettings, end: PeriodEnd | None = None
) -> Contents:
    """At a period's `end`, an unknown type or relation may yet come, and is no error."""
    with engine.paused(), engine.timings.of("snapshot"), writing_in(folder), ExitStack() as files:

        def parked(walk: Walk) -> Captured:
            first = next(walk.resident)
            rows = files.enter_context(ParkedRows(folder, first.schema))
            for batch in chain([first], walk.resident):
                rows.add(batch)
            return Captured(rows, walk.spilled)

        status, least = engine.status(), settings.min_events
        relation = _relation_named(settings.relation, status)
        if not end:
            _require_known(settings, relation, status)
        embeddings = parked(engine.rows.embeddings(settings.types or None, least))
        description, further = _description(engine, settings) | status, {}
        description["revision"] = revision_of(engine, settings)
        if relation:
            time = end.time if end else engine.watermark.next_time()
            further[QUERIES_FILE] = parked(engine.rows.queries(relation, time, least))
            further[TARGETS_FILE] = parked(engine.rows.targets(relation, least))
            description["retrieval"] = {
                "relation": relation._asdict(),
                "time": engine.times.show(time),
                "metric": "inner_product",
                "dim": further[TARGETS_FILE].rows.schema.field("vector").type.list_size,
            }
        description |= end.description if end else {}
        contents = Contents(publisher_of(engine), embeddings, settings, description, further)
        files.pop_all()
        return contents


def publisher_of(engine: Streamer) -> Publisher:
    with engine.paused():
        if store := engine.commits.store:
            store.identify()  # an id must be durable before a snapshot names it
        return Publisher.of(store, engine.settings.model, engine.status(), engine.ledger.positions)


def revision_of(engine: Streamer, settings: SnapshotSettings) -> str:
    """A digest that stays the same while a snapshot's rows would, also across restarts."""
    with engine.paused():
        status = {key: value for key, value in engine.status().items() if key not in NOT_IN_ROWS}
        choices = settings.formats, settings.types, settings.min_events, settings.relation
        facts = msgspec.json.encode((status, engine.commits.progress(), choices), order="sorted")
    return hashlib.sha256(facts).hexdigest()[:32]


def _description(engine: Streamer, settings: SnapshotSettings) -> dict[str, Any]:
    model = engine.settings.model
    return {
        "streamer_version": version("streamer"),
        "metric": "cosine",
        "model": {"preset": model.preset, "encoder": model.encoder},
        "explanations": engine.vitals.explanations(engine.times.show),
        "filter": {"types": settings.types, "min_events": settings.min_events},
        "retrieval": None,
        "positions": dict(engine.ledger.positions),
    }


def _relation_named(name: str, status: Mapping[str, Any]) -> Relation | None:
    relations = [Relation(**each) for each in status["relations"]]
    found = [each for each in relations if name in (each.name, " ".join(each))]
    if len(found) > 1:
        raise ExportError(
            f"the relation {name!r} joins several types; name one of "
            + _listed([" ".join(each) for each in found])
        )
    return found[0] if found else None


def _require_known(
    settings: SnapshotSettings, relation: Relation | None, status: Mapping[str, Any]
) -> None:
    if settings.relation and not relation:
        known = _listed([each["name"] for each in status["relations"]])
        raise ExportError(f"the state has no relation {settings.relation!r}; it has {known}")
    for name in settings.types:
        if name not in status["types"]:
            known = _listed(list(status["types"]))
            raise ExportError(f"the state has no node type {name!r}; it has {known}")


def _listed(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:NAMES_SHOWN])) or "none"
    return shown + (" and more" if len(names) > NAMES_SHOWN else "")
