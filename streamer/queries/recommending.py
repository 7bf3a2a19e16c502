"""A source's likeliest targets: a shortlist from several places, ranked by the intensity."""

import numpy as np

from streamer.examples import BLANK
from streamer.graph.features import COHORT_NEIGHBOURS
from streamer.graph.layout import OUT, Events
from streamer.graph.past import edges_of, partners_of
from streamer.graph.prospects import path_ends
from streamer.queries.answers import Recommendations
from streamer.queries.arrays import NO_SLOTS, Array, best, distinct
from streamer.queries.leaders import MOST_RANKED_LIVE, Leaders
from streamer.queries.nearest import Nearest, target_vectors
from streamer.queries.requests import RecommendRequest
from streamer.queries.view import Read, View

# A type with no more nodes than a shortlist would have is scored whole.
MOST_SCORED_WHOLE = 2048
# What each place adds to the shortlist, beyond the number of targets asked for.
FROM_EACH = 384
# Matched paths tell the most, and are ranked only roughly from the source's side.
FROM_PATHS = 1024
# Nodes that first appeared within this many of a recent neighbour are its cohort.
COHORT_REACH = 32


def intensities(view: View, event: Events, targets: Array) -> Array:
    """The log-intensity of one event with each of these slots as its target."""
    if not len(targets):
        return np.zeros(0, np.float32)
    scores: Array = view.model.score(view.graph.read_slots(event, targets[None]))[0]
    return scores


class Recommender:
    def __init__(self, read: Read) -> None:
        self.leaders, self.nearest = Leaders(read), Nearest(read, target_vectors)

    def recommend(self, view: View, request: RecommendRequest) -> Recommendations:
        event = view.event(request, dst=request.src)
        is_known = event.source[0] != BLANK
        if is_known:
            slots = self._shortlist(view, event, request)
        else:
            popular = self.leaders.of(view, int(event.relation[0]), request.k + FROM_EACH).popular
            slots = view.graph.find_numbers(popular[: request.k + FROM_EACH])
            slots = slots[slots != BLANK][: request.k]
        scores = intensities(view, event, slots)
        top = best(scores, request.k) if is_known else slice(None)
        pairs = zip(view.nodes(slots[top]), scores[top].tolist(), strict=True)
        return {
            "ranked_by": "intensity" if is_known else "popularity",
            "targets": [{**node, "score": score} for node, score in pairs],
        }

    def _shortlist(self, view: View, event: Events, request: RecommendRequest) -> Array:
        graph, source, relation = view.graph, int(event.source[0]), int(event.relation[0])
        wanted_type = int(graph.arrays.relations[relation]["dst_type"])
        edges = edges_of(graph, source)
        latest_targets = edges["neighbour"][edges["channel"] == 2 * relation + OUT]
        partners = distinct(partners_of(graph, source, relation), latest_targets)
        barred = partners if request.only_new else NO_SLOTS
        # Training says little of a loop that never happened, so its score means nothing.
        barred = distinct(barred, np.array([BLANK] if source in partners else [BLANK, source]))

        def allowed(slots: Array) -> Array:
            is_barred = barred.take(barred.searchsorted(slots), mode="clip") == slots
            return slots.compress((graph.ids.types[slots] == wanted_type) & ~is_barred)

        if len(members := view.members(wanted_type)) <= MOST_SCORED_WHOLE:
            return allowed(graph.find_numbers(members))
        if len(members) <= MOST_RANKED_LIVE and view.beyond.spilled(wanted_type):
            graph.find_numbers(members)  # as guests until the query ends, or each pass reads them
        count = FROM_EACH + request.k
        example = graph.read_slots(event, NO_SLOTS[None])
        query = view.model.queries(example)[0]
        ends, masses = path_ends(graph.arrays, source, relation, int(event.time[0]))
        recent = graph.numbers[example.history[0, :COHORT_NEIGHBOURS]]
        leaders = self.leaders.of(view, relation, count + len(barred))
        rankings = [
            latest_targets,
            edges["neighbour"],
            partners,
            self.nearest.search(view, wanted_type, query, count + len(barred), leaders)[0],
            *(graph.find_numbers(each[: count + len(barred)]) for each in leaders),
        ]
        matched = allowed(
            graph.find_numbers(ends[best(masses, FROM_PATHS + request.k + len(barred))])
        )
        others = [
            example.instances.ravel(),
            matched[: FROM_PATHS + request.k],
            graph.slots_of(recent[:, None] + np.arange(-COHORT_REACH, COHORT_REACH + 1)).ravel(),
        ]
        lists = [allowed(each[: count + len(barred)])[:count] for each in rankings]
        return allowed(distinct(*lists, *others))
