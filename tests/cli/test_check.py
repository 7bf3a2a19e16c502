"""`streamer check`, and the configs in examples/."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.engine.ledger import COUNTS
from tests.helpers import command, status_of

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKETPLACE = EXAMPLES / "marketplace.jsonl", "--config", EXAMPLES / "marketplace.toml"
PAYMENTS = EXAMPLES / "payments.csv", "--config", EXAMPLES / "payments.toml"


def report_of(*arguments, **options):
    return json.loads(command("check", *arguments, "--json", **options).stdout)


@pytest.mark.parametrize(
    ("example", "counts"),
    [
        (MARKETPLACE, [40, 38, 1, 1, 0, 43, 0, 0, 0, 0]),
        (PAYMENTS, [31, 30, 0, 1, 0, 114, 0, 0, 3, 0]),
    ],
)
def test_a_check_of_each_example_foretells_its_run(example, counts, tmp_path):
    report = report_of(*example)
    command("run", *example, "--state", tmp_path / "state", "--no-rehearsal")
    status = status_of(tmp_path / "state")
    assert [report[key] for key in COUNTS] == [status[key] for key in COUNTS] == counts
    assert report["metapaths"] == status["metapaths"]
    assert [each["name"] for each in report["relations"]] == [
        r["name"] for r in status["relations"]
    ]


def test_it_shows_records_with_their_edges_and_loads_no_torch(tmp_path):
    program = (
        "import sys; from streamer.cli import main; main(standalone_mode=False)\n"
        "assert not {'torch', 'rocksdict'} & set(sys.modules)"
    )
    before = list(tmp_path.iterdir())
    shown = subprocess.check_output(
        [sys.executable, "-c", program, "check", *MARKETPLACE], cwd=tmp_path, text=True
    )
    assert "+ user '007' buy product 'POT-01' at 2025-03-01T09:29:32Z, weight 6" in shown
    assert "    filtered\n" in shown
    assert "    duplicate\n" in shown
    assert list(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("first", "last", "span"),
    [
        (
            1706702400000,
            1706788800000,
            ["2024-01-31T12:00:00Z", "2024-02-01T12:00:00Z", "Unix milliseconds"],
        ),
        (1999, 2024, [1999, 2024, "plain numbers, such as years"]),
    ],
)
def test_the_time_span_is_given_as_dates_where_it_has_any(first, last, span):
    report = report_of("-", input=f"a b {last}\nb c {first}\n")
    assert list(report["time"].values()) == span


def test_mostly_rejects_fail_after_they_are_shown(tmp_path):
    (tmp_path / "e.csv").write_text("time,src,dst\n1/2/2024,a,b\n3/4/2024,a,b\n5,a,b\n")
    result = command("check", tmp_path / "e.csv", "--set", "relations.by.fact=true", succeeds=False)
    assert "2 rejected like" in result.stdout
    assert "set time.format" in result.stdout
    assert "relations.by is set, but no edge has that relation" in result.stdout


def test_a_mistyped_path_is_named_even_if_edges_come_without_it():
    assert report_of(*MARKETPLACE)["unseen_fields"] == []
    shown = command("check", *MARKETPLACE, "--set", "mapping.event_id=idd").stdout
    assert "The mapping names idd, but no record has a value there" in shown


def test_it_shows_node_records_and_what_each_type_has(tmp_path):
    path = tmp_path / "nodes.csv"
    path.write_text('type,id,features,label\np,1,"[1,2]",a\np,2,[1],\np,3,,b\np,4,[x],a\n')
    report = report_of("--nodes", path, *MARKETPLACE[1:])
    assert (report["learned"], report["node_records"], report["rejected"]) == (3, 3, 1)
    sizes = [{"size": 2, "records": 1}, {"size": 1, "records": 1}]
    assert report["node_types"] == [
        {"type": "p", "records": 3, "features": sizes, "labelled": 2, "labels": 2}
    ]
    assert "= p '1' has 2 features and label 'a'" in command("check", path).stdout
