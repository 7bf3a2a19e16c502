"""Typed settings: each key's type, range, default and help."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from streamer.edge_rules import MAX_RULES, EdgeRule, Paths, Weight
from streamer.errors import SettingsError

MAX_HOPS = 4
MOST_GRAPH_THREADS = 16
MAX_METAPATHS = 64
LEAST_MAX_NODES, MOST_MAX_NODES = 16, 2**30
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
DURATION_PATTERN = r"^\d+(\.\d+)?(ms|s|m|h|d)\Z"
# Zero is left out: to some it means "never", and here it would forget every node.
TTL_PATTERN = r"^(never|(?=.*[1-9])\d{1,12}(\.\d+)?(ms|s|m|h|d))\Z"
CREDENTIALS_VARIABLE = "STREAMER_REGISTRY_CREDENTIALS"

MetaPath = Annotated[tuple[str, ...], Meta(min_length=2, max_length=MAX_HOPS)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ModelSettings(Section, frozen=True):
    preset: Annotated[
        Literal["hawkes", "thine", "htne"], Meta(description="The intensity model.")
    ] = "hawkes"
    encoder: Annotated[
        Literal["mean", "evolution", "ie-hgcn", "hetsann"],
        Meta(description="What makes the vector that `hawkes` exports."),
    ] = "mean"
    dim: Annotated[int, Meta(ge=2, le=1024, description="Length of a vector.")] = 64
    negatives: Annotated[
        int,
        Meta(ge=1, le=64, description="Negative targets per event."),
    ] = 7
    row_rate: Annotated[float, Meta(gt=0, le=10, description="Learning rate of vectors.")] = 0.1
    weight_rate: Annotated[
        float, Meta(gt=0, le=1, description="Learning rate of the shared weights.")
    ] = 0.005
    layers: Annotated[int, Meta(ge=1, le=2, description="Layers of an encoder with weights.")] = 2
    heads: Annotated[
        int, Meta(ge=1, le=64, description="Its attention heads; they divide `dim`.")
    ] = 4
    fan_out: Annotated[
        int,
        Meta(
            ge=2,
            le=32,
            description="Neighbours that it reads of a node; half as many of each of those.",
        ),
    ] = 8
    dropout: Annotated[
        float, Meta(ge=0, le=0.9, description="Share of its inputs and of features left out.")
    ] = 0.3
    without: Annotated[
        tuple[Literal["time", "metapaths", "evolution"], ...],
        Meta(description="Parts of `evolution` to switch off."),
    ] = ()


def check_model(model: ModelSettings) -> None:
    """For what no key can tell alone, so only once all layers of settings are in."""
    if model.encoder != "mean" and model.preset != "hawkes":
        raise SettingsError(
            f"model.encoder = {model.encoder!r} needs model.preset = 'hawkes': {model.preset} "
            "has no query for an encoder to learn from, and exports its own vectors"
        )
    if model.encoder != "mean" and model.dim % model.heads:
        raise SettingsError(
            f"model.heads = {model.heads} does not divide model.dim = {model.dim}, and each head "
            "takes an equal part of the vector; change one of them"
        )
    if model.without and model.encoder != "evolution":
        raise SettingsError(
            f"model.without names parts of the evolution encoder, but this is {model.encoder!r}; "
            "leave it out"
        )


class GraphSettings(Section, frozen=True):
    history: Annotated[
        Literal[16, 32, 64, 128, 256, 512, 1024],
        Meta(description="Neighbours kept per node, relation and direction."),
    ] = 128
    pairs: Annotated[
        Literal[16, 32, 64, 128, 256, 512, 1024, 2048, 4096],
        Meta(description="Pair counters kept per source node."),
    ] = 4096
    metapaths: Annotated[
        tuple[MetaPath, ...],
        Meta(
            max_length=MAX_METAPATHS,
            description="Meta-paths as lists of relations, `~` for backwards; none: derive them.",
        ),
    ] = ()
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=MOST_GRAPH_THREADS)] | Literal["auto"],
        Meta(description="The graph stage's threads; `auto`: the usable cores less `threads`."),
    ] = "auto"


class MemorySettings(Section, frozen=True):
    max_nodes: Annotated[
        Annotated[int, Meta(ge=LEAST_MAX_NODES, le=MOST_MAX_NODES)] | Literal["auto"],
        Meta(description="Nodes kept in memory; past that, idle ones spill to the state."),
    ] = "auto"


class RehearsalSettings(Section, frozen=True):
    enabled: Annotated[bool, Meta(description="Whether events earn rehearsal.")] = True


class CommitSettings(Section, frozen=True):
    every: Annotated[
        str,
        Meta(pattern=DURATION_PATTERN, description="Longest time between commits, such as `10s`."),
    ] = "10s"


class ErasureSettings(Section, frozen=True):
    purge_after: Annotated[
        str,
        Meta(
            pattern=DURATION_PATTERN,
            description="Longest wait before the state is rewritten without an erased node.",
        ),
    ] = "1h"


class TimeSettings(Section, frozen=True):
    unit: Annotated[
        Literal["auto", "s", "ms", "us", "ns"],
        Meta(description="The unit of timestamps that are numbers."),
    ] = "auto"
    format: Annotated[
        str, Meta(description="How dates are written if not as ISO 8601, such as `%d/%m/%Y %H:%M`.")
    ] = ""
    max_ahead: Annotated[
        str,
        Meta(
            pattern=rf"^unlimited\Z|{DURATION_PATTERN}",
            description="How far past the machine's clock a record may be dated, or `unlimited`.",
        ),
    ] = "1d"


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
    ] = ("undefined", "null", "NULL", "\\N", "00000000-0000-0000-0000-000000000000")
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
        Meta(ge=0, le=10**8, description="The latest event ids that are remembered."),
    ] = 1_000_000
    overlap: Annotated[
        int,
        Meta(ge=0, le=10**9, description="The latest records that another input may repeat."),
    ] = 50_000_000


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
        str,
        Meta(
            description="The group that mirrors the offsets; `auto`: the state's own; empty: none."
        ),
    ] = "auto"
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
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of every random draw.")] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], Meta(description="Where torch runs.")] = (
        "auto"
    )
    threads: Annotated[int, Meta(ge=1, le=256, description="Torch's threads on the CPU.")] = 1
    model: ModelSettings = field(default_factory=ModelSettings)
    graph: GraphSettings = field(default_factory=GraphSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    ttl: Annotated[
        dict[str, Annotated[str, Meta(pattern=TTL_PATTERN)]],
        Meta(
            description="By node type, the idle time that forgets a node: `90d`, `12h` or `never`."
        ),
    ] = field(default_factory=dict)
    rehearsal: RehearsalSettings = field(default_factory=RehearsalSettings)
    commit: CommitSettings = field(default_factory=CommitSettings)
    erasure: ErasureSettings = field(default_factory=ErasureSettings)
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

    @property
    def seconds_to_live(self) -> dict[str, float]:
        return {name: seconds(ttl) for name, ttl in self.ttl.items() if ttl != "never"}


def seconds(duration: str) -> float:
    number = duration.rstrip("mshd")
    return float(number) * SECONDS_PER_UNIT[duration[len(number) :]]
