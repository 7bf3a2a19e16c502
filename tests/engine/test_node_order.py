"""Node records reach the learner in order, and are booked, by every way into the engine."""

import json

import pytest

from streamer.engine.learner import Learner
from streamer.engine.opening import open_state
from tests.helpers import THREE_EVENTS, command, engine, status_of
from tests.sources.reading import json_lines, nodes_of

DAY = 86_400


def event(time):
    return {"timestamp": time, "src": f"u{time % 3}", "dst": f"i{time % 7}"}


def node(name):
    return {"id": name, "features": [1, 2], "label": "x"}


@pytest.fixture
def seen(monkeypatch):
    """For each node that the learner is given: the events before it, its id and its label."""
    calls = []

    def learn_nodes(learner, nodes):
        events, rows = int(learner.graph.stream["events"]), nodes_of(nodes.batch)
        calls.extend((events, name, label) for _, name, _, label in rows)
        return [(row, "it is unfit") for row, each in enumerate(rows) if each[1] == "unfit"]

    monkeypatch.setattr(Learner, "learn_nodes", learn_nodes, raising=False)
    return calls


@pytest.mark.parametrize("size", [1, 2, 7])
def test_order_and_counts_do_not_depend_on_chunks(seen, size):
    rows = [node("a"), event(1), event(2), node("b"), node("unfit"), event(3), node("c")]
    with engine() as streamer:
        for start in range(0, len(rows), size):
            streamer.learn(rows[start : start + size])
        status, [reject] = streamer.status(), streamer.rejects()
    assert seen == [(0, "a", "x"), (2, "b", "x"), (2, "unfit", "x"), (3, "c", "x")]
    counts = [status[name] for name in ("records", "learned", "node_records", "events", "rejected")]
    assert counts == [7, 6, 3, 3, 1]
    assert (reject.place, reject.reason) == (f"events row {4 % size}", "it is unfit")


def test_files_of_nodes_come_first_and_once(seen, tmp_path):
    state, events, first, second = (tmp_path / name for name in ("state", "e", "n1", "n2"))
    events.write_text(THREE_EVENTS)
    first.write_text("id,label\na,x\n")
    second.write_text(json_lines([node("b")]))
    options = "--state", state, "--no-rehearsal"
    assert "Learned 1 node record." in command("run", "--nodes", first, *options).output
    command("run", events, "--nodes", first, "--nodes", second, *options)
    assert seen == [(0, "a", "x"), (0, "b", "x")]
    status = status_of(state)
    assert (status["records"], status["node_records"]) == (5, 2)
    assert "give a SOURCE" in command("run", *options, succeeds=False).output
    with open_state(state, {}, create=False) as opened:
        del opened.header.status["node_records"]  # As in a state from before that count.
        assert opened.report()["node_records"] == 2


def test_periods_and_surprise_scores_lose_nothing_to_nodes_among_events(seen, tmp_path):
    times = range(1_700_000_000, 1_700_000_000 + 3 * DAY, DAY // 100)
    rows = [event(time) for time in times]
    for count in 300, 150, 10:
        rows.insert(count, node(f"n{count}"))
    outputs = "--export", tmp_path / "out", "--surprise", tmp_path / "scores"
    options = "--state", tmp_path / "state", "--no-rehearsal", "--set", "snapshot.period=day"
    command("run", "-", *outputs, *options, input=json_lines(rows))
    assert [count for count, *_ in seen] == [10, 150, 300]
    scores = map(json.loads, (tmp_path / "scores").read_text().splitlines())
    assert [score["timestamp"] for score in scores] == list(times)
    assert len(list((tmp_path / "out" / "periods").glob("*/manifest.json"))) == 3


def test_an_evaluation_learns_features_first_and_no_labels(seen, tmp_path):
    rows = [*map(event, range(1, 60)), node("u0"), {"id": "u1", "label": "x"}]
    (tmp_path / "mixed").write_text(json_lines(rows))
    figures = json.loads(command("evaluate", tmp_path / "mixed", "--json").stdout)
    assert seen == [(0, "u0", None)]
    assert figures["earlier_events"] + figures["events"] == 59
