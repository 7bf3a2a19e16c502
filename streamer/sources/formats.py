"""Tells an input's format by its content, and decodes it."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from streamer.errors import InputError
from streamer.sources import parquet_format
from streamer.sources.csv_format import csv_blocks
from streamer.sources.json_format import json_blocks
from streamer.sources.lines import has_content, split_lines
from streamer.sources.records import Block
from streamer.sources.rulebook import Rulebook

PIECE_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"
# A brace alone is not enough: Windows writes GUIDs in braces.
_OPENS_OBJECT = re.compile(rb"""\{\s*(?:["'}]|\w+:|$)""")


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back. A read returns as soon as there is anything."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head, self._read = head, read

    def read(self, size: int = -1, /) -> bytes:
        head, self._head = self._head[:size], self._head[size:]
        return head or self._read(size)


def read_pieces(read: Callable[[int], bytes], source: str) -> Iterator[bytes]:
    """All that `read` gives, unpacked if it is gzip, each piece as soon as it arrives."""
    try:
        head = b""
        while len(head) < len(_GZIP_MAGIC) and (more := read(1)):
            head += more
        stream: Any = _Rewound(head, read)
        read = gzip.GzipFile(fileobj=stream).read1 if head == _GZIP_MAGIC else stream.read
        while piece := read(PIECE_BYTES):
            yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source}: the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


def decode(pieces: Iterator[bytes], source: str, book: Rulebook) -> Iterator[Block | None]:
    """At least one result per piece, also an empty one; None while the records cannot be told."""
    head = b""
    for piece in pieces:
        head += piece
        if len(head) >= len(parquet_format.MAGIC):
            break
        yield None
    pieces = chain([head], pieces)
    if not head.startswith(parquet_format.MAGIC):
        yield from _text_blocks(pieces, source, book)
        return
    # Parquet is read from its end, so it has to be kept until that arrives.
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(piece)
            yield None
        yield from parquet_format.parquet_blocks(file, source, book)


def _text_blocks(pieces: Iterator[bytes], source: str, book: Rulebook) -> Iterator[Block | None]:
    batches = split_lines(pieces)
    blank_lines = 0
    for lines, unterminated in batches:
        filled = lines.filter(has_content(lines))
        if len(filled):
            opening = [line.lstrip() for line in filled[:2].to_pylist()]
            blocks = json_blocks if _is_json(opening, source) else csv_blocks
            yield from blocks(
                chain(_blank(blank_lines), [(lines, unterminated)], batches), source, book
            )
            return
        blank_lines += len(lines)
        yield None


def _blank(count: int) -> Iterator[tuple[pa.Array, bool]]:
    sizes = (min(PIECE_BYTES, count - done) for done in range(0, count, PIECE_BYTES))
    return split_lines(b"\n" * size for size in sizes)


def _is_json(opening: list[bytes], source: str) -> bool:
    """Judges by the first two lines, since the first may be a broken record."""
    first = opening[0]
    if first.startswith(b"[") and first[1:].lstrip()[:1] in (b"", b"{"):
        raise InputError(
            f"{source}: this is one JSON array; write one object per line, as `jq -c '.[]'` does"
        )
    is_header = b"timestamp" in first.lower() and b'":' not in first
    if _OPENS_OBJECT.match(first) or (_OPENS_OBJECT.match(opening[-1]) and not is_header):
        return True
    if b"\0" in first or not (is_header or first.isascii() or _is_printable(first)):
        raise InputError(
            f"{source}: this is not UTF-8 CSV, JSON Lines or Parquet, plain or gzipped; "
            "unpack it, or save it as one of those"
        )
    return False


def _is_printable(line: bytes) -> bool:
    return "\N{REPLACEMENT CHARACTER}" not in line.decode(errors="replace")
