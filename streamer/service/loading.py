"""What makes the seconds in which a run loads its libraries fewer, and puts them to use."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Torch and Numba make a million objects that stay, and that no collection need visit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def switching_threads(seconds: float) -> Iterator[None]:
    """For a thread that asks for the GIL often. By default it waits 5 ms each time it is busy."""
    hosts_interval = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(hosts_interval)


def load_arrow() -> None:
    """Its first array imports pandas, if that is installed, to see whether it was given a frame."""
    with _Absent("pandas"):
        import pyarrow

        pyarrow.array([])


def load_torch_and_numba() -> None:
    import torch  # noqa: F401  # First, as it inspects every module that is loaded before it.

    with _Absent("scipy"):  # Numba would load it for BLAS, which no kernel calls.
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # Or else the first kernel does, with no file to read.


def meanwhile[Result](job: Callable[[], Result]) -> Future[Result]:
    """Not an executor, since a start that fails would have to wait for its thread."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(None, work, "streamer-opening", daemon=True).start()
    return future


class _Absent(MetaPathFinder):
    """Within its block, a package that is not loaded yet seems not to be installed."""

    def __init__(self, package: str) -> None:
        self._package = package

    def __enter__(self) -> None:
        sys.meta_path = [self, *sys.meta_path]  # A new list, as other threads may be importing.

    def __exit__(self, *_: object) -> None:
        sys.meta_path = [each for each in sys.meta_path if each is not self]

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == self._package:
            raise ModuleNotFoundError(name=name)
