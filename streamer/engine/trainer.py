"""Runs the model's steps in order on a thread of their own, beside the graph stage."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

# Steps that may wait. A batch makes two to five, and each holds a few megabytes.
MOST_WAITING = 12


def _set_up_thread(threads: int) -> None:
    torch.set_num_threads(threads)
    # Fading moments become denormal, which slows a CPU a hundredfold.
    torch.set_flush_denormal(True)


class Trainer:
    def __init__(self, threads: int) -> None:
        self._thread = ThreadPoolExecutor(1, "streamer-trainer", _set_up_thread, (threads,))
        self._waiting: deque[Future[Any]] = deque()

    def submit(self, step: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Queue a step. If it fails, a later call raises its error."""
        while self._waiting and (len(self._waiting) >= MOST_WAITING or self._waiting[0].done()):
            self._finish_oldest()
        future = self._thread.submit(step, *arguments)
        self._waiting.append(future)
        return future

    def run(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """The result of a step, taken after all those queued."""
        future = self.submit(step, *arguments)
        self.drain()
        return future.result()

    def drain(self) -> None:
        while self._waiting:
            self._finish_oldest()

    def stop(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _finish_oldest(self) -> None:
        # A failed step stays in the queue, so nothing after it can ever be committed.
        self._waiting[0].result()
        self._waiting.popleft()
