"""How layers of settings are checked and combined."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, Literal

import msgspec
from msgspec import Meta

from streamer.config.changes import FIXED
from streamer.config.sections import (
    CREDENTIALS_VARIABLE,
    RelationSettings,
    Section,
    Settings,
)
from streamer.edge_rules import EdgeRule, Paths, parse_paths
from streamer.errors import SettingsError

SAMPLE_MOMENT = datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)


def _leaves(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for entry in msgspec.structs.fields(section):
        if isinstance(entry.type, type) and issubclass(entry.type, Section):
            yield from _leaves(entry.type, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, entry.type


# The annotated type of every dotted key.
KEYS: dict[str, Any] = dict(_leaves(Settings))


def describe(key: str) -> Meta:
    meta: Meta = KEYS[key].__metadata__[0]
    return meta


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"model": {"dim": 8}}` as `{"model.dim": 8}`."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping) and f"{prefix}{name}" not in KEYS:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _require_known(name: str, known: Iterable[str], prefix: str = "") -> None:
    if name not in (known := list(known)):
        by_last_name = [each for each in known if each.endswith(f".{name}")]
        nearest = (by_last_name or difflib.get_close_matches(str(name), known, n=1, cutoff=0))[0]
        raise SettingsError(
            f"there is no setting '{prefix}{name}'; the nearest is '{prefix}{nearest}'"
        )


def _require_known_inside(key: str, value: Any) -> None:
    """For the keys that hold tables of their own."""
    tables: list[tuple[str, Any, Iterable[str]]] = []
    if key == "relations" and isinstance(value, Mapping):
        known = RelationSettings.__struct_fields__
        tables = [(f"{key}.{name}.", table, known) for name, table in value.items()]
    elif key == "mapping.edges" and isinstance(value, list | tuple):
        tables = [
            (f"{key}[{n}].", rule, EdgeRule.__struct_fields__) for n, rule in enumerate(value)
        ]
    for prefix, table, names in tables:
        for name in table if isinstance(table, Mapping) else ():
            _require_known(name, names, prefix)


def _check_record_field(paths: Paths) -> None:
    if any(path.arrays for path in parse_paths(paths)):
        raise ValueError("a record has one such value, so it cannot lie in an array")


def _check_time_format(format: str) -> None:
    codes = set(re.findall("%.", format))
    if "%Z" in codes:  # Python takes the machine's own zone names for it, and ignores them.
        raise ValueError("zone names are ambiguous; use %z for an offset, or write UTC itself")
    if format and not codes & {"%Y", "%y", "%G", "%F"}:
        raise ValueError("it needs a year, as %Y")
    datetime.strptime(SAMPLE_MOMENT.strftime(format), format)


def _check_url(url: str) -> None:
    if url and not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[!-~]*)?", url):
        raise ValueError("this is not an HTTP address")


_FURTHER_CHECKS: dict[str, Callable[[Any], None]] = {
    "mapping.timestamp": _check_record_field,
    "mapping.event_id": _check_record_field,
    "time.format": _check_time_format,
    "registry.url": _check_url,
}


def _checked(key: str, value: Any) -> Any:
    _require_known(key, KEYS)
    if key == "registry.url" and re.search("[@?#]", str(value)):
        # The address is not repeated, as it may hold a password.
        raise SettingsError(f"{key} cannot hold credentials; give them in {CREDENTIALS_VARIABLE}")
    kind = KEYS[key].__origin__
    if isinstance(value, Integral) and not isinstance(value, bool):
        value = int(value)  # such as NumPy's
    try:
        if isinstance(value, str) and (
            getattr(kind, "__origin__", None) in (tuple, dict)
            or (kind == Paths and value[:1] == "[")
        ):
            value = msgspec.json.decode(value)
        _require_known_inside(key, value)
        converted = msgspec.convert(value, KEYS[key], strict=False)
        if key in _FURTHER_CHECKS:
            _FURTHER_CHECKS[key](converted)
        return converted
    except SettingsError:
        raise
    except (msgspec.DecodeError, ValueError, re.error) as error:
        is_choice = getattr(kind, "__origin__", None) is Literal
        cause = f"choose one of {', '.join(map(str, kind.__args__))}" if is_choice else error
        shown = "[...]" if key == "mapping.edges" else repr(value)
        raise SettingsError(f"{key} = {shown}: {cause}. {describe(key).description}") from None


def _with_relations_whole(given: dict[str, Any], remembered: Any) -> dict[str, Any]:
    """Folds keys such as `relations.buy.weight` into the table of all relations."""
    for key in [key for key in given if key.startswith("relations.")]:
        name, _, setting = key.removeprefix("relations.").rpartition(".")
        if not name:
            raise SettingsError(f"there is no setting {key!r}; the nearest is '{key}.weight'")
        table = msgspec.to_builtins(_checked("relations", given.get("relations", remembered)))
        table.setdefault(name, {})[setting] = given.pop(key)
        given["relations"] = table
    return given


def _with_ttl_whole(given: dict[str, Any], remembered: Any) -> dict[str, Any]:
    """Folds keys such as `ttl.user` into the table of all types."""
    for key in [key for key in given if key.startswith("ttl.")]:
        table = _checked("ttl", given.get("ttl", remembered))
        given["ttl"] = table | {key.removeprefix("ttl."): given.pop(key)}
    return given


def resolve(given: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Settings:
    """The settings in force: those `given`, over those that a state `remembered`, over defaults."""
    values = {key: _checked(key, value) for key, value in flatten(remembered or {}).items()}
    given = _with_relations_whole(flatten(given), values.get("relations", {}))
    given = _with_ttl_whole(given, values.get("ttl", {}))
    if "mapping.edges" in given:  # So that a line taken out of a mapping is really gone.
        values = {key: value for key, value in values.items() if not key.startswith("mapping.")}
    for key, raw in given.items():
        value = _checked(key, raw)
        if key in FIXED and values.get(key, value) != value:
            raise SettingsError(
                f"{key} is {values[key]!r} in this state and cannot become {value!r}, because "
                f"{FIXED[key]}; leave it out, or start a new state"
            )
        values[key] = value
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return msgspec.convert(nested, Settings)
