"""THINE's two tasks on partners: nodes of one type that share a neighbour."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix, triu
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import train_test_split

from streamer.evaluation.arrays import Array

FITTED_SHARE = 0.2
MOST_PAIRS = 100_000


def partners_in(events: pa.Table, ids: pa.Array) -> csr_matrix:
    """Whether two of `ids` are the sources of events with one target, as [ids, ids]."""
    events = events.filter(pc.is_in(events["src"], ids))
    source = pc.index_in(events["src"], ids).to_numpy()
    target = events["dst"].combine_chunks().dictionary_encode()
    entries = np.ones(len(events), np.bool_), (source, target.indices.to_numpy())
    incidence = csr_matrix(entries, (len(ids), len(target.dictionary)))
    upper = triu(incidence @ incidence.T, k=1)
    return (upper + upper.T).tocsr()


def link_auc(vectors: Array, partners: csr_matrix, seed: int) -> float:
    """In percent, of logistic regression on squared differences, against as many random pairs."""
    random = np.random.default_rng(seed)
    true = random.permutation(np.column_stack(triu(partners).nonzero()))[:MOST_PAIRS]
    first, second = np.vstack([true, random.integers(len(vectors), size=true.shape)]).T
    is_true = np.arange(len(first)) < len(true)
    fitted, tested, fitted_truth, tested_truth = train_test_split(
        (vectors[first] - vectors[second]) ** 2,
        is_true,
        train_size=FITTED_SHARE,
        stratify=is_true,
        random_state=seed,
    )
    model = LogisticRegression(max_iter=1000).fit(fitted, fitted_truth)
    return 100 * roc_auc_score(tested_truth, model.decision_function(tested))


def precisions(vectors: Array, partners: csr_matrix, tops: Sequence[int]) -> list[float]:
    """In percent, the share of partners among the k nearest, over the nodes that have one."""
    queries = np.flatnonzero(partners.getnnz(1))
    distances = euclidean_distances(vectors[queries], vectors)
    distances[np.arange(len(queries)), queries] = np.inf
    nearest = np.argpartition(distances, range(max(tops)), axis=1)[:, : max(tops)]
    hits = partners[queries[:, None], nearest].toarray()
    return [100 * float(hits[:, :top].mean()) for top in tops]
