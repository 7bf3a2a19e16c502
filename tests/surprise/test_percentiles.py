import numpy as np

from streamer.surprise.percentiles import MEMORY_SCORES, WARM_UP_SCORES, Percentiles

SCORES = np.random.default_rng(0).normal(size=8000)
GROUPS = np.arange(8000) % 2


def test_each_group_has_its_own_scale_after_its_own_warm_up():
    ranks = Percentiles({}).rank("x", GROUPS, SCORES + 5 * GROUPS)
    warm = 2 * WARM_UP_SCORES
    assert np.isnan(ranks[:warm]).all()
    exact = 100 * SCORES.argsort().argsort() / len(SCORES)
    assert np.abs(ranks - exact)[warm:].mean() < 1.5


def test_neither_chunks_nor_restarts_change_a_percentile():
    stored, parts = {}, []
    for start in range(0, len(SCORES), 333):
        ranker = Percentiles({name: array.copy() for name, array in stored.items()})
        parts.append(ranker.rank("x", GROUPS[start : start + 333], SCORES[start : start + 333]))
        stored = ranker.arrays()
    whole = Percentiles({}).rank("x", GROUPS, SCORES)
    assert np.array_equal(np.concatenate(parts), whole, equal_nan=True)


def test_the_scale_follows_a_lasting_change():
    scores = np.random.default_rng(0).normal(size=10 * MEMORY_SCORES)
    scores[5 * MEMORY_SCORES :] += 4
    ranks = Percentiles({}).rank("x", np.zeros(len(scores), int), scores)
    assert ranks[5 * MEMORY_SCORES :][:200].mean() > 95
    assert abs(ranks[-5000:].mean() - 50) < 2
