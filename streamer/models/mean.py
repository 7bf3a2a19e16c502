"""The `mean` encoder, which has no weights. Each refresh of a node is one hop over stored rows:

    h_v ← a · û_v + (1 - a) · Σ_n w_n h_n

û is the node's own vector, centred and of length 1, and w ∝ degree^-¼ sums to 1.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from streamer.examples import Neighbourhoods
from streamer.models.rows import RowTable

OWN_SHARE = 0.07
LEAST_LENGTH = 1e-12
# The centre is the mean over about this many of the latest refreshes.
CENTRE_MEMORY = 8192


class MeanEncoder:
    def __init__(self, dim: int, device: torch.device) -> None:
        self.centre = torch.zeros(dim, dtype=torch.float32, device=device)

    def refresh(self, sample: Neighbourhoods[Tensor], own: Tensor, published: RowTable) -> None:
        """`own` [N, dim] is the learned vector of each sampled node, and zero for padding."""
        count = sample.centre.count_nonzero()
        self.centre.lerp_(own.sum(0) / count.clamp(min=1), count / (count + CENTRE_MEMORY))
        published.assign(sample.centre, self.mixed(sample, own, published))

    def mixed(self, sample: Neighbourhoods[Tensor], own: Tensor, published: RowTable) -> Tensor:
        mass = sample.degree.clamp(min=1).sqrt_().rsqrt_() * sample.neighbours.sign()
        around = published.weighted_sums(sample.neighbours, (1 - OWN_SHARE) * normalize(mass, p=1))
        centred = own - self.centre
        share = OWN_SHARE / centred.norm(dim=1, keepdim=True).clamp(min=LEAST_LENGTH)
        return around.addcmul_(centred, share)
