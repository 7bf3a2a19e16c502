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

LABELLED_SHARE = 0.2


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
        engine.learn(pq.read_table(folder / name / "features.parquet"))
        engine.learn(labels.take(given))
        engine.learn(read_events(set_file(folder, name)))
        engine.rehearse()
        predicted = engine.embeddings().select(["type", "id", "predicted_label"])
    both = labels.take(hidden).join(predicted, ["type", "id"])
    return 100 * f1_score(
        *(both[key].to_pylist() for key in ("label", "predicted_label")), average="macro"
    )
