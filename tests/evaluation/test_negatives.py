from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from streamer import SettingsError
from streamer.evaluation.negatives import FOR_AP, FOR_MRR, MRR_NEGATIVES, TRUE, Negatives
from streamer.evaluation.population import Population
from tests.evaluation.helpers import earlier_in_relation, targets_of
from tests.graph.helpers import Event, batch_of, random_stream, streams


def drawn(events, kind, seed=0):
    """Each event, with the id of its negative for AP and the ids of those for MRR."""
    population = Population(batch_of(events))
    candidates = Negatives(population, kind, seed).draw(slice(0, len(events)))
    names = np.array(population.target_ids.to_pylist())[candidates.targets]
    assert names[:, TRUE].tolist() == [event.dst for event in events]
    return [
        (event, row[FOR_AP], row[FOR_MRR][is_ranked].tolist())
        for event, row, is_ranked in zip(events, names, candidates.is_ranked, strict=True)
    ]


def test_random_negatives_come_evenly_from_the_relations_targets_and_ranked_ones_are_never_true():
    events = random_stream(0, 1000, nodes=8, relations=4)
    draws = drawn(events, "random")
    for event, for_ap, for_mrr in draws:
        assert for_ap in targets_of(events, event.relation)
        assert len(for_mrr) == MRR_NEGATIVES
        assert set(for_mrr) == targets_of(events, event.relation) - {event.dst}
    for_ap = Counter(name[1:] for _, name, _ in draws)
    assert list(for_ap.values()) == pytest.approx([1000 / 8] * 8, rel=0.3)
    assert any(event.dst == name for event, name, _ in draws)
    assert draws == drawn(events, "random") != drawn(events, "random", seed=1)


@given(streams(count=(1, 80)))
def test_all_candidates_are_each_other_target_of_the_relation_once(events):
    for event, _, for_mrr in drawn(events, "all"):
        assert sorted(for_mrr) == sorted(targets_of(events, event.relation) - {event.dst})


@given(streams(count=(1, 80)))
def test_historical_negatives_are_the_sources_earlier_targets_and_then_random_ones(events):
    for event, for_ap, for_mrr in drawn(events, "historical"):
        earlier = earlier_in_relation(events, event)
        partners = {each.dst for each in earlier if each.src == event.src} - {event.dst}
        targets = targets_of(events, event.relation)
        assert sorted(for_mrr[: len(partners)]) == sorted(partners)
        assert set(for_mrr) <= targets - {event.dst}
        assert len(for_mrr) == (MRR_NEGATIVES if len(targets) > 1 else 0)
        assert for_ap in (partners or targets)


def test_a_source_with_many_earlier_targets_gets_distinct_ones_and_each_in_its_turn():
    events = [Event(time, "u0", "buy", f"i{time}") for time in range(150)]
    events += [Event(150, "u0", "buy", "i7")] * 40
    samples = [for_mrr for _, _, for_mrr in drawn(events, "historical")[150:]]
    assert {len(set(sample)) for sample in samples} == {MRR_NEGATIVES}
    assert set().union(*samples) == {f"i{time}" for time in range(150)} - {"i7"}


def test_an_unknown_kind_is_refused():
    with pytest.raises(SettingsError, match="random, historical, all"):
        drawn(random_stream(0, 3), "hard")
