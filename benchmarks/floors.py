"""The least time that each stage of a run could take, given the bytes that it must move.

Bytes are counted from the examples that the graph stage really makes: each record, entry and row
that a stage names, once for reading and once more if it changes. Memory moves at the rate of one
thread's plain copy, so a floor allows nothing for arithmetic or for waits on scattered addresses.
"""

import os
import tempfile
import timeit
from collections import Counter
from collections.abc import Callable

import numpy as np

from benchmarks.speed_stream import SpeedStream
from benchmarks.stage import batches
from streamer.config import resolve
from streamer.examples import FEATURE_FIELDS, with_features
from streamer.graph.layout import ENTRY, INSTANCE, NODE, PAIR

PROBE_BYTES, PROBE_ROUNDS = 2**28, 4


def _least_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=PROBE_ROUNDS))


def memory_bytes_per_second() -> float:
    source, copy = np.ones((2, PROBE_BYTES), np.uint8)
    return 2 * PROBE_BYTES / _least_seconds(lambda: np.copyto(copy, source))


def disk_bytes_per_second() -> float:
    """Over one place again and again, so that finding memory for the cache does not count."""
    block = os.urandom(PROBE_BYTES)
    with tempfile.TemporaryFile() as file:
        number = file.fileno()
        return PROBE_BYTES / _least_seconds(lambda: (os.pwrite(number, block, 0), os.fsync(number)))


def bytes_moved(stream: SpeedStream) -> Counter[str]:
    """By stage, with default settings and no rehearsal."""
    settings, moved, named = resolve({}), Counter[str](), np.count_nonzero
    row_bytes = 4 * settings.model.dim
    for rows, sample in batches(stream, settings, Counter()):
        plain = sum(
            block.nbytes for name, block in rows._asdict().items() if name not in FEATURE_FIELDS
        )
        # Both ends, their histories and the pair's counter change.
        moved["graph"] += 2 * len(rows.source) * (2 * NODE.itemsize + 2 * ENTRY.itemsize)
        moved["graph"] += 2 * len(rows.source) * PAIR.itemsize + plain
        moved["graph"] += named(rows.history) * ENTRY.itemsize
        moved["graph"] += named(rows.instances[:, :, 0]) * INSTANCE.itemsize
        read = sum(map(named, [rows.source, rows.history, rows.instances, rows.candidates]))
        changed = len(np.unique(rows.source)) + len(np.union1d(rows.history, rows.candidates))
        moved["model"] += plain + (read + changed) * row_bytes
        if featured := with_features(rows):
            features = sum(getattr(featured, name).nbytes for name in FEATURE_FIELDS)
            nodes = named(featured.candidates) + named(featured.history)
            moved["graph"] += features + nodes * NODE.itemsize
            moved["model"] += features
        sampled, neighbours = sum(block.nbytes for block in sample), named(sample.neighbours)
        moved["sampling"] += sampled + len(sample.centre) * NODE.itemsize
        moved["sampling"] += neighbours * (ENTRY.itemsize + NODE["events"].itemsize)
        # u and v are read, and h is written.
        moved["encoder"] += sampled + (3 * len(sample.centre) + neighbours) * row_bytes
    return moved
