import numpy as np
import pyarrow as pa

from tests.helpers import bits_of


def with_removals(count=1500):
    draws = np.random.default_rng(0)
    columns = {name: draws.integers(12, size=count) for name in ("src", "dst")}
    return pa.table(
        columns
        | {
            "timestamp": np.arange(count) // 2,
            "relation": draws.choice(["a", "b"], count),
            "op": draws.choice(["add", "remove"], count, p=[0.7, 0.3]),
            "event_id": np.arange(count) // 2 * 2 + draws.integers(2, size=count),
        }
    )


def test_removals_give_the_same_bits_however_they_are_chunked_or_reopened(engine, tmp_path):
    events = with_removals()
    with engine() as whole:
        whole.learn(events)
        expected, status = bits_of(whole.embeddings()), whole.status()
    for start in range(0, len(events), 250):
        with engine(tmp_path / "state") as streamer:
            for at in range(start, start + 250, 10):
                streamer.learn(events[at : at + 10])
            found = bits_of(streamer.embeddings())
    assert found == expected
    distinct = events.group_by(["event_id", "op"]).aggregate([])["op"].to_pylist()
    assert (status["events"], status["removals"]) == tuple(map(distinct.count, ("add", "remove")))


def test_a_removal_creates_no_node_and_no_relation(engine):
    with engine() as streamer:
        streamer.learn([{"timestamp": 1, "src": "a", "dst": "b", "op": "remove"}])
        status = streamer.status()
    assert (status["removals"], status["nodes"], status["relations"]) == (1, 0, [])
