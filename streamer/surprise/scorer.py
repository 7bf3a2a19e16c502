"""Turns the engine's foresight into a score for each event, and sends those on."""

import msgspec
import numpy as np

from streamer.engine.foresight import Foreseen
from streamer.engine.streamer import Streamer
from streamer.events import Delivery
from streamer.packed import pack_arrays, unpack_arrays
from streamer.surprise.bursts import burstiness
from streamer.surprise.outlets import Outlet
from streamer.surprise.percentiles import Array, Percentiles

RIDER = "surprise"
DECIMALS = 4


class Score(msgspec.Struct, gc=False):
    position: str
    event_id: str | None
    timestamp: float | str
    src_type: str
    src: str
    relation: str
    dst_type: str
    dst: str
    surprise: float  # JSON has null for NaN
    burst: float
    volume_burst: float
    log_intensity: float
    new_source: bool
    new_target: bool
    warm_up: bool


class Scorer:
    """Scores are durable before their events are committed, so a crash can only repeat some."""

    def __init__(self, engine: Streamer, outlet: Outlet) -> None:
        self._engine, self._outlet = engine, outlet
        stored = engine.commits.stored(RIDER)
        self._percentiles = Percentiles(unpack_arrays(stored) if stored else {})
        engine.commits.riders[RIDER] = self._before_commit
        engine.foresight.is_on = True

    def report(self, delivery: Delivery) -> None:
        """For the delivery that was just applied, before any commit."""
        if taken := self._engine.foresight.take():
            rows, foreseen = taken
            columns = [*self._events(delivery, rows), *self._measures(foreseen)]
            scores = list(map(Score, *columns))
            self._outlet.send(list(map(msgspec.json.encode, scores)), [each.src for each in scores])

    def _events(self, delivery: Delivery, rows: Array) -> list[list[object]]:
        events, origin = delivery.events, delivery.origin
        origins = [origin] * len(rows) if isinstance(origin, str) else origin[rows]
        firsts = np.maximum.accumulate(np.arange(len(events)) * events.starts_record)
        names = events.src_type, events.src, events.relation, events.dst_type, events.dst
        return [
            list(map("{} {}".format, origins, events.place[rows].tolist())),
            events.event_id.take(firsts[rows]).to_pylist(),
            self._engine.times.values(events.time[rows]),
            *(column.take(rows).to_pylist() for column in names),
        ]

    def _measures(self, foreseen: Foreseen) -> list[list[object]]:
        # An event with a new node is ranked among its like, or nearly all would read as odd.
        is_new = foreseen.is_new_source | foreseen.is_new_target
        groups = 2 * foreseen.relation + is_new
        surprise = self._percentiles.rank("surprise", groups, -foreseen.log_intensity)
        # In logs, because the ratio grows with the weights, and would pass the histogram's reach.
        bursts = [
            self._percentiles.rank(
                name, foreseen.relation, np.log1p(burstiness(counts, foreseen.rates))
            )
            for name, counts in (("burst", foreseen.novel), ("volume_burst", foreseen.sent))
        ]
        numbers = surprise, *bursts, foreseen.log_intensity.astype(np.float64)
        flags = foreseen.is_new_source, foreseen.is_new_target, np.isnan(surprise)
        return [each.round(DECIMALS).tolist() for each in numbers] + [
            each.tolist() for each in flags
        ]

    def _before_commit(self) -> bytes:
        self._outlet.make_durable()
        return pack_arrays(self._percentiles.arrays())
