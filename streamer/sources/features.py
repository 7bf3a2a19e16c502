"""What makes a valid list of a node's features, the same for every source."""

from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.sources.cells import Cells, Flaws, as_list, is_list, is_number

MAX_FEATURES = 2**14
_NOT_NUMBERS = "is not an array of finite numbers, such as [0.5, -1, 2e-3]"
_TOO_MANY = f"has more than {MAX_FEATURES:,} numbers"
_NOT_FINITE = "holds a null, NaN, infinity or number beyond float32's 3.4e38"
_NONE = np.empty(0, np.float32)
_decode = msgspec.json.Decoder(list[float]).decode


def read_features(cells: Cells, placeholders: tuple[str, ...]) -> tuple[pa.Array, Flaws]:
    """Large lists of float32; null for a blank, a placeholder, an empty array or a flaw."""
    blanks = {"", *placeholders}
    vectors: list[NDArray[np.float32]] = []
    flaws: Flaws = {}
    with np.errstate(over="ignore"):
        for row, value in enumerate(_values(cells)):
            vector = _vector(value, blanks)
            if vector is None:
                flaws[row] = _NOT_NUMBERS
            elif len(vector) > MAX_FEATURES:
                flaws[row] = _TOO_MANY
            elif not np.isfinite(vector).all():
                flaws[row] = _NOT_FINITE
            vectors.append(_NONE if vector is None or row in flaws else vector)
    offsets = np.cumsum([0, *map(len, vectors)])
    numbers, is_absent = np.concatenate([_NONE, *vectors]), pa.array(np.diff(offsets) == 0)
    return pa.LargeListArray.from_arrays(offsets, numbers, mask=is_absent), flaws


def _values(cells: Cells) -> Any:
    if not isinstance(cells, list) and is_list(cells.type) and is_number(cells.type.value_type):
        return cells.to_numpy(zero_copy_only=False)  # Views, with no Python float for each number.
    return as_list(cells)


def _vector(value: Any, blanks: set[str]) -> NDArray[np.float32] | None:
    """None if the value is no flat array of numbers."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        try:
            value = None if value.strip() in blanks else _decode(value)
        except (msgspec.DecodeError, UnicodeError):
            return None
    # NaN is how pandas marks a missing cell.
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return _NONE
    if isinstance(value, np.ndarray):
        if value.ndim == 1 and value.dtype.kind in "iuf":
            return value.astype(np.float32, copy=False)
        value = value.tolist()
    if not isinstance(value, list | tuple) or not all(map(_is_numeric, set(map(type, value)))):
        return None
    try:
        return np.array(value, np.float32)
    except (OverflowError, ValueError):
        return None


def _is_numeric(kind: type) -> bool:
    return kind is not bool and issubclass(kind, Real | Decimal)
