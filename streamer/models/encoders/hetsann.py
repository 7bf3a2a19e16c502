"""The `hetsann` encoder (after Hong et al., AAAI 2020): attention on the raw relations.

    h^r = act(W_r h + b_r),    α = softmax over v's r-neighbours of LeakyReLU(a_rᵀ[h_v^r ‖ h_n^r])
    h_v = ‖ over heads of Σ_r Σ_n α h_n^r

r runs over the relations that v has, and a loop to v itself. A softmax for each relation keeps a
rare one from being drowned.
"""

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

LEAST_LENGTH = 1e-12


class Hetsann(Encoder):
    def first_weights(self, depth: int) -> dict[str, Tensor]:
        return {"bases": self.random(BASES, self.dim, self.dim, gain=0.1)}

    def relation_widths(self) -> dict[str, int]:
        return {"mix": BASES, "bias": self.dim, "attention": 2 * self.dim}

    def layer(self, weights: Named, below: Tensor, edges: Edges, along: Tensor | None) -> Layer:
        messages = relation_messages(weights["bases"], weights["mix"], below, edges)
        messages = elu(messages.add_(of_kinds(weights["bias"], edges.block_kind)[:, None]))
        heard, alpha = attend(
            messages, of_kinds(weights["attention"], edges.block_kind), edges, self.heads
        )
        # The sum has no weights, so a relation counts by the length of what it adds.
        lengths = heard.detach().norm(dim=1, keepdim=True) + LEAST_LENGTH
        by_length = softmax_within(lengths.log(), edges.group_centre, len(edges.own))
        vectors = sums(heard, edges.group_centre, len(edges.own))
        return Layer(vectors, link_shares(alpha, by_length[:, 0], edges))
