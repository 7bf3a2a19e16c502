"""The hardware that a figure was measured on, and what a process used of it."""

import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

IS_LINUX = sys.platform == "linux"
GB = 10**9


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1


def describe_machine() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text() if IS_LINUX else ""
    model = re.search(r"model name\s*: (.*)", cpu_info)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{model[1] if model else platform.machine()}, {usable_cores()} cores, "
        f"{memory / GB:.0f} GB; {platform.system()}, Python {platform.python_version()}, "
        f"torch {version('torch')}"
    )


def measure(
    command: Sequence[str | Path], stdin: Path | None = None, env: Mapping[str, str] | None = None
) -> Usage:
    """Run a command from start to exit, showing only what it writes to standard error."""
    started = time.perf_counter()
    with (
        stdin.open("rb") if stdin else nullcontext() as file,
        subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, env=env) as process,
    ):
        output = process.stdout.read().decode()
        # Unlike `getrusage`, this gives the peak of this one child, not of all so far.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    wall_seconds = time.perf_counter() - started
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, peak_bytes_of(usage), output)


def peak_bytes_of(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1024 if IS_LINUX else 1)
