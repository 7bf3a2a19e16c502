import os
import signal
import subprocess
import sys

import pytest

from streamer.errors import InputError
from streamer.sources.kafka import process
from tests.sources.kafka.helpers import HANG_SECONDS, Run, events, names, wait_until

PARENT = """
import sys
from tests.sources.kafka.helpers import Run
Run(sys.argv[1], live=True).until_events(1)
print("reading", flush=True)
sys.stdin.read()
"""


def test_the_reader_ignores_signals_meant_for_the_daemon_from_its_start(broker):
    topic = broker.create_topic()
    broker.produce(topic, events(3))
    with Run(broker.url(topic)) as run:
        os.kill(run.source.pid, signal.SIGINT)
        os.kill(run.source.pid, signal.SIGTERM)
        assert run.finish().sources == names(3)
    with pytest.raises(ProcessLookupError):
        os.kill(run.source.pid, 0)


def test_a_dead_reader_is_fatal(broker):
    with Run(broker.url(broker.create_topic()), live=True) as run:
        os.kill(run.source.pid, signal.SIGKILL)
        with pytest.raises(InputError, match="ended with status -9"):
            run.until(lambda: False)


def test_a_silent_reader_is_fatal(broker, monkeypatch):
    with Run(broker.url(broker.create_topic()), live=True) as run:
        wait_until(lambda: run.source.is_connected)
        os.kill(run.source.pid, signal.SIGSTOP)
        monkeypatch.setattr(process, "MAX_SILENT_SECONDS", 1)
        with pytest.raises(InputError, match="was silent"):
            run.until(lambda: False)


def test_the_reader_needs_no_home_and_dies_with_its_parent(broker, pytestconfig):
    topic = broker.create_topic()
    broker.produce(topic, events(3))
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", PARENT, broker.url(topic)]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, env={}, **pipes) as parent:
        assert parent.stdout.readline() == b"reading\n"
        parent.kill()
        # The reader shares these pipes, so they end only when it has.
        assert parent.communicate(timeout=HANG_SECONDS) == (b"", b"")
