"""From node records to exported rows, with nothing replaced on the way."""

import numpy as np

from tests.helpers import bits_of, command, engine, exported, status_of, vectors_of
from tests.sources.reading import json_lines

USERS = 20
EVENTS = [{"timestamp": n, "src": f"u{n % USERS}", "dst": f"i{n % 4}"} for n in range(1, 200)]
# The last of them has no edge.
FEATURES = [{"id": f"u{n}", "features": [n % 2, 1 - n % 2]} for n in range(USERS + 1)]
LABELS = [{"id": f"u{n}", "label": ["even", "odd"][n % 2]} for n in range(USERS // 2)]


def assert_all_are_classified(embeddings):
    rows = {row["id"]: row for row in embeddings.to_pylist()}
    for node in FEATURES:
        assert rows[node["id"]]["predicted_label"] in ("even", "odd")
        assert 0.5 <= rows[node["id"]]["confidence"] <= 1
    assert rows[f"u{USERS}"]["events"] == 0
    assert np.isfinite(vectors_of(embeddings)).all()


def test_rows_given_to_learn_are_classified_alike_however_they_are_chunked():
    rows, results = [*FEATURES, *EVENTS[:100], *LABELS, *EVENTS[100:]], []
    for size in len(rows), 7:
        with engine() as streamer:
            for start in range(0, len(rows), size):
                streamer.learn(rows[start : start + size])
            streamer.rehearse()
            assert streamer.status()["node_records"] == len(FEATURES) + len(LABELS)
            results.append(streamer.embeddings())
    assert_all_are_classified(results[0])
    assert bits_of(results[0]) == bits_of(results[1])


def test_files_of_nodes_reach_the_export_also_from_a_run_with_no_source(tmp_path):
    for name, rows in {"events": EVENTS, "features": FEATURES, "labels": LABELS}.items():
        (tmp_path / name).write_text(json_lines(rows))
    options = "--state", tmp_path / "state", "--export", tmp_path / "out"
    command("run", "--nodes", tmp_path / "features", *options)
    assert exported(tmp_path / "out").num_rows == len(FEATURES)
    nodes = "--nodes", tmp_path / "features", "--nodes", tmp_path / "labels"
    command("run", tmp_path / "events", *nodes, *options)
    assert_all_are_classified(exported(tmp_path / "out"))
    assert status_of(tmp_path / "state")["node_records"] == len(FEATURES) + len(LABELS)
