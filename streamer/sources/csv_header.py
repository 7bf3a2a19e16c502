"""Finds where a CSV file's records start, what separates their fields, and what those are."""

import csv
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.errors import InputError
from streamer.sources.columns import (
    ColumnsError,
    find_columns,
    holds_only_nodes,
    match_columns,
    missing_columns,
    node_columns,
)
from streamer.sources.rulebook import Rulebook
from streamer.sources.showing import shown
from streamer.sources.stamps import DATE, NUMBER, read_stamps

# A space stands for any run of spaces and tabs.
SEPARATORS = ",;\t| "
MAX_TITLE_LINES = 100
_NAMED_SEPARATORS = {"auto": SEPARATORS, "tab": "\t", "space": " "}
_COMMENT_SIGNS = ("#", "%")
_EDGE_LIST = ("src", "dst", "timestamp")
_SPACE_AFTER = '^ (?:"([^"]*)"$)?'  # under `a, b, c`
_SPACES_AROUND = "(?s)^ *(.*?) *$"  # under `a | b | c`, as psql aligns its columns
# A title can look like a record, so a file has no header only if none of these first lines is one.
_DOUBTFUL_LINES = 5
# The years 1979 to 2096 in seconds, milliseconds, microseconds and nanoseconds, as pairs of bounds.
_UNIX_TIMES = [bound * 1000**unit for unit in range(4) for bound in (3 * 10**8, 4 * 10**9)]


class Header(NamedTuple):
    separator: str
    width: int
    columns: dict[str, int]
    # A pattern for the spaces that are no part of a field, around its text as the first group.
    padding: str
    lines: int  # how many of the lines given are not records
    has_comments: bool  # whether they may stand among the records too
    may_hold_nodes: bool


def find_header(lines: Sequence[bytes], at_end: bool, book: Rulebook, source: str) -> Header | None:
    """From the first lines that are not blank; None if only later lines can tell."""
    separators = _NAMED_SEPARATORS.get(book.input.separator, book.input.separator)
    texts = [line.decode(errors="replace").rstrip("\n") for line in lines[:MAX_TITLE_LINES]]
    is_all = at_end or len(texts) == MAX_TITLE_LINES
    plain = [index for index, text in enumerate(texts) if not text.startswith(_COMMENT_SIGNS)]
    if any("\r" in text for text in texts[:1]):
        raise InputError(
            f"{source}: the first line is not a CSV header; end each line with LF or CRLF"
        )
    declared = book.input.columns or _named_in(texts[: plain[0]] if plain else [], book)
    may_be_bare = plain and not book.is_for_nodes
    bare = _bare(texts[plain[0]], separators, declared, book) if may_be_bare else None
    searched = texts[: plain[0] + _DOUBTFUL_LINES] if bare else texts
    best: tuple[tuple[int, int], list[str]] = (-1, 0), []
    doubted = None
    for index, text in enumerate(searched):
        for separator in separators:
            names = _split(text.removeprefix("# "), separator)
            if _is_header(names, book):
                # Prose can hold the words "from", "to" and "date", so the records must agree.
                below = [texts[each] for each in plain if each > index][:_DOUBTFUL_LINES]
                is_sure = separator != " " and index in plain
                header = partial(_header, text, separator, names, index + 1, index not in plain)
                if is_sure or any(len(_split(each, separator)) == len(names) for each in below):
                    return header(book, source)
                doubted = header
                if not is_all and len(below) < _DOUBTFUL_LINES:
                    return None
            if separator != " " or len(separators) == 1:
                best = max(best, (_likeness(names, book), names), key=lambda each: each[0])
    if bare and (is_all or len(texts) >= plain[0] + _DOUBTFUL_LINES):
        separator, columns = bare
        if not declared:
            _require_time_last([_split(text, separator) for text in searched[plain[0] :]], source)
        return _header(texts[plain[0]], separator, columns, plain[0], True, book, source)
    if is_all and doubted:
        return doubted(book, source)
    if is_all and texts:
        try:
            find_columns(best[1], book, source)
        except InputError as error:
            if book.is_for_nodes:
                raise
            raise InputError(f"{error}. If there is no header, set input.columns") from None
    return None


def _split(text: str, separator: str) -> list[str]:
    text = " ".join(text.split()) if separator == " " else text
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _is_header(names: list[str], book: Rulebook) -> bool:
    if holds_only_nodes(names, book):
        return True
    try:
        return not missing_columns(match_columns(names, book), book)
    except ColumnsError:
        return True  # An ambiguous one, which is refused as that.


def _likeness(names: list[str], book: Rulebook) -> tuple[int, int]:
    try:
        return len(match_columns(names, book)), len(names)
    except ColumnsError:
        return 0, 0


def _named_in(comments: list[str], book: Rulebook) -> list[str]:
    """An edge list's columns, from a comment such as `#time src dst` or `% Format: t, from, to`."""
    for comment in reversed(comments):
        names = re.findall(r"\w+", comment.rpartition(":")[2])
        if _likeness(names, book) == (len(_EDGE_LIST), len(_EDGE_LIST)):
            return names
    return []


def _header(
    text: str,
    separator: str,
    names: Sequence[str],
    lines: int,
    has_comments: bool,
    book: Rulebook,
    source: str,
) -> Header:
    gaps, padding = len(names) - 1, ""
    if separator != " " and text.count(separator + " ") == gaps:
        padding = _SPACES_AROUND if text.count(" " + separator) == gaps else _SPACE_AFTER
    columns = find_columns(names, book, source)
    may_hold_nodes = bool(node_columns(names, book))
    return Header(separator, len(names), columns, padding, lines, has_comments, may_hold_nodes)


def _bare(
    text: str, separators: str, declared: Sequence[str], book: Rulebook
) -> tuple[str, Sequence[str]] | None:
    """The separator and columns, if this line could be a record that no header precedes."""
    for separator in separators:
        fields = _split(text, separator)
        if declared:
            if len(fields) == len(declared):
                return separator, declared
        elif len(fields) == len(_EDGE_LIST) and not book.is_mapped:
            form = read_stamps(fields[-1:], book.time_format)[0].form[0]
            return (separator, _EDGE_LIST) if form in (NUMBER, DATE) else None
    return None


def _require_time_last(rows: list[list[str]], source: str) -> None:
    def holds_times(column: int) -> bool:
        stamps, _ = read_stamps([row[column] for row in rows if len(row) == len(_EDGE_LIST)])
        is_unix = np.searchsorted(_UNIX_TIMES, stamps.whole, side="right") % 2 == 1
        return bool(2 * np.count_nonzero((stamps.form == DATE) | is_unix) > len(is_unix))

    if (holds_times(0) or holds_times(1)) and not holds_times(2):
        raise InputError(
            f"{source}: there is no header, and in {shown(rows[0], 200)} the time may not be last; "
            'name the columns, as in input.columns = ["timestamp", "src", "dst"]'
        )
