"""Typed settings: each key's type, range, default and help, and how layers of them combine."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from streamer.edge_rules import MAX_RULES, EdgeRule, Paths, Weight, parse_paths
from streamer.errors import SettingsError

MAX_HOPS = 4
MAX_METAPATHS = 64
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
DURATION_PATTERN = r"^\d+(\.\d+)?(ms|s|m|h|d)\Z"
# Marks a key that shapes what is stored, and so cannot change once a state exists.
FIXED = {"fixed": True}
CREDENTIALS_VARIABLE = "STREAMER_REGISTRY_CREDENTIALS"
SAMPLE_MOMENT = datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)

MetaPath = Annotated[tuple[str, ...], Meta(min_length=2, max_length=MAX_HOPS)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ModelSettings(Section, frozen=True):
    preset: Annotated[
        Literal["hawkes", "thine", "htne"], Meta(description="The intensity model.", extra=FIXED)
    ] = "hawkes"
    encoder: Annotated[
        Literal["mean"],
        Meta(description="What makes the vector that `hawkes` exports.", extra=FIXED),
    ] = "mean"
    dim: Annotated[int, Meta(ge=2, le=1024, description="Length of a vector.", extra=FIXED)] = 64
    negatives: Annotated[
        int, Meta(ge=1, le=64, description="Negative targets per event.", extra=FIXED)
    ] = 5
    row_rate: Annotated[float, Meta(gt=0, le=10, description="Learning rate of vectors.")] = 0.1
    weight_rate: Annotated[
        float, Meta(gt=0, le=1, description="Learning rate of the shared weights.")
    ] = 0.005


class GraphSettings(Section, frozen=True):
    history: Annotated[
        Literal[16, 32, 64, 128, 256, 512, 1024],
        Meta(description="Neighbours kept per node, relation and direction.", extra=FIXED),
    ] = 128
    pairs: Annotated[
        Literal[16, 32, 64, 128, 256, 512, 1024, 2048, 4096],
        Meta(description="Pair counters kept per source node.", extra=FIXED),
    ] = 4096
    metapaths: Annotated[
        tuple[MetaPath, ...],
        Meta(
            max_length=MAX_METAPATHS,
            description="Meta-paths as lists of relations, `~` for backwards; none: derive them.",
            extra=FIXED,
        ),
    ] = ()


class RehearsalSettings(Section, frozen=True):
    enabled: Annotated[bool, Meta(description="Whether events earn rehearsal.")] = True


class CommitSettings(Section, frozen=True):
    every: Annotated[
        str,
        Meta(pattern=DURATION_PATTERN, description="Longest time between commits, such as `10s`."),
    ] = "10s"


class TimeSettings(Section, frozen=True):
    unit: Annotated[
        Literal["auto", "s", "ms", "us", "ns"],
        Meta(description="The unit of timestamps that are numbers.", extra=FIXED),
    ] = "auto"
    format: Annotated[
        str, Meta(description="How dates are written if not as ISO 8601, such as `%d/%m/%Y %H:%M`.")
    ] = ""


class InputSettings(Section, frozen=True):
    separator: Annotated[
        Literal["auto", ",", ";", "|", "tab", "space"],
        Meta(description="What separates the fields of CSV."),
    ] = "auto"
    columns: Annotated[
        tuple[str, ...], Meta(description='The columns of CSV with no header, as `["a", "b"]`.')
    ] = ()
    placeholders: Annotated[
        tuple[str, ...], Meta(description="Ids that stand for no id, and so give no edge.")
    ] = ("undefined", "null", "00000000-0000-0000-0000-000000000000")
    float_ids: Annotated[
        Literal["reject", "integer", "text"],
        Meta(description="What a CSV id such as `42.0` is."),
    ] = "reject"
    decimal_mark: Annotated[
        Literal["auto", ".", ","], Meta(description="What precedes the fraction of a CSV weight.")
    ] = "auto"


class MappingSettings(Section, frozen=True):
    timestamp: Annotated[
        Paths, Meta(description="The field with a record's time, or a list with fallbacks.")
    ] = ()
    event_id: Annotated[
        Paths, Meta(description="The field by which a repeated record is known.")
    ] = ()
    edges: Annotated[
        tuple[EdgeRule, ...],
        Meta(
            max_length=MAX_RULES,
            description="Rules that make edges of a record; none: each record is one edge.",
        ),
    ] = ()


class RelationSettings(Section, frozen=True):
    weight: Weight = 1.0
    fact: bool = False


class RepeatSettings(Section, frozen=True):
    window: Annotated[
        int,
        Meta(ge=0, le=10**8, description="The latest event ids that are remembered.", extra=FIXED),
    ] = 1_000_000


class RegistrySettings(Section, frozen=True):
    url: Annotated[str, Meta(description="The schema registry, as `https://HOST:PORT`.")] = ""
    ca_file: Annotated[
        str, Meta(description="PEM certificates to trust, in place of the system's.")
    ] = ""
    credentials_file: Annotated[
        str, Meta(description=f"A file with `USER:PASSWORD`; or set `{CREDENTIALS_VARIABLE}`.")
    ] = ""


class AvroSettings(Section, frozen=True):
    schema_file: Annotated[
        str, Meta(description="The schema of every message, where there is no registry.")
    ] = ""
    header: Annotated[
        bool, Meta(description="Whether those messages start with a registry's five bytes.")
    ] = False


class SnapshotSettings(Section, frozen=True):
    every: Annotated[
        str, Meta(pattern=DURATION_PATTERN, description="Time between a daemon's snapshots.")
    ] = "10m"
    keep: Annotated[
        int, Meta(ge=1, description="Snapshots that a daemon leaves in its export folder.")
    ] = 6
    period: Annotated[
        Literal["none", "hour", "day", "month", "year"],
        Meta(description="Also write a snapshot at the end of each such period of event time."),
    ] = "none"
    formats: Annotated[
        tuple[Literal["parquet", "npy", "word2vec"], ...],
        Meta(description="Of `parquet`, `npy` and `word2vec`; Parquet is always written."),
    ] = ("parquet",)
    types: Annotated[
        tuple[str, ...], Meta(description='The node types to export, as `["user"]`; none: all.')
    ] = ()
    min_events: Annotated[
        int, Meta(ge=0, le=2**63 - 1, description="Leave out nodes with fewer events.")
    ] = 0
    relation: Annotated[
        str, Meta(description="The relation whose queries and targets are exported too.")
    ] = ""
    tolerance: Annotated[
        float,
        Meta(ge=0, le=1, description="The move, as a share of its length, that changes a vector."),
    ] = 0.05


class KafkaSettings(Section, frozen=True):
    """Secrets are never settings, because settings are stored and shown."""

    group: Annotated[
        str, Meta(description="The consumer group that mirrors the offsets; empty for none.")
    ] = "streamer"
    tls: Annotated[bool, Meta(description="Whether to connect with TLS.")] = False
    ca_file: Annotated[
        str, Meta(description="PEM certificates to trust, in place of the system's.")
    ] = ""
    cert_file: Annotated[str, Meta(description="A PEM client certificate.")] = ""
    key_file: Annotated[str, Meta(description="Its key, unless that file holds it too.")] = ""
    sasl: Annotated[
        Literal["none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
        Meta(description="The SASL mechanism."),
    ] = "none"
    username: Annotated[str, Meta(description="The SASL user.")] = ""
    password_file: Annotated[
        str, Meta(description="A file with the SASL password; or set `STREAMER_KAFKA_PASSWORD`.")
    ] = ""


class Settings(Section, frozen=True):
    seed: Annotated[
        int, Meta(ge=0, le=2**63 - 1, description="Seed of every random draw.", extra=FIXED)
    ] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], Meta(description="Where torch runs.")] = (
        "auto"
    )
    threads: Annotated[int, Meta(ge=1, le=256, description="Torch's threads on the CPU.")] = 1
    model: ModelSettings = field(default_factory=ModelSettings)
    graph: GraphSettings = field(default_factory=GraphSettings)
    rehearsal: RehearsalSettings = field(default_factory=RehearsalSettings)
    commit: CommitSettings = field(default_factory=CommitSettings)
    time: TimeSettings = field(default_factory=TimeSettings)
    input: InputSettings = field(default_factory=InputSettings)
    mapping: MappingSettings = field(default_factory=MappingSettings)
    relations: Annotated[
        dict[str, RelationSettings],
        Meta(description="By a relation's name: its `weight`, and whether it is a `fact`."),
    ] = field(default_factory=dict)
    repeats: RepeatSettings = field(default_factory=RepeatSettings)
    snapshot: SnapshotSettings = field(default_factory=SnapshotSettings)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    avro: AvroSettings = field(default_factory=AvroSettings)

    @property
    def facts(self) -> frozenset[str]:
        """The names of the relations whose edges do not decay."""
        return frozenset(name for name, relation in self.relations.items() if relation.fact)


def seconds(duration: str) -> float:
    number = duration.rstrip("mshd")
    return float(number) * SECONDS_PER_UNIT[duration[len(number) :]]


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


def resolve(given: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Settings:
    """The settings in force: those `given`, over those that a state `remembered`, over defaults."""
    values = {key: _checked(key, value) for key, value in flatten(remembered or {}).items()}
    given = _with_relations_whole(flatten(given), values.get("relations", {}))
    if "mapping.edges" in given:  # So that a line taken out of a mapping is really gone.
        values = {key: value for key, value in values.items() if not key.startswith("mapping.")}
    for key, raw in given.items():
        value = _checked(key, raw)
        if describe(key).extra == FIXED and values.get(key, value) != value:
            raise SettingsError(
                f"{key} is {values[key]!r} in this state and cannot become {value!r}, because "
                "what is stored depends on it; leave it out, or start a new state"
            )
        values[key] = value
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return msgspec.convert(nested, Settings)


def gather(
    file: Path | None, environment: Mapping[str, str], assignments: Sequence[str]
) -> dict[str, Any]:
    """Dotted keys from a TOML file, then `STREAMER_*` variables, then `KEY=VALUE` texts."""
    given: dict[str, Any] = {}
    if file is not None:
        try:
            given |= flatten(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError) as error:
            raise SettingsError(f"{file}: {error}") from None
    for key in KEYS:
        variable = "STREAMER_" + key.upper().replace(".", "_")
        if variable in environment:
            given[key] = environment[variable]
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {assignment}: write KEY=VALUE, such as model.dim=128")
        given[key.strip()] = value.strip()
    return given
