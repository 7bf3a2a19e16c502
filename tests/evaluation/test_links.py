from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer import InputError
from streamer.evaluation.links import MRR_NEGATIVES, Population, evaluate
from tests.graph.helpers import batch_of, random_stream
from tests.helpers import shop

ON_CPU = {"device": "cpu"}


def evaluated(folder, events, **options):
    pq.write_table(events, folder / "events.parquet")
    return evaluate(folder / "events.parquet", ON_CPU, **options)


def test_negatives_come_evenly_from_the_relations_targets_and_ranked_ones_are_never_true():
    events = random_stream(0, 1500, nodes=8, relations=4)
    drawn = Population(batch_of(events)).draw(slice(500, 1500), np.random.default_rng(0))
    rows = np.array(drawn.to_pylist()).reshape(1000, 1 + MRR_NEGATIVES)
    for event, (for_ap, *for_mrr) in zip(events[500:], rows, strict=True):
        targets = {each.dst for each in events if each.relation == event.relation}
        assert for_ap in targets
        assert set(for_mrr) == targets - {event.dst}
    for_ap = Counter(name[1:] for name in rows[:, 0])
    assert list(for_ap.values()) == pytest.approx([1000 / 8] * 8, rel=0.3)
    assert any(event.dst == name for event, name in zip(events[500:], rows[:, 0], strict=True))


def test_test_events_are_those_after_the_quantile_and_each_group_is_counted(tmp_path):
    draws = np.random.default_rng(0)
    times = np.sort(draws.integers(200, size=1000))
    src, dst = draws.integers(5, size=1000), (300 * draws.random(1000) ** 4).astype(int)
    relation = draws.choice(["a", "b"], 1000)
    events = pa.table({"timestamp": times, "src": src, "dst": dst, "relation": relation})
    result = evaluated(tmp_path, events.take(draws.permutation(1000)))

    is_test, is_loop = times > np.quantile(times, 0.85), src == dst
    is_new = np.array(
        [
            not ((dst == dst[n]) & (relation == relation[n]) & (times < times[n])).any()
            for n in range(1000)
        ]
    )
    assert result["events"] == is_test.sum()
    groups = {
        "self_loops": is_loop,
        "first_seen_targets": is_new,
        "other_events": ~is_loop & ~is_new,
    }
    for name, rows in groups.items():
        assert result[name]["events"] == (rows & is_test).sum() > 0
    for name in "ab":
        counted = result["relations"][f"node {name} node"]["events"]
        assert counted == (is_test & (relation == name)).sum()


def test_a_shop_is_predicted_well_and_freezing_the_weights_changes_the_result(tmp_path):
    live, again, frozen = (
        evaluated(tmp_path, shop(5000), frozen=each) for each in (False, False, True)
    )
    assert live == again
    assert (live["weights"], frozen["weights"]) == ("live", "frozen")
    assert live["ap"] != frozen["ap"]
    assert min(live["ap"], frozen["ap"]) > 80


def test_a_relation_with_one_target_has_no_rank(tmp_path):
    events = pa.table({"timestamp": range(100), "src": range(100), "dst": ["only"] * 100})
    result = evaluated(tmp_path, events)
    assert (result["ap"], result["mrr"]) == (50, None)


def test_a_file_with_one_time_has_nothing_to_test_on(tmp_path):
    with pytest.raises(InputError, match="nothing to test on"):
        evaluated(tmp_path, pa.table({"timestamp": [0, 0], "src": [1, 2], "dst": [2, 3]}))


@pytest.mark.parametrize(("name", "least_ap"), [("uci", 97.0), ("wikipedia", 99.0)])
def test_public_sets_are_predicted_as_well_as_promised(data_folder, name, least_ap):
    assert evaluate(data_folder / name / "events.csv.gz", ON_CPU)["ap"] >= least_ap
