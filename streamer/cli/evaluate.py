"""`streamer evaluate`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.display import print_json, print_table, progress_bar
from streamer.cli.options import FILE, json_option, settings_options
from streamer.evaluation import tables


@click.command()
@click.argument("file", type=FILE)
@click.option("--frozen", is_flag=True, help="Stop training where the test period starts.")
@click.option(
    "--negatives",
    type=click.Choice(list(tables.NEGATIVES)),
    default="random",
    show_default=True,
    help="Rank against random targets, the source's earlier ones, or all.",
)
@click.option("--labels", type=FILE, help="Also classify nodes, from a CSV of type,id,label.")
@click.option("--html", type=FILE, help="Also write a report with plots to this file.")
@json_option
@settings_options
def evaluate(
    file: Path,
    frozen: bool,
    negatives: str,
    labels: Path | None,
    html: Path | None,
    as_json: bool,
    config: dict[str, Any],
) -> None:
    """Measure how well the last 15% of FILE's events are predicted. Keeps no state."""
    if html:
        _check_report_path(html, [each for each in (file, labels) if each])

    from streamer.evaluation.assessment import assess
    from streamer.evaluation.report import write_report

    with progress_bar(f"Evaluating {file.name}") as show:
        figures, portrait = assess(
            file,
            config,
            frozen=frozen,
            negatives=negatives,
            labels_path=labels,
            with_portrait=html is not None,
            report_progress=show,
        )
    # First, so that a report that cannot be written does not cost the figures too.
    (print_json if as_json else _print_figures)(figures)
    if html and portrait:
        write_report(html, file.name, figures, portrait)


def _check_report_path(html: Path, inputs: list[Path]) -> None:
    if not html.parent.is_dir():
        raise click.BadParameter(f"there is no folder {html.parent}", param_hint="--html")
    if html.resolve() in [each.resolve() for each in inputs]:
        raise click.BadParameter(f"the report would overwrite {html}", param_hint="--html")


def _print_figures(figures: tables.Figures) -> None:
    if figures["events"]:
        _print_links(figures)
    if "classification" in figures:
        click.echo(f"Node classification: {tables.classification(figures['classification'])}")
    click.echo(tables.conditions(figures))


def _print_links(figures: tables.Figures) -> None:
    print_table(
        ("Test events", "Count", "AP", "MRR"),
        [
            (label, f"{row['events']:,}", tables.rounded(row, "ap"), tables.rounded(row, "mrr"))
            for label, row in [("all", figures), *figures["relations"].items()]
        ],
    )
    busiest, others = tables.wholes(figures)
    for measure in tables.DIGITS:
        click.echo()
        print_table(
            (measure.upper(), "Count", *tables.SCORERS.values()),
            [
                ("  " * row.is_part + row.label, row.events, *row.cells)
                for row in tables.comparison(busiest, measure)
            ],
        )
    click.echo()
    if others:
        click.echo(
            f"--json and --html also compare the {len(others):,} relations with fewer events."
        )
