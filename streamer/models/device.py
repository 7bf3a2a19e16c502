"""Moving arrays to a device and back without waiting, and running out of its memory."""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.errors import DeviceMemoryError

Array = NDArray[Any]

CPU = torch.device("cpu")
# What CUDA's own allocations have, and its vectorised kernels look for.
ALIGNMENT_BYTES = 256
# Only torch's allocator raises OutOfMemoryError. The driver and cuBLAS allocate too.
OUT_OF_MEMORY_MARKS = "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"


def allocating[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """For a way into the model that takes device memory: says what to do when there is none."""

    @wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except RuntimeError as error:
            is_marked = any(mark in str(error) for mark in OUT_OF_MEMORY_MARKS)
            if not (is_marked or isinstance(error, torch.OutOfMemoryError)):
                raise
            raise DeviceMemoryError(
                f"the GPU is out of memory, with {torch.cuda.memory_reserved() / 1e6:,.0f} MB of "
                "it held by this process. The last commit is intact; free some of the GPU's "
                "memory, lower memory.max_nodes, or set device=cpu, and run again"
            ) from error

    return guarded


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


class Parcel:
    """Tensors that lie side by side on the device, so that one copy fills them all."""

    def __init__(self, forms: Sequence[Form], device: torch.device) -> None:
        self._spans, size = [], 0
        for shape, dtype in forms:
            stop = size + math.prod(shape) * dtype.itemsize
            self._spans.append((size, stop))
            size = stop + -stop % ALIGNMENT_BYTES
        self._bytes = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = [
            self._bytes[start:stop].view(_torch_dtype(dtype)).view(shape)
            for (start, stop), (shape, dtype) in zip(self._spans, forms, strict=True)
        ]

    def fill(self, arrays: Sequence[Array]) -> None:
        """An array may have fewer rows than its tensor, whose other rows are then zero."""
        # Torch keeps pinned blocks, and hands one out again only once its copy is done.
        staged = torch.empty(len(self._bytes), dtype=torch.uint8, pin_memory=self._bytes.is_cuda)
        raw = staged.numpy()
        for array, (start, stop) in zip(arrays, self._spans, strict=True):
            end = start + array.nbytes
            np.ndarray(array.shape, array.dtype, raw, start)[...] = array
            raw[end:stop] = 0
        self._bytes.copy_(staged, non_blocking=True)


def upload(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    """In one asynchronous copy. On the CPU there is none: the tensors share the arrays' memory."""
    if device.type == "cpu":
        return [torch.from_numpy(array) for array in arrays]
    parcel = Parcel([Form(array.shape, array.dtype) for array in arrays], device)
    parcel.fill(arrays)
    return parcel.tensors


def log_of_one_plus(values: Tensor) -> Tensor:
    """Of inputs, which need no gradient. On a CPU, NumPy takes a quarter of torch's time."""
    return torch.from_numpy(np.log1p(values.numpy())) if values.is_cpu else values.log1p()


class Download:
    """A tensor on its way to the host. Later steps may overwrite the tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=True)
        self._arrival = None
        if tensor.is_cuda:
            self._arrival = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
            self._arrival.record(torch.cuda.current_stream(tensor.device))

    def wait(self) -> Array:
        if self._arrival:
            self._arrival.synchronize()
        return self._copy.numpy()
