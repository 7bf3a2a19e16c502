"""Runs the graph stage's kernels: alone for a few events, and with the crew for a large block."""

from typing import Protocol

import numpy as np

from streamer.examples import Examples
from streamer.graph import stage, sweeps
from streamer.graph.adding import OUTCOME
from streamer.graph.arena import HEADROOM_WORDS, IN_USE, SIZE_CLASSES
from streamer.graph.crew import Crew
from streamer.graph.layout import MARKS, NODE, WRITE_BITS, Events, GraphArrays, Versions
from streamer.graph.removal import Removals
from streamer.graph.versions import KINDS_LEFT
from streamer.kernels import Array, aligned_zeros, with_room

# More parts than threads, so that a slow thread or a hub holds the others up less.
PARTS_PER_THREAD = 3
NO_LISTS = -1

JOB = np.dtype(
    [
        ("kind", "i8"),
        ("start", "i8"),  # moves up to `stop`
        ("stop", "i8"),
        ("after", "i8"),  # the count of jobs in earlier sweeps
        ("lists", "i8"),  # its row of `Block.lists`, which no other job of its sweep has
    ],
    align=True,
)


class Holder(Protocol):
    arrays: GraphArrays

    def reserve(self, words: int) -> None: ...


class SharedStage:
    def __init__(self, crew: Crew, walkers: int, history_limit: int) -> None:
        self._crew = crew
        self.scratches = [stage.new_scratch(walkers, history_limit) for _ in range(crew.threads)]
        self._blocks = 0
        self._lists = np.zeros((PARTS_PER_THREAD * crew.threads + 1, SIZE_CLASSES), np.int64)
        self._lists_belong_to: Array | None = None
        # By place, and kept from block to block.
        self._versions, self._left = np.zeros(0, NODE), np.zeros((0, KINDS_LEFT, 2), np.int64)

    def learn(
        self,
        graph: Holder,
        events: Events,
        removals: Removals,
        examples: Examples[Array],
        probes: Examples[Array],
        features_one_in: int,
    ) -> None:
        """As `stage.learn_events`, for all the events."""
        threads, done = self._crew.threads_for(len(events.time)), 0
        if threads > 1 and not len(removals.bounds):
            versions, block = self._plan(graph.arrays, events, threads, features_one_in)
            while (block.jobs["start"] < block.jobs["stop"]).any():
                graph.reserve(HEADROOM_WORDS)
                arrays = graph.arrays._replace(versions=versions)
                self._sweep(arrays, events, block, examples, probes, threads)
            return
        scratch = self.scratches[0]
        while done < len(events.time):
            graph.reserve(HEADROOM_WORDS)
            done = stage.learn_events(
                graph.arrays, events, removals, done, scratch, examples, probes, features_one_in
            )

    def read(self, arrays: GraphArrays, events: Events, examples: Examples[Array]) -> None:
        def work(board: Array, seat: int) -> None:
            stage.read_examples(arrays, events, self.scratches[seat], examples, board)

        self._crew.share(work, len(events.time))

    def _plan(
        self, arrays: GraphArrays, events: Events, threads: int, features_one_in: int
    ) -> tuple[Versions, sweeps.Block]:
        count, parts = len(events.time), PARTS_PER_THREAD * threads
        ends = np.stack([events.source, events.target], 1, dtype=np.int64).ravel()
        keys = np.sort(ends << WRITE_BITS | np.arange(len(ends)))
        self._versions = with_room(self._versions, len(keys))
        self._left = with_room(self._left, len(keys))
        buckets, marks = np.empty((len(keys), 2), np.int64), np.zeros(MARKS, np.bool_)
        versions = Versions(keys, marks, self._versions, buckets, int(arrays.stream[0]["events"]))
        slots, places, leaders = np.empty((3, len(keys)), np.int32)
        sweeps.index_writes(versions, slots, places, leaders)
        part = (leaders[::2] // -(-count // parts)).astype(np.uint8)
        readers = part.argsort(kind="stable")
        by_event = np.arange(parts + 1) * count // parts
        by_node = np.append(slots.searchsorted(slots[2 * by_event[:-1]]), len(keys))
        by_source = np.append(0, np.bincount(part, minlength=parts).cumsum())
        jobs, outcomes = self._jobs(by_event, by_node, by_source), np.empty(len(keys), OUTCOME)
        return versions, sweeps.Block(
            *(jobs, arrays.stream, self._lists, slots, places, outcomes, self._left),
            *(readers, places[2 * readers], features_one_in),
        )

    def _jobs(self, by_event: Array, by_node: Array, by_source: Array) -> Array:
        """From the bounds of the parts."""
        parts, self._blocks = len(by_event) - 1, self._blocks + 1
        # Old nodes free blocks that new ones need, so the parts take turns with the lists.
        turns = (np.arange(parts + 1) + self._blocks) % len(self._lists)
        kinds = [
            (sweeps.ADD, by_node, 0, turns[1:]),
            (sweeps.FOLLOW_STREAM, by_event[::parts], parts, turns[0]),
            (sweeps.READ_PAST, by_source, parts, turns[1:]),
            (sweeps.COUNT_NOVELTY, by_node, parts, NO_LISTS),
            (sweeps.READ_REST, by_event, 3 * parts + 1, NO_LISTS),
            (sweeps.RELEASE, by_node, 4 * parts + 1, turns[1:]),
        ]
        jobs, stop = np.empty(5 * parts + 1, JOB), 0
        for kind, bounds, after, lists in kinds:
            some, stop = jobs[stop:][: len(bounds) - 1], stop + len(bounds) - 1
            some["kind"], some["after"], some["lists"] = kind, after, lists
            some["start"], some["stop"] = bounds[:-1], bounds[1:]
        return jobs

    def _sweep(
        self,
        arrays: GraphArrays,
        events: Events,
        block: sweeps.Block,
        examples: Examples[Array],
        probes: Examples[Array],
        threads: int,
    ) -> None:
        arena = arrays.arena
        if arena.free is not self._lists_belong_to:  # blocks may have moved
            self._lists[:], self._lists_belong_to = 0, arena.free
        free = aligned_zeros(((1 + threads) * SIZE_CLASSES,), np.int64)
        free[:SIZE_CLASSES], streams = arena.free, arrays.stream.repeat(threads)

        def work(board: Array, seat: int) -> None:
            own = arena._replace(free=free[: (2 + seat) * SIZE_CLASSES])
            seen = arrays._replace(stream=streams[seat:], arena=own)
            sweeps.sweep(seen, events, block, self.scratches[seat], examples, probes, board)

        self._crew.share(work, len(block.jobs), threads)
        arena.free[:] = free[:SIZE_CLASSES]
        arena.free[IN_USE] += self._lists[:, IN_USE].sum()
        self._lists[:, IN_USE] = 0
