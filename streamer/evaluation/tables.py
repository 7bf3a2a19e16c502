"""An evaluation's figures in words and rows, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

BASELINES = {"popularity": "Popularity", "last_contact": "Last contact", "edgebank": "EdgeBank"}
SCORERS = {"intensity": "Intensity", "vectors": "Vectors", **BASELINES}
PAIR_GROUPS = {"repeated_pairs": "repeated pairs", "new_pairs": "new pairs"}
FLATTERING_GROUPS = {"self_loops": "self-loops", "first_seen_targets": "first-seen targets"}
DIGITS = {"ap": 2, "mrr": 3}
MOST_RELATIONS = 10
NEGATIVES = {
    "random": "drawn evenly from the relation's targets",
    "historical": "the source's earlier targets, filled up with random ones",
    "all": "all of the relation's other targets for MRR, and a random one for AP",
}

Figures = Mapping[str, Any]
Whole = tuple[str, Figures]


class Row(NamedTuple):
    label: str
    is_part: bool  # of the last row that is not
    events: str
    cells: list[str]  # one per scorer


class Headline(NamedTuple):
    label: str
    figure: str
    note: str


def rounded(figures: Figures, measure: str) -> str:
    value = figures[measure]
    return "-" if value is None else f"{value:.{DIGITS[measure]}f}"


def wholes(figures: Figures) -> tuple[list[Whole], list[Whole]]:
    """All events with the busiest relations, and then the relations that would crowd a page."""
    relations = list(figures["relations"].items()) if len(figures["relations"]) > 1 else []
    return [("all", figures), *relations[:MOST_RELATIONS]], relations[MOST_RELATIONS:]


def comparison(named: list[Whole], measure: str) -> list[Row]:
    """One measure, for every scorer and every group that has events."""

    def row(label: str, group: Figures, is_part: bool) -> Row:
        cells = [rounded(group["scorers"][scorer], measure) for scorer in SCORERS]
        return Row(label, is_part, f"{group['events']:,}", cells)

    rows = []
    for name, whole in named:
        rows.append(row(name, whole, is_part=False))
        rows += [row(label, part, is_part=True) for label, part in _parts(whole)]
    return rows


def headlines(figures: Figures) -> Iterator[Headline]:
    """The intensity's MRR against that of the best baseline."""
    for key, label in {"": "all events", **PAIR_GROUPS}.items():
        group = figures.get(key, figures)
        if group["mrr"] is not None:
            best = max((group["scorers"][name]["mrr"], name) for name in BASELINES)[1]
            theirs = rounded(group["scorers"][best], "mrr")
            yield Headline(f"MRR, {label}", rounded(group, "mrr"), f"{SCORERS[best]}: {theirs}")


def conditions(figures: Figures) -> str:
    model = f"Preset {figures['preset']}, seed {figures['seed']}."
    rejected = f" Records rejected: {figures['rejected']:,}." if figures["rejected"] else ""
    if not figures["events"]:
        return f"{model} No link was tested: the events are not spread over time.{rejected}"
    return (
        f"{model} Events tested: {figures['events']:,}, after {figures['earlier_events']:,} "
        f"earlier ones. Weights were {figures['weights']}. "
        f"Negatives were {NEGATIVES[figures['negatives']]}.{rejected}"
    )


def classification(result: Figures) -> str:
    return (
        f"Macro-F1 {result['macro_f1']:.1f} ± {result['macro_f1_deviation']:.1f} and accuracy "
        f"{result['accuracy']:.1f}, on {result['nodes']:,} nodes with {result['labels']:,} labels. "
        f"Left out: {result['unknown_nodes']:,} nodes that no event names, and "
        f"{result['rare_label_nodes']:,} whose label is too rare."
    )


def _parts(whole: Figures) -> Iterator[tuple[str, Figures]]:
    labels = PAIR_GROUPS | FLATTERING_GROUPS
    if whole["other_events"]["events"] < whole["events"]:
        labels["other_events"] = "neither loop nor first-seen"
    return ((label, whole[key]) for key, label in labels.items() if whole[key]["events"])
