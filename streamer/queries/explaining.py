"""A score as a sum: exact Shapley values over groups of the model's inputs.

A group that is left out is blanked, as it would be for nodes never seen. So this knows the layout
of `Examples`, and nothing of the model.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from streamer.examples import BLANK, COHORT, MATCHES, NODE_FEATURES, TASTE, Examples
from streamer.queries.answers import Contribution, Event, Explanation, Instance
from streamer.queries.arrays import Array
from streamer.queries.encoder_weights import relation_weights
from streamer.queries.evidence import Evidence
from streamer.queries.requests import Pair
from streamer.queries.view import View


class Group(NamedTuple):
    inputs: dict[str, Any]  # by field of `Examples`, an index into its last axis
    events: Callable[[Evidence], list[Event]] = lambda _: []
    instances: Callable[[Evidence], list[Instance]] = lambda _: []


ALL = np.s_[:]
GROUPS = {
    "pair": Group({"candidate_features": np.s_[NODE_FEATURES:COHORT]}, Evidence.of_pair),
    "history": Group(
        {
            "history": ALL,
            "around": ALL,
            "source_features": np.s_[TASTE:],
            "candidate_features": np.s_[COHORT:MATCHES],
        },
        Evidence.of_history,
    ),
    "stored_instances": Group({"instances": ALL}, instances=Evidence.stored_instances),
    "matched_instances": Group(
        {"candidate_features": np.s_[MATCHES:]}, instances=Evidence.matched_instances
    ),
    "source_activity": Group({"source_features": np.s_[:TASTE]}, Evidence.of_source),
    "target_activity": Group({"candidate_features": np.s_[:NODE_FEATURES]}, Evidence.of_target),
    "vectors": Group({"source": ALL, "candidates": ALL}),
}


def coalitions(example: Examples[Array]) -> Examples[Array]:
    """Copies of one row. Copy c has the inputs of group g only if bit g of c is set."""
    numbers = np.arange(2 ** len(GROUPS))
    copies = Examples(*[block.repeat(len(numbers), 0) for block in example])
    for bit, group in enumerate(GROUPS.values()):
        for field, columns in group.inputs.items():
            getattr(copies, field)[..., columns][numbers >> bit & 1 == 0] = BLANK
    return copies


def shapley_values(worth: Array) -> list[float]:
    """Of the players whose coalitions, numbered by their bits, have this worth."""
    numbers, players = np.arange(len(worth)), len(worth).bit_length() - 1
    by_size = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    values = []
    for bit in range(players):
        others = numbers[numbers >> bit & 1 == 0]
        gains = worth[others | 1 << bit] - worth[others]
        values.append(float(by_size[np.bitwise_count(others)] @ gains))
    return values


def explain(view: View, pair: Pair) -> Explanation:
    event = view.event(pair, pair.dst)
    example = view.graph.read_slots(event, event.target[:, None])
    worth = view.model.score(coalitions(example))[:, 0].astype(np.float64)
    evidence = Evidence(view, example, int(event.time[0]))
    contributions: list[Contribution] = [
        {
            "group": name,
            "value": value,
            "events": group.events(evidence),
            "instances": group.instances(evidence),
        }
        for (name, group), value in zip(GROUPS.items(), shapley_values(worth), strict=True)
    ]
    ends: dict[Literal["src", "dst"], Array] = {"src": event.source, "dst": event.target}
    src_relations, dst_relations = (
        [] if slot[0] == BLANK else relation_weights(view.graph, view.model, int(slot[0]))
        for slot in ends.values()
    )
    return {
        "src_relations": src_relations,
        "dst_relations": dst_relations,
        "score": float(worth[-1]),
        "baseline": float(worth[0]),
        "unknown": [name for name, slot in ends.items() if slot[0] == BLANK],
        "contributions": sorted(contributions, key=lambda each: -abs(each["value"])),
    }
