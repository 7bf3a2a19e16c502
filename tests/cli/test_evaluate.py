import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from streamer.evaluation.tables import MOST_RELATIONS, SCORERS
from tests.evaluation.helpers import PRESETS, table_of, two_communities
from tests.graph.helpers import random_stream
from tests.helpers import THREE_EVENTS, command


def test_evaluate_prints_the_same_figures_as_a_table_and_as_json_and_stores_nothing():
    command("generate", "--events", 2000, "--out", "shop.csv")
    result = json.loads(command("evaluate", "shop.csv", "--frozen", "--json").stdout)
    shown = command("evaluate", "shop.csv", "--frozen").stdout
    row = ["all", str(result["events"]), f"{result['ap']:.2f}", f"{result['mrr']:.3f}"]
    assert row in [line.split() for line in shown.splitlines()]
    new = result["new_pairs"]
    mrrs = [f"{new['scorers'][scorer]['mrr']:.3f}" for scorer in SCORERS]
    assert ["new", "pairs", str(new["events"]), *mrrs] in [
        line.split() for line in shown.splitlines()
    ]
    assert "Weights were frozen" in shown
    assert {path.name for path in Path().iterdir()} == {"three.csv", "shop.csv"}


def test_evaluate_names_a_missing_file():
    assert "gone.csv" in command("evaluate", "gone.csv", succeeds=False).stderr


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("events", ["1,a,a\n", "1,a,b\n2,b,a\n"], ids=["one event", "two events"])
def test_a_tiny_file_gets_a_report(preset, events):
    Path("tiny.csv").write_text("timestamp,src,dst\n" + events)
    settings = f"--set=model.preset={preset}", "--set=rehearsal.enabled=false"
    shown = command("evaluate", "tiny.csv", "--html", "report.html", "--json", *settings).stdout
    assert json.loads(shown)["events"] == events.count("\n") - 1
    page = Path("report.html").read_text()
    assert "<circle" in page
    assert "nan" not in page


@pytest.mark.parametrize("text", ["", "timestamp,src,dst\n"])
def test_a_file_with_no_event_is_refused(text):
    Path("empty.csv").write_text(text)
    assert "empty.csv" in command("evaluate", "empty.csv", succeeds=False).stderr


def test_rejected_records_are_counted():
    Path("three.csv").write_text(THREE_EVENTS + "soon,ann,bob\n")
    assert "Records rejected: 1." in command("evaluate", "three.csv").stdout


def test_the_terminal_lists_every_relation_and_compares_the_busiest():
    pq.write_table(table_of(random_stream(0, 600, relations=30)), "many.parquet")
    names = list(json.loads(command("evaluate", "many.parquet", "--json").stdout)["relations"])
    shown = command("evaluate", "many.parquet").stdout
    others = len(names) - MOST_RELATIONS
    assert [shown.count(name) for name in names] == [3] * MOST_RELATIONS + [1] * others
    assert f"the {others} relations with fewer events" in shown


def test_frozen_weights_do_not_change_the_vectors_that_are_classified():
    events, labels = two_communities()
    pq.write_table(events.set_column(0, "timestamp", [range(len(events))]), "events.parquet")
    Path("labels.csv").write_text(labels)
    arguments = "evaluate", "events.parquet", "--labels=labels.csv", "--set=model.preset=htne"
    live = json.loads(command(*arguments, "--json").stdout)["classification"]
    figures = f"Macro-F1 {live['macro_f1']:.1f} ± {live['macro_f1_deviation']:.1f}"
    assert figures in command(*arguments, "--frozen").stdout


@pytest.mark.parametrize(
    ("report", "message"), [("three.csv", "would overwrite"), ("gone/report.html", "no folder")]
)
def test_a_report_that_has_no_place_is_refused_at_once(report, message):
    assert message in command("evaluate", "three.csv", "--html", report, succeeds=False).stderr
    assert Path("three.csv").read_text() == THREE_EVENTS
