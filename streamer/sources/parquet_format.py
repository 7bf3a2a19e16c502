"""Parquet as records."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamer.errors import InputError
from streamer.sources.cells import TEXT, as_list, as_text
from streamer.sources.columns import plain_name
from streamer.sources.records import Block, from_table
from streamer.sources.rulebook import Rulebook

MAGIC = b"PAR1"
_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**20
_PANDAS_INDEX = "__index_level_0__"
_encode = msgspec.json.Encoder(enc_hook=str).encode


def parquet_blocks(file: IO[bytes], source: str, book: Rulebook) -> Iterator[Block]:
    """Rows are numbered from 1."""
    import pyarrow.parquet as pq  # Slow to import, and most inputs are text.

    try:
        # A buffer, or else a whole row group is read at once, however large it is.
        # Spark's INT96 times would wrap around in nanoseconds, the year 9999 to 1815.
        reader = pq.ParquetFile(
            file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        names = reader.schema_arrow.names
        batch_rows = max(1, min(_BATCH_ROWS, _BATCH_CELLS // _values_per_row(reader.metadata)))
        first_row = 1
        for batch in reader.iter_batches(batch_rows, use_threads=False):
            batch.validate()
            columns = list(map(_checked, batch.columns))
            place = np.arange(first_row, first_row + len(batch))
            records = from_table(source, place, names, columns.__getitem__, book)
            yield Block(records, _content(names, columns), place)
            first_row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source}: this Parquet file is damaged or not yet complete ({error})"
        ) from None


def _values_per_row(metadata: Any) -> int:
    """In the first row group. One cell may hold thousands, as a node's features do."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    return int(max(1, group.num_columns, values // max(1, group.num_rows)))


def _checked(cells: pa.Array) -> pa.Array:
    """Text as bytes, for the rules to decode: Parquet's reader does not check that it is UTF-8."""
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        cells.validate(full=True)
    is_text = cells.type in (pa.string(), pa.string_view(), TEXT, pa.binary())
    return cells.cast(pa.large_binary()) if is_text else cells


def _content(names: list[str], columns: list[pa.Array]) -> pa.Array:
    """Each row as bytes that stay the same when a writer picks other types or row groups.

    Unused columns count too, or else a new mapping would make a new file of an old one.
    """
    plain = [plain_name(name) for name in names]
    order = sorted(
        (n for n, name in enumerate(plain) if name != _PANDAS_INDEX), key=plain.__getitem__
    )
    fields = []
    for cells in (columns[index] for index in order):
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).view(pa.int64())
        if pa.types.is_nested(cells.type):
            cells = pa.array(map(_encode, as_list(cells)), pa.large_binary())
        if cells.type != pa.large_binary():
            cells = as_text(cells)[0].view(pa.large_binary())
        fields.append(cells)
    # The names end each row, so that the same values under other names are other content.
    ending = xxhash.xxh3_64_digest(_encode([plain[index] for index in order]))
    constants = [pa.scalar(each, pa.large_binary()) for each in (ending, b"\0")]
    return pc.binary_join_element_wise(*fields, *constants, null_handling="replace")
