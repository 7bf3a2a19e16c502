"""The command line, which then writes where the time of its `run` went to a file, as JSON.

Run it as `python -m benchmarks.timed_run FILE run ...`.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as the command does, before NumPy is loaded

from streamer.cli import main
from streamer.service import runner

REPORT = Path(sys.argv[1])


class TimedRun(runner.Run):
    def _start(self, resources):
        started = super()._start(resources)
        self.ready_at, self.opening_seconds = time.time(), 0.0
        return started

    def _open(self, *arguments):
        started = time.perf_counter()
        source = super()._open(*arguments)
        self.opening_seconds += time.perf_counter() - started
        return source

    def execute(self):
        summary = super().execute()
        report = {
            "ready_at": self.ready_at,
            "stages": {"opening": self.opening_seconds, **self.engine.timings.seconds},
            "gpu_bytes": self.engine.vitals.gpu_memory_bytes(),
        }
        REPORT.write_text(json.dumps(report))
        return summary


if __name__ == "__main__":
    runner.Run = TimedRun
    main(sys.argv[2:])
