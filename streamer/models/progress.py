"""What became of the training steps: their count, their loss, and whether they diverge."""

from collections import Counter, deque
from collections.abc import Callable

import torch
from torch import Tensor

from streamer.errors import DivergedError
from streamer.examples import Examples
from streamer.models.device import Array, Download

MOST_SKIPS_IN_A_ROW = 20
LOSS_MEMORY_STEPS = 50

# Gets the events that trained the shared weights, and their log-intensities from before that.
OnScores = Callable[[Examples[Array], Array], None]


def outcome_of(is_sound: Tensor, *loss_and_scores: Tensor) -> Tensor:
    """One tensor, so that one copy brings it to the host."""
    return torch.cat([each.reshape(-1) for each in (is_sound, *loss_and_scores)])


class Progress:
    def __init__(self, on_scores: OnScores | None) -> None:
        self.loss = 0.0  # of recent steps, per event
        self.steps = 0
        self.skipped_steps = 0
        self._on_scores = on_scores
        self._skips_in_a_row: Counter[str] = Counter()  # by kind of step
        self._unread: deque[tuple[str, Download, Examples[Array] | None]] = deque()

    @property
    def is_behind(self) -> bool:
        return bool(self._unread)

    def expect(self, kind: str, outcome: Tensor, sample: Examples[Array] | None) -> None:
        self._unread.append((kind, Download(outcome), sample))

    def catch_up(self, but_for: int = 0) -> None:
        """Wait for the outcomes of all steps but the latest few."""
        while len(self._unread) > but_for:
            kind, download, sample = self._unread.popleft()
            outcome = download.wait()
            if not outcome[0]:
                self._note_skip(kind)
                continue
            self._skips_in_a_row[kind] = 0
            self.steps += kind == "learn"
            if sample:
                self.loss += (float(outcome[1]) - self.loss) / min(self.steps, LOSS_MEMORY_STEPS)
                scores = outcome[2 : 2 + sample.candidates.size].reshape(sample.candidates.shape)
                if self._on_scores:
                    self._on_scores(sample, scores)

    def _note_skip(self, kind: str) -> None:
        self.skipped_steps += 1
        self._skips_in_a_row[kind] += 1
        if self._skips_in_a_row[kind] >= MOST_SKIPS_IN_A_ROW:
            raise DivergedError(
                f"{MOST_SKIPS_IN_A_ROW} training steps in a row gave values that are not finite. "
                "None was applied, and the last commit is intact; lower model.row_rate and "
                "model.weight_rate"
            )
