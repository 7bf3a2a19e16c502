"""Node classification: how well a linear model tells labels from the exported vectors."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamer.errors import InputError, SettingsError
from streamer.evaluation.arrays import Array
from streamer.events import EventBatch

COLUMNS = ["type", "id", "label"]
NODE = ["type", "id"]
SPLITS = 20
TEST_SHARE = 0.2
# With fewer nodes, a label's share of a split's test part is less than one node.
LEAST_NODES_PER_LABEL = 5


class Labels:
    """Read and checked before any learning, so that a mistake costs no long run."""

    def __init__(self, path: Path, events: EventBatch) -> None:
        if not find_spec("sklearn"):
            raise SettingsError(
                "node classification needs scikit-learn; install streamer with its `labels` "
                "extra, or run: pip install scikit-learn"
            )
        given = _read(path)
        known = given.join(_nodes_of(events), NODE, join_type="left semi")
        counts = known.group_by("label").aggregate([([], "count_all")])
        common = counts.filter(pc.field("count_all") >= LEAST_NODES_PER_LABEL)["label"]
        if len(common) < 2:
            raise InputError(
                f"{path}: classification needs two labels with {LEAST_NODES_PER_LABEL} nodes "
                f"each, and the events name {len(known):,} of these {len(given):,} nodes; "
                "check that types and ids are spelled as in the events"
            )
        self._table = known.filter(pc.is_in(known["label"], common.combine_chunks()))
        self._counts = {
            "labels": len(common),
            "unknown_nodes": len(given) - len(known),
            "rare_label_nodes": len(known) - len(self._table),
        }

    def attached_to(self, embeddings: pa.Table) -> pa.Table:
        """The labelled rows of `embeddings`, in their order, with a `label` column."""
        rows = embeddings.select(NODE).append_column("row", pa.array(np.arange(len(embeddings))))
        found = rows.join(self._table, NODE, join_type="inner").sort_by("row")
        return embeddings.take(found["row"]).append_column("label", found["label"])

    def classify(self, embeddings: pa.Table, seed: int) -> dict[str, Any]:
        """Macro-F1 and accuracy in percent, over stratified splits."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

        labelled = self.attached_to(embeddings)
        splits = StratifiedShuffleSplit(SPLITS, test_size=TEST_SHARE, random_state=seed % 2**32)
        scores = cross_validate(
            LogisticRegression(),
            unit_vectors_of(labelled),
            labelled["label"].to_numpy(),
            cv=splits,
            scoring=["f1_macro", "accuracy"],
        )
        return {
            "nodes": len(labelled),
            **self._counts,
            "macro_f1": 100 * float(scores["test_f1_macro"].mean()),
            "macro_f1_deviation": 100 * float(scores["test_f1_macro"].std()),
            "accuracy": 100 * float(scores["test_accuracy"].mean()),
        }


def unit_vectors_of(embeddings: pa.Table) -> Array:
    column = embeddings["vector"].combine_chunks()
    vectors = column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    scaled: Array = vectors / np.where(lengths > 0, lengths, 1)
    return scaled


def _read(path: Path) -> pa.Table:
    """One row per node that has a label."""
    as_text = csv.ConvertOptions(
        column_types=dict.fromkeys(COLUMNS, pa.string()), include_columns=COLUMNS
    )
    try:
        table = csv.read_csv(path, convert_options=as_text)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: {error}; labels must be a CSV file with the columns {','.join(COLUMNS)}"
        ) from None
    table = table.filter(pc.field("label") != "").group_by(COLUMNS).aggregate([])
    counts = table.group_by(NODE).aggregate([([], "count_all")])
    if clashes := counts.filter(pc.field("count_all") > 1)[:1].to_pylist():
        raise InputError(
            f'{path}: {clashes[0]["type"]} "{clashes[0]["id"]}" has more than one label; '
            "give each node one"
        )
    return table


def _nodes_of(events: EventBatch) -> pa.Table:
    ends = [events.src_type, events.src], [events.dst_type, events.dst]
    nodes = pa.concat_tables(pa.table(end, names=NODE) for end in ends).group_by(NODE).aggregate([])
    return nodes.cast(pa.schema(dict.fromkeys(NODE, pa.string())))
