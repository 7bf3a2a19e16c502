"""How much memory the process really has, and how much of it nodes may take."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Python, torch, the kernels, RocksDB's cache and the batches under way.
FIXED_BYTES = 2**30
# The rest is for arrays while they grow, for spilled nodes until their commit, and for snapshots.
NODES_SHARE = 0.4
LEAST_BYTES = 2**26
# A table that doubles on the GPU holds its old rows too.
DEVICE_SHARE = 1 / 5


def _group_limits(root: Path) -> Iterator[Path]:
    """The files that limit this process's control group and those above it, in v2 and v1."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = PurePosixPath(name.lstrip("/"))
            for each in group, *group.parents:
                if not controllers:
                    yield root / "sys/fs/cgroup" / each / "memory.max"
                    yield root / "sys/fs/cgroup" / each / "memory.high"
                elif "memory" in controllers.split(","):
                    yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"


def usable_bytes(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _group_limits(root):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def bytes_for_nodes() -> int:
    return max(int((usable_bytes() - FIXED_BYTES) * NODES_SHARE), LEAST_BYTES)
