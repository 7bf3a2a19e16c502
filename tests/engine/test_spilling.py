"""A graph larger than `memory.max_nodes` answers as a whole one does."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamer.engine import node_rows, removals
from streamer.engine.paging import Paging
from streamer.examples import COHORT, NODE_FEATURES
from streamer.graph import lodging
from streamer.queries import leaders, nearest, recommending
from streamer.snapshots.capture import capture
from streamer.snapshots.export import export
from streamer.snapshots.writer import write_snapshot
from streamer.store import overlay, store
from tests.engine.test_node_records import clustered
from tests.helpers import bits_of, engine, exported, shop, vectors_of

LIMIT = 64
EVENTS = shop(4000, users=500, items=300)


def edge(time, src, dst, **more):
    names = {"src_type": "user", "relation": "buy", "dst_type": "item"}
    return {"timestamp": time, "src": src, "dst": dst} | names | more


def strangers(start, count):
    return [edge(time, f"u{time}", f"i{time}") for time in range(start, start + count)]


def resident(streamer):
    graph = streamer._learner.graph
    return set(graph.ids.text(graph.ids.occupied()).to_pylist())


@pytest.fixture(scope="module")
def spilled(tmp_path_factory):
    """Some nodes are in the store, and some wait for the next commit."""
    with engine(tmp_path_factory.mktemp("state"), memory={"max_nodes": LIMIT}) as streamer:
        streamer.learn(EVENTS[:3000])
        streamer.commit()
        streamer.learn(EVENTS[3000:])
        yield streamer


def test_every_node_is_exported_in_order_with_exact_counts(spilled, monkeypatch, tmp_path):
    monkeypatch.setattr(node_rows, "NODES_PER_BATCH", 5)
    for module in overlay, store:
        monkeypatch.setattr(module, "ROWS_PER_RUN", 90)
    with engine() as whole:
        whole.learn(EVENTS)
        expected, status = bits_of(whole.embeddings())[0], whole.status()
    assert bits_of(spilled.embeddings())[0] == expected
    for count in "nodes", "types", "events":
        assert spilled.status()[count] == status[count]
    assert spilled.status()["spilled_nodes"] > status["nodes"] - 2 * LIMIT
    folder = export(spilled, tmp_path, {"relation": "buy"})
    assert exported(tmp_path)["id"].to_pylist() == expected["id"]
    assert pa.parquet.read_metadata(folder / "targets.parquet").num_rows == status["types"]["item"]


def test_queries_cover_spilled_nodes_and_bring_none_back(spilled, monkeypatch):
    before, items = resident(spilled), spilled.embeddings("item")
    names, vectors = items["id"].to_pylist(), vectors_of(items)
    found = spilled.embedding(names, "item")
    assert [each["events"] for each in found] == items["events"].to_pylist()
    assert np.array_equal([each["vector"] for each in found], vectors)

    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = [names[at] for at in np.argsort(-directions @ directions[0])[1:11]]
    assert set(expected) - before
    assert [each["id"] for each in spilled.similar(names[0], "item")] == expected
    monkeypatch.setattr(nearest, "MOST_EXACT", 10)
    monkeypatch.setattr(spilled.queries.nearest.indexes, "get", lambda *_: None)
    assert [each["id"] for each in spilled.similar(names[0], "item")] == expected

    user = next(each for each in spilled.embeddings("user")["id"].to_pylist() if each not in before)
    scores = spilled.score(
        pa.Table.from_pylist([edge(0, user, x) for x in names]).drop("timestamp")
    )
    best = spilled.recommend(user, "buy", k=len(names))["targets"]
    assert_allclose([each["score"] for each in best], sorted(scores, reverse=True), atol=1e-4)
    monkeypatch.setattr(recommending, "MOST_SCORED_WHOLE", 0)
    monkeypatch.setattr(leaders, "MOST_SPILLED_RANKED", 0)
    assert spilled.recommend(user, "buy", k=1)["targets"][0]["id"] == best[0]["id"]

    groups = spilled.explain(user, best[0]["id"], "buy")["contributions"]
    (shown,) = (each["events"] for each in groups if each["group"] == "source_activity")
    own = [
        row["dst"] for row in EVENTS.to_pylist() if (row["src_type"], row["src"]) == ("user", user)
    ]
    assert shown
    assert not Counter(event["dst"] for event in shown) - Counter(own)
    assert resident(spilled) == before


def test_a_node_returns_whole_and_its_slot_carries_nothing_over(tmp_path):
    past = [edge(time, "ann", f"book{time % 40}") for time in range(1, 200)]
    asked = [edge(10_000, "ann", "book7"), edge(10_000, "u1500", "i1500")]

    def reading(streamer):
        learner = streamer._learner
        events = streamer._gate.read(lambda view: view.events(asked))
        learner.graph.stream["rates"] = (
            0  # the runs' scales are the same, and decay is not at issue
        )
        return streamer._gate.read(lambda view: view.graph.read(events))

    with engine(memory={"max_nodes": LIMIT}, state=tmp_path) as tight, engine() as whole:
        for streamer in tight, whole:
            streamer.learn(past + strangers(1000, 600))
        assert not {"ann", "book7"} & resident(tight)
        vector = tight.embedding("ann", "user")["vector"]
        tight.commit()
        for streamer in tight, whole:
            streamer.learn([edge(2000, "ann", "book7")])
        assert {"ann", "book7"} <= resident(tight)
        assert tight.embedding("ann", "user") == whole.embedding("ann", "user") | {"vector": vector}
        ours, theirs = reading(tight), reading(whole)
        assert ours.candidate_features[0, 0, NODE_FEATURES:COHORT].any()
        assert np.array_equal(
            ours.candidate_features[:, :, :COHORT], theirs.candidate_features[:, :, :COHORT]
        )
        assert tight._learner.graph.ids.used < 3 * LIMIT
        # Strangers have long had the slots of Ann's books.
        assert not ours.history[0].any()


def test_a_new_node_in_a_reused_slot_starts_as_it_would_in_a_fresh_one():
    rows = []
    for limit in LIMIT, "auto":
        with engine(memory={"max_nodes": limit}) as streamer:
            streamer.learn(EVENTS)
            streamer.rehearse()
            streamer.learn([edge(1_790_000_000, "new", "thing")])
            streamer._learner.settle()
            slots = streamer._gate.read(lambda view: view.slots(view.node_type("item"), ["thing"]))
            tables = streamer._learner.model.tables.values()
            rows.append((slots[0], [table.packed(slots, slots).values() for table in tables]))
    assert rows[0][0] < 2 * LIMIT < rows[1][0]
    assert rows[0][1] == rows[1][1]


def test_a_removal_reaches_spilled_nodes():
    with engine(memory={"max_nodes": LIMIT}) as streamer:
        streamer.learn([edge(1, "ann", "book"), edge(2, "ann", "pen"), *strangers(10, 300)])
        assert not {"ann", "book"} & resident(streamer)
        nodes = streamer.status()["nodes"]
        gone = [edge(400, "ann", each, op="remove") for each in ("book", "nothing")]
        streamer.learn([*strangers(400, 1), *gone, *strangers(401, 300)])
        assert streamer.status()["nodes"] == nodes + 602
        groups = streamer.explain("ann", "book")["contributions"]
        assert {event["dst"] for each in groups for event in each["events"]} == {"pen"}


def test_removals_alone_do_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(removals, "REMOVALS_PER_CHECK", 16)
    with engine(memory={"max_nodes": LIMIT}) as streamer:
        streamer.learn(strangers(0, 1000))
        streamer.learn([row | {"op": "remove"} for row in strangers(0, 1000)])
        assert streamer._learner.graph.ids.used < 3 * LIMIT
        assert streamer.status()["nodes"] == 2000


def test_no_path_leads_through_an_erased_node():
    def matched():
        groups = streamer.explain("ann", "pen")["contributions"]
        return next(each["value"] for each in groups if each["group"] == "matched_instances")

    with engine() as streamer:
        streamer.learn([edge(1, "ann", "ink"), edge(2, "eve", "ink"), edge(3, "eve", "pen")])
        assert matched()
        streamer.erase("user", "eve")
        assert matched() == pytest.approx(0, abs=1e-6)


def test_start_up_loads_only_the_working_set_and_a_new_limit_applies(tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn(EVENTS[:3000])
    with engine(tmp_path, memory={"max_nodes": LIMIT}) as streamer:
        streamer.learn(EVENTS[3000:])
        streamer.rehearse()
        before, everything = resident(streamer), bits_of(streamer.embeddings())
        assert streamer._learner.graph.walks(0, 4).start.all()  # though most slots are vacant
    with engine(tmp_path) as streamer:
        assert resident(streamer) == before
        assert len(before) <= LIMIT
        assert bits_of(streamer.embeddings()) == everything
    with store.Store(tmp_path, create=False) as state:
        for table in "ids", "nodes", "sources":
            assert 0 < sum(len(run.keys) for run in Paging(None).rows(state.rows, table)) <= LIMIT


@pytest.mark.parametrize("encoder", ["mean", "ie-hgcn"])
def test_features_and_labels_spill_and_return(tmp_path, encoder):
    nodes = clustered("item", 3000, 6)
    with engine(model={"encoder": encoder}) as whole:
        whole.learn(nodes)
        expected = whole.embeddings()
    with engine(tmp_path, memory={"max_nodes": 500}, model={"encoder": encoder}) as streamer:
        streamer.learn(nodes)
        assert streamer.status()["spilled_nodes"] > 1500
    with engine(tmp_path) as streamer:
        assert_allclose(vectors_of(streamer.embeddings()), vectors_of(expected), atol=0.05)
        labelled = streamer._learner.records.labelled
        before = labelled.count
        streamer.learn([edge(1, "ann", min(set(map(str, range(9))) - resident(streamer)))])
        assert labelled.count == before + 1


def test_a_tidied_arena_changes_nothing(monkeypatch):
    def outcome():
        with engine(memory={"max_nodes": LIMIT}) as streamer:
            streamer.learn(EVENTS[:1500])
            return bits_of(streamer.embeddings()), streamer._learner.graph.arrays.arena.free[0]

    expected, extent = outcome()
    monkeypatch.setattr(lodging, "MOST_FREE_SHARE", -1e9)
    tidied, tidy_extent = outcome()
    assert tidied == expected
    assert tidy_extent < extent


def test_idle_nodes_stand_in_as_negatives_and_keep_their_rows():
    with engine(memory={"max_nodes": 256}, rehearsal={"enabled": False}) as streamer:
        streamer.learn(strangers(0, 3000))
        learner = streamer._learner
        examples = learner.batch.examples
        assert 0.6 < examples.stands_in[:, 1:].mean() < 0.9
        slots = np.unique(examples.candidates[examples.stands_in])
        assert np.median(learner.graph.numbers[slots]) < 0.75 * streamer.status()["nodes"]
        before = learner.trainer.run(learner.model.target_vectors, slots)
        learner._step_on_batch()
        assert np.array_equal(learner.trainer.run(learner.model.target_vectors, slots), before)


def test_learning_goes_on_while_a_snapshot_reads_the_spilled_nodes(tmp_path, monkeypatch):
    for module in overlay, store:
        monkeypatch.setattr(module, "ROWS_PER_RUN", 40)
    with engine(tmp_path / "state", memory={"max_nodes": LIMIT}) as streamer:
        streamer.learn(EVENTS[:2000])
        streamer.commit()
        before = bits_of(streamer.embeddings())[0]
        later = iter(range(2000, 4000, 100))

        def learn_more():
            if start := next(later, None):
                streamer.learn(EVENTS[start : start + 100])
            if start == 2500:
                streamer.commit()

        contents = capture(streamer, tmp_path / "out", streamer.settings.snapshot)
        write_snapshot(tmp_path / "out", contents, check=learn_more)
    rows = bits_of(exported(tmp_path / "out"))[0]
    assert (rows["type"], rows["id"]) == (before["type"], before["id"])
    gained = np.subtract(rows["events"], before["events"])
    assert gained.min() == 0 < gained.max()
