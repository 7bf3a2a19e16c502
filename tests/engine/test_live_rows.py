"""After any changes of a database, the graph has one event for each row that is left."""

import random
from itertools import groupby

import pandas as pd
import pytest

from streamer.evaluation.replay import replay_of
from streamer.examples import PAIR, TOTAL
from streamer.sources.files import FileSource
from streamer.sources.tables import read_candidates
from tests.helpers import engine
from tests.sources.reading import json_lines

RULE = {"src": "user", "dst": "item", "weight": {"field": "count"}}
MAPPING = {"timestamp": "at", "edges": [RULE]}
FIRST = {"id": 1, "user": "ann", "item": "tea", "at": 10, "count": 1}
SECOND = FIRST | {"id": 2, "at": 20}
MUG = FIRST | {"item": "mug"}


def change(op, second, *rows, **source):
    before, after = rows[0] if op in "ud" else None, None if op == "d" else rows[-1]
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": second * 1000} | source}


def flat(row, is_deleted=False, **fields):
    return row | {"__deleted": str(is_deleted).lower()} | fields


def left(streamer, item="tea"):
    """The times in the history of `item`, and the weight of its pair with ann."""
    graph, now = streamer._learner.graph, 10_000
    asked = [{"timestamp": now, "src": "ann", "dst": item}]
    events = read_candidates(asked, streamer.times, 0)
    graph.settle_scales()
    examples = graph.read(events)
    is_item = examples.history[0] == examples.candidates[0, 0]
    ages = examples.history_age[0, is_item] / graph.stream["rates"][0] / 10**6
    times = sorted(now - round(age) for age in ages.tolist() if age)
    return times, round(float(examples.candidate_features[0, 0, PAIR + TOTAL]), 3)


def learn_file(streamer, path, text):
    path.write_text(text)
    with FileSource(path, streamer.times, {}, streamer.rulebook) as source:
        for delivery in source:
            streamer.apply(delivery)


@pytest.fixture(params=["calls", "file", "files"])
def learn(request, tmp_path):
    """Gives an engine that has learned the changes; in calls, with a restart after each."""
    opened = []

    def learn(changes, **mapping):
        def reopened():
            while opened:
                opened.pop().close()
            opened.append(engine(tmp_path / "state", mapping=MAPPING | mapping))
            return opened[0]

        streamer = reopened()
        parts = [list(part) for _, part in groupby(changes, lambda each: each.get("source", each))]
        for part in [changes] if request.param == "file" else parts:
            if request.param == "calls":
                streamer.learn(part)
                streamer = reopened()
            else:
                learn_file(streamer, tmp_path / "changes", json_lines(part))
        return streamer

    yield learn
    opened.pop().close()


@pytest.mark.parametrize("mapping", [{}, {"event_id": "id"}], ids=["no key", "key"])
def test_a_delete_takes_only_its_own_rows_event(learn, mapping):
    changes = [change("c", 10, FIRST), change("c", 20, SECOND), change("d", 30, FIRST)]
    assert left(learn(changes, **mapping)) == ([20], 1)


@pytest.mark.parametrize("start", [0, 1], ids=["from its insert", "from its delete"])
def test_a_row_that_is_inserted_again_with_its_old_time_is_there(learn, start):
    changes = [change("c", 10, FIRST), change("d", 30, FIRST), change("c", 30, FIRST)]
    times, weight = left(learn([change("c", 5, MUG), *changes[start:]]))
    assert (len(times), weight) == (1, 1)


@pytest.mark.parametrize(
    "mapping", [{}, {"event_id": "id"}, {"timestamp": "__source.ts_ms"}], ids=str
)
def test_a_snapshot_that_is_read_again_adds_nothing_that_a_delete_would_leave(learn, mapping):
    twin = FIRST | {"id": 3}
    moved = [change("c", 10, MUG), change("u", 30, MUG, FIRST)]
    snapshots = [change("r", second, row) for second in (40, 50) for row in (FIRST, twin)]
    streamer = learn([*moved, *snapshots], **mapping)
    assert (left(streamer)[1], streamer.ledger.duplicates >= 2) == (2, True)
    streamer.learn([change("d", 60, FIRST)])
    assert left(streamer)[1] == 1
    streamer.learn([change("d", 70, twin)])
    assert left(streamer) == left(streamer, "mug") == ([], 0)


def test_a_change_that_is_sent_twice_counts_once(learn):
    changes = [change("c", 10, FIRST, lsn=1), change("c", 20, SECOND, lsn=2)]
    delete = change("d", 30, FIRST, lsn=3)
    assert left(learn([*changes, delete, changes[1], delete])) == ([20], 1)


def test_a_new_weight_replaces_the_old_one(learn):
    changes = [change("c", 10, FIRST), change("u", 30, FIRST, FIRST | {"count": 4})]
    assert left(learn(changes)) == ([30], 1.53)  # twice the typical weight, made relative


def test_a_row_whose_time_is_updated_is_still_found(learn):
    later = FIRST | {"at": 30}
    changes = [change("c", 10, FIRST), change("u", 30, FIRST, later), change("r", 40, later)]
    assert left(learn([*changes, change("d", 50, later)])) == ([], 0)


@pytest.mark.parametrize("mapping", [{}, {"event_id": "id"}], ids=["no key", "key"])
def test_flattened_rows_need_no_rule(learn, mapping):
    rows = [flat(FIRST), flat(SECOND), flat(FIRST | {"note": "updated"}), flat(FIRST, True)]
    rows[1] = {"schema": {}, "payload": rows[1]}
    assert left(learn(rows, **mapping)) == ([20], 1)


def test_a_flattened_row_can_be_inserted_again(learn):
    changes = [("c", 10_000), ("d", 30_000), ("c", 30_000)]
    rows = [flat(FIRST, op == "d", __op=op, __source_ts_ms=ms) for op, ms in changes]
    times, weight = left(learn([MUG | {"id": 2, "at": 5}, *rows], event_id="id"))
    assert (len(times), weight) == (1, 1)


def test_flattened_rows_that_cannot_be_told_apart_are_all_learned_and_all_removed():
    rows = [flat(FIRST, at == 30, __ts_ms=at * 1000) for at in (10, 20, 30)]
    with engine(mapping=MAPPING | {"timestamp": "__ts_ms"}, time={"unit": "ms"}) as streamer:
        streamer.learn(rows[:2])
        assert left(streamer)[1] == 2
        streamer.learn(rows[2:])
        assert left(streamer) == ([], 0)


def test_a_row_may_give_one_edge_twice():
    row, rule = FIRST | {"item": ["tea", "tea"]}, {"src": "user", "dst": "item[]"}
    with engine(mapping=MAPPING | {"edges": [rule], "event_id": "id"}) as streamer:
        streamer.learn([change("r", 20, row), change("r", 30, row), change("c", 40, SECOND)])
        assert left(streamer) == ([10, 10, 20], 3)
        streamer.learn([change("d", 50, row)])
        assert left(streamer) == ([20], 1)


def test_flattened_rows_are_read_from_csv(tmp_path):
    rows = pd.DataFrame([flat(FIRST), flat(SECOND), flat(FIRST, True)])
    with engine(mapping=MAPPING) as streamer:
        learn_file(streamer, tmp_path / "rows.csv", rows.to_csv(index=False))
        assert left(streamer) == ([20], 1)


@pytest.mark.parametrize(("deleted", "times"), [(FIRST, [500]), (SECOND | {"at": 500}, [])])
def test_a_row_that_has_left_the_history_still_counts(deleted, times):
    others = [FIRST | {"item": f"i{at}", "at": at} for at in range(100, 120)]
    inserts = [change("c", row["at"], row) for row in (FIRST, *others, SECOND | {"at": 500})]
    with engine(mapping=MAPPING, graph={"history": 16}) as streamer:
        streamer.learn([*inserts, change("d", 600, deleted)])
        assert left(streamer) == (times, 1)


def test_a_row_is_new_again_once_a_rule_has_removed_its_edge():
    rules = [
        RULE | {"unless": {"is_off": True}},
        RULE | {"where": {"is_off": True}, "op": "remove"},
    ]
    with engine(mapping=MAPPING | {"edges": rules, "event_id": "id"}) as streamer:
        streamer.learn([flat(FIRST | {"at": at, "is_off": at == 20}) for at in (10, 20, 30)])
        assert left(streamer) == ([30], 1)


def test_an_evaluation_tests_only_the_events_that_a_run_adds(tmp_path):
    twins = [change("r", 40, FIRST | {"id": each}) for each in (1, 2)]
    (path := tmp_path / "changes").write_text(json_lines([change("c", 10, FIRST), *twins]))
    with replay_of(path, {"device": "cpu", "mapping": MAPPING}) as replay:
        replay.learn_until(len(replay.events))
        assert len(replay.events) == replay.engine.ledger.events == 2


def history_of(seed):
    """Random changes, and the rows that they leave."""
    rng, rows, changes = random.Random(seed), {}, [change("c", 5, FIRST | {"item": "pot"})]
    for second in range(100, 160):
        key, op = rng.randrange(6), rng.choice("ccuudr")
        row = FIRST | {"id": key, "item": rng.choice(["tea", "mug"]), "at": 10 + key // 2}
        if op == "r":
            changes += [change(op, second, each) for each in rows.values()]
        elif key not in rows:
            changes.append(change("c", second, rows.setdefault(key, row)))
        elif op == "d":
            changes.append(change(op, second, rows.pop(key)))
        else:
            changes.append(change("u", second, rows[key], row))
            rows[key] = row
    return changes, rows.values()


@pytest.mark.parametrize("mapping", [{}, {"event_id": "id"}], ids=["no key", "key"])
@pytest.mark.parametrize("is_file", [False, True], ids=["stream", "file"])
def test_any_changes_leave_an_event_for_each_row(tmp_path, mapping, is_file):
    for seed in range(10):
        changes, rows = history_of(seed)
        with engine(mapping=MAPPING | mapping) as streamer:
            if is_file:
                learn_file(streamer, tmp_path / "changes", json_lines(changes))
            else:
                streamer.learn(changes)
            for item in "tea", "mug":
                times, weight = left(streamer, item)
                assert len(times) == weight == sum(row["item"] == item for row in rows), seed
