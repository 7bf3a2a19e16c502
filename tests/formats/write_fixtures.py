"""Writes the fixtures of today's format from generated data.

Run it as `python -m tests.formats.write_fixtures`, and never for a version that has been released.
"""

import json
import os
import socket
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rocksdict import Options, Rdict

from streamer.snapshots.export import export
from streamer.store import FORMAT_VERSION, Store
from tests.helpers import command, engine, shop

ARCHIVE = Path(__file__).parent / f"version-{FORMAT_VERSION}.tar.xz"
SETTINGS = {
    "default": {"memory.max_nodes": 96},
    "hetsann": {"model.encoder": "hetsann"},
    "thine": {"model.preset": "thine"},
}
INPUT, ERASED = "events.parquet", "erased-user"
EVENTS = shop(640, users=160, items=60).to_pylist()
IN_FILE, IN_FIRST_CALL = 600, 636
# RocksDB's notes, which name the machine and its paths, and which no open needs.
NOTES = "LOG*", "OPTIONS-*", "IDENTITY", "LOCK", "*.log", "rocksdict-config.json"


def file_rows():
    """With event ids, a user of many partners, a removal, an erasure and a reject."""
    *events, last = EVENTS[:IN_FILE]
    items = sorted({event["dst"] for event in events if event["dst_type"] == "item"})
    hub = [last | {"src": "hub", "dst_type": "item", "dst": item} for item in items[:20]]
    rows = [events[0] | {"src": ERASED}, *events, last, *hub, hub[0] | {"op": "remove"}]
    rows += [last | {"src": ERASED, "op": "erase"}, last | {"src": None}]
    return [{"op": "add", "event_id": f"e{number}"} | row for number, row in enumerate(rows)]


def node_records():
    draws, items = np.random.default_rng(0), sorted({each["dst"] for each in EVENTS[:100]})
    return [
        {"type": "item", "id": id, "features": draws.normal(size=3).tolist(), "label": "ab"[n % 2]}
        for n, id in enumerate([*items, "without events"])
    ]


def write_state(name, settings):
    options = [f"--set={key}={value}" for key, value in (settings | {"model.dim": 8}).items()]
    command("run", INPUT, "--state", name, "--no-rehearsal", "--set=device=cpu", *options)
    with engine(name) as streamer:
        streamer.suspend_rehearsal()
        if name != "thine":
            streamer.learn(node_records())
        streamer.learn(EVENTS[IN_FILE:IN_FIRST_CALL])
        streamer.commit()
        if name == "default":
            export(streamer, Path("export"), {"formats": ["npy"]})
        # A small last commit, which holds single rows.
        streamer.learn(EVENTS[IN_FIRST_CALL:])
        record(streamer, Path(f"{name}.expected"))
        assert bool(streamer.status()["spilled_nodes"]) == (name == "default")
    with Store(Path(name), create=False) as store:
        for table in "nodes", "nodes pages", "pairs", "repeats":
            assert next(store.rows(table), None), f"{name} has no row in {table}"
        if name != "default":
            store.purge()  # which leaves one table file, and so keeps the archive small


def record(streamer, folder):
    candidates = [{key: row[key] for key in row if key != "timestamp"} for row in EVENTS[::8]]
    candidates += [candidates[-1] | {"src": "hub", "dst": each["dst"]} for each in candidates[:20]]
    assert streamer._learner.batch.size
    facts = {
        "status": streamer.status(),
        "rejects": [reject.place for reject in streamer.rejects()],
        "candidates": candidates,
        "scores": streamer.score(candidates).tolist(),
    }
    folder.mkdir()
    (folder / "facts.json").write_text(json.dumps(facts) + "\n")
    pq.write_table(streamer.embeddings(), folder / "embeddings.parquet")


def nameless_options(folder):
    """RocksDB writes the host's name into each table, unless a file of options forbids it."""
    Rdict(str(folder), Options(raw_mode=True)).close()
    for path in folder.glob("OPTIONS-*"):
        path.write_text(path.read_text().replace("__hostname__", "nameless"))
    return lambda raw_mode: Options.load_latest(str(folder))[0]


def require_nothing_of_this_machine(folder):
    host = socket.gethostname()  # a short one would be found by chance, so only where tables put it
    private = [host if len(host) > 5 else f"host.identity{host}"]
    private += folder.parent.name, str(ARCHIVE.parents[2]), str(Path.home())
    for path in filter(Path.is_file, folder.rglob("*")):
        found = [text for text in private if os.fsencode(text) in path.read_bytes()]
        assert not found, f"{path.relative_to(folder)} holds {found}"


def main():
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        options = nameless_options(Path(scratch, "options"))
        with chdir(draft), patch("streamer.store.options.Options", options):
            pq.write_table(pa.Table.from_pylist(file_rows()), INPUT)
            for name, settings in SETTINGS.items():
                write_state(name, settings)
            command("backup", "--state", "thine", "--out", "backup")
        for pattern in NOTES:
            for path in draft.glob(f"*/rocksdb/{pattern}"):
                path.unlink()
        require_nothing_of_this_machine(draft)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(
                draft,
                ".",
                filter=lambda each: each.replace(uid=0, gid=0, uname="", gname="", deep=False),
            )


if __name__ == "__main__":
    main()
