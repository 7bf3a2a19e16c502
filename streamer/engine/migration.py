"""A state of format version 1, read as one of version 2. Its next commit stores it so.

Rows of nodes are the same in both. Version 1 had the times of its last events where version 2 has a
watermark. The tables that version 2 adds start empty.
"""

from bisect import bisect_right

import msgspec
import numpy as np

from streamer.graph.layout import STREAM
from streamer.graph.watermark import QUORUM, REACH_SPANS, ROUND_EVENTS, Watermark
from streamer.kernels import Array
from streamer.sources.times import TimeBase

SECONDS_PER_DAY = 86_400


def graph_arrays(
    stored: dict[str, Array], spill: bytes, relations: int, times: TimeBase
) -> dict[str, Array]:
    """`spill` is that blob, in which version 1 kept a clock of its own for expiry."""
    if "watermark" in stored:
        return stored
    stream, events = np.zeros(1, STREAM), int(stored["stream"]["events"][0])
    for name in STREAM.names or ():
        stream[name] = stored["stream"][name]
    recent = stored["stream"]["recent_times"][0, :events]
    # Version 1 took any date. With no other, the watermark starts at the next event.
    recent = recent[recent <= times.now() + SECONDS_PER_DAY * times.ticks_per_second]
    watermark = Watermark()
    if len(recent):
        state, expiry = watermark.array[0], msgspec.json.decode(spill)[1]
        _seed(state, sorted(recent.tolist()), events)
        state["sources"] = min(int(stream["nodes"][0]) // 2, 2 * QUORUM)
        state["relation_clocks"] = state["now"]["clock"]
        if expiry["clock"]:
            first, trusted = expiry["first"], min(expiry["clock"]["time"], state["now"]["mark"])
            state["relation_clocks"][relations:] = first
            state["advance"]["start"]["mark"] = trusted
            state["pace_ticks"], state["pace_events"] = max(trusted - first, 0), events
        watermark.doubt()  # as a few misdated events could move the clock of version 1
    return stored | {"stream": stream, "watermark": watermark.array}


def _seed(state: np.void, times: list[int], events: int) -> None:
    """The clock and the step are those of version 1, so that scores stay the same."""
    middle = len(times) // 2
    span = 2 * (times[middle] - times[middle // 2])
    witnessed = times[max(middle, len(times) - 4)]
    state["events"], state["rounds"] = events, events // ROUND_EVENTS
    state["step"] = max(1, span // max(1, middle))
    # One of the quarters may hold the gap before misdated events.
    span = min(span, 2 * (times[3 * len(times) // 4] - times[middle]))
    state["advance"]["earlier"], state["advance"]["reach"] = events, REACH_SPANS * span
    for position in state["now"], state["advance"]["start"]:
        position["mark"], position["span"] = times[middle], span
        position["clock"] = times[bisect_right(times, witnessed + 16 * span) - 1]
