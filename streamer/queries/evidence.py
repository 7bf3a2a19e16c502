"""The earlier events and meta-path instances behind an example's inputs, by their real ids."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice

import numpy as np

from streamer.examples import BLANK, MATCH_FEATURES, MATCHES, Examples
from streamer.graph.layout import OUT
from streamer.graph.matching import FAN_OUT
from streamer.graph.past import Edges, edges_between, edges_of
from streamer.graph.prospects import ways_along
from streamer.queries.answers import Event, Instance
from streamer.queries.arrays import Array, best
from streamer.queries.view import View

MOST_SHOWN = 10
# An example's ages are float32, and have passed through a few sums.
AGE_TOLERANCE = 1e-4

# A node, a channel, its neighbour there, and the time if that is still known.
Hop = tuple[int, int, int, int | None]


class Evidence:
    def __init__(self, view: View, example: Examples[Array], time: int) -> None:
        self._view, self._graph, self._example, self._time = view, view.graph, example, time
        self._source, self._target = int(example.source[0]), int(example.candidates[0, 0])
        self._relation = int(example.relation[0])
        self._relations = list(view.graph.schema.relations)
        self._edges_of = cache(partial(edges_of, view.graph))
        self._edges_between = cache(partial(edges_between, view.graph))

    def of_pair(self) -> list[Event]:
        return self._latest(self._edges_between(self._source, self._target))

    def of_source(self) -> list[Event]:
        return self._latest(self._edges_of(self._source))

    def of_target(self) -> list[Event]:
        return self._latest(self._edges_of(self._target))

    def of_history(self) -> list[Event]:
        """The source's latest events with each neighbour that the model read."""
        wanted, hops = Counter(self._example.history[0].tolist()), []
        for hop in self._seen(self._edges_of(self._source)).tolist():
            _, _, neighbour, _ = hop
            if wanted[neighbour]:
                wanted[neighbour] -= 1
                hops.append(hop)
        return self._events(hops)

    def stored_instances(self) -> list[Instance]:
        example, walks = self._example, []
        for nodes, ages, path in zip(
            example.instances[0].tolist(),
            example.instance_age[0].tolist(),
            example.instance_path[0].tolist(),
            strict=True,
        ):
            channels = self._graph.schema.paths[path] if nodes[0] != BLANK else ()
            if channels and BLANK not in nodes[: len(channels)]:  # or else a node is masked
                steps = zip([self._source, *nodes], channels, nodes, ages, strict=False)
                walks.append(tuple(self._hop_aged(*step) for step in steps))
        return self._instances(list(dict.fromkeys(walks)))

    def matched_instances(self) -> list[Instance]:
        """Those that join the two nodes. Each path that has any gets an equal share of the list."""
        features = self._example.candidate_features[0, 0, MATCHES:].reshape(-1, MATCH_FEATURES)
        paths = self._graph.schema.matched_paths(self._relation)
        matching = [rank for rank in range(len(paths)) if features[rank].any()]
        walks = [
            hops
            for rank in matching
            for hops in islice(self._matches(rank, paths[rank]), MOST_SHOWN // len(matching))
        ]
        return self._instances(walks)

    def _matches(self, rank: int, channels: Sequence[int]) -> Iterator[list[Hop]]:
        """The heaviest first."""
        graph, source, target = self._graph, self._source, self._target
        ways, firsts = ways_along(graph.arrays, source, self._relation, rank, self._time)
        firsts, lasts = graph.find_numbers(firsts), graph.find_numbers(ways["number"])
        read = min(FAN_OUT, int(graph.stream["history_limit"]) // 2)
        sent = self._along(self._edges_of(source), channels[0])
        arrivals = self._along(self._edges_of(target), channels[-1] ^ 1)[:read]
        for way in best(ways["share"] / (1 + ways["rank"]), len(ways)):
            first, last = int(firsts[way]), int(lasts[way])
            times = arrivals["time"][arrivals["neighbour"] == last]
            if len(times) and first != BLANK:
                opening: Hop = sent[sent["neighbour"] == first][0].item()
                middle = [(first, each, last, int(ways["time"][way])) for each in channels[1:-1]]
                yield [opening, *middle, (last, channels[-1], target, int(times[0]))]

    def _hop_aged(self, node: int, channel: int, neighbour: int, age: float) -> Hop:
        """An instance keeps only rounded ages, so the exact time comes from the histories."""
        edges = self._edges_between(node, neighbour)
        # A loop is listed once, as sent.
        times = self._along(edges, channel & ~1 if node == neighbour else channel)["time"]
        is_fact = self._graph.arrays.relations[channel // 2]["is_fact"]
        rate = 0.0 if is_fact else float(self._graph.stream["rates"][0])
        errors = np.abs(np.abs(self._time - times) * rate - age)
        is_held = len(times) and errors.min() <= AGE_TOLERANCE * age
        return node, channel, neighbour, int(times[errors.argmin()]) if is_held else None

    def _seen(self, edges: Edges) -> Edges:
        """The model sees no event that ties with the one it scores."""
        seen: Edges = edges[edges["time"] != self._time]
        return seen

    def _along(self, edges: Edges, channel: int) -> Edges:
        return self._seen(edges[edges["channel"] == channel])

    def _latest(self, edges: Edges) -> list[Event]:
        is_echo = (edges["node"] == edges["neighbour"]) & (edges["channel"] % 2 != OUT)  # of a loop
        return self._events(self._seen(edges[~is_echo])[:MOST_SHOWN].tolist())

    def _instances(self, walks: Sequence[Sequence[Hop]]) -> list[Instance]:
        events = iter(self._events([hop for hops in walks for hop in hops]))
        return [
            {
                "metapath": self._graph.schema.spelled(tuple(channel for _, channel, _, _ in hops)),
                "events": list(islice(events, len(hops))),
            }
            for hops in walks
        ]

    def _events(self, hops: Sequence[Hop]) -> list[Event]:
        """Many at once, because each look-up of ids has a fixed cost."""
        if not hops:
            return []
        ends = [(a, b) if channel % 2 == OUT else (b, a) for a, channel, b, _ in hops]
        nodes = self._view.nodes(np.ravel(ends))
        return [
            {
                "timestamp": None if time is None else self._view.times.show(time),
                "src_type": src["type"],
                "src": src["id"],
                "relation": self._relations[channel // 2].name,
                "dst_type": dst["type"],
                "dst": dst["id"],
            }
            for (_, channel, _, time), src, dst in zip(hops, nodes[::2], nodes[1::2], strict=True)
        ]
