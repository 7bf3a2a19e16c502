"""Streams, engines and commands, as the tests of several parts set them up."""

import gc
import json
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from streamer import Streamer
from streamer.cli import main
from streamer.config import flatten
from streamer.generate import shop_events

THREE_EVENTS = "timestamp,src,dst\n1,ann,bob\n2,bob,cy\n3,cy,ann\n"


def shop(count, seed=0, **sizes):
    return pa.Table.from_batches(shop_events(count, seed, **sizes)).combine_chunks()


def engine(state=None, **config):
    return Streamer(state, {"device": "cpu"} | flatten(config))


def vectors_of(embeddings):
    return np.stack(embeddings["vector"].to_numpy(zero_copy_only=False))


def bits_of(embeddings):
    """Equal only if the tables are, bit for bit."""
    scalars = embeddings.select(["type", "id", "events", "last_seen"])
    return scalars.to_pydict(), vectors_of(embeddings).tobytes()


def csv_lines(events):
    return [",".join(events.column_names) + "\n"] + [
        ",".join(map(str, row.values())) + "\n" for row in events.to_pylist()
    ]


def command(*arguments, succeeds=True, **options):
    """Run the command line in this process. Whether it succeeds or not, it must not crash."""
    logger = logging.getLogger("streamer")
    handlers, level = logger.handlers, logger.level
    try:
        result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False, **options)
    finally:
        gc.unfreeze()  # a run expects its process to end with it
        logger.handlers = handlers
        logger.setLevel(level)
    assert (result.exit_code == 0) == succeeds, result.output
    return result


def status_of(state):
    return json.loads(command("status", "--state", state, "--json").stdout)


def exported(folder):
    return pq.read_table(folder / "latest" / "embeddings.parquet")
