"""From a node's rows, features and surroundings to its vector h, and from h to its label."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamer.config import Settings
from streamer.examples import (
    BLANK,
    NEIGHBOURHOOD_SIZE,
    Examples,
    Neighbourhoods,
    Sample,
    Surroundings,
    reach_of,
    surroundings_of,
)
from streamer.models.classifier import Classifier
from streamer.models.device import allocating, upload
from streamer.models.encoders.batch import Array, Batch, batch_of
from streamer.models.encoders.encoder import Dropout, Encoder, Layer
from streamer.models.encoders.evolution import Evolution
from streamer.models.encoders.hetsann import Hetsann
from streamer.models.encoders.ie_hgcn import IeHgcn
from streamer.models.encoders.importance import Importance, Timeline
from streamer.models.features import Features
from streamer.models.hawkes import Hawkes
from streamer.models.weights import Weights
from streamer.record_rows import NO_ROW, RecordRows

ENCODERS: dict[str, Callable[[Settings, torch.device], Encoder]] = {
    "evolution": Evolution,
    "ie-hgcn": IeHgcn,
    "hetsann": Hetsann,
}
# Keeps a pass's tensors in the cache.
NODES_PER_PASS = 512
# Rows grow long, and tell each node from all others. In full, they would drown any features.
ROW_SHARE = 0.1


class Mode(NamedTuple):
    """How weights are read, and what is dropped. Training has its own."""

    values: Callable[[Weights], Tensor] = lambda weights: weights.values
    drop: Dropout = lambda tensor: tensor


class Encoded(NamedTuple):
    batch: Batch
    rows: Tensor  # u + v of the batch's slots
    inputs: Tensor  # those and the projected features
    layers: list[Layer]


AT_REST = Mode()


class Encoding:
    """With `mean` and no node record there is nothing here, and `Model` passes it by."""

    def __init__(self, settings: Settings, preset: Hawkes, device: torch.device) -> None:
        self.settings, self.preset, self.device = settings, preset, device
        self.reach = reach_of(settings)
        make = ENCODERS.get(settings.model.encoder)
        self.encoder = make(settings, device) if make else None
        # By type. Replaced when they grow, because other threads read them.
        self.features: dict[int, Features] = {}
        self.classifiers: dict[int, Classifier] = {}
        # 1 for a node with features and no published edge.
        self.alone = RecordRows(1, np.int64)
        self.importance, self.timeline = Importance(), Timeline()
        self.steps = 0

    @property
    def is_needed(self) -> bool:
        return bool(self.encoder or self.features or self.classifiers)

    @allocating
    def follow_records(self, widths: Mapping[int, int], label_counts: Mapping[int, int]) -> None:
        dim, seed = self.settings.model.dim, self.settings.seed
        self.features = {
            kind: self.features.get(kind) or Features(width, dim, seed, self.device)
            for kind, width in sorted(widths.items())
        }
        self.classifiers = {
            kind: self.classifiers.get(kind) or Classifier(dim, not self.encoder, self.device)
            for kind in sorted(label_counts)
        }
        for kind, count in label_counts.items():
            self.classifiers[kind].weights.reserve(count)

    @allocating
    def add_features(self, node_type: int, slots: Array, values: Array, is_alone: Array) -> None:
        self.features[node_type].add(slots, values)
        self.alone.put(slots[is_alone], np.ones((is_alone.sum(), 1), np.int64))

    def with_features(self, rows: Tensor, slots: Array, mode: Mode = AT_REST) -> Tensor:
        for features in self.features.values():
            found = features.rows.rows_of(slots)
            if len(places := np.flatnonzero(found != NO_ROW)):
                projected = features.project(
                    mode.values(features.weights), found[places], mode.drop
                )
                rows = rows.index_add(0, self.tensor(places), projected)
        return rows

    @allocating
    def encode(
        self, around: Surroundings[Array], mode: Mode = AT_REST, hidden: Array | None = None
    ) -> Encoded:
        """The `hidden` slots have an input of zero."""
        assert self.encoder
        batch = batch_of(around, self.reach, self.encoder.by_relation, self.device)
        rows = self.preset.own_rows(self.tensor(batch.slots)).requires_grad_(mode is not AT_REST)
        inputs = self.with_features(ROW_SHARE * rows if self.features else rows, batch.slots, mode)
        if hidden is not None:
            inputs = inputs * self.tensor(~np.isin(batch.slots, hidden))[:, None]
        layers = self.encoder.forward(mode.values(self.encoder.weights), inputs, batch, mode.drop)
        return Encoded(batch, rows, inputs, layers)

    def vectors(self, sample: Sample, mode: Mode = AT_REST) -> Tensor:
        """h of the sample's nodes, as it would be published now."""
        if isinstance(sample, Neighbourhoods):
            tensors = Neighbourhoods(*map(self.tensor, sample))
            own = self.with_features(self.preset.own_rows(tensors.centre), sample.centre, mode)
            return self.preset.encoder.mixed(tensors, own, self.preset.published)
        parts = (
            Surroundings(*(block[start : start + NODES_PER_PASS] for block in sample))
            for start in range(0, len(sample.centre), NODES_PER_PASS)
        )
        return torch.cat([self.encode(part, mode).layers[-1].vectors for part in parts])

    def sources(self, examples: Examples[Array]) -> Tensor:
        """What takes the place of u_x in q."""
        if self.encoder:
            return self.vectors(surroundings_of(examples))
        own = self.preset.sources.gather(self.tensor(examples.source))
        return self.with_features(own, examples.source)

    def publish(self, sample: Sample) -> None:
        if not len(sample.centre):
            return
        if isinstance(sample, Neighbourhoods):
            tensors = Neighbourhoods(*map(self.tensor, sample))
            own = self.with_features(self.preset.own_rows(tensors.centre), sample.centre)
            self.preset.encoder.refresh(tensors, own, self.preset.published)
        else:
            self.preset.published.assign(self.tensor(sample.centre), self.vectors(sample))
        neighbours = sample.neighbours if isinstance(sample, Neighbourhoods) else sample.slots
        joined = sample.centre[self._is_alone(sample.centre) & (neighbours != BLANK).any(1)]
        self.alone.put(joined, np.zeros((len(joined), 1), np.int64))

    def published(self, slots: Array) -> Tensor:
        """No event refreshes a node with no edge, so its vector comes from its features now."""
        vectors = self.preset.published.gather(self.tensor(slots))
        if len(places := np.flatnonzero(self._is_alone(slots))):
            shape = len(places), self.reach.width if self.encoder else NEIGHBOURHOOD_SIZE
            nobody, zeros = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
            centre = slots[places]
            sample: Sample = Neighbourhoods(centre, nobody, zeros)
            if self.encoder:
                sample = Surroundings(centre, nobody, zeros, nobody)
            vectors.index_copy_(0, self.tensor(places), self.vectors(sample))
        return vectors

    @allocating
    def classify(self, node_type: int, vectors: Array) -> tuple[Array, Array]:
        """The likeliest label of each vector, and its probability."""
        classifier = self.classifiers[node_type]
        logits = classifier.logits(classifier.weights.values, self.tensor(vectors))
        confidence, label = logits.softmax(1).max(1)
        return label.cpu().numpy(), confidence.cpu().numpy()

    def path_weights(self, paths: int) -> Array | None:
        """β of the schema's meta-paths, if the encoder weighs them itself."""
        logits = self.encoder.path_weights() if self.encoder and paths else None
        return None if logits is None else logits[:paths].softmax(0).cpu().numpy()

    def note_time(self, time: int) -> None:
        if (weights := self.path_weights(self.preset.paths)) is not None:
            self.timeline.add(time, weights)

    def tensor(self, array: Array) -> Tensor:
        return upload([array], self.device)[0]

    def tables(self) -> dict[str, RecordRows]:
        features = {f"features {kind}": each.rows for kind, each in self.features.items()}
        return features | {"alone": self.alone} if features else {}

    def small_arrays(self) -> dict[str, Array]:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._buffers().items()}
        for prefix, part in self._parts():
            arrays |= {f"{prefix}.{name}": array for name, array in part.arrays().items()}
        return arrays | {"encoding steps": np.array(self.steps)}

    def restore(self, small: Mapping[str, Array]) -> None:
        """After `follow_records`."""
        for name, tensor in self._buffers().items():
            tensor.copy_(torch.from_numpy(small[name]))
        for prefix, part in self._parts():
            names = [name for name in small if name.startswith(f"{prefix}.")]
            part.restore({name.removeprefix(f"{prefix}."): small[name] for name in names})
        self.steps = int(small["encoding steps"])

    def _buffers(self) -> dict[str, Tensor]:
        return self.encoder.buffers() if self.encoder else {}

    def _parts(self) -> Iterator[tuple[str, Any]]:
        if self.encoder:
            yield "encoder", self.encoder.weights
            yield "importance", self.importance
            yield "timeline", self.timeline
        yield from ((f"features {kind}", each) for kind, each in self.features.items())
        yield from ((f"labels {kind}", each.weights) for kind, each in self.classifiers.items())

    def _is_alone(self, slots: Array) -> Array:
        is_alone: Array = self.alone.values[self.alone.rows_of(slots), 0] != 0
        return is_alone
