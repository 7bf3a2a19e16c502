from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NO_SLOTS = np.zeros(0, np.int32)
# A pass over many nodes takes this many at a time, which bounds its memory and the stream's wait.
NODES_PER_PART = 16384


def best(values: Array, count: int) -> Array:
    """The places of the `count` largest values, largest first."""
    places = np.arange(len(values))
    if count < len(values):
        places = np.sort(np.argpartition(-values, count)[:count])
    return places[np.argsort(-values[places], kind="stable")]


def distinct(*arrays: Array) -> Array:
    """Their values, ascending. `np.unique` hashes before it sorts, which takes far longer."""
    values = np.sort(np.concatenate(arrays))
    is_first = np.ones(len(values), np.bool_)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def parts_of(slots: Array, size: int = NODES_PER_PART) -> list[Array]:
    """At least one."""
    return np.split(slots, range(size, len(slots), size))
