"""Drops relations from a stopped state, in one commit."""

from collections.abc import Collection

from streamer.engine.opening import OpenState
from streamer.engine.streamer import Streamer
from streamer.graph.schema import Relation
from streamer.surprise.renumbering import renumbered
from streamer.surprise.scorer import RIDER


def drop_from(
    state: OpenState, relations: Collection[Relation], *, record_types: bool, reread: bool
) -> int:
    """Returns how many nodes went with their types.

    With `reread`, the state forgets which files and event ids it has read.
    """
    with Streamer(state) as engine, engine.indivisible():
        histograms, nodes = engine.commits.stored(RIDER), engine.vitals.nodes()
        new_ids = engine.drop_relations(relations, record_types)
        if histograms:
            engine.commits.riders[RIDER] = lambda: renumbered(histograms, new_ids.relations)
        if reread:
            engine.forget_what_was_read()
        return nodes - engine.vitals.nodes()
