"""Events from the tables that a Python caller holds."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamer.config import InputSettings, Settings
from streamer.errors import InputError
from streamer.events import Delivery, EventBatch
from streamer.sources.cells import Cells
from streamer.sources.records import Records, from_dicts, from_table
from streamer.sources.rulebook import DEFAULT_RULES, Rulebook
from streamer.sources.rules import to_events
from streamer.sources.tally import Tally
from streamer.sources.times import TimeBase


def deliver_table(
    data: Any,
    times: TimeBase,
    book: Rulebook = DEFAULT_RULES,
    check: Callable[[list[Delivery]], None] = lambda deliveries: None,
) -> Delivery:
    """The rows of an Arrow table or batch, a DataFrame or a list of dicts, in their own order.

    If `check` raises, `times` is left as it was.
    """
    draft = times.draft()
    outcome = to_events(_records(data, "events", book, needs_time=True), draft, book)
    if outcome.rejects:
        tally = Tally("events")
        tally.add(outcome)
        tally.check_rejects()
    check([delivery := outcome.delivery()])
    times.adopt(draft)
    return delivery


def read_erasures(node_type: object, ids: list[Any]) -> EventBatch:
    """An erasure of each id, read as an event's would be, but that a placeholder counts too."""
    rows = [{"src_type": node_type, "src": each, "op": "erase"} for each in ids]
    book = candidate_rules(Settings())
    outcome = to_events(_records(rows, "ids", book, needs_time=False), TimeBase("s"), book, 0)
    for reject in outcome.rejects.values():
        raise InputError(f"{reject.place}: {reject.reason}; nothing has been erased")
    return outcome.events


def candidate_rules(settings: Settings) -> Rulebook:
    """A candidate is one edge and gets one score, so it is neither mapped nor filtered."""
    time = msgspec.structs.replace(settings.time, max_ahead="unlimited")
    return Rulebook(Settings(time=time, input=InputSettings(placeholders=())))


def read_candidates(
    data: Any, times: TimeBase, default_time: int, book: Rulebook = DEFAULT_RULES
) -> EventBatch:
    """One event for every row. A row with no timestamp gets `default_time`, in ticks."""
    records = _records(data, "candidates", book, needs_time=False)
    outcome = to_events(records, times.draft(), book, default_time)
    for reject in outcome.rejects.values():
        raise InputError(f"{reject.place}: {reject.reason}")
    if np.count_nonzero(outcome.events.is_erasure):
        row = outcome.events.place[outcome.events.is_erasure][0]
        raise InputError(f"candidates row {row}: an erasure has no score")
    if len(outcome.events) < len(records):
        row = np.setdiff1d(records.place, outcome.events.place)[0]
        raise InputError(f"candidates row {row}: src or dst is missing or empty")
    return outcome.events


def _records(data: Any, source: str, book: Rulebook, *, needs_time: bool) -> Records:
    """Rows are numbered from 0, as the caller indexes them."""
    if isinstance(data, list | tuple):
        return from_dicts(f"{source} row", np.arange(len(data)), data, book)
    # Whoever holds a DataFrame has imported pandas already.
    is_frame = "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)
    if not is_frame and not isinstance(data, pa.Table | pa.RecordBatch):
        hint = "; put a single event in a list" if isinstance(data, Mapping) else ""
        raise InputError(
            f"{source} must be an Arrow table, a pandas DataFrame or a list of dicts, "
            f"not {type(data).__name__}{hint}"
        )
    if not len(data):
        return _records([], source, book, needs_time=needs_time)

    def column(index: int) -> Cells:
        cells = _series_cells(data.iloc[:, index]) if is_frame else data.column(index)
        if not isinstance(cells, pa.ChunkedArray):
            return cells
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()

    names = data.columns.tolist() if is_frame else data.column_names
    return from_table(source, np.arange(len(data)), names, column, book, needs_time=needs_time)


def _series_cells(series: Any) -> Cells:
    if series.dtype != object:
        try:
            is_arrow = hasattr(series.array, "__arrow_array__")  # and so needs no look at the rest
            return pa.array(series.array if is_arrow else series)
        except (pa.ArrowException, OverflowError):  # Such as categories of mixed types.
            pass
    return list(series.astype(object).where(series.notna(), None))
