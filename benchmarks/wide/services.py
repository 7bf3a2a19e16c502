"""Cases that need a daemon or a broker. A group's cases share theirs."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.kafka import PARTITIONS
from benchmarks.machine import IS_LINUX
from benchmarks.queries import ask, connect
from benchmarks.wide import commands
from benchmarks.wide.calls import QUERIES
from benchmarks.wide.inputs import Inputs
from benchmarks.wide.measuring import Figure, SkippedError, command, mean_seconds
from tests.broker import Broker
from tests.service.daemon import Daemon


def over_http(inputs: Inputs, verb: str) -> Figure:
    """Of a daemon at rest. The peak is the daemon's, since its start."""
    if not IS_LINUX:
        raise SkippedError("only Linux tells the peak memory of a running process")
    daemon = _daemon(inputs)
    with connect(daemon) as connection:
        bodies = inputs.requests(verb, QUERIES)
        seconds = mean_seconds(lambda body: ask(connection, verb, body), bodies)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{daemon.process.pid}/status").read_text())
    return Figure(seconds, 1024 * int(peak[1]))


def over_socket(inputs: Inputs) -> Figure:
    return commands.query(inputs, "recommend", _daemon(inputs).state)


def produce(inputs: Inputs) -> Figure:
    return _filled_topic(inputs)[1]


def run_topic(inputs: Inputs) -> Figure:
    return commands.run(inputs, _filled_topic(inputs)[0], "--until-caught-up")


@cache
def _daemon(inputs: Inputs) -> Daemon:
    folder = inputs.folder / "daemon"
    shutil.copytree(inputs.state, folder / "state")
    daemon = Daemon(folder, "-", "--no-rehearsal", stdin=subprocess.PIPE)
    inputs.services.enter_context(daemon).wait_until_ready()
    return daemon


@cache
def _filled_topic(inputs: Inputs) -> tuple[str, Figure]:
    if not (shutil.which("java") and shutil.which("mvn")):
        raise SkippedError("the broker needs Java and Maven")
    broker = inputs.services.enter_context(Broker(inputs.folder / "broker"))
    url = broker.url(broker.create_topic(partitions=PARTITIONS))
    return url, command("produce", inputs.file(), url, saying=f"Sent {inputs.count:,} event")
