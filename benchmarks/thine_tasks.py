"""`thine`, `htne`, the default and DeepWalk on the three tasks of THINE's paper.

Run it as `python -m benchmarks.thine_tasks`.
"""

from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix

from benchmarks.embedders import DEEPWALK, embed, installed, read_events
from benchmarks.partners import link_auc, partners_in, precisions
from benchmarks.public_sets import data_folder, only_option, print_markdown, seeds_option, set_file
from streamer.evaluation.arrays import Array
from streamer.evaluation.nodes import Labels, unit_vectors_of, vectors_of

# Partners are the sources of this relation that share a target.
PARTNER_RELATIONS = {"thine-aminer": "writes", "thine-yelp": "reviews"}
MODELS = "thine", "htne", "hawkes", DEEPWALK
TRAINED_ON_DISTANCES = "thine", "htne"
LEARNED_SHARE = 0.8
TOPS = 5, 10
# Huang et al., IJCAI 2021.
PAPER_AUC = {
    "thine-aminer": {"thine": "91.16", DEEPWALK: "77.07"},
    "thine-yelp": {"thine": "79.33", DEEPWALK: "50.32"},
}
PAPER_PRECISION = {"thine-aminer": {"thine": "14.05", "htne": "9.98", DEEPWALK: "9.81"}}
DIFFERENCES = """\
Unlike the paper: thine-aminer has no citations, and is cut at 80% of its events, not of its period;
the queries are all earlier nodes with a later partner, as the paper's were not released; the
presets make one pass with their default settings. So compare ratios, not levels."""


@click.command(help=__doc__)
@seeds_option
@only_option("set", PARTNER_RELATIONS)
@only_option("model", MODELS)
def main(seeds: int, sets: tuple[str, ...], models: tuple[str, ...]) -> None:
    folder, present = data_folder(), installed(models)
    print_markdown(
        ["Set", "Model", "Macro-F1", "Link AUC", "P@5", "P@10", "Paper's AUC", "Paper's P@5"],
        (row(folder, name, model, seeds) for name in sets for model in present),
    )
    click.echo(DIFFERENCES)


def row(folder: Path, name: str, model: str, seeds: int) -> list[str]:
    figures = np.mean([three_tasks(folder, name, model, seed) for seed in range(seeds)], axis=0)
    paper = [table.get(name, {}).get(model, "") for table in (PAPER_AUC, PAPER_PRECISION)]
    return [name, model, *(f"{figure:.2f}" for figure in figures), *paper]


def three_tasks(folder: Path, name: str, model: str, seed: int) -> list[float]:
    events = read_events(set_file(folder, name))

    def vectors_and_partners(embeddings: pa.Table, events: pa.Table) -> tuple[Array, csr_matrix]:
        shared = events.filter(pc.field("relation") == PARTNER_RELATIONS[name])
        # Sorted, so that every model meets the same random pairs.
        nodes = embeddings.filter(pc.field("type") == shared["src_type"][0]).sort_by("id")
        vectors = vectors_of(nodes) if model in TRAINED_ON_DISTANCES else unit_vectors_of(nodes)
        return vectors, partners_in(shared, nodes["id"].combine_chunks())

    whole = embed(model, events, seed)
    labels = Labels(set_file(folder, name, "labels"), whole)
    is_early = pc.field("timestamp") <= last_learned_time(name, events["timestamp"].to_numpy())
    early = embed(model, events.filter(is_early), seed)
    return [
        labels.classify(whole, seed)["macro_f1"],
        link_auc(*vectors_and_partners(whole, events), seed),
        *precisions(*vectors_and_partners(early, events.filter(~is_early)), TOPS),
    ]


def last_learned_time(name: str, times: Array) -> int:
    if name == "thine-aminer":  # the last fifth of its period holds only 0.3% of its events
        return int(np.quantile(times, LEARNED_SHARE))
    return int(times.min() + LEARNED_SHARE * np.ptp(times))


if __name__ == "__main__":
    main()
