"""`streamer check`."""

from typing import Any

import click

from streamer.cli.display import print_counts, print_json, print_tables
from streamer.cli.options import json_option, settings_options
from streamer.config import resolve
from streamer.errors import InputError
from streamer.service.logs import printable

CAUSES_SHOWN = 10


@click.command()
@click.argument("source")
@click.option("--nodes", is_flag=True, help="Read the file as `run --nodes` does.")
@click.option("--show", type=click.IntRange(min=0), default=5, help="Records to show; 5.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=10_000,
    help="Records to read of a topic or standard input; 10,000.",
)
@json_option
@settings_options
def check(
    source: str, nodes: bool, show: int, limit: int, as_json: bool, config: dict[str, Any]
) -> None:
    """Show what a run would make of SOURCE, and store nothing.

    It fails if no record gives an edge or a node, if more are rejected than learned, or if SOURCE
    passes a state's limit on relations, types or labels.
    """
    from streamer.service.dry_run import dry_run

    findings = dry_run(source, resolve(config), show, limit, is_for_nodes=nodes)
    if findings.tally.records:
        report = findings.report() | {"unseen_fields": findings.tally.unseen_fields}
        (print_json if as_json else _print_report)(report)
    findings.tally.check()
    if findings.limit_fault:
        raise InputError(findings.limit_fault)


def _print_report(report: dict[str, Any]) -> None:
    for sample in report["first_records"]:
        _print_sample(sample)
    print_counts(report)
    if span := report["time"]:
        click.echo(f"{'time':<15}{span['first']} to {span['last']} ({span['read_as']})")
    relations = [
        (r["src_type"], r["name"], r["dst_type"], f"{r['edges']:,}", "yes" if r["fact"] else "")
        for r in report["relations"]
    ]
    rules = [
        (f"mapping.edges[{n}]", f"{count:,}") for n, count in enumerate(report["edges_by_rule"])
    ]
    nodes = [
        (
            each["type"],
            f"{each['records']:,}",
            ", ".join(f"{size['records']:,} of size {size['size']}" for size in each["features"]),
            f"{each['labelled']:,}",
            f"{each['labels']:,}",
        )
        for each in report["node_types"]
    ]
    print_tables(
        {
            ("Rule", "Edges"): rules,
            ("Source", "Relation", "Target", "Edges", "Fact"): relations,
            ("Type", "Node records", "With features", "With a label", "Labels"): nodes,
            ("Meta-path",): [[" > ".join(names)] for names in report["metapaths"]],
        }
    )
    if count := report["relations_past_the_limit"]:
        click.echo(f"\n{count:,} more relations are past the limit.")
    for path in report["unseen_fields"]:
        click.echo("\n" + printable(f"The mapping names {path}, but no record has a value there."))
    for name in report["unseen_relations"]:
        click.echo("\n" + printable(f"relations.{name} is set, but no edge has that relation."))
    for reject in report["rejects"][:CAUSES_SHOWN]:
        click.echo(
            "\n"
            + printable(f"{reject['count']:,} rejected like {reject['place']}: {reject['reason']}")
        )
        click.echo(printable(f"    {reject['record']}"))


def _print_sample(sample: dict[str, Any]) -> None:
    lines = [] if sample["outcome"] == "learned" else [sample["outcome"]]
    for edge in sample["edges"]:
        if edge["op"] == "erase":
            lines.append(f"erase {edge['src_type']} {edge['src']!r} at {edge['timestamp']}")
            continue
        sign = "-" if edge["op"] == "remove" else "+"
        weight = "" if edge["weight"] == 1 else f", weight {edge['weight']:g}"
        src, dst = (f"{edge[f'{end}_type']} {edge[end]!r}" for end in ("src", "dst"))
        lines.append(f"{sign} {src} {edge['relation']} {dst} at {edge['timestamp']}{weight}")
    if node := sample["node"]:
        parts = [f"{node['features']:,} features"] if node["features"] else []
        parts += [f"label {node['label']!r}"] if node["label"] else []
        lines.append(f"= {node['type']} {node['id']!r} has {' and '.join(parts)}")
    if more := sample["edge_count"] - len(sample["edges"]):
        lines.append(f"and {more:,} more")
    if sample["skipped_edges"]:
        lines.append(f"{sample['skipped_edges']:,} skipped for a missing or placeholder value")
    click.echo(printable(f"{sample['place']}: {sample['record']}"))
    for line in lines:
        click.echo(printable(f"    {line}"))
    click.echo()
