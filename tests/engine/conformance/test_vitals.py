from collections import Counter

import pytest

from streamer.examples import READINGS
from tests.helpers import shop


def test_vitals_show_a_model_that_learns(engine, preset):
    with engine() as streamer:
        assert not list(streamer.vitals.metapath_weights(32))
        streamer.learn(shop(4000))
        relations = [" ".join(each.values()) for each in streamer.status()["relations"]]
        vitals = streamer.vitals
        assert 0 < vitals.loss() < 20
        assert vitals.skipped_steps() == 0
        ranked = [sums for _, sums in vitals.ranking()]
        # A guess among six candidates has a mean reciprocal rank of 0.41.
        assert sum(each.model for each in ranked) > 0.45 * sum(each.events for each in ranked)
        assert all(0 < each.popularity <= each.events for each in ranked)
        totals = Counter()
        for (relation, _), weight in vitals.metapath_weights(32):
            totals[relation] += weight
    expected = dict.fromkeys(relations, 1) if READINGS[preset].instances else {}
    assert totals == pytest.approx(expected, abs=1e-5)
