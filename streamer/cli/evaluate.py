"""`streamer evaluate`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.display import print_json, print_table, progress_bar
from streamer.cli.options import FILE, json_option, settings_options

GROUPS = {
    "self_loops": "self-loops",
    "first_seen_targets": "first-seen targets",
    "other_events": "neither of those",
}


@click.command()
@click.argument("file", type=FILE)
@click.option("--frozen", is_flag=True, help="Stop training where the test period starts.")
@json_option
@settings_options
def evaluate(file: Path, frozen: bool, as_json: bool, config: dict[str, Any]) -> None:
    """Measure how well the last 15% of FILE's events are predicted. Stores nothing."""
    from streamer.evaluation import links

    with progress_bar(f"Evaluating {file.name}") as show:
        result = links.evaluate(file, config, frozen=frozen, report_progress=show)
    if as_json:
        print_json(result)
        return
    rows = [("all", result), *result["relations"].items()]
    rows += [(label, result[group]) for group, label in GROUPS.items() if result[group]["events"]]
    print_table(
        ("Test events", "Count", "AP", "MRR"),
        [
            (label, f"{row['events']:,}", _rounded(row["ap"], 2), _rounded(row["mrr"], 3))
            for label, row in rows
        ],
    )
    click.echo(f"\nWeights were {result['weights']}. {result['rejected']:,} records were rejected.")


def _rounded(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
