"""Starts, watches and ends the reader's process.

Polling and decoding are pure Python, and a busy Python thread starves torch of the interpreter.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe

from streamer.errors import InputError
from streamer.sources.kafka.wire import CLOSE, DONE, LAST_MIRROR_SECONDS, LogLine, Status

MAX_SILENT_SECONDS = 120
_EXIT_SECONDS = LAST_MIRROR_SECONDS + 0.3


class ReaderProcess:
    def __init__(self) -> None:
        self.status = Status(is_connected=False, spans={})
        self.is_reading = False  # Only then does it owe heartbeats.
        self._fell_silent = False
        self._data, child_data = Pipe()
        self._control, child_control = Pipe()
        with child_data, child_control:
            self._process = _spawn(child_data.fileno(), child_control.fileno())
        self._sender = ThreadPoolExecutor(1, "streamer-kafka-send")
        self._watcher = threading.Thread(target=self._watch, name="streamer-kafka", daemon=True)
        self._watcher.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, item: object) -> None:
        """Never blocks. If the process has died, `receive` says so."""
        self._sender.submit(self._control.send, item)

    def receive(self, timeout: float) -> object:
        """The next item of data, None on time-out, or the error that the process has ended."""
        try:
            return self._data.recv() if self._data.poll(timeout) else None
        except (EOFError, OSError):
            ending = f"ended with status {self._process.wait()}"
            if self._fell_silent:
                ending = f"was silent for {MAX_SILENT_SECONDS} s"
            return InputError(
                f"the process that reads Kafka {ending}; start again to go on from the last commit"
            )

    def close(self) -> None:
        if self._data.closed:
            return
        self.send(CLOSE)
        # The watcher ends with the process, once it has passed on the last log lines.
        self._watcher.join(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._watcher.join()
        self._sender.shutdown()
        self._data.close()
        self._control.close()

    def _watch(self) -> None:
        # Counted rather than read from a clock, so that suspending both processes is no silence.
        silent_seconds = 0
        with suppress(EOFError, OSError):
            while silent_seconds < MAX_SILENT_SECONDS:
                if not self._control.poll(1):
                    silent_seconds += self.is_reading
                elif isinstance(item := self._control.recv(), LogLine):
                    logging.getLogger(item.logger).log(item.level, "%s", item.text)
                elif item == DONE:
                    self.is_reading = False
                else:
                    self.status, silent_seconds = item, 0
            self._fell_silent = True
            self._process.kill()
        self.status = self.status._replace(is_connected=False)


def _spawn(*descriptors: int) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", "streamer.sources.kafka.child", *map(str, descriptors)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    # Terminals and service managers signal both processes, but the parent decides when to stop.
    # The child inherits this mask, which unlike a handler covers its start-up too.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, pass_fds=descriptors
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
