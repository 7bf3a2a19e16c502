"""Whether a heavy-tailed weight harms `recommend`, on public sets.

Run it as `python -m benchmarks.weights`. It reads the sets under $STREAMER_DATA.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.public_sets import (
    config_of,
    data_folder,
    only_option,
    print_markdown,
    seeds_option,
    set_file,
)
from streamer import Streamer
from streamer.edge_rules import MAX_WEIGHT
from streamer.kernels import Array

K = 10
LEARNED_FIRST = 0.85
RELATIONS = {"online-retail": "buy", "tmall-2014": "view", "movielens-small": "rate"}
COLUMNS = ["timestamp", "src_type", "src", "relation", "dst_type", "dst"]
HEADINGS = "Set", "Weight", f"Precision at {K}", "Lowest seed", "Highest seed"


def _column(events: pa.Table, name: str) -> Array:
    return np.asarray(events[name], np.float64)


def _prices(events: pa.Table) -> Array:
    """Invented, one for each target. P(price > x) = 1 / x, which has no mean."""
    targets = events["dst"].combine_chunks().dictionary_encode()
    prices = 1 + np.random.default_rng(0).pareto(1, len(targets.dictionary))
    return prices[np.asarray(targets.indices)]


def _outliers(events: pa.Table) -> Array:
    return np.where(np.random.default_rng(0).random(len(events)) < 0.001, MAX_WEIGHT, 1)


# For the events of the relation that is tested. All others weigh 1.
WEIGHTS: dict[str, dict[str, Callable[[pa.Table], Array]]] = {
    "online-retail": {
        "quantity": lambda events: _column(events, "quantity"),
        "cents": lambda events: 100 * _column(events, "quantity") * _column(events, "unit_price"),
    },
    "tmall-2014": {"count": lambda events: _column(events, "count_all")},
    "movielens-small": {
        "cents": lambda events: 100 * _prices(events),
        "millionths": lambda events: _prices(events) / 1e6,
        "outliers": _outliers,
    },
}
KINDS = ["none", *dict.fromkeys(kind for kinds in WEIGHTS.values() for kind in kinds)]


@click.command(help=__doc__)
@only_option("set", RELATIONS)
@only_option("weight", KINDS)
@seeds_option
def main(sets: list[str], weights: list[str], seeds: int) -> None:
    folder = data_folder()
    cases = [(name, kind) for name in sets for kind in weights if kind in ("none", *WEIGHTS[name])]
    print_markdown(HEADINGS, (row_of(folder, name, kind, seeds) for name, kind in cases))


def row_of(folder: Path, name: str, kind: str, seeds: int) -> list[str]:
    past, later = split(folder, name, kind)
    each = [precision(past, later, RELATIONS[name], seed) for seed in range(seeds)]
    return [name, kind, *(f"{figure:.4f}" for figure in (np.mean(each), min(each), max(each)))]


def split(folder: Path, name: str, kind: str) -> tuple[pa.Table, dict[str, set[str]]]:
    """The events to learn, and for sources among them, the new targets that they chose later."""
    as_text = csv.ConvertOptions(column_types={"src": pa.string(), "dst": pa.string()})
    events = csv.read_csv(set_file(folder, name), convert_options=as_text)
    if "count" in WEIGHTS[name]:  # a day's identical events become one
        events = events.group_by(COLUMNS, use_threads=False).aggregate([([], "count_all")])
        events = events.sort_by("timestamp")
    is_tested = pc.equal(events["relation"], RELATIONS[name]).to_numpy()
    weight = np.ones(len(events)) if kind == "none" else WEIGHTS[name][kind](events)
    # A free item has an amount of 0, which would be rejected.
    weight = np.where(is_tested & (weight > 0), weight, 1).clip(max=MAX_WEIGHT)
    events = events.select(COLUMNS).append_column("weight", pa.array(weight))
    tested = events.filter(is_tested)
    is_past = pc.field("timestamp") <= int(np.quantile(tested["timestamp"], LEARNED_FIRST))
    met, later = _targets_by_source(tested.filter(is_past)), _targets_by_source(tested)
    new = {src: later[src] - met[src] for src in met}
    return events.filter(is_past), {src: chosen for src, chosen in new.items() if chosen}


def _targets_by_source(events: pa.Table) -> dict[str, set[str]]:
    targets = defaultdict(set)
    for src, dst in zip(events["src"].to_pylist(), events["dst"].to_pylist(), strict=True):
        targets[src].add(dst)
    return targets


def precision(past: pa.Table, later: dict[str, set[str]], relation: str, seed: int) -> float:
    hits = 0
    with Streamer(config=config_of(seed)) as engine:
        engine.learn(past)
        engine.rehearse()
        for src, chosen in later.items():
            found = engine.recommend(src, relation=relation, k=K, only_new=True)["targets"]
            hits += len(chosen & {each["id"] for each in found})
    return hits / (K * len(later))


if __name__ == "__main__":
    main()
