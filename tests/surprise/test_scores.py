import json
import signal
import subprocess
import sys
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from kafka import KafkaConsumer, TopicPartition

from streamer.surprise.outlets import FileOutlet
from tests.helpers import THREE_EVENTS, bits_of, command, exported, status_of

COUNT, USERS, ITEMS_PER_USER = 6000, 40, 5
STRAY, NEWCOMER, BURST = 5500, 5600, range(5700, 5720)
# The real command, killed when its third commit is about to be adopted.
DOOMED_RUN = """
import functools, itertools, os, signal, sys
from streamer.cli import main
from streamer.sources.files import FileSource
from streamer.store import Store

FileSource.__init__ = functools.partialmethod(FileSource.__init__, chunk_rows=1000)
ingest, commits = Store._ingest_staged, itertools.count(1)
Store._ingest_staged = lambda store: (
    os.kill(os.getpid(), signal.SIGKILL) if next(commits) == 3 else ingest(store)
)
main(sys.argv[1:])
"""


def habits():
    """Each user keeps to a few items, but for one stray, one newcomer and one burst."""
    random = np.random.default_rng(0)
    users = random.integers(USERS, size=COUNT)
    items = users * ITEMS_PER_USER + random.integers(ITEMS_PER_USER, size=COUNT)
    gaps = random.integers(1, 200, size=COUNT)
    items[STRAY] = (items[STRAY] + 100) % (USERS * ITEMS_PER_USER)
    users[NEWCOMER] = USERS
    users[BURST], items[BURST], gaps[BURST] = 0, 100 + np.arange(len(BURST)), 1
    rows = zip(gaps.cumsum().tolist(), users, items, strict=True)
    return [
        {"timestamp": time, "src": f"u{user}", "dst": f"i{item}", "event_id": f"e{row}"}
        for row, (time, user, item) in enumerate(rows)
    ]


EVENTS = habits()


def arguments(folder, source):
    return [
        "run",
        source,
        "--state",
        folder / "state",
        "--export",
        folder / "out",
        "--no-rehearsal",
    ]


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def assert_alike(scores, expected):
    """The last bits of a score vary with how many were computed at once."""
    assert [each["event_id"] for each in scores] == [each["event_id"] for each in expected]
    for name, margin in ("log_intensity", 1e-3), ("surprise", 0.5), ("burst", 1e-3):
        ours, theirs = (
            np.array([each[name] for each in rows], float) for rows in (scores, expected)
        )
        np.testing.assert_allclose(ours, theirs, atol=margin)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("surprise") / "events.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    return path


@pytest.fixture(scope="module")
def scores(source):
    command(*arguments(source.parent, source), "--surprise", source.parent / "scores.jsonl")
    return read(source.parent / "scores.jsonl")


def test_each_event_has_a_score_with_its_id_and_position(source, scores):
    assert [{name: each[name] for name in EVENTS[0]} for each in scores] == EVENTS
    assert scores[41]["position"] == f"{source} line 42"


def test_a_stray_target_is_surprising_and_no_burst(scores):
    assert scores[STRAY]["surprise"] > 99
    assert not scores[STRAY]["burst"] > 90


def test_a_burst_stands_out_from_its_first_few_events_on(scores):
    for name in "burst", "volume_burst":
        assert min(scores[row][name] for row in BURST[-10:]) > 99


def test_large_weights_do_not_make_every_event_a_burst(tmp_path):
    source, file = tmp_path / "events.jsonl", tmp_path / "scores.jsonl"
    source.write_text("".join(json.dumps(each | {"weight": 1e6}) + "\n" for each in EVENTS[:2000]))
    command(*arguments(tmp_path, source), "--surprise", file)
    assert np.mean([each["volume_burst"] > 99 for each in read(file)[-1000:]]) < 0.05


def test_what_is_new_is_flagged_and_does_not_read_as_odd(scores):
    flags = "new_source", "new_target", "warm_up", "surprise"
    assert [scores[0][name] for name in flags] == [True, True, True, None]
    assert [scores[NEWCOMER][name] for name in flags] == [True, False, True, None]
    assert [scores[STRAY][name] for name in flags[:3]] == [False] * 3


@pytest.mark.usefixtures("scores")
def test_scoring_does_not_change_what_is_learned(source, tmp_path):
    command(*arguments(tmp_path, source))
    assert bits_of(exported(tmp_path / "out")) == bits_of(exported(source.parent / "out"))


def test_a_kill_loses_no_score_and_repeats_only_those_since_the_last_commit(
    source, scores, tmp_path
):
    file = tmp_path / "scores.jsonl"
    run = [*arguments(tmp_path, source), "--surprise", file, "--set=commit.every=0ms"]
    assert subprocess.run([sys.executable, "-c", DOOMED_RUN, *run]).returncode == -signal.SIGKILL
    committed, written = status_of(tmp_path / "state")["events"], len(read(file))
    assert 0 < committed < written < COUNT
    with file.open("a") as torn:
        torn.write('{"position":"half a li')
    command(*run)
    assert_alike(read(file), scores[:written] + scores[committed:])


def test_scores_of_a_topic_reach_a_topic(broker, scores, tmp_path):
    events, out = broker.create_topic(), broker.create_topic()
    broker.produce(events, EVENTS[:1500])
    run = *arguments(tmp_path, broker.url(events)), "--until-caught-up"
    command(*run, "--surprise", broker.url(out), "--set=snapshot.period=day")
    options = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 60_000}
    with closing(KafkaConsumer(bootstrap_servers=broker.address, **options)) as consumer:
        consumer.assign([TopicPartition(out, 0)])
        received = [json.loads(message.value) for message in islice(consumer, 1500)]
    assert_alike(received, scores[:1500])
    assert received[7]["position"] == f"topic {events} partition 0 offset 7"
    assert (tmp_path / "out" / "periods" / "until=1970-01-02").is_dir()


def test_repeats_and_removals_get_no_score(tmp_path):
    lines = (
        "timestamp,src,dst,op,event_id",
        "1,a,b,add,x",
        "2,a,b,add,x",
        "3,a,b,remove,y",
        "4,a,c,,z",
    )
    file = tmp_path / "scores.jsonl"
    command(*arguments(tmp_path, "-"), "--surprise", file, input="\n".join(lines))
    assert [(each["event_id"], each["dst"]) for each in read(file)] == [("x", "b"), ("z", "c")]


@pytest.mark.parametrize("name", ["three.csv", "notes.txt", "state/scores.jsonl", "."])
def test_scores_never_go_into_a_file_of_another_kind(tmp_path, name):
    files = {tmp_path / "three.csv": THREE_EVENTS, tmp_path / "notes.txt": "with no line end"}
    for path, text in files.items():
        path.write_text(text)
    run = arguments(tmp_path, tmp_path / "three.csv")
    assert "surprise" in command(*run, "--surprise", tmp_path / name, succeeds=False).output
    assert {path: path.read_text() for path in files} == files


def test_a_file_that_is_moved_away_is_followed_by_a_new_one(tmp_path):
    file = tmp_path / "scores.jsonl"
    with closing(FileOutlet(file)) as outlet:
        outlet.send([b'{"position":1}'], ["a"])
        rotated = file.rename(tmp_path / "old")
        outlet.send([b'{"position":2}'], ["a"])
    assert (read(rotated), read(file)) == ([{"position": 1}], [{"position": 2}])
