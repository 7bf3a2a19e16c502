"""What each query gives: JSON values, with ids as the input wrote them."""

from typing import Literal, TypedDict

Time = int | float | str  # in the input's own terms


class Node(TypedDict):
    type: str
    id: str


class Embedding(Node):
    vector: list[float]
    events: int
    last_seen: Time | None


class Embeddings(TypedDict):
    """In the order of the ids, with null for one never seen."""

    embeddings: list[Embedding | None]


class Neighbour(Node):
    similarity: float


class Neighbours(TypedDict):
    """By cosine, nearest first."""

    nodes: list[Neighbour]


class Target(Node):
    score: float


class Recommendations(TypedDict):
    """Ranked by the log-intensity `score` or, for an unknown source, by popularity."""

    ranked_by: Literal["intensity", "popularity"]
    targets: list[Target]


class Scores(TypedDict):
    """Log-intensities, in the order of the candidates."""

    scores: list[float]


class Event(TypedDict):
    """Its timestamp is null if the edge has left the histories of both its nodes."""

    timestamp: Time | None
    src_type: str
    src: str
    relation: str
    dst_type: str
    dst: str


class Instance(TypedDict):
    """A walk from the source along a meta-path, with an event for each hop."""

    metapath: list[str]
    events: list[Event]


class Contribution(TypedDict):
    group: str
    value: float
    events: list[Event]
    instances: list[Instance]


class Weight(TypedDict):
    name: str  # such as "paper written_by author ~written_by paper"
    weight: float


class Explanation(TypedDict):
    """`baseline`, the score of two nodes never seen, and the contributions add up to `score`."""

    score: float
    baseline: float
    unknown: list[Literal["src", "dst"]]
    contributions: list[Contribution]
    # The weight of each relation in the node's vector. The `mean` encoder has none.
    src_relations: list[Weight]
    dst_relations: list[Weight]
