"""The whole model: its tables and weights, and the steps that change them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.config import Settings
from streamer.examples import Examples, Lesson, Sample, Surroundings, Walks, with_features
from streamer.kernels import Array
from streamer.models.cpu_rows import unit_vectors
from streamer.models.device import allocating, upload
from streamer.models.encoding import Encoding
from streamer.models.encoding_step import EncodingStep
from streamer.models.hawkes import Hawkes
from streamer.models.htne import Htne
from streamer.models.preset import Named, Preset, RowSteps
from streamer.models.progress import OnScores, Progress, outcome_of
from streamer.models.replay import Block, Replayer, Step
from streamer.models.rows import RowTable
from streamer.models.thine import Thine
from streamer.record_rows import RecordRows

PRESETS: dict[str, Callable[[Settings, torch.device], Preset]] = {
    "hawkes": Hawkes,
    "thine": Thine,
    "htne": Htne,
}


def _is_sound(steps: RowSteps, further: EncodingStep | None, *others: Tensor) -> Tensor:
    """Whether a step may be applied. Squares are checked, because the optimisers keep them."""
    factors = [factor for _, step in steps for factor in (step.coefficients, step.directions)]
    factors += [*(further.gradients.values() if further else ()), *others]
    flat = [factor.detach().reshape(-1) for factor in factors]
    return torch.stack([each @ each for each in flat]).sum().isfinite()


def _is_event(examples: Examples[Tensor]) -> Tensor:
    """1, or 0 for a row that pads a batch."""
    return examples.weight.sign()


def _without_features(arrays: Examples[Array]) -> Examples[Array]:
    """Features are most of a batch's bytes."""
    return arrays._replace(
        source_features=arrays.source_features[..., :0],
        candidate_features=arrays.candidate_features[..., :0],
    )


def _gradients(loss: Tensor, leaves: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A preset may have no shared weights, and then leaves their empty tensor unused."""
    return torch.autograd.grad(loss, leaves, materialize_grads=True)


class Model:
    @allocating
    def __init__(
        self, settings: Settings, device: torch.device, on_scores: OnScores | None = None
    ) -> None:
        self.settings, self.device = settings, device
        self.preset = PRESETS[settings.model.preset](settings, device)
        self.tables, self.weights = self.preset.tables, self.preset.weights
        self.encoding = (
            Encoding(settings, self.preset, device) if isinstance(self.preset, Hawkes) else None
        )
        self.progress = Progress(on_scores)
        self._at_rest: Named | None = None  # kept for scores, until the weights change
        self.replayer = None if device.type == "cpu" else Replayer(device)

    @property
    def steps(self) -> int:
        """On a GPU this and the next two lag by a step, until `progress` has caught up."""
        return self.progress.steps

    @property
    def skipped_steps(self) -> int:
        return self.progress.skipped_steps

    @property
    def loss(self) -> float:
        return self.progress.loss

    def reserve(self, slots: int) -> None:
        for table in self.tables.values():
            table.reserve(slots)

    def node_tables(self) -> dict[str, RowTable | RecordRows]:
        """All that have rows by slot, by their names in the store."""
        return {**self.tables, **(self.encoding.tables() if self.encoding else {})}

    @allocating
    def follow_schema(self, relations: int, paths: int) -> None:
        self.preset.relations, self.preset.paths = relations, paths
        if self.encoding and self.encoding.encoder:
            self.encoding.encoder.weights.reserve(1 + 2 * relations)  # itself, and each direction

    @allocating
    def admit(self, slots: Array, numbers: Array) -> None:
        """Give new nodes their first rows."""
        self.reserve(int(slots.max()) + 1)
        first = np.empty((len(numbers), self.settings.model.dim), np.float32)
        unit_vectors(self.settings.seed, numbers, first)
        self.preset.admit(*upload([slots, first], self.device))

    def score(self, arrays: Examples[Array]) -> Array:
        """Log-intensities, [B, C]."""
        return self.score_terms(arrays)[:, :, 0]

    @allocating
    @torch.inference_mode()
    def score_terms(self, arrays: Examples[Array]) -> Array:
        """[B, C, 2]: the log-intensity, and the term that the vectors alone give."""
        terms = self.preset.score(*self._inputs(arrays))
        return torch.stack(terms, 2).cpu().numpy()

    @allocating
    @torch.inference_mode()
    def queries(self, arrays: Examples[Array]) -> Array:
        """See `Preset.queries`."""
        return self.preset.queries(*self._inputs(arrays)).cpu().numpy()

    @allocating
    def target_vectors(self, slots: Array) -> Array:
        return self.preset.target_vectors(*upload([slots], self.device)).cpu().numpy()

    @allocating
    def learn(self, arrays: Examples[Array], lesson: Lesson | None = None) -> None:
        """One step: the vectors learn from every event, the weights from those with features."""
        self._at_rest = None
        self.weights.reserve(int(arrays.relation.max()) + 1)
        further = self._encoding_step()
        # Rows take the sum of their gradients, which thus does not depend on the size of the batch.
        weight = torch.from_numpy(arrays.weight)
        arrays = arrays._replace(weight=(weight / weight.mean()).numpy())
        is_sampled = bool(arrays.vectors_only.any())
        sample = with_features(arrays) if is_sampled else arrays

        def step(examples: Examples[Tensor], featured: Examples[Tensor] | None = None) -> Tensor:
            values = self.weights.values.detach().requires_grad_(not is_sampled)
            if further:
                examples = examples._replace(encoded=further.sources(arrays))
            losses = self.preset.losses(self.weights.named(values), examples)
            loss = losses.each @ _is_event(examples)
            by_leaf = _gradients(loss, losses.leaves if is_sampled else [*losses.leaves, values])
            steps = losses.to_rows(*by_leaf[: len(losses.leaves)])
            if further:
                steps = further.backward(steps, lesson)
            if featured:
                if further:
                    (rows,) = upload([np.flatnonzero(~arrays.vectors_only)], self.device)
                    featured = featured._replace(encoded=examples.encoded.index_select(0, rows))
                losses = self.preset.losses(self.weights.named(values.requires_grad_()), featured)
                loss = losses.each @ _is_event(featured)
                by_leaf = _gradients(loss, [values])
            elif is_sampled:
                return outcome_of(self._descend(_is_sound(steps, further), steps, further))
            assert losses.log_intensity is not None
            total = _is_event(featured or examples).sum()
            loss, by_weight = loss.detach() / total, by_leaf[-1] / total
            is_sound = _is_sound(steps, further, loss, by_weight)
            self._descend(is_sound, steps, further, by_weight)
            return outcome_of(is_sound, loss, losses.log_intensity.detach())

        blocks = [_without_features(arrays), sample] if is_sampled else [arrays]
        self._train("learn", step, [block for block in blocks if block], sample)

    @allocating
    def rehearse(
        self,
        arrays: Walks[Array],
        starts: Surroundings[Array] | None = None,
        lesson: Lesson | None = None,
    ) -> None:
        """One step on walks. The first few, which begin at `starts`, also train the encoder."""
        further = self._encoding_step()

        def step(walks: Walks[Tensor]) -> Tensor:
            steps = self.preset.walk_gradients(walks)
            if further:
                steps += further.backward(further.walks(walks, starts) if starts else [], lesson)
            return outcome_of(self._descend(_is_sound(steps, further), steps, further))

        self._train("rehearse", step, [arrays])

    @allocating
    @torch.no_grad()
    def publish(self, arrays: Sample) -> None:
        if encoding := self._needed_encoding():
            encoding.publish(arrays)
        else:
            self._run("publish", self.preset.publish, [arrays])

    @allocating
    def vectors(self, slots: Array) -> Array:
        if encoding := self._needed_encoding():
            return encoding.published(slots).cpu().numpy()
        return self.preset.published.gather(*upload([slots], self.device)).cpu().numpy()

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

    @allocating
    def restore(self, small: Mapping[str, Array]) -> None:
        self._at_rest = None
        self.weights.restore(small)
        for name, tensor in self.preset.buffers().items():
            tensor.copy_(torch.from_numpy(small[name]))
        if self.encoding:
            self.encoding.restore(small)
        self.progress.steps, self.progress.skipped_steps = small["progress"].tolist()
        self.progress.loss = float(small["loss"])

    def _inputs(self, arrays: Examples[Array]) -> tuple[Named, Examples[Tensor]]:
        """A relation with no weights yet takes the row of zeros."""
        known = arrays._replace(relation=np.minimum(arrays.relation, self.weights.relations))
        examples = self._tensors(known)
        if encoding := self._needed_encoding():
            examples = examples._replace(encoded=encoding.sources(arrays))
        self._at_rest = self._at_rest or self.weights.named(self.weights.values)
        return self._at_rest, examples

    def _needed_encoding(self) -> Encoding | None:
        return self.encoding if self.encoding and self.encoding.is_needed else None

    def _encoding_step(self) -> EncodingStep | None:
        encoding = self._needed_encoding()
        return EncodingStep(encoding) if encoding else None

    def _replayer(self) -> Replayer | None:
        """An encoding's shapes follow the data, so its steps cannot be replayed."""
        return None if self._needed_encoding() else self.replayer

    def _run(self, kind: str, step: Step, blocks: Sequence[Block]) -> Tensor | None:
        if not (replayer := self._replayer()):
            return step(*map(self._tensors, blocks))
        # Handing the backward pass to torch's thread for the device would only add waits.
        with torch.autograd.set_multithreading_enabled(False):
            return replayer.run(kind, step, blocks, self._layout())

    def _train(
        self, kind: str, step: Step, blocks: Sequence[Block], sample: Examples[Array] | None = None
    ) -> None:
        outcome = self._run(kind, step, blocks)
        assert outcome is not None
        self.progress.expect(kind, outcome, sample)
        # The device takes this step while the host prepares the next.
        self.progress.catch_up(but_for=1 if self._replayer() else 0)

    def _layout(self) -> Hashable:
        """All that a replayed step has built in."""
        tensors = [*self.weights.tensors(), *self.preset.buffers().values()]
        tensors += [tensor for table in self.tables.values() for tensor in table.tensors()]
        return self.preset.paths, *((tensor.data_ptr(), tensor.shape) for tensor in tensors)

    def _descend(
        self,
        is_sound: Tensor,
        steps: RowSteps,
        further: EncodingStep | None,
        by_weight: Tensor | None = None,
    ) -> Tensor:
        """Apply the step if it `is_sound`, and return that. A replay cannot branch, so it masks."""
        mask = is_sound if self._replayer() else None
        if mask is None and not is_sound:
            return is_sound
        if further:
            further.descend()
        for table, gradient in steps:
            table.descend(gradient.masked(mask), self.settings.model.row_rate)
        if by_weight is not None:
            with self.weights.undone_unless(mask):
                self.weights.decay(by_weight, self.settings.model.weight_rate)
                self.weights.descend(by_weight, self.settings.model.weight_rate)
        return is_sound

    def _tensors(self, block: Block) -> Any:
        return type(block)(*upload(block, self.device))
