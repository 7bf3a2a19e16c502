"""The daemon on a real broker that shares its cores: a backlog, then a live stream.

Run it as `python -m benchmarks.kafka`. It needs Java and Maven, to run the broker.
"""

import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import click
import msgspec
import numpy as np
from kafka import KafkaProducer
from numpy.typing import NDArray

from benchmarks.machine import GB, describe_machine
from benchmarks.speed import WARM_UP_EVENTS, show
from benchmarks.speed_stream import SpeedStream, speed_stream
from benchmarks.timed_run import check_counts, timed_run
from streamer.service.lifecycle import Lifecycle
from streamer.service.runner import Plan, Run
from streamer.sources.kafka.address import parse_topics
from tests.broker import Broker
from tests.service.daemon import Daemon

PARTITIONS = 4
LIVE_RATE = 5000
STEADY_SECONDS, SNAPSHOT_SECONDS = 60, 15
# One live event in this many joins two new nodes, so its arrival shows in that pair's score.
MARKER_EVERY = 100
MARKERS = (STEADY_SECONDS + SNAPSHOT_SECONDS) * LIVE_RATE // MARKER_EVERY
MARKERS_PER_LOOK = 100
LOOK_EVERY_SECONDS = 0.03


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(events: int, seed: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as the command does
    show("machine", describe_machine())
    stream = speed_stream(events, seed)
    timed_run(speed_stream(WARM_UP_EVENTS, seed), [])
    with tempfile.TemporaryDirectory() as name, Broker(Path(name, "broker")) as broker:
        folder, topic = Path(name), broker.create_topic(partitions=PARTITIONS)
        fill(broker, topic, stream)
        drain(broker.url(topic), folder, events)
        check_counts(folder / "state", stream)

        plan = Plan(
            state=folder / "state",
            config={"snapshot.every": f"{STEADY_SECONDS + SNAPSHOT_SECONDS // 2}s"},
            topics=parse_topics([broker.url(topic)]),
            export=folder / "out",
        )
        delays = 1000 * live_delays(plan, broker.address, topic, events, seed)
    steady, at_snapshot = np.split(delays, [STEADY_SECONDS * LIVE_RATE // MARKER_EVERY])
    median, high = np.percentile(steady, [50, 99])
    show("live", f"{LIVE_RATE:,} events/s for {STEADY_SECONDS} s, onto the backlog's state")
    show("delay", f"median {median:.0f} ms, 99th percentile {high:.0f}, worst {steady.max():.0f}")
    show("snapshot", f"worst delay {at_snapshot.max():.0f} ms while one is taken and written")


def fill(broker: Broker, topic: str, stream: SpeedStream) -> None:
    """One event a message, partitioned by user."""
    with broker.producer(metrics_enabled=False) as producer:
        for batch in stream.batches():
            for row in batch.to_pylist():
                producer.send(
                    topic, msgspec.json.encode(row), partition=int(row["src"]) % PARTITIONS
                )
            producer.flush()


def drain(url: str, folder: Path, events: int) -> None:
    started = time.perf_counter()
    with Daemon(folder, url) as daemon:
        daemon.wait_until_ready()
        ready = time.perf_counter()
        while daemon.learned() < events:
            time.sleep(0.25)
        memory, stopping = daemon.metric("process_resident_memory_bytes"), time.perf_counter()
        code = daemon.stop()
    ended = time.perf_counter()
    show("backlog", f"{events / (ended - ready):,.0f} events/s from ready to committed and exited")
    show(
        "start",
        f"ready in {ready - started:.1f} s; {events / (ended - started):,.0f} events/s with that",
    )
    show("stop", f"{ended - stopping:.1f} s from SIGTERM to exit {code}, at {memory / GB:.2f} GB")


def marker(number: int | str) -> dict[str, str]:
    name = f"marker-{number}"
    return {"src_type": "user", "src": name, "relation": "view", "dst_type": "item", "dst": name}


def send_live(address: str, topic: str, first_time: int, seed: int) -> list[float]:
    """Returns when each marker was due to be sent, so a slow producer counts against us."""
    stream, messages = speed_stream(MARKERS * MARKER_EVERY, seed + 1), []
    for number, row in enumerate(row for batch in stream.batches() for row in batch.to_pylist()):
        event = row if number % MARKER_EVERY else marker(number // MARKER_EVERY)
        messages.append(msgspec.json.encode(event | {"timestamp": first_time + number}))
    # The producer shares the two cores too, so it is kept as light as it can be.
    producer = KafkaProducer(bootstrap_servers=address, linger_ms=10, metrics_enabled=False)
    producer.partitions_for(topic)
    gc.disable()
    due_times = (time.monotonic() + 0.5 + np.arange(len(messages)) / LIVE_RATE).tolist()
    for message, due, user in zip(messages, due_times, stream.user.tolist(), strict=True):
        if (early := due - time.monotonic()) > 0:
            time.sleep(max(early, 0.005))
        producer.send(topic, message, partition=user % PARTITIONS)
    producer.close()
    return due_times[::MARKER_EVERY]


def watch_scores(run: Run, stop: threading.Event) -> NDArray[np.float64]:
    """When each marker's score first differed from that of a pair that is never sent."""
    seen_at = np.full(MARKERS, np.nan)
    while (
        len(waiting := np.flatnonzero(np.isnan(seen_at))[:MARKERS_PER_LOOK]) and not stop.is_set()
    ):
        scores = run.engine.score([marker("never"), *map(marker, waiting.tolist())])
        seen_at[waiting[np.abs(scores[1:] - scores[0]) > 1e-3]] = time.monotonic()
        time.sleep(LOOK_EVERY_SECONDS)
    return seen_at


def live_delays(
    plan: Plan, address: str, topic: str, first_time: int, seed: int
) -> NDArray[np.float64]:
    """Seconds from sending to scoring. The daemon runs in this process, so that it can be asked."""
    life, stop = Lifecycle(is_service=True), threading.Event()
    run = Run(plan, life, lambda label: nullcontext(lambda done, total: None))
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, spawn) as process:
        process.submit(marker, 0).result()  # has it load its modules now
        started = time.monotonic()
        daemon = threads.submit(run.execute)
        try:
            while run.why_not_ready() and not daemon.done():
                time.sleep(0.05)
            show("restart", f"ready in {time.monotonic() - started:.1f} s")
            sending = process.submit(send_live, address, topic, first_time, seed)
            watching = threads.submit(watch_scores, run, stop)
            due_times = sending.result()
            return watching.result(timeout=60) - due_times
        finally:
            stop.set()
            life.signal = signal.SIGTERM
            daemon.result()


if __name__ == "__main__":
    main()
