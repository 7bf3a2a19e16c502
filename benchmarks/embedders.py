"""Each model as one function from a table of events to a table of vectors."""

import time
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv
from threadpoolctl import threadpool_limits

from benchmarks.public_sets import config_of, has_peer
from streamer import Streamer

DEEPWALK = "deepwalk"
WARM_UP_EVENTS = 2000


def read_events(path: Path) -> pa.Table:
    ids_as_text = csv.ConvertOptions(column_types={"src": pa.string(), "dst": pa.string()})
    return csv.read_csv(path, convert_options=ids_as_text)


def installed(models: Iterable[str]) -> list[str]:
    return [model for model in models if model != DEEPWALK or has_peer("gensim")]


def embed(model: str, events: pa.Table, seed: int) -> pa.Table:
    """`type`, `id` and `vector`; for a preset, what `streamer run` exports."""
    if model == DEEPWALK:
        from benchmarks.deepwalk import deepwalk

        return deepwalk(events, seed)
    with Streamer(config=config_of(seed, model)) as engine:
        engine.learn(events)
        engine.rehearse()
        return engine.embeddings()


def embed_timed(model: str, events: pa.Table, seed: int) -> tuple[pa.Table, float]:
    """With the CPU seconds of all threads, after a small run has imported and compiled."""
    embed(model, events[:WARM_UP_EVENTS], seed)
    # Idle BLAS threads spin, which would count as work.
    with threadpool_limits(1):
        started = time.process_time()
        return embed(model, events, seed), time.process_time() - started
