"""Events from the tables that a Python caller holds."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamer.errors import InputError
from streamer.events import Delivery, EventBatch
from streamer.sources.cells import Cells
from streamer.sources.records import REQUIRED, Records, find_columns, from_dicts, row_of
from streamer.sources.rules import to_events
from streamer.sources.tally import Tally
from streamer.sources.times import TimeBase


def deliver_table(data: Any, times: TimeBase) -> Delivery:
    """The rows of an Arrow table or batch, a DataFrame or a list of dicts, in their own order."""
    records = _records(data, "events", REQUIRED)
    draft = times.draft()
    events, rejects = to_events(records, draft)
    if rejects:
        tally = Tally("events")
        tally.add(len(events), rejects)
        tally.check()
    times.adopt(draft)
    return Delivery(records.origin, events, rejects)


def read_candidates(data: Any, times: TimeBase, default_time: int) -> EventBatch:
    """One event for every row. A row with no timestamp gets `default_time`, in ticks."""
    records = _records(data, "candidates", ("src", "dst"))
    events, rejects = to_events(records, times.draft(), default_time)
    if rejects:
        raise InputError(f"{rejects[0].place}: {rejects[0].reason}")
    return events


def _records(data: Any, source: str, required: Sequence[str]) -> Records:
    """Rows are numbered from 0, as the caller indexes them."""
    origin = f"{source} row"
    if isinstance(data, list | tuple):
        return from_dicts(origin, np.arange(len(data)), data)
    # Whoever holds a DataFrame has imported pandas already.
    is_frame = "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)
    if not is_frame and not isinstance(data, pa.Table | pa.RecordBatch):
        hint = "; put a single event in a list" if isinstance(data, Mapping) else ""
        raise InputError(
            f"{source} must be an Arrow table, a pandas DataFrame or a list of dicts, "
            f"not {type(data).__name__}{hint}"
        )
    columns: dict[str, Cells] = {}
    if len(data):
        found = find_columns(data.columns if is_frame else data.column_names, source, required)
        for name, index in found.items():
            cells = _series_cells(data.iloc[:, index]) if is_frame else data.column(index)
            columns[name] = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return Records(origin, np.arange(len(data)), columns, partial(row_of, columns))


def _series_cells(series: Any) -> Cells:
    if series.dtype != object:
        try:
            return pa.array(series)
        except (pa.ArrowException, OverflowError):  # Such as categories of mixed types.
            pass
    return list(series.astype(object).where(series.notna(), None))
