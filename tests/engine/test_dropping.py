"""A dropped relation leaves nothing behind, and takes nothing of the others with it."""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streamer.config import MAX_METAPATHS
from streamer.graph.arena import IN_USE, PAIR_WORDS
from streamer.graph.layout import NO_NODE
from streamer.graph.schema import Relation, Schema
from streamer.graph.targets import PAGE_BITS
from streamer.packed import unpack_arrays
from streamer.store import Store
from tests.helpers import bits_of, command, engine, shop, status_of, vectors_of

ARCHIVE = Path(__file__).parents[1] / "formats" / "version-1.tar.xz"
SMALL = {"model.dim": 8, "rehearsal.enabled": False}
# The real command, killed after one step of its first commit.
DOOMED_DROP = """
import os, signal, sys
from streamer.cli import main
from streamer.store import Store

step = getattr(Store, sys.argv[1])
setattr(Store, sys.argv[1], lambda *each: (step(*each), os.kill(os.getpid(), signal.SIGKILL)))
main(sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drop(state, *arguments):
    return command("drop-relation", "--state", state, *arguments)


def edges(count, *relations, start=0, nodes=30):
    """Each relation is "TYPE NAME TYPE", and they take turns."""
    ends = np.random.default_rng(start).integers(nodes, size=(count, 2)).tolist()
    parts = "src_type", "relation", "dst_type"
    return [
        dict(zip(parts, relations[row % len(relations)].split(), strict=True))
        | {"timestamp": start + row, "src": str(src), "dst": str(dst)}
        for row, (src, dst) in enumerate(ends)
    ]


def facts_of_node(graph, node):
    """Each is a kind, the names of the relations that it needs, and the rest."""
    arena, relations = graph.arrays.arena, list(graph.schema.relations)

    def items(array, ring, limit):
        start, added = ring.item()
        return [array[start + rank % limit] for rank in range(max(added - limit, 0), added)]

    for history in arena.histories[node["directory"]["start"] :][: node["directory"]["added"]]:
        relation, direction = divmod(history["channel"], 2)
        entries = items(arena.entries, history["ring"], graph.stream["history_limit"])
        yield "history", [relations[relation]], direction, [each.item() for each in entries]
    for pair in arena.pairs[node["pairs_start"] :][: node["pairs_capacity"]]:
        if pair["partner"] != NO_NODE:
            counter = pair["counter"][["last", "total", "tied"]].item()
            yield "pair", [relations[pair["relation"]]], pair["partner"], counter
    for each in items(arena.instances, node["pool"], graph.arrays.reading[0]["pool_limit"]):
        path = graph.schema.paths[each["path"]]
        hops = [relations[channel // 2] for channel in path], [channel % 2 for channel in path]
        yield "instance", *hops, each["nodes"].tolist(), each["newest"]


def stored_facts(state):
    """By the number of each node, spilled or not."""
    with engine(state) as streamer:
        graph, residence = streamer._learner.graph, streamer._learner.residence
        with residence.hosting():
            for _, nodes in residence.spill.scan():
                residence.host(nodes)
            nodes = graph.arrays.nodes[graph.ids.occupied()]
            return {node["number"]: list(facts_of_node(graph, node)) for node in nodes}


def assert_drops_exactly(state, name):
    before = stored_facts(state)
    drop(state, name)
    after = stored_facts(state)
    kinds = {True: set(), False: set()}
    for number, facts in before.items():
        is_kept = [all(each.name != name for each in fact[1]) for fact in facts]
        kept = [fact for fact, stays in zip(facts, is_kept, strict=True) if stays]
        assert after.get(number, []) == kept
        for fact, stays in zip(facts, is_kept, strict=True):
            kinds[stays].add(fact[0])
    assert kinds[True] == kinds[False] == {"history", "pair", "instance"}


def test_nodes_in_memory_and_spilled_lose_that_relation_and_nothing_else():
    events = shop(4000, users=150, items=80)
    with engine("state", **SMALL, **{"memory.max_nodes": 128, "graph.history": 16}) as streamer:
        streamer.learn(events)
        assert streamer.status()["spilled_nodes"]
        first = streamer.status()["relations"][0]["name"]
    assert_drops_exactly("state", first)


@pytest.mark.parametrize("state", ["default", "hetsann", "thine"])
def test_a_state_of_format_1_drops_a_relation_and_goes_on(state):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(".", filter="data")
    assert_drops_exactly(state, "view")
    later = shop(300, users=160, items=60).to_pylist()
    with engine(state) as streamer:
        assert "view" not in json.dumps(
            [streamer.status()[key] for key in ("relations", "metapaths")]
        )
        streamer.learn([row | {"timestamp": 1_790_000_000 + n} for n, row in enumerate(later)])
        streamer.rehearse()
        assert np.isfinite(vectors_of(streamer.embeddings())).all()
        assert not streamer.status()["skipped_steps"]


@pytest.mark.parametrize(
    "model", [{}, {"encoder": "hetsann"}, {"encoder": "ie-hgcn"}, {"preset": "htne"}], ids=str
)
def test_the_relations_that_close_up_keep_their_scores(model):
    events = edges(900, "x junk y", "user view item", "user buy item")
    candidates = [each | {"timestamp": 1000} for each in events[:90] if each["relation"] != "junk"]
    # One path, because walkers choose among several by a draw that depends on their ids.
    paths = {"metapaths": [["view", "~view", "buy"]]} if "preset" not in model else {}
    with engine("state", **SMALL, model=model, graph=paths) as streamer:
        streamer.learn(events)
        streamer.rehearse()
        before = streamer.score(candidates)
    drop("state", "junk")
    with engine("state") as streamer:
        assert_allclose(streamer.score(candidates), before, rtol=1e-5)


@pytest.mark.parametrize(
    "model", [{}, {"encoder": "hetsann"}, {"encoder": "evolution"}, {"preset": "thine"}], ids=str
)
def test_the_places_that_are_freed_hold_nothing(model):
    def leftovers():
        with engine("state") as streamer:
            learner = streamer._learner
            model, graph, found = learner.model, learner.graph, {}
            for name, values in zip(
                "vms", [model.weights.values, *model.weights._moments], strict=True
            ):
                paths = model.weights.named(values)["path"]
                found[f"path weights {name}"] = paths[..., len(kept.paths) :].any()
            if model.encoding:
                found["relation weights"] = model.weights.relations > 1
            if encoder := model.encoding and model.encoding.encoder:
                found["routes"] = max(model.encoding.importance.by_relation()) > 2
                if summaries := encoder.buffers():
                    found["summaries"] = summaries["summaries"][len(kept.paths) :].any()
                    found["timeline"] = model.encoding.timeline.moments[1][
                        :, len(kept.paths) :
                    ].any()
                else:
                    found["encoder weights"] = encoder.weights.relations > 3
            found["targets"] = graph.arrays.relations["targets"]["added"][1:].any()
        with Store(Path("state"), create=False) as store:
            keys = np.concatenate([run.keys for run in store.rows("negatives")])
        return found | {"stored targets": (keys >> PAGE_BITS > 1).any()}

    kept = Schema([], None)
    kept.add(Relation("user", "buy", "item"))
    with engine("state", **SMALL, model=model) as streamer:
        streamer.learn(edges(900, "user junk item", "user buy item", "user more item"))
    assert all(leftovers().values())
    drop("state", "--keep", "buy")
    assert not any(leftovers().values())


def test_the_weights_of_paths_and_the_lists_of_targets_follow_their_relation():
    def kept_parts():
        with engine("state") as streamer:
            graph = streamer._learner.graph
            buy = graph.schema.relations["user", "buy", "item"]
            logits = streamer._learner.model.path_logits()[buy]
            by_path = zip(graph.schema.path_names(), logits.tolist(), strict=False)
            start, count = graph.arrays.relations["targets"][buy].item()
            return dict(by_path), set(graph.arrays.arena.words[start : start + count].tolist())

    with engine("state", **SMALL) as streamer:
        streamer.learn(edges(900, "x junk y", "user buy item"))
        streamer.rehearse()
    logits, targets = kept_parts()
    drop("state", "junk")
    own = {names: logit for names, logit in logits.items() if "junk" not in "".join(names)}
    assert all(own.values())
    assert kept_parts() == (own, targets)


def test_the_blocks_of_dropped_edges_are_given_back():
    with engine("state", **SMALL) as streamer:
        streamer.learn(edges(900, "user view item", "user buy item"))
        streamer.learn([{"type": name, "id": "0", "label": "a"} for name in ("user", "item")])
    drop("state", "--all")
    with Store(Path("state"), create=False) as store:
        words = unpack_arrays(store.blob("graph"))["words"]
    with engine("state") as streamer:
        graph = streamer._learner.graph
        assert streamer.status()["types"] == {"user": 30, "item": 30}
        assert (
            words
            == graph.arrays.arena.free[IN_USE]
            == PAIR_WORDS * graph.arrays.nodes["pairs_capacity"].sum()
        )
        streamer.learn(edges(100, "user like item", start=1000))
        assert len(streamer.recommend("0")["targets"]) == 10


def test_a_relation_gets_the_paths_for_which_the_dropped_ones_left_no_room():
    junk = [Relation("user", f"r{number}", "item") for number in range(40)]
    buy, crowded, fresh = Relation("user", "buy", "item"), Schema([], None), Schema([], None)
    fresh.add(buy)
    for relation in *junk, buy:
        crowded.add(relation)
    assert len(crowded.paths) == MAX_METAPATHS
    crowded.drop(junk, ())
    assert crowded.to_json() == fresh.to_json()


def test_a_declared_path_goes_with_its_relation_and_returns_with_it():
    paths = [["view", "~view", "buy"], ["buy", "~buy", "buy"]]
    with engine("state", **SMALL, graph={"metapaths": paths}) as streamer:
        streamer.learn(edges(100, "user view item", "user buy item"))
    drop("state", "view")
    with engine("state") as streamer:
        assert streamer.status()["metapaths"] == paths[1:]
        streamer.learn(edges(100, "user view item", start=100))
        assert streamer.status()["metapaths"] == paths[::-1]


def test_types_that_only_dropped_relations_named_go_with_their_nodes_and_free_their_places():
    junk = [f"t{number} buy item" for number in range(10)]
    with engine("state", **SMALL, **{"memory.max_nodes": 96}) as streamer:
        streamer.learn(edges(600, *junk[:5], "user buy item", *junk[5:]))
        assert streamer.status()["spilled_nodes"]
        types = {name: streamer.status()["types"][name] for name in ("item", "user")}
    drop("state", "--keep", "user buy item")
    with engine("state") as streamer:
        assert streamer.status()["types"] == types
        assert len(streamer.embeddings()) == streamer.status()["nodes"] == sum(types.values())
        streamer.learn(edges(2, "shop sell item", "t1 sell item", start=1000, nodes=1))
    with engine("state") as streamer:
        assert streamer.status()["types"] == types | {"shop": 1, "t1": 1}
        assert streamer.embedding("0", "shop")["events"] == 1
        assert streamer.embedding("0", "t1")["events"] == 1
        assert len(streamer._learner.graph.schema.types) == 7  # up to `user`


@pytest.mark.parametrize("others", [0, 20])
def test_types_that_only_records_name_go_on_request_and_leave_no_features(others):
    def records(name, count, width):
        return [
            {"type": name, "id": n, "features": [n] * width, "label": str(n % 2)}
            for n in range(count)
        ]

    with engine("state", **SMALL) as streamer:
        streamer.learn(records("junk", 40, 3) + records("item", others, 2))
        streamer.learn(edges(200, "user buy item"))
        streamer.rehearse()
        items = bits_of(streamer.embeddings("item"))
    drop("state", "--record-types")
    with engine("state") as streamer:
        assert streamer.status()["types"].keys() == {"user", "item"}
        assert bits_of(streamer.embeddings("item")) == items
        streamer.learn(records("shop", 2, 5))
        learned = bits_of(streamer.embeddings())
    with engine("state") as streamer:
        assert streamer.status()["types"]["shop"] == 2
        assert bits_of(streamer.embeddings()) == learned


def test_histograms_of_surprise_follow_their_relation():
    def warm_ups(name, events):
        pq.write_table(pa.Table.from_pylist(events), f"{name}.parquet")
        options = "--no-rehearsal", "--surprise", f"{name}.jsonl"
        command("run", f"{name}.parquet", "--state", "state", *options)
        scores = map(json.loads, Path(f"{name}.jsonl").read_text().splitlines())
        return {each["relation"]: (each["warm_up"], each["burst"] is None) for each in scores}

    warm_ups("first", edges(1400, "user junk item", "user buy item"))
    drop("state", "junk")
    later = warm_ups("later", edges(20, "user buy item", "user like item", start=2000))
    assert later == {"buy": (False, False), "like": (True, True)}


def test_a_kill_leaves_the_state_as_it_was_or_as_it_should_be():
    def contents(state):
        with engine(state) as streamer:
            status, bits = streamer.status(), bits_of(streamer.embeddings())
        return status, bits, stored_facts(state)

    with engine("before", **SMALL, **{"memory.max_nodes": 96}) as streamer:
        streamer.learn(edges(600, "x junk item", "user buy item", nodes=60))
    for name in "after", "killed":
        shutil.copytree("before", name)
    drop("after", "junk")
    for step, expected in ("_seal_staged", "before"), ("_ingest_staged", "after"):
        arguments = [step, "drop-relation", "--state", "killed", "junk"]
        result = subprocess.run([sys.executable, "-c", DOOMED_DROP, *arguments], timeout=600)
        assert result.returncode == -signal.SIGKILL
        assert contents("killed") == contents(expected)
    assert status_of("before")["relations"] != status_of("after")["relations"]
