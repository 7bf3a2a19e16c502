"""The whole model: its tables and weights, and the steps that change them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.config import Settings
from streamer.errors import DivergedError, SettingsError
from streamer.examples import Examples, Lesson, Sample, Surroundings, Walks, with_features
from streamer.kernels import Array
from streamer.models.cpu_rows import unit_vectors
from streamer.models.encoding import Encoding
from streamer.models.encoding_step import EncodingStep
from streamer.models.hawkes import Hawkes
from streamer.models.htne import Htne
from streamer.models.preset import Named, Preset, RowSteps
from streamer.models.rows import RowTable
from streamer.models.thine import Thine
from streamer.record_rows import RecordRows

PRESETS: dict[str, Callable[[Settings, torch.device], Preset]] = {
    "hawkes": Hawkes,
    "thine": Thine,
    "htne": Htne,
}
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


def _factors(steps: RowSteps, further: EncodingStep | None) -> list[Tensor]:
    factors = [factor for _, step in steps for factor in (step.coefficients, step.directions)]
    return [*factors, *further.gradients.values()] if further else factors


class Model:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.preset = PRESETS[settings.model.preset](settings, device)
        self.tables, self.weights = self.preset.tables, self.preset.weights
        self.encoding = (
            Encoding(settings, self.preset, device) if isinstance(self.preset, Hawkes) else None
        )
        self.loss = 0.0  # of recent steps, per event
        self.steps = 0
        self.skipped_steps = 0
        self._skips_in_a_row: Counter[str] = Counter()  # by kind of step

    def reserve(self, slots: int) -> None:
        for table in self.tables.values():
            table.reserve(slots)

    def node_tables(self) -> dict[str, RowTable | RecordRows]:
        """All that have rows by slot, by their names in the store."""
        return {**self.tables, **(self.encoding.tables() if self.encoding else {})}

    def follow_schema(self, relations: int, paths: int) -> None:
        self.preset.relations, self.preset.paths = relations, paths
        if self.encoding and self.encoding.encoder:
            self.encoding.encoder.weights.reserve(1 + 2 * relations)  # itself, and each direction

    def admit(self, slots: Array, numbers: Array) -> None:
        """Give new nodes their first rows."""
        self.reserve(int(slots.max()) + 1)
        first = np.empty((len(numbers), self.settings.model.dim), np.float32)
        unit_vectors(self.settings.seed, numbers, first)
        rows = torch.from_numpy(first).to(self.device)
        self.preset.admit(torch.from_numpy(slots).to(self.device), rows)

    def score(self, arrays: Examples[Array]) -> Array:
        """Log-intensities, [B, C]."""
        return self.score_terms(arrays)[:, :, 0]

    @torch.no_grad()
    def score_terms(self, arrays: Examples[Array]) -> Array:
        """[B, C, 2]: the log-intensity, and the term that the vectors alone give."""
        terms = self.preset.score(*self._inputs(arrays))
        return torch.stack(terms, 2).cpu().numpy()

    @torch.no_grad()
    def queries(self, arrays: Examples[Array]) -> Array:
        """See `Preset.queries`."""
        return self.preset.queries(*self._inputs(arrays)).cpu().numpy()

    def target_vectors(self, slots: Array) -> Array:
        return self.preset.target_vectors(torch.from_numpy(slots).to(self.device)).cpu().numpy()

    def learn(
        self, arrays: Examples[Array], lesson: Lesson | None = None
    ) -> tuple[Examples[Array], Array] | None:
        """One step on a batch: the vectors from every event, the weights from those with features.

        Returns the latter, with their log-intensities from before the step, if there was one.
        """
        self.weights.reserve(int(arrays.relation.max()) + 1)
        examples, weights = self._tensors(arrays), self.weights.named(self.weights.values)
        # Summed, so that a row's gradient does not depend on the size of its batch.
        share = examples.weight / examples.weight.mean()
        if further := self._encoding_step():
            examples = examples._replace(encoded=further.sources(arrays))
        steps = self.preset.row_gradients(weights, examples, share)
        if further:
            steps = further.backward(steps, lesson)
        checked = _factors(steps, further)
        if sample := with_features(arrays):
            tensors = self._tensors(sample)
            if further:
                rows = torch.from_numpy(np.flatnonzero(~arrays.vectors_only)).to(self.device)
                tensors = tensors._replace(encoded=examples.encoded.index_select(0, rows))
            loss, by_weight, log_intensity = self._weight_gradient(tensors)
            checked += [loss, by_weight]
        if not self._is_sound("learn", checked):
            return None
        self._descend(steps, further)
        self.steps += 1
        if not sample:
            return None
        self.weights.decay(by_weight, self.settings.model.weight_rate)
        self.weights.descend(by_weight, self.settings.model.weight_rate)
        self.loss += (loss.item() - self.loss) / min(self.steps, LOSS_MEMORY_STEPS)
        return sample, log_intensity.cpu().numpy()

    def rehearse(
        self,
        arrays: Walks[Array],
        starts: Surroundings[Array] | None = None,
        lesson: Lesson | None = None,
    ) -> None:
        """One step on walks. The first few, which begin at `starts`, also train the encoder."""
        walks = self._tensors(arrays)
        steps = self.preset.walk_gradients(walks)
        if further := self._encoding_step():
            steps += further.backward(further.walks(walks, starts) if starts else [], lesson)
        if self._is_sound("rehearse", _factors(steps, further)):
            self._descend(steps, further)

    @torch.no_grad()
    def publish(self, arrays: Sample) -> None:
        if encoding := self._needed_encoding():
            encoding.publish(arrays)
        else:
            self.preset.publish(self._tensors(arrays))

    def vectors(self, slots: Array) -> Array:
        if encoding := self._needed_encoding():
            return encoding.published(slots).cpu().numpy()
        return self.preset.published.gather(torch.from_numpy(slots).to(self.device)).cpu().numpy()

    def path_logits(self) -> Array:
        """log ω, less a constant, as [relations, paths]."""
        weights = self.weights.named(self.weights.values.clone())
        return self.preset.path_logits(weights).cpu().numpy()

    def decay_curves(self, ages: Array) -> dict[str, Array]:
        """See `Preset.decay_curves`."""
        weights = self.weights.named(self.weights.values)
        curves = self.preset.decay_curves(weights, self.weights.values.new_tensor(ages))
        return {part: each.cpu().numpy() for part, each in curves.items()}

    def device_memory_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.device) if self.device.type == "cuda" else 0

    def device_capacity_bytes(self) -> int:
        """What the GPU has free or has given this process; 0 on the CPU."""
        if self.device.type != "cuda":
            return 0
        free: int = torch.cuda.mem_get_info(self.device)[0]
        return free + self.device_memory_bytes()

    def small_arrays(self) -> dict[str, Array]:
        buffers = {name: tensor.cpu().numpy() for name, tensor in self.preset.buffers().items()}
        return self.weights.arrays() | {
            **buffers,
            **(self.encoding.small_arrays() if self.encoding else {}),
            "progress": np.array([self.steps, self.skipped_steps]),
            "loss": np.array(self.loss),
        }

    def restore(self, small: Mapping[str, Array]) -> None:
        self.weights.restore(small)
        for name, tensor in self.preset.buffers().items():
            tensor.copy_(torch.from_numpy(small[name]))
        if self.encoding:
            self.encoding.restore(small)
        self.steps, self.skipped_steps = small["progress"].tolist()
        self.loss = float(small["loss"])

    def _inputs(self, arrays: Examples[Array]) -> tuple[Named, Examples[Tensor]]:
        """A relation with no weights yet takes the row of zeros."""
        known = arrays._replace(relation=np.minimum(arrays.relation, self.weights.relations))
        examples = self._tensors(known)
        if encoding := self._needed_encoding():
            examples = examples._replace(encoded=encoding.sources(arrays))
        return self.weights.named(self.weights.values), examples

    def _needed_encoding(self) -> Encoding | None:
        return self.encoding if self.encoding and self.encoding.is_needed else None

    def _encoding_step(self) -> EncodingStep | None:
        encoding = self._needed_encoding()
        return EncodingStep(encoding) if encoding else None

    def _descend(self, steps: RowSteps, further: EncodingStep | None) -> None:
        if further:
            further.descend()
        for table, gradient in steps:
            table.descend(gradient, self.settings.model.row_rate)

    def _weight_gradient(self, examples: Examples[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The mean loss, its gradient, and the log-intensities."""
        values = self.weights.values.detach().requires_grad_()
        losses, log_intensity = self.preset.losses(self.weights.named(values), examples)
        loss = losses @ (examples.weight / examples.weight.sum())
        # A preset may have no shared weights.
        gradient = torch.autograd.grad(loss, values)[0] if len(values) else values.detach()
        return loss, gradient, log_intensity.detach()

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
