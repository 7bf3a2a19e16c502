"""All that can happen to a state, in any order, beside a plain model of what it must then hold."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from streamer.errors import InputError
from streamer.snapshots.export import export
from streamer.sources.files import FileSource
from tests.helpers import bits_of, engine

START, YEAR, YEAR_2100 = 1_100_000_000, 365 * 86_400, 4_102_444_800
USERS, ITEMS = [f"u{n}" for n in range(20)], [f"i{n}" for n in range(20)]
pairs = st.tuples(st.sampled_from(USERS), st.sampled_from(ITEMS))
some_pairs = st.lists(pairs, min_size=1, max_size=40)


def row(time, src, dst, **more):
    kinds = {"src_type": "user", "relation": "buy", "dst_type": "item"}
    return {"timestamp": time, "src": src, "dst": dst} | kinds | more


class Model:
    def __init__(self):
        self.clock, self.counts = START, Counter()
        self.times = {}  # of each node's events
        self.edges, self.erased_at, self.removed_at = set(), {}, {}

    def add(self, time, src, dst):
        """Returns whether it was learned."""
        undone = self.erased_at.get(src), self.erased_at.get(dst), self.removed_at.get((src, dst))
        if any(each is not None and time < each for each in undone):
            self.counts["filtered"] += 1
            return False
        for node in src, dst:
            self.times.setdefault(node, []).append(time)
        self.edges.add((src, dst))
        self.counts["events"] += 1
        return True

    def erase(self, node, time):
        self.times.pop(node, None)
        self.edges = {edge for edge in self.edges if node not in edge}
        self.erased_at[node] = max(time, self.erased_at.get(node, time))


class State(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.model, self.sent, self.now = Path(self.folder.name), Model(), [], START
        self.streamer = self.opened()
        self.learn([(user, item) for user, item in zip(USERS, ITEMS, strict=True)] * 5)
        assert self.streamer.status()["spilled_nodes"]

    def opened(self):
        config = {"memory.max_nodes": 16, "model.dim": 8, "rehearsal.enabled": False}
        return engine(self.path / "state", **config)

    def teardown(self):
        self.streamer.close()
        self.folder.cleanup()

    def send(self, rows):
        self.streamer.learn(rows)
        self.sent += rows
        return [
            each for each in rows if self.model.add(each["timestamp"], each["src"], each["dst"])
        ]

    def tick(self):
        self.now += 2
        return self.now

    @rule(edges=some_pairs)
    def learn(self, edges):
        for each in self.send([row(self.tick(), *edge) for edge in edges]):
            self.model.clock = each["timestamp"]

    @rule(edges=some_pairs, age=st.integers(YEAR, 2 * YEAR))
    def learn_late(self, edges, age):
        learned = self.send([row(START - age, *edge) for edge in edges])
        self.model.counts["late_events"] += len(learned)

    @rule(items=st.lists(st.sampled_from(ITEMS), min_size=1, max_size=4))
    def learn_an_order_dated_years_ahead(self, items):
        learned = self.send([row(self.now + 10 * YEAR, "misdated", item) for item in items])
        self.model.counts["ahead_events"] += len(learned)

    @rule(edge=pairs)
    def send_the_future(self, edge):
        with pytest.raises(InputError, match="max_ahead"):
            self.streamer.learn([row(YEAR_2100, *edge)])

    @rule(data=st.data())
    def remove(self, data):
        edges = sorted(edge for edge in self.model.edges if edge[0] in USERS)
        edge = data.draw(st.sampled_from(edges) | pairs if edges else pairs)
        self.streamer.learn([row(self.tick(), *edge, op="remove")])
        self.model.edges.discard(edge)
        self.model.removed_at[edge] = self.now

    @rule(user=st.sampled_from(USERS))
    def erase_by_record(self, user):
        self.streamer.learn([row(self.tick(), user, None, op="erase")])
        self.model.erase(user, self.now)

    @rule(item=st.sampled_from(ITEMS))
    def erase_by_call(self, item):
        times = self.model.times.get(item, [])
        assert self.streamer.erase("item", item) == bool(times)
        self.model.erase(item, max([self.model.clock, *times]) + 1e-6)

    @rule(count=st.integers(1, 60))
    def read_an_export_of_the_latest_rows(self, count):
        path, rows = self.path / "export.jsonl", self.sent[-count:][::-1]
        path.write_text("".join(json.dumps(each) + "\n" for each in rows))
        with FileSource(path, self.streamer.times, self.streamer.ledger.positions) as source:
            for delivery in source:
                self.streamer.apply(delivery)
            self.model.counts["duplicates"] += source.unread

    @rule()
    def reopen(self):
        before = bits_of(self.streamer.embeddings())
        self.streamer.close()
        self.streamer = self.opened()
        assert bits_of(self.streamer.embeddings()) == before

    @rule()
    def export(self):
        snapshot = export(self.streamer, self.path / "out")
        table = pq.read_table(snapshot / "embeddings.parquet")
        assert bits_of(table) == bits_of(self.streamer.embeddings())

    @rule(user=st.sampled_from(USERS), earlier=st.sampled_from([0, 60]))
    def ask(self, user, earlier):
        model, time = self.model, self.model.clock + 1 - earlier
        assert (self.streamer.embedding(user, "user") is None) == (user not in model.times)
        assert np.isfinite(self.streamer.score([row(time, user, item) for item in ITEMS])).all()
        if user in model.times:
            answer = self.streamer.recommend(user, k=100, only_new=True, timestamp=time)
            unmet = {
                item for item in ITEMS if item in model.times and (user, item) not in model.edges
            }
            assert {each["id"] for each in answer["targets"]} == unmet

    @invariant()
    def holds_what_the_model_holds(self):
        model, status = self.model, self.streamer.status()
        names = "events", "filtered", "duplicates", "late_events", "ahead_events"
        assert {name: status[name] for name in names} == {
            name: model.counts[name] for name in names
        }
        assert status["clock"] == model.clock
        rows = self.streamer.embeddings().select(["id", "events", "last_seen"]).to_pylist()
        assert {each["id"]: (each["events"], each["last_seen"]) for each in rows} == {
            node: (len(times), max(times)) for node, times in model.times.items()
        }


TestState = State.TestCase
TestState.settings = settings(max_examples=8, stateful_step_count=30)
