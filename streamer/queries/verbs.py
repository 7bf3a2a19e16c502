"""The five queries. Each is answered from one moment of the state, and changes nothing."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamer.errors import UnknownNodeError
from streamer.events import EventBatch
from streamer.examples import BLANK
from streamer.graph.layout import Events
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
        {
            **node,
            "vector": vector,
            "events": events,
            "last_seen": view.times.show(last_seen) if events else None,
        }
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


def _run_length(events: Events) -> int:
    """The most rows into whose runs these can be cut evenly, so that only targets differ in one."""
    source, relation, time = events.source, events.relation, events.time
    is_last = (
        (source[1:] != source[:-1]) | (relation[1:] != relation[:-1]) | (time[1:] != time[:-1])
    )
    return math.gcd(len(source), *(is_last.nonzero()[0] + 1).tolist())


def _log_intensities(view: View, events: EventBatch) -> Array:
    """A run of rows reads its source once."""
    scores = np.empty(len(events), np.float32)
    for start in range(0, len(events), NODES_PER_PART):
        rows = slice(start, start + NODES_PER_PART)
        with view.beyond.hosting():
            found = view.look_up(events[rows])
            each = _run_length(found)
            firsts = Events(*[column[::each].copy() for column in found])
            examples = view.graph.read_slots(firsts, found.target.reshape(-1, each))
            scores[rows] = view.model.score(examples).ravel()
    return scores


def _score(view: View, request: requests.ScoreRequest) -> Scores:
    rows = [view.row(pair, pair.dst) for pair in request.candidates]
    return {"scores": _log_intensities(view, view.events(rows)).tolist()}


def _aim(view: View, request: requests.SimilarRequest) -> tuple[int, int, Array]:
    """The node's slot, the type to search, and the node's direction."""
    node_type = view.node_type(request.type)
    among = view.node_type(request.among or request.type)
    own = view.slots(node_type, [request.id])
    if own[0] == BLANK:
        name = list(view.graph.schema.types)[node_type]
        raise UnknownNodeError(f"no event has named a node {request.id!r} of type {name!r}")
    return int(own[0]), among, directions(view, own)[0]


class Queries:
    """Any thread may ask. A query waits for a delivery or a step that is under way, and no more."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.nearest, self.recommender = Nearest(read, directions), Recommender(read)

    def ask(self, name: str, request: Mapping[str, Any]) -> Any:
        return self.answer(name, requests.parse(name, request))

    def answer(self, verb: str, request: requests.Request) -> Any:
        if isinstance(request, requests.SimilarRequest):
            return self._similar(request)
        looks: dict[str, Any] = {
            "embedding": _embedding,
            "recommend": self.recommender.recommend,
            "score": _score,
            "explain": explain,
        }
        return self._read(lambda view: looks[verb](view, request))

    def score_table(self, view: View, candidates: Any) -> Array:
        """`score` for a table of any size."""
        return _log_intensities(view, view.events(candidates))

    def stop(self) -> None:
        self.nearest.indexes.stop()
        self.recommender.nearest.indexes.stop()
        self.recommender.leaders.rankings.stop()

    def _similar(self, request: requests.SimilarRequest) -> Neighbours:
        likely: list[Array] = []

        def nearest(view: View) -> Neighbours | tuple[int, Array]:
            own, among, query = _aim(view, request)
            if not likely and self.nearest.needs_scouting(view, among):
                return among, query
            slots, cosines = self.nearest.search(view, among, query, request.k + 1, likely)
            others = np.flatnonzero(slots != own)[: request.k]
            pairs = zip(
                view.nodes(slots[others]), cosines[others].clip(-1, 1).tolist(), strict=True
            )
            return {"nodes": [{**node, "similarity": cosine} for node, cosine in pairs]}

        while isinstance(found := self._read(nearest), tuple):
            likely.append(self.nearest.scout(*found, request.k + 1))
        return found
