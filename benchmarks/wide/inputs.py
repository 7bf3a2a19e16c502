"""What the cases of one size read. Each piece is made when a case first asks for it."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.wide.measuring import command
from benchmarks.wide.shapes import RELATION, SOURCE_TYPE, TARGET_TYPE, Shape
from streamer.generate import write_events

CANDIDATES = 100
EVENTS_PER_RESIDENT = 20
FEATURES, LABELS = 32, 5

Request = dict[str, Any]


class Inputs:
    def __init__(self, folder: Path, shape: Shape, count: int) -> None:
        self.folder, self.shape, self.count = folder / str(count), shape, count
        self.scratch = self.folder / "scratch"  # emptied after each case
        self.scratch.mkdir(parents=True)
        self.services = ExitStack()  # closed after each group of cases

    @cached_property
    def events(self) -> pa.Table:
        return self.shape.events(self.count)

    def file(self, suffix: str = ".parquet") -> Path:
        path = self.folder / f"events{suffix}"
        return path if path.exists() else written(self.events, path)

    @cached_property
    def state(self) -> Path:
        """It has learned `events`. A case that would change it takes `own_state`."""
        command("run", self.file(), "--state", self.folder / "state", "--no-rehearsal")
        return self.folder / "state"

    @cached_property
    def spilled_state(self) -> Path:
        """The same, with most nodes out of memory."""
        state = self.folder / "spilled"
        command("run", self.file(), "--state", state, "--no-rehearsal", self.memory_limit)
        return state

    @property
    def memory_limit(self) -> str:
        return f"--set=memory.max_nodes={max(self.count // EVENTS_PER_RESIDENT, 16)}"

    def own_state(self) -> Path:
        return shutil.copytree(self.state, self.scratch / "state")

    @cached_property
    def backup(self) -> Path:
        command("backup", "--state", self.state, "--out", self.folder / "backup")
        return self.folder / "backup"

    def later_events(self, count: int) -> pa.Table:
        """Events that go on from the last, mostly among the same nodes."""
        later = self.shape._replace(seed=self.shape.seed + 1).events(self.count)
        later = later.take(np.arange(count) % self.count)
        times = self.events["timestamp"][-1].as_py() + 1 + np.arange(count)
        return later.set_column(0, "timestamp", pa.array(times))

    def requests(self, verb: str, count: int) -> list[Request]:
        """The bodies of a query, about nodes that are drawn as often as they act."""
        random = np.random.default_rng(self.shape.seed)
        events = self.events.filter(pc.field("relation") == RELATION)
        names = {"src_type": SOURCE_TYPE, "relation": RELATION, "dst_type": TARGET_TYPE}

        def drawn(column: str, size: int) -> list[str]:
            return events[column].take(random.integers(len(events), size=size)).to_pylist()

        bodies = {
            "embedding": lambda src: {"type": SOURCE_TYPE, "ids": [src]},
            "similar": lambda src: {"type": SOURCE_TYPE, "id": src},
            "recommend": lambda src: names | {"src": src},
            "score": lambda src: {
                "candidates": [names | {"src": src, "dst": dst} for dst in drawn("dst", CANDIDATES)]
            },
            "explain": lambda src: names | {"src": src, "dst": drawn("dst", 1)[0]},
        }
        return list(map(bodies[verb], drawn("src", count)))

    def labels(self) -> Path:
        """A CSV file with a random label for each source."""
        csv.write_csv(self._labelled(), path := self.scratch / "labels.csv")
        return path

    def node_records(self) -> Path:
        """The same, with random features, as JSON Lines."""
        nodes = self._labelled()
        values = np.random.default_rng(self.shape.seed).normal(size=len(nodes) * FEATURES).round(3)
        features = pa.FixedSizeListArray.from_arrays(values, FEATURES)
        return self.json_lines(nodes.append_column("features", features).to_pylist())

    def json_lines(self, records: Iterable[object]) -> Path:
        path = self.scratch / "records.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(records))
        return path

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()

    def _labelled(self) -> pa.Table:
        ids = self.events["src"].unique()
        labels = np.random.default_rng(self.shape.seed).integers(LABELS, size=len(ids))
        return pa.table({"type": pa.repeat(SOURCE_TYPE, len(ids)), "id": ids, "label": labels})


def written(events: pa.Table, path: Path) -> Path:
    write_events(events.to_batches(250_000), path)
    return path
