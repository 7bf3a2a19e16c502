import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from streamer.examples import ALL_MATCHES, CLOSE_MATCHES, MATCH_FEATURES, MATCHED_PATHS, MATCHES
from streamer.graph.matching import FIRST_FAN_OUT, GAIN
from tests.graph import reference
from tests.graph.helpers import HISTORY_LIMIT, Event, learned, read, streams


def matches(examples):
    """[events, candidates, paths, features]"""
    block = examples.candidate_features[:, :, MATCHES:]
    return block.reshape(*block.shape[:2], MATCHED_PATHS, MATCH_FEATURES)


def literal_matches(graph, earlier, event, path, candidate):
    relations, rates = list(graph.schema.relations), graph.stream["rates"].astype(float)

    def recent(node, channel):
        key = relations[channel // 2], channel % 2
        entries = reference.histories(earlier, node).get(key, [])[::-1]
        return [entry for entry in entries if entry[1] != event.time][: HISTORY_LIMIT // 2]

    def distinct(entries):
        """Each neighbour's latest entry, the source aside."""
        latest = {}
        for name, time in entries:
            latest.setdefault(name, time)
        return [entry for entry in latest.items() if entry[0] != event.src]

    firsts = list(enumerate(distinct(recent(event.src, path[0]))))
    prefixes = [(name, time, rank, 1.0) for rank, (name, time) in firsts]
    if len(path) == 3:
        prefixes = [
            (*entry, rank, len(recent(middle, path[1])) ** -0.5)
            for rank, (middle, _) in firsts[:FIRST_FAN_OUT]
            for entry in distinct(recent(middle, path[1]))
        ]
    total, lasts = np.zeros(MATCH_FEATURES), recent(candidate, path[-1] ^ 1)
    for back, (name, last_time) in enumerate(lasts):
        is_repeat = back and lasts[back - 1][0] == name
        for end, time, rank, share in [] if is_repeat else prefixes:
            age, apart = event.time - last_time, abs(time - last_time)
            parts = [share, share / (1 + age * rates[1]), *(1 / (1 + apart * rates[:2]))]
            total += (end == name) * GAIN / (1 + rank) * np.array(parts)
    return total


@given(streams(count=(10, 50)))
def test_matches_agree_with_a_literal_count_of_instances(events):
    graph, _ = learned(events)
    asked = [event._replace(time=events[-1].time + 1) for event in events[-8:]]
    examples = read(graph, asked)
    for event, relation, found in zip(asked, examples.relation, matches(examples), strict=True):
        expected = np.zeros((MATCHED_PATHS, MATCH_FEATURES))
        for rank, path in enumerate(graph.schema.matched_paths(relation)):
            expected[rank] = literal_matches(graph, events, event, path, event.dst)
        assert_allclose(found[0], expected, rtol=1e-3)


def test_what_others_did_right_after_the_sources_latest_target_is_the_closest_match():
    events = [
        Event(0, "u2", "view", "i_long_before"),
        Event(1000, "u2", "view", "i_shared"),
        Event(1001, "u2", "view", "i_next"),
        Event(1500, "u3", "view", "i_unrelated"),
        Event(2000, "u1", "view", "i_shared"),
    ]
    asked = [
        Event(2001, "u1", "view", f"i_{name}") for name in ("next", "long_before", "unrelated")
    ]
    following, before, unrelated = matches(read(learned(events)[0], asked))[:, 0, 0]
    assert following[ALL_MATCHES] == before[ALL_MATCHES] > 0
    assert following[CLOSE_MATCHES] > 10 * before[CLOSE_MATCHES]
    assert not unrelated.any()


def test_every_relation_has_paths_to_match_however_many_there_are():
    graph, _ = learned([Event(time, "u1", f"r{time}", "u2") for time in range(300)])
    spelled = [graph.schema.spelled(path) for path in graph.schema.matched_paths(299)]
    assert spelled[:2] == [["r299", "~r299", "r299"], ["r299", "r299"]]


def test_declared_paths_are_the_only_ones_matched():
    events = [Event(0, "u1", "view", "i1"), Event(1, "i1", "is", "c1")]
    graph, _ = learned(events, metapaths=[["view", "is", "~is"]])
    spelled = [list(map(graph.schema.spelled, graph.schema.matched_paths(each))) for each in (0, 1)]
    assert spelled == [[["view", "is", "~is"]], []]
