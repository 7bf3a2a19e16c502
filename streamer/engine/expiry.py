"""When a time to live has run out. Forgetting cannot be undone, so this clock is a wary one."""

import msgspec

# Nodes are looked at again each time this share of their time to live has passed.
SWEEPS_PER_LIFE = 64
# An advance by this share of both the shortest life and the stream's whole span is a leap.
LEAP_SHARE = 1 / 8
# A leap counts once a 50th as many events as came before it have followed it, within bounds.
EVENTS_PER_WITNESS = 50
LEAST_WITNESSES, MOST_WITNESSES = 32, 65536


class Expiry(msgspec.Struct):
    """A burst of misdated events can move the stream's clock, and must not empty the state."""

    first: int | None = None
    clock: int | None = None
    leapt_at: int | None = None  # the count of events, while a leap waits for its witnesses
    swept: dict[int, int] = {}  # by type, the time before which every node is gone

    def follow(self, clock: int, events: int, shortest_life: int) -> None:
        """Take the stream's clock at the end of a batch."""
        if self.first is None or self.clock is None:
            self.first = self.clock = clock
        if clock - self.clock > LEAP_SHARE * max(shortest_life, self.clock - self.first):
            self.leapt_at = self.leapt_at or events
            needed = min(max(self.leapt_at // EVENTS_PER_WITNESS, LEAST_WITNESSES), MOST_WITNESSES)
            if events - self.leapt_at < needed:
                return
        self.first, self.clock, self.leapt_at = min(self.first, clock), clock, None

    def horizon(self, node_type: int, life: int) -> int | None:
        """The time before which the type's nodes must go, if a sweep is due."""
        if self.clock is None:
            return None
        horizon, swept = self.clock - life, self.swept.get(node_type)
        return horizon if swept is None or abs(horizon - swept) * SWEEPS_PER_LIFE > life else None
