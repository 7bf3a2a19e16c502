"""The `htne` intensity (Zuo et al., KDD 2018), over x's latest neighbours h, met at times t_h:

    log λ = g(x, y) + Σ_h w_h · g(h, y) · exp(-δ_x (t - t_h)),    w = softmax_h g(x, h)

With x as one more neighbour, of weight 1, a candidate costs one inner product:

    Σ a_h g(h, y) = 2⟨Σ a_h u_h, u_y⟩ - (Σ a_h)‖u_y‖² - Σ a_h ‖u_h‖²
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from streamer.config import MAX_METAPATHS, Settings
from streamer.examples import BLANK, Examples
from streamer.models.distance import DistancePreset, Geometry
from streamer.models.preset import Named
from streamer.models.rows import dense_gradient

# Not minus infinity, whose softmax over an empty history is not a number.
ABSENT_LOGIT = -1e30


class Htne(DistancePreset):
    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings.model.dim, {}, device)

    def decaying(self, examples: Examples[Tensor]) -> Tensor:
        return examples.source[:, None]

    def geometry(self, examples: Examples[Tensor]) -> Geometry:
        """u of the source, its history and the candidates, [B, 1 + H + C, dim]."""
        slots = torch.cat([examples.source[:, None], examples.history, examples.candidates], 1)
        return Geometry(self.vectors.gather(slots), partial(dense_gradient, slots))

    def intensity(
        self, weights: Named, examples: Examples[Tensor], geometry: Tensor, decay: Tensor
    ) -> Tensor:
        sizes = [1 + examples.history.shape[1], examples.candidates.shape[1]]
        known, candidates = torch.split(geometry, sizes, 1)
        known_squares, candidate_squares = torch.split((geometry * geometry).sum(2), sizes, 1)
        # g(x, h), less the ‖u_x‖² that a softmax ignores.
        closeness = (2 * (known * known[:, :1]).sum(2) - known_squares)[:, 1:]
        is_absent = examples.history == BLANK
        attention = closeness.masked_fill(is_absent, ABSENT_LOGIT).softmax(1) * ~is_absent
        mass = pad(attention * torch.exp(-decay * examples.history_age), (1, 0), value=1)
        query = (mass[:, :, None] * known).sum(1, keepdim=True)
        return (
            2 * (query * candidates).sum(2)
            - mass.sum(1, keepdim=True) * candidate_squares
            - (mass * known_squares).sum(1, keepdim=True)
        )

    def path_logits(self, weights: Named) -> Tensor:
        return torch.zeros(0, MAX_METAPATHS)

    def decay_curves(self, weights: Named, ages: Tensor) -> dict[str, Tensor]:
        return {"history": torch.exp(-self.typical_decay() * ages)}
