"""The stored histograms of surprise scores, after relations have been dropped."""

from streamer.graph.schema import DROPPED
from streamer.packed import pack_arrays, unpack_arrays
from streamer.surprise.percentiles import Array


def renumbered(stored: bytes, new_ids: Array) -> bytes:
    """`new_ids` is by old relation id."""
    kept = {}
    for name, histogram in unpack_arrays(stored).items():
        measure, _, group = name.rpartition("-")
        # `Scorer` ranks a relation's events with a new node apart from its others.
        groups_each = 2 if measure == "surprise" else 1
        relation, rest = divmod(int(group), groups_each)
        if new_ids[relation] != DROPPED:
            kept[f"{measure}-{groups_each * new_ids[relation] + rest}"] = histogram
    return pack_arrays(kept)
