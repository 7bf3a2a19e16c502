"""CSV as records.

Arrow parses the fields, but would read on from a stray quote through the lines after it. So it
gets only the records that match the grammar, and every other line is a reject of its own.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from streamer.sources.cells import mask, offsets_and_bytes
from streamer.sources.csv_header import MAX_TITLE_LINES, SEPARATORS, Header, find_header
from streamer.sources.lines import MAX_RECORD_BYTES, TOO_LONG, has_content, too_long
from streamer.sources.records import Block, Records, node_cells_in
from streamer.sources.rulebook import Rulebook, columns_of

MAX_LINES_PER_RECORD = 1000
_QUOTED_TEXT = r'[^"]*(?:""[^"]*)*'
# With a space, since `#python` may well be an id.
_COMMENT = r"^[#%]+[ \n]"
_STARTS_LIKE_A_TIME = re.compile(rb'[ "]*[+-]?\d')


class Dialect:
    """The grammar of the records under a header."""

    def __init__(self, header: Header, book: Rulebook) -> None:
        self.separator, self._width, self._columns, self._padding, *_ = header
        self._has_comments, self.may_hold_nodes = header.has_comments, header.may_hold_nodes
        spellings = (name for path in book.timestamp for name in columns_of(path))
        places = (self._columns[name] for name in spellings if name in self._columns)
        self._time_column = next(places, None)  # A file of node records needs none.
        separator = f"[{self.separator}]"
        field = rf'(?:"{_QUOTED_TEXT}"|[^"{self.separator}\r\n][^{self.separator}\r\n]*|)'
        self._pattern = f"^{separator.join([field] * self._width)}\n$"
        self._field = re.compile(f"({field})(?:{separator}|\n\\Z)".encode())
        self._opens_quotes = re.compile(f'(?:{field}{separator})*"{_QUOTED_TEXT}'.encode())

    def may_start_records(self, lines: pa.Array) -> NDArray[np.bool_]:
        filled = has_content(lines, self.separator)
        if not self._has_comments:
            return filled
        return filled & ~mask(pc.match_substring_regex(lines, _COMMENT))

    def tidied(self, lines: pa.Array) -> pa.Array:
        """Where spaces separate, any run of them does, unless quotes might hold it."""
        if self.separator != " ":
            return lines
        single = pc.replace_substring_regex(lines, "[ \t]+", " ")
        trimmed = pc.replace_substring_regex(single, "(?s)^ ?(.*?) ?\n$", "\\1\n")
        return pc.if_else(pc.or_(pc.match_substring(lines, '"'), too_long(lines)), lines, trimmed)

    def well_formed(self, lines: pa.Array) -> NDArray[np.bool_]:
        return mask(pc.match_substring_regex(lines, self._pattern)) & ~too_long(lines)

    def span(self, lines: pa.Array, start: int) -> int | None:
        """The lines that the record at `start` takes; None if only later lines can tell.

        A quoted field may hold line breaks, but never a line that reads as an event itself.
        """
        record = lines[start].as_py()
        if not self._opens_quotes.fullmatch(record):
            return 1
        for count in range(2, MAX_LINES_PER_RECORD + 1):
            if start + count > len(lines):
                return None
            line = lines[start + count - 1].as_py()
            record += line
            if len(record) > MAX_RECORD_BYTES or self._reads_as_event(line):
                break
            # The opening quote is put back, as this line starts inside a field.
            if not self._opens_quotes.fullmatch(b'"' + line):
                return count if len(self._fields(record)) == self._width else 1
        return 1

    def fault(self, line: bytes) -> str:
        if len(line) > MAX_RECORD_BYTES + 1:
            return TOO_LONG
        if fields := self._fields(line):
            return f"the record has {len(fields)} fields, where the header has {self._width}"
        if b'"' in line:
            return "a quote is stray or never closed; quote the whole field and double its quotes"
        return "a carriage return stands inside a field that is not quoted"

    def parse(self, records: pa.Array) -> dict[str, pa.Array]:
        """The columns that the rules name, as bytes, from records that are well formed."""
        if len(records) == 0:
            return dict.fromkeys(self._columns, pa.nulls(0, pa.large_binary()))
        offsets, data = offsets_and_bytes(records)
        body = pa.py_buffer(data[offsets[0] : offsets[-1]])
        wanted = [str(index) for index in set(self._columns.values())]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self._width))),
                block_size=len(body) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.large_binary()),
            ),
        )
        columns = {name: table[str(at)].combine_chunks() for name, at in self._columns.items()}
        if self._padding:
            for name, cells in columns.items():
                columns[name] = pc.replace_substring_regex(cells, self._padding, r"\1")
        return columns

    def _fields(self, record: bytes) -> list[bytes]:
        """Nothing if the quoting is broken."""
        fields, position = [], 0
        while position < len(record):
            if not (match := self._field.match(record, position)):
                return []
            fields.append(match[1])
            position = match.end()
        return fields

    def _reads_as_event(self, line: bytes) -> bool:
        # A plain split as well, for a line that is an event but for a stray quote of its own.
        time = self._time_column
        return any(
            len(fields) == self._width and (time is None or _STARTS_LIKE_A_TIME.match(fields[time]))
            for fields in (self._fields(line), line.split(self.separator.encode()))
        )


def csv_blocks(
    batches: Iterable[tuple[pa.Array, bool]], source: str, book: Rulebook
) -> Iterator[Block]:
    dialect: Dialect | None = None
    # The lines that a header may yet be found under, or a record whose quotes are still open.
    held = pa.nulls(0, pa.large_binary())
    first_line = 1
    for batch in chain(batches, [None]):
        new_lines, unterminated = batch or (held[:0], False)
        at_end = unterminated or batch is None
        lines = pa.concat_arrays([held, new_lines]) if len(held) else new_lines
        first_record = 0
        if dialect is None:
            filled = has_content(lines, SEPARATORS).nonzero()[0][:MAX_TITLE_LINES]
            if header := find_header(lines.take(filled).to_pylist(), at_end, book, source):
                dialect = Dialect(header, book)
                first_record = filled[header.lines - 1] + 1 if header.lines else filled[0]
        if dialect is None:
            place, blank = np.empty(0, np.int64), filled[0] if len(filled) else len(lines)
            block = Block(Records(f"{source} line", place, {}, str), lines[:blank], place)
        else:
            starts = dialect.may_start_records(lines)
            starts[:first_record] = False
            block = _block(dialect, source, lines, starts, first_line, at_end, unterminated)
        yield block
        held = lines[len(block.content) :]
        first_line += len(block.content)


def _block(
    dialect: Dialect,
    source: str,
    lines: pa.Array,
    starts: NDArray[np.bool_],
    first_line: int,
    at_end: bool,
    unterminated: bool,
) -> Block:
    """The records that begin at `starts`, up to the first that more lines might complete."""
    unterminated = unterminated and bool(starts[-1])
    content, lines = lines, dialect.tidied(lines)
    good = dialect.well_formed(lines)
    spans = np.ones(len(lines), np.int64)
    for start in (starts & ~good).nonzero()[0].tolist():
        if not starts[start]:
            continue
        span = dialect.span(lines, start)
        if span is None and not at_end:
            lines, starts = lines[:start], starts[:start]
            break
        if span is not None and span > 1:
            spans[start], good[start] = span, True
            starts[start + 1 : start + span] = False
    first = starts.nonzero()[0]
    last, good = first + spans[first] - 1, good[first]
    texts = _joined(lines, first, last)
    if good.all():
        columns = dialect.parse(texts)
    else:
        spread = pa.array(good.cumsum() - 1, mask=~good)
        parsed = dialect.parse(texts.filter(good))
        columns = {name: cells.take(spread) for name, cells in parsed.items()}
    undecoded = {row: dialect.fault(texts[row].as_py()) for row in (~good).nonzero()[0].tolist()}
    records = Records(
        f"{source} line",
        first + first_line,
        columns,
        lambda row: texts[row].as_py(),
        undecoded,
        dialect.separator,
        node_cells=partial(node_cells_in, columns) if dialect.may_hold_nodes else None,
    )
    return Block(records, content[: len(lines)], last + first_line, unterminated)


def _joined(lines: pa.Array, first: NDArray[np.int64], last: NDArray[np.int64]) -> pa.Array:
    """For each record, its lines from `first` to `last` as one value."""
    if len(first) == len(lines):
        return lines
    offsets, data = offsets_and_bytes(lines)
    # Records alternate with what lies between them, which is left out.
    bounds = np.append(np.column_stack([offsets[first], offsets[last + 1]]), offsets[-1])
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.large_binary(), 2 * len(first), buffers)
    return pieces.take(np.arange(0, len(pieces), 2))
