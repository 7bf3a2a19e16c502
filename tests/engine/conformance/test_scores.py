import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamer import InputError
from streamer.edge_rules import MAX_WEIGHT
from streamer.engine import learner
from streamer.sources.tables import deliver_table
from tests.helpers import bits_of, shop, vectors_of

EVENTS = shop(4000)
NOW = EVENTS["timestamp"][-1].as_py()
VIEW = {"src_type": "user", "src": "user-00001", "relation": "view", "dst_type": "item"}
KNOWN = VIEW | {"dst": "garden-0000"}
STRANGERS = [
    KNOWN | {"src": "nobody"},
    KNOWN | {"dst": "nothing"},
    KNOWN | {"relation": "steal"},
    KNOWN | {"src_type": "robot", "dst_type": "planet"},
    {"src": "a", "dst": "a"},
]


@pytest.fixture
def streamer(engine):
    with engine() as streamer:
        streamer.learn(EVENTS)
        yield streamer


@pytest.fixture(scope="module")
def learned(engine):
    """For tests that change nothing."""
    with engine() as streamer:
        streamer.learn(EVENTS)
        yield streamer


def test_names_never_seen_get_finite_scores_and_are_not_remembered(streamer):
    status, scores = streamer.status(), streamer.score(STRANGERS)
    assert scores.shape == (len(STRANGERS),)
    assert np.isfinite(scores).all()
    assert streamer.status() == status


def test_an_empty_engine_answers_every_question(engine):
    with engine() as streamer:
        assert np.isfinite(streamer.score([*STRANGERS, KNOWN | {"timestamp": NOW}])).all()
        assert streamer.score([]).shape == (0,)
        streamer.rehearse()
        assert streamer.embeddings().num_rows == streamer.status()["nodes"] == 0


def test_a_time_just_before_the_clock_is_answered_and_one_long_before_is_refused(streamer):
    with pytest.raises(InputError, match=rf"before the stream's clock \({NOW}\).*evaluate"):
        streamer.score([KNOWN | {"timestamp": NOW}, KNOWN | {"timestamp": NOW - 86_400}])
    assert np.isfinite(streamer.score([KNOWN | {"timestamp": NOW - 60}])).all()


def test_one_event_from_the_far_future_moves_neither_the_clock_nor_others_scores(streamer):
    asked = [KNOWN | {"timestamp": NOW + 60}]
    before = streamer.score(asked)
    streamer.learn([VIEW | {"src": "misdated", "dst": "new", "timestamp": NOW + 9 * 10**7}])
    assert streamer.status()["clock"] == NOW
    assert_allclose(streamer.score(asked), before, atol=0.5)


def test_a_malformed_candidate_is_named(streamer):
    with pytest.raises(InputError, match="candidates row 1: src or dst is missing"):
        streamer.score([KNOWN, KNOWN | {"dst": ""}])


@pytest.mark.parametrize("lengths", [[12], [4, 8, 4], [3, 1, 2]], ids=str)
@pytest.mark.parametrize(
    "changes",
    [{"src": "user-00002"}, {"src": "nobody"}, {"relation": "buy"}, {"timestamp": NOW + 9000}],
    ids=str,
)
def test_rows_that_share_a_source_score_as_they_would_alone(learned, lengths, changes):
    targets = iter(["nothing", *EVENTS["dst"][-20:].to_pylist()])
    asked = [
        VIEW | {"dst": next(targets)} | (changes if run % 2 == 0 else {})
        for run, length in enumerate(lengths)
        for _ in range(length)
    ]
    alone = [learned.score([row])[0] for row in asked]
    assert_allclose(learned.score(asked), alone, rtol=1e-5, atol=1e-5)


def test_more_candidates_than_one_read_holds_are_scored_alike(streamer, monkeypatch):
    asked = EVENTS[-50:].drop_columns("timestamp")
    whole = streamer.score(asked)
    monkeypatch.setattr(learner, "CANDIDATES_PER_READ", 16)
    assert_allclose(streamer.score(asked), whole, atol=1e-5)


def test_the_scores_given_while_learning_are_those_that_asking_just_before_gives(engine):
    events, rival = EVENTS[:300], "garden-0000"
    rivals = pa.array([rival] * len(events), pa.large_string())
    with engine() as whole, engine() as stepwise:
        given = whole.apply(deliver_table(events, whole.times), rivals)
        stepwise.learn(events[:200])
        compared = 0
        for row, event in enumerate(events[200:].to_pylist(), 200):
            before, asked = stepwise.status(), stepwise.score([event, event | {"dst": rival}])
            stepwise.learn([event])
            # A new node's first vector, and a step that the event sets off, precede its score.
            if all(stepwise.status()[name] == before[name] for name in ("steps", "nodes")):
                assert_allclose(given[row], asked, atol=1e-4)
                compared += 1
        assert compared > 50
        assert bits_of(whole.embeddings()) == bits_of(stepwise.embeddings())


def scores_in_unit(engine, convert):
    events = EVENTS[:1000]
    events = events.set_column(0, "timestamp", convert(events["timestamp"].to_numpy()))
    with engine(time={"max_ahead": "unlimited"}) as streamer:
        streamer.learn(events)
        return streamer.score(events[-100:].drop_columns("timestamp"))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda seconds: seconds * 10**3, id="milliseconds"),
        pytest.param(lambda seconds: seconds * 10**9, id="nanoseconds"),
        pytest.param(lambda seconds: seconds.astype("datetime64[s]"), id="dates"),
        pytest.param(lambda seconds: (seconds - seconds[0]) / 60, id="minutes from zero"),
        pytest.param(lambda seconds: (seconds - seconds[0]) * 10**5, id="a slow stream"),
    ],
)
@pytest.mark.long
def test_any_unit_of_time_gives_the_same_scores(engine, convert):
    in_seconds = scores_in_unit(engine, pa.array)
    assert_allclose(
        scores_in_unit(engine, lambda times: pa.array(convert(times))), in_seconds, atol=0.05
    )


def test_extreme_times_and_weights_are_learned_without_a_step_being_skipped(engine):
    draws, count = np.random.default_rng(0), 2000
    events = {
        "timestamp": draws.choice([-4 * 10**18, 0, 1, 2, 10**9, 4 * 10**18], count),
        "src": draws.integers(5, size=count),
        "dst": draws.integers(5, size=count),
        "weight": np.repeat([2e-38, MAX_WEIGHT, 1, 2e-38], count // 4),
    }
    with engine(time={"unit": "ns", "max_ahead": "unlimited"}) as streamer:
        streamer.learn(pa.table(events))
        status = streamer.status()
        assert (status["events"], status["skipped_steps"]) == (count, 0)
        assert np.isfinite(streamer.score([{"src": 1, "dst": 2}])).all()
        assert np.isfinite(vectors_of(streamer.embeddings())).all()
