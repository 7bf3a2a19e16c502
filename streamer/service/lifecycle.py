"""Whether the process should stop, and whether it is alive and ready."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

UNHEALTHY_AFTER_SECONDS = 120.0
STUCK_AFTER_SECONDS = 900.0
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class Lifecycle:
    def __init__(self, *, is_service: bool) -> None:
        """A service that is told to stop has done its job; a run over files has not."""
        self._is_service = is_service
        self.signal = 0
        self.signalled_at = 0.0
        self.has_started = False  # restored and compiled
        self._turned_at = time.monotonic()
        self._is_preparing = False

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal and not self._is_service else 0

    def turn(self) -> bool:
        """Note that the loop has turned. Returns whether it should go on."""
        self._turned_at = time.monotonic()
        return not self.signal

    def seconds_since_turn(self) -> float:
        return 0.0 if self._is_preparing else time.monotonic() - self._turned_at

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Around long work which a signal may simply cut off, because nothing would be lost."""
        self._is_preparing = True
        try:
            yield
        finally:
            self.turn()
            self._is_preparing = False

    @contextmanager
    def supervised(self) -> Iterator[None]:
        """Handle stop signals, and end the process if its loop stops turning."""
        previous = {each: signal.signal(each, self._on_signal) for each in STOP_SIGNALS}
        finished = threading.Event()
        threading.Thread(None, self._watch, "streamer-watchdog", (finished,), daemon=True).start()
        try:
            yield
        finally:
            finished.set()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        self.signal, self.signalled_at = number, time.monotonic()
        if self._is_preparing:
            os._exit(self.exit_code)
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C ends it at once

    def _watch(self, finished: threading.Event) -> None:
        # Counted in checks, so that a process that was suspended is not taken for stuck.
        checks, overdue = 10, 0
        while not finished.wait(STUCK_AFTER_SECONDS / checks):
            is_overdue = self.seconds_since_turn() > STUCK_AFTER_SECONDS / checks
            overdue = overdue + 1 if is_overdue else 0
            if overdue == checks:
                log.critical(
                    "The loop has not turned for %.0f s, so the process ends; "
                    "the last commit is intact",
                    self.seconds_since_turn(),
                )
                os._exit(1)
