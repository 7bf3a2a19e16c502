"""Excitation counters, and the decay scales that follow from the stream's times.

A counter keeps the events of its latest timestamp apart, so that reading at that same timestamp
gives what it gave before them. Ages are distances, so none is negative. An event that arrives after
a later one leaves that the latest, unless it lies past the watermark's horizon, and so is misdated.
"""

import math

import numpy as np

from streamer.draws import scramble
from streamer.examples import DECAY_SCALES, DECAYED, RECENCY, TOTAL
from streamer.kernels import Array, Record, inlined

# The decay scales, `near` and `far`, in standard deviations from the mean log gap.
SCALE_DEVIATIONS = np.array([-0.5, 0.5, 1.25, 2.0])
NEAR_DEVIATIONS, FAR_DEVIATIONS = -3.0, 3.0
LEAST_DEVIATION, MOST_DEVIATION = 1.0, 6.0
GAP_MEMORY = 2**17
# Once a sum is this many times its next term, float32 would round that term with a bias, and at 2²⁴
# times lose it.
LONG_SUM = 2.0**12
# The bits of a float64 for which a float32 has no room.
DROPPED_BITS = 2**29 - 1


@inlined
def age_at(time: int, earlier: int) -> np.float32:
    return np.float32(abs(time - earlier))


@inlined
def recency(age: float | np.float32, stream: Record) -> float:
    nearness: float = stream.far / (age + stream.near)
    return nearness


@inlined
def _decay(age: np.floating, rate: np.float32) -> np.floating:
    """exp(-age * rate), near enough: a Padé form costs a third as much and never underflows."""
    spent = min(age * rate, np.float32(1e6))
    return np.float32(1) / (np.float32(1) + spent * (np.float32(1) + spent * np.float32(0.5)))


@inlined
def _rounded_by_lot(value: float, bits: int) -> float:
    """One of the two nearest float32, by odds that make the mean exact. So a sum never stalls."""
    raised = np.float64(value).view(np.int64) + (bits & DROPPED_BITS)
    return np.int64(raised & ~DROPPED_BITS).view(np.float64)


@inlined
def _decay_to_gap(counter: Record, stream: Record) -> None:
    """Take the tied events into the decayed counts, and age those by `counter.gap`."""
    if counter.decayed[DECAY_SCALES - 1] < LONG_SUM * counter.tied:
        for scale in range(DECAY_SCALES):
            count = counter.decayed[scale] + counter.tied
            counter.decayed[scale] = count * _decay(counter.gap, stream.rates[scale])
        return
    # A hub's gaps are so short that its decay, too, would be 1 in float32.
    bits = scramble(counter.last)
    for scale in range(DECAY_SCALES):
        count = np.float64(counter.decayed[scale]) + counter.tied
        left = _decay(np.float64(counter.gap), stream.rates[scale])
        counter.decayed[scale] = _rounded_by_lot(count * left, bits)


@inlined
def total_before(counter: Record, time: int) -> float:
    total: float = counter.total if counter.last == time else counter.total + counter.tied
    return total


@inlined
def read_counter(counter: Record, time: int, stream: Record, features: Array, start: int) -> None:
    """Add the counter's recency, total and decayed counts at `time` to `features[start:]`."""
    total = total_before(counter, time)
    if total == 0:
        return
    is_tie = counter.last == time
    age = counter.gap if is_tie else age_at(time, counter.last)
    features[start + RECENCY] += recency(age, stream)
    features[start + TOTAL] += total
    for scale in range(DECAY_SCALES):
        count = counter.decayed[scale]
        if not is_tie:
            count = (count + counter.tied) * _decay(age, stream.rates[scale])
        features[start + DECAYED + scale] += count


@inlined
def read_fact(counter: Record, time: int, stream: Record, features: Array, start: int) -> None:
    """`read_counter` for events that never age."""
    total = total_before(counter, time)
    if total:
        features[start + RECENCY] += recency(0.0, stream)
        for column in range(TOTAL, DECAYED + DECAY_SCALES):
            features[start + column] += total


@inlined
def has_later(counter: Record, time: int, horizon: int) -> bool:
    is_later: bool = counter.tied > 0 and time < counter.last <= horizon
    return is_later


@inlined
def _count_earlier(counter: Record, time: int, weight: float, stream: Record) -> None:
    age = age_at(time, counter.last)
    counter.gap = min(counter.gap, age) if counter.total else age
    counter.total += weight
    for scale in range(DECAY_SCALES):
        counter.decayed[scale] += weight * _decay(age, stream.rates[scale])


@inlined
def count_event(counter: Record, time: int, horizon: int, weight: float, stream: Record) -> bool:
    """Add an event. Returns whether it ended a gap, which is then `counter.gap`."""
    if has_later(counter, time, horizon):
        _count_earlier(counter, time, weight, stream)
        return False
    ends_gap: bool = counter.tied > 0 and counter.last != time
    if ends_gap:
        counter.gap = age_at(time, counter.last)
        _decay_to_gap(counter, stream)
        counter.total += counter.tied
        counter.tied = 0
    counter.last = time
    if counter.tied < LONG_SUM * weight:
        counter.tied += weight
    else:
        counter.tied = _rounded_by_lot(np.float64(counter.tied) + weight, scramble(stream.events))
    return ends_gap


@inlined
def observe_gap(stream: Record, gap: float) -> None:
    stream.gaps += 1
    share = 1.0 / min(stream.gaps, GAP_MEMORY)
    surprise = math.log(gap) - stream.gap_mean
    stream.gap_mean += share * surprise
    stream.gap_variance = (1 - share) * (stream.gap_variance + share * surprise * surprise)


def settle_scales(stream: Record) -> None:
    """Set the decay scales from the gaps so far. Until there is one, nothing decays."""
    if not stream["gaps"]:
        stream["near"] = 1
        return
    mean = stream["gap_mean"]
    deviation = min(max(math.sqrt(stream["gap_variance"]), LEAST_DEVIATION), MOST_DEVIATION)
    stream["rates"] = np.exp(-mean - deviation * SCALE_DEVIATIONS)
    stream["near"] = math.exp(mean + deviation * NEAR_DEVIATIONS)
    stream["far"] = math.exp(mean + deviation * FAR_DEVIATIONS)
