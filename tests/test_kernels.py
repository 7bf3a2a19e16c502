import subprocess
import sys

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
