import subprocess
import sys

import numpy as np
import pytest

from streamer import kernels

# As for a container's user, who has no entry in the password file.
PROGRAM = """
import pwd
def nobody(uid):
    raise KeyError(uid)
pwd.getpwuid = nobody
from streamer.draws import below
print(below(2**62, 10))
"""


def test_kernels_compile_for_a_user_with_no_home(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    assert subprocess.check_output(command, env={}, cwd=tmp_path, timeout=120) == b"5\n"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("addresses_are_free", [True, False])
def test_a_large_array_grows_in_place_where_addresses_are_free(monkeypatch, addresses_are_free):
    if addresses_are_free and not kernels._addresses_are_free():
        pytest.skip("addresses are limited here")
    monkeypatch.setattr(kernels, "_addresses_are_free", lambda: addresses_are_free)
    monkeypatch.setattr(kernels, "ROOMY_ARRAY_BYTES", 1024)
    array, moves = np.zeros((0, 3), np.int64), []
    for rows in (100 * 5**power for power in range(6)):
        grown = kernels.with_room(array, rows)
        assert (grown[: len(array)] == array).all()
        assert not grown[len(array) :].any()
        moves.append(not np.shares_memory(grown, array))
        array = grown
        array[:] = rows
    assert sum(moves) == (2 if addresses_are_free else 6)
