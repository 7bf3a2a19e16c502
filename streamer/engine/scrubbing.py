"""Takes erased ids out of the kept rejects, whose text is raw, escaped or cut short."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from streamer.edge_rules import MAX_TEXT_BYTES
from streamer.events import Reject
from streamer.sources.showing import QUOTED_OR_BRACKETED, shown

ERASED = "(erased)"
# A shorter id counts only as a whole word, or erasing `4` would take nearly every reject.
LONG_ID = 12
# What a cut leaves of an id counts from this length.
SHORTEST_PIECE = 8
# As for JSON text within JSON, within a CSV field.
_MOST_ESCAPINGS = 3

_ESCAPE = re.compile(r"(?:\\x[0-9a-f]{2})+|(?:\\u[0-9a-fA-F]{4})+|\\U000[0-9a-f]{5}|\\[^uUx]")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_HALF_ESCAPE = re.compile(r"\\(?:[uUx][0-9a-fA-F]{0,7})?\Z")


def scrubbed(rejects: Sequence[Reject], ids: Collection[str]) -> list[Reject]:
    """A record that holds an id goes whole, as the rest of it tells of the same node.

    A reason's own words and numbers are no id, so a short id counts only in what it quotes.
    """
    # In raw text, only control characters were escaped, which no reading can undo for sure.
    ids = {*ids, *(shown(each, 4 * MAX_TEXT_BYTES) for each in ids)}
    long_ids = [each for each in ids if len(each) >= LONG_ID]
    quoted = [QUOTED_OR_BRACKETED.search(each.reason) for each in rejects]
    values = [match[0][1:-1] if match else "" for match in quoted]
    result = list(rejects)
    for row in _holding([each.record for each in rejects], ids) | _holding(values, ids):
        reason = QUOTED_OR_BRACKETED.sub(ERASED, rejects[row].reason)
        result[row] = Reject(rejects[row].place, reason, ERASED)
    for part in "place", "reason":  # A file may be named after a node.
        for row in _holding([getattr(each, part) for each in result], long_ids):
            result[row] = replace(result[row], **{part: ERASED, "record": ERASED})
    return result


def _holding(texts: Sequence[str], ids: Collection[str]) -> set[int]:
    """The indices of the texts that hold any of the ids, or a piece of one beside a cut."""
    index = _indexed(tuple(texts))
    return {row for each in ids for row in index.holding(each)}


class _Index:
    def __init__(self, texts: Sequence[str]) -> None:
        readings = [(row, each) for row, text in enumerate(texts) for each in _readings(text)]
        self._rows = [row for row, _ in readings]
        self._whole = "\0".join(text for _, text in readings)  # No id has that character.
        self._ends = list(accumulate(len(text) + 1 for _, text in readings))
        self._heads, self._tails = _Cuts(), _Cuts()
        for row, text in readings:
            for before, after in _sides_of_cuts(text):
                self._heads.add(row, before)
                self._tails.add(row, after[::-1])

    def holding(self, id: str) -> Iterator[int]:
        if id in self._whole:
            for match in re.finditer(_pattern(id), self._whole):
                yield self._rows[bisect_right(self._ends, match.start())]
        yield from self._heads.ending_in_start_of(id)
        yield from self._tails.ending_in_start_of(id[::-1])


# On a live topic each erasure comes alone, and the rejects have seldom changed since the last.
_indexed = lru_cache(maxsize=4)(_Index)


class _Cuts:
    """Texts by their last characters, so that an id costs the same however many there are."""

    def __init__(self) -> None:
        self._by_ending: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def add(self, row: int, text: str) -> None:
        self._by_ending[text[-SHORTEST_PIECE:]].append((row, text))

    def ending_in_start_of(self, id: str) -> Iterator[int]:
        for stop in range(SHORTEST_PIECE, len(id)):
            for row, text in self._by_ending.get(id[stop - SHORTEST_PIECE : stop], ()):
                if text.endswith(id[:stop]):
                    yield row


def _sides_of_cuts(text: str) -> Iterator[tuple[str, str]]:
    start = 0
    while (dots := text.find("...", start)) >= 0:
        yield _without_half_escape(text[:dots]), text[dots + 3 :]
        start = dots + 1
    yield _without_half_escape(text), ""


def _without_half_escape(text: str) -> str:
    return _HALF_ESCAPE.sub("", text) if "\\" in text else text


def _pattern(id: str) -> str:
    literal = re.escape(id)
    if len(id) >= LONG_ID:
        return literal
    if id.isdigit():  # Nor as a part of a date, a time or a fraction; but `4.0` is 4.
        return rf"(?<![^\W_])(?<!\d[-.:/]){literal}(?:\.0+)?(?![^\W_]|[-.:/]\d)"
    return rf"(?<![^\W_]){literal}(?![^\W_])"


@lru_cache(maxsize=4096)
def _readings(text: str) -> set[str]:
    """The text as it stands, and with each layer of escapes undone."""
    readings = {text}
    for _ in range(_MOST_ESCAPINGS if "\\" in text or '""' in text else 0):
        readings |= {each.replace('""', '"') for each in readings}
        readings |= {_ESCAPE.sub(_unescaped, each) for each in readings}
    return readings


def _unescaped(match: re.Match[str]) -> str:
    escape = match[0]
    if len(escape) == 2:
        return _LETTERS.get(escape[1], escape[1])
    data = bytes.fromhex(re.sub(r"\\.", "", escape))
    if escape[1] in "uU":
        return data.decode("utf-32-be" if len(escape) == 10 else "utf-16-be", "ignore")
    # Bytes that are no UTF-8 are a character cut short, or else Python's `\xa0` or Latin-1.
    is_cut = _without_half_escape(match.string[match.end() :].partition("...")[0]) == ""
    return data.decode(errors="ignore") or ("" if is_cut else data.decode("latin-1"))
