import gc
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
import torch

from streamer import DeviceMemoryError
from streamer.models import replay, rows
from streamer.models.device import allocating
from tests.engine.test_kills import killed
from tests.gpu.helpers import assert_same_nodes, needs_gpu
from tests.helpers import bits_of, command, csv_lines, engine, exported, shop, status_of
from tests.models.helpers import random_walks

pytestmark = needs_gpu

EVENTS = shop(3000)
MIB = 2**20


@contextmanager
def memory_for(more_bytes):
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + more_bytes) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def contents(state, device):
    with engine(state, device=device) as streamer:
        return bits_of(streamer.embeddings()), streamer.status()


def among_new_nodes(count):
    ids, start = np.arange(count), EVENTS["timestamp"][-1].as_py()
    return pa.table({"timestamp": start + ids, "src": ids, "dst": count + ids})


@pytest.fixture
def state(tmp_path):
    with engine(tmp_path / "state", device="cuda") as streamer:
        streamer.learn(EVENTS)
    return tmp_path / "state"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "events.csv").write_text("".join(csv_lines(EVENTS)))
    return tmp_path / "events.csv"


@pytest.mark.parametrize("step", ["_write_tables", "_ingest_staged"])
def test_a_run_that_is_killed_ends_as_one_that_was_not(file, tmp_path, monkeypatch, step):
    def finish(folder):
        command("run", file, "--state", folder / "state", "--export", folder / "out")
        return exported(folder / "out"), status_of(folder / "state")

    monkeypatch.setenv("STREAMER_DEVICE", "cuda")
    monkeypatch.setenv("STREAMER_REHEARSAL_ENABLED", "false")
    assert 0 < killed(file, tmp_path / "killed", commits=15, step=step) < len(EVENTS)
    (nodes, status), (whole_nodes, whole) = finish(tmp_path / "killed"), finish(tmp_path / "whole")
    assert_same_nodes(nodes, whole_nodes, 0.02)
    for count in "records", "events", "nodes", "steps", "skipped_steps":
        assert status[count] == whole[count]


@pytest.mark.parametrize("spare_bytes", [0, 64 * MIB], ids=["for a step", "for the tables"])
def test_running_out_of_memory_is_explained_and_leaves_the_last_commit(state, spare_bytes):
    before, events = contents(state, "cpu"), among_new_nodes(rows.FIRST_DEVICE_ROWS)
    streamer = engine(state, device="cuda", commit={"every": "1h"})
    explained = pytest.raises(DeviceMemoryError, match=r"last commit is intact.*device=cpu")
    with memory_for(spare_bytes), explained, streamer:
        streamer.learn(events)
    assert contents(state, "cpu") == before
    with engine(state, device="cuda") as streamer:
        streamer.learn(events)
        assert streamer.status()["events"] == len(EVENTS) + len(events)


def test_the_command_explains_a_state_that_does_not_fit(state, file, monkeypatch):
    before = contents(state, "cuda")
    monkeypatch.setattr(rows, "FIRST_DEVICE_ROWS", 2**20)
    with memory_for(64 * MIB):
        result = command("run", file, "--state", state, "--set", "device=cuda", succeeds=False)
    assert "the GPU is out of memory" in result.output
    assert contents(state, "cuda") == before


def test_the_gpu_is_usable_after_a_capture_has_run_out_of_memory():
    replayer, walks = replay.Replayer(torch.device("cuda")), random_walks(0)

    @allocating
    def run(size):
        def step(tensors):
            return tensors.start.sum() + tensors.start.new_zeros(size).sum()

        return replayer.run("step", step, [walks], None).item()

    for _ in range(replay.RUNS_BEFORE_CAPTURE):
        run(1)
    with memory_for(64 * MIB), pytest.raises(DeviceMemoryError):
        run(256 * MIB)
    assert run(1) == walks.start.sum()
