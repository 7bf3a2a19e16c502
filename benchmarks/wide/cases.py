"""The list of cases, by group."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.wide import calls, commands, orders, services
from benchmarks.wide.inputs import Inputs
from benchmarks.wide.measuring import Figure
from benchmarks.wide.shapes import EXTREMES, RELATION
from streamer.config import KEYS

# The events of the larger input. Slow work gets fewer, so that a whole run takes minutes.
MILLION, USUAL, FEWER, FEW = 1_000_000, 200_000, 50_000, 20_000
# For what has no size: the case runs once, on a small file.
START = 1000

SUFFIXES = "parquet", "csv", "jsonl", "csv.gz"
VERBS = "embedding", "similar", "recommend", "score", "explain"
PUBLIC_SETS = {"uci": FEWER, "wikipedia": 150_000, "mathoverflow": USUAL}


class Case(NamedTuple):
    name: str  # GROUP/CASE
    events: int
    measure: Callable[[Inputs], Figure]


def case(name: str, events: int, measure: Callable[..., Figure], *arguments: Any) -> Case:
    return Case(name, events, lambda inputs: measure(inputs, *arguments))


def _choices_of(key: str) -> list[Case]:
    group = key.removeprefix("model.")
    return [
        case(f"{group}/{name}", FEWER, calls.learn, "arrow", {key: name})
        for name in KEYS[key].__origin__.__args__
    ]


CASES = [
    case("start/help", START, commands.show_help),
    case("start/first", START, commands.first_start),
    case("start/later", START, commands.run_file),
    *(case(f"run/{each}", USUAL, commands.run_file, f".{each}") for each in SUFFIXES),
    case("run/stdin", USUAL, commands.run_stdin),
    case("run/orders-mapped", USUAL, commands.run_orders, orders.nested),
    case("run/orders-flat", USUAL, commands.run_orders, orders.flat),
    case("run/node-records", USUAL, commands.run_nodes),
    case("run/surprise", USUAL, commands.run_surprise),
    *(case(f"shape/{name}", USUAL, commands.run_shape, name) for name in EXTREMES),
    *(case(f"real/{name}", n, commands.run_public_set, name) for name, n in PUBLIC_SETS.items()),
    case("file/check", USUAL, commands.check),
    case("file/generate", MILLION, commands.generate),
    case("kafka/produce", USUAL, services.produce),
    case("kafka/run", USUAL, services.run_topic),
    case("learn/one-row", USUAL, calls.learn_rows),
    *(case(f"learn/{form}", MILLION, calls.learn, form) for form in calls.FORMS),
    case("learn/rehearse", FEW, calls.rehearse),
    *_choices_of("model.preset"),
    *_choices_of("model.encoder"),
    *(case(f"python/{verb}", USUAL, calls.query, verb) for verb in VERBS),
    case("python/score-table", USUAL, calls.score_table),
    case("python/embeddings", USUAL, calls.embeddings),
    *(case(f"command/{verb}", USUAL, commands.query, verb) for verb in VERBS),
    *(case(f"daemon/http-{verb}", USUAL, services.over_http, verb) for verb in VERBS),
    case("daemon/command", USUAL, services.over_socket),
    *(
        case(f"export/{name}", USUAL, commands.export, f"--format={name}")
        for name in ("parquet", "npy", "word2vec")
    ),
    case("export/relation", USUAL, commands.export, f"--relation={RELATION}"),
    case("export/changes", USUAL, commands.export_changes),
    case("export/periods", USUAL, commands.export_periods),
    case("spilled/run", FEWER, commands.run_spilling),
    case("spilled/similar", FEWER, calls.query_spilled, "similar"),
    case("spilled/recommend", FEWER, calls.query_spilled, "recommend"),
    case("spilled/export", FEWER, commands.export_spilled),
    case("state/commit", USUAL, calls.commit),
    case("state/open", USUAL, calls.reopen),
    case("state/status", USUAL, commands.status),
    case("state/backup", USUAL, commands.back_up),
    case("state/verify", USUAL, commands.verify),
    case("state/restore", USUAL, commands.restore),
    case("state/erase", USUAL, commands.erase),
    case("evaluate/random", FEWER, commands.evaluate),
    case("evaluate/historical", FEWER, commands.evaluate, "--negatives=historical"),
    case("evaluate/all", FEW, commands.evaluate, "--negatives=all"),
    case("evaluate/report", FEW, commands.evaluate_with_report),
]
