"""Microseconds an event in the graph stage and in sampling for `mean`, by thread count.

Run it as `python -m benchmarks.stage`. There is no model and no store. The digest covers every
example and sample, so it must be the same in all rows.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import click
import numpy as np
import pyarrow as pa
import xxhash

from benchmarks.machine import describe_machine
from benchmarks.speed import WARM_UP_EVENTS
from benchmarks.speed_stream import SpeedStream, speed_stream
from streamer.config import MOST_GRAPH_THREADS, Settings, resolve
from streamer.engine.batching import OpenBatch
from streamer.events import EventBatch
from streamer.examples import Examples, Sample, with_features
from streamer.graph.crew import usable_cores
from streamer.graph.graph import Graph


def deliveries(stream: SpeedStream) -> Iterator[EventBatch]:
    for batch in stream.batches():
        count = len(batch)
        yield EventBatch(
            np.array(batch.column(0).cast(pa.int64())),
            *(column.cast(pa.large_string()) for column in batch.columns[1:]),
            weight=np.ones(count, np.float32),
            place=np.arange(count),
            is_removal=np.zeros(count, np.bool_),
            is_single=np.zeros(count, np.bool_),
            row_key=np.zeros(count, np.int64),
            is_erasure=np.zeros(count, np.bool_),
            starts_record=np.ones(count, np.bool_),
            event_id=pa.nulls(count, pa.large_string()),
        )


def batches(
    stream: SpeedStream, settings: Settings, spent: Counter[str]
) -> Iterator[tuple[Examples, Sample]]:
    """What the graph hands to the model. Adds nanoseconds to `spent`, by part."""
    graph = Graph(settings)

    @contextmanager
    def timed(part: str) -> Iterator[None]:
        started, cpu_started = time.perf_counter_ns(), time.process_time_ns()
        yield
        spent[part] += time.perf_counter_ns() - started
        spent["CPU"] += time.process_time_ns() - cpu_started

    for events in deliveries(stream):
        relation, new_relations = graph.schema.plan(events)
        for new in new_relations:
            graph.add_relation(new)
        start = 0
        while start < len(events):
            with timed("stage"):
                before = int(graph.stream["events"])
                batch = OpenBatch(1 + settings.model.negatives, before, graph.reading)
                part = slice(start, start + batch.room_for(events.time[start:]))
                rows = batch.extend(events.time[part])
                graph.learn(events[part], relation[part], rows, None, batch.features_one_in)
                graph.settle_scales()
            with timed("sampling"):
                sample = graph.sample(np.stack([rows.source, rows.candidates[:, 0]]), before)
            yield rows, sample
            start = part.stop


def run(stream: SpeedStream, threads: int) -> tuple[Counter[str], str]:
    """Nanoseconds by part, and the digest."""
    spent, digest = Counter[str](), xxhash.xxh3_64()
    for rows, sample in batches(stream, resolve({"graph.threads": threads}), spent):
        # Most rows' features are blank, and would only push the graph out of the cache.
        common = [block for name, block in rows._asdict().items() if "features" not in name]
        for block in *common, *(with_features(rows) or ()), *sample:
            digest.update(block)
    return spent, digest.hexdigest()


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--nodes", type=click.IntRange(min=2), help="Fold the stream onto this many nodes.")
@click.option(
    "--threads",
    type=click.IntRange(1, MOST_GRAPH_THREADS),
    multiple=True,
    help="May be repeated. By default, the powers of two up to the usable cores.",
)
def main(events: int, seed: int, nodes: int | None, threads: tuple[int, ...]) -> None:
    stream, cores = speed_stream(events, seed), min(usable_cores(), MOST_GRAPH_THREADS)
    if nodes:
        stream = stream._replace(user=stream.user % (nodes // 2), item=stream.item % (nodes // 2))
    threads = threads or tuple(2**power for power in range(cores.bit_length()))
    click.echo(f"{describe_machine()}\n{events:,} events, {stream.count_nodes():,} nodes")
    run(speed_stream(WARM_UP_EVENTS, seed), max(threads))
    click.echo("threads    stage sampling     both      CPU  digest")
    digests = set()
    for count in threads:
        spent, digest = run(stream, count)
        parts = spent["stage"], spent["sampling"], spent["stage"] + spent["sampling"], spent["CPU"]
        figures = "".join(f"{part / events / 1000:9.2f}" for part in parts)
        click.echo(f"{count:7}{figures}  {digest}")
        digests.add(digest)
    if len(digests) > 1:
        raise click.ClickException("the results differ with the thread count")


if __name__ == "__main__":
    main()
