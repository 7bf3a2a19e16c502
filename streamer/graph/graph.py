"""The graph as one object: it runs the kernels on the arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamer.config import Settings
from streamer.events import EventBatch
from streamer.examples import (
    BLANK,
    NEGATIVES_PER_GROUP,
    NEIGHBOURHOOD_SIZE,
    READINGS,
    WALK_LENGTH,
    WALKS_PER_GROUP,
    Examples,
    Neighbourhoods,
    Sample,
    Surroundings,
    Walks,
    blank_examples,
    reach_of,
)
from streamer.graph import counters, layout, sampling
from streamer.graph.arena import HEADROOM_WORDS
from streamer.graph.crew import Crew, graph_threads
from streamer.graph.ids import texts_of
from streamer.graph.layout import Events
from streamer.graph.lodging import Lodging
from streamer.graph.metapaths import Path, channel_ends
from streamer.graph.removal import NO_REMOVALS, Removals, remove_edges
from streamer.graph.schema import UNKNOWN, Relation, Schema, relations_in
from streamer.graph.sharing import SharedStage
from streamer.graph.surroundings import sample_surroundings
from streamer.graph.watermark import Watermark
from streamer.kernels import Array, with_room

# Interning takes one thread. With this many, it pays to find the known ids first.
LEAST_THREADS_TO_LOOK_UP = 4
_NO_PROBES = blank_examples(0, 0)


class Graph(Lodging):
    def __init__(self, settings: Settings, stored_schema: Mapping[str, Any] | None = None) -> None:
        self.schema = Schema(settings.graph.metapaths, stored_schema)
        self.reading = READINGS[settings.model.preset]._replace(reach=reach_of(settings))
        super().__init__(self.reading)
        self.stream["seed"] = settings.seed
        self.stream["history_limit"] = settings.graph.history
        self.stream["pair_limit"] = settings.graph.pairs
        self.watermark = Watermark()
        self._seen = np.zeros(1, np.bool_)
        self.crew = Crew(graph_threads(settings))
        self._stage = SharedStage(self.crew, self.reading.walkers, settings.graph.history)
        self._facts = settings.facts
        self.mirror_schema(0)
        self.settle_scales()

    def settle_scales(self) -> None:
        counters.settle_scales(self.stream)

    def add_relation(self, relation: Relation) -> None:
        paths = len(self.schema.paths)
        self.schema.add(relation)
        self.mirror_schema(0 if len(self.schema.paths) > paths else len(self.schema.relations) - 1)

    def learn(
        self,
        events: EventBatch,
        relation: Array,
        examples: Examples[Array],
        rivals: pa.Array | None = None,
        features_one_in: int = 1,
        removals: tuple[EventBatch, Array] | None = None,
    ) -> Examples[Array]:
        """Fill one blank row of `examples` for each event, then add the event.

        `rivals` names equally many other targets for each event. With it, the result holds examples
        for the true target and those, read at the same moment. In `examples`, only a random one
        in `features_one_in` gets features. `removals` come each with the event that it follows.
        """
        relations = self.arrays.relations
        src_type, dst_type = relations["src_type"][relation], relations["dst_type"][relation]
        ends = texts_of(src_type, events.src), texts_of(dst_type, events.dst)
        if self.crew.threads_for(len(events)) >= LEAST_THREADS_TO_LOOK_UP:
            known = self.ids.look_up_all(*ends, crew=self.crew)
            source, target = known + self.intern(*ends, wanted=known == BLANK)
        else:
            source, target = self.intern(*ends)
        probes = _NO_PROBES
        if rivals is not None:
            each = len(rivals) // len(events)
            probes = blank_examples(len(events), 1 + each, self.reading)
            probes.candidates[:, 0] = target
            if each:
                slots = self.find(dst_type.repeat(each), rivals)
                probes.candidates[:, 1:] = slots.reshape(-1, each)
        columns = Events(events.time.copy(), source, relation, target, events.weight.copy())
        columns = self.watermark.advance(columns, self.arrays.nodes)
        if self._by_degree:
            self._by_degree.reserve(self.ids.used, len(self.schema.types))
            self._by_degree.draw(self.arrays.stream, columns, dst_type, examples.candidates)
        gone = NO_REMOVALS
        if removals:
            bounds = np.searchsorted(removals[1], np.arange(len(events) + 1))
            gone = self._removals(removals[0])._replace(bounds=bounds)
        self._stage.learn(self, columns, gone, examples, probes, features_one_in)
        return probes

    def add_nodes(self, types: pa.Array, ids: pa.Array) -> Array:
        """The slots of nodes that records name. New ones have had no event."""
        names = types.dictionary_encode()
        known = np.array([self.schema.type_id(name) for name in names.dictionary.to_pylist()])
        type_ids = known[names.indices.to_numpy()].astype(np.int32)
        slots: Array = self.intern(texts_of(type_ids, ids))[0]
        nodes, clock = self.arrays.nodes, self.watermark.clock()
        nodes["type"][slots], nodes["named_at"][slots] = type_ids, self.stream["events"]
        nodes["last_seen"][slots[nodes["events"][slots] == 0]] = (
            layout.UNDATED if clock is None else clock
        )
        self.arrays.changed[slots] = True
        return slots

    def remove(self, edges: EventBatch) -> None:
        self.reserve(HEADROOM_WORDS)
        kept = self._stage.scratches[0].entries
        remove_edges(self.arrays, self._removals(edges), 0, len(edges), kept)

    def read(self, events: EventBatch) -> Examples[Array]:
        """Examples whose one candidate is the event's target."""
        columns = self.look_up(events)
        return self.read_slots(columns, columns.target[:, None])

    def read_slots(self, events: Events, candidates: Array) -> Examples[Array]:
        """With `candidates` [events, C] in place of the targets. For none, no feature is read."""
        examples = blank_examples(len(candidates), candidates.shape[1], self.reading)
        examples.candidates[...], examples.vectors_only[...] = candidates, not candidates.size
        self._stage.read(self.arrays, events, examples)
        return examples

    def look_up(self, events: EventBatch) -> Events:
        """Unknown nodes are blank, and spilled ones come as guests."""
        src_type, relation, dst_type = self.names_of(events)
        source, target = self.find(src_type, events.src), self.find(dst_type, events.dst)
        return Events(events.time.copy(), source, relation, target, events.weight.copy())

    def names_of(self, events: EventBatch) -> Array:
        """The ids of source types, relations and target types; UNKNOWN, or MAX_RELATIONS."""
        distinct, places = relations_in(events)
        types, relations = self.schema.types, self.schema.relations
        ids = [
            (
                types.get(each.src_type, UNKNOWN),
                relations.get(each, layout.MAX_RELATIONS),
                types.get(each.dst_type, UNKNOWN),
            )
            for each in distinct
        ]
        names: Array = np.array(ids, np.int32).reshape(-1, 3)[places].T.copy()
        return names

    def neighbourhoods(self, slots: Array, occasion: int) -> Neighbourhoods[Array]:
        """Of each distinct slot. The sample differs with `occasion`."""
        centre = self._distinct(slots)
        shape = len(centre), NEIGHBOURHOOD_SIZE
        sample = Neighbourhoods(centre, np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        self.crew.split(sampling.sample_neighbourhoods, len(centre), self.arrays, occasion, sample)
        return sample

    def surroundings(self, slots: Array, occasion: int) -> Surroundings[Array]:
        """Of each slot, as often as it is named. The sample differs with `occasion`."""
        shape = len(slots), self.reading.reach.width
        around = Surroundings(slots, *(np.zeros(shape, kind) for kind in ("i4", "f4", "i4")))
        self.crew.split(sample_surroundings, len(slots), self.arrays, occasion, around)
        return around

    def sample(self, slots: Array, occasion: int) -> Sample:
        """What the encoder in use reads of each distinct slot."""
        if self.reading.reach.near:
            return self.surroundings(self._distinct(slots), occasion)
        return self.neighbourhoods(slots, occasion)

    def walks(self, first_walk: int, groups: int) -> Walks[Array]:
        walks = Walks(
            start=np.empty(groups * WALKS_PER_GROUP, np.int32),
            hops=np.empty((groups * WALKS_PER_GROUP, WALK_LENGTH), np.int32),
            negatives=np.empty((groups, NEGATIVES_PER_GROUP), np.int32),
        )
        sampling.walk_graph(self.arrays, first_walk, walks)
        return walks

    def _distinct(self, slots: Array) -> Array:
        self._seen = with_room(self._seen, self.ids.used)
        distinct = slots.flatten()
        return distinct[: sampling.keep_distinct(distinct, self._seen)]

    def _removals(self, edges: EventBatch) -> Removals:
        src_type, relation, dst_type = self.names_of(edges)
        source = self.ids.look_up(texts_of(src_type, edges.src))
        target = self.ids.look_up(texts_of(dst_type, edges.dst))
        time, is_single, rows = edges.time.copy(), edges.is_single.copy(), edges.row_key.copy()
        return Removals(source, relation, target, time, is_single, rows, NO_REMOVALS.bounds)

    def mirror_schema(self, first_changed: int) -> None:
        types, relations = self.schema.types, list(self.schema.relations)

        def fill(rows: Array, paths: list[Path]) -> None:
            rows["hops"] = 0
            for row, channels in zip(rows, paths, strict=False):
                row["hops"] = len(channels)
                row["end_type"] = types[channel_ends(relations, channels[-1])[1]]
                row["channels"][: len(channels)] = channels

        for number, relation in enumerate(relations[first_changed:], first_changed):
            row = self.arrays.relations[number]
            row["src_type"], row["dst_type"] = types[relation.src_type], types[relation.dst_type]
            row["is_fact"] = relation.name in self._facts
            fill(self.arrays.matched[number], self.schema.matched_paths(number))
        self.arrays = self.arrays._replace(paths=np.zeros(len(self.schema.paths), layout.PATH))
        fill(self.arrays.paths, self.schema.paths)
