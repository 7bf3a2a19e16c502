"""Which settings cannot change once a state exists, which have no effect, and which differ."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec

from streamer.config.sections import Section, Settings

# The keys that shape what is stored, each with the reason. Any other may change between runs.
FIXED = {
    "seed": "the random start of the weights and of each node's vector was drawn from it",
    "model.preset": "each preset stores vectors and weights of its own kind",
    "model.encoder": "every stored vector was made by that encoder, and would not match new ones",
    "model.dim": "every stored vector has that length",
    "model.negatives": "the stored batch holds that many, and the scale of scores follows from it",
    "model.layers": "the encoder's stored weights have that many layers",
    "model.heads": "the encoder's stored weights are divided among that many heads",
    "model.fan_out": "the stored batch holds that many neighbours of each source",
    "model.without": "the encoder's stored weights were learned with just those parts off",
    "graph.history": "every stored history is a ring of that size",
    "graph.pairs": "every node's stored pair counters are laid out for that limit",
    "time.unit": "the stored times were read in that unit",
    "repeats.window": "the stored event ids are a ring of that size",
}


def without_effect(settings: Settings) -> dict[str, str]:
    """The keys that differ from their defaults, but that others leave unread; with the reasons."""
    model, kafka, defaults = settings.model, settings.kafka, Settings()
    rules = (
        (
            model.encoder == "mean",
            ("model.layers", "model.heads", "model.fan_out"),
            "it shapes an encoder with weights, and model.encoder is 'mean'",
        ),
        (
            model.preset != "hawkes",
            ("model.dropout",),
            f"the {model.preset} preset has no encoder and takes no features",
        ),
        (model.preset == "htne", ("model.weight_rate",), "the htne preset has no shared weights"),
        (model.preset == "htne", ("graph.metapaths",), "the htne preset reads no meta-paths"),
        (kafka.sasl == "none", ("kafka.username",), "kafka.sasl names no mechanism"),
        (not kafka.cert_file, ("kafka.key_file",), "kafka.cert_file is not set"),
        (
            not settings.registry.url,
            ("registry.ca_file", "registry.credentials_file"),
            "registry.url is not set",
        ),
        (not settings.avro.schema_file, ("avro.header",), "avro.schema_file is not set"),
    )
    return {
        key: reason
        for holds, keys, reason in rules
        for key in keys
        if holds and attrgetter(key)(settings) != attrgetter(key)(defaults)
    }


def differences(before: Settings, after: Settings) -> dict[str, tuple[str, str]]:
    """By dotted key, the old and the new value as JSON."""
    return {
        key: (msgspec.json.encode(old).decode(), msgspec.json.encode(new).decode())
        for (key, old), (_, new) in zip(_values(before), _values(after), strict=True)
        if old != new
    }


def _values(section: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in msgspec.structs.asdict(section).items():
        if isinstance(value, Section):
            yield from _values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
