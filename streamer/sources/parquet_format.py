"""Parquet as records."""

from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.errors import InputError
from streamer.sources.cells import TEXT, as_text
from streamer.sources.records import Block, Records, find_columns, row_of

MAGIC = b"PAR1"
_BATCH_ROWS = 2**16


def parquet_blocks(file: IO[bytes], source: str) -> Iterator[Block]:
    """Rows are numbered from 1."""
    import pyarrow.parquet as pq  # Slow to import, and most inputs are text.

    try:
        # A buffer, or else a whole row group is read at once, however large it is.
        reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = reader.schema_arrow.names
        wanted = {name: names[index] for name, index in find_columns(names, source).items()}
        first_row = 1
        for batch in reader.iter_batches(
            _BATCH_ROWS, columns=list(wanted.values()), use_threads=False
        ):
            batch.validate()
            columns = {name: _checked(batch[spelled]) for name, spelled in wanted.items()}
            place = np.arange(first_row, first_row + len(batch))
            records = Records(f"{source} row", place, columns, partial(row_of, columns))
            yield Block(records, _content(columns), place)
            first_row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source}: this Parquet file is damaged or not yet complete ({error})"
        ) from None


def _checked(cells: pa.Array) -> pa.Array:
    """Text as bytes, for the rules to decode: Parquet's reader does not check that it is UTF-8."""
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    is_text = cells.type in (pa.string(), pa.string_view(), TEXT)
    return cells.cast(pa.large_binary()) if is_text else cells


def _content(columns: dict[str, pa.Array]) -> pa.Array:
    """Each row as bytes that stay the same when a writer picks other types or row groups."""
    fields = []
    for cells in columns.values():
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).view(pa.int64())
        if cells.type != pa.large_binary():
            cells = as_text(cells)[0].view(pa.large_binary())
        fields.append(cells)
    # The names end each row, so that the same values under other names are other content.
    ending, separator = f"{','.join(columns)}\n".encode(), b"\0"
    constants = [pa.scalar(each, pa.large_binary()) for each in (ending, separator)]
    return pc.binary_join_element_wise(*fields, *constants, null_handling="replace")
