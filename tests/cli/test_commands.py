import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.cli import main
from streamer.cli.state import REJECTS_SHOWN
from tests.helpers import bits_of, command, csv_lines, exported, shop, status_of

IMPORTS_OF_COMMANDS = """
import json, sys
from streamer.cli import main

for arguments in json.loads(sys.argv[1]):
    main(arguments, standalone_mode=False)
print(sorted({"torch", "numba"} & set(sys.modules)))
"""


def learn(file="three.csv"):
    command("run", file, "--state", "state", "--export", "out", "--no-rehearsal")


def test_help_and_status_load_neither_torch_nor_numba():
    learn()
    calls = [["--help"], *([name, "--help"] for name in main.commands), ["status", "--state=state"]]
    script = [sys.executable, "-c", IMPORTS_OF_COMMANDS, json.dumps(calls)]
    output = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert output.count("Usage:") == 1 + len(main.commands)
    assert output.splitlines()[-1] == "[]"


def test_export_writes_the_next_snapshot_with_the_same_bits_and_leaves_the_state_alone():
    learn()
    out = Path("out")
    first, bits, status = (out / "latest").resolve(), bits_of(exported(out)), status_of("state")
    command("export", "--state", "state", "--out", out)
    assert (out / "latest").resolve() != first
    assert (bits_of(exported(out)), status_of("state")) == (bits, status)


@pytest.mark.parametrize("arguments", [["status"], ["export", "--out", "out"]])
def test_a_missing_state_is_named_and_not_made(arguments):
    assert "nowhere" in command(*arguments, "--state", "nowhere", succeeds=False).stderr
    assert sorted(Path().iterdir()) == [Path("three.csv")]


def test_status_shows_counts_schema_and_the_latest_rejects_or_all():
    bad = [f"bad-{number},user,u,view,item,i\n" for number in range(REJECTS_SHOWN + 5)]
    Path("shop.csv").write_text("".join(csv_lines(shop(1200)) + bad))
    learn("shop.csv")
    shown = command("status", "--state", "state").stdout
    lines = [line.split() for line in shown.splitlines()]
    assert ["events", "1,200"] in lines
    assert ["item", "in_category", "category"] in lines
    assert shown.count("shop.csv line") == REJECTS_SHOWN
    assert bad[-1] in shown
    assert command("status", "--state", "state", "--rejects").stdout.count("csv line") == len(bad)


def test_generate_follows_its_seed_and_sizes():
    first, again, other = (
        command("generate", "--events", 200, "--users", 3, "--seed", seed).stdout
        for seed in (1, 1, 2)
    )
    assert first == again != other
    rows = [line.split(",") for line in first.splitlines()[1:]]
    assert len(rows) == 200
    assert len({row[2] for row in rows if "user" in row[1]}) == 3


def test_generate_refuses_a_name_that_gives_no_format():
    assert ".parquet" in command("generate", "--out", "events.xls", succeeds=False).stderr


def test_the_demo_shows_neighbours_a_prediction_and_its_export(monkeypatch):
    monkeypatch.setattr(importlib.import_module("streamer.cli.demo"), "EVENTS", 5000)
    shown = command("demo", "--out", "out").stdout
    assert "The items nearest to" in shown
    assert "is most likely to buy" in shown
    assert f"has {exported(Path('out')).num_rows:,} rows" in shown


def test_status_and_export_write_nothing_to_the_state():
    def files():
        return {path: path.read_bytes() for path in Path("state").rglob("*") if path.is_file()}

    command("run", "three.csv", "--state", "state", "--no-rehearsal")
    before = files()
    command("status", "--state", "state")
    command("export", "--state", "state", "--out", "out")
    assert files() == before
