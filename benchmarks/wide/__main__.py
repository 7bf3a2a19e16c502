"""The time and peak memory of every feature, through every interface, at two sizes.

Run it as `python -m benchmarks.wide`. TMPDIR chooses the disk that it writes to.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import click

from benchmarks.machine import describe_machine
from benchmarks.speed import WARM_UP_EVENTS, show
from benchmarks.speed_stream import speed_stream
from benchmarks.timed_run import timed_run
from benchmarks.wide.cases import CASES, START, Case
from benchmarks.wide.inputs import Inputs
from benchmarks.wide.measuring import Figure, SkippedError
from benchmarks.wide.shapes import Shape
from streamer.config import resolve
from streamer.engine.warm_up import warm_up

GROWTH = 10
LEAST_EVENTS = 100
HEADINGS = "Case", "Events", "Time", "at 10x", "Growth", "Peak MB", "at 10x", "Growth"
WIDTHS = 9, 9, 9, 6, 8, 7, 6


@click.command(help=__doc__)
@click.option("--only", multiple=True, metavar="TEXT", help="Cases with this in their name.")
@click.option(
    "--scale",
    type=click.FloatRange(min=0, min_open=True),
    default=1.0,
    help="Multiply the size of each input by this.",
)
@click.option("--seed", type=click.IntRange(min=0), help="By default, a new one.")
def main(only: tuple[str, ...], scale: float, seed: int | None) -> None:
    started, cases = time.monotonic(), _chosen(only)
    shape = Shape.drawn(secrets.randbelow(10**6) if seed is None else seed)
    os.environ.update(STREAMER_DEVICE="cpu", STREAMER_TIME_UNIT="s")
    show("machine", describe_machine())
    show("shape", ", ".join(f"{name} {value}" for name, value in shape._asdict().items()))
    _compile_kernels(scale)
    _print_row(*HEADINGS)
    with tempfile.TemporaryDirectory(prefix="streamer-benchmark-") as folder:
        inputs_of, failed = cache(partial(Inputs, Path(folder), shape)), []
        for _, group in groupby(cases, lambda case: case.name.partition("/")[0]):
            failed += _run_group(group, scale, inputs_of)
    show("in all", f"{time.monotonic() - started:.0f} s")
    if failed:
        raise click.ClickException(f"these cases failed: {', '.join(failed)}")


def _chosen(only: tuple[str, ...]) -> list[Case]:
    for text in only:
        if not any(text in case.name for case in CASES):
            names = ", ".join(case.name for case in CASES)
            raise click.BadParameter(
                f"no case has {text!r}; there are {names}", None, None, "--only"
            )
    return [case for case in CASES if not only or any(text in case.name for text in only)]


def _compile_kernels(scale: float) -> None:
    """Into their cache: those of queries, and those that only large batches reach."""
    warm_up(resolve({"device": "cpu"}))
    if (events := round(WARM_UP_EVENTS * min(scale, 1))) > START:
        timed_run(speed_stream(events, 0), ["--no-rehearsal"])


def _run_group(
    cases: Iterable[Case], scale: float, inputs_of: Callable[[int], Inputs]
) -> list[str]:
    """Returns the names of those that failed, since one of them should not cost the whole run."""
    failed = []
    with ExitStack() as services:
        for case in cases:
            small = max(round(case.events * scale / GROWTH), LEAST_EVENTS)
            sizes = [START] if case.events == START else [small, GROWTH * small]
            try:
                figures = [_measure(case, inputs_of(size), services) for size in sizes]
            except SkippedError as reason:
                _print_row(case.name, f"skipped: {reason}")
            except Exception as error:
                _print_row(case.name, f"failed: {error!r}")
                failed.append(case.name)
            else:
                seconds, peaks = zip(*figures, strict=True)
                times, memory = _cells(seconds, _duration), _cells(peaks, _megabytes)
                _print_row(case.name, f"{sizes[0]:,}", *times, *memory)
    return failed


def _measure(case: Case, inputs: Inputs, services: ExitStack) -> Figure:
    services.enter_context(inputs.services)
    try:
        return case.measure(inputs)
    finally:
        inputs.empty_scratch()


def _cells(values: tuple[float, ...], shown: Callable[[float], str]) -> list[str]:
    if len(values) == 1:
        return [shown(values[0]), "", ""]
    return [*map(shown, values), f"{values[1] / values[0]:.1f}"]


def _duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.{1 if seconds < 100 * size else 0}f} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def _print_row(name: str, *cells: str) -> None:
    aligned = [name.ljust(max(len(case.name) for case in CASES)), *map(str.rjust, cells, WIDTHS)]
    click.echo("  ".join(aligned).rstrip())


if __name__ == "__main__":
    main()
