"""What the source and its reader process send each other, pickled, over two socket pairs.

The data socket carries Parcels, then FINISHED or a StreamerError; it blocks when the source is
slow. The control socket is always read at both ends. To the reader go a Start, then positions to
mirror, then CLOSE; back come Status and LogLine, and DONE once no Status will follow.
"""

from typing import Any, NamedTuple

from streamer.config import Settings
from streamer.events import Delivery
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.positions import Partition, Position

FINISHED = "finished"
DONE = "done"
CLOSE = "close"
LAST_MIRROR_SECONDS = 2.0


class Start(NamedTuple):
    topics: Topics
    settings: Settings
    until_caught_up: bool
    accept_gap: bool
    times: dict[str, Any]
    positions: dict[Partition, Position]


class Parcel(NamedTuple):
    delivery: Delivery
    times: dict[str, Any]  # the time base of its ticks
    offsets: dict[Partition, int]  # those that it moves
    has_more: bool  # whether readable messages are known to follow


class Status(NamedTuple):
    """Also the heartbeat. The reading loop itself sends it, so that a stuck loop falls silent."""

    is_connected: bool
    spans: dict[Partition, tuple[int, int]]  # the first and the end offset


class LogLine(NamedTuple):
    logger: str
    level: int
    text: str
