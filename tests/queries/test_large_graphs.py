"""The shortlist and the indexes, made to serve a graph that is small enough to check."""

import numpy as np
import pytest

from benchmarks import recommend
from streamer import StateError
from streamer.queries import leaders, nearest, recommending, upkeep
from tests.helpers import engine, shop
from tests.queries.helpers import buyers, exhaustive, ids
from tests.service.daemon import eventually


@pytest.fixture
def as_if_large(monkeypatch):
    def shrink():
        monkeypatch.setattr(nearest, "MOST_EXACT", 0)
        monkeypatch.setattr(nearest, "SPARE_PROPOSALS", 30)
        monkeypatch.setattr(nearest, "LONGEST", 5)
        monkeypatch.setattr(leaders, "MOST_RANKED_LIVE", 0)
        monkeypatch.setattr(recommending, "MOST_SCORED_WHOLE", 0)
        monkeypatch.setattr(recommending, "FROM_EACH", 20)
        monkeypatch.setattr(recommending, "FROM_PATHS", 40)
        monkeypatch.setattr(recommending, "COHORT_REACH", 2)
        monkeypatch.setattr(upkeep, "LEAST_PAUSE_SECONDS", 0.02)
        monkeypatch.setattr(upkeep, "PAUSE_PER_CPU_SECOND", 0)

    return shrink


def item_index(streamer):
    indexes = streamer.queries.nearest.indexes
    return indexes._read(lambda view: indexes.get(view, view.node_type("item")))


def test_the_index_finds_what_exact_search_does_and_follows_the_stream(as_if_large):
    events = shop(12_000, users=300, items=1000)
    with engine(model={"dim": 33}) as streamer:
        streamer.learn(events)
        items = streamer.embeddings("item")["id"].to_pylist()
        exact = [streamer.similar(item, "item") for item in items[:20]]
        as_if_large()
        eventually(lambda: item_index(streamer))
        found = [streamer.similar(item, "item") for item in items[:20]]
        hits = [node in own for own, nodes in zip(exact, found, strict=True) for node in nodes]
        assert np.mean(hits) >= 0.95

        streamer.learn([events[-1:].to_pylist()[0] | {"dst_type": "item", "dst": "new"}])
        assert "new" in ids(streamer.similar(items[0], "item", k=1000))
        eventually(lambda: len(item_index(streamer).numbers) == len(items) + 1)


def test_an_index_is_not_used_once_much_more_is_learned(as_if_large, events):
    with engine() as streamer:
        streamer.learn(events[:2000])
        as_if_large()
        eventually(lambda: item_index(streamer))
        streamer.queries.stop()
        streamer.learn(events[2000:])
        assert item_index(streamer) is None


def test_an_index_that_meets_a_damaged_row_is_logged_and_done_without(as_if_large, events, caplog):
    def damaged(*_):
        raise StateError("a row is damaged")

    with engine() as streamer:
        streamer.learn(events[:2000])
        item = streamer.embeddings("item")["id"][0].as_py()
        exact = streamer.similar(item, "item")
        streamer.queries.nearest.indexes._build = damaged
        as_if_large()
        streamer.similar(item, "item")
        eventually(lambda: "a row is damaged" in caplog.text)
        assert streamer.similar(item, "item") == exact


def test_upkeep_ends_quietly_when_its_engine_can_no_longer_be_used(as_if_large, events, caplog):
    with engine() as streamer:
        streamer.learn(events[:2000])
        as_if_large()
        eventually(lambda: item_index(streamer))
        streamer._gate.refuse("learning was interrupted")
        eventually(lambda: not streamer.queries.nearest.indexes._thread.is_alive())
    assert "cannot be built" not in caplog.text


@pytest.mark.parametrize("only_new", [False, True])
def test_a_shortlist_holds_the_best_targets(as_if_large, events, only_new):
    with engine() as streamer:
        streamer.learn(events)
        users = buyers(events, 10)
        whole = [streamer.recommend(user, "buy", only_new=only_new)["targets"] for user in users]
        as_if_large()
        hits = []
        for user, best in zip(users, whole, strict=True):
            found = streamer.recommend(user, "buy", only_new=only_new)["targets"]
            scores = exhaustive(streamer, user)
            assert [each["score"] for each in found] == pytest.approx(
                [scores[item] for item in ids(found)], abs=1e-4
            )
            hits += [item in ids(found) for item in ids(best)]
    assert np.mean(hits) >= 0.9


def test_recommend_holds_the_exhaustive_top_ten_on_movielens(data_folder):
    figures = recommend.measure(data_folder, "movielens-small", stops=20, seed=0)
    assert min(figures.recalls) >= 0.95
