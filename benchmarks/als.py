"""implicit's ALS as a scorer in the link test: refitted through the test, with users folded in."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from streamer.evaluation.arrays import Array
from streamer.evaluation.baselines import Baselines
from streamer.evaluation.population import Occurrences, Population

FITS = 10
SETTINGS = {"factors": 64, "regularization": 30.0, "alpha": 10.0, "iterations": 15}


class RefittedAls:
    """Scores the new pairs of one relation. All other events get zeros."""

    def __init__(self, population: Population, test: slice, relation: str, seed: int) -> None:
        self._population, self._seed = population, seed
        self._in_relation = population.relation == population.names.index(relation)
        self._baselines = Baselines(population)
        self._sent = Occurrences(population.sender, population.moment, population.moments)
        tested = population.moment[test][self._in_relation[test]]
        self._fit_moments = np.unique(tested[np.arange(FITS) * len(tested) // FITS])
        self._fitted: dict[int, AlternatingLeastSquares] = {}

    @threadpool_limits.wrap(limits=1)
    def score(self, rows: slice, candidates: Array) -> dict[str, Array]:
        population, scores = self._population, np.zeros(candidates.shape)
        popularity = self._baselines.score(rows, candidates)["popularity"]
        is_wanted = self._in_relation[rows] & population.is_new_pair[rows]
        latest_fit = np.searchsorted(self._fit_moments, population.moment[rows], "right") - 1
        for fit in np.unique(latest_fit[is_wanted]):
            part = np.flatnonzero(is_wanted & (latest_fit == fit))
            model = self._model_before(self._fit_moments[fit])
            users = self._folded_in(model, rows.start + part)
            products = np.einsum("ef,ecf->ec", users, model.item_factors[candidates[part]])
            # As in practice, a user of whom the model knows nothing is shown what is popular.
            scores[part] = np.where(users.any(1, keepdims=True), products, popularity[part])
        return {"als": scores}

    def _model_before(self, moment: int) -> AlternatingLeastSquares:
        if moment not in self._fitted:
            population = self._population
            earlier = self._in_relation & (population.moment < moment)
            model = AlternatingLeastSquares(**SETTINGS, num_threads=1, random_state=self._seed)
            users = np.unique(population.sender[earlier], return_inverse=True)[1]
            counts = self._confidence(users, population.target[earlier], users.max() + 1)
            model.fit(counts, show_progress=False)
            self._fitted = {moment: model}
        return self._fitted[moment]

    def _folded_in(self, model: AlternatingLeastSquares, rows: Array) -> Array:
        """Each event's user, solved afresh from all of that user's strictly earlier events."""
        population = self._population
        spans = np.column_stack(self._sent.before(population.sender[rows], population.moment[rows]))
        distinct, place = np.unique(spans, axis=0, return_inverse=True)
        earlier = np.concatenate([self._sent.order[at : at + count] for at, count in distinct])
        users = np.arange(len(distinct))
        histories = self._confidence(
            users.repeat(distinct[:, 1]), population.target[earlier], len(users)
        )
        return model.recalculate_user(users, histories)[place]

    def _confidence(self, users: Array, targets: Array, user_count: int) -> csr_matrix:
        """1 + log of each pair's count, so that a thousand edits of one page do not drown all."""
        shape = user_count, len(self._population.target_ids)
        matrix = csr_matrix((np.ones(len(users), np.float32), (users, targets)), shape)
        matrix.data = 1 + np.log(matrix.data)
        return matrix
