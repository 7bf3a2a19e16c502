import itertools
import resource

import numpy as np
import pytest

from streamer import DivergedError, StateError
from streamer.engine.batching import SMALLEST
from streamer.graph.graph import Graph
from streamer.models.model import Model
from streamer.models.progress import MOST_SKIPS_IN_A_ROW
from streamer.snapshots.export import export
from tests.helpers import bits_of, engine, exported, shop, vectors_of

COMMITTED = 500
EVENTS = shop(COMMITTED + 4 * MOST_SKIPS_IN_A_ROW * SMALLEST)


@pytest.fixture
def state(tmp_path):
    with engine(tmp_path / "state") as streamer:
        streamer.learn(EVENTS[:COMMITTED])
    return tmp_path / "state"


def contents(state):
    with engine(state) as streamer:
        return bits_of(streamer.embeddings()), streamer.status()


def spoil_steps(monkeypatch, pattern):
    """Put a NaN into the steps that the repeating pattern marks."""
    learn, marks = Model.learn, itertools.cycle(pattern)

    def spoiling(model, examples, lesson):
        if next(marks):
            examples.history_age[-1] = np.nan
        learn(model, examples, lesson)

    monkeypatch.setattr(Model, "learn", spoiling)


def test_a_step_with_a_nan_is_counted_and_reaches_neither_state_nor_export(state, monkeypatch):
    spoil_steps(monkeypatch, [True, False, False])
    with engine(state) as streamer:
        streamer.learn(EVENTS[COMMITTED:])
        export(streamer, state.parent / "out")
    assert np.isfinite(vectors_of(exported(state.parent / "out"))).all()
    with engine(state) as streamer:
        status = streamer.status()
        assert status["skipped_steps"] > MOST_SKIPS_IN_A_ROW
        assert status["events"] == len(EVENTS)
        assert np.isfinite(status["loss"])
        assert np.isfinite(streamer.score(EVENTS[-50:].drop_columns("timestamp"))).all()


@pytest.mark.parametrize("rehearsal", [False, True])
def test_divergence_is_raised_and_leaves_the_last_commit(state, monkeypatch, rehearsal):
    before = contents(state)
    spoil_steps(monkeypatch, [True])
    with pytest.raises(DivergedError), engine(state, rehearsal={"enabled": rehearsal}) as streamer:
        streamer.learn(EVENTS[COMMITTED:])
    assert contents(state) == before


def test_learning_that_is_interrupted_half_way_is_never_committed(state, monkeypatch):
    before, learn = contents(state), Graph.learn

    def interrupted(*arguments):
        learn(*arguments)
        raise KeyboardInterrupt

    with engine(state) as streamer:
        streamer.learn(EVENTS[COMMITTED : COMMITTED + 1])
        monkeypatch.setattr(Graph, "learn", interrupted)
        with pytest.raises(KeyboardInterrupt):
            streamer.learn(EVENTS[COMMITTED + 1 :])
        with pytest.raises(StateError, match="open the state again"):
            streamer.commit()
    assert contents(state) == before


def test_a_commit_that_cannot_be_written_loses_nothing_when_it_is_tried_again(state):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with engine(state, commit={"every": "1h"}) as streamer:
        streamer.learn(EVENTS[COMMITTED:])
        expected = bits_of(streamer.embeddings()), streamer.status()
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            with pytest.raises(StateError, match="cannot commit"):
                streamer.commit()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(state) == expected
