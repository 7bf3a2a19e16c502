"""The graph's records and arrays. Stored rows are these records, so a change is a new format.

A node has a permanent *number*, by which other nodes refer to it, and a *slot*, its row in the
arrays. A *channel* is a relation and a direction: `2 * relation + direction`.
"""

from typing import NamedTuple

import numpy as np

from streamer.config import MAX_HOPS
from streamer.draws import scramble
from streamer.events import MAX_TICKS
from streamer.examples import BLANK, DECAY_SCALES
from streamer.kernels import Array, inlined

OUT, IN = 0, 1
MAX_RELATIONS = 1024
MAX_CHANNELS = 2 * MAX_RELATIONS
# The latest distinct targets of a relation, from which negatives are drawn.
MAX_TARGETS = 2**22
# How an event stands to the stream: at its head, on time but behind others, or late. The last is
# late too, but the latest of its relation, as when each relation comes from a file of its own.
LATEST, BEHIND, LATE, LATE_IN_ORDER = range(4)
WRITE_BITS, MARKS = 32, 2**18
NO_NODE = 0  # numbers start at 1
# The `last_seen` of a node that only a record has named, until the stream has a clock.
UNDATED = MAX_TICKS

# A block of the arena that grows to a limit, then overwrites its oldest item.
RING = np.dtype([("start", "i8"), ("added", "i8")], align=True)

COUNTER = np.dtype(
    [
        ("last", "i8"),  # time of the latest event
        ("total", "f8"),  # weight of the events before `last`
        ("tied", "f4"),  # weight of the events at `last`; 0 if there never was one
        ("gap", "f4"),  # from the timestamp before `last`; 0 if there was none
        ("decayed", "f4", DECAY_SCALES),  # `total`, decayed to `last`
    ],
    align=True,
)

NODE = np.dtype(
    [
        ("number", "i8"),
        ("events", "i8"),
        ("pairs_start", "i8"),
        ("pairs_capacity", "i4"),
        ("type", "i2"),
        ("has_removals", "i2"),  # whether an edge that it sent was ever removed
        ("directory", RING),  # of HISTORY
        ("sent", COUNTER),
        ("received", COUNTER),
        ("pool", RING),  # of INSTANCE
        ("last_seen", "i8"),
        ("changed_buckets", "i8"),  # bit b: the pair buckets b mod 64 await a commit
        ("first_seen", "i8"),
        ("named_at", "i8"),  # the stream's count of events when it was last named
        ("novel_sent", COUNTER),  # the events of pairs that had not met
        ("novel_received", COUNTER),
    ],
    align=True,
)

HISTORY = np.dtype(
    [
        ("channel", "i8"),
        ("ring", RING),  # of ENTRY
        ("padding", "i8"),  # an item's size is a power of two
    ],
    align=True,
)

ENTRY = np.dtype([("neighbour", "i8"), ("time", "i8")], align=True)

PAIR = np.dtype(
    [
        ("partner", "i8"),
        ("relation", "i4"),
        ("sent_in_gap", "f4"),  # what the source sent between the pair's last two timestamps
        ("sent_before", "f8"),  # what it had sent before the last one
        ("counter", COUNTER),
    ],
    align=True,
)

INSTANCE = np.dtype(
    [
        ("nodes", "i8", MAX_HOPS),  # NO_NODE past the path's end
        ("newest", "i8"),  # time of the newest edge
        ("older_by", "f4", MAX_HOPS),  # each edge's distance from that time
        ("path", "i8"),
    ],
    align=True,
)

RELATION = np.dtype(
    [
        ("src_type", "i4"),
        ("dst_type", "i4"),
        ("is_fact", "?"),
        ("idle_share", "f4"),  # of negatives, those that are stand-ins
        ("targets", RING),  # of numbers
        ("stand_ins", RING),
    ],
    align=True,
)

PATH = np.dtype([("hops", "i4"), ("end_type", "i4"), ("channels", "i4", MAX_HOPS)], align=True)

STREAM = np.dtype(
    [
        ("seed", "i8"),
        ("history_limit", "i8"),
        ("pair_limit", "i8"),
        ("events", "i8"),
        ("nodes", "i8"),  # the last number given
        ("slots", "i8"),  # the highest slot given
        ("met", "i8"),  # the highest slot of a node that has had an event
        ("idle_before", "i8"),  # a node last named before this many events is a stand-in
        ("vacated", "i8"),  # slots, since the lists of targets were rebuilt
        ("removals", "i8"),  # that found an edge
        ("removal_rows", "i8"),
        ("gaps", "i8"),  # the moments below are of the log of a node's gap between events
        ("gap_mean", "f8"),
        ("gap_variance", "f8"),
        ("rates", "f4", DECAY_SCALES),  # per tick, fastest first
        ("near", "f4"),  # ages below `near` count as alike, and ages above `far` as never
        ("far", "f4"),
    ],
    align=True,
)

# What the kernels need of the preset's `Reading`. It follows from the settings, and is not stored.
READING = np.dtype(
    [("pool_limit", "i8"), ("near", "i8"), ("far", "i8"), ("as_in_papers", "?")], align=True
)

SLOT_BY_NUMBER = np.dtype([("number", "i8"), ("slot", "i8")], align=True)


class Arena(NamedTuple):
    """One stretch of memory for all blocks of varying size, seen as each kind of item."""

    words: Array
    histories: Array
    entries: Array
    pairs: Array
    instances: Array
    free: Array  # [0]: the first word never used; [1]: words in use; [k]: a free 2^k block, or 0


class Versions(NamedTuple):
    """Of the nodes of a block of events that threads share: see `versions.py`."""

    keys: Array  # each write's slot, then WRITE_BITS for its number; ascending
    marks: Array  # [MARKS] whether any slot with this remainder is written
    nodes: Array  # NODE, by key: as it was before the write
    buckets: Array  # [keys, 2] the start of the bucket of pairs that was written, and of its copy
    first_event: int


NO_VERSIONS = Versions(
    np.zeros(0, np.int64), np.zeros(0, np.bool_), np.zeros(0, NODE), np.zeros((0, 2), np.int64), 0
)


class GraphArrays(NamedTuple):
    stream: Array  # [1] STREAM
    reading: Array  # [1] READING
    nodes: Array  # [slots] NODE
    changed: Array  # [slots] whether the node awaits a commit
    slot_index: Array  # SLOT_BY_NUMBER, open addressing, at most half full
    relations: Array  # [MAX_RELATIONS] RELATION
    paths: Array  # PATH, by id
    matched: Array  # [MAX_RELATIONS, MATCHED_PATHS] PATH; of no hops where there is none
    arena: Arena
    versions: Versions = NO_VERSIONS


class Events(NamedTuple):
    time: Array
    source: Array  # slot
    relation: Array
    target: Array  # slot
    weight: Array
    # Only of events that are added.
    lateness: Array = np.zeros(0, np.int8)
    horizon: Array = np.zeros(0, np.int64)  # a stored time past this is taken to be misdated


def arena_over(words: Array, free: Array) -> Arena:
    view = words.view
    return Arena(words, view(HISTORY), view(ENTRY), view(PAIR), view(INSTANCE), free)


@inlined
def index_position(index: Array, number: int) -> int:
    """Where `number` is in the index, or would go.

    Numbers are consecutive, so the first try needs no hash. The next must leap out of their run.
    """
    position = number & (len(index) - 1)
    while index[position].number != number and index[position].number != NO_NODE:
        position = (position + (scramble(number) | 1)) & (len(index) - 1)
    return position


@inlined
def slot_of(index: Array, number: int) -> int:
    """The node's slot, or BLANK if it is not in the arrays."""
    if len(index) == 1:  # every node up to a number has that slot, which spares a wait on memory
        return number if 0 < number <= index[0].number else BLANK
    if number == NO_NODE:
        return BLANK
    slot: int = index[index_position(index, number)].slot
    return slot
