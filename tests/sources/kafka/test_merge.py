import numpy as np
import pytest

from streamer.sources.kafka.merge import next_messages
from streamer.sources.kafka.messages import LOOKAHEAD, ROW
from streamer.sources.rules import NO_TIME


def rows_of(messages):
    rows = np.zeros(len(messages), ROW)
    rows["lane"], rows["offset"], rows["time"] = np.reshape(messages, (-1, 3)).T
    rows["records"] = 1
    return rows


def all_rows(lanes):
    return rows_of([(n, *each) for n, lane in enumerate(lanes) for each in enumerate(lane)])


def merged_by_heads(lanes):
    def key(lane):
        earliest = min(lanes[lane][heads[lane] : heads[lane] + LOOKAHEAD + 1])
        return (-NO_TIME if earliest == NO_TIME else earliest, lane)

    heads, order = [0] * len(lanes), []
    while left := [lane for lane in range(len(lanes)) if heads[lane] < len(lanes[lane])]:
        lane = min(left, key=key)
        order.append((lane, heads[lane]))
        heads[lane] += 1
    return order


def random_lane(random):
    times = random.integers(-2, 5, random.integers(0, 120)).cumsum()
    odd = random.random(len(times)) < random.choice([0, 0.05, 0.9])
    times[odd] = random.choice([NO_TIME, NO_TIME, 10**15, -(10**15)], odd.sum())
    return times.tolist()


@pytest.mark.parametrize("seed", range(60))
def test_the_order_is_a_merge_by_heads_whatever_the_polls_and_restarts(seed):
    random = np.random.default_rng(seed)
    lanes = [random_lane(random) for _ in range(random.integers(1, 6))]
    fetched, held, order = [0] * len(lanes), [], []
    while len(order) < sum(map(len, lanes)):
        if random.random() < 0.03:
            fetched = [sum(each == lane for each, _ in order) for lane in range(len(lanes))]
            held = []
        lane = random.integers(len(lanes))
        stop = min(len(lanes[lane]), fetched[lane] + random.integers(1, 40))
        held += [(lane, offset, lanes[lane][offset]) for offset in range(fetched[lane], stop)]
        fetched[lane] = stop
        if held:
            unfinished = {n for n, times in enumerate(lanes) if fetched[n] < len(times)}
            chosen = next_messages(rows_of(held), unfinished, random.integers(1, 60)).tolist()
            order += [held[index][:2] for index in chosen]
            held = [each for index, each in enumerate(held) if index not in chosen]
    assert order == merged_by_heads(lanes)


def test_a_date_far_ahead_does_not_hold_its_partition_back():
    rows = all_rows([[0, 10**15, *range(2, 200, 2)], list(range(1, 200, 2))])
    times = rows["time"][next_messages(rows, set(), 1000)]
    assert times[times < 10**15].tolist() == list(range(200))


def test_a_message_larger_than_a_delivery_goes_whole_and_alone():
    rows = all_rows([[1, 2, 3]])
    rows["records"] = [50, 5, 5]
    assert next_messages(rows, set(), 10).tolist() == [0]
