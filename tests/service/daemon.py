"""`streamer run` as a process of its own, watched as an operator would."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.broker import free_ports

DEADLINE_SECONDS = 180
LOOPBACK_ONLY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Daemon:
    def __init__(self, folder, *arguments, **options):
        (self.port,) = free_ports(1)
        self.state, self._log = folder / "state", folder / f"daemon-{self.port}.log"
        command = [sys.executable, "-m", "streamer", "run", *arguments, "--state", self.state]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--listen", str(self.port)], stdout=log, stderr=log, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        """The status and the text; no status while nothing listens."""
        try:
            with LOOPBACK_ONLY.open(f"http://127.0.0.1:{self.port}{path}", timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            assert self.process.poll() is None, self.log_text()
            return None, ""

    def samples(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [each for family in families for each in family.samples if each.name == name]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        matching = (each for each in self.samples(name) if labels.items() <= each.labels.items())
        return sum(each.value for each in matching)

    def learned(self):
        return self.metric("streamer_events")

    def wait_until_learned(self, count):
        eventually(lambda: self.learned() >= count)

    def wait_until_ready(self):
        eventually(lambda: self.get("/readyz")[0] == 200)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def wait(self):
        return self.process.wait(DEADLINE_SECONDS)

    def log_text(self):
        return self._log.read_text()

    def log_lines(self):
        return [json.loads(line) for line in self.log_text().splitlines()]
