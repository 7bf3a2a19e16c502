"""Ids where kinds belong: refused before they are learned, or dropped afterwards."""

import re
from pathlib import Path

import pytest

from streamer import InputError
from streamer.engine.node_records import MOST_LABELS, MOST_TYPES
from streamer.graph.layout import MAX_RELATIONS
from streamer.sources.files import FileSource
from tests.helpers import command, engine, status_of

COUNT = MAX_RELATIONS + 100
BY_ORDER = """
[[mapping.edges]]
src = "src"
dst = "dst"
relation = "buy"

[[mapping.edges]]
src = "src"
dst = "dst"
dst_type = { field = "order" }
"""


def orders(column="order", count=COUNT, start=0):
    """With an id in `column`."""
    rows = (f"{n},u{n % 7},i{n % 5},o{n},e{n}\n" for n in range(start, start + count))
    return f"timestamp,src,dst,{column},event_id\n" + "".join(rows)


def written(name, text):
    Path(name).write_text(text)
    return name


def run(*arguments, **options):
    return command("run", *arguments, "--state", "state", "--no-rehearsal", **options)


def drop(*arguments, **options):
    return command("drop-relation", "--state", "state", *arguments, **options)


def fill(file):
    """Past the check of a run, as a daemon or an earlier release would."""
    with engine("state") as streamer, FileSource(Path(file), streamer.times, {}) as source:
        for delivery in source:
            streamer.apply(delivery)
        assert len(streamer.status()["relations"]) == MAX_RELATIONS


def relations():
    return [each["name"] for each in status_of("state")["relations"]]


@pytest.mark.parametrize("column", ["src_type", "relation", "dst_type"])
def test_a_file_with_ids_for_kinds_fails_whole_and_the_corrected_one_is_learned(column):
    wrong = written("wrong.csv", orders(column))
    for result in (
        run(wrong, succeeds=False),
        command("check", wrong, succeeds=False),
        command("evaluate", wrong, succeeds=False),
    ):
        assert result.exit_code == 1
        assert f"wrong.csv line {MAX_RELATIONS + 2}: " in result.stderr
        assert f"1,025 values of the column {column};" in result.stderr
    assert status_of("state")["records"] == 0
    run(written("right.csv", orders()))
    assert status_of("state")["events"] == COUNT


def test_the_rule_at_fault_is_named_and_not_remembered():
    file = written("orders.csv", orders())
    output = run(file, "--config", written("wrong.toml", BY_ORDER), succeeds=False).stderr
    assert "values of mapping.edges[1].dst_type (the field order);" in output
    run(file)
    assert relations() == ["link"]


def test_a_file_is_checked_to_its_end_and_with_the_states_relations(monkeypatch):
    run(written("first.csv", orders("relation", MAX_RELATIONS - 30)))
    monkeypatch.setitem(FileSource.__init__.__kwdefaults__, "chunk_rows", 10)
    output = run(written("over.csv", orders("relation", 31, COUNT)), succeeds=False).stderr
    assert "The state has 994 of these relations" in output
    assert "streamer drop-relation" in output
    assert status_of("state")["records"] == MAX_RELATIONS - 30
    run(written("fits.csv", orders("relation", 30, COUNT)))
    assert len(relations()) == MAX_RELATIONS


def test_a_table_past_the_limit_leaves_no_trace_and_removals_do_not_count():
    rows = [{"timestamp": 1, "src": "a", "dst": "b", "relation": f"o{n}"} for n in range(COUNT)]
    with engine() as streamer:
        untouched = streamer.status(), streamer.times.to_json()
        with pytest.raises(InputError, match=f"events row {MAX_RELATIONS}: .* column relation"):
            streamer.learn(rows)
        assert (streamer.status(), streamer.times.to_json()) == untouched
        streamer.learn([row | {"op": "remove"} for row in rows])
        assert streamer.status()["removals"] == COUNT


@pytest.mark.parametrize(("column", "most"), [("type", MOST_TYPES), ("label", MOST_LABELS)])
def test_node_records_with_ids_for_types_or_labels_fail_whole(column, most):
    def records(start, stop):
        other = "label" if column == "type" else "type"
        rows = (f"{n},k{n},same\n" for n in range(start, stop))
        return written("nodes.csv", f"id,{column},{other}\n" + "".join(rows))

    command("check", "--nodes", records(0, most + 1), succeeds=False)
    run("--nodes", records(0, 10))
    output = run("--nodes", records(10, most + 1), succeeds=False).stderr
    assert f"correct the column {column}" in output
    assert status_of("state")["records"] == 10
    run("--nodes", records(5, most))


def test_standard_input_stops_at_the_limit_and_says_what_is_left(monkeypatch):
    monkeypatch.setattr("streamer.sources.stdin._READ_BYTES", 4096)
    monkeypatch.setattr("streamer.sources.stdin.PIECE_BYTES", 4096)
    result = run("-", input=orders("relation"), succeeds=False)
    line = int(re.search(r"Nothing from standard input line (\d+) on", result.stderr)[1])
    status = status_of("state")
    assert status["events"] == status["records"] == line - 2 > 0


def test_a_full_state_refuses_the_corrected_file_until_its_relations_are_dropped():
    fill(written("wrong.csv", orders("relation")))
    right = written("right.csv", orders())
    assert "streamer drop-relation" in run(right, succeeds=False).stderr
    assert "Dropped 1,024 of 1,024 relations" in drop("--all").output
    assert status_of("state")["nodes"] == 0
    command("export", "--state", "state", "--out", "out")
    assert f"Learned {COUNT:,} events" in run(right).output
    assert relations() == ["link"]


def test_keep_spares_what_was_read_until_reread_is_asked_for():
    run("three.csv")
    fill(written("wrong.csv", orders("relation", start=10)))
    assert "Dropped 1,023 of 1,024 relations" in drop("--keep", "link").output
    assert relations() == ["link"]
    right = written("right.csv", orders(start=10))
    # Only the records that the limit had rejected.
    assert f"Learned {COUNT - 1023} events" in run("three.csv", right).output
    assert "Dropped 0 of 1 relations" in drop("--reread").output
    assert f"Learned {COUNT:,} events" in run(right).output


@pytest.mark.parametrize(
    "arguments", [[], ["lnik"], ["--keep", "lnik"], ["link", "--all"], ["link", "--keep", "link"]]
)
def test_a_wrong_choice_drops_nothing(arguments):
    run("three.csv")
    drop(*arguments, succeeds=False)
    assert relations() == ["link"]
