from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.graph import saving
from streamer.graph.graph import Graph
from streamer.graph.targets import TargetLists
from streamer.packed import ROWS_PER_RUN, PackedRows
from tests.graph.helpers import (
    Event,
    any_streams,
    assert_same_examples,
    graph_settings,
    learn,
    learned,
    names_of,
    new_graph,
    random_stream,
)


class Saved:
    """The rows of a graph's commits, each replacing those before it."""

    def __init__(self):
        self.tables = defaultdict(dict)
        self.lists = {}

    def commit(self, graph):
        """Returns the keys written, by table."""
        written, lists = defaultdict(list), self.lists.setdefault(graph, TargetLists(graph))
        tables = saving.changed_rows(graph, lists)
        for table, (slots, pack) in saving.changed_nodes(graph).items():
            tables[table] = [pack(slots, graph.numbers[slots])]
        for table, runs in tables.items():
            for run in runs:
                for key, start, stop in zip(run.keys, run.offsets, run.offsets[1:], strict=False):
                    self.tables[table][int(key)] = run.data[start:stop].tobytes()
                    written[table].append(int(key))
            assert written[table] == sorted(set(written[table]))
        saving.mark_stored(graph, lists)
        self.small = {
            name: array.copy() for name, array in saving.small_arrays(graph, lists).items()
        }
        self.schema = graph.schema.to_json()
        return written

    def restore(self, **options):
        def runs(table):
            rows, keys = self.tables[table], sorted(self.tables[table])
            for start in range(0, len(keys), ROWS_PER_RUN):
                part = keys[start : start + ROWS_PER_RUN]
                offsets = np.cumsum([0, *(len(rows[key]) for key in part)])
                data = np.frombuffer(bytearray().join(rows[key] for key in part), np.uint8)
                yield PackedRows(np.array(part), offsets, data)

        graph = Graph(graph_settings(**options), self.schema)
        graph.watermark.ticks_per_second = new_graph().watermark.ticks_per_second
        lists = self.lists.setdefault(graph, TargetLists(graph))
        saving.restore_ids(graph, self.small, runs("ids"))
        saving.restore_nodes(graph, lists, self.small, runs, runs)
        graph.resume(self.small["returning"])
        return graph


def samples(graph):
    """What rehearsal and the encoder would see, by name."""
    walks = graph.walks(0, groups=2)
    around = graph.neighbourhoods(walks.start, occasion=0)
    return [
        names_of(graph, slots).tolist() for slots in (*walks, around.neighbours)
    ], around.degree.tolist()


def assert_alike_from_here(restored, original, events):
    assert samples(restored) == samples(original)
    assert restored.watermark.array.tobytes() == original.watermark.array.tobytes()
    assert_same_examples(learn(restored, events), learn(original, events))


@given(
    any_streams(relations=(1, 3, 60), count=(20, 400)),
    st.sampled_from([16, 1024]),
)
def test_a_graph_restored_after_every_commit_goes_on_as_one_that_never_was(events, pairs):
    original, graph, saved = new_graph(pairs=pairs), new_graph(pairs=pairs), Saved()
    step = len(events) // 5
    for start in range(0, len(events), step):
        part = events[start : start + step]
        assert_same_examples(learn(graph, part), learn(original, part))
        saved.commit(graph)
        graph = saved.restore(pairs=pairs)
        assert samples(graph) == samples(original)


def test_many_commits_of_a_hub_whose_pairs_grow_and_are_evicted_add_up_to_the_whole():
    events = [Event(time, "u1", "view", f"i{time**2 % 7919}") for time in range(9000)]
    saved, graph = Saved(), new_graph(pairs=2048)
    for start in range(0, len(events), 90):
        learn(graph, events[start : start + 90])
        saved.commit(graph)
    later = [event._replace(time=event.time + len(events)) for event in events]
    assert_alike_from_here(saved.restore(pairs=2048), graph, later)


def test_a_graph_of_many_runs_comes_back():
    events = random_stream(0, 12 * ROWS_PER_RUN, nodes=2 * ROWS_PER_RUN)
    saved, (graph, _) = Saved(), learned(events[:-2000])
    assert len(saved.commit(graph)["nodes"]) > 3 * ROWS_PER_RUN
    assert_alike_from_here(saved.restore(), graph, events[-2000:])


def test_a_node_too_large_for_the_usual_buffer_is_still_written(monkeypatch):
    events = [Event(time, "u1", f"r{time % 60}", f"i{time % 7}") for time in range(1500)]
    saved, (graph, _) = Saved(), learned(events[:1000], pairs=16)
    monkeypatch.setattr(saving, "HALVES_PER_NODE", 1)
    saved.commit(graph)
    assert len(saved.tables["nodes"][1]) > 8192
    assert_alike_from_here(saved.restore(pairs=16), graph, events[1000:])


def test_pairs_of_one_bucket_are_in_their_node_and_move_out_when_they_grow():
    events = [Event(item, "u1", "view", f"i{item % 40}") for item in range(100)]
    saved, (graph, _) = Saved(), learned(events[:8])
    assert not saved.commit(graph)["pairs"]
    learn(graph, events[8:9])
    assert len(saved.commit(graph)["pairs"]) > 1
    assert_alike_from_here(saved.restore(), graph, events[9:])


def test_a_commit_writes_only_what_changed():
    saved = Saved()
    graph, _ = learned([Event(item, "u1", "view", f"i{item}") for item in range(100)])
    saved.commit(graph)
    assert not any(saved.commit(graph).values())
    learn(graph, [Event(100, "u1", "view", "i5")])
    written = {table: len(keys) for table, keys in saved.commit(graph).items()}
    assert written == {"ids": 0, "nodes": 2, "pairs": 1, "negatives": 0}
