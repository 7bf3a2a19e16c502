"""What the graph and the model made of each event, just before it was added."""

from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.examples import DECAY_SCALES, DECAYED, NOVEL, RECEIVED, SENT, TOTAL, Examples

Array = NDArray[Any]


class Foreseen(NamedTuple):
    """Of N events. Events with an event's own timestamp are hidden from it."""

    relation: Array  # [N] ids
    is_new_source: Array  # [N]
    is_new_target: Array  # [N]
    sent: Array  # [N, DECAY_SCALES] the weight of the source's events, decayed at each scale
    novel: Array  # [N, DECAY_SCALES] likewise the count of those to a new partner
    rates: Array  # [N, DECAY_SCALES] of decay per tick, fastest first; 0 until time has passed
    log_intensity: Array  # [N]


def _is_new(features: Array) -> Array:
    is_new: Array = features[:, SENT + TOTAL] + features[:, RECEIVED + TOTAL] == 0
    return is_new


class Foresight:
    """While it is on, this holds the readings of the learner's last call."""

    def __init__(self) -> None:
        self.is_on = False
        self._rows: Array = np.zeros(0, np.int64)
        self._slices: list[tuple[list[Array], Future[Array]]] = []

    def begin(self, rows: Array) -> None:
        self._rows, self._slices = rows, []

    def add(self, probes: Examples[Array], terms: Future[Array], stream: Any) -> None:
        """`terms` will be `Model.score_terms` of the `probes`, read at the `stream`'s scales."""
        source = probes.source_features
        decayed = DECAYED + np.arange(DECAY_SCALES)
        columns = [
            probes.relation,
            _is_new(source),
            _is_new(probes.candidate_features[:, 0]),
            source[:, SENT + decayed],
            source[:, NOVEL + decayed],
            np.tile(stream["rates"], (len(source), 1)),
        ]
        self._slices.append((columns, terms))

    def take(self) -> tuple[Array, Foreseen] | None:
        """The rows of the events that were added, with their readings; None if there was none."""
        slices = [[*columns, terms.result()[:, 0, 0]] for columns, terms in self._slices]
        self._slices = []
        if not slices:
            return None
        return self._rows, Foreseen(*map(np.concatenate, zip(*slices, strict=True)))
