"""The state as a query sees it: names to slots, and slots back to names."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamer.edge_rules import DEFAULT_RELATION, DEFAULT_TYPE
from streamer.errors import InputError
from streamer.events import EventBatch
from streamer.examples import BLANK
from streamer.graph.graph import Graph
from streamer.graph.layout import Events
from streamer.graph.schema import Relation, relations_in
from streamer.graph.watermark import LONG_LEAP_SECONDS
from streamer.models.model import Model
from streamer.queries.answers import Node
from streamer.queries.arrays import NODES_PER_PART, Array
from streamer.queries.requests import SourceRequest
from streamer.sources.tables import candidate_rules, read_candidates
from streamer.sources.times import TimeBase

CHOICES_SHOWN = 12
# A list of members is made anew once this share of it may have been forgotten.
MOST_FORGOTTEN = 1 / 8
# A query may lie this far before the watermark, so that its caller need not race the stream.
MAX_QUERY_AGE_SECONDS = 3600
_LEFT_OUT = "\x1aleft out"
_DEFAULT = Relation(DEFAULT_TYPE, DEFAULT_RELATION, DEFAULT_TYPE)


class Read(Protocol):
    """Runs `look` while nothing changes the state."""

    def __call__[Result](self, look: "Callable[[View], Result]", /) -> Result: ...


class Beyond(Protocol):
    """What a query needs to know of the nodes that are not in memory."""

    forgotten: int

    def hosting(self) -> AbstractContextManager[None]:
        """The spilled nodes that are found within this block leave at its end."""

    def spilled(self, node_type: int) -> int: ...

    def spilled_members(self, node_type: int) -> Iterable[Array]: ...


class _Members(NamedTuple):
    numbers: Array
    last_number: int  # of any type, at that time
    forgotten: int


def _choices(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    shown = ", ".join(quoted[:CHOICES_SHOWN]) + (", ..." if len(quoted) > CHOICES_SHOWN else "")
    return f"choose from {shown}" if quoted else "the state has learned nothing yet"


class View:
    """Only for use within a `Read`."""

    def __init__(
        self, graph: Graph, model: Model, times: TimeBase, walks: Callable[[], int], beyond: Beyond
    ) -> None:
        self.graph, self.model, self.times, self._walks = graph, model, times, walks
        self._rules = candidate_rules(model.settings)
        self._rules.defaults = dict.fromkeys(self._rules.defaults, _LEFT_OUT)
        self.beyond = beyond
        self._members: dict[int, _Members] = {}

    @property
    def progress(self) -> int:
        """How much has been learned: events, and walks of rehearsal."""
        return int(self.graph.stream["events"]) + self._walks()

    def node_type(self, name: str | None) -> int:
        types = self.graph.schema.types
        if name is None and len(types) != 1:
            raise InputError(f"the node's type is needed; {_choices(types)}")
        if name is not None and name not in types:
            raise InputError(f"there is no type {name!r}; {_choices(types)}")
        return 0 if name is None else types[name]

    def relation(self, request: SourceRequest) -> Relation:
        return self._fitting((request.src_type, request.relation, request.dst_type))

    def _fitting(self, given: Sequence[str | None]) -> Relation:
        """The one relation that fits the names given."""
        known = self.graph.schema.relations
        fitting = [
            each
            for each in known
            if all(name in (None, own) for name, own in zip(given, each, strict=True))
        ]
        if len(fitting) != 1:
            fault = "several relations fit" if fitting else "no relation fits"
            choices = _choices(" ".join(each) for each in fitting or known)
            raise InputError(f"{fault} the src_type, relation and dst_type given; {choices}")
        return fitting[0]

    def row(self, request: SourceRequest, dst: str) -> dict[str, Any]:
        """An event's columns, with the names that the request leaves out filled in."""
        names = dict(zip(("src_type", "relation", "dst_type"), self.relation(request), strict=True))
        return names | {"src": request.src, "dst": dst, "timestamp": request.timestamp}

    def event(self, request: SourceRequest, dst: str) -> Events:
        """By slot. Reading a table is slow for one row, so that is left to those with a time."""
        if request.timestamp is not None:
            return self.look_up(self.events([self.row(request, dst)]))
        relation, schema = self.relation(request), self.graph.schema
        event = Events(
            time=np.array([self.graph.watermark.next_time()], np.int64),
            source=self.slots(schema.types[relation.src_type], [request.src]),
            relation=np.array([schema.relations[relation]], np.int32),
            target=self.slots(schema.types[relation.dst_type], [dst]),
            weight=np.ones(1, np.float32),
        )
        return self._after_own_events(event)

    def look_up(self, events: EventBatch) -> Events:
        return self._after_own_events(self.graph.look_up(events))

    def _after_own_events(self, events: Events) -> Events:
        """The first source to act after a pause is ahead of the clock, until others confirm it."""
        watermark = self.graph.watermark
        if not watermark.ahead_events or (clock := watermark.clock()) is None:
            return events
        nodes = self.graph.arrays.nodes
        lead = np.where(
            nodes["events"][events.source], nodes["last_seen"][events.source] - clock, 0
        )
        is_moved = (lead > 0) & (lead <= LONG_LEAP_SECONDS * watermark.ticks_per_second)
        is_moved &= events.time == watermark.next_time()
        return events._replace(time=events.time + lead * is_moved)

    def events(self, candidates: Any) -> EventBatch:
        """The rows of a table as events that have yet to happen."""
        next_time = self.graph.watermark.next_time()
        events = read_candidates(candidates, self.times, next_time, self._rules)
        if np.count_nonzero(events.time < next_time) and (reading := self.graph.watermark.read()):
            earliest = int(events.time.min())
            if (
                reading.trusted_mark - earliest
                > MAX_QUERY_AGE_SECONDS * self.times.ticks_per_second
            ):
                raise InputError(
                    f"cannot score at {self.times.show(earliest)}, more than an hour before the "
                    f"stream's clock ({self.times.show(reading.clock)}): histories keep only the "
                    "recent past. To score past events in order, use `streamer evaluate`"
                )
        return self._with_names(events)

    def _with_names(self, events: EventBatch) -> EventBatch:
        distinct, places = relations_in(events)
        if not any(_LEFT_OUT in each for each in distinct):
            return events
        completed = (self._completed(each, events, places == n) for n, each in enumerate(distinct))
        columns = zip(*completed, strict=True)
        src_type, name, dst_type = (
            pa.array(each, pa.large_string()).take(places) for each in columns
        )
        return events.replaced(src_type=src_type, relation=name, dst_type=dst_type)

    def _completed(self, names: Relation, events: EventBatch, is_own: Array) -> Relation:
        """With an event's defaults if the state has those, or as the one relation that fits."""
        known, given = self.graph.schema.relations, [None if n == _LEFT_OUT else n for n in names]
        plain = Relation(*(name or default for name, default in zip(given, _DEFAULT, strict=True)))
        left_out = [part for part, name in enumerate(given) if name is None]
        has_defaults = any(all(each[part] == _DEFAULT[part] for part in left_out) for each in known)
        try:
            return plain if plain in known or not left_out else self._fitting(given)
        except InputError:
            # Ids never seen have a score whatever their type is.
            ids = {*events.src.filter(is_own).to_pylist(), *events.dst.filter(is_own).to_pylist()}
            types = self.graph.schema.types.values()
            if not has_defaults and any(self.slots(each, list(ids)).any() for each in types):
                raise
            return plain

    def slots(self, node_type: int, ids: Sequence[str]) -> Array:
        """BLANK for an id never seen."""
        types = np.full(len(ids), node_type, np.int32)
        return self.graph.find(types, pa.array(ids, pa.large_string()))

    def nodes(self, slots: Array) -> list[Node]:
        names, ids = list(self.graph.schema.types), self.graph.ids
        pairs = zip(ids.types[slots].tolist(), ids.text(slots).to_pylist(), strict=True)
        return [{"type": names[node_type], "id": text} for node_type, text in pairs]

    def members(self, node_type: int) -> Array:
        """The numbers of a type's nodes, ascending, perhaps with a few that have been forgotten.

        The array never changes afterwards.
        """
        graph, last = self.graph, int(self.graph.stream["nodes"])
        kept, forgotten = self._members.get(node_type), self.beyond.forgotten
        is_usable = kept and last - kept.last_number <= NODES_PER_PART
        if kept and is_usable and forgotten - kept.forgotten <= len(kept.numbers) * MOST_FORGOTTEN:
            with self.beyond.hosting():
                slots = graph.find_numbers(np.arange(kept.last_number, last) + 1)
                new = graph.numbers[slots[(graph.ids.types[slots] == node_type) & (slots != BLANK)]]
            numbers = np.concatenate([kept.numbers, new]) if len(new) else kept.numbers
            kept = _Members(numbers, last, kept.forgotten)
        else:
            parts = [self.residents(node_type), *self.beyond.spilled_members(node_type)]
            kept = _Members(np.sort(np.concatenate(parts), kind="stable"), last, forgotten)
        self._members[node_type] = kept
        return kept.numbers

    def residents(self, node_type: int) -> Array:
        """The numbers of a type's nodes that are in memory, in no order."""
        is_member = self.graph.ids.types == node_type
        is_member[BLANK] = is_member[self.graph.guests] = False
        numbers: Array = self.graph.numbers[is_member]
        return numbers

    def read_nodes(self, numbers: Array, read: Callable[[Array], Array]) -> tuple[Array, Array]:
        """What `read` gives for the slots of these nodes, and which of them still exist."""
        with self.beyond.hosting():
            slots = self.graph.find_numbers(numbers)
            return read(slots), slots != BLANK
