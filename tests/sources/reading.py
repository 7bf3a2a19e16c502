"""Runs sources the way the engine does, and keeps what they deliver as plain values."""

import io
import json
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from streamer.config import resolve
from streamer.sources.files import FileSource
from streamer.sources.rulebook import DEFAULT_RULES, Rulebook
from streamer.sources.times import TimeBase

HEADER = "timestamp,src,dst\n"


def triples(events, times):
    shown = [times.show(tick) for tick in events.time]
    return list(zip(shown, events.src.to_pylist(), events.dst.to_pylist(), strict=True))


def edges_of(events):
    columns = events.is_removal, events.src, events.relation, events.dst
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return ["-" * is_removal + " ".join(names) for is_removal, *names in rows]


def rulebook(**config):
    return Rulebook(resolve(config))


def csv_of(rows):
    return HEADER + "".join(f"{time},{src},{dst}\n" for time, src, dst in rows)


def parquet_of(rows, **options):
    names = HEADER.strip().split(",")
    table = pa.table({name: [row[index] for row in rows] for index, name in enumerate(names)})
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


class Reader:
    def __init__(self, folder=None):
        self.folder = folder
        self.times = TimeBase()
        self.positions = {}
        self.events = []
        self.rejects = []
        self.deliveries = []
        self.book = DEFAULT_RULES

    def configure(self, **config):
        self.book = rulebook(**config)

    def take(self, deliveries):
        before = len(self.events)
        for delivery in deliveries:
            self.events += triples(delivery.events, self.times)
            self.deliveries.append(delivery)
            self.rejects += delivery.rejects
            self.positions |= delivery.positions
        return self.events[before:]

    def open(self, content, name="events", **options):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return FileSource(path, self.times, self.positions, self.book, **options)

    def read(self, content, name="events", stop_after=None, **options):
        """The events that this run adds. `stop_after` deliveries stands for a kill."""
        with self.open(content, name, **options) as source:
            return self.take(islice(source, stop_after))

    def rejected_lines(self):
        return [int(reject.place.split()[-1]) for reject in self.rejects]


def arrivals(deliveries):
    """In the order of learning: an event's `src`, or a node's (type, id, features, label)."""
    found = []
    for turn in (turn for delivery in deliveries for turn in delivery.turns()):
        found += nodes_of(turn.nodes.batch) if turn.nodes else turn.events.src.to_pylist()
    return found


def nodes_of(batch):
    columns = batch.type, batch.id, batch.features, batch.label
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
