"""Node records: those that give a node features or a label, and name no edge."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import DEFAULT_TYPE, parse_paths
from streamer.events import NOT_DATED, NodeBatch
from streamer.sources.cells import TEXT, Flaws, mask
from streamer.sources.columns import NODE_COLUMNS
from streamer.sources.features import read_features
from streamer.sources.fields import Fields, reasons
from streamer.sources.records import Records
from streamer.sources.rulebook import Rulebook
from streamer.sources.scopes import Scope
from streamer.sources.stamps import MISSING, read_stamps
from streamer.sources.times import TimeBase
from streamer.sources.values import repeated

_PATHS = {name: parse_paths(name) for name in NODE_COLUMNS}
_NO_ROWS = np.empty(0, np.int64)


class FoundNodes(NamedTuple):
    batch: NodeBatch
    rows: NDArray[np.int64]  # the record of each
    # All the node records: also those that are rejected, and those that a blank leaves empty.
    claimed: NDArray[np.int64]
    reasons: Flaws  # by record


NO_NODES = FoundNodes(
    NodeBatch(
        type=repeated(None, 0),
        id=repeated(None, 0),
        features=pa.nulls(0, pa.large_list(pa.float32())),
        label=repeated(None, 0),
        dated=_NO_ROWS,
        place=_NO_ROWS,
    ),
    _NO_ROWS,
    _NO_ROWS,
    {},
)


def find_nodes(
    records: Records,
    fields: Fields,
    gives_edges: NDArray[np.bool_],
    book: Rulebook,
    times: TimeBase,
) -> FoundNodes:
    """Looks only at the records that gave no edge, so a stream of events pays nothing."""
    if records.node_cells is None or np.count_nonzero(gives_edges) == len(records):
        return NO_NODES
    rows, columns = records.node_cells(_without_ends(records, fields, ~gives_edges, book))
    if not len(rows):
        return NO_NODES
    own = fields.of(Scope(columns, len(rows)))
    types, type_flaws = _text(own, "type", are_ids=False)
    ids, id_flaws = _text(own, "id", are_ids=True)
    labels, label_flaws = _text(own, "label", are_ids=True)
    features, feature_flaws = own.read(
        _PATHS["features"], lambda cells: read_features(cells, book.input.placeholders)
    ) or (pa.nulls(len(rows), NO_NODES.batch.features.type), {})
    dated, time_flaws = _dates(own, book, times)
    flaws = time_flaws | feature_flaws | label_flaws | id_flaws | type_flaws
    is_kept = mask(ids.is_valid()) & (mask(features.is_valid()) | mask(labels.is_valid()))
    is_kept[list(flaws)] = False
    types = types.fill_null(DEFAULT_TYPE)
    batch = NodeBatch(types, ids, features, labels, dated, records.place[rows])
    kept = np.flatnonzero(is_kept)
    by_record = {int(rows[row]): reason for row, reason in flaws.items()}
    return FoundNodes(batch if is_kept.all() else batch[kept], rows[kept], rows, by_record)


def _without_ends(
    records: Records, fields: Fields, chosen: NDArray[np.bool_], book: Rulebook
) -> NDArray[np.int64]:
    """Those of the `chosen` records that have neither `src` nor `dst`, and are no delete."""
    chosen[list(records.undecoded)] = False
    if records.changes:
        chosen &= records.changes.adds
    for end in () if book.is_mapped else ("src", "dst"):
        if names := fields.names(book.rules[0].fields[end], are_ids=True):
            chosen &= False if names.is_blank is None else names.is_blank
    return np.flatnonzero(chosen)


def _dates(fields: Fields, book: Rulebook, times: TimeBase) -> tuple[NDArray[np.int64], Flaws]:
    """They settle nothing, as a catalogue may write its times unlike the events."""
    count, paths = len(fields.scope), _PATHS["timestamp"]
    if (cells := fields.cells(paths)) is None:
        return np.full(count, NOT_DATED), {}
    stamps, unreadable = read_stamps(cells, book.time_format)
    ticks, outside = times.ticks(stamps, np.zeros(count, np.bool_))
    flaws = reasons(paths, cells, times.too_far_ahead(ticks, book.max_ahead) | outside | unreadable)
    return np.where(stamps.form == MISSING, NOT_DATED, times.microseconds(ticks)), flaws


def _text(fields: Fields, name: str, *, are_ids: bool) -> tuple[pa.Array, Flaws]:
    """Null where it is blank."""
    if (names := fields.names(_PATHS[name], are_ids=are_ids)) is None:
        return repeated(None, len(fields.scope)), {}
    text, is_blank, flaws = names
    return text if is_blank is None else pc.if_else(is_blank, pa.scalar(None, TEXT), text), flaws
