"""Inputs that share records with no `event_id`, and files that change between runs."""

from pathlib import Path

import pytest

from streamer.engine import overlaps
from streamer.sources.files import FileSource
from tests.helpers import bits_of, command, csv_lines, engine, shop, status_of

HEADER, *LINES = csv_lines(shop(3000))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(overlaps, "PAGE_RECORDS", 256)


def run(lines, *options, header=HEADER, state="state"):
    """Returns the state's events and duplicates."""
    Path("events.csv").write_text(header + "".join(lines))
    command("run", "events.csv", "--state", state, "--no-rehearsal", *options)
    status = status_of(state)
    assert status["records"] == sum(
        status[n] for n in ("learned", "filtered", "duplicates", "rejected")
    )
    return status["events"], status["duplicates"]


def vectors(state):
    with engine(state) as streamer:
        return bits_of(streamer.embeddings())


def test_a_rolling_export_gives_what_its_new_rows_alone_give():
    for state, second in ("state", LINES[1000:]), ("plain", LINES[2000:]):
        run(LINES[:2000], state=state)
        assert run(second, state=state) == (3000, len(second) - 1000)
    assert vectors("state") == vectors("plain")


def test_a_newest_first_export_gives_only_the_rows_that_it_has_gained():
    run(LINES[:990][::-1])
    assert run(LINES[:1000][::-1]) == (1000, 990)


def test_a_corrected_line_is_all_that_is_learned_of_its_file():
    run(LINES[:500])
    run(LINES[:1000])
    corrected = [*LINES[:700], LINES[700].replace("\n", "x\n"), *LINES[701:1000]]
    assert run(corrected) == (1001, 499)


def test_identical_records_of_one_input_are_repeats_and_another_input_adds_only_its_excess():
    assert run(LINES[:1] * 300) == (300, 0)
    assert run(LINES[:1] * 400) == (400, 0)  # the same file, grown
    assert run([LINES[1], *LINES[:1] * 450]) == (451, 400)
    assert run([LINES[2], *LINES[:1] * 10]) == (452, 410)


def test_a_run_that_fails_within_an_overlap_goes_on_to_the_same_counts(monkeypatch):
    run(LINES[:1] * 300)
    admit, calls = overlaps.Overlaps.admit, iter(range(3))
    second = [LINES[1], *LINES[:1] * 500]
    with monkeypatch.context() as patch:
        patch.setitem(FileSource.__init__.__kwdefaults__, "chunk_rows", 64)
        patch.setattr(overlaps.Overlaps, "admit", lambda *a: (1 / (2 - next(calls)), admit(*a))[1])
        with pytest.raises(ZeroDivisionError):
            run(second, "--set=commit.every=0ms")
    assert status_of("state")["records"] == 300 + 128
    assert run(second) == (501, 300)


def test_tables_and_standard_input_overlap_files_too():
    with engine("state") as streamer:
        streamer.learn(shop(3000)[:200])
    assert run(LINES[100:300]) == (300, 100)
    command("run", "-", "--state=state", "--no-rehearsal", input=HEADER + "".join(LINES[:400]))
    assert (status_of("state")["events"], status_of("state")["duplicates"]) == (400, 400)


@pytest.mark.parametrize(("limit", "least", "most"), [(0, 0, 0), (1000, 1000, 1600)])
def test_only_so_many_records_are_remembered(limit, least, most):
    run(LINES, f"--set=repeats.overlap={limit}")
    assert least <= run(LINES[-1500:][::-1])[1] <= most
    assert run(LINES[:100][::-1])[0] >= 3100


EDGES = "timestamp,event_id,src,dst\n", ["100,a,ann,tea\n", "101,b,bob,tea12\n", "102,c,cy,tea\n"]


@pytest.mark.parametrize("cuts", [["t"], ["tea"], ["t", "tea1"], ["tea12"]])
def test_a_last_line_that_was_cut_inside_a_value_leaves_nothing_false(cuts):
    header, lines = EDGES
    for cut in cuts:
        assert run([lines[0], "101,b,bob," + cut], header=header) == (2, 0)
    assert run(lines, header=header) == run(lines, header=header) == (3, 0)
    with engine("state") as streamer:
        nodes = streamer.embeddings().select(["id", "events"]).to_pydict()
        counts = {"ann": 1, "bob": 1, "cy": 1, "tea": 2, "tea12": 1}
        assert dict(zip(*nodes.values(), strict=True)) == counts
        unmet = streamer.recommend("bob", only_new=True)["targets"]
        assert {"tea", "tea12"} & {each["id"] for each in unmet} == {"tea"}


def test_a_time_that_was_cut_leaves_one_event():
    header = "src,dst,timestamp\n"
    run(["ann,tea,1700000000\n", "bob,tea,17000"], header=header)
    assert run(["ann,tea,1700000000\n", "bob,tea,1700000001\n"], header=header) == (2, 0)
    with engine("state") as streamer:
        assert streamer.embedding("bob")["events"] == 1


def test_an_erasure_whose_id_ends_a_log_waits_for_its_line_break():
    header, lines = "timestamp,op,dst,src\n", ["1,add,tea,ann\n", "2,add,tea,anne\n"]
    for last, left in ("3,erase,,ann", {"ann", "anne"}), ("3,erase,,anne\n", {"ann"}):
        assert run([*lines, last], header=header) == (2, 0)
        assert set(vectors("state")[0]["id"]) == {"tea", *left}
