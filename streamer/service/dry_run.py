"""What a run would make of a source, found without an engine or a state."""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamer.config import Settings
from streamer.engine.limits import Limits
from streamer.engine.repeats import Repeats
from streamer.events import EventBatch, place_name
from streamer.graph.schema import UNKNOWN, Relation, Schema, relations_in
from streamer.service.node_census import NodeCensus, described
from streamer.sources.files import blocks_of, opened
from streamer.sources.kafka.address import is_kafka, parse_topics
from streamer.sources.mapping import NAMES
from streamer.sources.rulebook import Rulebook
from streamer.sources.rules import NO_TIME, Outcome, no_events, to_events
from streamer.sources.showing import shown
from streamer.sources.stdin import NAME, StreamSource
from streamer.sources.tally import Tally
from streamer.sources.times import UNIT_NAMES, TimeBase

_EDGES_SHOWN = 20
# Smaller numbers of seconds lie before 1973, and so are hardly Unix times.
_LEAST_UNIX_SECONDS = 10**8


class Findings:
    def __init__(self, source: str, settings: Settings, times: TimeBase, samples: int) -> None:
        self.tally = Tally(source)
        self._settings, self._times, self._samples_wanted = settings, times, samples
        self._repeats = Repeats(settings.repeats.window)
        self._counts: Counter[str] = Counter()
        self._by_rule = np.zeros(len(settings.mapping.edges) or 1, np.int64)
        self._by_relation: Counter[Relation] = Counter()
        self._earliest = no_events()  # the first event of each relation, in order of time
        self._last = -NO_TIME
        self._nodes = NodeCensus()
        self._limits = Limits(Rulebook(settings), (), {})
        self.limit_fault: str | None = None
        self._samples: list[tuple[dict[str, Any], EventBatch]] = []

    def add(self, outcome: Outcome, empty_messages: int = 0) -> None:
        self.tally.add(outcome)
        self.limit_fault = self.limit_fault or self._limits.fault_in(outcome.delivery())
        rows = self._repeats.admit(outcome.events)
        kept = np.arange(len(outcome.events)) if rows is None else rows
        events = outcome.events[kept]
        learned = events.records + len(outcome.nodes.rows)
        self._counts.update(
            records=len(outcome.records) + empty_messages,
            learned=learned,
            filtered=outcome.filtered + empty_messages,
            duplicates=outcome.learned - learned,
            rejected=len(outcome.rejects),
            events=int((~events.is_removal).sum()),
            removals=int((events.is_removal & ~events.is_erasure).sum()),
            erasures=int(events.is_erasure.sum()),
            skipped_edges=int(outcome.skipped.sum()),
            node_records=len(outcome.nodes.rows),
        )
        self._nodes.add(outcome.nodes.batch)
        self._by_rule += outcome.edges_by_rule
        for row in range(min(len(outcome.records), self._samples_wanted - len(self._samples))):
            self._sample(outcome, row, kept)
        if len(edges := np.flatnonzero(~events.is_erasure)):
            self._note_relations(events if len(edges) == len(events) else events[edges])

    def report(self) -> dict[str, Any]:
        """As JSON values."""
        schema = Schema(self._settings.graph.metapaths, None)
        ids, relations = schema.plan(self._earliest)
        for relation in relations:
            schema.add(relation)
        facts, is_mapped = self._settings.facts, bool(self._settings.mapping.edges)
        return {
            "first_records": [
                sample | {"edges": self._edges(edges)} for sample, edges in self._samples
            ],
            **self._counts,
            "rejects": [{"count": count, **vars(reject)} for count, reject in self.tally.causes()],
            "time": self._time_span(),
            "edges_by_rule": self._by_rule.tolist() if is_mapped else [],
            "relations": [
                each._asdict() | {"edges": self._by_relation[each], "fact": each.name in facts}
                for each in relations
            ],
            "node_types": self._nodes.report(),
            "relations_past_the_limit": int((ids == UNKNOWN).sum()),
            "unseen_relations": sorted(
                self._settings.relations.keys() - {r.name for r in relations}
            ),
            "metapaths": [list(names) for names in schema.path_names()],
        }

    def _sample(self, outcome: Outcome, row: int, kept: np.ndarray) -> None:
        records, edges = outcome.records, outcome.events[kept[outcome.rows[kept] == row]]
        nodes = described(outcome.nodes.batch[np.flatnonzero(outcome.nodes.rows == row)])
        if row in outcome.rejects:
            fate = f"rejected: {outcome.rejects[row].reason}"
        elif nodes:
            fate = "learned"
        else:
            fate = "learned" if len(edges) else "duplicate" if row in outcome.rows else "filtered"
        place = place_name(records.origin, records.place, row)
        sample = {"place": place, "record": shown(records.original(row)), "outcome": fate}
        sample_counts = {"edge_count": len(edges), "skipped_edges": int(outcome.skipped[row])}
        node = {"node": nodes[0] if nodes else None}
        self._samples.append((sample | sample_counts | node, edges[:_EDGES_SHOWN]))

    def _edges(self, events: EventBatch) -> list[dict[str, Any]]:
        return [self._edge(events, row) for row in range(len(events))]

    def _edge(self, events: EventBatch, row: int) -> dict[str, Any]:
        names = ("src_type", "src") if events.is_erasure[row] else NAMES
        edge = {"timestamp": self._times.show(events.time[row])}
        edge |= {name: vars(events)[name][row].as_py() for name in names}
        if events.is_erasure[row]:
            return edge | {"op": "erase"}
        weight = float(str(events.weight[row]))  # with float32's digits, and no more
        return edge | {"weight": weight, "op": "remove" if events.is_removal[row] else "add"}

    def _note_relations(self, events: EventBatch) -> None:
        relations, index = relations_in(events)
        self._by_relation.update(dict(zip(relations, np.bincount(index).tolist(), strict=True)))
        self._last = max(self._last, int(events.time.max()))
        events = EventBatch.joined([self._earliest, events])
        events = events[np.argsort(events.time, kind="stable")]
        self._earliest = events[np.unique(relations_in(events)[1], return_index=True)[1]]

    def _time_span(self) -> dict[str, Any] | None:
        if not len(self._earliest):
            return None
        times, ends = self._times, (int(self._earliest.time[0]), self._last)
        is_unix = max(abs(times.unix_seconds(end)) for end in ends) >= _LEAST_UNIX_SECONDS
        first, last = map(times.date if times.has_dates or is_unix else times.show, ends)
        numbers = f"Unix {UNIT_NAMES[times.unit]}" if is_unix else "plain numbers, such as years"
        return {"first": first, "last": last, "read_as": "dates" if times.has_dates else numbers}


def dry_run(
    source: str, settings: Settings, samples: int, limit: int, *, is_for_nodes: bool = False
) -> Findings:
    """Reads all of a file, and about `limit` records of a topic or of standard input."""
    if is_for_nodes:
        settings = msgspec.structs.replace(settings, mapping=Settings().mapping, relations={})
    book, times = Rulebook(settings, is_for_nodes=is_for_nodes), TimeBase(settings.time.unit)

    def findings_in(outcomes: Iterable[tuple[Outcome, int]], name: str, base: TimeBase) -> Findings:
        findings = Findings(name, settings, base, samples)
        for outcome, empty_messages in outcomes:
            findings.add(outcome, empty_messages)
            if source == "-" and findings.tally.records >= limit:
                break
        return findings

    if is_kafka(source):
        from streamer.sources.kafka.preview import preview

        topics = parse_topics([source])
        return findings_in(preview(topics, settings, times, limit), str(topics), times)
    if source == "-":
        with StreamSource(sys.stdin.buffer, times, book) as stream:
            return findings_in(((each, 0) for each in stream.outcomes() if each), NAME, times)
    name = shown(source)
    with opened(Path(source), name) as file:

        def scan(draft: TimeBase) -> Findings:
            blocks = blocks_of(file, name, book)
            return findings_in(
                ((to_events(b.records, draft, book), 0) for b in blocks), name, draft
            )

        return times.read_whole(scan)[0]
