"""Compiles or loads the kernels now, so that a live stream never waits for that."""

from collections import deque

import msgspec
import numpy as np
import pyarrow as pa
import torch

from streamer.config import Settings
from streamer.engine import checkpoint
from streamer.engine.gate import Gate
from streamer.engine.learner import Learner
from streamer.engine.tombstones import node_hashes
from streamer.events import EventBatch
from streamer.examples import blank_examples
from streamer.graph.graph import Graph
from streamer.graph.prospects import path_ends
from streamer.models.device import CPU
from streamer.queries.verbs import Queries
from streamer.sources.times import TimeBase

EVENTS = 1024  # enough to make the tables grow


def sample_events(count: int, sources: int) -> EventBatch:
    """One relation, named "0" as both its types are, whose sources take turns."""
    numbers = np.arange(count)
    src, dst = (pa.array(each).cast(pa.large_string()) for each in (numbers % sources, numbers % 7))
    name = pa.repeat(src[0], count)
    weight, yes = np.ones(count, np.float32), np.ones(count, np.bool_)
    flags = ~yes, ~yes, ~yes, yes
    return EventBatch(
        numbers, name, src, name, name, dst, weight, numbers, *flags, src, 0 * numbers
    )


def warm_up(settings: Settings, device: torch.device = CPU) -> None:
    """Take a throwaway learner through learning, rehearsal, queries, packing and spilling."""
    settings = msgspec.structs.replace(settings, ttl={})  # its types are not the user's
    events = sample_events(EVENTS, EVENTS)
    learner = Learner(settings, Graph(settings), device)
    try:
        node_hashes(events.src_type, events.src)
        learner.learn(events)
        learner.graph.watermark.read()
        learner.graph.remove(events[:1])
        learner.close_batch()
        learner.rehearse_once()
        learner.settle()
        queries = Queries(Gate(learner, TimeBase()).read)
        queries.ask("similar", {"id": 1})
        queries.ask("recommend", {"src": EVENTS})  # unknown, so that the popular are ranked
        queries.ask("explain", {"src": 1, "dst": 0})
        path_ends(learner.graph.arrays, 1, 0, EVENTS)  # only a larger graph's queries get here
        for runs in checkpoint.changed_tables(learner)[0].values():
            deque(runs, maxlen=0)
        learner.residence.evict(learner.graph.ids.occupied())
        learner.learn(events[:1])
        learner.close_batch()
        learner.settle()
        # A batch this large is shared among the graph's threads, if it has several.
        examples = blank_examples(EVENTS, 2, learner.graph.reading)
        learner.graph.learn(events, learner.graph.schema.plan(events)[0], examples)
    finally:
        learner.trainer.stop()
