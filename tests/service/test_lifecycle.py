import subprocess
import sys

import pytest

from streamer.errors import SettingsError
from streamer.service.probes import parse_address

PROGRAM = """
import os, signal, time
from streamer.service import lifecycle
lifecycle.STUCK_AFTER_SECONDS = 0.2
life = lifecycle.Lifecycle(is_service=True)
with life.supervised():
    {}
raise SystemExit(7)
"""


def run(body):
    command = [sys.executable, "-c", PROGRAM.format(body)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_loop_that_stops_turning_ends_the_process():
    result = run("time.sleep(60)")
    assert result.returncode == 1
    assert "has not turned" in result.stderr


def test_a_long_start_is_not_taken_for_stuck():
    assert run("with life.preparing(): time.sleep(0.6)").returncode == 7


def test_sigterm_during_start_up_exits_zero_at_once():
    body = "with life.preparing(): os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"
    assert run(body).returncode == 0


@pytest.mark.parametrize(
    ("text", "host"),
    [("9464", "127.0.0.1"), (":9464", "127.0.0.1"), ("[::1]:9464", "::1"), ("a.b:9464", "a.b")],
)
def test_an_address_without_a_host_is_loopback(text, host):
    assert parse_address(text) == (host, 9464)


@pytest.mark.parametrize("text", ["localhost", "a:70000", "a:-1"])
def test_an_address_needs_a_port(text):
    with pytest.raises(SettingsError, match="HOST:PORT"):
        parse_address(text)
