"""The graph stage's threads, and how many of them there should be."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from streamer.config import MOST_GRAPH_THREADS, Settings
from streamer.graph.board import new_board, wait_for
from streamer.kernels import Array

# Claims jobs from a board until there is none left. The number is the thread's seat, from 0.
Work = Callable[[Array, int], None]
# Waking a thread costs about as much as this many rows do.
ROWS_PER_THREAD = 256


def _quotas(memberships: Path, root: Path) -> Iterator[float]:
    """In cores, of the process's control groups and of all those above them."""
    for line in memberships.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in Path(group), *Path(group).parents:
            place = root / controllers / folder.relative_to("/")
            with suppress(OSError, ValueError):  # not this controller, or "max"
                quota, period = " ".join((place / name).read_text() for name in files).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)


def usable_cores(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """The cores that the process may run on, or fewer if a quota would throttle it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _quotas(memberships, root) if memberships.exists() else ()
    return max(1, int(min([cores or 1, *quotas])))


def graph_threads(settings: Settings) -> int:
    if settings.graph.threads != "auto":
        return settings.graph.threads
    return min(max(usable_cores() - settings.threads, 1), MOST_GRAPH_THREADS)


def _help(calls: SimpleQueue[tuple[Work, Array] | None], seat: int) -> None:
    while call := calls.get():
        call[0](call[1], seat)
        del call  # or it would keep the graph alive


def _dismiss(helpers: list[SimpleQueue[tuple[Work, Array] | None]]) -> None:
    for calls in helpers:
        calls.put(None)


class Crew:
    """The calling thread, and helpers that start when they are first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._helpers: list[SimpleQueue[tuple[Work, Array] | None]] = []
        weakref.finalize(self, _dismiss, self._helpers)

    def threads_for(self, rows: int) -> int:
        return max(1, min(self.threads, rows // ROWS_PER_THREAD))

    def share(self, work: Work, jobs: int, threads: int | None = None) -> None:
        """Returns when all jobs are finished. Without `threads`, a job is taken to be a row."""
        board, helpers = new_board(), (threads or self.threads_for(jobs)) - 1
        try:
            while len(self._helpers) < helpers and self._hire():
                pass
            for calls in self._helpers[:helpers]:
                calls.put((work, board))
        finally:  # even an interrupted caller must not let go of the graph while helpers use it
            work(board, 0)
            if helpers:
                wait_for(board, jobs)

    def split(self, kernel: Callable[..., None], rows: int, *arguments: object) -> None:
        """For a kernel that takes a board after these arguments, and needs no scratch."""
        if rows < 2 * ROWS_PER_THREAD:  # the quickest way for a call with one row
            kernel(*arguments, new_board())
        else:
            self.share(lambda board, _: kernel(*arguments, board), rows)

    def _hire(self) -> bool:
        calls: SimpleQueue[tuple[Work, Array] | None] = SimpleQueue()
        seat = 1 + len(self._helpers)
        try:
            threading.Thread(None, _help, "streamer-graph", (calls, seat), daemon=True).start()
        except RuntimeError:  # the process may have no more; those that it has do the work
            return False
        self._helpers.append(calls)
        return True


ALONE = Crew(1)
