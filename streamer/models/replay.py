"""Steps with fixed shapes, which a GPU replays as CUDA graphs.

A step is hundreds of small kernels, and Python takes far longer to launch them than they run.
"""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from streamer.models.device import Array, Form, Parcel

log = logging.getLogger(__name__)

# A named tuple of arrays, such as `Examples`, in which rows of zeros change no result.
Block = tuple[Array, ...]
# Takes each block as tensors. It may neither read a tensor's values on the host nor depend on
# any other value that changes, because a replay runs no Python.
Step = Callable[..., Tensor | None]

# Fewer rows would be no faster: each kernel then takes about its least time.
FEWEST_ROWS = 1024
# Libraries set themselves up in a step's first run, and a shape seen once is not worth a graph.
RUNS_BEFORE_CAPTURE = 2

# Torch hands out its few streams in turn, so two models could otherwise capture on the same one.
_capturing = threading.Lock()


def padded_forms(block: Block) -> list[Form]:
    """The longest array gets a power of two of rows, and the others stay in proportion."""
    longest = max(1, *map(len, block))
    rows = max(FEWEST_ROWS, 1 << (longest - 1).bit_length())
    return [Form((len(each) * rows // longest, *each.shape[1:]), each.dtype) for each in block]


class _Recording:
    """One step at one size."""

    def __init__(self, blocks: Sequence[Block], forms: Sequence[Form], device: torch.device):
        self.parcel = Parcel(forms, device)
        tensors = iter(self.parcel.tensors)
        self.inputs: list[Any] = [type(block)(*islice(tensors, len(block))) for block in blocks]
        self.runs = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.output: Tensor | None = None


class Replayer:
    """On any other device than a GPU, it pads in the same way and calls the step every time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._recordings: dict[Hashable, _Recording] = {}
        self._layout: Hashable = None
        self._pool: Any = None
        self.replays = 0

    def run(
        self, name: str, step: Step, blocks: Sequence[Block], layout: Hashable
    ) -> Tensor | None:
        """Queue the step. Its output lasts until the next one.

        `layout` must change whenever a tensor that steps use besides their blocks has moved.
        """
        if layout != self._layout:
            self._recordings, self._layout, self._pool = {}, layout, None
        forms = [form for block in blocks for form in padded_forms(block)]
        if not (recording := self._recordings.get(key := (name, *forms))):
            recording = self._recordings[key] = _Recording(blocks, forms, self._device)
        recording.parcel.fill([array for block in blocks for array in block])
        recording.runs += 1
        if not self._stream or recording.runs <= RUNS_BEFORE_CAPTURE:
            return step(*recording.inputs)
        if not recording.graph:
            try:
                recording.graph, recording.output = self._capture(step, recording.inputs)
            except RuntimeError as error:  # A capture runs nothing, so nothing is half done.
                log.warning("Steps will be slower, because CUDA graphs failed: %s", error)
                self._stream = None
                return step(*recording.inputs)
        recording.graph.replay()
        self.replays += 1
        return recording.output

    def _capture(self, step: Step, inputs: list[Any]) -> tuple[torch.cuda.CUDAGraph, Tensor | None]:
        """Records the step without taking it. Graphs never overlap, so they share their memory."""
        graph = torch.cuda.CUDAGraph()
        # Not `torch.cuda.graph`, which would also drop the pinned blocks, and they are slow to get.
        with _capturing, torch.cuda.stream(self._stream):
            torch.cuda.empty_cache()  # during a capture, torch cannot give its spare memory back
            # Relaxed, because queries and the garbage collector use the device meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="relaxed")
            try:
                output = step(*inputs)
            except BaseException:
                with suppress(RuntimeError):  # it would hide the cause
                    graph.capture_end()
                raise
            graph.capture_end()
        self._pool = graph.pool()
        return graph, output
