import gzip

import numpy as np
import pyarrow as pa
import pytest

from streamer import InputError
from streamer.evaluation.labels import read_labels
from streamer.evaluation.nodes import Labels
from tests.evaluation.helpers import evaluated, two_communities
from tests.helpers import shop


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.mark.parametrize(
    "text",
    [
        "type,id,label\nuser,007,café\nuser,NA,1\n",
        "\ufeffType;ID;Label\r\n\r\nuser;007;café\r\n;;\r\nuser;NA;1",
        'type, id, label\nuser, "007", café\nuser, NA, 1\n',
        "label\tnote\tid\ttype\ncafé\ta, b\t007\tuser\n1 \t\tNA\tuser\n",
        "type,id,label\nuser,007,café\nuser,007,café\nuser,8,\nuser,NA,1\n",
    ],
)
def test_labels_are_read_as_text_however_they_were_saved(path, text):
    path.write_bytes(text.encode())
    expected = {"type": ["user", "user"], "id": ["007", "NA"], "label": ["café", "1"]}
    assert read_labels(path).to_pydict() == expected


def test_labels_may_be_gzipped_and_need_no_type(tmp_path):
    (tmp_path / "labels.csv.gz").write_bytes(gzip.compress(b"id,label\n1,a\n"))
    expected = [{"type": "node", "id": "1", "label": "a"}]
    assert read_labels(tmp_path / "labels.csv.gz").to_pylist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must be a header"),
        (b"node,class\n1,a\n", "must be a header"),
        (b"id,label\n1,a\n2,b,c\n", "line 3: the record has 3 fields"),
        (b"id,label\n1,a\n1,b\n", 'line 3: node "1" already has the label "a"'),
        (b'id,label\n1,"a\n2,b\n', "CSV file"),
        (b"id,label\n1,caf\xe9\n", "UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_labels(path)


def test_labels_of_nodes_that_the_events_lack_are_refused_before_learning(tmp_path, path):
    path.write_text("id,label\n" + "".join(f"{node},{node % 2}\n" for node in range(20)))
    progress = []
    with pytest.raises(InputError, match="name 0 of these 20 nodes"):
        evaluated(tmp_path, shop(50), labels_path=path, report_progress=progress.append)
    assert not progress


def test_random_vectors_classify_at_chance_and_the_order_of_nodes_does_not_matter(path):
    path.write_text("id,label\n" + "".join(f"{node},{node % 2}\n" for node in range(400)))
    values = np.random.default_rng(0).normal(size=400 * 8)
    vectors = pa.FixedSizeListArray.from_arrays(values, 8)
    nodes = pa.table({"type": ["node"] * 400, "id": list(map(str, range(400))), "vector": vectors})
    result = Labels(path, nodes).classify(nodes, 0)
    assert result["macro_f1"] == pytest.approx(50, abs=8)
    assert Labels(path, nodes).classify(nodes[::-1], 0) == result


def test_a_static_graph_is_classified_and_nodes_left_out_are_counted(tmp_path, path):
    events, labels = two_communities()
    path.write_text(labels + "user,absent,a\nnode,0,rare\nnode,1,rare\n")
    figures = evaluated(tmp_path, events, labels_path=path, frozen=True)
    result = figures["classification"]
    assert (figures["events"], figures["mrr"], figures["timeline"]) == (0, None, [])
    assert (result["nodes"], result["unknown_nodes"], result["rare_label_nodes"]) == (60, 1, 2)
    assert result["macro_f1"] > 95
