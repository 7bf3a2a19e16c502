"""The `evolution` encoder: time-aware attention, with meta-path weights that move.

    p(Δt) = [cos ωΔt ‖ sin ωΔt]
    e_v^k = act Σ_n α_n W h_n,    α = softmax_n LeakyReLU(aᵀ[W h_v ‖ W h_n ‖ p(Δt_n)])
    β     = softmax_k qᵀ tanh(W_p s_k),    s_k = mean [h_v ‖ h_n] over recent pairs of path k
    h_v  ← h_v + act(W_o [z_v ‖ Σ_k β_k e_v^k] + b)

n runs along v's instances of path k, and k over the paths that v has. z is the same attention over
all of v's neighbours. Only the last layer reads instances. Δt is the log of one plus an age,
and the s_k are centred and scaled.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from streamer.config import MAX_METAPATHS, Settings
from streamer.models.encoders.activation import elu
from streamer.models.encoders.attention import attend, link_shares, softmax_within, sums
from streamer.models.encoders.batch import BLOCK, Batch, Edges
from streamer.models.encoders.encoder import Encoder, Layer
from streamer.models.preset import Named

FREQUENCIES, SLOWEST, FASTEST = 4, 0.1, 2.0
SCORER_WIDTH = 64
# Adam's steps have one size, so weights that are stored this much larger learn this much slower.
PATH_PACE = 0.1
# A summary is the mean over about this many of its path's latest pairs.
SUMMARY_MEMORY = 2048


class Evolution(Encoder):
    by_relation = False

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self._without = settings.model.without
        self.summaries = self.weights.values.new_zeros(MAX_METAPATHS, 2 * self.dim)

    def first_weights(self, depth: int) -> dict[str, Tensor]:
        dim, is_last = self.dim, depth == self.depth - 1
        weights = {
            "message": self.random(dim, dim, gain=0.1),
            "attention": self.random(2 * dim, gain=0.1),
            "frequency": torch.linspace(math.log(SLOWEST), math.log(FASTEST), FREQUENCIES).float(),
            "time_attention": self.random(2 * FREQUENCIES, self.heads, gain=0.1),
            "output": self.random((1 + is_last) * dim, dim, gain=0.1),
            "output_bias": torch.zeros(dim, dtype=torch.float32),
        }
        if is_last:
            weights["path_scorer"] = self.random(2 * dim, SCORER_WIDTH, gain=1 / PATH_PACE)
            weights["path_query"] = self.random(SCORER_WIDTH, 1, gain=0.1)
        return weights

    def layer(self, weights: Named, below: Tensor, edges: Edges, along: Tensor | None) -> Layer:
        heard, alpha = self._attend(weights, below, edges)
        near = sums(heard, edges.group_centre, len(edges.own))
        joined = near if along is None else torch.cat([near, along], 1)
        # W_o starts as the plain sum of the parts, as W starts as the identity.
        change = torch.addmm(weights["output_bias"], joined, weights["output"][: joined.shape[1]])
        change = change + (near if along is None else near + along)
        shares = link_shares(alpha, heard.new_ones(len(heard)), edges)
        return Layer(below.index_select(0, edges.own) + elu(change), shares)

    def along_paths(self, weights: Named, inputs: Tensor, batch: Batch) -> Tensor | None:
        if not (edges := batch.instances):
            return None
        by_path, _ = self._attend(weights, inputs, edges)
        logits = self._path_logits(weights).index_select(0, edges.group_kind - 1)
        beta = softmax_within(logits, edges.group_centre, len(edges.own))
        return sums(beta * by_path, edges.group_centre, len(edges.own))

    def observe(self, inputs: Tensor, batch: Batch) -> None:
        """A path with no pair in the batch keeps its summary."""
        if edges := batch.instances:
            groups = edges.group.index_select(0, edges.place)
            ends = edges.own[edges.group_centre[groups]], edges.source[edges.place]
            pairs = torch.cat([inputs.index_select(0, end) for end in ends], 1)
            path = edges.group_kind[groups] - 1
            counts = sums(pairs.new_ones(len(pairs), 1), path, MAX_METAPATHS)
            means = sums(pairs, path, MAX_METAPATHS) / counts.clamp(min=1)
            self.summaries.lerp_(means, counts / (counts + SUMMARY_MEMORY))

    def path_weights(self) -> Tensor | None:
        if "metapaths" in self._without:
            return None
        named = self.weights.named(self.weights.values.clone())
        return self._path_logits(self.of_layer(named, self.depth - 1))[:, 0]

    def buffers(self) -> dict[str, Tensor]:
        return {"summaries": self.summaries}

    def _path_logits(self, weights: Named) -> Tensor:
        if "evolution" in self._without:
            return self.summaries.new_zeros(MAX_METAPATHS, 1)
        # What all summaries share would saturate tanh, and β would stop moving.
        is_seen = self.summaries.any(1, keepdim=True)
        centred = (self.summaries - self.summaries.sum(0) / is_seen.sum().clamp(min=1)) * is_seen
        centred = math.sqrt(2 * self.dim) * normalize(centred)
        keys = (centred @ (PATH_PACE * weights["path_scorer"])).tanh()
        return keys @ (PATH_PACE * weights["path_query"])

    def _attend(self, weights: Named, below: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        rows = torch.addmm(below, below, weights["message"]).index_select(0, edges.source)
        bias = None
        if "time" not in self._without:
            phase = edges.age.log1p()[:, None] * weights["frequency"].exp()
            bias = torch.cat([phase.cos(), phase.sin()], 1) @ weights["time_attention"]
        messages = rows.view(len(edges.block_kind), BLOCK, self.dim)
        heard, alpha = attend(messages, weights["attention"][None], edges, self.heads, bias)
        return elu(heard), alpha
