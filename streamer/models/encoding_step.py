"""One training step of the encoder, the projections and the classifiers, on one loss:

    classification + λ · edge reconstruction

The latter is the preset's own loss, of events or of walks, with h in the place of u.
"""

import numpy as np
import torch
from torch import Tensor

from streamer.draws import DROPOUT
from streamer.examples import (
    BLANK,
    WALKS_PER_GROUP,
    Examples,
    Lesson,
    Surroundings,
    Walks,
    surroundings_of,
)
from streamer.models.encoders.batch import Array
from streamer.models.encoders.importance import routes_of
from streamer.models.encoding import Encoded, Encoding, Mode
from streamer.models.preset import RowSteps
from streamer.models.rows import dense_gradient
from streamer.models.weights import Weights

# λ, and the steps over which it rises to that.
EDGE_WEIGHT, WARM_UP_STEPS = 0.1, 50
MOST_GRADIENT_LENGTH = 1.0
# Weight decay, per unit of the rate. The least is for an encoder that only edges train.
DECAY, LEAST_DECAY = 3.0, 0.1
# Labels are few and come round often. At its full rate, the encoder would learn them by heart.
PACE_WITH_LABELS = 0.1
# Of labelled nodes, these must be told from their neighbours alone. A node's own input fits its
# label best, and would otherwise push the neighbours out.
HIDDEN_SHARE = 0.5
# Of a batch's events that train shared weights. Only one long timestamp has more.
MOST_ENCODED_EVENTS = 1024
DROPOUT_LEVELS = 256


class EncodingStep:
    """Call `sources` or `walks`, then `backward`. Only `descend` changes anything."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._preset = encoding, encoding.preset
        self._draws = np.random.default_rng([encoding.settings.seed, encoding.steps, DROPOUT])
        self._mode = Mode(self._values, self._drop)
        self._leaves: dict[Weights, Tensor] = {}
        self._passes: list[Encoded] = []
        # What the preset's loss saw: which of its sources, their h, and the rows that gave it.
        self._reconstruction: tuple[Tensor, Tensor, Tensor, Tensor] | None = None
        self.gradients: dict[Weights, Tensor] = {}

    def sources(self, examples: Examples[Array]) -> Tensor:
        """h of each source. The events that train no shared weights take the published one."""
        encoding, slots = self._encoding, self._encoding.tensor(examples.source)
        if not encoding.encoder:
            rows = self._preset.sources.gather(slots).requires_grad_()
            own = encoding.with_features(rows, examples.source, self._mode)
            self._reconstruction = encoding.tensor(np.arange(len(own))), own, slots, rows
            return own.detach()
        own, chosen = self._preset.published.gather(slots), np.flatnonzero(~examples.vectors_only)
        if not len(chosen):
            return own
        chosen = chosen[:: -(-len(chosen) // MOST_ENCODED_EVENTS)]
        around = Surroundings(*(block[chosen] for block in surroundings_of(examples)))
        return own.index_copy_(0, encoding.tensor(chosen), self._reconstruct(around, chosen))

    def walks(self, walks: Walks[Tensor], starts: Surroundings[Array]) -> RowSteps:
        """The preset's steps for the first groups of walks, which begin at `starts`."""
        count = len(starts.centre)
        groups = count // WALKS_PER_GROUP
        first = Walks(walks.start[:count], walks.hops[:count], walks.negatives[:groups])
        return self._preset.walk_gradients(first, self._reconstruct(starts, np.arange(count)))

    def backward(self, steps: RowSteps, lesson: Lesson | None) -> RowSteps:
        """In `steps`, the gradient for u is really that for h. Returns them with the true one."""
        losses, inputs = [self._classification(lesson)] if lesson else [], []
        through = [step for step in steps if step[0] is not self._preset.sources]
        if self._reconstruction:
            chosen, own, slots, rows = self._reconstruction
            (by_own,) = (step.directions for table, step in steps if table is self._preset.sources)
            rise = min((1 + self._encoding.steps) / WARM_UP_STEPS, 1)
            weight = (EDGE_WEIGHT * rise if lesson else 1) / len(own)
            losses.append(weight * (own * by_own.index_select(0, chosen)).sum())
            inputs = [rows]
        if not losses:
            return through
        loss = sum((layer.penalty for each in self._passes for layer in each.layers), sum(losses))
        gradients = torch.autograd.grad(loss, [*self._leaves.values(), *inputs])  # type: ignore[arg-type]
        self.gradients = dict(zip(self._leaves, gradients, strict=False))
        if inputs:  # Rows take the sum over events, whatever λ is.
            through.append((self._preset.sources, dense_gradient(slots, gradients[-1] / weight)))
        return through

    @torch.no_grad()
    def descend(self) -> None:
        encoding, rate = self._encoding, self._encoding.settings.model.weight_rate
        for weights, gradient in self.gradients.items():
            pace, decay = 1.0, DECAY
            if encoding.encoder and weights is encoding.encoder.weights:
                pace, decay = (
                    (PACE_WITH_LABELS, DECAY) if encoding.classifiers else (1.0, LEAST_DECAY)
                )
            weights.values.mul_(1 - min(rate * decay, 1))
            clipped = gradient / (gradient.norm() / MOST_GRADIENT_LENGTH).clamp(min=1)
            weights.descend(clipped, pace * rate)
        for batch, _, inputs, layers in self._passes:
            assert encoding.encoder
            encoding.encoder.observe(inputs, batch)
            routes = routes_of(batch, [layer.shares.cpu().numpy() for layer in layers])
            encoding.importance.add(*routes, len(layers[-1].vectors))
        encoding.steps += 1

    def _encode(self, around: Surroundings[Array], hidden: Array | None = None) -> Tensor:
        self._passes.append(self._encoding.encode(around, self._mode, hidden))
        return self._passes[-1].layers[-1].vectors

    def _reconstruct(self, around: Surroundings[Array], chosen: Array) -> Tensor:
        own, tensor = self._encode(around), self._encoding.tensor
        batch, rows, *_ = self._passes[-1]
        self._reconstruction = tensor(chosen), own, tensor(batch.slots), rows
        return own.detach()

    def _classification(self, lesson: Lesson) -> Tensor:
        """It trains no rows: a labelled node's own would learn its label by heart."""
        encoding, sample = self._encoding, lesson.sample
        if isinstance(sample, Surroundings):
            is_drawn = self._draws.random(len(sample.centre)) < HIDDEN_SHARE
            vectors = self._encode(sample, sample.centre[is_drawn & (sample.slots != BLANK).any(1)])
        else:
            vectors = encoding.vectors(sample, self._mode)
        losses = []
        for node_type in np.unique(lesson.types).tolist():
            classifier, rows = encoding.classifiers[node_type], lesson.types == node_type
            own = vectors.index_select(0, encoding.tensor(np.flatnonzero(rows)))
            labels = encoding.tensor(lesson.labels[rows])
            losses.append(classifier.loss(self._values(classifier.weights), own, labels))
        return torch.stack(losses).sum() / len(vectors)

    def _values(self, weights: Weights) -> Tensor:
        return self._leaves.setdefault(weights, weights.values.detach().requires_grad_())

    def _drop(self, tensor: Tensor) -> Tensor:
        """Masks are drawn on the host, so that every device drops the same."""
        dropped = int(self._encoding.settings.model.dropout * DROPOUT_LEVELS)
        if not dropped:
            return tensor
        lots = np.frombuffer(self._draws.bytes(tensor.numel()), np.uint8).reshape(tensor.shape)
        kept = (lots >= dropped) * np.float32(DROPOUT_LEVELS / (DROPOUT_LEVELS - dropped))
        return tensor * self._encoding.tensor(kept)
