import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import (
    THREE_EVENTS,
    bits_of,
    command,
    csv_lines,
    engine,
    exported,
    shop,
    status_of,
    vectors_of,
)

OUT = Path("out")


def run(*arguments, **options):
    return command("run", *arguments, "--state", "state", "--export", OUT, **options)


def quick_run(*arguments, **options):
    return run(*arguments, "--no-rehearsal", **options)


def write(name, lines):
    Path(name).write_text("".join(lines))
    return name


def test_three_events_need_no_settings_and_the_summary_says_where_the_output_is():
    summary = run("three.csv").stdout
    assert "Learned 3 events" in summary
    assert "3 nodes" in summary
    assert str(OUT / "latest" / "embeddings.parquet") in summary
    table = exported(OUT)
    assert table.column_names == ["type", "id", "vector", "events", "last_seen", "key"]
    assert table.drop_columns(["vector", "key"]).to_pydict() == {
        "type": ["node"] * 3,
        "id": ["ann", "bob", "cy"],
        "events": [2, 2, 2],
        "last_seen": [3, 2, 3],
    }
    assert (np.linalg.norm(vectors_of(table), axis=1) > 0).all()
    manifest = json.loads((OUT / "latest" / "manifest.json").read_text())
    assert (manifest["rows"], manifest["events"]) == (3, 3)


@pytest.mark.parametrize("source", ["e.csv", "e.csv.gz", "e.jsonl", "e.parquet", "-"])
def test_every_kind_of_source_gives_the_bits_of_the_python_class(source):
    if source == "-":
        quick_run(source, input=command("generate", "--events", 500).stdout)
    else:
        command("generate", "--events", 500, "--out", source)
        quick_run(source)
    with engine(rehearsal={"enabled": False}) as streamer:
        streamer.learn(shop(500))
        streamer.rehearse()
        assert bits_of(exported(OUT)) == bits_of(streamer.embeddings())


def test_a_file_run_again_under_any_name_teaches_nothing():
    run("three.csv")
    before = bits_of(exported(OUT)), status_of("state")
    summary = run("three.csv", write("copy.csv", THREE_EVENTS)).stdout
    assert "Learned 0 events" in summary
    assert "Skipped 6 records" in summary
    assert (bits_of(exported(OUT)), status_of("state")) == before


def test_a_grown_file_continues_and_another_under_its_name_is_new():
    lines = csv_lines(shop(300))
    quick_run(write("shop.csv", lines[:201]))
    assert "Learned 100 events" in quick_run(write("shop.csv", lines)).stdout
    assert sum(exported(OUT)["events"].to_pylist()) == 2 * 300
    assert "Learned 3 events" in quick_run(write("shop.csv", THREE_EVENTS)).stdout


def test_no_rehearsal_gives_other_vectors():
    quick_run("three.csv")
    command("run", "three.csv", "--state", "rehearsed", "--export", "smooth")
    assert bits_of(exported(OUT)) != bits_of(exported(Path("smooth")))


def test_bad_records_are_counted_once_and_status_gives_their_place_and_reason():
    write("mixed.csv", [THREE_EVENTS, "31/31/2024,ann,bob\n", "5,\x1b[2J,1.0\n", "6,bob,ann\n"])
    assert "Rejected 2 records" in quick_run("mixed.csv").stdout
    assert "Rejected" not in quick_run("mixed.csv").stdout
    status = status_of("state")
    assert [status[name] for name in ("records", "events", "rejected", "nodes")] == [6, 4, 2, 3]
    shown = command("status", "--state", "state", color=True).stdout
    assert 'mixed.csv line 5: timestamp "31/31/2024"' in shown
    assert "mixed.csv line 6: dst" in shown
    assert "\x1b[2J" not in shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("timestamp,src,dst\n1,a,b\nsoon,a,b\nlater,a,b\n", "2 of 3 records were rejected"),
        ("timestamp,src,dst\n", "no records"),
        ("timestamp,from_whom,dst\n1,a,b\n", "src"),
    ],
)
@pytest.mark.parametrize("source", ["bad.csv", "-"])
def test_an_input_that_is_mostly_bad_fails_with_the_cause_and_no_export(source, text, cause):
    write("bad.csv", text)
    assert cause in run(source, input=text, succeeds=False).stderr
    assert not (OUT / "latest").exists()


def test_a_bad_file_teaches_nothing_and_does_not_undo_the_one_before_it():
    write("bad.csv", "timestamp,src,dst\n9,x,y\nsoon,a,b\nlater,a,b\n")
    quick_run("three.csv", "bad.csv", succeeds=False)
    assert status_of("state")["records"] == 3


def test_a_missing_file_is_named_before_anything_is_made():
    assert "gone.csv: there is no such file" in run("three.csv", "gone.csv", succeeds=False).stderr
    assert not Path("state").exists()


def test_an_export_folder_that_cannot_be_made_is_refused_before_learning():
    command("run", "three.csv", "--state", "state", "--export", "three.csv/out", succeeds=False)
    assert status_of("state")["events"] == 0


def test_a_second_process_on_one_state_is_refused_and_the_first_goes_on():
    second = [sys.executable, "-m", "streamer", "run", "three.csv", "--state", "state"]
    with engine("state") as streamer:
        result = subprocess.run(second, capture_output=True, text=True, timeout=120)
        streamer.learn(shop(10))
    assert result.returncode == 1
    assert "in use" in result.stderr
    assert "Traceback" not in result.stderr
    assert status_of("state")["events"] == 10


def test_set_beats_the_environment_which_beats_the_file_which_beats_the_state():
    quick_run("three.csv", "--set", "commit.every=1m", "--set", "model.dim=6")
    write("settings.toml", "[commit]\nevery = '2m'\n[model]\nrow_rate = 0.2\nweight_rate = 0.2\n")
    variables = {"STREAMER_MODEL_ROW_RATE": "0.3", "STREAMER_MODEL_WEIGHT_RATE": "0.3"}
    options = "--config", "settings.toml", "--set", "model.weight_rate=0.4"
    quick_run("-", *options, input=THREE_EVENTS, env=variables)
    settings = status_of("state")["settings"]
    assert settings["commit"]["every"] == "2m"
    assert [settings["model"][name] for name in ("dim", "row_rate", "weight_rate")] == [6, 0.3, 0.4]
    assert vectors_of(exported(OUT)).shape == (3, 6)


def test_wrong_settings_are_named():
    assert "'model.dim'" in run("three.csv", "--set", "dim=8", succeeds=False).stderr
    quick_run("three.csv")
    assert "seed is 0 in this state" in run("three.csv", "--set", "seed=1", succeeds=False).stderr
