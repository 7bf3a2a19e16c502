"""Lets a query see the learner between two changes, without waiting for a commit or an export."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from itertools import islice

from streamer.engine.learner import Learner
from streamer.errors import StateError
from streamer.queries.view import View
from streamer.sources.times import TimeBase


class _Usability:
    """A change that is cut short leaves the arrays half done, so they must not be committed."""

    refusal: str | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self.refusal = (
                "learning was interrupted; open the state again to go on from its last commit"
            )


class Gate:
    """Held while the graph changes, and while a query runs. Taken after the engine's lock."""

    def __init__(self, learner: Learner, times: TimeBase) -> None:
        self._learner = learner
        self._view = View(
            learner.graph, learner.model, times, lambda: learner.credit.walks, learner.residence
        )
        self._lock, self._turnstile = threading.Lock(), threading.Lock()
        self._holder: int | None = None
        self.unbroken = _Usability()  # a block that raises makes the Streamer unusable

    @property
    def is_usable(self) -> bool:
        return self.unbroken.refusal is None

    def refuse(self, reason: str) -> None:
        self.unbroken.refusal = reason

    def check(self) -> None:
        if self.unbroken.refusal:
            raise StateError(f"this Streamer cannot be used: {self.unbroken.refusal}")

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._holder == threading.get_ident():
            yield
            return
        # Whoever waits holds the turnstile, so a busy stream and busy queries take turns.
        with self._turnstile:
            self._lock.acquire()
        try:
            self._holder = threading.get_ident()
            yield
        finally:
            self._holder = None
            self._lock.release()

    def read[Result](self, look: Callable[[View], Result]) -> Result:
        """What `look` finds between two deliveries, and between two of the model's steps."""
        with self.held():
            self.check()
            # The graph may show a new meta-path, which the model must hear of in its turn.
            if not self._learner.schema_shared.done():
                wait([self._learner.schema_shared])
            return self._learner.trainer.run_next(partial(self._with_every_row, look))

    def read_settled[Result](self, look: Callable[[View], Result]) -> Result:
        """`read` after every step due, for one who holds the engine's lock."""
        learner = self._learner
        learner.settle()
        # On the caller's thread, Ctrl-C could leave guests behind, and the GPU may be another.
        if len(learner.residence) or learner.model.device.type != "cpu":
            return self.read(look)
        with self.held():
            return learner.trainer.run_in_its_place(partial(look, self._view))

    def _with_every_row[Result](self, look: Callable[[View], Result]) -> Result:
        """The rows of a node that has just come may still be queued."""
        self._learner.residence.receive_arrivals()
        with self._learner.residence.hosting():
            return look(self._view)

    def stepping[Result](self, items: Iterable[Result]) -> Iterator[Result]:
        """Each item is made while the gate is held, so never while a query's guests are in."""
        items = iter(items)
        while True:
            with self.held():
                made = list(islice(items, 1))
            if not made:
                return
            yield made.pop()
