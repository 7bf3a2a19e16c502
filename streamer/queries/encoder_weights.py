"""Why an encoder gave its vectors, as JSON values. `mean` has no weights, and so no reasons."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import numpy as np
import torch

from streamer.graph.graph import Graph
from streamer.graph.metapaths import channel_ends
from streamer.graph.schema import Schema
from streamer.models.encoders.batch import SELF
from streamer.models.model import Model
from streamer.queries.answers import Weight

ITSELF = "(itself)"


class Explanations(TypedDict):
    relations: list[Weight]  # heaviest first; they sum to 1, as do the meta-paths
    metapaths: list[Weight]
    over_time: list[dict[str, Any]]  # `time`, and `weights` by meta-path


def relation_weights(graph: Graph, model: Model, slot: int) -> list[Weight]:
    """The weight of each relation in one node's vector. No step may run meanwhile."""
    if not (model.encoding and model.encoding.encoder):
        return []
    with torch.no_grad():
        encoded = model.encoding.encode(graph.surroundings(np.array([slot], np.int32), 0))
    kinds, shares = encoded.batch.layers[-1].links.kind, encoded.layers[-1].shares.cpu().numpy()
    totals = {int(kind): float(shares[kinds == kind].sum()) for kind in np.unique(kinds)}
    return _by_relation(graph.schema, totals or {SELF: 1.0})


def explanations(graph: Graph, model: Model, show: Callable[[int], Any] = int) -> Explanations:
    """Over the nodes lately trained on. Any thread may ask; `show` spells a time."""
    if not (encoding := model.encoding):
        return Explanations(relations=[], metapaths=[], over_time=[])
    # The model's readings first: the schema may have grown since, but has never shrunk.
    times, rows = encoding.timeline.moments
    found, relations = encoding.importance.by_path(), encoding.importance.by_relation()
    schema, paths = graph.schema, list(graph.schema.paths)
    if (weights := encoding.path_weights(len(paths))) is not None:
        found = dict(zip(paths, weights.tolist(), strict=True))
    names = [_spelled(schema, path) for path in paths]
    return Explanations(
        relations=_by_relation(schema, relations),
        metapaths=_ranked((_spelled(schema, path), weight) for path, weight in found.items()),
        over_time=[
            {"time": show(time), "weights": dict(zip(names, row, strict=False))}
            for time, row in zip(times.tolist(), rows.tolist(), strict=True)
        ],
    )


def _spelled(schema: Schema, path: tuple[int, ...]) -> str:
    """With the types, because one name may join several pairs of them."""
    relations = list(schema.relations)
    words = [channel_ends(relations, path[0])[0]]
    for name, channel in zip(schema.spelled(path), path, strict=True):
        words += [name, channel_ends(relations, channel)[1]]
    return " ".join(words)


def _by_relation(schema: Schema, by_kind: dict[int, float]) -> list[Weight]:
    return _ranked(
        (ITSELF if kind == SELF else _spelled(schema, (kind - 1,)), weight)
        for kind, weight in by_kind.items()
    )


def _ranked(named: Iterable[tuple[str, float]]) -> list[Weight]:
    ordered = sorted(named, key=lambda each: -each[1])
    total = sum(weight for _, weight in ordered) or 1
    return [Weight(name=name, weight=weight / total) for name, weight in ordered]
