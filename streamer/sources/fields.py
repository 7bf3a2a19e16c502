"""A field of many rows, read with its fallbacks, and what is wrong with it in words."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import FieldPath, Keys
from streamer.sources.cells import Cells, Flaws, as_text, cell, filled
from streamer.sources.rulebook import Conditions, Rule, Rulebook
from streamer.sources.scopes import Scope
from streamer.sources.showing import shown
from streamer.sources.values import (
    Names,
    Ops,
    is_among,
    read_names,
    read_ops,
    read_weights,
    read_written_weights,
    without_floats,
)

_MAX_SHOWN_VALUE = 60
# How exports write a missing value. As an event id, one would make repeats of all such records.
_WRITTEN_NULLS = ("NULL", "\\N", "None", "nan", "NaN", "NA", "N/A", "#N/A")

Paths = tuple[FieldPath, ...]


class Fields:
    """Each field of a scope is converted once, however many rules name it.

    The flaws that it gives are whole reasons, with the field's name and value.
    """

    def __init__(self, scope: Scope, book: Rulebook, separator: str) -> None:
        self.scope, self._book, self._separator = scope, book, separator
        self._names: dict[tuple[Paths, bool], Names | None] = {}
        self._ops: dict[Paths, Ops | None] = {}
        self._inner: dict[tuple[Keys, ...], Fields] = {}

    def of(self, scope: Scope) -> "Fields":
        return Fields(scope, self._book, self._separator)

    def within(self, arrays: tuple[Keys, ...]) -> "Fields":
        if arrays and arrays not in self._inner:
            self._inner[arrays] = self.of(self.scope.within(arrays))
        return self._inner.get(arrays, self)

    def pass_filters(self, rule: Rule) -> NDArray[np.bool_]:
        passes = self.match(rule.where)
        return passes & ~self.match(rule.unless) if rule.unless else passes

    def match(self, conditions: Conditions) -> NDArray[np.bool_]:
        matches = np.ones(len(self.scope), np.bool_)
        for path, wanted in conditions:
            cells = self.scope.cells(path)
            matches &= cells is not None and is_among(as_text(cells)[0], tuple(wanted))
        return matches

    def read[Values](
        self, paths: Paths, convert: Callable[[Cells], tuple[Values, Flaws]]
    ) -> tuple[Values, Flaws] | None:
        """None if no row has the field."""
        if (cells := self.cells(paths)) is None:
            return None
        values, flaws = convert(cells)
        return values, reasons(paths, cells, flaws)

    def names(self, paths: Paths, *, are_ids: bool) -> Names | None:
        if (key := (paths, are_ids)) in self._names:
            return self._names[key]
        names = self._names[key] = self._read_names(paths, are_ids)
        return names

    def event_ids(self, paths: Paths) -> tuple["pa.Array | None", Flaws]:
        """Null where a row has none."""
        if (names := self.names(paths, are_ids=True)) is None:
            return None, {}
        ids, is_blank, flaws = names
        is_void = is_among(ids, _WRITTEN_NULLS) | (False if is_blank is None else is_blank)
        return pc.if_else(is_void, None, ids) if np.count_nonzero(is_void) else ids, flaws

    def ops(self, paths: Paths) -> Ops | None:
        if paths not in self._ops:
            self._ops[paths] = None
            if (cells := self.cells(paths)) is not None:
                ops = read_ops(cells)
                self._ops[paths] = ops._replace(flaws=reasons(paths, cells, ops.flaws))
        return self._ops[paths]

    def weights(self, cells: Cells) -> tuple[NDArray[np.float32], Flaws]:
        if not self._separator:
            return read_weights(cells)
        return read_written_weights(cells, self._book.input.decimal_mark, self._separator)

    def cells(self, paths: Paths) -> "Cells | None":
        """For each row, the first of `paths` that is neither blank nor a placeholder."""
        cells = None
        for path in paths:
            if cells is None:
                cells = self.scope.cells(path)
            elif (gaps := read_names(cells, self._book.input.placeholders).is_blank) is None:
                break
            elif (fallback := self.scope.cells(path)) is not None:
                cells = filled(cells, gaps, fallback)
        return cells

    def _read_names(self, paths: Paths, are_ids: bool) -> Names | None:
        if (cells := self.cells(paths)) is None:
            return None
        names = read_names(cells, self._book.input.placeholders if are_ids else ())
        if are_ids and self._separator:
            names = without_floats(names, self._book.input.float_ids)
        return names._replace(flaws=reasons(paths, cells, names.flaws)) if names.flaws else names


def label(paths: Sequence[FieldPath]) -> str:
    return " or ".join(path.text for path in paths)


def reasons(paths: Paths, cells: Cells, flaws: Flaws) -> Flaws:
    return {
        row: f'{label(paths)} "{shown(cell(cells, row), _MAX_SHOWN_VALUE)}" {flaw}'
        for row, flaw in flaws.items()
    }
