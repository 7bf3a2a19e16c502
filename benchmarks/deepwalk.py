"""Batch DeepWalk: gensim's skip-gram on uniform walks over the whole graph, types aside."""

import numpy as np
import pyarrow as pa
from gensim.models import Word2Vec

from streamer.evaluation.arrays import Array

WALKS_PER_NODE = 10
NODES_PER_WALK = 30
SETTINGS = {"vector_size": 128, "window": 5, "epochs": 1, "sg": 1, "min_count": 1, "workers": 1}
_SEPARATOR = "\0"  # no type or id holds it


def deepwalk(events: pa.Table, seed: int) -> pa.Table:
    """`type`, `id` and `vector` of each node."""
    ends = [
        _SEPARATOR.join(node)
        for end in ("src", "dst")
        for node in zip(events[f"{end}_type"].to_pylist(), events[end].to_pylist(), strict=True)
    ]
    encoded = pa.array(ends).dictionary_encode()
    names = encoded.dictionary.to_numpy(zero_copy_only=False)
    walks = random_walks(*encoded.indices.to_numpy().reshape(2, -1), np.random.default_rng(seed))
    vectors = Word2Vec(names[walks].tolist(), seed=seed, **SETTINGS).wv[names.tolist()]
    types, ids = zip(*(name.split(_SEPARATOR) for name in names), strict=True)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"type": types, "id": ids, "vector": column})


def random_walks(src: Array, dst: Array, random: np.random.Generator) -> Array:
    """[walks, nodes] along edges in both directions. A repeated edge is that much likelier."""
    origin = np.concatenate([src, dst])
    neighbours = np.concatenate([dst, src])[np.argsort(origin, kind="stable")]
    degree = np.bincount(origin)
    first = degree.cumsum() - degree
    steps = [np.concatenate([random.permutation(len(degree)) for _ in range(WALKS_PER_NODE)])]
    while len(steps) < NODES_PER_WALK:
        here = steps[-1]
        steps.append(neighbours[first[here] + random.integers(degree[here])])
    return np.column_stack(steps)
