"""The `Streamer` that Python programs import: the engine, with the outputs that lie above it."""

from collections.abc import Iterable
from typing import Any, overload

from streamer.engine import streamer as engine
from streamer.snapshots.export import erase_and_export


class Streamer(engine.Streamer):
    __doc__ = engine.Streamer.__doc__

    @overload
    def erase(self, type: str, ids: str | int) -> bool: ...  # type: ignore[overload-overlap]
    @overload
    def erase(self, type: str, ids: Iterable[str | int]) -> list[bool]: ...
    def erase(self, type: str, ids: Any) -> Any:
        """Erase one node, or many. Returns whether each was there.

        On return, their ids are in no file of the state, which has been rewritten for that. If
        `streamer run --export` has given the state a folder, its latest snapshot lacks them too.
        """
        return erase_and_export(self, type, ids)[0]
