"""A Streamer is a good guest in someone else's program."""

import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch

from streamer.engine.trainer import Trainer
from tests.helpers import engine, shop, status_of


def test_it_can_be_closed_as_the_program_exits(tmp_path):
    program = (
        "import atexit, sys; from streamer import Streamer; s = Streamer(sys.argv[1]); "
        "s.learn([{'timestamp': 1, 'src': 'a', 'dst': 'b'}]); atexit.register(s.close)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=300)
    assert status_of(tmp_path)["events"] == 1


def test_one_that_is_dropped_lets_go_of_its_state(tmp_path):
    dropped = engine(tmp_path)
    dropped.learn(shop(100))
    dropped.commit()
    del dropped
    with engine(tmp_path) as again:
        assert again.status()["events"] == 100


def test_the_trainer_and_its_host_keep_their_own_thread_counts():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    trainer = Trainer(1, torch.device("cpu"))
    try:
        assert (trainer.run(torch.get_num_threads), torch.get_num_threads()) == (1, 3)
    finally:
        trainer.stop()
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "mode", [nullcontext, partial(torch.autocast, "cpu"), partial(torch.device, "meta")]
)
def test_a_score_neither_takes_nor_changes_its_callers_torch_settings(mode):
    before = torch.get_num_threads()
    with engine() as streamer:
        streamer.learn(events := shop(200))
        asked = events[-20:].drop_columns("timestamp")
        expected = streamer.score(asked)
        torch.set_num_threads(3)
        try:
            with mode():
                assert streamer.score(asked).tolist() == expected.tolist()
            assert torch.get_num_threads() == 3
        finally:
            torch.set_num_threads(before)
