import numpy as np
from hypothesis import given

from streamer.evaluation.baselines import Baselines
from streamer.evaluation.negatives import Negatives
from streamer.evaluation.population import Population
from tests.evaluation.helpers import earlier_in_relation
from tests.graph.helpers import batch_of, streams


def literal_scores(earlier, source, candidate):
    popularity = sum(each.dst == candidate for each in earlier)
    contacts = [each.time for each in earlier if (each.src, each.dst) == (source, candidate)]
    return {
        "popularity": popularity,
        "last_contact": (max(contacts, default=-np.inf), popularity),
        "edgebank": bool(contacts),
    }


def ranks(scores):
    return [sorted(set(scores)).index(score) for score in scores]


@given(streams(count=(1, 80)))
def test_baselines_order_candidates_as_their_literal_versions_do(events):
    population, rows = Population(batch_of(events)), slice(len(events) // 3, len(events))
    candidates = Negatives(population, "all", 0).draw(rows).targets
    scores, ids = Baselines(population).score(rows, candidates), population.target_ids.to_pylist()
    for row, event in enumerate(events[rows]):
        earlier = earlier_in_relation(events, event)
        literal = [literal_scores(earlier, event.src, ids[each]) for each in candidates[row]]
        for name in literal[0]:
            assert ranks(scores[name][row].tolist()) == ranks([each[name] for each in literal])


@given(streams(count=(1, 80)))
def test_a_pair_or_target_is_new_until_a_strictly_earlier_event_of_its_relation_has_it(events):
    population = Population(batch_of(events))
    for row, event in enumerate(events):
        sources = [each.src for each in earlier_in_relation(events, event) if each.dst == event.dst]
        assert population.is_new_pair[row] == (event.src not in sources)
        assert population.is_new_target[row] == (not sources)
        assert population.is_self_loop[row] == (event.src == event.dst)
