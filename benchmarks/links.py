"""Link prediction in one pass with default settings, beside the best published figures.

Run it as `python -m benchmarks.links`.
"""

from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click

from benchmarks.public_sets import (
    config_of,
    data_folder,
    only_option,
    print_markdown,
    seeds_option,
    set_file,
)
from streamer.evaluation.assessment import assess
from streamer.evaluation.tables import DIGITS, Figures


class Measure(NamedTuple):
    set_name: str
    key: str
    published: str = ""
    negatives: str = "random"
    relation: str | None = None


MEASURES = (
    Measure("uci", "ap", "97.35 (TPNet)"),
    Measure("wikipedia", "ap", "99.32 (TPNet, with edge features)"),
    Measure("uci", "mrr", "0.793 (MambaTG-R)"),
    Measure("wikipedia", "mrr", "0.902 (FreeDyG)"),
    Measure("wikipedia", "mrr", "0.827 (TPNet)", negatives="all"),
    Measure("mathoverflow", "mrr"),
    Measure("movielens-small", "mrr", relation="user rate movie"),
)
WEIGHTS = "frozen", "live"


@click.command(help=__doc__)
@seeds_option
@only_option("set", dict.fromkeys(measure.set_name for measure in MEASURES))
@only_option("weight", WEIGHTS)
def main(seeds: int, sets: tuple[str, ...], weights: tuple[str, ...]) -> None:
    folder = data_folder()
    ours = [f"Weights {each}" for each in weights]
    print_markdown(
        ["Set", "Measure", "Best published", *ours, "Last contact", "Popularity", "EdgeBank"],
        (row(folder, each, weights, seeds) for each in MEASURES if each.set_name in sets),
    )


def row(folder: Path, measure: Measure, weights: tuple[str, ...], seeds: int) -> list[str]:
    def cell(scorer: str, weight: str) -> str:
        path = set_file(folder, measure.set_name)
        runs = [evaluated(path, seed, weight, measure.negatives) for seed in range(seeds)]
        groups = [run["relations"][measure.relation] if measure.relation else run for run in runs]
        value = mean(group["scorers"][scorer][measure.key] for group in groups)
        return f"{value:.{DIGITS[measure.key]}f}"

    return [
        measure.set_name + (f", `{measure.relation.split()[1]}`" if measure.relation else ""),
        measure.key.upper() + (" against all targets" if measure.negatives == "all" else ""),
        measure.published,
        *(cell("intensity", weight) for weight in weights),
        *(cell(baseline, weights[0]) for baseline in ("last_contact", "popularity", "edgebank")),
    ]


@cache
def evaluated(path: Path, seed: int, weight: str, negatives: str) -> Figures:
    return assess(path, config_of(seed), frozen=weight == "frozen", negatives=negatives).figures


if __name__ == "__main__":
    main()
