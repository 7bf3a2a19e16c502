"""The HTML report: one file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from streamer.errors import ExportError
from streamer.evaluation import charts, tables
from streamer.evaluation.portrait import MOST_PATHS, Portrait

QUALITY_PLOTS = (
    ("MRR, all events", "mrr", ""),
    ("AP, all events", "ap", ""),
    ("MRR, repeated pairs", "mrr", "repeated_pairs"),
    ("MRR, new pairs", "mrr", "new_pairs"),
)


def write_report(path: Path, name: str, figures: tables.Figures, portrait: Portrait) -> None:
    """`name` is that of the file evaluated."""
    try:
        # A file's name need not be valid Unicode.
        path.write_text(_page(name, figures, portrait), "utf-8", "replace")
    except OSError as error:
        raise ExportError(f"{path}: cannot write the report: {error.strerror or error}") from None


def _page(name: str, figures: tables.Figures, portrait: Portrait) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamer.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    explained = portrait.explanations
    relations, paths = explained["relations"][:MOST_PATHS], explained["metapaths"][:MOST_PATHS]
    moments = explained["over_time"]
    return templates.get_template("report.html").render(
        name=name,
        figures=figures,
        tables=tables,
        width=charts.WIDTH,
        height=charts.HEIGHT,
        quality=[
            charts.quality_chart(title, figures["timeline"], measure, group)
            for title, measure, group in QUALITY_PLOTS
            if figures.get(group, figures)[measure] is not None
        ],
        decay=[
            charts.decay_chart(f"Weight of {part}, by age", portrait.age_seconds, curves)
            for part, curves in portrait.decay.items()
        ],
        path_weights=portrait.path_weights,
        encoder_weights={
            caption: [(each["name"], each["weight"]) for each in ranked]
            for caption, ranked in {"Relations": relations, "Meta-paths": paths}.items()
            if ranked
        },
        over_time=moments and charts.path_chart(moments, [each["name"] for each in paths]),
        maps=[charts.map_chart(f"By {key}", groups) for key, groups in portrait.maps.items()],
    )
