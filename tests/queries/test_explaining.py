import numpy as np
import pytest

from streamer.queries.explaining import shapley_values
from tests.helpers import engine
from tests.queries.helpers import BUY, buyers, ids


@pytest.fixture(scope="module")
def explained(learned, events):
    return {
        (user, item): learned.explain(user, item, "buy")
        for user in buyers(events, 4)
        for item in ids(learned.recommend(user, "buy", k=3)["targets"])
    }


def by_group(explanation):
    return {each["group"]: each for each in explanation["contributions"]}


def test_shapley_values_are_those_of_the_glove_game():
    has_a_pair = [bool(n & 4 and n & 3) for n in range(8)]
    assert shapley_values(np.array(has_a_pair, float)) == pytest.approx([1 / 6, 1 / 6, 2 / 3])


def test_contributions_lead_from_a_strangers_score_to_the_pairs(learned, explained):
    for (user, item), answer in explained.items():
        own, strangers = learned.score(
            [BUY | {"src": user, "dst": item}, BUY | {"src": "no one", "dst": "nothing"}]
        )
        assert (answer["score"], answer["baseline"]) == pytest.approx((own, strangers), abs=1e-4)
        total = sum(each["value"] for each in answer["contributions"])
        assert answer["baseline"] + total == pytest.approx(answer["score"])


def test_every_event_named_really_happened(explained, events):
    happened, named = {frozenset(row.items()) for row in events.to_pylist()}, set()
    for answer in explained.values():
        for group in answer["contributions"]:
            hops = [event for each in group["instances"] for event in each["events"]]
            for event in group["events"] + hops:
                assert frozenset(event.items()) in happened
                named.add(group["group"])
    assert named == set(by_group(answer)) - {"vectors"}


def test_instances_walk_from_the_source_and_matched_ones_reach_the_target(explained):
    for (user, item), answer in explained.items():
        for group in answer["contributions"]:
            for instance in group["instances"]:
                here = user
                for name, event in zip(instance["metapath"], instance["events"], strict=True):
                    start, end = ("dst", "src") if name.startswith("~") else ("src", "dst")
                    assert (event[start], event["relation"]) == (here, name.lstrip("~"))
                    here = event[end]
                assert here == item or group["group"] == "stored_instances"


def test_a_group_with_no_input_contributes_nothing(learned, explained):
    _, item = next(iter(explained))
    answer = learned.explain("nobody", item, "buy")
    assert answer["unknown"] == ["src"]
    for name, group in by_group(answer).items():
        if name not in ("target_activity", "vectors"):
            assert group["value"] == pytest.approx(0, abs=1e-5)
            assert group["events"] == group["instances"] == []


def test_tied_and_removed_events_are_not_named():
    def pair_times(**context):
        answer = streamer.explain("a", "b", **context)
        return [event["timestamp"] for event in by_group(answer)["pair"]["events"]]

    with engine() as streamer:
        streamer.learn([{"timestamp": time, "src": "a", "dst": "b"} for time in (1, 2)])
        assert (pair_times(), pair_times(timestamp=2)) == ([2, 1], [1])
        streamer.learn([{"timestamp": 3, "src": "a", "dst": "b", "op": "remove"}])
        assert pair_times() == []


def test_an_encoder_with_weights_tells_which_relations_made_each_vector():
    with engine(model={"encoder": "ie-hgcn"}) as streamer:
        streamer.learn(
            [{"timestamp": n, "src": f"u{n % 5}", "dst": f"i{n % 3}"} for n in range(99)]
        )
        streamer.learn([{"id": "lone", "features": [1]}, {"id": "u1", "features": [2]}])
        answer, strangers = streamer.explain("u1", "i1"), streamer.explain("x", "y")
        lone = streamer.embedding("lone")
    assert {each["name"] for each in answer["src_relations"]} == {"(itself)", "node link node"}
    assert {each["name"] for each in answer["dst_relations"]} == {"(itself)", "node ~link node"}
    assert answer["baseline"] == pytest.approx(strangers["score"], abs=1e-5)
    assert (lone["events"], lone["last_seen"]) == (0, None)
