"""Runs the model's steps in order on a thread of their own, beside the graph stage."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch
from torch.overrides import has_torch_function

Job = tuple[Future[Any], Callable[[], Any]]

# Steps that may wait. A batch makes three to five, and holds up to 15 MB.
MOST_WAITING = 9


def _set_up_thread(threads: int, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.get_num_threads()  # a thread's first call takes the process's count, so get it over with
    torch.set_num_threads(threads)
    # Fading moments become denormal, which slows a CPU a hundredfold.
    torch.set_flush_denormal(True)


def _do(future: Future[Any], step: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(step())
        except Exception as error:
            future.set_exception(error)


class Trainer:
    """Not an executor, because those refuse work once the main thread has ended."""

    def __init__(self, threads: int, device: torch.device) -> None:
        self._threads = threads
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._urgent: deque[Job] = deque()
        self._waiting: deque[Future[Any]] = deque()
        self._thread = threading.Thread(None, self._work, "streamer-trainer", daemon=True)
        self._thread.start()
        hosts_threads = torch.get_num_threads()
        self.run(_set_up_thread, threads, device)
        torch.set_num_threads(hosts_threads)

    def submit[Result](self, step: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Queue a step. If it fails, a later call raises its error."""
        while self._waiting and (len(self._waiting) >= MOST_WAITING or self._waiting[0].done()):
            self._finish_oldest()
        future: Future[Result] = Future()
        self._waiting.append(future)
        self._jobs.put((future, partial(step, *arguments)))
        return future

    def run[Result](self, step: Callable[..., Result], *arguments: Any) -> Result:
        """The result of a step, taken after all those queued; or at once, on this very thread."""
        if threading.current_thread() is self._thread:
            return step(*arguments)
        future = self.submit(step, *arguments)
        self.drain()
        return future.result()

    def run_next[Result](self, look: Callable[[], Result]) -> Result:
        """The result of a job that changes nothing, taken right after the step that is running.

        Any thread may call this, and an error reaches only the caller.
        """
        future: Future[Result] = Future()
        self._urgent.append((future, look))
        self._jobs.put((Future(), lambda: None))  # wakes the thread
        try:
            return future.result()
        finally:
            # An interrupted caller must not let go of the graph while the job reads it.
            if not future.done() and not future.cancel():
                wait([future])

    def run_in_its_place[Result](self, look: Callable[[], Result]) -> Result:
        """`run_next` on the caller's thread, which spares two wake-ups. Nothing else may be due."""
        # A caller's autocast or default device holds for its thread, and must not reach the model.
        if torch.is_autocast_enabled("cpu") or has_torch_function((look,)):
            return self.run_next(look)
        callers_threads = torch.get_num_threads()
        try:
            torch.set_num_threads(self._threads)
            return look()
        finally:
            torch.set_num_threads(callers_threads)

    def wait(self) -> None:
        """As `drain`, but a failed step is left for a later call to raise."""
        if self._waiting and not self._waiting[-1].done():
            wait([self._waiting[-1]])

    def drain(self) -> None:
        while self._waiting:
            self._finish_oldest()

    def stop(self) -> None:
        for future in self._waiting:
            future.cancel()
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:  # a finaliser runs on any thread
            self._thread.join()

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            if self._urgent:  # only one, so that a flood of them cannot hold the steps up
                _do(*self._urgent.popleft())
            _do(*job)

    def _finish_oldest(self) -> None:
        # A failed step stays in the queue, so nothing after it can ever be committed.
        self._waiting[0].result()
        self._waiting.popleft()
