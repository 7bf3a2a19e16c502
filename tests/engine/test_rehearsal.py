import numpy as np
import pyarrow.compute as pc
import pytest

from streamer.engine.rehearsal import (
    EVENTS_PER_BUSY_WALK,
    LEAST_STEPS,
    MOST_GROUPS,
    MOST_WALKS,
    RehearsalCredit,
)
from streamer.examples import WALKS_PER_GROUP
from tests.helpers import bits_of, engine, shop, vectors_of


def share_nearest_to_their_own_kind(nodes):
    """Of each node's ten nearest. A node's kind is the start of its id."""
    kinds = np.array([name.split("-")[0] for name in nodes["id"].to_pylist()])
    vectors = vectors_of(nodes)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    return (kinds[np.argsort(-similarity)[:, :10]] == kinds[:, None]).mean()


def test_rehearsal_gathers_items_by_category_from_what_users_did_alone():
    events = shop(8000, users=1000, items=400)
    events = events.filter(pc.field("relation") != "in_category")
    shares = {}
    for enabled in False, True:
        with engine(rehearsal={"enabled": enabled}) as streamer:
            streamer.learn(events)
            streamer.rehearse()
            shares[enabled] = share_nearest_to_their_own_kind(streamer.embeddings("item"))
    assert shares[True] > max(0.5, shares[False])


def test_a_graph_whose_events_all_share_one_time_is_learned():
    draws = np.random.default_rng(0)
    events = [
        {"timestamp": 0, "src": f"{club}-{one}", "dst": f"{club}-{other}"}
        for club in "abcd"
        for one, other in draws.integers(20, size=(60, 2))
    ]
    with engine() as streamer:
        streamer.learn(events)
        assert share_nearest_to_their_own_kind(streamer.embeddings()) < 0.5
        streamer.rehearse()
        assert share_nearest_to_their_own_kind(streamer.embeddings()) > 0.95


def test_rehearsal_counts_down_and_is_not_repeated_until_more_is_earned():
    events = shop(60)
    with engine() as streamer:
        streamer.learn(events[:50])
        assert list(streamer.rehearsing()) == list(range(LEAST_STEPS, 0, -1))
        rehearsed = bits_of(streamer.embeddings())
        streamer.rehearse()
        assert bits_of(streamer.embeddings()) == rehearsed
        streamer.learn(events[50:])
        assert 0 < len(list(streamer.rehearsing())) < LEAST_STEPS


def test_switched_off_it_still_trains_on_the_events_that_wait():
    with engine(rehearsal={"enabled": False}) as streamer:
        streamer.learn(shop(10))
        assert list(streamer.rehearsing()) == []
        assert streamer.status()["steps"] == 1


def test_credit_has_a_ceiling_however_long_the_stream():
    credit, nodes = RehearsalCredit(), 10**8
    credit.earn(10**12, nodes)
    while groups := credit.due_when_idle(nodes):
        credit.spend(groups)
    assert MOST_WALKS <= credit.walks < MOST_WALKS + MOST_GROUPS * WALKS_PER_GROUP


@pytest.mark.parametrize("nodes", [10, 10**6])
def test_under_load_a_fixed_share_is_spent(nodes):
    credit = RehearsalCredit()
    for _ in range(5000):
        credit.earn(100, nodes)
        credit.spend(credit.due_under_load(nodes))
    assert credit.walks == pytest.approx(5000 * 100 / EVENTS_PER_BUSY_WALK, rel=0.02)
