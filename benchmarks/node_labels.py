"""Node classification from features and a share of the labels, as the export predicts it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

from benchmarks.embedders import read_events
from benchmarks.public_sets import set_file
from streamer import Streamer
from streamer.events import NodeBatch

LABELLED_SHARE = 0.2


def learn_nodes(engine: Streamer, nodes: pa.Table) -> list[tuple[int, str]]:
    """`nodes` has `type`, `id`, and `features` or `label` or both. Returns the rows refused."""

    def column(name: str, kind: pa.DataType) -> pa.Array:
        is_given = name in nodes.column_names
        return nodes[name].combine_chunks().cast(kind) if is_given else pa.nulls(len(nodes), kind)

    text = {name: column(name, pa.large_string()) for name in ("type", "id", "label")}
    features = column("features", pa.large_list(pa.float32()))
    engine.commits.has_changes = True
    return engine._learner.learn_nodes(
        NodeBatch(**text, features=features, place=np.arange(len(nodes)))
    )


def macro_f1(folder: Path, name: str, config: dict[str, Any]) -> float:
    """On the nodes whose labels the engine never saw. The split is stratified, and by the seed."""
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(("id", "label"), pa.string()))
    labels = csv.read_csv(set_file(folder, name, "labels"), convert_options=as_text)
    given, hidden = train_test_split(
        np.arange(len(labels)),
        train_size=LABELLED_SHARE,
        stratify=labels["label"].to_pylist(),
        random_state=config["seed"],
    )
    with Streamer(config=config) as engine:
        learn_nodes(engine, pq.read_table(folder / name / "features.parquet"))
        learn_nodes(engine, labels.take(given))
        engine.learn(read_events(set_file(folder, name)))
        engine.rehearse()
        predicted = engine.embeddings().select(["type", "id", "predicted_label"])
    both = labels.take(hidden).join(predicted, ["type", "id"])
    return 100 * f1_score(
        *(both[key].to_pylist() for key in ("label", "predicted_label")), average="macro"
    )
