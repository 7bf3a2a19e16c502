import pyarrow.parquet as pq
import pytest

from streamer.config import resolve
from streamer.engine import housekeeping
from streamer.engine.warm_up import warm_up
from streamer.errors import SettingsError
from streamer.snapshots.export import export
from tests.engine.test_spilling import edge, strangers
from tests.helpers import engine

LIMITS = pytest.mark.parametrize("limit", ["auto", 64])


def ids(streamer, node_type):
    return set(streamer.embeddings(node_type)["id"].to_pylist())


@LIMITS
def test_idle_nodes_of_the_type_are_forgotten_and_no_others(tmp_path, limit):
    events = strangers(0, 2000)
    for time in range(0, 2000, 400):
        events[time] = edge(time, "regular", f"i{time}")
    with engine(tmp_path / "state", **{"ttl.user": "500s", "memory.max_nodes": limit}) as streamer:
        streamer.learn(events[:400])
        export(streamer, tmp_path / "out")
        streamer.learn(events[400:])
        streamer.rehearse()
        users = ids(streamer, "user")
        assert {"regular"} | {f"u{time}" for time in range(1500, 2000)} - {"u1600"} <= users
        assert not {f"u{time}" for time in range(1440)} & users
        assert streamer.embedding("regular", "user")["events"] == 5
        assert streamer.status()["types"] == {"user": len(users), "item": 2000}
        assert streamer.embedding("u7", "user") is None
        assert {each["id"] for each in streamer.similar("regular", "user", k=1000)} < users
        changes = pq.read_table(export(streamer, tmp_path / "out") / "changes.parquet")
        deleted = changes.filter(changes["deleted"])["id"].to_pylist()
        assert set(deleted) == {f"u{time}" for time in range(1, 400)}
        streamer.learn([edge(2000, "u7", "i7")])
        assert streamer.embedding("u7", "user")["events"] == 1
        assert streamer.embedding("i7", "item")["events"] == 2


@LIMITS
def test_a_time_to_live_can_be_set_and_lifted_later(tmp_path, limit, monkeypatch):
    monkeypatch.setattr(housekeeping, "MOST_AT_ONCE", 200)
    with engine(tmp_path, memory={"max_nodes": limit}) as streamer:
        streamer.learn(strangers(0, 1000))
    with engine(tmp_path, ttl={"user": "100s"}) as streamer:
        streamer.learn(strangers(1000, 300))
        assert 100 <= len(ids(streamer, "user")) < 200
    with engine(tmp_path, **{"ttl.user": "never"}) as streamer:
        streamer.learn(strangers(1300, 300))
        assert len(ids(streamer, "user")) >= 400


@pytest.mark.parametrize("is_at_the_end", [False, True])
def test_a_burst_of_misdated_events_does_not_empty_the_state(is_at_the_end):
    with engine(ttl={"user": "1d"}) as streamer:
        streamer.learn(strangers(0, 6000) + strangers(10**9, 50))
        streamer.learn([] if is_at_the_end else strangers(6000, 500))
        streamer._learner.close_batch()
        assert "u0" in ids(streamer, "user")


@pytest.mark.parametrize(("life", "one_in", "ahead"), [("1d", 3, 10**8), ("300s", 250, 900)])
def test_misdated_events_among_the_others_expire_nothing_early(life, one_in, ahead):
    events = strangers(0, 6000)
    for event in events[3000:]:
        event["timestamp"] += ahead * (event["timestamp"] // 4 % one_in == 0)
    with engine(ttl={"user": life}) as streamer:
        for start in range(0, 6000, 200):
            streamer.learn(events[start : start + 200])
            alive = range(0 if life == "1d" else max(start - 99, 0), start + 200)
            assert {f"u{time}" for time in alive} <= ids(streamer, "user")


def test_a_life_shorter_than_a_batch_does_not_lag():
    with engine(ttl={"user": "20s"}) as streamer:
        streamer.learn(strangers(0, 20_000))
        assert len(ids(streamer, "user")) < 20 + 64 + 20_000 / 150


def test_spilled_nodes_with_only_an_early_record_expire_too():
    with engine(ttl={"user": "100s"}, memory={"max_nodes": 64}) as streamer:
        streamer.learn([{"type": "user", "id": rank, "label": "a"} for rank in range(2100)])
        assert streamer.status()["spilled_nodes"] > 1900
        streamer.learn(strangers(10**6, 400))
        assert not ids(streamer, "user") & set(map(str, range(2100)))


def test_a_real_pause_counts_once_the_stream_has_gone_on():
    with engine(ttl={"user": "1d"}) as streamer:
        streamer.learn(strangers(0, 3000) + strangers(10**6, 300))
        assert ids(streamer, "user") == {f"u{10**6 + rank}" for rank in range(300)}


def test_a_node_with_only_a_record_lives_from_the_first_clock_after_it():
    with engine(ttl={"user": "500s"}) as streamer:
        streamer.learn([{"type": "user", "id": "ann", "label": "a"}])
        streamer.learn(strangers(10**6, 400))
        streamer.learn([{"type": "user", "id": "bob", "label": "a"}])
        assert {"ann", "bob"} <= ids(streamer, "user")
        streamer.learn(strangers(10**6 + 400, 300))
        assert {"ann", "bob"} & ids(streamer, "user") == {"bob"}


def test_a_misspelt_type_is_pointed_out(caplog):
    with engine(ttl={"usr": "1d"}) as streamer:
        streamer.learn(strangers(0, 200))
    assert caplog.text.count("no effect yet for ['usr']") == 1


@pytest.mark.parametrize("life", ["0s", "0.0d", "30", "-1d", "1y"])
def test_a_life_that_is_zero_or_no_duration_is_refused(life):
    with pytest.raises(SettingsError, match="ttl"):
        engine(ttl={"user": life})


def test_warming_up_says_nothing_of_the_users_ttl(caplog):
    warm_up(resolve({"ttl.user": "1d"}))
    assert "ttl" not in caplog.text
