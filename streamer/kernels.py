"""How Numba kernels are compiled and cached, and the arrays that they work on."""

import hashlib
import math
import mmap
import os
import re
import resource
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
# One element of a structured array. Inside a kernel it is a reference, with fields as attributes.
Record = Any

CACHE_LINE_BYTES = 64
HUGE_ARRAY_BYTES = 2**29
# An array that grows past this size gets addresses, but no memory, for this many times more.
ROOMY_ARRAY_BYTES, ROOM_FACTOR = 2**24, 64
MAP_NORESERVE = 0x4000  # Linux's; `mmap` lacks the name on the older Python of GPU images
KERNEL_MARK = re.compile(rb"^@(kernel|inlined|inner|vectorised|intrinsic)", re.MULTILINE)
# Files with no kernel, whose values are compiled into some.
CONSTANTS_OF_KERNELS = "examples.py", "sections.py"


@cache
def _cache_folder() -> str | None:
    """Where compiled kernels are kept, or None if they must be compiled at every start.

    Numba does not notice an edited callee in another file, so the path has a hash of the source.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        source = path.read_bytes()
        if path.name in CONSTANTS_OF_KERNELS or KERNEL_MARK.search(source):
            digest.update(source)
    try:
        root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("streamer")
        folder = Path(root, digest.hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the latter for a user with no home
        return None
    return str(folder) if os.access(folder, os.W_OK) else None


def is_first_start() -> bool:
    """Whether kernels have yet to be compiled."""
    folder = _cache_folder()
    return folder is None or not any(Path(folder).rglob("*.nbi"))


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    folder = _cache_folder()
    # The folder is read when a function is decorated; the host program keeps its own.
    hosts_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        # Kernels never allocate, so they can do without atomic reference counts.
        decorate = numba.njit(
            cache=folder is not None,
            nogil=True,
            error_model="numpy",
            no_cfunc_wrapper=True,
            _nrt=False,
            **options,
        )
        return cast(Function, decorate(function))
    finally:
        numba.config.CACHE_DIR = hosts_folder


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use. The kernel runs without the GIL and may not allocate."""
    return _compile(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that is merged into its callers, because passing tuples of arrays is slow."""
    return _compile(function, forceinline=True)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """An `inlined` kernel that Python cannot call. Unpacking large tuples is slow to compile."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True)


def vectorised[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums may be reordered for SIMD. NaN and infinity still propagate."""
    return _compile(function, fastmath={"reassoc", "contract"})


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_context: Any, array: Any, index: Any, line: Any) -> Any:
    """Start loading cache line `line` of `array[index]`. Never faults, whatever the index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        row_bytes = builder.extract_value(view.strides, 0)
        line_bytes = builder.mul(arguments[2], row_bytes.type(CACHE_LINE_BYTES))
        offset = builder.add(builder.mul(arguments[1], row_bytes), line_bytes)
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        flag = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = flag(0), flag(3), flag(1)
        builder.call(function, [address, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64), generate


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, and take no memory until they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def grown_length(needed: int, length: int, row_bytes: int) -> int:
    """Zeros cost nothing until written, and copies are slow: all but huge arrays grow fourfold."""
    return max(2 * needed, length * (4 if length * row_bytes < HUGE_ARRAY_BYTES else 2))


@cache
def _addresses_are_free() -> bool:
    """Not where they count against a limit, as if they were memory."""
    policy = Path("/proc/sys/vm/overcommit_memory")
    is_unlimited = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY
    return is_unlimited and policy.exists() and policy.read_text().strip() != "2"


def _room_for(size: int) -> mmap.mmap | None:
    if size < ROOMY_ARRAY_BYTES or not _addresses_are_free():
        return None
    try:
        room = mmap.mmap(-1, size * ROOM_FACTOR, mmap.MAP_PRIVATE | MAP_NORESERVE)
    except OSError:
        return None
    with suppress(OSError):  # a kernel with no huge pages
        room.madvise(mmap.MADV_HUGEPAGE)
    return room


def with_room(array: Array, rows: int, used: int | None = None) -> Array:
    """`array` if it has `rows` rows; otherwise zero-padded to at least twice the length.

    A large array grows where it is, so use only the result. Rows from `used` on must be zeros.
    """
    if rows <= len(array):
        return array
    row_bytes = array.itemsize * math.prod(array.shape[1:])
    shape = grown_length(rows, len(array), row_bytes), *array.shape[1:]
    if isinstance(array.base, mmap.mmap) and shape[0] * row_bytes <= len(array.base):
        return np.ndarray(shape, array.dtype, array.base)
    room = _room_for(shape[0] * row_bytes)
    grown = np.ndarray(shape, array.dtype, room) if room else aligned_zeros(shape, array.dtype)
    # As bytes, because NumPy copies structured arrays field by field.
    grown[: len(array)][:used].view(np.uint8)[...] = array[:used].view(np.uint8)
    return grown
