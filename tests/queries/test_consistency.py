import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamer import StateError
from streamer.engine.trainer import Trainer
from streamer.models.device import CPU
from tests.helpers import bits_of, engine
from tests.service.daemon import DEADLINE_SECONDS, eventually


def ask_everything(streamer, event):
    """As a server does: without waiting for the steps that are queued."""
    pair = {name: value for name, value in event.items() if name != "timestamp"}
    node = {"type": event["dst_type"]}
    ask = streamer.queries.ask
    ask("similar", node | {"id": event["dst"]})
    ask("recommend", {"src": event["src"], "relation": event["relation"]})
    ask("score", {"candidates": [pair, pair | {"dst": "never seen"}]})
    ask("explain", pair)
    return ask("embedding", node | {"ids": [event["dst"]]})["embeddings"][0]


def test_queries_between_deliveries_change_no_bit(events):
    with engine() as asked, engine() as quiet:
        for start in range(0, 2000, 100):
            for streamer in asked, quiet:
                streamer.learn(events[start : start + 100])
            newest = ask_everything(asked, events.slice(start + 99, 1).to_pylist()[0])
            assert any(newest["vector"])
        assert asked.status() == quiet.status()
        assert bits_of(asked.embeddings()) == bits_of(quiet.embeddings())


def test_a_query_sees_all_of_a_delivery_or_none():
    def learn():
        for start in range(100, 5000, 100):
            streamer.learn(rows[start : start + 100])

    rows = [{"timestamp": n, "src": "hub", "dst": n} for n in range(5000)]
    with engine() as streamer, ThreadPoolExecutor(1) as threads:
        streamer.learn(rows[:100])
        learning, counts = threads.submit(learn), set()
        while not learning.done():
            counts.add(
                streamer.queries.ask("embedding", {"ids": ["hub"]})["embeddings"][0]["events"]
            )
        learning.result()
    assert len(counts) > 1
    assert {count % 100 for count in counts} == {0}


def test_a_query_does_not_wait_for_a_commit_or_an_export(learned, events):
    with ThreadPoolExecutor(1) as threads, learned.paused():
        asking = threads.submit(ask_everything, learned, events[-1:].to_pylist()[0])
        assert asking.result(DEADLINE_SECONDS)["events"]


def test_a_query_goes_before_the_steps_that_are_queued():
    trainer, order = Trainer(1, CPU), []
    has_begun, may_end = threading.Event(), threading.Event()
    trainer.submit(lambda: has_begun.set() or may_end.wait())
    trainer.submit(order.append, "step")
    has_begun.wait()
    with ThreadPoolExecutor(1) as threads:
        threads.submit(trainer.run_next, lambda: order.append("query"))
        eventually(lambda: trainer._urgent)
        may_end.set()
    trainer.drain()
    trainer.stop()
    assert order == ["query", "step"]


@pytest.mark.parametrize("model", [{"preset": "thine"}, {"encoder": "hetsann"}], ids=str)
def test_a_query_may_meet_relations_and_records_whose_steps_are_still_queued(model):
    def edges(times, relation):
        return [{"timestamp": n, "src": n % 7, "relation": relation, "dst": n % 5} for n in times]

    pairs = [{"src": src, "relation": "new", "dst": 1} for src in range(8)]
    may_go_on = threading.Event()
    with engine(model=model) as streamer, ThreadPoolExecutor(1) as threads:
        streamer.learn(edges(range(70), "old"))
        streamer.status()
        trainer = streamer._learner.trainer
        trainer.submit(may_go_on.wait)
        try:
            streamer.learn([*edges(range(70, 90), "new"), {"id": 7, "features": [1, 2]}])
            asking = threads.submit(streamer.queries.ask, "score", {"candidates": pairs})
            eventually(lambda: streamer._gate._holder)
        finally:
            may_go_on.set()
        assert np.isfinite(asking.result(DEADLINE_SECONDS)["scores"]).all()


def test_a_closed_streamer_refuses_queries():
    with engine() as streamer:
        streamer.learn([{"timestamp": 1, "src": "a", "dst": "b"}])
    with pytest.raises(StateError, match="closed"):
        streamer.queries.ask("embedding", {"ids": ["a"]})
