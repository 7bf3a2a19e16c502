import numpy as np
import pyarrow as pa
import pytest

from streamer import InputError
from streamer.evaluation import protocol
from streamer.evaluation.assessment import assess
from streamer.evaluation.links import predict_links
from streamer.evaluation.replay import replay_of
from tests.evaluation.helpers import PRESETS, evaluated, table_of, targets_of
from tests.graph.helpers import random_stream
from tests.helpers import bits_of, csv_lines, engine, shop

ON_CPU = {"device": "cpu"}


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
    assert live["scorers"]["popularity"] == frozen["scorers"]["popularity"]
    assert live["mrr"] == live["scorers"]["intensity"]["mrr"] > live["scorers"]["edgebank"]["mrr"]
    assert live["repeated_pairs"]["events"] + live["new_pairs"]["events"] == live["events"]
    assert sum(period["events"] for period in live["timeline"]) == live["events"]


def test_a_live_test_leaves_the_engine_as_plain_learning_does(tmp_path):
    (tmp_path / "shop.csv").write_text("".join(csv_lines(shop(1000))))
    with replay_of(tmp_path / "shop.csv", ON_CPU) as replay, engine() as plain:
        predict_links(replay, frozen=False, negatives="random")
        plain.learn(shop(1000))
        assert bits_of(replay.engine.embeddings()) == bits_of(plain.embeddings())


def test_mrr_against_all_candidates_is_the_literal_one_also_in_small_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "CANDIDATES_PER_CHUNK", 100)
    events = random_stream(0, 300, nodes=25)
    figures, ranks = evaluated(tmp_path, table_of(events), negatives="all"), []
    for event in events[figures["earlier_events"] :]:
        earlier = [(each.relation, each.dst) for each in events if each.time < event.time]
        counts = {
            target: earlier.count((event.relation, target))
            for target in targets_of(events, event.relation)
        }
        true = counts.pop(event.dst)
        ranks.append(1 + sum((count > true) + (count == true) / 2 for count in counts.values()))
    assert figures["scorers"]["popularity"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))


@pytest.mark.parametrize("preset", PRESETS)
def test_no_scorer_beats_chance_on_random_events_that_come_in_tied_copies(tmp_path, preset):
    src, dst = np.random.default_rng(0).integers(150, size=(2, 1200)).repeat(3, axis=1)
    events = pa.table({"timestamp": np.arange(3600) // 6, "src": src, "dst": dst})
    for name, each in evaluated(tmp_path, events, preset=preset)["scorers"].items():
        assert each["ap"] == pytest.approx(50, abs=9), name
        assert each["mrr"] < 0.1, name


def test_the_last_time_is_tested_when_the_quantile_falls_on_it(tmp_path):
    events = pa.table({"timestamp": [1] * 6 + [2] * 4, "src": range(10), "dst": [1, 2] * 5})
    assert evaluated(tmp_path, events)["events"] == 4


@pytest.mark.parametrize("negatives", ["random", "historical", "all"])
def test_a_relation_with_one_target_has_no_rank(tmp_path, negatives):
    events = pa.table({"timestamp": range(100), "src": range(100), "dst": ["only"] * 100})
    result = evaluated(tmp_path, events, negatives=negatives)
    assert (result["ap"], result["mrr"]) == (50, None)


def test_a_file_with_one_time_has_nothing_to_test_on(tmp_path):
    with pytest.raises(InputError, match="nothing to test on"):
        evaluated(tmp_path, pa.table({"timestamp": [0, 0], "src": [1, 2], "dst": [2, 3]}))


@pytest.mark.parametrize(("name", "least_ap"), [("uci", 97.0), ("wikipedia", 99.0)])
def test_public_sets_are_predicted_as_well_as_promised(data_folder, name, least_ap):
    assert assess(data_folder / name / "events.csv.gz", ON_CPU).figures["ap"] >= least_ap
