import numpy as np
import pytest

from streamer.graph.layout import LATE, NODE, Events
from streamer.graph.watermark import QUORUM, Watermark

HOUR, DAY = 3600, 86_400
YEAR, START = 365 * DAY, 10**9
NODES = np.zeros(1000, NODE)
NODES["number"] = np.arange(len(NODES))


def shoppers(start, count, gap=60, sources=500):
    """(time, source) of a steady stream."""
    return [(start + gap * rank, rank * 7 % sources) for rank in range(count)]


def fed(*runs, chunk=10**6):
    """The watermark after these events, and how many of them it called late on the way."""
    watermark, late = Watermark(), 0
    watermark.ticks_per_second = 1
    rows = np.array([row for run in runs for row in run])
    for part in np.split(rows, range(chunk, len(rows), chunk)):
        time, source = part[:, 0].copy(), part[:, 1].astype(np.int32)
        events = Events(time, source, 0 * source, source, np.ones(len(part), np.float32))
        late += np.count_nonzero(watermark.advance(events, NODES).lateness == LATE)
    return watermark, late


PAST = shoppers(START, 5000)
NOW = PAST[-1][0]


@pytest.mark.parametrize("count", [2, 3, 40, 5000])
def test_the_clock_is_the_latest_time_and_no_single_wrong_date_moves_it(count):
    for wrong in [], [(START + 50 * YEAR, 1)], [(0, 1)]:
        assert fed(PAST[:count], wrong)[0].clock() == PAST[count - 1][0]


@pytest.mark.parametrize("ahead", [2 * DAY, 100 * DAY, 10 * YEAR])
@pytest.mark.parametrize("gap", [0, 1])
def test_one_order_or_one_producer_does_not_move_it_and_is_counted(ahead, gap):
    watermark, _ = fed(PAST, shoppers(NOW + ahead, 760, gap, sources=1))
    assert (watermark.clock(), watermark.ahead_events) == (NOW, 760)


def test_a_broken_producer_with_many_sources_among_the_others_does_not_move_it():
    mixed = [(time + 30 * DAY * (rank % 2), source) for rank, (time, source) in enumerate(PAST)]
    watermark, late = fed(PAST[:1000], mixed[1000:])
    assert (watermark.clock(), watermark.ahead_events, late) == (PAST[-2][0], 2000, 0)


def test_a_real_pause_moves_the_clock_at_once_and_is_trusted_after_a_trial():
    later = shoppers(NOW + 20 * DAY, 600)
    assert fed(PAST, later[: QUORUM - 1])[0].clock() == NOW
    early, _ = fed(PAST, later[: 2 * QUORUM])
    assert (early.clock(), early.read().trusted_clock) == (later[2 * QUORUM - 1][0], NOW)
    settled, _ = fed(PAST, later)
    assert (settled.read().trusted_clock, settled.ahead_events) == (later[-1][0], 0)


@pytest.mark.parametrize(("ahead", "count"), [(200 * DAY, 200), (18 * YEAR, 200), (YEAR, 1500)])
def test_a_misdated_run_of_many_sources_is_never_trusted_and_it_comes_back(ahead, count):
    wrong, then = shoppers(NOW + ahead, count), shoppers(NOW + 60, 200)
    assert fed(PAST, wrong)[0].read().trusted_mark <= NOW
    watermark, _ = fed(PAST, wrong, then)
    assert watermark.clock() == watermark.read().trusted_clock == then[-1][0]
    assert (watermark.ahead_events, watermark.late_events) == (count, 0)


def test_it_comes_back_from_a_trusted_leap_once_far_more_events_say_so():
    wrong, then = shoppers(NOW + 30 * DAY, 600), shoppers(NOW + 60, 1300)
    assert fed(PAST, wrong, then[:1000])[0].clock() == wrong[-1][0]
    assert fed(PAST, wrong, then)[0].clock() == then[-1][0]


@pytest.mark.parametrize("wrong", [0, START + 100 * DAY, START + 50 * YEAR])
def test_a_misdated_first_order_does_not_hold_it(wrong):
    assert fed([(wrong, 1)] * 76, PAST)[0].clock() == NOW


def test_a_backfill_of_any_size_is_late_and_never_turns_it_back():
    watermark, late = fed(PAST[:100], shoppers(START - YEAR, 20_000))
    assert (watermark.clock(), watermark.late_events, late) == (PAST[99][0], 20_000, 20_000)


@pytest.mark.parametrize("period", [DAY, YEAR])
def test_a_pause_that_recurs_needs_no_vote(period):
    days = [shoppers(START + day * period, 200, gap=0) for day in range(4)]
    assert fed(*days, [(START + 4 * period, 1)])[0].clock() == START + 4 * period


def test_a_stream_of_one_source_can_pause():
    later = shoppers(NOW + 5 * DAY, 4, sources=1)
    assert fed(shoppers(START, 5000, sources=1), later)[0].clock() == later[-1][0]


def test_slight_disorder_is_neither_ahead_nor_late():
    jitter = np.random.default_rng(0).integers(HOUR, size=len(PAST))
    watermark, _ = fed(
        [(time + by, source) for (time, source), by in zip(PAST, jitter, strict=True)]
    )
    assert (watermark.ahead_events, watermark.late_events) == (0, 0)


def test_chunks_do_not_matter():
    runs = PAST, shoppers(NOW + YEAR, 500), shoppers(NOW, 100), shoppers(0, 50)
    assert fed(*runs)[0].array.tobytes() == fed(*runs, chunk=7)[0].array.tobytes()


@pytest.mark.parametrize("past", [PAST[:1], PAST], ids=["from the start", "later"])
@pytest.mark.parametrize("gap", [20 * 60, HOUR, DAY, 40 * DAY])
def test_it_settles_on_a_stream_that_is_or_becomes_slow(past, gap):
    slow = shoppers(NOW + gap, 2000, gap)
    for count in range(1990, 2000):
        assert fed(past, slow[:count])[0].clock() == slow[count - 1][0]
    assert fed(past, slow)[0].ahead_events == 0


@pytest.mark.parametrize("thinner", [10, 25, 100])
def test_a_thin_tail_that_follows_on_without_a_gap_is_not_trusted_and_it_comes_back(thinner):
    tail, then = shoppers(NOW + 60, 300, gap=60 * thinner), shoppers(NOW + 60, 100)
    assert fed(PAST, tail)[0].read().trusted_mark <= NOW + 60 * thinner
    assert fed(PAST, tail, then)[0].clock() < NOW + 60 * (100 + 32 * thinner)


def test_rows_with_a_time_of_zero_do_not_let_a_backfill_turn_it_back():
    zeros = shoppers(0, 60, gap=0)
    assert fed(zeros, PAST[:1000], shoppers(START - 20 * DAY, 6000))[0].clock() == PAST[999][0]
