"""The graph as one object: it owns the arrays, grows them, and runs the kernels on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamer.config import Settings
from streamer.events import EventBatch
from streamer.examples import (
    BLANK,
    MATCHED_PATHS,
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
from streamer.graph import counters, layout, sampling, stage
from streamer.graph.arena import HEADROOM_WORDS, LINE_WORDS, SIZE_CLASSES, WORD_BYTES
from streamer.graph.degrees import DegreeSampler
from streamer.graph.ids import IdTable, Texts, texts_of
from streamer.graph.layout import Events, GraphArrays, arena_over, index_position, slot_of
from streamer.graph.metapaths import Path, channel_ends
from streamer.graph.removal import NO_REMOVALS, Removals, remove_edges
from streamer.graph.schema import UNKNOWN, Relation, Schema, relations_in
from streamer.graph.surroundings import sample_surroundings
from streamer.kernels import Array, Record, aligned_zeros, grown_length, kernel, with_room

_NO_PROBES = blank_examples(0, 0)


@kernel
def _index_nodes(nodes: Array, index: Array, start: int, stop: int) -> None:
    for slot in range(start, stop):
        entry = index[index_position(index, nodes[slot].number)]
        entry.number = nodes[slot].number
        entry.slot = slot


@kernel
def _find_slots(index: Array, numbers: Array, slots: Array) -> None:
    for row, number in enumerate(numbers):
        slots[row] = slot_of(index, number)


class Graph:
    def __init__(self, settings: Settings, stored_schema: Mapping[str, Any] | None = None) -> None:
        self.schema = Schema(settings.graph.metapaths, stored_schema)
        self.ids = IdTable()
        reach = reach_of(settings)
        self.reading = READINGS[settings.model.preset]._replace(reach=reach)
        self._by_degree = DegreeSampler() if self.reading.as_in_papers else None
        pool_limit = 1 << (self.reading.instances - 1).bit_length()  # a ring's is a power of two
        free = np.zeros(SIZE_CLASSES, np.int64)
        free[0] = LINE_WORDS  # word 0 ends a free list, so no block starts there
        self.arrays = GraphArrays(
            stream=np.zeros(1, layout.STREAM),
            reading=np.array(
                [(pool_limit, reach.near, reach.far, self.reading.as_in_papers)], layout.READING
            ),
            nodes=aligned_zeros((1,), layout.NODE),
            changed=np.zeros(1, np.bool_),
            slot_index=np.zeros(2, layout.SLOT_BY_NUMBER),
            # One more than the limit, for scoring a relation never seen.
            relations=np.zeros(layout.MAX_RELATIONS + 1, layout.RELATION),
            paths=np.zeros(0, layout.PATH),
            matched=np.zeros((layout.MAX_RELATIONS + 1, MATCHED_PATHS), layout.PATH),
            arena=arena_over(aligned_zeros((2 * HEADROOM_WORDS,), np.int64), free),
        )
        self.stream["seed"] = settings.seed
        self.stream["history_limit"] = settings.graph.history
        self.stream["pair_limit"] = settings.graph.pairs
        self.last_stored_number = layout.NO_NODE
        self._seen = np.zeros(1, np.bool_)
        self._scratch = stage.new_scratch(self.reading.walkers, settings.graph.history)
        self._facts = settings.facts
        self._mirror_schema(0)
        self.settle_scales()

    @property
    def stream(self) -> Record:
        return self.arrays.stream[0]

    @property
    def numbers(self) -> Array:
        """Each slot's permanent number."""
        return self.arrays.nodes["number"][: self.ids.used]

    def slots_of(self, numbers: Array) -> Array:
        slots = np.empty(numbers.shape, np.int32)
        _find_slots(self.arrays.slot_index, numbers.ravel(), slots.ravel())
        return slots

    def clock_and_step(self) -> tuple[int, int] | None:
        return counters.clock_and_step(self.stream) if self.stream["events"] else None

    def next_time(self) -> int:
        """Just after the clock. One tick more, as a tie with a learned event would hide that."""
        clock, step = self.clock_and_step() or (0, 0)
        return clock + step + 1

    def settle_scales(self) -> None:
        counters.settle_scales(self.stream)

    def add_relation(self, relation: Relation) -> None:
        paths = len(self.schema.paths)
        self.schema.add(relation)
        self._mirror_schema(0 if len(self.schema.paths) > paths else len(self.schema.relations) - 1)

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
        signature = self.arrays.relations[relation]
        src_type, dst_type = signature["src_type"].copy(), signature["dst_type"].copy()
        source, target = self._intern(
            texts_of(src_type, events.src), texts_of(dst_type, events.dst)
        )
        probes = _NO_PROBES
        if rivals is not None:
            each = len(rivals) // len(events)
            probes = blank_examples(len(events), 1 + each, self.reading)
            probes.candidates[:, 0] = target
            if each:
                slots = self.ids.look_up(texts_of(dst_type.repeat(each), rivals))
                probes.candidates[:, 1:] = slots.reshape(-1, each)
        columns = Events(events.time.copy(), source, relation, target, events.weight.copy())
        if self._by_degree:
            self._by_degree.catch_up(self.ids.types, self.arrays.nodes["events"])
            self._by_degree.draw(self.arrays.stream, columns, examples.candidates)
        done, gone = 0, NO_REMOVALS
        if removals:
            bounds = np.searchsorted(removals[1], np.arange(len(events) + 1))
            gone = self._removals(removals[0])._replace(bounds=bounds)
        while done < len(events):
            self.reserve(HEADROOM_WORDS)
            done = stage.learn_events(
                self.arrays, columns, gone, done, self._scratch, examples, probes, features_one_in
            )
        return probes

    def add_nodes(self, types: pa.Array, ids: pa.Array) -> Array:
        """The slots of nodes that records name. New ones have had no event."""
        names = types.dictionary_encode()
        known = np.array([self.schema.type_id(name) for name in names.dictionary.to_pylist()])
        type_ids = known[names.indices.to_numpy()].astype(np.int32)
        slots: Array = self._intern(texts_of(type_ids, ids))[0]
        self.arrays.nodes["type"][slots], self.arrays.changed[slots] = type_ids, True
        return slots

    def remove(self, edges: EventBatch) -> None:
        self.reserve(HEADROOM_WORDS)
        remove_edges(self.arrays, self._removals(edges), 0, len(edges), self._scratch.entries)

    def read(self, events: EventBatch) -> Examples[Array]:
        """Examples whose one candidate is the event's target."""
        columns = self.look_up(events)
        return self.read_slots(columns, columns.target[:, None])

    def read_slots(self, events: Events, candidates: Array) -> Examples[Array]:
        """With `candidates` [events, C] in place of the targets. For none, no feature is read."""
        examples = blank_examples(len(candidates), candidates.shape[1], self.reading)
        examples.candidates[...], examples.vectors_only[...] = candidates, not candidates.size
        stage.read_examples(self.arrays, events, self._scratch, examples)
        return examples

    def look_up(self, events: EventBatch) -> Events:
        """Unknown nodes are blank, and an unknown relation is MAX_RELATIONS."""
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
        src_type, relation, dst_type = np.array(ids, np.int32)[places].T.copy()
        source = self.ids.look_up(texts_of(src_type, events.src))
        target = self.ids.look_up(texts_of(dst_type, events.dst))
        return Events(events.time.copy(), source, relation, target, events.weight.copy())

    def neighbourhoods(self, slots: Array, occasion: int) -> Neighbourhoods[Array]:
        """Of each distinct slot. The sample differs with `occasion`."""
        centre = self._distinct(slots)
        shape = len(centre), NEIGHBOURHOOD_SIZE
        sample = Neighbourhoods(centre, np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        sampling.sample_neighbourhoods(self.arrays, occasion, sample)
        return sample

    def surroundings(self, slots: Array, occasion: int) -> Surroundings[Array]:
        """Of each slot, as often as it is named. The sample differs with `occasion`."""
        shape = len(slots), self.reading.reach.width
        around = Surroundings(slots, *(np.zeros(shape, kind) for kind in ("i4", "f4", "i4")))
        sample_surroundings(self.arrays, occasion, around)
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

    def place(self, first_slot: int, numbers: Array) -> None:
        """Give consecutive new slots to the nodes with these numbers."""
        stop = first_slot + len(numbers)
        arrays = self.arrays
        if stop > len(arrays.nodes):
            nodes = with_room(arrays.nodes, stop)
            index = np.zeros(1 << (2 * len(nodes) - 1).bit_length(), layout.SLOT_BY_NUMBER)
            _index_nodes(nodes, index, BLANK + 1, first_slot)
            changed = with_room(arrays.changed, len(nodes))
            self.arrays = arrays = arrays._replace(nodes=nodes, changed=changed, slot_index=index)
        arrays.nodes["number"][first_slot:stop] = numbers
        _index_nodes(arrays.nodes, arrays.slot_index, first_slot, stop)

    def reserve(self, words: int) -> None:
        """Make sure that the arena has this many words that were never used."""
        arena = self.arrays.arena
        used = int(arena.free[0])
        if used + words > len(arena.words):
            length = grown_length(used + words, len(arena.words), WORD_BYTES)
            grown = aligned_zeros((length + -length % LINE_WORDS,), np.int64)
            grown[:used] = arena.words[:used]
            self.arrays = self.arrays._replace(arena=arena_over(grown, arena.free))

    def _intern(self, *columns: Texts) -> Array:
        first_new = self.ids.used
        slots = self.ids.intern(*columns)
        if new := self.ids.used - first_new:
            self.place(first_new, self.stream["nodes"] + 1 + np.arange(new))
            self.stream["nodes"] += new
        return slots

    def _distinct(self, slots: Array) -> Array:
        self._seen = with_room(self._seen, self.ids.used)
        distinct = slots.flatten()
        return distinct[: sampling.keep_distinct(distinct, self._seen)]

    def _removals(self, edges: EventBatch) -> Removals:
        known = self.look_up(edges)
        return Removals(known.source, known.relation, known.target, NO_REMOVALS.bounds)

    def _mirror_schema(self, first_changed: int) -> None:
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
