"""Time and peak memory, each from a process that does nothing else."""

import gc
import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.machine import measure, peak_bytes_of
from benchmarks.timed_run import STREAMER

MOST_SECONDS_OF_REQUESTS = 2.0


class Figure(NamedTuple):
    seconds: float
    peak_bytes: int


class SkippedError(Exception):
    """The machine lacks what a case needs."""


def command(*arguments: Any, saying: str = "", stdin: Path | None = None, **env: str) -> Figure:
    """`streamer`, from start to exit. It fails unless its output has the words `saying`."""
    line = [*STREAMER, *map(str, arguments)]
    # A child's peak starts from its parent's, so a small process starts it.
    usage = _in_child("spawn", measure, line, stdin=stdin, env=os.environ | env)
    if saying not in usage.output:
        raise RuntimeError(f"expected {saying!r} in: {usage.output}")
    return Figure(usage.wall_seconds, usage.peak_bytes)


def call(timed: Callable[..., float], *arguments: Any) -> Figure:
    """`timed` returns the seconds that count. Its process starts with the modules loaded."""
    multiprocessing.set_forkserver_preload([timed.__module__])
    return _in_child("forkserver", _with_peak, timed, *arguments)


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def mean_seconds(work: Callable[[Any], object], requests: Sequence[Any]) -> float:
    """The first request is not counted, because it loads what the others use."""
    first, *others = requests
    work(first)
    gc.collect()  # or the one that importing torch has made due would fall within a request
    total = 0.0
    for count, request in enumerate(others, 1):
        total += seconds_of(work, request)
        if total > MOST_SECONDS_OF_REQUESTS:
            return total / count
    return total / len(others)


def _with_peak(timed: Callable[..., float], *arguments: Any) -> Figure:
    return Figure(timed(*arguments), peak_bytes_of(resource.getrusage(resource.RUSAGE_SELF)))


def _in_child(method: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as child:
        return child.submit(function, *arguments, **options).result()
