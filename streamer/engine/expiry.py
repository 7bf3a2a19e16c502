"""When a time to live has run out."""

import msgspec

# Nodes are looked at again each time this share of their time to live has passed.
SWEEPS_PER_LIFE = 64


class Expiry(msgspec.Struct):
    first: int | None = None  # the watermark when it was first read
    swept: dict[int, int] = {}  # by type, the time before which every node is gone
    expired: int = 0  # nodes

    def cutoff(self, node_type: int, life: int, now: int) -> int | None:
        """The time before which the type's nodes must go, if a sweep is due."""
        cutoff, swept = now - life, self.swept.get(node_type)
        return cutoff if swept is None or abs(cutoff - swept) * SWEEPS_PER_LIFE > life else None
