"""What a classifier fitted on one snapshot loses on the snapshot 10% more events later.

Run it as `python -m benchmarks.stability`.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks.embedders import read_events
from benchmarks.public_sets import (
    config_of,
    data_folder,
    only_option,
    print_markdown,
    seeds_option,
    set_file,
)
from benchmarks.vectors import LABELLED_SETS
from streamer import Streamer
from streamer.evaluation.nodes import SPLITS, TEST_SHARE, Labels, unit_vectors_of
from streamer.snapshots.export import export
from streamer.snapshots.manifest import read_manifest

GROWTH = 1.1


@click.command(help=__doc__)
@seeds_option
@only_option("set", LABELLED_SETS)
def main(seeds: int, sets: tuple[str, ...]) -> None:
    folder = data_folder()
    print_markdown(
        ["Set", "Macro-F1 when fitted", "10% later", "Loss", "Worst seed's loss", "Drift"],
        (row(folder, name, seeds) for name in sets),
    )


def row(folder: Path, name: str, seeds: int) -> list[str]:
    events, labels = read_events(set_file(folder, name)), set_file(folder, name, "labels")
    before, after, drift = np.array([figures(events, labels, seed) for seed in range(seeds)]).T
    points = before.mean(), after.mean(), (before - after).mean(), (before - after).max()
    return [name, *(f"{each:.1f}" for each in points), f"{drift.mean():.3f}"]


def figures(events: pa.Table, labels_file: Path, seed: int) -> tuple[float, float, float]:
    """Macro-F1 on the same held-out nodes in both snapshots, and the drift between those."""
    cut, tables = round(len(events) / GROWTH), []
    with tempfile.TemporaryDirectory() as folder, Streamer(config=config_of(seed)) as engine:
        for part in events[:cut], events[cut:]:
            engine.learn(part)
            engine.rehearse()
            snapshot = export(engine, Path(folder))
            tables.append(pq.read_table(snapshot / "embeddings.parquet"))
        drift = read_manifest(snapshot)["drift"]["mean_cosine_distance"]
    labels = Labels(labels_file, tables[0])
    first, later = (labels.attached_to(table) for table in tables)
    classes, vectors = first["label"].to_numpy(), [unit_vectors_of(first), unit_vectors_of(later)]
    splits, scores = StratifiedShuffleSplit(SPLITS, test_size=TEST_SHARE, random_state=seed), []
    for train, test in splits.split(classes, classes):
        classifier = LogisticRegression().fit(vectors[0][train], classes[train])
        guesses = [classifier.predict(each[test]) for each in vectors]
        scores.append([100 * f1_score(classes[test], each, average="macro") for each in guesses])
    return (*np.mean(scores, axis=0), drift)


if __name__ == "__main__":
    main()
