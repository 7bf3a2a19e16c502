import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from tests.helpers import THREE_EVENTS

# The real command, in a program that has an exit handler and output that is not yet flushed.
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("handled", sorted({"pandas", "scipy"} & set(sys.modules))))
from streamer.cli import main
main(sys.argv[1:])
"""
# Arrow decides once in a process whether it has pandas.
READING_WITHOUT_PANDAS = """
import pathlib, sys
from streamer.service.loading import load_arrow
load_arrow()
from tests.sources.reading import Reader
reader = Reader(pathlib.Path(sys.argv[1]))
for path in sorted(reader.folder.glob("*.parquet")):
    print(*reader.read(path.read_bytes()))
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


def test_nested_nanoseconds_are_read_without_pandas(tmp_path):
    moment = pa.scalar(1_700_000_000_000_001_002, pa.timestamp("ns", "UTC"))
    others = {"seen": [moment], "took": pa.scalar(1, pa.duration("ns"))}
    for src in "ab":
        after = {"timestamp": moment, "src": src, "dst": "z", **others}
        change = {"op": "c", "after": after, "source": {"table": "follows"}}
        pq.write_table(pa.Table.from_pylist([change]), tmp_path / f"{src}.parquet")
    shown = subprocess.check_output(
        [sys.executable, "-c", READING_WITHOUT_PANDAS, tmp_path], text=True, timeout=300
    )
    assert shown.splitlines() == [str(("2023-11-14T22:13:20.000001Z", src, "z")) for src in "ab"]
