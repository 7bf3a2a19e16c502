"""Tables as plain dictionaries, to compare the store with."""

import numpy as np

from streamer.packed import PackedRows


def pack(rows):
    keys = sorted(rows)
    return PackedRows(
        keys=np.array(keys, np.int64),
        offsets=np.cumsum([0] + [len(rows[key]) for key in keys]),
        data=np.frombuffer(b"".join(rows[key] for key in keys), np.uint8),
    )


def read(store, table):
    return {
        int(key): run.data[run.offsets[row] : run.offsets[row + 1]].tobytes()
        for run in store.rows(table)
        for row, key in enumerate(run.keys)
    }


def commit_generation(store, generation, rows=3000):
    """Replace two tables and a blob with contents that name their generation."""
    run = pack(dict.fromkeys(range(rows), b"%08d" % generation * 25))
    store.commit({"first": [run], "second": [run]}, {"generation": b"%d" % generation})


def whole_generation(store, rows=3000):
    """The generation in the store, having checked that every row belongs to it."""
    generation = int(store.blob("generation"))
    expected = dict.fromkeys(range(rows), b"%08d" % generation * 25)
    assert read(store, "first") == expected
    assert read(store, "second") == expected
    return generation


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_a_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)
