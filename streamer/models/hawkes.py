"""The `hawkes` intensity, for an event from x by relation r and a candidate target y:

    log λ = f(⟨q, v_y⟩ and its parts, features of y and of the pair; features of x, r)

q is the query of `query.py`. f has one hidden layer, which x and r both shift and gate.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu

from streamer.config import Settings
from streamer.examples import (
    CANDIDATE_FEATURES,
    SOURCE_FEATURES,
    Examples,
    Neighbourhoods,
    Walks,
)
from streamer.models.device import log_of_one_plus
from streamer.models.mean import OWN_SHARE, MeanEncoder
from streamer.models.preset import (
    FIRST_LENGTH,
    Losses,
    Named,
    Preset,
    RowSteps,
    logistic_losses,
    softplus,
)
from streamer.models.query import PARTS, Query, decay_exponents, query_of, weight_widths
from streamer.models.rows import RowGradient, RowTable, dense_gradient, row_table
from streamer.models.weights import Weights

HIDDEN = 64
# Brings logs of counts, and inner products, to about the size of 1.
INPUT_SCALE = 0.25
# The logistic loss makes scores comparable between events. The softmax, by this weight, ranks.
RANKING_WEIGHT = 2.0


class Intensity(NamedTuple):
    log_intensity: Tensor  # [B, C]
    vector_term: Tensor  # [B, C], ⟨q, v⟩


def first_weights(seed: int, dim: int, device: torch.device) -> Weights:
    generator = torch.Generator().manual_seed(seed)

    def layer(*shape: int, fan_in: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32) / math.sqrt(fan_in)

    inputs = CANDIDATE_FEATURES + SOURCE_FEATURES + PARTS
    shared = {
        "from_candidate": layer(CANDIDATE_FEATURES + PARTS, HIDDEN, fan_in=inputs),
        "from_source": layer(SOURCE_FEATURES, HIDDEN, fan_in=inputs),
        "gate": torch.zeros(SOURCE_FEATURES, HIDDEN, dtype=torch.float32),
        "output": layer(HIDDEN, fan_in=HIDDEN),
    }
    per_relation = {"hidden_bias": HIDDEN, "gate_bias": HIDDEN, "output_bias": 1}
    layers = "from_candidate", "from_source"
    return Weights(shared, per_relation | weight_widths(dim), device, layers)


def intensity(
    weights: Named, examples: Examples[Tensor], query: Query, targets: RowTable
) -> Intensity:
    vector_term = targets.dots(examples.candidates, query.whole)
    # f sees the vectors but does not train them: it would lean on excitation and starve them.
    with torch.no_grad():
        parts = query.own, query.history
        by_part = [targets.plain_dots(examples.candidates, part) for part in parts]
        products = torch.stack([*by_part, vector_term], 2)
        inputs = torch.cat([log_of_one_plus(examples.candidate_features), products], 2)
        of_source = log_of_one_plus(examples.source_features).mul_(INPUT_SCALE)
    hidden_bias, gate_bias, output_bias = (
        weights[name].index_select(0, examples.relation)
        for name in ("hidden_bias", "gate_bias", "output_bias")
    )
    shift = torch.addmm(hidden_bias, of_source, weights["from_source"])
    gate = torch.addmm(gate_bias + weights["output"], of_source, weights["gate"], alpha=INPUT_SCALE)
    hidden = silu((inputs @ (INPUT_SCALE * weights["from_candidate"])).add_(shift[:, None]))
    return Intensity((hidden * gate[:, None]).sum(2) + output_bias, vector_term)


def _softmax_losses(scores: Tensor) -> Tensor:
    return -scores.T.log_softmax(0)[0]  # along a short last axis, a CPU takes eight times as long


def network_losses(log_intensity: Tensor) -> Tensor:
    """Per event, with candidate 0 true."""
    return logistic_losses(log_intensity) + RANKING_WEIGHT * _softmax_losses(log_intensity)


def vector_losses(vector_term: Tensor, weight: Tensor, repeats: Tensor) -> Tensor:
    """Excitation predicts a pair's later events, so the vectors learn mostly from its first."""
    return _softmax_losses(vector_term) * weight / (1 + repeats)


class Hawkes(Preset):
    revisits_graph = True

    def __init__(self, settings: Settings, device: torch.device) -> None:
        dim = settings.model.dim
        self.sources = row_table(dim, device)  # u
        self.targets = row_table(dim, device)  # v
        self.published = row_table(dim, device)  # h
        self.tables = {
            "sources": self.sources,
            "targets": self.targets,
            "published": self.published,
        }
        self.weights = first_weights(settings.seed, dim, device)
        self.encoder = MeanEncoder(dim, device)

    def admit(self, slots: Tensor, directions: Tensor) -> None:
        """v stays zero, so a new target looks like a blank one."""
        self.sources.assign(slots, FIRST_LENGTH * directions)
        self.published.assign(slots, OWN_SHARE * directions)

    def score(self, weights: Named, examples: Examples[Tensor]) -> tuple[Tensor, Tensor]:
        return intensity(weights, examples, self._query(weights, examples), self.targets)

    def queries(self, weights: Named, examples: Examples[Tensor]) -> Tensor:
        return self._query(weights, examples).whole

    def target_vectors(self, slots: Tensor) -> Tensor:
        return self.targets.gather(slots)

    def losses(self, weights: Named, examples: Examples[Tensor]) -> Losses:
        """The nodes of meta-path instances are left alone: they are many, and gain little."""
        own = self._own(examples).requires_grad_()
        query, log_intensity = query_of(weights, examples, own, self.targets), None
        weighting = examples.weight, examples.repeats
        if examples.source_features.shape[1]:
            log_intensity, term = intensity(weights, examples, query, self.targets)
            # f is not weighted: it would predict volume, and rank bulk goods above likelier ones.
            each = network_losses(log_intensity) + vector_losses(term, *weighting)
        else:
            term = self.targets.dots(examples.candidates, query.whole)
            each = vector_losses(term, *weighting)

        def to_rows(by_own: Tensor, by_term: Tensor, by_query: Tensor) -> RowSteps:
            moved = examples.candidates * ~examples.stands_in
            by_entry = query.history_weights.detach()
            return [
                (self.sources, dense_gradient(examples.source, by_own)),
                (self.targets, RowGradient(moved, by_term, query.whole.detach())),
                (self.targets, RowGradient(examples.history, by_entry, by_query)),
            ]

        return Losses(each, log_intensity, [own, term, query.whole], to_rows)

    def path_logits(self, weights: Named) -> Tensor:
        return weights["path"]

    def decay_curves(self, weights: Named, ages: Tensor) -> dict[str, Tensor]:
        history, instances = (1 + ages) ** -decay_exponents(weights).T[:, :, None]
        return {"history": history, "meta-path instances": instances}

    def walk_gradients(self, walks: Walks[Tensor], encoded: Tensor | None = None) -> RowSteps:
        """Of a softmax of ⟨u_start, v_hop⟩ against each group's negatives; hop k weighs 1 / k.

        `encoded` takes the place of u.
        """
        start = (self.sources.gather(walks.start) if encoded is None else encoded).requires_grad_()
        negatives = self.targets.gather(walks.negatives).requires_grad_()
        near = self.targets.dots(walks.hops, start)
        far = start.view(len(negatives), -1, start.shape[1]) @ negatives.transpose(1, 2)
        each = softplus(far.logsumexp(2).view(-1, 1) - near) * walks.hops.sign()
        by_hop = 1 / torch.arange(1, 1 + near.shape[1], dtype=near.dtype, device=near.device)
        loss = (each @ (by_hop / by_hop.sum())).sum()
        by_start, by_negative, by_near = torch.autograd.grad(loss, [start, negatives, near])
        return [
            (self.sources, dense_gradient(walks.start, by_start)),
            (self.targets, RowGradient(walks.hops, by_near, start.detach())),
            (self.targets, dense_gradient(walks.negatives, by_negative)),
        ]

    def publish(self, sample: Neighbourhoods[Tensor]) -> None:
        self.encoder.refresh(sample, self.own_rows(sample.centre), self.published)

    def own_rows(self, slots: Tensor) -> Tensor:
        """u + v, from which every encoder starts."""
        return self.sources.gather(slots).add_(self.targets.gather(slots))

    def buffers(self) -> dict[str, Tensor]:
        return {"centre": self.encoder.centre}

    def _query(self, weights: Named, examples: Examples[Tensor]) -> Query:
        return query_of(weights, examples, self._own(examples), self.targets)

    def _own(self, examples: Examples[Tensor]) -> Tensor:
        if examples.encoded.shape[1]:
            return examples.encoded.detach()
        return self.sources.gather(examples.source)
