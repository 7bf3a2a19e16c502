"""Which meta-paths the walkers follow: the declared ones, or a few derived for each relation."""

from collections.abc import Iterator, Sequence
from itertools import islice

from streamer.config import MAX_METAPATHS
from streamer.examples import MATCHED_PATHS
from streamer.graph.layout import IN, OUT

BACKWARDS = "~"
DERIVED_PER_RELATION = 6
MOST_MATCHED_HOPS = 3

Path = tuple[int, ...]  # channels
Relations = Sequence[tuple[str, str, str]]  # source type, name, target type


def channel_ends(relations: Relations, channel: int) -> tuple[str, str]:
    src_type, _, dst_type = relations[channel // 2]
    return (src_type, dst_type) if channel % 2 == OUT else (dst_type, src_type)


def _reverse(channel: int) -> int:
    return channel ^ 1


def _ends(relations: Relations, path: Path) -> tuple[str, str]:
    return channel_ends(relations, path[0])[0], channel_ends(relations, path[-1])[1]


def _is_connected(relations: Relations, path: Path) -> bool:
    ends = [channel_ends(relations, channel) for channel in path]
    return all(ends[hop][1] == ends[hop + 1][0] for hop in range(len(path) - 1))


def _shapes(newest: int, other: int) -> Iterator[Path]:
    """Paths over two relations: a hop and a there-and-back in either order, or two hops."""
    for main, side in (other, newest), (newest, other):
        for detour in 2 * side + IN, 2 * side + OUT:
            yield 2 * main + OUT, detour, _reverse(detour)
            yield detour, _reverse(detour), 2 * main + OUT
            yield 2 * main + OUT, detour
            yield detour, 2 * main + OUT


def derived_paths(relations: Relations, existing: Sequence[Path]) -> list[Path]:
    """New paths through the newest relation that lead from some relation's source to its target."""
    newest = len(relations) - 1
    wanted = {(src_type, dst_type) for src_type, _, dst_type in relations}
    paths: list[Path] = []
    for other in newest, *range(newest):
        for path in _shapes(newest, other):
            if len(paths) == min(DERIVED_PER_RELATION, MAX_METAPATHS - len(existing)):
                return paths
            ends = _ends(relations, path)
            if ends in wanted and _is_connected(relations, path) and path not in paths:
                paths.append(path)
    return paths


def _spellings(relations: Relations, names: Sequence[str], start: Path = ()) -> Iterator[Path]:
    """Every connected path with these names; one name may join several pairs of types."""
    if len(start) == len(names):
        yield start
        return
    for relation, (_, name, _) in enumerate(relations):
        for direction, spelling in (OUT, name), (IN, BACKWARDS + name):
            path = (*start, 2 * relation + direction)
            if spelling == names[len(start)] and _is_connected(relations, path):
                yield from _spellings(relations, names, path)


def declared_paths(
    relations: Relations, existing: Sequence[Path], declared: Sequence[Sequence[str]]
) -> list[Path]:
    """The declared paths that the relations now make possible for the first time."""
    possible = (path for names in dict.fromkeys(declared) for path in _spellings(relations, names))
    return list(islice((p for p in possible if p not in existing), MAX_METAPATHS - len(existing)))


def paths_to_match(
    relations: Relations, relation: int, paths: Sequence[Path], are_declared: bool
) -> list[Path]:
    """Short paths that join the relation's two types.

    Unless paths are declared, they go through the relation, and those over it alone come first:
    every relation has these, however many there are.
    """
    if not are_declared:
        out, back = 2 * relation + OUT, 2 * relation + IN
        own = [(out, back, out), (out, out), (out, back), (back, out)]
        shared = [path for path in paths if {out, back} & set(path) and set(path) - {out, back}]
        paths = own + shared
    src_type, _, dst_type = relations[relation]
    usable = [
        path
        for path in paths
        if len(path) <= MOST_MATCHED_HOPS
        and _ends(relations, path) == (src_type, dst_type)
        and _is_connected(relations, path)
    ]
    return usable[:MATCHED_PATHS]
