"""A file's events as dense numbers, which negatives and baselines share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.evaluation.arrays import Array
from streamer.events import EventBatch
from streamer.graph.schema import relations_in


class Population:
    """Senders and targets are numbered within a relation: one node is a target once in each.

    A relation's targets have consecutive numbers. Arrays are per event unless a comment says not.
    """

    def __init__(self, events: EventBatch) -> None:
        relations, places = relations_in(events)
        self.names = [" ".join(relation) for relation in relations]
        self.relation = places.astype(np.int64)
        # The rank of the event's time among the distinct times.
        self.moment = np.unique(events.time, return_inverse=True)[1]
        self.moments = int(self.moment[-1]) + 1

        sources, ids = events.src.dictionary_encode(), events.dst.dictionary_encode()
        senders = self.relation * len(sources.dictionary) + sources.indices.to_numpy()
        self.sender = np.unique(senders, return_inverse=True)[1]
        codes = self.relation * len(ids.dictionary) + ids.indices.to_numpy()
        codes, first_rows, self.target = np.unique(codes, return_index=True, return_inverse=True)
        relation_of_target, id_of_target = np.divmod(codes, len(ids.dictionary))
        self.target_ids: pa.Array = ids.dictionary.take(id_of_target)  # per target
        starts = np.searchsorted(relation_of_target, np.arange(len(relations) + 1))
        self.first_target = starts[self.relation]
        self.target_count = np.diff(starts)[self.relation]

        # Per distinct pair: its code, in rising order, and the row of its first event.
        self.pair_codes, self.pair_first_row, self.pair = np.unique(
            self.pair_code(self.sender, self.target), return_index=True, return_inverse=True
        )
        self.is_new_pair = self.moment[self.pair_first_row][self.pair] == self.moment
        self.is_new_target = self.moment[first_rows][self.target] == self.moment
        is_loop = pc.and_(
            pc.equal(events.src, events.dst), pc.equal(events.src_type, events.dst_type)
        )
        self.is_self_loop: Array = is_loop.to_numpy(zero_copy_only=False)

    def pair_code(self, sender: Array, target: Array) -> Array:
        codes: Array = sender * len(self.target_ids) + target
        return codes


class Occurrences:
    """When each key occurred, to look up what came strictly before a moment."""

    def __init__(self, keys: Array, moment: Array, moments: int) -> None:
        self._moments = moments
        stamps = keys * moments + moment
        # The occurrences by key, then by moment. `before` gives places in this order.
        self.order = np.argsort(stamps, kind="stable")
        self._stamps = stamps[self.order]
        self._starts = np.searchsorted(self._stamps, np.arange(keys.max() + 1) * moments)

    def before(self, keys: Array, moment: Array) -> tuple[Array, Array]:
        """Where each key's occurrences start, and how many are earlier than `moment`."""
        start = self._starts[keys]
        return start, np.searchsorted(self._stamps, keys * self._moments + moment) - start
