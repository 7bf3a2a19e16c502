"""The default model's vectors against DeepWalk on labels, and against ALS on new pairs.

Run it as `python -m benchmarks.vectors`.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import click
import numpy as np

from benchmarks.embedders import DEEPWALK, embed_timed, installed, read_events
from benchmarks.machine import describe_machine
from benchmarks.public_sets import (
    config_of,
    data_folder,
    has_peer,
    only_option,
    print_markdown,
    seeds_option,
    set_file,
)
from streamer.evaluation.links import predict_links
from streamer.evaluation.nodes import Labels
from streamer.evaluation.population import Population
from streamer.evaluation.protocol import run_test, tested_rows
from streamer.evaluation.replay import replay_of

LABELLED_SETS = "thine-aminer", "thine-yelp"
RANKED_RELATIONS = {"movielens-small": "user rate movie", "wikipedia": "user edit page"}


@click.command(help=__doc__)
@seeds_option
@only_option("set", [*LABELLED_SETS, *RANKED_RELATIONS])
@click.option("--peers/--no-peers", default=True, help="Also run DeepWalk and ALS, if installed.")
def main(seeds: int, sets: tuple[str, ...], peers: bool) -> None:
    folder = data_folder()
    if labelled := [name for name in sets if name in LABELLED_SETS]:
        models = installed(["hawkes", DEEPWALK] if peers else ["hawkes"])
        click.echo(f"{describe_machine()}\n")
        print_markdown(
            ["Set", "Model", "Macro-F1", "CPU seconds"],
            (row for name in labelled for row in classification_rows(folder, name, models, seeds)),
        )
    if ranked := [name for name in sets if name in RANKED_RELATIONS]:
        with_als = peers and has_peer("implicit")
        rivals = ["Popularity", "ALS"] if with_als else ["Popularity"]
        print_markdown(
            ["MRR on new pairs", "Events", "Vectors alone", *rivals, "Over the best rival"],
            (ranking_row(folder, name, with_als, seeds) for name in ranked),
        )


def classification_rows(
    folder: Path, name: str, models: list[str], seeds: int
) -> Iterator[list[str]]:
    events = read_events(set_file(folder, name))
    for model in models:
        scores, times = [], []
        for seed in range(seeds):
            embeddings, cpu_seconds = embed_timed(model, events, seed)
            labels = Labels(set_file(folder, name, "labels"), embeddings)
            scores.append(labels.classify(embeddings, seed)["macro_f1"])
            times.append(cpu_seconds)
        yield [name, model, f"{mean(scores):.1f}", f"{mean(times):.1f}"]


def ranking_row(folder: Path, name: str, with_als: bool, seeds: int) -> list[str]:
    path, relation = set_file(folder, name), RANKED_RELATIONS[name]
    counts, runs = zip(
        *(new_pair_mrrs(path, relation, with_als, seed) for seed in range(seeds)), strict=True
    )
    ours, *rivals = np.mean(runs, axis=0)
    return [
        f"{name}, `{relation.split()[1]}`",
        f"{counts[0]:,}",
        *(f"{mrr:.3f}" for mrr in (ours, *rivals)),
        f"{ours / max(rivals) - 1:+.1%}",
    ]


def new_pair_mrrs(path: Path, relation: str, with_als: bool, seed: int) -> tuple[int, list[float]]:
    """The number of test events, and their MRR by the vectors, by popularity and perhaps by ALS."""
    with replay_of(path, config_of(seed)) as replay:
        figures = predict_links(replay, frozen=False, negatives="random")
    group = figures["relations"][relation]["new_pairs"]
    mrrs = [group["scorers"][scorer]["mrr"] for scorer in ("vectors", "popularity")]
    if with_als:
        from benchmarks.als import RefittedAls

        population, test = Population(replay.events), tested_rows(replay.events.time)
        als = RefittedAls(population, test, relation, seed)
        summary = run_test(population, test, "random", seed, als.score)
        mrrs.append(summary.by_relation()[relation]["new_pairs"]["scorers"]["als"]["mrr"])
    return group["events"], mrrs


if __name__ == "__main__":
    main()
