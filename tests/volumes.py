"""Small volumes that really fill up or turn read-only, which binds root as well."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

# The mount is private to this shell and ends with it. Others reach it as the shell's own folder.
HOLDER = """
mount -t tmpfs -o size="$2" volume "$1" && cd "$1" && echo done || exit
while read -r options; do mount -o "remount,$options" "$1" && echo done || exit; done
"""


class Volume:
    def __init__(self, holder):
        self._holder, self.path = holder, Path(f"/proc/{holder.pid}/cwd")

    def remount(self, options):
        print(options, file=self._holder.stdin, flush=True)
        assert self._holder.stdout.readline() == "done\n"

    @contextmanager
    def read_only(self):
        self.remount("ro")
        yield
        self.remount("rw")

    def fill(self, spare=0):
        """Take all the space that is free now, but for `spare` bytes."""
        # Another writer may take the last of it first.
        with suppress(OSError), (self.path / "filler").open("ab", buffering=0) as file:
            file.write(bytes(max(shutil.disk_usage(self.path).free - spare, 0)))

    @contextmanager
    def full(self, spare=0):
        self.fill(spare)
        yield
        (self.path / "filler").unlink()


@contextmanager
def small_volume(mount_point, size="32m"):
    if not shutil.which("unshare"):
        pytest.skip("a private volume needs unshare, of Linux")
    mount_point.mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", HOLDER, "-", mount_point, size]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no private mounts")
        yield Volume(holder)


@pytest.fixture
def volume(tmp_path):
    with small_volume(tmp_path / "volume") as mounted:
        yield mounted


def bound_by_permissions(*command):
    """Root keeps its files, and loses the right to ignore their modes."""
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    return [*(unprivileged if os.geteuid() == 0 else []), *command]
