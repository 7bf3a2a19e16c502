import json
import time
from collections import namedtuple

from streamer.config import resolve
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.source import KafkaSource
from streamer.sources.times import TimeBase

HANG_SECONDS = 60
# The fields of a ConsumerRecord that decoding reads.
Fetched = namedtuple("Fetched", "offset timestamp value serialized_value_size")


def fetched(values):
    return [Fetched(n, 0, value, len(value or b"")) for n, value in enumerate(values)]


def event(time, src=None):
    return {"timestamp": time, "src": src or f"s{time}", "dst": "d"}


def events(*span):
    return [event(time) for time in range(*span)]


def names(*span):
    return [f"s{time}" for time in range(*span)]


def wait_until(condition, step=lambda: time.sleep(0.02)):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        step()


class Run:
    """A started source, and what a state would hold of its deliveries."""

    def __init__(
        self, url, positions=None, *, live=False, accept_gap=False, times=None, config=None, **kafka
    ):
        self.times = times or TimeBase()
        self.positions = dict(positions or {})
        self.deliveries = []
        self.source = KafkaSource(
            parse_topics([url]),
            resolve({"kafka": kafka} | (config or {})),
            until_caught_up=not live,
            accept_gap=accept_gap,
        )
        self.source.start(self.times, self.positions)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.close()

    def step(self):
        if delivery := self.source.receive(0.05):
            self.deliveries.append(delivery)
            self.positions |= json.loads(json.dumps(delivery.positions))

    def until(self, condition):
        wait_until(condition, self.step)
        return self

    def until_events(self, count):
        return self.until(lambda: sum(len(each.events) for each in self.deliveries) >= count)

    def finish(self):
        return self.until(lambda: self.source.is_finished)

    def column(self, name):
        return [value for each in self.deliveries for value in vars(each.events)[name].tolist()]

    @property
    def sources(self):
        return self.column("src")

    @property
    def rejects(self):
        return [reject for each in self.deliveries for reject in each.rejects]

    def offset(self, topic, partition=0):
        return self.positions.get(f"kafka:{topic}:{partition}", {}).get("offset")


def read_all(url, positions=None, **options):
    with Run(url, positions, **options) as run:
        return run.finish()


def first_segment(broker, topic):
    return broker.folder / "logs" / f"{topic}-0" / f"{0:020}.log"
