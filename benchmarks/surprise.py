"""How well surprise scores find edges and bursts planted in a real stream.

Run it as `python -m benchmarks.surprise`.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks.embedders import read_events
from benchmarks.machine import describe_machine, measure
from benchmarks.public_sets import data_folder, only_option, print_markdown, seeds_option, set_file
from benchmarks.timed_run import STREAMER

SETS = "wikipedia", "uci"
EARLIER, REAL, STRAY, BURST = range(4)
LATER_SHARE, PLANTED_SHARE = 0.5, 0.01
BURST_TARGETS, BURST_SECONDS = 20, 60


@click.command(help=__doc__)
@seeds_option
@only_option("set", SETS)
def main(seeds: int, sets: tuple[str, ...]) -> None:
    folder = data_folder()
    click.echo(f"{describe_machine()}\n")
    headings = ["Random targets, by `surprise`", "Bursts, by `burst`", "By `volume_burst`"]
    print_markdown(["AUC", *headings], (row(folder, name, seeds) for name in sets))


def row(folder: Path, name: str, seeds: int) -> list[str]:
    events = read_events(set_file(folder, name))
    runs = np.array([aucs(events, seed) for seed in range(seeds)])
    return [name, *(f"{each.mean():.3f} ({each.min():.3f} at worst)" for each in runs.T)]


def aucs(real: pa.Table, seed: int) -> list[float]:
    """Each planted event against every real one of the later half; a null score counts as 0."""
    events, kinds = plant(real, seed)
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        file, state, out = (Path(folder, name) for name in ("events.parquet", "state", "scores"))
        pq.write_table(events, file)
        settings = [f"--set=seed={seed}", "--set=device=cpu"]
        measure([*STREAMER, "run", file, "--state", state, "--surprise", out, *settings])
        scores = pyarrow.json.read_json(out)

    def auc(kind: int, column: str) -> float:
        rows = np.isin(kinds, [REAL, kind])
        return roc_auc_score(kinds[rows] == kind, scores[column].fill_null(0).to_numpy()[rows])

    return [auc(STRAY, "surprise"), auc(BURST, "burst"), auc(BURST, "volume_burst")]


def plant(real: pa.Table, seed: int) -> tuple[pa.Table, NDArray[np.int64]]:
    """The stream in order of time, and each event's kind.

    Strays and bursts each add 1% to the later half. Each takes the source of a random event there,
    a random time between that event and the end, and targets drawn evenly from all in the file.
    """
    random = np.random.default_rng(seed)
    times, targets = real["timestamp"].to_numpy(), real["dst"].unique()
    first = int(len(real) * (1 - LATER_SHARE))
    count = round(PLANTED_SHARE * (len(real) - first))
    bursts = round(count / BURST_TARGETS)
    models = random.integers(first, len(real), count + bursts)
    starts = times[random.integers(models, len(real))]
    sizes = [1] * count + [BURST_TARGETS] * bursts
    drawn = np.concatenate([random.choice(len(targets), size, replace=False) for size in sizes])
    moments = starts.repeat(sizes)
    moments[count:] += random.integers(BURST_SECONDS, size=bursts * BURST_TARGETS)
    copies = real.take(models.repeat(sizes))
    columns = dict(zip(copies.column_names, copies.columns, strict=True))
    planted = pa.table(columns | {"timestamp": moments, "dst": targets.take(drawn)})
    lengths = first, len(real) - first, count, bursts * BURST_TARGETS
    kinds = np.repeat([EARLIER, REAL, STRAY, BURST], lengths)
    order = np.argsort(np.concatenate([times, moments]), kind="stable")
    return pa.concat_tables([real, planted]).take(order), kinds[order]


if __name__ == "__main__":
    main()
