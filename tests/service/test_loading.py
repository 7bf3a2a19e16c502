import os
import subprocess
import sys

from tests.helpers import THREE_EVENTS

# The real command, in a program that has an exit handler and output that is not yet flushed.
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("handled", sorted({"pandas", "scipy"} & set(sys.modules))))
from streamer.cli import main
main(sys.argv[1:])
"""


def run(folder, text):
    (folder / "events.csv").write_text(text)
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, "run", folder / "events.csv", "--state", folder / "state"],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
    )


def test_a_run_loads_no_optional_library_and_its_quick_exit_loses_nothing(tmp_path):
    result = run(tmp_path, THREE_EVENTS)
    assert result.returncode == 0
    assert result.stdout.startswith("Learned 3 events")
    assert result.stdout.endswith("handled []\n")
    assert result.stderr.count("are read as seconds") == 1
