"""The whole model: its tables and weights, and the steps that change them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from streamer.config import Settings
from streamer.errors import DivergedError, SettingsError
from streamer.examples import BLANK, Examples, Neighbourhoods, Walks, with_features
from streamer.kernels import Array
from streamer.models import hawkes
from streamer.models.cpu_rows import unit_vectors
from streamer.models.mean import OWN_SHARE, MeanEncoder
from streamer.models.rows import RowGradient, dense_gradient, row_table

FIRST_LENGTH = 0.3
MOST_SKIPS_IN_A_ROW = 20
LOSS_MEMORY_STEPS = 50


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise SettingsError('device is "cuda", but torch finds no GPU; set device=auto or cpu')
    return torch.device("cpu")


class Model:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        dim = settings.model.dim
        self.sources = row_table(dim, device)  # u
        self.targets = row_table(dim, device)  # v
        self.published = row_table(dim, device)  # h
        self.tables = {
            "sources": self.sources,
            "targets": self.targets,
            "published": self.published,
        }
        self.weights = hawkes.first_weights(settings.seed, device)
        self.encoder = MeanEncoder(dim, device)
        self.loss = 0.0  # of recent steps, per event
        self.steps = 0
        self.skipped_steps = 0
        self._skips_in_a_row: Counter[str] = Counter()  # by kind of step

    def reserve(self, slots: int) -> None:
        for table in self.tables.values():
            table.reserve(slots)

    def admit(self, first_slot: int, numbers: Array) -> None:
        """Give new nodes their first rows. v stays zero, so a new target looks like a blank one."""
        self.reserve(first_slot + len(numbers))
        first = np.empty((len(numbers), self.settings.model.dim), np.float32)
        unit_vectors(self.settings.seed, numbers, first)
        rows = torch.from_numpy(first).to(self.device)
        slots = torch.arange(first_slot, first_slot + len(numbers), device=self.device)
        self.sources.assign(slots, FIRST_LENGTH * rows)
        self.published.assign(slots, OWN_SHARE * rows)

    def score(self, arrays: Examples[Array]) -> Array:
        """Log-intensities, [B, C]."""
        return self.score_terms(arrays)[:, :, 0]

    @torch.no_grad()
    def score_terms(self, arrays: Examples[Array]) -> Array:
        """[B, C, 2]: the log-intensity, and the term that the vectors alone give."""
        known = np.minimum(arrays.relation, self.weights.relations)
        examples = self._tensors(arrays._replace(relation=known))
        weights, own = self.weights.named(self.weights.values), self.sources.gather(examples.source)
        scores = hawkes.intensity(weights, examples, own, self.targets)
        return torch.stack([scores.log_intensity, scores.vector_term], 2).cpu().numpy()

    def learn(self, arrays: Examples[Array]) -> tuple[Examples[Array], Array] | None:
        """One step on a batch: the vectors from every event, the weights from those with features.

        Returns the latter, with their log-intensities from before the step, if there was one.
        """
        self.weights.reserve(int(arrays.relation.max()) + 1)
        by_source, by_target = self._row_gradients(self._tensors(arrays))
        checked = [by_source.directions, by_target.coefficients, by_target.directions]
        if sample := with_features(arrays):
            loss, by_weight, log_intensity = self._weight_gradient(self._tensors(sample))
            checked += [loss, by_weight]
        if not self._is_sound("learn", checked):
            return None
        rates = self.settings.model
        self.sources.descend(by_source, rates.row_rate)
        self.targets.descend(by_target, rates.row_rate)
        self.steps += 1
        if not sample:
            return None
        self.weights.descend(by_weight, rates.weight_rate)
        self.loss += (loss.item() - self.loss) / min(self.steps, LOSS_MEMORY_STEPS)
        return sample, log_intensity.cpu().numpy()

    def rehearse(self, arrays: Walks[Array]) -> None:
        """One step on walks: a softmax of ⟨u_start, v_hop⟩ against each group's negatives."""
        walks = self._tensors(arrays)
        start = self.sources.gather(walks.start).requires_grad_()
        negatives = self.targets.gather(walks.negatives).requires_grad_()
        near = self.targets.dots(walks.hops, start)
        far = start.view(len(negatives), -1, start.shape[1]) @ negatives.transpose(1, 2)
        each = softplus(far.logsumexp(2).view(-1, 1) - near) * (walks.hops != BLANK)
        loss = each.mean(1).sum()
        by_start, by_negative, by_near = torch.autograd.grad(loss, [start, negatives, near])
        if not self._is_sound("rehearse", [loss, by_start, by_negative, by_near, start]):
            return
        rate = self.settings.model.row_rate
        self.sources.descend(dense_gradient(walks.start, by_start), rate)
        self.targets.descend(RowGradient(walks.hops, by_near, start.detach()), rate)
        self.targets.descend(dense_gradient(walks.negatives, by_negative), rate)

    @torch.no_grad()
    def publish(self, arrays: Neighbourhoods[Array]) -> None:
        sample = self._tensors(arrays)
        own = self.sources.gather(sample.centre).add_(self.targets.gather(sample.centre))
        self.encoder.refresh(sample, own, self.published)

    def vectors(self, slots: Array) -> Array:
        return self.published.gather(torch.from_numpy(slots).to(self.device)).cpu().numpy()

    def path_logits(self) -> Array:
        """log ω, less a constant, as [relations, paths]."""
        return self.weights.named(self.weights.values.clone())["path"].cpu().numpy()

    def decay_exponents(self) -> dict[str, Array]:
        """δ of (1 + age)^-δ per relation, by what it weighs. Empty for a model without that law."""
        exponents = hawkes.decay_exponents(self.weights.named(self.weights.values))
        return dict(zip(("history", "meta-path instances"), exponents.T.cpu().numpy(), strict=True))

    def device_memory_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.device) if self.device.type == "cuda" else 0

    def small_arrays(self) -> dict[str, Array]:
        return self.weights.arrays() | {
            "centre": self.encoder.centre.cpu().numpy(),
            "progress": np.array([self.steps, self.skipped_steps]),
            "loss": np.array(self.loss),
        }

    def restore(self, small: Mapping[str, Array]) -> None:
        self.weights.restore(small)
        self.encoder.centre.copy_(torch.from_numpy(small["centre"]))
        self.steps, self.skipped_steps = small["progress"].tolist()
        self.loss = float(small["loss"])

    def _row_gradients(self, examples: Examples[Tensor]) -> tuple[RowGradient, RowGradient]:
        own = self.sources.gather(examples.source).requires_grad_()
        weights = self.weights.named(self.weights.values)
        query = hawkes.query_of(hawkes.query_parts(weights, examples, own, self.targets))
        term = self.targets.dots(examples.candidates, query)
        # Summed, so that a row's gradient does not depend on the size of its batch.
        loss = hawkes.vector_loss(term) @ (examples.weight / examples.weight.mean())
        by_own, by_term = torch.autograd.grad(loss, [own, term])
        by_target = RowGradient(examples.candidates, by_term, query.detach())
        return dense_gradient(examples.source, by_own), by_target

    def _weight_gradient(self, examples: Examples[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The mean loss, its gradient, and the log-intensities."""
        values = self.weights.values.detach().requires_grad_()
        own = self.sources.gather(examples.source)
        scores = hawkes.intensity(self.weights.named(values), examples, own, self.targets)
        logistic, softmax = hawkes.losses(scores)
        loss = (logistic + softmax) @ (examples.weight / examples.weight.sum())
        return loss, torch.autograd.grad(loss, values)[0], scores.log_intensity.detach()

    def _tensors(self, arrays: tuple[Array, ...]) -> Any:
        return type(arrays)(*(torch.from_numpy(array).to(self.device) for array in arrays))

    def _is_sound(self, kind: str, tensors: Iterable[Tensor]) -> bool:
        """Whether a step may be applied. Squares are checked, because the optimisers keep them."""
        flat = [tensor.detach().reshape(-1) for tensor in tensors]
        if torch.stack([each @ each for each in flat]).sum().isfinite():
            self._skips_in_a_row[kind] = 0
            return True
        self.skipped_steps += 1
        self._skips_in_a_row[kind] += 1
        if self._skips_in_a_row[kind] >= MOST_SKIPS_IN_A_ROW:
            raise DivergedError(
                f"{MOST_SKIPS_IN_A_ROW} training steps in a row gave values that are not finite. "
                "None was applied, and the last commit is intact; lower model.row_rate and "
                "model.weight_rate"
            )
        return False
