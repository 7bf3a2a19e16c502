"""Which `--nodes` files are read again. A later record replaces an earlier, so order matters.

A file that was read before is skipped only if no other has been read since, besides those that
follow it in the same command.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from streamer.sources.files import opened
from streamer.sources.formats import PIECE_BYTES
from streamer.sources.showing import shown

KEY = "node files"
FILES_REMEMBERED = 1024

Seen = list[Any]  # a file's size and digest


class NodeFile(NamedTuple):
    is_read_anew: bool
    positions: Mapping[str, Any]  # to be stored with its first records


def _seen(name: str, most_bytes: float = float("inf")) -> Seen:
    digest, size = xxhash.xxh3_64(), 0
    with opened(Path(name), shown(name)) as file:
        while piece := file.read(int(min(PIECE_BYTES, most_bytes - size))):
            digest.update(piece)
            size += len(piece)
    return [size, digest.hexdigest()]


def plan_node_files(names: Sequence[str], positions: Mapping[str, Any]) -> list[NodeFile]:
    history, files = list(positions.get(KEY, [])), list(map(_seen, names))
    begun = max(n for n in range(len(files) + 1) if not n or history[-n:] == files[:n])
    planned = [NodeFile(False, {})] * begun
    for name, file in zip(names[begun:], files[begun:], strict=True):
        has_grown = not history or (
            file not in history[:-1] and _seen(name, history[-1][0]) == history[-1]
        )
        history = [*history, file][-FILES_REMEMBERED:]
        planned.append(NodeFile(not has_grown, {KEY: history}))
    return planned
