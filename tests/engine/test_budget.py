import pytest

from streamer.engine import budget, housekeeping
from tests.helpers import engine, shop

MIB = 2**20


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/", {"memory.max": 64 * MIB}),
        ("0::/pod/box", {"pod/memory.max": 64 * MIB, "pod/box/memory.max": "max"}),
        ("0::/box", {"box/memory.max": 99 * MIB, "box/memory.high": 64 * MIB}),
        ("3:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": 64 * MIB}),
    ],
)
def test_the_tightest_control_group_bounds_the_memory(tmp_path, group, files):
    assert budget.usable_bytes(tmp_path) > 99 * MIB
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert budget.usable_bytes(tmp_path) == 64 * MIB


def test_the_default_limit_follows_the_memory_and_the_size_of_nodes(monkeypatch):
    def resident(memory, dim):
        monkeypatch.setattr(housekeeping, "bytes_for_nodes", lambda: memory)
        with engine(model={"dim": dim}) as streamer:
            streamer.learn(shop(4000, users=2000, items=1000))
            return streamer.status()["nodes"] - streamer.status()["spilled_nodes"]

    assert 100 < resident(MIB, 256) < 0.7 * resident(MIB, 8) < 0.5 * resident(3 * MIB, 8)


def test_spilled_nodes_bring_on_a_commit_before_they_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(housekeeping, "bytes_for_nodes", lambda: MIB)
    with engine(tmp_path, commit={"every": "1d"}) as streamer:
        streamer.learn(shop(100))
        assert streamer.commits.has_changes
        streamer.learn(shop(4000, users=2000, items=1000))
        assert not streamer.commits.has_changes
