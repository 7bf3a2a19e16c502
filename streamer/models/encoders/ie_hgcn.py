"""The `ie-hgcn` encoder (after Yang et al., TKDE 2021). It is given no meta-path, and finds them.

    h_v^r = act Σ_n α_n W_r h_n,    α = softmax_n LeakyReLU(a_rᵀ[W_r h_v ‖ W_r h_n])
    β_v   = softmax_r qᵀ tanh(W h_v^r + b_r)
    h_v   = Σ_r β_v^r h_v^r

r runs over the relations that v has, and v itself. With one b for all, β could not tell them apart.
"""

import torch
from torch import Tensor

from streamer.models.encoders.activation import elu
from streamer.models.encoders.attention import (
    BASES,
    attend,
    link_shares,
    of_kinds,
    relation_messages,
    softmax_within,
    sums,
)
from streamer.models.encoders.batch import Edges
from streamer.models.encoders.encoder import Encoder, Layer
from streamer.models.preset import Named

SCORER_WIDTH = 32
# Rewards the entropy of β, because a relation whose weight has collapsed gets no more gradient.
ENTROPY_WEIGHT = 0.01
LEAST_WEIGHT = 1e-12


class IeHgcn(Encoder):
    def first_weights(self, depth: int) -> dict[str, Tensor]:
        return {
            "bases": self.random(BASES, self.dim, self.dim, gain=0.1),
            "scorer": self.random(self.dim, SCORER_WIDTH),
            "query": self.random(SCORER_WIDTH, 1),
        }

    def relation_widths(self) -> dict[str, int]:
        return {"mix": BASES, "attention": 2 * self.dim, "scorer_bias": SCORER_WIDTH}

    def layer(self, weights: Named, below: Tensor, edges: Edges, along: Tensor | None) -> Layer:
        messages = relation_messages(weights["bases"], weights["mix"], below, edges)
        heard, alpha = attend(
            messages, of_kinds(weights["attention"], edges.block_kind), edges, self.heads
        )
        by_relation, nodes = elu(heard), len(edges.own)
        bias = of_kinds(weights["scorer_bias"], edges.group_kind)
        keys = torch.addmm(bias, by_relation, weights["scorer"]).tanh()
        beta = softmax_within(keys @ weights["query"], edges.group_centre, nodes)
        entropy = -(beta * (beta + LEAST_WEIGHT).log()).sum() / nodes
        vectors = sums(beta * by_relation, edges.group_centre, nodes)
        return Layer(vectors, link_shares(alpha, beta[:, 0], edges), -ENTROPY_WEIGHT * entropy)
