"""A seeded stream of a made-up shop, of any length, and writing events to a file.

The stream is a series of *visits*. In each, a user views an item, may put it in the cart and buy
it, and may come back to it later. Items go on sale one by one, each with an `in_category` event.
What is known of a user or an item follows from its number, so memory does not grow with either.
"""

import gzip
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streamer.errors import ExportError, SettingsError

SCHEMA = pa.schema(
    [("timestamp", pa.int64())]
    + [(name, pa.string()) for name in ("src_type", "src", "relation", "dst_type", "dst")]
)
# Who likes one category of a pair has some liking for the other.
CATEGORY_PAIRS = (
    ("garden", "tools"),
    ("books", "music"),
    ("kitchen", "grocery"),
    ("toys", "baby"),
    ("camping", "cycling"),
    ("phones", "laptops"),
    ("shoes", "clothing"),
    ("beauty", "jewellery"),
    ("furniture", "lighting"),
    ("games", "movies"),
    ("office", "crafts"),
    ("fitness", "running"),
)
CATEGORIES = tuple(itertools.chain(*CATEGORY_PAIRS))
RELATIONS = ("view", "cart", "buy", "in_category")
VIEW, CART, BUY, IN_CATEGORY = range(len(RELATIONS))

START_SECONDS = 1_704_067_200  # 2024-01-01
MAX_SPAN_SECONDS = 365 * 86_400
MAX_SECONDS_PER_VISIT = 60
VISITS_PER_BATCH = 32_768

EVENTS_PER_USER = 50
EVENTS_PER_ITEM = 100
MIN_EVENTS_PER_ITEM = 4
MIN_ITEMS_PER_CATEGORY = 5
PERSONAS = 65_521  # users whose numbers differ by this share their tastes

FAVOURITE_SHARE, PAIRED_SHARE = 0.75, 0.17  # of a user's visits; the rest go anywhere
CHANGING_SHARE = 0.4  # of users, whose favourite changes once
NOVELTY_SHARE = 0.4  # of visits, which favour new items over established ones
RETURN_CHANCE, CART_CHANCE, BUY_CHANCE = 0.35, 0.2, 0.4
EVENTS_PER_VISIT = (1 + CART_CHANCE * (1 + BUY_CHANCE)) / (1 - RETURN_CHANCE)
# Mean delays are counted in visits, so the events still to come are few at any scale.
CHECKOUT_DELAY, MAX_RETURN_DELAY = 3.0, 500.0

# `position` is the time, counted in visits.
ACTION = np.dtype([("position", "f8"), ("user", "i8"), ("item", "i8"), ("relation", "i1")])
Actions = NDArray[np.void]


def shop_events(
    count: int, seed: int = 0, users: int | None = None, items: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Exactly `count` events in order of time, in Unix seconds.

    `users` and `items` are upper bounds, and by default grow with `count`. Items take one event
    each to introduce, and never more than a quarter of the stream.
    """
    users = max(10, count // EVENTS_PER_USER) if users is None else users
    items = max(10, count // EVENTS_PER_ITEM) if items is None else items
    bounds = {"count": (count, 0), "seed": (seed, 0), "users": (users, 1), "items": (items, 1)}
    for name, (value, least) in bounds.items():
        if not least <= value < 2**63:
            raise SettingsError(f"{name} is {value}; choose a number from {least} to 2^63 - 1")
    return _Shop(count, seed, users, max(1, min(items, count // MIN_EVENTS_PER_ITEM))).batches()


class _Shop:
    """Item i is number i // categories of category i % categories, and the i-th to go on sale."""

    def __init__(self, count: int, seed: int, users: int, items: int) -> None:
        self.count, self.users, self.items = count, users, items
        self.random = np.random.default_rng(seed)
        self.categories = min(len(CATEGORIES), max(1, items // MIN_ITEMS_PER_CATEGORY))
        self.expected_visits = max(1.0, (count - items) / EVENTS_PER_VISIT)
        self.seconds_per_visit = min(MAX_SECONDS_PER_VISIT, MAX_SPAN_SECONDS / self.expected_visits)
        self.return_delay = min(MAX_RETURN_DELAY, self.expected_visits / 100)
        # Per persona: the favourite before and after its change, and the progress at that change.
        self.favourites = self.random.integers(self.categories, size=(PERSONAS, 2))
        self.change_at = self.random.random(PERSONAS) / CHANGING_SHARE

    def batches(self) -> Iterator[pa.RecordBatch]:
        step = min(VISITS_PER_BATCH, self.count)
        pending = np.empty(0, ACTION)
        first, remaining = 0, self.count
        while remaining:
            visits = np.arange(first, first + step)
            views = self._first_views(visits)
            # Launches come first, so the stable sort puts each before its item's first view.
            actions = np.concatenate([self._launches(visits), pending, *self._follow(views)])
            actions = actions[np.argsort(actions["position"], kind="stable")]
            first += step
            due = min(remaining, int(np.searchsorted(actions["position"], first)))
            yield self._as_events(actions[:due])
            pending, remaining = actions[due:], remaining - due

    def _progress(self, visits: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.minimum((visits + 1) / self.expected_visits, 1.0)

    def _on_sale(self, visits: NDArray[np.int64]) -> NDArray[np.int64]:
        """The number of items at each visit. The catalogue grows fast at first, then slowly."""
        share = 1 - (1 - self._progress(visits)) ** 2
        on_sale: NDArray[np.int64] = np.ceil(self.items * share).astype(np.int64)
        return np.where(visits < 0, 0, np.maximum(on_sale, 1))

    def _launches(self, visits: NDArray[np.int64]) -> Actions:
        before, after = self._on_sale(visits - 1), self._on_sale(visits)
        positions = np.repeat(visits, after - before)
        return _actions(positions, 0, np.arange(before[0], after[-1]), IN_CATEGORY)

    def _first_views(self, visits: NDArray[np.int64]) -> Actions:
        activity, taste, popularity, novelty = self.random.random((4, len(visits)))
        user = (self.users * activity**2).astype(np.int64)

        persona = user % PERSONAS
        has_changed = self._progress(visits) > self.change_at[persona]
        favourite = self.favourites[persona, has_changed.astype(np.int64)]
        category = np.select(
            [taste < FAVOURITE_SHARE, taste < FAVOURITE_SHARE + PAIRED_SHARE],
            [favourite, favourite ^ 1],
            self.random.integers(self.categories, size=len(visits)),
        )
        on_sale = self._on_sale(visits)
        category %= np.minimum(self.categories, on_sale)  # the first visits find some empty

        in_category = (on_sale - category - 1) // self.categories + 1
        rank = (in_category * popularity**3).astype(np.int64)
        number = np.where(novelty < NOVELTY_SHARE, in_category - 1 - rank, rank)
        return _actions(visits, user, number * self.categories + category, VIEW)

    def _follow(self, views: Actions) -> Iterator[Actions]:
        """These views and all that they lead to."""
        while len(views):
            carts = self._later(views, CART, CART_CHANCE, CHECKOUT_DELAY)
            yield from (views, carts, self._later(carts, BUY, BUY_CHANCE, CHECKOUT_DELAY))
            views = self._later(views, VIEW, RETURN_CHANCE, self.return_delay)

    def _later(self, causes: Actions, relation: int, chance: float, delay: float) -> Actions:
        effects = causes[self.random.random(len(causes)) < chance]
        effects["position"] += self.random.exponential(delay, len(effects))
        effects["relation"] = relation
        return effects

    def _as_events(self, actions: Actions) -> pa.RecordBatch:
        number, category_index = np.divmod(actions["item"], self.categories)
        category = pa.array(CATEGORIES).take(category_index)
        item = _label(category, number, digits=4)
        is_launch = pa.array(actions["relation"] == IN_CATEGORY)
        columns = [
            START_SECONDS + (actions["position"] * self.seconds_per_visit).astype(np.int64),
            pc.if_else(is_launch, "item", "user"),
            pc.if_else(is_launch, item, _label("user", actions["user"], digits=5)),
            pa.array(RELATIONS).take(actions["relation"]),
            pc.if_else(is_launch, "category", "item"),
            pc.if_else(is_launch, category, item),
        ]
        return pa.record_batch(columns, schema=SCHEMA)


def _actions(position: NDArray[np.int64], user: Any, item: Any, relation: int) -> Actions:
    actions = np.empty(len(position), ACTION)
    actions["position"], actions["relation"] = position, relation
    actions["user"], actions["item"] = user, item
    return actions


def _label(prefix: str | pa.Array, numbers: NDArray[np.int64], digits: int) -> pa.Array:
    padded = pc.ascii_lpad(pa.array(np.ascontiguousarray(numbers)).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(prefix, padded, "-")


class _JsonLinesWriter:
    def __init__(self, file: Any, _schema: pa.Schema) -> None:
        self._file = file

    def write_batch(self, batch: pa.RecordBatch) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))

    def close(self) -> None:
        self._file.flush()


WRITERS: dict[str, Callable[[Any, pa.Schema], Any]] = {
    ".csv": pyarrow.csv.CSVWriter,
    ".jsonl": _JsonLinesWriter,
    ".ndjson": _JsonLinesWriter,
    ".parquet": pq.ParquetWriter,
}


def write_events(batches: Iterable[pa.RecordBatch], out: Path | None) -> None:
    """Write batches of SCHEMA in the format that the name of `out` gives, or as CSV to stdout."""
    if out is None:
        _write(batches, sys.stdout.buffer, ".csv")
        sys.stdout.buffer.flush()
        return
    name = out.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in WRITERS:
        raise SettingsError(
            f"{out}: the name gives no format; end it in one of {', '.join(WRITERS)}, "
            "with .gz after that to compress it"
        )
    try:
        with ExitStack() as files:
            file: Any = files.enter_context(out.open("wb"))
            if name.endswith(".gz"):
                # With no name or time in the header, one seed always gives the same bytes.
                file = files.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0))
            _write(batches, file, suffix)
    except OSError as error:
        raise ExportError(
            f"{out}: cannot write the events: {error.strerror or error}; "
            "name a file in an existing, writable folder with free space"
        ) from error


def _write(batches: Iterable[pa.RecordBatch], file: Any, suffix: str) -> None:
    with closing(WRITERS[suffix](file, SCHEMA)) as writer:
        for batch in batches:
            writer.write_batch(batch)
