"""What an engine has learned, cut down to what a plot can show."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.evaluation.arrays import Array
from streamer.evaluation.nodes import unit_vectors_of
from streamer.evaluation.replay import Replay
from streamer.graph.schema import relations_in
from streamer.queries.encoder_weights import Explanations

MOST_RELATIONS = 8
MOST_PATHS = 8
MOST_MAP_GROUPS = 8
MOST_MAP_NODES = 2400
AGES = 60


class MapGroup(NamedTuple):
    name: str
    ids: list[str]
    points: Array  # [nodes, 2]


@dataclass(frozen=True)
class Portrait:
    """Of the busiest relations. A model with no decay or no path weights leaves those empty."""

    age_seconds: Array
    decay: dict[str, dict[str, Array]]  # by what it weighs, then relation: the weight at each age
    path_weights: dict[str, list[tuple[str, float]]]  # by relation, heaviest first
    explanations: Explanations  # of the encoder
    maps: dict[str, list[MapGroup]]  # by the column that groups the nodes


def portrait_of(replay: Replay, embeddings: pa.Table, labelled: pa.Table | None) -> Portrait:
    engine = replay.engine
    relations, places = relations_in(replay.events)
    busiest = np.argsort(-np.bincount(places), kind="stable")[:MOST_RELATIONS]
    names = [" ".join(relations[each]) for each in busiest]

    ages = _ages(replay.events.time)
    decay = {
        part: {name: curves[name] for name in names if name in curves}
        for part, curves in (engine.vitals.decay_curves(ages) if len(ages) else {}).items()
    }
    paths: dict[str, list[tuple[str, float]]] = {name: [] for name in names}
    by_weight = sorted(engine.vitals.metapath_weights(len(relations)), key=lambda each: -each[1])
    for (relation, path), weight in by_weight:
        if relation in paths:
            paths[relation].append((path, weight))
    maps = {"type": map_of(embeddings, "type")}
    if labelled is not None:
        maps["label"] = map_of(labelled, "label")
    return Portrait(
        age_seconds=ages * engine.times.unix_seconds(1),
        decay=decay,
        path_weights={name: each[:MOST_PATHS] for name, each in paths.items() if each},
        explanations=engine.vitals.explanations(engine.times.show),
        maps=maps,
    )


def map_of(embeddings: pa.Table, column: str) -> list[MapGroup]:
    """The busiest nodes of the largest groups, on their first two principal components."""
    sizes = pc.value_counts(embeddings[column]).to_pylist()
    sizes.sort(key=lambda size: -size["counts"])
    names = [size["values"] for size in sizes[:MOST_MAP_GROUPS]]
    tables = []
    for name in names:
        rows = np.flatnonzero(pc.equal(embeddings[column], name).to_numpy())
        busiest = np.argsort(-embeddings["events"].to_numpy()[rows], kind="stable")
        tables.append(embeddings.take(rows[busiest[: MOST_MAP_NODES // len(names)]]))
    vectors = unit_vectors_of(pa.concat_tables(tables))
    vectors -= vectors.mean(0)
    components = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, [-1, -2]]
    parts = np.split(vectors @ components, np.cumsum([len(table) for table in tables[:-1]]))
    return [
        MapGroup(name, table["id"].to_pylist(), points)
        for name, table, points in zip(names, tables, parts, strict=True)
    ]


def _ages(times: Array) -> Array:
    """From the usual gap between two times to the whole span, in ticks; none without a span."""
    gaps = np.diff(np.unique(times))
    if len(gaps) < 2:
        return np.zeros(0)
    return np.geomspace(np.median(gaps), float(times[-1] - times[0]), AGES)
