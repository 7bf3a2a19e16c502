"""What spilling costs on mathoverflow: accuracy, exactness and the time of a query.

Run it as `python -m benchmarks.spilled`, with the public data sets in STREAMER_DATA.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, median

import click
import pyarrow as pa
import pyarrow.csv

from benchmarks.public_sets import config_of, data_folder, print_markdown, seeds_option, set_file
from streamer import Streamer
from streamer.evaluation.assessment import assess

ASKED = 20


def milliseconds(query: Callable[[str], object], ids: Sequence[str]) -> str:
    times = []
    for each in ids:
        started = time.perf_counter()
        query(each)
        times.append(time.perf_counter() - started)
    return f"{1000 * median(times):.1f}"


def row(
    path: Path, events: pa.Table, counts: Counter[str], limit: int | str, seeds: int
) -> list[str]:
    configs = [config_of(seed) | {"memory.max_nodes": limit} for seed in range(seeds)]
    runs = [assess(path, each, frozen=False, negatives="random").figures for each in configs]
    with tempfile.TemporaryDirectory() as folder, Streamer(folder, configs[0]) as streamer:
        streamer.learn(events)
        streamer.commit()
        nodes = streamer.embeddings()
        exported = dict(zip(nodes["id"].to_pylist(), nodes["events"].to_pylist(), strict=True))
        ids, relation = list(counts)[:: len(counts) // ASKED], events["relation"][0].as_py()
        return [
            str(limit),
            f"{mean(run['scorers']['intensity']['mrr'] for run in runs):.3f}",
            f"{nodes.num_rows:,} of {len(counts):,}",
            f"{sum(exported.get(node) != count for node, count in counts.items()):,}",
            milliseconds(streamer.embedding, ids),
            milliseconds(lambda node: streamer.recommend(node, relation), ids),
            milliseconds(streamer.similar, ids),
        ]


@click.command(help=__doc__)
@seeds_option
def main(seeds: int) -> None:
    path = set_file(data_folder(), "mathoverflow")
    events = pyarrow.csv.read_csv(path)
    ends = zip(events["src"].to_pylist(), events["dst"].to_pylist(), strict=True)
    counts = Counter(str(node) for pair in ends for node in dict.fromkeys(pair))
    queries = [f"`{name}`, ms" for name in ("embedding", "recommend", "similar")]
    print_markdown(
        ["`memory.max_nodes`", "MRR", "Nodes exported", "Wrong counts", *queries],
        (row(path, events, counts, limit, seeds) for limit in ("auto", len(counts) // 10)),
    )


if __name__ == "__main__":
    main()
