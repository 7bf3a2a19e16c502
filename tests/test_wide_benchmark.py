import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.wide.shapes import Shape

ROOT = Path(__file__).parent.parent


def test_the_table_has_both_sizes_of_the_chosen_cases():
    options = "--only=file/generate", "--only=learn/dicts", "--scale=0.002", "--seed=7"
    command = [sys.executable, "-m", "benchmarks.wide", *options]
    _, shape, _, *rows, _ = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert "seed 7," in shape
    assert [row.split()[:2] for row in rows] == [["file/generate", "200"], ["learn/dicts", "200"]]
    for row in rows:
        small, large, growth = map(float, row.replace(",", "").split()[-3:])
        assert growth == pytest.approx(large / small, abs=0.1)


def test_a_seed_repeats_its_stream_and_nodes_grow_with_events():
    shape = Shape.drawn(1)
    assert shape.events(1000) == Shape.drawn(1).events(1000)
    assert shape[1:] != Shape.drawn(2)[1:]
    small, large = (len(shape.events(count)["src"].unique()) for count in (2000, 20_000))
    assert large / small == pytest.approx(10, rel=0.15)
