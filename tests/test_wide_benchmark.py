import pytest
from click.testing import CliRunner

from benchmarks.wide.__main__ import main
from benchmarks.wide.shapes import Shape


def test_the_table_has_both_sizes_of_the_chosen_cases():
    options = "--only=file/generate", "--only=learn/dicts", "--scale=0.001", "--seed=7"
    # The command sets this variable, which must not outlast the test.
    result = CliRunner().invoke(main, options, env={"STREAMER_TIME_UNIT": None})
    assert result.exit_code == 0, result.output
    _, shape, _, *rows, _ = result.stdout.splitlines()
    assert "seed 7," in shape
    assert [row.split()[:2] for row in rows] == [["file/generate", "100"], ["learn/dicts", "100"]]
    for row in rows:
        small, large, growth = map(float, row.replace(",", "").split()[-3:])
        assert growth == pytest.approx(large / small, abs=0.1)


def test_a_seed_repeats_its_stream_and_nodes_grow_with_events():
    shape = Shape.drawn(1)
    assert shape.events(1000) == Shape.drawn(1).events(1000)
    assert shape[1:] != Shape.drawn(2)[1:]
    small, large = (len(shape.events(count)["src"].unique()) for count in (2000, 20_000))
    assert large / small == pytest.approx(10, rel=0.15)
