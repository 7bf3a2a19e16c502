"""Compiles or loads the kernels now, so that a live stream never waits for that."""

from collections import deque

import numpy as np
import pyarrow as pa

from streamer.config import Settings
from streamer.engine.learner import Learner
from streamer.events import EventBatch
from streamer.graph import saving
from streamer.graph.graph import Graph

EVENTS = 1024  # enough to make the tables grow


def warm_up(settings: Settings) -> None:
    """Take a throwaway learner through learning, rehearsal, scoring and packing."""
    numbers = np.arange(EVENTS)
    ids = pa.array(numbers).cast(pa.large_string())
    name = pa.repeat(ids[0], EVENTS)
    weight, yes = np.ones(EVENTS, np.float32), np.ones(EVENTS, np.bool_)
    events = EventBatch(numbers, name, ids, name, name, name, weight, numbers, ~yes, yes, ids)
    learner = Learner(settings, Graph(settings))
    try:
        learner.learn(events)
        learner.graph.remove(events[:1])
        learner.close_batch()
        learner.rehearse_once()
        learner.score(events[:1])
        for runs in saving.changed_rows(learner.graph).values():
            deque(runs, maxlen=0)
    finally:
        learner.trainer.stop()
