"""The `hawkes` intensity, for an event from x by relation r and a candidate target y:

    q = a·u_x + b·Σ_h w_h v_h + c·Σ_m Σ_n w_mn v_n
    log λ = f(⟨q, v_y⟩ and its three parts, excitation(x, y), r)

h runs over x's history, and n over the hops of its meta-path instances m. The w are power laws of
age, times a weight for the kind of history entry, or ω[path] · θ[hop], scaled to sum to at most 1.
All weights but f's layers are per relation.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from streamer.config import MAX_HOPS, MAX_METAPATHS, Settings
from streamer.examples import (
    BLANK,
    CANDIDATE_FEATURES,
    HISTORY_KINDS,
    SOURCE_FEATURES,
    Examples,
    Neighbourhoods,
    Walks,
)
from streamer.models.mean import OWN_SHARE, MeanEncoder
from streamer.models.preset import FIRST_LENGTH, Named, Preset, RowSteps, logistic_losses
from streamer.models.rows import RowGradient, RowTable, dense_gradient, row_table
from streamer.models.weights import Weights

HIDDEN = 64
SOFT = 2.0
BIAS = 1.0
REP = 1.0
INST = 1.0
CTX = 0
WALKU = 1.0
QUERY_PARTS = 3
# Brings logs of counts, and inner products, to about the size of 1.
INPUT_SCALE = 0.25
# Keeps the sum over an empty history finite.
LEAST_MASS = 1e-6


class Intensity(NamedTuple):
    log_intensity: Tensor  # [B, C]
    vector_term: Tensor  # [B, C], ⟨q, v⟩
    query: Tensor  # [B, dim]


def first_weights(seed: int, dim: int, device: torch.device) -> Weights:
    generator = torch.Generator().manual_seed(seed)

    def layer(*shape: int, fan_in: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32) / math.sqrt(fan_in)

    inputs = CANDIDATE_FEATURES + SOURCE_FEATURES + QUERY_PARTS
    shared = {
        "from_candidate": layer(CANDIDATE_FEATURES + QUERY_PARTS, HIDDEN, fan_in=inputs),
        "from_source": layer(SOURCE_FEATURES, HIDDEN, fan_in=inputs),
        "gate": torch.zeros(SOURCE_FEATURES, HIDDEN, dtype=torch.float32),
        "output": layer(HIDDEN, fan_in=HIDDEN),
    }
    per_relation = {
        "hidden_bias": HIDDEN,
        "gate_bias": HIDDEN,
        "output_bias": 1,
        "query": dim,
        "part_gain": QUERY_PARTS,
        "decay": 2,
        "kind": HISTORY_KINDS,
        "hop": MAX_HOPS,
        "path": MAX_METAPATHS,
    }
    return Weights(shared, per_relation, device, layers=("from_candidate", "from_source"))


def _look_up(table: Tensor, relation: Tensor, columns: Tensor) -> Tensor:
    """`table[relation[b], columns[b, k]]`, with a backward pass that repeats exactly."""
    flat = relation[:, None] * table.shape[1] + columns
    return table.flatten().gather(0, flat.flatten().long()).view(columns.shape)


def _decayed_weights(
    slots: Tensor, age: Tensor, decay: Tensor, logit: Tensor, gain: Tensor
) -> Tensor:
    mass = torch.addcmul(logit, decay, (1 + age).log_(), value=-1).exp_() * (slots != BLANK)
    return mass * (gain / (mass.sum(1, keepdim=True) + LEAST_MASS))


def decay_exponents(weights: Named) -> Tensor:
    """[relations, 2]: for the history, and for the instances."""
    return torch.sigmoid(weights["decay"] - 1)


def query_parts(
    weights: Named, examples: Examples[Tensor], own: Tensor, targets: RowTable
) -> list[Tensor]:
    """The three terms of q, each [B, dim]."""
    relation = examples.relation
    per_relation = [1 + weights["part_gain"], decay_exponents(weights)]
    own_gain, history_gain, instance_gain, history_decay, instance_decay = (
        torch.cat(per_relation, 1).index_select(0, relation)[:, :, None].unbind(1)
    )
    kind = _look_up(weights["kind"].log_softmax(1), relation, examples.history_kind)
    path = _look_up(weights["path"].log_softmax(1), relation, examples.instance_path)
    hop = weights["hop"].log_softmax(1).index_select(0, relation)
    history, hops = examples.history, examples.instances.flatten(1)
    by_entry = _decayed_weights(history, examples.history_age, history_decay, kind, history_gain)
    logit, age = (path[:, :, None] + hop[:, None]).flatten(1), examples.instance_age.flatten(1)
    by_hop = _decayed_weights(hops, age, instance_decay, logit, instance_gain)
    return [
        torch.addcmul(BIAS * weights["query"].index_select(0, relation), own_gain, own),
        targets.weighted_sums(history, by_entry),
        INST * targets.weighted_sums(hops, by_hop),
    ]


def query_of(parts: list[Tensor]) -> Tensor:
    return (parts[0] + parts[1]).add_(parts[2])


def intensity(
    weights: Named, examples: Examples[Tensor], own: Tensor, targets: RowTable
) -> Intensity:
    """`own` [B, dim] is u of each source, and `targets` holds v."""
    parts = query_parts(weights, examples, own, targets)
    query = query_of(parts)
    vector_term = targets.dots(examples.candidates, query)
    # f sees the vectors but does not train them: it would lean on excitation and starve them.
    with torch.no_grad():
        by_part = [targets.dots(examples.candidates, part) for part in parts[:2]]
        products = torch.stack([*by_part, vector_term], 2)
        of_source = (1 + examples.source_features).log_().mul_(INPUT_SCALE)
        inputs = torch.cat([(1 + examples.candidate_features).log_(), products], 2)
    own_bias, gate_bias, output_bias = (
        weights[name].index_select(0, examples.relation)
        for name in ("hidden_bias", "gate_bias", "output_bias")
    )
    shift = torch.addmm(own_bias, of_source, weights["from_source"])
    gate = torch.addmm(gate_bias + weights["output"], of_source, weights["gate"], alpha=INPUT_SCALE)
    hidden = silu(inputs @ (INPUT_SCALE * weights["from_candidate"]) + shift[:, None])
    return Intensity((hidden * gate[:, None]).sum(2) + output_bias, vector_term, query)


def losses(scores: Intensity) -> tuple[Tensor, Tensor]:
    """Per event, with candidate 0 true: a logistic loss for f, and a softmax for the vectors."""
    return logistic_losses(scores.log_intensity), vector_loss(scores.vector_term)


def vector_loss(vector_term: Tensor) -> Tensor:
    return -vector_term.log_softmax(1)[:, 0]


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
        scores = self._intensity(weights, examples)
        return scores.log_intensity, scores.vector_term

    def queries(self, weights: Named, examples: Examples[Tensor]) -> Tensor:
        own = self.sources.gather(examples.source)
        return query_of(query_parts(weights, examples, own, self.targets))

    def target_vectors(self, slots: Tensor) -> Tensor:
        return self.targets.gather(slots)

    def losses(self, weights: Named, examples: Examples[Tensor]) -> tuple[Tensor, Tensor]:
        scores = self._intensity(weights, examples)
        logistic, softmax = losses(scores)
        return logistic + SOFT * vector_loss(scores.log_intensity) + softmax * (
            1 + examples.repeats
        ) ** -REP, scores.log_intensity

    def row_gradients(self, weights: Named, examples: Examples[Tensor], share: Tensor) -> RowSteps:
        own = self.sources.gather(examples.source).requires_grad_()
        query = query_of(query_parts(weights, examples, own, self.targets))
        term = self.targets.dots(examples.candidates, query)
        share = share * (1 + examples.repeats) ** -REP
        by_own, by_term = torch.autograd.grad(vector_loss(term) @ share, [own, term])
        return [
            (self.sources, dense_gradient(examples.source, by_own)),
            (self.targets, RowGradient(examples.candidates, by_term, query.detach())),
        ]

    def path_logits(self, weights: Named) -> Tensor:
        return weights["path"]

    def decay_curves(self, weights: Named, ages: Tensor) -> dict[str, Tensor]:
        history, instances = (1 + ages) ** -decay_exponents(weights).T[:, :, None]
        return {"history": history, "meta-path instances": instances}

    def walk_gradients(self, walks: Walks[Tensor]) -> RowSteps:
        """Of a softmax of ⟨u_start, v_hop⟩ against each group's negatives."""
        start = self.sources.gather(walks.start).requires_grad_()
        negatives = self.targets.gather(walks.negatives).requires_grad_()
        near = self.targets.dots(walks.hops, start)
        far = start.view(len(negatives), -1, start.shape[1]) @ negatives.transpose(1, 2)
        each = softplus(far.logsumexp(2).view(-1, 1) - near) * (walks.hops != BLANK)
        loss = each.mean(1).sum()
        by_start, by_negative, by_near = torch.autograd.grad(loss, [start, negatives, near])
        return [
            (self.sources, dense_gradient(walks.start, by_start)),
            (self.targets, RowGradient(walks.hops, by_near, start.detach())),
            (self.targets, dense_gradient(walks.negatives, by_negative)),
        ]

    def publish(self, sample: Neighbourhoods[Tensor]) -> None:
        own = self.sources.gather(sample.centre).add_(self.targets.gather(sample.centre))
        self.encoder.refresh(sample, own, self.published)

    def buffers(self) -> dict[str, Tensor]:
        return {"centre": self.encoder.centre}

    def _intensity(self, weights: Named, examples: Examples[Tensor]) -> Intensity:
        return intensity(weights, examples, self.sources.gather(examples.source), self.targets)
