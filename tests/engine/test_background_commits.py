import shutil
import threading

import pytest

from streamer import StateError
from streamer.store.store import Store
from tests.helpers import bits_of, engine, shop, status_of


def test_a_background_commit_holds_its_own_moment_whatever_is_learned_meanwhile(
    tmp_path, monkeypatch
):
    events, has_learned_more, is_durable = shop(3000), threading.Event(), threading.Event()
    commit = Store.commit
    monkeypatch.setattr(Store, "commit", lambda *given: has_learned_more.wait() and commit(*given))
    with engine(tmp_path / "live") as live:
        live.commits.on_commit = lambda positions: is_durable.set()
        live.learn(events[:1000])
        live.commit_in_background()
        live.learn(events[1000:])
        expected = bits_of(live.embeddings())
        has_learned_more.set()
        assert is_durable.wait(120)
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    with engine(tmp_path / "crashed") as restarted, engine(tmp_path / "live") as closed:
        assert restarted.status()["events"] == 1000
        restarted.learn(events[1000:])
        assert bits_of(restarted.embeddings()) == bits_of(closed.embeddings()) == expected


def test_nothing_is_committed_after_a_background_commit_has_failed(tmp_path):
    events, live = shop(300), engine(tmp_path)
    live.learn(events[:100])
    live.commit()
    live.learn(events[100:200])
    (tmp_path / "commit.sst").mkdir()
    live.commit_in_background()
    with pytest.raises(StateError):
        live.commit()
    (tmp_path / "commit.sst").rmdir()
    live.learn(events[200:])
    with pytest.raises(StateError):
        live.close()
    assert status_of(tmp_path)["events"] == 100
