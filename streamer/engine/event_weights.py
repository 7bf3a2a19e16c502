"""What an event's weight counts for, whatever its unit and however far it lies from the rest.

    d = log(weight) - the running mean of log(weight)
    relative weight = the relation's weight · exp(d / (1 + |d| / log(MAX_RATIO)))

Order is kept, a typical event counts as 1, and none as more than MAX_RATIO or less than its
inverse. The relation's weight is the user's own choice, so it is applied in full.
"""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.config import Settings
from streamer.events import EventBatch
from streamer.kernels import Array, kernel
from streamer.sources.values import LEAST_WEIGHT

# Weights say little about who chooses what, so a wider range costs precision.
MAX_RATIO = 3.0
# The mean covers about this many events.
MEAN_WINDOW = 2**16
STATE = np.dtype([("events", "i8"), ("mean_log", "f8"), ("unit", "f8")])


@kernel
def _make_relative(states: Array, weights: Array, declared: Array) -> None:
    """In place, one event after another, so that chunks change nothing."""
    state = states[0]
    for event in range(len(weights)):
        log_weight = math.log(np.float64(weights[event]) / declared[event])
        state.events += 1
        state.mean_log += (log_weight - state.mean_log) / min(state.events, MEAN_WINDOW)
        distance = log_weight - state.mean_log
        relative = math.exp(distance / (1 + abs(distance) / math.log(MAX_RATIO)))
        weights[event] = max(relative * declared[event] * state.unit, LEAST_WEIGHT)


class EventWeights:
    def __init__(self, settings: Settings) -> None:
        declared = {name: each.weight for name, each in settings.relations.items()}
        self._names = pa.array(list(declared), pa.large_string())
        self._declared = np.array([*declared.values(), 1], np.float32).clip(LEAST_WEIGHT)
        self._state = np.array([(0, 0.0, 1.0)], STATE)

    def relative(self, events: EventBatch) -> EventBatch:
        """For the next events to be added. Their source has multiplied in the relation's weight."""
        weights, declared = events.weight.copy(), np.ones(len(events), np.float32)
        if len(self._names):
            index = pc.index_in(events.relation, self._names).fill_null(len(self._names))
            declared = self._declared[index.to_numpy()]
        _make_relative(self._state, weights, declared)
        return replace(events, weight=weights)

    def to_blob(self) -> bytes:
        return self._state.tobytes()

    def restore(self, blob: bytes | None, nodes: Array) -> None:
        """A state with no blob has counted weights as they came, and goes on in their unit.

        That is the median node's weight per event, less what relations' weights explain.
        """
        if blob is not None:
            self._state[:] = np.frombuffer(blob, STATE)
        elif (is_active := nodes["events"] > 0).any():
            counters = nodes["sent"], nodes["received"]
            totals = sum(each["total"][is_active] + each["tied"][is_active] for each in counters)
            typical = np.median(totals / nodes["events"][is_active])
            unit = typical / np.clip(typical, self._declared.min(), self._declared.max())
            # A self-loop is one event in two counters, so weights of 1 give up to 2.
            self._state["unit"] = 1 if 0.5 <= unit <= 2 else unit
