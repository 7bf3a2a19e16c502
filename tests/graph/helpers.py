"""Streams of events, and a graph driven by them. A node's name starts with its type's letter."""

import random
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from streamer.config import resolve
from streamer.events import EventBatch
from streamer.examples import DECAY_SCALES, SLOT_FIELDS, Examples, blank_examples, rows_of
from streamer.graph.graph import Graph

# The smallest limit, so that short streams pass it.
HISTORY_LIMIT = 16
CANDIDATES = 4
BLANK_NAME = ""
CO_VIEW = [["view", "~view", "view"]]
TYPE_PAIRS = ("ui", "uu", "ic")


class Event(NamedTuple):
    time: int
    src: str
    name: str
    dst: str
    weight: float = 1.0

    @property
    def relation(self):
        return self.src[0], self.name, self.dst[0]


def random_stream(seed, count, *, nodes=6, relations=3, ties=0.3, late=0.0, start=0, step=10):
    """Node 0 of each type is a hub, and every third relation can make self-loops."""
    draws, time, events = random.Random(seed), start, []
    for _ in range(count):
        if draws.random() >= ties:
            time += step * draws.randint(1, 5)
        lateness = step * draws.randint(1, 10) if draws.random() < late else 0
        relation = draws.randrange(relations)
        src, dst = (
            f"{kind}{int(nodes * draws.random() ** 2)}" for kind in TYPE_PAIRS[relation % 3]
        )
        weight = draws.choice([1.0, 1.0, 0.5, 3.0])
        events.append(Event(time - lateness, src, f"r{relation}", dst, weight))
    return events


def streams(*, late=0.0, relations=(1, 2, 3, 7), count=(1, 160)):
    return st.builds(
        random_stream,
        st.integers(0, 10**6),
        st.integers(*count),
        nodes=st.sampled_from([6, 2, 25]),
        relations=st.sampled_from(relations),
        ties=st.sampled_from([0.3, 0.0, 0.8, 0.97]),
        late=st.just(late),
        # Today in nanoseconds, where a float cannot tell neighbouring times apart.
        start=st.sampled_from([0, -500, 1_750_000_000 * 10**9]),
        step=st.sampled_from([1, 10, 10**9]),
    )


def any_streams(**options):
    return streams(**options) | streams(late=0.2, **options)


def batch_of(events):
    def text(values):
        return pa.array(values, pa.large_string())

    return EventBatch(
        time=np.array([event.time for event in events], np.int64),
        src_type=text([event.src[0] for event in events]),
        src=text([event.src for event in events]),
        relation=text([event.name for event in events]),
        dst_type=text([event.dst[0] for event in events]),
        dst=text([event.dst for event in events]),
        weight=np.array([event.weight for event in events], np.float32),
        place=np.arange(len(events)),
        is_removal=np.zeros(len(events), np.bool_),
        is_single=np.zeros(len(events), np.bool_),
        row_key=np.zeros(len(events), np.int64),
        is_erasure=np.zeros(len(events), np.bool_),
        starts_record=np.ones(len(events), np.bool_),
        event_id=text([None] * len(events)),
    )


def graph_settings(seed=0, preset="hawkes", **graph):
    return resolve(
        {"seed": seed, "model.preset": preset, "graph": {"history": HISTORY_LIMIT} | graph}
    )


def new_graph(second=10**10, **options):
    """With decay scales that stay put, and that span every step used here.

    A second has so many ticks that the watermark doubts none of those steps.
    """
    graph = Graph(graph_settings(**options))
    graph.watermark.ticks_per_second = second
    graph.stream["rates"] = np.geomspace(1e-1, 1e-10, DECAY_SCALES)
    graph.stream["near"], graph.stream["far"] = 0.5, 1e4
    return graph


def learn(graph, events, candidates=CANDIDATES):
    """Each event's example, with names in place of slots."""
    batch, examples = batch_of(events), blank_examples(len(events), candidates, graph.reading)
    ids, new = graph.schema.plan(batch)
    relations = [event.relation for event in events]
    arrivals = {relations.index(relation): relation for relation in new}
    cuts = sorted({0, *arrivals, len(events)})
    for start, stop in pairwise(cuts):
        if start in arrivals:
            graph.add_relation(arrivals[start])
        graph.learn(batch[start:stop], ids[start:stop], rows_of(examples, start, stop))
    return _named(graph, examples)


def learned(events, **options):
    graph = new_graph(**options)
    return graph, learn(graph, events)


def read(graph, events):
    return _named(graph, graph.read(batch_of(events)))


def names_of(graph, slots):
    return np.array(graph.ids.text(slots.ravel()).to_pylist(), object).reshape(slots.shape)


def _named(graph, examples):
    names = {field: names_of(graph, getattr(examples, field)) for field in SLOT_FIELDS}
    return examples._replace(**names)


def joined(parts):
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def assert_same_examples(first, second):
    for field, one, other in zip(Examples._fields, first, second, strict=True):
        np.testing.assert_array_equal(one, other, err_msg=field)


def with_features(events, examples):
    """The rows and events that have features: all but those behind a later one of their source."""
    for row, event in enumerate(events):
        is_behind = any(each.src == event.src and each.time > event.time for each in events[:row])
        assert examples.vectors_only[row] == is_behind
        if not is_behind:
            yield row, event
