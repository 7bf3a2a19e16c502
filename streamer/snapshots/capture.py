"""Copies what a snapshot holds from the engine to disk, so that learning can go on meanwhile."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from streamer.config import SnapshotSettings
from streamer.engine.streamer import Streamer
from streamer.engine.walks import Walk
from streamer.errors import ExportError
from streamer.graph.schema import Relation
from streamer.snapshots.folder import writing_in
from streamer.snapshots.tables import ParkedRows
from streamer.snapshots.writer import Captured, Contents

QUERIES_FILE, TARGETS_FILE = "queries.parquet", "targets.parquet"
NAMES_SHOWN = 20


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
        files.pop_all()
        return Contents(
            embeddings, settings, {**description, **(end.description if end else {})}, further
        )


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
