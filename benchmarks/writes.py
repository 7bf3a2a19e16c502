"""The bytes that a daemon writes: for a backlog and its rehearsal, under bursts, and when idle.

Run it as `python -m benchmarks.writes`. It needs Linux, and Java and Maven to run the broker.
The figures are the kernel's count for the process, so they include RocksDB's compactions.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import click
import msgspec
import psutil

from benchmarks.machine import describe_machine
from benchmarks.speed import show
from benchmarks.speed_stream import speed_stream
from tests.broker import Broker
from tests.service.daemon import Daemon

MB = 10**6
RATE = 200
# Longer than the default commit.every, so that the last commit is counted.
QUIET_SECONDS = 15


@click.command(help=__doc__)
@click.option("--backlog", type=click.IntRange(min=1), default=60_000, show_default=True)
@click.option("--minutes", type=click.IntRange(min=1), default=10, show_default=True)
@click.option("--burst-seconds", type=click.IntRange(1, 60), default=3, show_default=True)
def main(backlog: int, minutes: int, burst_seconds: int) -> None:
    show("machine", describe_machine())
    stream = speed_stream(backlog + 60 * minutes * RATE, seed=0)
    rows = [row for batch in stream.batches() for row in batch.to_pylist()]
    with tempfile.TemporaryDirectory() as name, Broker(Path(name, "broker")) as broker:
        topic = broker.create_topic()
        broker.produce(topic, rows[:backlog])
        with Daemon(Path(name), broker.url(topic)) as daemon:
            daemon.wait_until_learned(backlog)
            wait_until_quiet(daemon)
            show("backlog", f"{written_mb(daemon):,.0f} MB for {backlog:,} events and rehearsal")
            show("state", describe_state(daemon))

            before = written_mb(daemon)
            time.sleep(QUIET_SECONDS)
            show("idle", f"{written_mb(daemon) - before:,.1f} MB in {QUIET_SECONDS} s")

            before = written_mb(daemon)
            for start in range(backlog, len(rows), 60 * RATE):
                earlier = written_mb(daemon)
                send_bursts(broker, topic, rows[start : start + 60 * RATE], burst_seconds)
                show("minute", f"{written_mb(daemon) - earlier:,.0f} MB")
            mean = (written_mb(daemon) - before) / minutes
            show("bursts", f"{mean:,.0f} MB a minute, at {RATE} events/s every {burst_seconds} s")
            show("state", describe_state(daemon))


def written_mb(daemon: Daemon) -> float:
    return psutil.Process(daemon.process.pid).io_counters().write_bytes / MB


def describe_state(daemon: Daemon) -> str:
    size, nodes = daemon.metric("streamer_state_bytes") / MB, daemon.metric("streamer_nodes")
    return f"{nodes:,.0f} nodes, {size:,.0f} MB on disk"


def wait_until_quiet(daemon: Daemon) -> None:
    """Until no stage, such as rehearsal or a commit, has worked for a while."""
    last = None
    while (spent := daemon.metric("streamer_stage_seconds_total")) != last:
        last = spent
        time.sleep(QUIET_SECONDS)


def send_bursts(broker: Broker, topic: str, rows: list[dict[str, Any]], seconds: int) -> None:
    with broker.producer() as producer:
        due = time.monotonic()
        for start in range(0, len(rows), RATE * seconds):
            burst = rows[start : start + RATE * seconds]
            for row in burst:
                producer.send(topic, msgspec.json.encode(row))
            producer.flush()
            due += len(burst) / RATE
            time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    main()
