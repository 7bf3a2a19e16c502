"""What the graph hands to the model: fixed-shape arrays that name nodes by slot."""

from typing import NamedTuple

import numpy as np

from streamer.config import MAX_HOPS, Settings
from streamer.kernels import Array

# The slot of a node never seen, and of padding. Its rows are zero and stay zero.
BLANK = 0

HISTORY_LENGTH = 16
POOL_SIZE = 8
NEIGHBOURHOOD_SIZE = 16
WALK_LENGTH = 10
WALKS_PER_GROUP = 64
NEGATIVES_PER_GROUP = 32

# How a history entry relates to the event.
SAME_RELATION, OTHER_OUT, OTHER_IN = range(3)
HISTORY_KINDS = 3

# A counter gives: recency, total, and the count decayed at each scale.
DECAY_SCALES = 4
RECENCY, TOTAL, DECAYED = range(3)
COUNTER_FEATURES = DECAYED + DECAY_SCALES

# Where each group of a node's features starts. NOVEL counts the events of pairs that had not met.
# It and OWN_CHANNEL (a recency and a count) are of what a source sent, or a candidate received.
SENT, RECEIVED, NOVEL, YOUTH = range(0, 4 * COUNTER_FEATURES, COUNTER_FEATURES)
OWN_CHANNEL = YOUTH + 1
BY_CHANNEL = OWN_CHANNEL + 2
CHANNEL_GROUPS = 8
NODE_FEATURES = BY_CHANNEL + CHANNEL_GROUPS

# A source also has the popularity and the youth of its latest neighbours, over a few spans.
TASTE = NODE_FEATURES
TASTE_SPANS = (1, 3, 8)
SOURCE_FEATURES = TASTE + 2 * len(TASTE_SPANS)

# A candidate also has what joins it to the source.
PAIR, PAIR_OTHER_RELATIONS, REVERSE_PAIR, PAIR_RANK = range(
    NODE_FEATURES, NODE_FEATURES + 4 * COUNTER_FEATURES, COUNTER_FEATURES
)
IS_SOURCE = PAIR_RANK + 1
COHORT = IS_SOURCE + 1
MATCHES = COHORT + 2
MATCHED_PATHS = 6
# Of a path's instances: all, those whose last edge is recent, and those whose last two edges are
# close in time, at two scales.
MATCH_FEATURES = 4
ALL_MATCHES, RECENT_MATCHES, CLOSE_MATCHES, NEAR_MATCHES = range(MATCH_FEATURES)
CANDIDATE_FEATURES = MATCHES + MATCHED_PATHS * MATCH_FEATURES


class Reach(NamedTuple):
    """What an encoder reads around a node. A row of `Surroundings` has these parts in turn."""

    near: int = 0  # neighbours
    far: int = 0  # neighbours of each of those
    walks: int = 0  # meta-path instances, of MAX_HOPS columns each

    @property
    def width(self) -> int:
        return self.near * (1 + self.far) + self.walks * MAX_HOPS


def reach_of(settings: Settings) -> Reach:
    model = settings.model
    if model.encoder == "mean":
        return Reach()
    has_paths = model.encoder == "evolution" and "metapaths" not in model.without
    return Reach(model.fan_out, model.fan_out // 2 * (model.layers - 1), model.fan_out * has_paths)


class Reading(NamedTuple):
    """What a preset needs the graph to read for an event."""

    history: int  # entries
    instances: int
    walkers: int  # for each event
    # The latest neighbours over all relations, no instance twice, and negatives by degree^¾.
    as_in_papers: bool
    reach: Reach = Reach()


READINGS = {
    "hawkes": Reading(history=HISTORY_LENGTH, instances=POOL_SIZE, walkers=2, as_in_papers=False),
    "thine": Reading(history=0, instances=20, walkers=4, as_in_papers=True),
    "htne": Reading(history=5, instances=0, walkers=0, as_in_papers=True),
}
DEFAULT_READING = READINGS["hawkes"]


# A Block is a NumPy array on the graph's side, and a tensor on the model's.


class Examples[Block](NamedTuple):
    """B events with C candidate targets each. In training, candidate 0 is the true one.

    Features are never negative, and 0 means "never". Ages are in units of the shortest decay scale.
    """

    relation: Block  # [B]
    weight: Block  # [B]
    repeats: Block  # [B] in training, the weight of the pair's earlier events
    vectors_only: Block  # [B] the event trains no shared weights, and has no features
    source: Block  # [B] slot
    source_features: Block  # [B, SOURCE_FEATURES]
    history: Block  # [B, Reading.history] slots
    history_age: Block  # [B, Reading.history]
    history_kind: Block  # [B, Reading.history]
    instances: Block  # [B, Reading.instances, MAX_HOPS] slots
    instance_age: Block  # [B, Reading.instances, MAX_HOPS]
    instance_path: Block  # [B, Reading.instances]
    candidates: Block  # [B, C] slots
    stands_in: Block  # [B, C] the negative stands for many idle nodes, so its rows must not move
    candidate_features: Block  # [B, C, CANDIDATE_FEATURES]
    around: Block  # [B, Reach.width] this and the next two are the source's `Surroundings`
    around_age: Block
    around_kind: Block
    encoded: Block  # [B, 0], or [B, dim] once the model has put h_x here


FEATURE_FIELDS = ("source_features", "candidate_features")  # undefined where `vectors_only`
SLOT_FIELDS = ("source", "history", "instances", "candidates", "around")


class Neighbourhoods[Block](NamedTuple):
    """N distinct nodes, each with an even sample of its stored neighbours."""

    centre: Block  # [N] slot
    neighbours: Block  # [N, NEIGHBOURHOOD_SIZE] slots
    degree: Block  # [N, NEIGHBOURHOOD_SIZE] events of each neighbour


class Surroundings[Block](NamedTuple):
    """N nodes, each with what an encoder with weights reads of it."""

    centre: Block  # [N] slot
    slots: Block  # [N, Reach.width]
    age: Block  # [N, Reach.width]
    kind: Block  # [N, Reach.width] a neighbour's channel, or an instance's path


# What the encoder in use reads of the stored graph.
type Sample = Neighbourhoods[Array] | Surroundings[Array]


class Lesson(NamedTuple):
    """N labelled nodes."""

    sample: Sample
    types: Array  # [N]
    labels: Array  # [N] counted within each type


class Walks[Block](NamedTuple):
    """G groups of walks over the stored graph. A group shares its negatives."""

    start: Block  # [G · WALKS_PER_GROUP] slot
    hops: Block  # [G · WALKS_PER_GROUP, WALK_LENGTH] slots
    negatives: Block  # [G, NEGATIVES_PER_GROUP] slots


def blank_examples(
    events: int, candidates: int, reading: Reading = DEFAULT_READING, few_features: bool = False
) -> Examples[Array]:
    """With `few_features`, features are most of the bytes and seldom read, so are left dirty."""
    for_features = np.empty if few_features else np.zeros

    def whole(*shape: int) -> Array:
        return np.zeros((events, *shape), np.int32)

    def real(*shape: int) -> Array:
        return np.zeros((events, *shape), np.float32)

    return Examples(
        relation=whole(),
        weight=real(),
        repeats=real(),
        vectors_only=np.zeros(events, np.bool_),
        source=whole(),
        source_features=for_features((events, SOURCE_FEATURES), np.float32),
        history=whole(reading.history),
        history_age=real(reading.history),
        history_kind=whole(reading.history),
        instances=whole(reading.instances, MAX_HOPS),
        instance_age=real(reading.instances, MAX_HOPS),
        instance_path=whole(reading.instances),
        candidates=whole(candidates),
        stands_in=np.zeros((events, candidates), np.bool_),
        candidate_features=for_features((events, candidates, CANDIDATE_FEATURES), np.float32),
        around=whole(reading.reach.width),
        around_age=real(reading.reach.width),
        around_kind=whole(reading.reach.width),
        encoded=real(0),
    )


def surroundings_of(examples: Examples[Array]) -> Surroundings[Array]:
    return Surroundings(examples.source, examples.around, examples.around_age, examples.around_kind)


def rows_of(examples: Examples[Array], start: int, stop: int) -> Examples[Array]:
    """A view of some of the events."""
    return Examples(*[block[start:stop] for block in examples])


def with_features(examples: Examples[Array]) -> Examples[Array] | None:
    """The events that train the shared weights, if there are any."""
    rows = np.flatnonzero(~examples.vectors_only)
    return Examples(*[block.take(rows, 0) for block in examples]) if len(rows) else None
