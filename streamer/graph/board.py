"""How threads share out numbered jobs inside a kernel, with no need of the GIL.

A *board* counts the jobs that have been claimed and finished. Jobs are claimed in order, and only
ever wait for earlier ones, so one thread can do them all, and one that starts late is not missed.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from streamer.kernels import Array, inlined, kernel

# Each has a cache line to itself.
CLAIMED, FINISHED, BOARD_WORDS = 0, 8, 16
# Some tens of microseconds of looking. Then a thread sleeps, and leaves its core to the awaited.
LOOKS_BEFORE_SLEEP = 30_000
SLEEP_MICROSECONDS = 50

_usleep: Any = types.ExternalFunction("usleep", types.int32(types.uint32))


def new_board() -> Array:
    return np.zeros(BOARD_WORDS, np.int64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic  # type: ignore[untyped-decorator]
def atomic_read(_context: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def atomic_add(_context: Any, words: Any, index: Any, amount: Any) -> Any:
    """Returns the word as it was before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, arguments[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def atomic_replace(_context: Any, words: Any, index: Any, old: Any, new: Any) -> Any:
    """Returns whether the word was `old`. If not, it stays as it is."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        outcome = builder.cmpxchg(address, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(words, types.int64, types.int64, types.int64), generate


@inlined
def claim(board: Array, most: int, jobs: int) -> tuple[int, int]:
    """From and up to which of all the `jobs` are the caller's. Empty once there is none left."""
    start = min(atomic_add(board, CLAIMED, most), jobs)
    return start, min(start + most, jobs)


@inlined
def finish(board: Array, jobs: int) -> None:
    atomic_add(board, FINISHED, jobs)


@kernel
def wait_for(board: Array, jobs: int) -> None:
    """Until this many have been finished."""
    looks = 0
    while atomic_read(board, FINISHED) < jobs:
        looks += 1
        if looks > LOOKS_BEFORE_SLEEP:
            _usleep(SLEEP_MICROSECONDS)
