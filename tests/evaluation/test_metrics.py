import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from streamer.engine.ranking import reciprocal_ranks
from streamer.evaluation.metrics import (
    average_precision,
    grouped_average_precision,
)

# Few values, so that many tie.
SCORES = st.lists(st.integers(-5, 5), min_size=1, max_size=40).map(np.float32)


def by_scikit_learn(true, false):
    return average_precision_score([1] * len(true) + [0] * len(false), [*true, *false])


@given(SCORES, SCORES)
def test_average_precision_agrees_with_scikit_learn(true, false):
    assert average_precision(true, false) == pytest.approx(by_scikit_learn(true, false))


def test_precision_is_taken_per_200_events_and_then_averaged():
    true, false = np.random.default_rng(0).normal([[1], [0]], 1, (2, 450)) + np.arange(450) / 50
    groups = [by_scikit_learn(true[at : at + 200], false[at : at + 200]) for at in (0, 200, 400)]
    assert grouped_average_precision(true, false) == pytest.approx(np.mean(groups))


def test_a_rank_counts_higher_scores_whole_and_ties_by_half():
    false = np.float32([[0, 1, 2], [4, 5, 6], [3, 0, 0], [3, 3, 9]])
    assert reciprocal_ranks(np.float32([3] * 4), false) == pytest.approx([1, 1 / 4, 2 / 3, 1 / 3])
