"""The latency of queries over HTTP, at a million nodes, while the daemon learns a live stream.

Run it as `python -m benchmarks.queries`. It needs Java and Maven, to run the broker. The broker,
the producer and the client share the daemon's cores.
"""

import http.client
import json
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.kafka import LIVE_RATE, PARTITIONS, marker, send_live
from benchmarks.machine import describe_machine
from benchmarks.speed import show
from benchmarks.speed_stream import speed_stream
from benchmarks.timed_run import STREAMER
from streamer.generate import write_events
from tests.broker import Broker
from tests.service.daemon import Daemon, eventually

SECONDS = 60
PER_SECOND = {"embedding": 20, "recommend": 10}
SIMILAR_QUERIES = 200
INDEX_SECONDS = 15
K = 10


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=2_500_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Leave the state here, and start from it if it is there.",
)
def main(events: int, seed: int, keep: Path | None) -> None:
    show("machine", describe_machine())
    stream = speed_stream(events, seed)
    # Users are asked about as often as they act.
    users = np.random.default_rng(seed).choice(stream.user, SECONDS * max(PER_SECOND.values()))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        state = keep or folder / "first"
        if not state.exists():
            write_events(stream.batches(), file := folder / "events.parquet")
            streamer("run", file, "--state", state, "--no-rehearsal")
        shutil.copytree(state, folder / "state")
        os.sync()  # or the daemon's commits would wait behind this set-up's gigabytes
        with Broker(folder / "broker") as broker:
            topic = broker.create_topic(partitions=PARTITIONS)
            with Daemon(folder, broker.url(topic)) as daemon:
                daemon.wait_until_ready()
                show("state", f"{daemon.metric('streamer_nodes'):,.0f} nodes")
                under_load(daemon, partial(send_live, broker.address, topic, events, seed), users)
                daemon.stop()
        # With nothing to learn, so that the export and the answers are of the same vectors.
        with Daemon(folder, "-", "--no-rehearsal", stdin=subprocess.PIPE) as daemon:
            daemon.wait_until_ready()
            streamer("export", "--state", daemon.state, "--out", folder / "out")
            measure_similar(daemon, folder / "out", users[:SIMILAR_QUERIES].tolist())


def streamer(*arguments: str | Path) -> None:
    subprocess.run([*STREAMER, *arguments], check=True, stdout=subprocess.DEVNULL)


def under_load(daemon: Daemon, send: Any, users: NDArray[np.int64]) -> None:
    bodies = {
        "embedding": [{"type": "user", "ids": [user]} for user in users.tolist()],
        "recommend": [{"src": user, "relation": "view"} for user in users.tolist()],
    }
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor() as threads, ProcessPoolExecutor(1, spawn) as process:
        process.submit(marker, 0).result()  # has it load its modules now
        at_rest, sending = daemon.learned(), process.submit(send)
        eventually(lambda: daemon.learned() > at_rest + LIVE_RATE)
        before, started = daemon.learned(), time.monotonic()
        clients = {
            verb: threads.submit(ask_at_random, daemon, verb, bodies[verb][: rate * SECONDS])
            for verb, rate in PER_SECOND.items()
        }
        latencies = {verb: client.result() for verb, client in clients.items()}
        rate = (daemon.learned() - before) / (time.monotonic() - started)
        sending.result()
    show("learning", f"{rate:,.0f} events/s during the queries, of {LIVE_RATE:,} sent")
    for verb, seconds in latencies.items():
        show(verb, f"{PER_SECOND[verb]} a second: {spread(seconds)}")
        worst = (f"{1000 * part.max():.0f}" for part in np.array_split(seconds, SECONDS // 5))
        show("", f"worst of each 5 s or so: {' '.join(worst)}")


def ask(connection: http.client.HTTPConnection, verb: str, body: Any) -> tuple[Any, float]:
    """The answer, and the seconds from sending the request to having read it."""
    started = time.perf_counter()
    connection.request(
        "POST", f"/v1/{verb}", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    reply = connection.getresponse()
    text, seconds = reply.read(), time.perf_counter() - started
    if reply.status != http.HTTPStatus.OK:
        raise click.ClickException(f"{verb} answered {reply.status}: {text!r}")
    return json.loads(text), seconds


def connect(daemon: Daemon) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", daemon.port))


def ask_at_random(daemon: Daemon, verb: str, bodies: list[Any]) -> list[float]:
    """Each request goes at its own random moment, whether or not earlier ones were answered."""

    def ask_alone(body: Any) -> float:
        with connect(daemon) as connection:
            return ask(connection, verb, body)[1]

    moments = np.sort(np.random.default_rng(len(bodies)).uniform(0, SECONDS, len(bodies)))
    with ThreadPoolExecutor(32) as threads:
        asked = []
        for body, due in zip(bodies, time.monotonic() + moments, strict=True):
            time.sleep(max(due - time.monotonic(), 0))
            asked.append(threads.submit(ask_alone, body))
    return [each.result() for each in asked]


def measure_similar(daemon: Daemon, export: Path, users: list[int]) -> None:
    table = pq.read_table(export / "latest" / "embeddings.parquet", filters=[("type", "=", "user")])
    vectors = pc.list_flatten(table["vector"]).to_numpy().reshape(len(table), -1)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    row_of = {name: row for row, name in enumerate(table["id"].to_pylist())}
    with connect(daemon) as connection:
        _, first = ask(connection, "similar", {"type": "user", "id": users[0]})
    time.sleep(INDEX_SECONDS)
    with connect(daemon) as connection:
        asked = [ask(connection, "similar", {"type": "user", "id": user}) for user in users]
    recalls = []
    for user, (answer, _) in zip(users, asked, strict=True):
        exact = np.argpartition(-(vectors @ vectors[row_of[str(user)]]), K + 1)[: K + 1]
        recalls.append(np.isin([row_of[node["id"]] for node in answer["nodes"]], exact).mean())
    show("similar", f"at rest, among {len(table):,} users: {1000 * first:.0f} ms with no index yet")
    show("", f"then {spread([seconds for _, seconds in asked])}")
    show("", f"with {np.mean(recalls):.1%} of the exact top {K}")


def spread(seconds: list[float]) -> str:
    median, high, worst = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.1f} ms, 99th percentile {high:.1f}, worst {worst:.0f}"


if __name__ == "__main__":
    main()
