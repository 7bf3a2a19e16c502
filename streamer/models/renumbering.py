"""Moves all that the model knows by the id of a relation or a meta-path to that one's new id.

Arguments named `relations` and `paths` give the old id of each new id; -1 for a path that is new.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from streamer.config import MAX_METAPATHS
from streamer.examples import BY_CHANNEL, CHANNEL_GROUPS
from streamer.kernels import Array
from streamer.models.encoders.attention import BASES
from streamer.models.encoders.batch import SELF
from streamer.models.encoders.importance import KIND_BITS
from streamer.models.encoding import Encoding
from streamer.models.model import Model

# The layers of `hawkes` whose rows stand for a node's features.
FEATURE_LAYERS = "from_candidate", "from_source", "gate"


def renumber_model(model: Model, relations: Array, paths: Array) -> None:
    """On the trainer's thread, while the model still follows the old schema."""
    channels = (2 * relations[:, None] + np.arange(2)).ravel()
    # Index -1 is the column of zeros that `_by_path` appends.
    paths = np.pad(paths, (0, MAX_METAPATHS - len(paths)), constant_values=-1)
    model.weights.reserve(model.preset.relations)
    model.weights.rewrite(relations, partial(_moved_parts, channels, paths))
    if model.encoding:
        _renumber_encoder(model.encoding, np.concatenate([[SELF], 1 + channels]), paths)
    model.restore(model.small_arrays())  # which forgets what was derived from the old weights


def _by_path(values: Tensor, paths: Array) -> Tensor:
    """Along the last axis."""
    return torch.nn.functional.pad(values, (0, 1))[..., paths]


def _moved_parts(channels: Array, paths: Array, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    moved = {"path": _by_path(parts["path"], paths)} if "path" in parts else {}
    # A channel's recency is feature `channel % CHANNEL_GROUPS`. Each such feature takes the
    # weights of the first channel that now has it.
    groups = BY_CHANNEL + channels[:CHANNEL_GROUPS] % CHANNEL_GROUPS
    for name in parts.keys() & FEATURE_LAYERS:
        moved[name] = parts[name].clone()
        moved[name][BY_CHANNEL : BY_CHANNEL + len(groups)] = parts[name][groups]
    return moved


def _renumber_encoder(encoding: Encoding, kinds: Array, paths: Array) -> None:
    if not (encoder := encoding.encoder):
        return
    encoder.weights.rewrite(kinds, lambda parts: {})
    # W_r counts base `kind % BASES` once more than its `mix` says, and must stay as it was.
    bases = torch.eye(BASES, device=encoding.device)
    shift = bases[kinds % BASES] - bases[np.arange(len(kinds)) % BASES]
    encoder.weights.rewrite(
        np.arange(len(kinds)),
        lambda parts: {name: parts[name] + shift for name in parts if name.endswith(".mix")},
        with_moments=False,
    )
    if (summaries := encoder.buffers().get("summaries")) is not None:
        summaries.copy_(_by_path(summaries.T, paths).T)
    times, weights = encoding.timeline.moments
    encoding.timeline.moments = times, _by_path(torch.from_numpy(weights), paths).numpy()
    encoding.importance.restore(_moved_routes(encoding.importance.arrays(), kinds))


def _moved_routes(table: Mapping[str, Array], kinds: Array) -> dict[str, Array]:
    new_kinds = np.full(1 << KIND_BITS, -1)
    new_kinds[kinds] = np.arange(len(kinds))
    first, second = (new_kinds[each] for each in np.divmod(table["routes"], 1 << KIND_BITS))
    is_kept = (first >= 0) & (second >= 0)
    return {"routes": (first << KIND_BITS | second)[is_kept], "mass": table["mass"][is_kept]}
