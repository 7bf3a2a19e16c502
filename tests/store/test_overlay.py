import numpy as np
import pytest

from streamer.packed import PackedRows
from streamer.store import Store, overlay, store
from streamer.store.overlay import Overlay


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    for module in overlay, store:
        monkeypatch.setattr(module, "ROWS_PER_RUN", 7)


@pytest.mark.parametrize("has_store", [True, False])
def test_an_overlay_acts_as_a_sorted_dictionary_at_each_point_of_a_commit(tmp_path, has_store):
    draws, expected = np.random.default_rng(0), {}
    keys = [bytes([first, second]) for first in (0, 7, 255) for second in range(0, 256, 9)]

    def some():
        return [keys[at] for at in draws.integers(len(keys), size=draws.integers(30))]

    def change_and_check():
        written = {key: draws.bytes(3) for key in some()}
        table.put(list(written), list(written.values()))
        expected.update(written)
        table.delete(gone := some())
        for key in gone:
            expected.pop(key, None)
        assert table.get(keys) == [expected.get(key) for key in keys]
        assert [row for run in table.scan() for row in run] == sorted(expected.items())
        start, stop = sorted(keys[at] for at in draws.integers(len(keys), size=2))
        part = [row for row in sorted(expected.items()) if start <= row[0] < stop]
        assert [row for run in table.scan(start, stop) for row in run] == part

    with Store(tmp_path, create=True) as state:
        table = Overlay("a", state if has_store else None)
        for _ in range(15):
            change_and_check()
            if has_store:
                handed = table.changes
                table.hand_over()
                change_and_check()
                state.commit({}, {}, keyed={"a": handed, "ab": {b"x": b"another table's"}})
                change_and_check()
                table.settle()


def test_a_commit_deletes_rows_unless_it_also_writes_them(tmp_path):
    def rows(*keys):
        return PackedRows.of(np.array(keys), [b"%d" % key for key in keys])

    with Store(tmp_path, create=True) as state:
        state.commit({"a": [rows(*range(10))], "b": [rows(1, 2)]}, {})
        deleted = {"a": np.array([9, 0, 3, 4, 4, 6, 77]), "b": np.array([2])}
        state.commit({"a": [rows(2, 4), rows(7)]}, {}, deleted)
        left = [[key for run in state.rows(name) for key in run.keys] for name in "ab"]
        assert left == [[1, 2, 4, 5, 7, 8], [1]]
