"""The command line, which then writes where the time of its `run` went to a file, as JSON.

`timed_run.py` runs it as `python -m benchmarks.watched FILE FINISH run ...`.
"""

import json
import os
import sys
import time
from pathlib import Path

from streamer.cli import main
from streamer.service.loading import load_arrow

# As the command does before it imports the runner.
os.environ.setdefault("OMP_NUM_THREADS", "1")
load_arrow()

from streamer.service import runner  # noqa: E402


class WatchedRun(runner.Run):
    def _start(self, resources):
        started = super()._start(resources)
        self.ready_at = time.time()
        return started

    def _finish(self, engine, intake):
        if sys.argv[2] == "False":
            engine.suspend_rehearsal()
        return super()._finish(engine, intake)

    def execute(self):
        summary = super().execute()
        report = {
            "ready_at": self.ready_at,
            "stages": self.engine.timings.seconds,
            "gpu_bytes": self.engine.vitals.gpu_memory_bytes(),
        }
        Path(sys.argv[1]).write_text(json.dumps(report))
        return summary


if __name__ == "__main__":
    runner.Run = WatchedRun
    main(sys.argv[3:])
