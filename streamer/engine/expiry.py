"""When a time to live has run out. Forgetting cannot be undone, so this clock is a wary one."""

import msgspec
import numpy as np

from streamer.kernels import Array

# Nodes are looked at again each time this share of their time to live has passed.
SWEEPS_PER_LIFE = 64
# A leap is an advance by this share of the shortest life, at this many times the last pace.
LEAP_SHARE, LEAP_PACE = 1 / 8, 8
# It counts once a 50th as many events as came before it have followed it, within bounds.
EVENTS_PER_WITNESS = 50
LEAST_WITNESSES, MOST_WITNESSES = 32, 65536


class Reading(msgspec.Struct):
    time: int
    events: int


class Expiry(msgspec.Struct):
    """Four misdated events can move the stream's own clock, and must not empty the state."""

    first: int | None = None
    clock: Reading | None = None
    pace: float = 0  # ticks per event
    leap: Reading | None = None  # while it waits for its witnesses
    swept: dict[int, int] = {}  # by type, the time before which every node is gone

    def follow(self, recent_times: Array, events: int, shortest_life: int) -> None:
        """At the end of a batch. The time is one that three in four recent events have reached."""
        now = Reading(int(np.sort(recent_times)[len(recent_times) // 4]), events)
        since = self.clock = self.clock or now
        self.first = now.time if self.first is None else self.first
        expected = self.pace * (events - since.events)
        if now.time - since.time > max(LEAP_SHARE * shortest_life, LEAP_PACE * expected):
            since = self.leap = self.leap or now
            needed = min(max(since.events // EVENTS_PER_WITNESS, LEAST_WITNESSES), MOST_WITNESSES)
            if events - since.events < needed:
                return
        if events > since.events:
            self.pace = max(now.time - since.time, 0) / (events - since.events)
        self.clock, self.leap = now, None

    def horizon(self, node_type: int, life: int) -> int | None:
        """The time before which the type's nodes must go, if a sweep is due."""
        if self.clock is None:
            return None
        horizon, swept = self.clock.time - life, self.swept.get(node_type)
        return horizon if swept is None or abs(horizon - swept) * SWEEPS_PER_LIFE > life else None
