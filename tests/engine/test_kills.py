"""`streamer run`, killed again and again, ends as a run that was never interrupted."""

import json
import random
import signal
import subprocess
import sys

import pytest

from tests.helpers import bits_of, command, csv_lines, exported, shop, status_of

EVENTS, REJECTS = 6000, 150
COMMIT_STEPS = [
    "_open_staged",
    "_write_blobs",
    "_write_tables",
    "_seal_staged",
    "_ingest_staged",
    "_discard_staged",
    "_note_commit",
]
# The real command, reading in small chunks. After `commits` commits it signals itself: at once
# after `step` of the next one, or else after `delay` seconds, and at the latest 8 commits on.
DOOMED_RUN = """
import functools, json, os, sys, threading
from streamer.cli import main
from streamer.sources import files
from streamer.store import Store

plan, done = json.loads(sys.argv[1]), 0
files.FileSource.__init__ = functools.partialmethod(files.FileSource.__init__, chunk_rows=100)

def die():
    os.kill(os.getpid(), plan["signal"])

def after(step, action):
    original = getattr(Store, step)
    def then_act(*arguments):
        result = original(*arguments)
        action()
        return result
    setattr(Store, step, then_act)

def count_commit():
    global done
    done += 1
    if done == plan["commits"] and "step" in plan:
        after(plan["step"], die)
    elif done == plan["commits"]:
        threading.Timer(plan["delay"], die).start()
    elif done == plan["commits"] + 8:
        die()

after("commit", count_commit)
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Out of order, and with records that are rejected."""
    header, *lines = csv_lines(shop(EVENTS))
    lines += [f"never,user,u{number},view,item,i1\n" for number in range(REJECTS)]
    random.Random(0).shuffle(lines)
    path = tmp_path_factory.mktemp("input") / "events.csv"
    path.write_text(header + "".join(lines))
    return path


def finish(file, folder):
    state, out = folder / "state", folder / "out"
    command("run", file, "--state", state, "--export", out, "--set", "commit.every=1h")
    return bits_of(exported(out)), status_of(state)


@pytest.fixture(scope="module")
def expected(file, tmp_path_factory):
    bits, status = finish(file, tmp_path_factory.mktemp("uninterrupted"))
    assert (status["events"], status["rejected"]) == (EVENTS, REJECTS)
    return bits, status


def doomed_run(file, folder, **plan):
    arguments = ["run", file, "--state", folder / "state", "--export", folder / "out"]
    plan = json.dumps({"signal": signal.SIGKILL} | plan)
    script = [sys.executable, "-c", DOOMED_RUN, plan, *arguments, "--set", "commit.every=0ms"]
    return subprocess.run(script, capture_output=True, text=True, timeout=600)


def killed(file, folder, **plan):
    """The records that the state holds after the kill."""
    result = doomed_run(file, folder, **plan)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert not (folder / "out" / "latest").exists()
    return status_of(folder / "state")["records"]


def test_kills_at_each_step_of_a_commit_change_nothing(file, tmp_path, expected):
    records = [killed(file, tmp_path, commits=1, step=step) for step in COMMIT_STEPS]
    assert records == sorted(set(records))
    assert 0 < records[0] < REJECTS < records[-1] < EVENTS
    assert finish(file, tmp_path) == expected


def test_kills_at_random_moments_of_learning_and_rehearsal_change_nothing(file, tmp_path, expected):
    draws = random.Random(0)

    def killed_after(commits):
        return killed(file, tmp_path, commits=commits, delay=draws.uniform(0, 0.05))

    for _ in range(3):
        assert 0 < killed_after(draws.randint(3, 10)) < EVENTS
    for commits in EVENTS // 100, draws.randint(3, 10):
        assert killed_after(commits) == EVENTS + REJECTS
    assert finish(file, tmp_path) == expected


def test_a_request_to_stop_commits_says_so_and_changes_nothing(file, tmp_path, expected):
    result = doomed_run(file, tmp_path, signal=signal.SIGTERM, commits=9, step="_seal_staged")
    assert result.returncode == 128 + signal.SIGTERM
    assert "Stopped early" in result.stdout
    learned = status_of(tmp_path / "state")["events"]
    assert 0 < learned < EVENTS
    assert f"Learned {learned:,} events" in result.stdout
    assert finish(file, tmp_path) == expected
