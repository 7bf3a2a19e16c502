"""What the graph still holds of one node's past, as plain arrays."""

import numpy as np
from numpy.typing import NDArray

from streamer.examples import BLANK
from streamer.graph.graph import Graph
from streamer.graph.layout import OUT

# An event as one of its two nodes sees it.
EDGE = np.dtype([("node", "i4"), ("channel", "i4"), ("neighbour", "i4"), ("time", "i8")])

Edges = NDArray[np.void]


def edges_of(graph: Graph, slot: int) -> Edges:
    """All the entries of the node's histories, latest first, but those of forgotten nodes.

    Nodes are named by slot, and spilled ones come as guests.
    """
    arena, limit = graph.arrays.arena, int(graph.stream["history_limit"])
    start, count = graph.arrays.nodes[slot]["directory"].item()
    histories = arena.histories[start : start + count]
    held = np.minimum(histories["ring"]["added"], limit)
    back = np.arange(held.sum()) - (held.cumsum() - held).repeat(held)
    rings = histories["ring"].repeat(held)
    entries = arena.entries[rings["start"] + (rings["added"] - 1 - back) % limit]
    edges = np.empty(len(entries), EDGE)
    edges["node"], edges["channel"] = slot, histories["channel"].repeat(held)
    edges["neighbour"], edges["time"] = graph.find_numbers(entries["neighbour"]), entries["time"]
    return latest_first(edges[edges["neighbour"] != BLANK])


def latest_first(edges: Edges) -> Edges:
    return edges[np.argsort(-edges["time"], kind="stable")]


def edges_between(graph: Graph, slot: int, other: int) -> Edges:
    """As `slot` sees them, latest first. For each channel, from the end that recalls more."""
    here, there = edges_of(graph, slot), edges_of(graph, other)
    here, there = here[here["neighbour"] == other], there[there["neighbour"] == slot]
    if slot == other:
        loops: Edges = here[here["channel"] % 2 == OUT]
        return loops
    there["node"], there["channel"], there["neighbour"] = slot, there["channel"] ^ 1, other
    fuller = [
        max((side[side["channel"] == channel] for side in (here, there)), key=len)
        for channel in np.union1d(here["channel"], there["channel"])
    ]
    return latest_first(np.concatenate([here[:0], *fuller]))


def partners_of(graph: Graph, slot: int, relation: int) -> NDArray[np.int32]:
    """The slots of the node's targets in a relation, as far as its pair counters recall them."""
    node = graph.arrays.nodes[slot]
    pairs = graph.arrays.arena.pairs[node["pairs_start"] :][: node["pairs_capacity"]]
    has_met = (pairs["relation"] == relation) & (pairs["counter"]["tied"] > 0)
    return graph.find_numbers(pairs["partner"][has_met])
