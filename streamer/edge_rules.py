"""How the config file says which edges a record holds: field paths, and rules made of them."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

MAX_RULES = 256
MAX_WEIGHT = 1e9
MAX_TEXT_BYTES = 4096
DEFAULT_TYPE = "node"
DEFAULT_RELATION = "link"
ERASURE_PARTS = ("src_type", "src", "op")

_KEY = r'"[^"]+"|[^."\[\]]+'
_PATH = re.compile(rf"(?:{_KEY})(?:\[\]|\.(?:{_KEY}))*")
_STEP = re.compile(rf"{_KEY}|\[\]")

Keys = tuple[str, ...]
# One path, or several of which the first that holds a value counts.
Paths = str | tuple[str, ...]
Weight = Annotated[float, Meta(gt=0, le=MAX_WEIGHT)]


class FieldPath(NamedTuple):
    """`order.items[].sku` enters the array `order.items`, then takes `sku` of each element."""

    text: str
    arrays: tuple[Keys, ...]  # outermost first, each from an element of the one before
    keys: Keys


def parse_paths(paths: Paths) -> tuple[FieldPath, ...]:
    return tuple(map(_parse_path, [paths] if isinstance(paths, str) else paths))


def _parse_path(text: str) -> FieldPath:
    if not _PATH.fullmatch(text):
        raise ValueError(f"{text!r} is not a field path such as user.id or items[].sku")
    runs: list[Keys] = [()]
    for step in _STEP.findall(text):
        if step == "[]":
            runs.append(())
        else:
            runs[-1] += (step.strip('"'),)
    return FieldPath(text, tuple(runs[:-1]), runs[-1])


class FieldOf(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Stands where a constant could, to take the value from the record."""

    field: Paths


class EdgeRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    src: Paths
    dst: Paths | None = None
    src_type: str | FieldOf = DEFAULT_TYPE
    relation: str | FieldOf = DEFAULT_RELATION
    dst_type: str | FieldOf = DEFAULT_TYPE
    weight: Weight | FieldOf = 1.0
    op: Literal["add", "remove", "erase"] | FieldOf = "add"
    where: dict[str, Any] = {}
    unless: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for name in self.src_type, self.relation, self.dst_type:
            if isinstance(name, str) and not _is_name(name):
                raise ValueError(f"{name[:60]!r} cannot name a type or relation")
        if self.dst is None and self.op != "erase":
            raise ValueError('`dst` is missing; only a rule with op = "erase" needs none')
        if not all(self.fields().values()):
            raise ValueError("a list of fields is empty")
        self._require_need_of(self.arrays())

    def fields(self) -> dict[str, tuple[FieldPath, ...]]:
        """The paths of each part of the edge that comes from the record."""
        parts = {"src": FieldOf(self.src), "dst": FieldOf(self.dst or ())}
        parts = msgspec.structs.asdict(self) | parts
        return {
            name: parse_paths(part.field)
            for name, part in parts.items()
            if isinstance(part, FieldOf) and (self.op != "erase" or name in ERASURE_PARTS)
        }

    def paths(self) -> list[FieldPath]:
        filters = [path for each in (self.where, self.unless) for path, _ in conditions(each)]
        return [path for paths in self.fields().values() for path in paths] + filters

    def arrays(self) -> tuple[Keys, ...]:
        """The rule gives an edge for each element of the innermost of these."""
        deepest = max(self.paths(), key=lambda path: len(path.arrays))
        for path in self.paths():
            if path.arrays != deepest.arrays[: len(path.arrays)]:
                raise ValueError(
                    f"{path.text} and {deepest.text} lie in different arrays; "
                    "give each a rule of its own"
                )
        return deepest.arrays

    def _require_need_of(self, arrays: tuple[Keys, ...]) -> None:
        """An empty array gives no edge, which would defeat a fallback or an `unless` within it."""
        needs = [*self.fields().values(), *([path] for path, _ in conditions(self.where))]
        if not any(all(path.arrays == arrays for path in paths) for paths in needs):
            path = next(path for path in self.paths() if path.arrays == arrays)
            raise ValueError(
                f"only {path.text} enters its array, so records with no element there would lose "
                "their edge; give a fallback a rule of its own, and filter with `where`"
            )


def conditions(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[FieldPath, list[str]]]:
    """Each field of a filter, with the texts that match. TOML nests a key that has a dot."""
    for key, wanted in table.items():
        if isinstance(wanted, Mapping):
            yield from conditions(wanted, f"{prefix}{key}.")
            continue
        values = wanted if isinstance(wanted, list | tuple) else [wanted]
        if not values or not all(isinstance(value, str | int) for value in values):
            raise ValueError(
                f"the filter on {prefix}{key} needs text, a whole number, a boolean "
                "or a list of those"
            )
        yield _parse_path(prefix + key), [text for value in values for text in _spellings(value)]


def _spellings(value: str | int) -> list[str]:
    text = str(value)
    if isinstance(value, bool):
        return [text, text.lower(), text.upper()]
    # In CSV from pandas, a column of integers has fractions once it has a blank.
    return [text, f"{text}.0"] if isinstance(value, int) else [text]


def _is_name(text: str) -> bool:
    return bool(text.strip()) and "\0" not in text and len(text.encode()) <= MAX_TEXT_BYTES
