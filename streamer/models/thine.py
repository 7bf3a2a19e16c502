"""The `thine` intensity (Huang et al., IJCAI 2021), over the edges (i, j) of x's instances m:

    log λ = g(x, y) + Σ_m ω[path of m] · Σ_(i,j) θ[hop] · g(i, j) · exp(-δ_x δ_y (t - t_ij))

An instance's first edge leaves x. ω is a softmax over the schema's paths, and θ one over the hops.
Only the decay depends on y, so an edge's distance is taken once for all candidates.
"""

import torch
from torch import Tensor

from streamer.config import MAX_HOPS, MAX_METAPATHS, Settings
from streamer.examples import BLANK, Examples
from streamer.models.distance import DistancePreset, Geometry
from streamer.models.preset import Named
from streamer.models.rows import RowGradient


class Thine(DistancePreset):
    def __init__(self, settings: Settings, device: torch.device) -> None:
        logits = {"path": MAX_METAPATHS, "hop": MAX_HOPS}
        shared = {name: torch.zeros(size, dtype=torch.float32) for name, size in logits.items()}
        super().__init__(settings.model.dim, shared, device)

    def decaying(self, examples: Examples[Tensor]) -> Tensor:
        return torch.cat([examples.source[:, None], examples.candidates], 1)

    def geometry(self, examples: Examples[Tensor]) -> Geometry:
        """g of the source with each candidate, then of each edge; 0 where there is no edge."""
        source, candidates, ends = examples.source[:, None], examples.candidates, examples.instances
        starts = torch.cat([source[:, None].expand(-1, ends.shape[1], 1), ends[:, :, :-1]], 2)
        firsts = torch.cat([source.expand_as(candidates), starts.flatten(1)], 1)
        seconds = torch.cat([candidates, ends.flatten(1)], 1)
        is_pair = seconds != BLANK
        is_pair[:, : candidates.shape[1]].fill_(True)
        places = self.vectors.places_to_read(is_pair)
        pairs = torch.stack([(firsts * is_pair).take(places), seconds.take(places)], 1)
        differences = self.vectors.differences(pairs)
        closeness = differences.new_zeros(is_pair.shape)
        closeness.put_(places, -differences.norm(dim=1).square_())

        def to_rows(gradient: Tensor) -> RowGradient:
            pull = 2 * gradient.take(places)
            return RowGradient(pairs, torch.stack([-pull, pull], 1), differences)

        return Geometry(closeness, to_rows)

    def intensity(
        self, weights: Named, examples: Examples[Tensor], geometry: Tensor, decay: Tensor
    ) -> Tensor:
        age, path = examples.instance_age.flatten(1), examples.instance_path
        base, edges = torch.split(geometry, [examples.candidates.shape[1], age.shape[1]], 1)
        # Padding names path 0, even before there is one.
        by_path = weights["path"][: max(self.paths, 1)].softmax(0)
        semantic = by_path.index_select(0, path.flatten()).view(*path.shape, 1)
        influence = (semantic * weights["hop"].softmax(0)).flatten(1) * edges
        remaining = ((-decay[:, :1] * decay[:, 1:])[:, :, None] * age[:, None]).exp_()
        log_intensity: Tensor = base + (remaining * influence[:, None]).sum(2)
        return log_intensity

    def path_logits(self, weights: Named) -> Tensor:
        return weights["path"].expand(self.relations, -1)

    def decay_curves(self, weights: Named, ages: Tensor) -> dict[str, Tensor]:
        return {"meta-path instances": torch.exp(-self.typical_decay().square() * ages)}
