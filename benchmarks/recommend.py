"""How much of the exhaustive top 10 is in `recommend`'s top 10, on public sets.

Run it as `python -m benchmarks.recommend`. It reads the sets under $STREAMER_DATA.
"""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.public_sets import config_of, data_folder, only_option, print_markdown, set_file
from streamer import Streamer

RELATIONS = {"wikipedia": "edit", "movielens-small": "rate"}
K = 10
LEARNED_FIRST = 0.85
HEADINGS = "Set", "Targets", "Next event's source", "The same, only new", "Any source"


class Figures(NamedTuple):
    name: str
    targets: int
    recalls: list[float]

    def row(self) -> list[str]:
        return [self.name, f"{self.targets:,}", *(f"{each:.1%}" for each in self.recalls)]


@click.command(help=__doc__)
@only_option("set", RELATIONS)
@click.option("--stops", type=click.IntRange(min=1), default=200, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(sets: list[str], stops: int, seed: int) -> None:
    folder = data_folder()
    print_markdown(HEADINGS, (measure(folder, name, stops, seed).row() for name in sets))


def measure(folder: Path, name: str, stops: int, seed: int) -> Figures:
    """Stops at evenly spaced events of the stream's last part, and asks before learning each."""
    as_text = csv.ConvertOptions(column_types={"src": pa.string(), "dst": pa.string()})
    events = csv.read_csv(set_file(folder, name), convert_options=as_text)
    rows = np.flatnonzero(pc.equal(events["relation"], RELATIONS[name]))
    later = rows[int(LEARNED_FIRST * len(rows)) :]
    random, learned, recalls = np.random.default_rng(seed), 0, []
    with Streamer(config=config_of(seed)) as engine:
        for row in later[np.linspace(0, len(later) - 1, stops).astype(int)]:
            engine.learn(events[learned:row])
            learned, event = row, events.slice(row, 1).to_pylist()[0]
            past = events[:row].filter(pc.field("relation") == event["relation"])
            sources = past["src"].unique().to_pylist()
            # A source with no event yet gets the popular targets, which is another question.
            src = event["src"] if event["src"] in sources else past["src"][-1].as_py()
            anyone = sources[random.integers(len(sources))]
            targets = engine.embeddings(event["dst_type"])["id"].combine_chunks()
            met = past.filter(pc.field("src") == src)["dst"].unique()
            new = targets.filter(pc.invert(pc.is_in(targets, met)))
            recalls.append(
                [
                    recall(engine, event | {"src": src}, targets, only_new=False),
                    recall(engine, event | {"src": src}, new, only_new=True),
                    recall(engine, event | {"src": anyone}, targets, only_new=False),
                ]
            )
    return Figures(name, len(targets), np.mean(recalls, 0).tolist())


def recall(engine: Streamer, event: dict[str, str], targets: pa.Array, *, only_new: bool) -> float:
    names = {column: event[column] for column in ("src_type", "src", "relation", "dst_type")}
    columns = {column: pa.repeat(value, len(targets)) for column, value in names.items()}
    scores = engine.score(pa.table(columns | {"dst": targets}))
    exhaustive = targets.take(np.argsort(-scores, kind="stable")[:K]).to_pylist()
    found = engine.recommend(**names, k=K, only_new=only_new)["targets"]
    return len({each["id"] for each in found} & set(exhaustive)) / len(exhaustive)


if __name__ == "__main__":
    main()
