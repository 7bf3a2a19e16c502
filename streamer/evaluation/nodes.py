"""Node classification: how well a linear model tells labels from the exported vectors."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.errors import InputError, SettingsError
from streamer.evaluation.arrays import Array
from streamer.evaluation.labels import read_labels
from streamer.events import EventBatch

NODE = ["type", "id"]
SPLITS = 20
TEST_SHARE = 0.2
# With fewer nodes, a label's share of a split's test part is less than one node.
LEAST_NODES_PER_LABEL = 5


class Labels:
    """Read and checked before any learning, so that a mistake costs no long run."""

    def __init__(self, path: Path, nodes: pa.Table) -> None:
        """`nodes` has the `type` and `id` of each node that will have a vector."""
        if not find_spec("sklearn"):
            raise SettingsError(
                "node classification needs scikit-learn; install streamer with its `labels` "
                "extra, or run: pip install scikit-learn"
            )
        given = read_labels(path)
        known = given.join(nodes.select(NODE), NODE, join_type="left semi")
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
        """The labelled rows, with a `label` column. Sorted, so all models meet the same splits."""
        rows = embeddings.select(NODE).append_column("row", pa.array(np.arange(len(embeddings))))
        found = rows.join(self._table, NODE, join_type="inner").sort_by(
            [(name, "ascending") for name in NODE]
        )
        return embeddings.take(found["row"]).append_column("label", found["label"])

    def classify(self, embeddings: pa.Table, seed: int) -> dict[str, Any]:
        """Macro-F1 and accuracy in percent, over stratified splits."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

        labelled = self.attached_to(embeddings)
        # As numbers, because each split sorts its labels many times.
        labels = pc.rank(labelled["label"], tiebreaker="dense").to_numpy().astype(np.int64)
        splits = StratifiedShuffleSplit(SPLITS, test_size=TEST_SHARE, random_state=seed % 2**32)
        scores = cross_validate(
            LogisticRegression(),
            unit_vectors_of(labelled),
            labels,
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


def vectors_of(embeddings: pa.Table) -> Array:
    column = embeddings["vector"].combine_chunks()
    vectors: Array = column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return vectors


def unit_vectors_of(embeddings: pa.Table) -> Array:
    vectors = vectors_of(embeddings)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    scaled: Array = vectors / np.where(lengths > 0, lengths, 1)
    return scaled


def nodes_of(events: EventBatch) -> pa.Table:
    ends = [events.src_type, events.src], [events.dst_type, events.dst]
    nodes = pa.concat_tables(pa.table(end, names=NODE) for end in ends).group_by(NODE).aggregate([])
    return nodes.cast(pa.schema(dict.fromkeys(NODE, pa.string())))
