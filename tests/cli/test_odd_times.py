"""Misdated events, dated node records and `--start-at`, as a user meets them."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.helpers import command, engine, exported, status_of

DAY, START = 86_400, 1_104_537_600  # 2005-01-01
YEAR, YEAR_2100 = 365 * DAY, 4_102_444_800
DAILY = "--export", "out", "--set=snapshot.period=day"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def views(start, count, gap=DAY // 100, users=60):
    """Even users view even items."""
    return [
        {
            "timestamp": start + rank * gap,
            "src_type": "user",
            "src": f"u{rank % users}",
            "dst_type": "item",
            "dst": f"i{rank % 2 + 2 * (rank // 7 % 5)}",
        }
        for rank in range(count)
    ]


def labels(time, name=lambda user: f"class {user % 2}"):
    dated = {"timestamp": time} if time else {}
    return [{"type": "user", "id": f"u{user}", "label": name(user)} | dated for user in range(60)]


def write(name, rows):
    with open(name, "w") as file:  # noqa: PTH123
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return name


def run(*arguments, **expectation):
    return command("run", *arguments, "--state", "state", "--no-rehearsal", **expectation).output


def periods(tmp_path):
    files = sorted(tmp_path.glob("out/periods/until=*/embeddings.parquet"))
    return {file.parent.name[6:]: pq.ParquetFile(file).read() for file in files}


@pytest.mark.parametrize("ahead", [18 * YEAR, 200 * DAY, 58 * DAY])
def test_a_run_of_misdated_rows_expires_nobody(ahead):
    rows = views(START, 5000, gap=1000, users=2000)
    for row in rows[::25]:
        row["timestamp"] += ahead
    run(write("events.jsonl", rows), "--set=ttl.user=60d")
    status = status_of("state")
    assert (status["types"]["user"], status["expired_nodes"]) == (2000, 0)


def test_expiry_is_logged_and_counted():
    output = run(write("events.jsonl", views(START, 1000, users=1000)), "--set=ttl.user=2d")
    status = status_of("state")
    assert status["expired_nodes"] == 1000 - status["types"]["user"] > 700
    assert f"Forgot {status['expired_nodes']} nodes whose ttl" in output
    assert "nodes of type 'user', whose ttl had run out" in output


@pytest.mark.parametrize(("max_ahead", "rejected"), [("1d", 8), ("unlimited", 0)])
def test_rows_dated_2100_stop_no_period(tmp_path, max_ahead, rejected):
    first = views(START, 300) + views(YEAR_2100, 8, gap=DAY)
    run(write("first.jsonl", first), *DAILY, f"--set=time.max_ahead={max_ahead}")
    run(write("second.jsonl", views(START + 3 * DAY, 300)), *DAILY)
    assert list(periods(tmp_path)) == [f"2005-01-0{day}" for day in range(2, 7)]
    status = status_of("state")
    assert (status["rejected"], status["ahead_events"]) == (rejected, 8 - rejected)
    assert all("time.max_ahead" in each["reason"] for each in status["rejects"])


def test_one_order_dated_ten_years_ahead_leaves_the_clock_and_queries_alone():
    rows = views(START, 2000)
    now = rows[-1]["timestamp"]
    output = run(write("events.jsonl", rows + views(now + 10 * YEAR, 76, gap=0, users=1)))
    assert "76 events dated far ahead" in output
    with engine("state") as streamer:
        assert streamer.status()["clock"] == now
        for time in now + 1, now - 60:
            assert streamer.recommend("u1", timestamp=time)["targets"]
            assert np.isfinite(streamer.score([rows[-1] | {"timestamp": time}])).all()


def test_labels_dated_later_reach_no_earlier_period_and_stop_none(tmp_path):
    run(write("a.jsonl", labels(START + 5 * DAY + 1) + views(START, 300)), *DAILY)
    run(write("b.jsonl", views(START + 3 * DAY, 400)), *DAILY)
    has_labels = ["predicted_label" in each.column_names for each in periods(tmp_path).values()]
    assert has_labels == [False] * 5 + [True]


def test_a_period_that_waits_is_not_published_with_a_node_that_was_erased_meanwhile(tmp_path):
    rows = views(START, 300)
    run(write("a.jsonl", rows + views(START + 20 * DAY, 3)), *DAILY)
    command("erase", "--state", "state", "user", "u7")
    output = run(write("b.jsonl", views(START + 20 * DAY + 9000, 200, users=7 * 10**3)[8:]), *DAILY)
    assert "No snapshot until 2005-01-04" in output
    assert list(periods(tmp_path)) == ["2005-01-02", "2005-01-03", "2005-01-22", "2005-01-23"]


def test_dated_labels_of_a_nodes_file_wait_across_runs_until_their_time(tmp_path):
    nodes = "--nodes", write("labels.jsonl", labels(START + 3 * DAY + 1))
    assert "Kept 60 node records" in run(write("a.jsonl", views(START, 200)), *nodes, *DAILY)
    run(write("b.jsonl", views(START + 2 * DAY, 400)), *nodes, *DAILY)
    has_labels = ["predicted_label" in each.column_names for each in periods(tmp_path).values()]
    assert has_labels == [False, False, False, True, True]
    status = status_of("state")
    assert (status["node_records"], status["waiting_node_records"]) == (60, 0)


def test_with_no_output_by_event_time_they_take_effect_when_the_input_ends(tmp_path):
    nodes = "--nodes", write("labels.jsonl", labels(START + YEAR))
    run(write("events.jsonl", views(START, 200)), *nodes, "--export", "out")
    assert "predicted_label" in exported(tmp_path / "out").column_names


def label_of(streamer, user):
    learner = streamer._learner
    slot = streamer._gate.read_settled(lambda view: view.slots(view.node_type("user"), [user]))
    label = learner.records.labelled.values[learner.records.labelled.rows_of(slot)[0], 0]
    return list(learner.records.types["user"].labels)[label]


def test_a_record_does_not_replace_one_that_is_dated_later():
    with engine("state") as streamer:
        streamer.learn(views(START, 200) + labels(START + 9, lambda _: "new"))
    with engine("state") as streamer:
        streamer.learn(labels(START + 5, lambda _: "old"))
        assert label_of(streamer, "u1") == "new"
        streamer.learn(labels(None, lambda _: "undated"))
        assert label_of(streamer, "u1") == "undated"


@pytest.mark.parametrize("commands", [["a", "b", "a"], ["aba"], ["ab", "a"], ["a", "ba", "ba"]])
def test_of_node_files_the_last_one_given_holds(commands):
    for name in "ab":
        write(name, labels(None, lambda _, name=name: name))
    for names in commands:
        run(*(f"--nodes={name}" for name in names))
    with engine("state") as streamer:
        assert (label_of(streamer, "u1"), streamer.status()["node_records"]) == ("a", 180)


@pytest.mark.parametrize("start", [str(START + DAY), "2005-01-02", "2005-01-02T01:00:00+01:00"])
def test_start_at_skips_earlier_events_but_no_erasure(start):
    erasure = {"timestamp": START + 5, "op": "erase", "src_type": "user", "src": "gone"}
    run(write("events.jsonl", [*views(START, 300), erasure]), "--start-at", start)
    status = status_of("state")
    assert (status["events"], status["filtered"], status["erasures"]) == (200, 100, 1)


@pytest.mark.parametrize("start", ["soon", "20050102", "2100-01-01"])
def test_a_start_that_is_no_time_is_refused_before_anything_is_learned(start):
    output = run(write("events.jsonl", views(START, 9)), "--start-at", start, succeeds=False)
    assert f'--start-at "{start}" is ' in output
    assert status_of("state")["records"] == 0


def test_the_first_source_after_a_pause_is_asked_about_after_its_own_events():
    rows = views(START, 2000, gap=60)
    later = views(START + 20 * DAY, 10, gap=60, users=1)
    asked = {name: value for name, value in later[-1].items() if name != "timestamp"}
    with engine() as streamer:
        streamer.learn(rows + later)
        assert streamer.status()["clock"] == rows[-1]["timestamp"]
        default, after, at_clock = streamer.score(
            [asked, *(asked | {"timestamp": each[-1]["timestamp"] + 60} for each in (later, rows))]
        )
        assert streamer.explain("u0", asked["dst"])["score"] == pytest.approx(default, abs=1e-4)
    assert default == pytest.approx(after, abs=1e-3) != at_clock
