"""Typed settings: each key's type, range, default and help, and how layers of them combine."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from streamer.errors import SettingsError

MAX_HOPS = 4
MAX_METAPATHS = 64
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
DURATION_PATTERN = r"^\d+(\.\d+)?(ms|s|m|h|d)\Z"
# Marks a key that shapes what is stored, and so cannot change once a state exists.
FIXED = {"fixed": True}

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


class SnapshotSettings(Section, frozen=True):
    every: Annotated[
        str, Meta(pattern=DURATION_PATTERN, description="Time between a daemon's snapshots.")
    ] = "10m"
    keep: Annotated[
        int, Meta(ge=1, description="Snapshots that a daemon leaves in its export folder.")
    ] = 6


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
    snapshot: SnapshotSettings = field(default_factory=SnapshotSettings)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)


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


def _checked(key: str, value: Any) -> Any:
    if key not in KEYS:
        by_last_name = [known for known in KEYS if known.endswith(f".{key}")]
        nearest = (by_last_name or difflib.get_close_matches(key, KEYS, n=1, cutoff=0))[0]
        raise SettingsError(f"there is no setting {key!r}; the nearest is {nearest!r}")
    kind = KEYS[key].__origin__
    if isinstance(value, Integral) and not isinstance(value, bool):
        value = int(value)  # such as NumPy's
    try:
        if isinstance(value, str) and getattr(kind, "__origin__", None) is tuple:
            value = msgspec.json.decode(value)
        return msgspec.convert(value, KEYS[key], strict=False)
    except msgspec.DecodeError as error:
        is_choice = getattr(kind, "__origin__", None) is Literal
        cause = f"choose one of {', '.join(map(str, kind.__args__))}" if is_choice else error
        raise SettingsError(f"{key} = {value!r}: {cause}. {describe(key).description}") from None


def resolve(given: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Settings:
    """The settings in force: those `given`, over those that a state `remembered`, over defaults."""
    values = {key: _checked(key, value) for key, value in flatten(remembered or {}).items()}
    for key, raw in flatten(given).items():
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
