"""Erasure from end to end: an id leaves the answers at once, and then every file."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from streamer.engine import purger
from streamer.errors import InputError, StateError
from streamer.snapshots.export import export
from streamer.store import Store
from streamer.store.purging import Rewriter
from tests.helpers import THREE_EVENTS, command, engine, exported, status_of
from tests.service.daemon import DEADLINE_SECONDS, eventually
from tests.sources.reading import json_lines
from tests.traces import SECRET, files_with_secret, traces

USERS, ITEMS = 60, 5
RESIDENT, SPILLED = {}, {"memory.max_nodes": 16}


def purchase(time, user, item):
    return {"timestamp": time, "src_type": "user", "src": user, "dst_type": "item", "dst": item}


def erasure(time, user=SECRET):
    return {"timestamp": time, "src_type": "user", "src": user, "op": "erase"}


def crowd(start, count=200):
    return [purchase(start + n, f"u{n % USERS}", f"i{n % 7 % ITEMS}") for n in range(count)]


def with_secret(start):
    """It buys, is followed, has a label, and stands in rejects, in one of them cut short."""
    return [
        *(purchase(start + n, SECRET, f"i{n}") for n in range(ITEMS)),
        purchase(start + 5, "u0", SECRET) | {"relation": "follow", "dst_type": "user"},
        {"type": "user", "id": SECRET, "label": "gold"},
        purchase("never", SECRET, "i0"),
        purchase(start, SECRET * 100, "i0"),
        purchase("unrelated", "u1", "i0"),
    ]


def fill(streamer):
    for start in 0, 1000, 2000:
        streamer.learn(with_secret(start) + crowd(start + 10))
        streamer.commit()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    state = tmp_path_factory.mktemp("filled") / "state"
    with engine(state) as streamer:
        fill(streamer)
    return state


@pytest.fixture
def state(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "state")


@pytest.mark.parametrize("config", [RESIDENT, SPILLED], ids=["resident", "spilled"])
def test_an_erased_id_is_in_no_file_when_the_call_returns(tmp_path, config):
    with engine(tmp_path, **config) as streamer:
        fill(streamer)
        nodes, records, spilled = map(streamer.status().get, ("nodes", "records", "spilled_nodes"))
        assert files_with_secret(tmp_path)
        assert streamer.erase("user", SECRET) is True
        assert spilled - streamer.status()["spilled_nodes"] == (config is SPILLED)
        assert files_with_secret(tmp_path) == []
        streamer.learn(crowd(3000))
    assert traces(tmp_path) == []
    status = status_of(tmp_path)
    assert (status["nodes"], status["records"]) == (nodes - 1, records + 200)
    assert (status["erasures"], status["removals"], status["unpurged_since"]) == (1, 0, None)
    assert ["unrelated" in each["record"] for each in status["rejects"]] == [False, False, True] * 3


def answers(streamer):
    asked = {"src_type": "user", "dst_type": "user", "relation": "follow"}
    return json.dumps(
        [
            streamer.embeddings()["id"].to_pylist(),
            streamer.similar("u0", "user", k=1000),
            streamer.recommend("u0", k=1000, **asked),
            streamer.explain("u0", "u1", **asked),
            streamer.explain("u0", "i1", "link"),
            streamer.explain("u1", "i2", "link"),
        ],
        default=str,
    )


@pytest.mark.parametrize("config", [RESIDENT, SPILLED], ids=["resident", "spilled"])
def test_a_node_leaves_answers_and_exports_at_once_and_may_come_anew(tmp_path, config):
    out = tmp_path / "out"
    with engine(tmp_path / "state", **config) as streamer:
        fill(streamer)
        export(streamer, out)
        assert SECRET in answers(streamer)
        streamer.learn([erasure(3000)])
        assert SECRET not in answers(streamer)
        assert streamer.embedding(SECRET, "user") is None
        export(streamer, out)
        changes = pq.read_table(out / "latest" / "changes.parquet")
        assert changes.filter(changes["deleted"])["id"].to_pylist() == [SECRET]
        assert SECRET not in exported(out)["id"].to_pylist()
        streamer.learn([purchase(3001, SECRET, "i0")])
        assert streamer.embedding(SECRET, "user")["events"] == 1


def test_closing_purges_and_reaches_the_rejects_of_the_same_call(tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn(crowd(0))
        label = {"type": "user", "id": "u1", "label": "gold"}
        streamer.learn([*with_secret(200), erasure(210), label, *crowd(211)])
        assert SECRET[:12] not in str(streamer.rejects())
        streamer.commit()
        assert streamer.status()["unpurged_since"]
    assert traces(tmp_path) == []
    assert status_of(tmp_path)["unpurged_since"] is None


def test_an_erasure_that_finds_no_node_is_counted_and_placed(caplog):
    with engine() as streamer:
        streamer.learn([*crowd(0, 2), erasure(5, "u0"), erasure(6, "u1") | {"src_type": None}])
        status = streamer.status()
    assert (status["erasures"], status["missed_erasures"], status["events"]) == (2, 1, 2)
    assert (status["last_miss"], status["unpurged_since"]) == ("events row 3", None)
    assert "1 of the erasures found no node; the last is events row 3" in caplog.text


def test_a_bad_id_erases_nothing():
    with engine() as streamer:
        streamer.learn([purchase(1, 42, "i0")])
        with pytest.raises(InputError, match=r"ids row 1: .* nothing has been erased"):
            streamer.erase("user", [42, ""])
        assert streamer.erase("user", [42, "42", "bob"]) == [True, False, False]


def test_a_purge_begins_when_due_and_is_tried_again_after_a_failure(state, monkeypatch, caplog):
    def fail_once(store):
        monkeypatch.setattr(Store, "purge", purge)
        raise StateError("the disk is full")

    def is_purged():
        streamer.commit_if_due()
        return not streamer.purges.age_seconds()

    purge = Store.purge
    monkeypatch.setattr(Store, "purge", fail_once)
    monkeypatch.setattr(purger, "RETRY_SECONDS", 0)
    with engine(state, **{"erasure.purge_after": "10ms", "commit.every": "1h"}) as streamer:
        streamer.learn([erasure(3000)])
        eventually(is_purged)
        assert files_with_secret(state) == []
    assert "still in the state's files: the disk is full" in caplog.text


def test_a_purge_that_is_owed_is_left_by_readers_and_made_by_the_next_run(state, tmp_path):
    with engine(state) as streamer:
        streamer.learn([erasure(3000)])
        streamer.purges.holds_up_closing = False
    command("export", "--state", state, "--out", tmp_path / "out")
    assert "wait for a purge" in command("status", "--state", state).output
    assert files_with_secret(state)
    (tmp_path / "more.csv").write_text(THREE_EVENTS)
    command("run", tmp_path / "more.csv", "--state", state, "--no-rehearsal")
    assert traces(state) == []


def test_a_stop_abandons_a_purge_under_way_which_stays_owed(state, monkeypatch):
    def slow(rewriter):
        has_begun.set()
        assert rewriter._is_abandoned.wait(DEADLINE_SECONDS)
        rewrite(rewriter)

    rewrite, has_begun = Rewriter.rewrite, threading.Event()
    monkeypatch.setattr(Rewriter, "rewrite", slow)
    with ThreadPoolExecutor() as threads, engine(state) as streamer:
        streamer.purges.holds_up_closing = False
        erasing = threads.submit(streamer.erase, "user", SECRET)
        assert has_begun.wait(DEADLINE_SECONDS)
        streamer.learn(crowd(3000, 5))
    assert "closed before the end" in str(erasing.exception())
    assert status_of(state)["unpurged_since"]


@pytest.mark.parametrize("period", ["none", "hour"])
def test_a_run_erases_by_its_end_and_its_file_does_not_bring_the_node_back(tmp_path, period):
    file, state = tmp_path / "events.jsonl", tmp_path / "state"
    rows = [erasure(3500), erasure(3501, "bob"), *with_secret(3400), *crowd(3450, 300)]
    file.write_text(json_lines(rows))
    run = "run", file, "--state", state, "--no-rehearsal", "--export", tmp_path / "out"
    assert "erase user 'bob' at 3501" in command("check", file).output
    output = command(*run, f"--set=snapshot.period={period}").output
    assert "Applied 2 erasures; 1 found no node" in output
    assert traces(state) == []
    assert "events.jsonl line 2" in command("status", "--state", state).output
    assert "Learned 0 events" in command(*run).output
    assert traces(state) == []


def test_the_command_reports_each_id_and_scrubs_one_that_is_no_node(state):
    result = command("erase", "--state", state, "users", "u1", succeeds=False)
    assert "no node type 'users'; its types are 'user', 'item'" in result.output
    output = command("erase", "--state", state, "user", SECRET, "u2", "unrelated").output
    assert f"Erased user '{SECRET}'.\nErased user 'u2'.\nThere is no user 'unrelated'" in output
    assert traces(state) == []
    assert "unrelated" not in str(status_of(state)["rejects"])


def test_the_command_makes_no_state(tmp_path):
    result = command("erase", "--state", tmp_path / "typo", "user", "ann", succeeds=False)
    assert "there is no state here" in result.output
    assert not (tmp_path / "typo").exists()


# Each child is forked from one parent that has imported the engine, to save the time for that.
DOOMED_ERASURES = """
import json, os, signal, sys
import streamer.engine.streamer
from streamer.cli import main
from streamer.store import Store

def die_at(step, is_after):
    original = getattr(Store, step)
    def doomed(*arguments):
        if is_after:
            original(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)
    setattr(Store, step, doomed)

for state, step, is_after in json.loads(sys.argv[1]):
    if not (child := os.fork()):
        die_at(step, is_after)
        main(["erase", "--state", state, "user", sys.argv[2]])
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
KILLS = [("_seal_staged", True), ("_ingest_staged", True), ("purge", False), ("purge", True)]


def test_repeating_a_killed_erase_finishes_it_and_loses_nothing_else(filled, tmp_path):
    states = [shutil.copytree(filled, tmp_path / str(n)) for n in range(len(KILLS))]
    plan = json.dumps([[str(state), *kill] for state, kill in zip(states, KILLS, strict=True)])
    script = [sys.executable, "-c", DOOMED_ERASURES, plan, SECRET]
    codes = subprocess.run(script, capture_output=True, check=True).stdout.split()
    assert list(map(int, codes)) == [-signal.SIGKILL] * len(KILLS)
    assert [bool(files_with_secret(state)) for state in states] == [True, True, True, False]
    assert [bool(status_of(each)["unpurged_since"]) for each in states] == [False, True, True, True]
    before = status_of(filled)
    for state in states:
        command("erase", "--state", state, "user", SECRET)
        assert traces(state) == []
        after = status_of(state)
        assert (after["events"], after["nodes"]) == (before["events"], before["nodes"] - 1)


def test_whether_a_commit_is_due_is_not_asked_in_the_middle_of_an_erasure(tmp_path, monkeypatch):
    asked = threading.Event()
    with engine(tmp_path) as streamer:
        monkeypatch.setattr(streamer.purges, "is_due", lambda: bool(asked.set()))
        loop = threading.Thread(target=streamer.commit_if_due)
        with streamer.paused():
            loop.start()
            assert not asked.wait(0.2)
        loop.join()
        assert asked.is_set()
