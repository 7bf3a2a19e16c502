"""The five queries. Each is answered from one moment of the state, and changes nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamer.errors import UnknownNodeError
from streamer.examples import BLANK
from streamer.queries import requests
from streamer.queries.answers import Embedding, Embeddings, Neighbours, Scores
from streamer.queries.arrays import NODES_PER_PART, Array
from streamer.queries.explaining import explain
from streamer.queries.nearest import Nearest, directions
from streamer.queries.recommending import Recommender
from streamer.queries.view import Read, View


def _embedding(view: View, request: requests.EmbeddingRequest) -> Embeddings:
    node_type = view.node_type(request.type)
    if not request.ids:
        return {"embeddings": []}
    slots = view.slots(node_type, request.ids)
    records = view.graph.arrays.nodes[slots]
    rows: list[Embedding] = [
        {**node, "vector": vector, "events": events, "last_seen": view.times.show(last_seen)}
        for node, vector, events, last_seen in zip(
            view.nodes(slots),
            view.model.vectors(slots).tolist(),
            records["events"].tolist(),
            records["last_seen"].tolist(),
            strict=True,
        )
    ]
    pairs = zip(slots, rows, strict=True)
    return {"embeddings": [None if slot == BLANK else row for slot, row in pairs]}


def _log_intensities(view: View, candidates: Any) -> Array:
    events = view.events(candidates)
    scores = np.empty(len(events), np.float32)
    for start in range(0, len(events), NODES_PER_PART):
        rows = slice(start, start + NODES_PER_PART)
        scores[rows] = view.model.score(view.graph.read(events[rows]))[:, 0]
    return scores


def _score(view: View, request: requests.ScoreRequest) -> Scores:
    rows = [view.row(pair, pair.dst) for pair in request.candidates]
    return {"scores": _log_intensities(view, rows).tolist()}


class Queries:
    """Any thread may ask. A query waits for a delivery or a step that is under way, and no more."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.nearest, self.recommender = Nearest(read, directions), Recommender(read)

    def ask(self, name: str, request: Mapping[str, Any]) -> Any:
        return self.answer(name, requests.parse(name, request))

    def answer(self, verb: str, request: requests.Request) -> Any:
        looks: dict[str, Any] = {
            "embedding": _embedding,
            "similar": self._similar,
            "recommend": self.recommender.recommend,
            "score": _score,
            "explain": explain,
        }
        return self._read(lambda view: looks[verb](view, request))

    def score_table(self, candidates: Any) -> Array:
        """`score` for a table of any size, whose columns have the defaults of events."""
        return self._read(lambda view: _log_intensities(view, candidates))

    def stop(self) -> None:
        self.nearest.indexes.stop()
        self.recommender.nearest.indexes.stop()
        self.recommender.leaders.rankings.stop()

    def _similar(self, view: View, request: requests.SimilarRequest) -> Neighbours:
        node_type = view.node_type(request.type)
        among = view.node_type(request.among or request.type)
        own = view.slots(node_type, [request.id])
        if own[0] == BLANK:
            name = list(view.graph.schema.types)[node_type]
            raise UnknownNodeError(f"no event has named a node {request.id!r} of type {name!r}")
        slots, cosines = self.nearest.search(view, among, directions(view, own)[0], request.k + 1)
        others = np.flatnonzero(slots != own[0])[: request.k]
        pairs = zip(view.nodes(slots[others]), cosines[others].clip(-1, 1).tolist(), strict=True)
        return {"nodes": [{**node, "similarity": cosine} for node, cosine in pairs]}
