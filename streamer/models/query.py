"""The query vector of an event from x by relation r:

    q = m + a·u_x + b·Σ_h w_h v_h + c·Σ_m Σ_n w_mn v_n

h runs over x's history, and n over the hops of its meta-path instances. The w are power laws of
age, times one of rank and a weight for the kind of entry, or times ω[path] · θ[hop]. They are
scaled to sum to at most 1. All weights are per relation; m serves a source with no past.
An encoder with weights puts h_x in the place of u_x.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from streamer.config import MAX_HOPS, MAX_METAPATHS
from streamer.examples import HISTORY_KINDS, Examples
from streamer.models.device import log_of_one_plus
from streamer.models.preset import Named
from streamer.models.rows import RowTable

PARTS = 3
# The gains end far from 1, so they learn this much faster than other weights.
GAIN_PACE = 3.0
FIRST_RANK_DECAY = 0.5
# Keeps the sum over an empty history finite.
LEAST_MASS = 1e-6
LOG2_E = math.log2(math.e)


class Query(NamedTuple):
    own: Tensor  # [B, dim], as are the next two
    history: Tensor
    whole: Tensor
    history_weights: Tensor  # [B, entries], b · w_h


def weight_widths(dim: int) -> dict[str, int]:
    """Of the weights that each relation has."""
    return {
        "query": dim,
        "part_gain": PARTS,
        "decay": 2,
        "rank": 1,
        "kind": HISTORY_KINDS,
        "hop": MAX_HOPS,
        "path": MAX_METAPATHS,
    }


def decay_exponents(weights: Named) -> Tensor:
    """[relations, 2]: for the history, and for the instances."""
    return torch.sigmoid(weights["decay"] - 1)


def _look_up(table: Tensor, relation: Tensor, columns: Tensor) -> Tensor:
    """`table[relation[b], columns[b, k]]`, with a backward pass that repeats exactly."""
    flat = torch.add(columns, relation[:, None], alpha=table.shape[1])
    return table.flatten().index_select(0, flat.flatten()).view(columns.shape)


def _decayed_weights(
    slots: Tensor, age: Tensor, decay: Tensor, logit: Tensor, gain: Tensor
) -> Tensor:
    power = torch.addcmul(logit, decay, log_of_one_plus(age), value=-1)
    # `exp2` and `sign`, which is 0 only for BLANK, take a CPU a third as long as `exp` and `!=`.
    mass = power.mul_(LOG2_E).exp2_() * slots.sign()
    return mass * (gain / (mass.sum(1, keepdim=True) + LEAST_MASS))


def _tables(weights: Named) -> list[Tensor]:
    """By relation: the gains and decays, then the log shares of kinds, paths and hops."""
    scalars = [
        1 + GAIN_PACE * weights["part_gain"],
        decay_exponents(weights),
        FIRST_RANK_DECAY + weights["rank"],
    ]
    shares = [weights[name].log_softmax(1) for name in ("kind", "path", "hop")]
    return [torch.cat(scalars, 1)[:, :, None], *shares]


def query_of(weights: Named, examples: Examples[Tensor], own: Tensor, targets: RowTable) -> Query:
    """`own` [B, dim] is u or h of each source, and `targets` holds v."""
    relation, history, hops = examples.relation, examples.history, examples.instances.flatten(1)
    scalars, by_kind, by_path, by_place = weights.derived(_tables)
    own_gain, history_gain, instance_gain, history_decay, instance_decay, rank_decay = (
        scalars.index_select(0, relation).unbind(1)
    )
    ranks = torch.arange(1, 1 + history.shape[1], dtype=own.dtype, device=own.device)
    kind = _look_up(by_kind, relation, examples.history_kind)
    logit = torch.addcmul(kind, rank_decay, ranks.log_(), value=-1)
    by_entry = _decayed_weights(history, examples.history_age, history_decay, logit, history_gain)
    path = _look_up(by_path, relation, examples.instance_path)
    hop = by_place.index_select(0, relation)
    logit, age = (path[:, :, None] + hop[:, None]).flatten(1), examples.instance_age.flatten(1)
    by_hop = _decayed_weights(hops, age, instance_decay, logit, instance_gain)
    own = torch.addcmul(weights["query"].index_select(0, relation), own_gain, own)
    past = targets.weighted_sums(history, by_entry)
    return Query(own, past, (own + past).add_(targets.weighted_sums(hops, by_hop)), by_entry)
