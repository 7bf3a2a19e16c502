"""How far the stream has got in event time. Queries, expiry and periods all follow this.

An event within reach of the watermark is *on time*, and any other is *ahead* or *late*. Each
round of on-time events moves the watermark up to the round's lower quartile. Events that are ahead
move it only by a *leap*, once many distinct sources agree and outnumber the on-time ones. A leap is
on trial for a while, and events in the gap that it left can bring the watermark back. Older events
never can, so a backfill leaves it alone.

All of this follows from the events' times and sources, one event at a time, so it repeats.
"""

from typing import NamedTuple

import numpy as np

from streamer.events import MAX_TICKS
from streamer.graph.layout import BEHIND, LATE, LATE_IN_ORDER, LATEST, MAX_RELATIONS, Events
from streamer.kernels import Array, Record, inner, kernel

ROUND_EVENTS = 32
# The reach is the largest of: this many seconds, times a round's span, times a recurring pause.
MIN_REACH_SECONDS, REACH_SPANS, REACH_PAUSES = 60, 8, 2
SPAN_MEMORY_ROUNDS = 8
# A pause no longer counts as recurring once the stream has gone on for this many times its length.
PAUSE_MEMORY = 16
# A leap needs this many sources, or most of all there are; and events, by count and by ratio.
QUORUM, MIN_VOTES, MAJORITY = 16, 4, 3
# A wrong year is the commonest wrong date. Such a leap needs a share of all events, up to a bound.
LONG_LEAP_SECONDS, LONG_LEAP_SHARE, MAX_VOTES = 300 * 86_400, 1 / 16, 65_536
# A trial lasts a share of the events that the gap would have held, or of all if that is less.
TRIAL_GAP_SHARE, TRIAL_SHARE, LONG_TRIAL_SHARE = 1 / 4, 1 / 12, 1 / 2

# Events that disagree with the watermark, since they were last outnumbered.
VOTE = np.dtype(
    [
        ("events", "i8"),
        ("against", "i8"),  # on-time events since the first
        ("sources", "i8"),
        ("source", "i8", QUORUM),  # a ring of the latest distinct ones
        ("time", "i8", QUORUM),  # of each one's latest event
    ],
    align=True,
)

POSITION = np.dtype(
    [
        ("mark", "i8"),  # the watermark
        ("clock", "i8"),  # the latest time that was on time
        ("span", "f8"),  # ticks that a round covers, as a moving average
        ("pauses", "f8", 2),  # the last two gaps that were long for their stream
        ("paused_at", "i8"),
    ],
    align=True,
)

WATERMARK = np.dtype(
    [
        ("events", "i8"),
        ("ahead_events", "i8"),  # less those that a leap has proved right
        ("late_events", "i8"),
        ("now", POSITION),
        ("step", "i8"),  # a typical gap between events
        ("rounds", "i8"),
        ("round_events", "i8"),
        ("round", "i8", ROUND_EVENTS),
        ("last_source", "i8"),
        ("last_time", "i8"),
        ("sources", "i8"),  # distinct ones, counted until a quorum is half of them
        ("source", "i8", 2 * QUORUM),
        ("forward", VOTE),
        ("backward", VOTE),
        ("before_leap", POSITION),
        ("gap_start", "i8"),  # events from here and before `gap_end` can undo the last leap
        ("gap_end", "i8"),
        ("leap_events", "i8"),  # on time since that leap, with those that voted for it
        ("trial_end", "i8"),  # in events
        ("relation_clocks", "i8", MAX_RELATIONS),  # the latest time of each, or the stream's start
    ],
    align=True,
)


class Reading(NamedTuple):
    """In ticks."""

    mark: int
    clock: int
    horizon: int  # a later event would be ahead
    is_on_trial: bool
    trusted_mark: int  # this and the next leave out a leap that is on trial
    trusted_clock: int
    gap: tuple[int, int]


@inner
def _sort(values: Array, count: int) -> None:
    for place in range(1, count):
        value, to = values[place], place
        while to and values[to - 1] > value:
            values[to], to = values[to - 1], to - 1
        values[to] = value


@inner
def _recurring_pause(now: Record) -> float:
    pause: float = min(now.pauses[0], now.pauses[1])
    return pause if now.clock - now.paused_at <= PAUSE_MEMORY * pause else 0.0


@inner
def _note_pause(now: Record, until: int) -> None:
    """A lunch break must not push the nights out."""
    if 2 * float(until - now.clock) > _recurring_pause(now):
        now.pauses[0], now.pauses[1], now.paused_at = until - now.clock, now.pauses[0], until


@kernel
def _reach(state: Record, second: int) -> int:
    """Until a round has told the stream's pace, only a long leap is doubted."""
    least = MIN_REACH_SECONDS if state.rounds else LONG_LEAP_SECONDS
    paced = max(REACH_SPANS * state.now.span, REACH_PAUSES * _recurring_pause(state.now))
    return int(min(max(paced, least * second), MAX_TICKS // 2))


@kernel
def _horizon(state: Record, reach: int) -> int:
    """From the clock, for a stream that slows down; but one source must not walk it away."""
    lead = state.now.clock - state.now.mark if state.rounds else 0
    horizon: int = state.now.clock + min(reach, max(2 * reach - lead, 0))
    return horizon


@inner
def _end_round(state: Record, second: int) -> None:
    now, times = state.now, state.round
    _sort(times, ROUND_EVENTS)
    low, high = times[ROUND_EVENTS // 4], times[3 * ROUND_EVENTS // 4]
    state.step = max(1, (high - low) // (ROUND_EVENTS // 2))
    span = 2 * float(high - low)
    if state.rounds:
        now.span += (max(span, float(low - now.mark)) - now.span) / SPAN_MEMORY_ROUNDS
        now.mark = max(now.mark, low)
    else:
        now.span, now.mark = span, low
    state.rounds, state.round_events = state.rounds + 1, 0
    if state.rounds == 1:  # so far nearly any time was believed
        now.clock, reach = low, _reach(state, second)
        for time in times:
            now.clock = max(now.clock, time) if time - low <= 2 * reach else now.clock
        if state.gap_start == -MAX_TICKS:
            state.gap_end = state.gap_start
        for relation in range(MAX_RELATIONS):
            state.relation_clocks[relation] = low


@inner
def _take_on_time(state: Record, time: int, source: int, second: int) -> None:
    now = state.now
    if time > now.clock:
        if state.rounds and time - now.clock > max(REACH_SPANS * now.span, second):
            _note_pause(now, time)
        now.clock = time
    state.leap_events += 1
    for vote in state.forward, state.backward:
        if vote.events:
            vote.against += 1
            if vote.against > QUORUM + vote.events // MAJORITY:
                vote.events = 0
    if source != state.last_source or time != state.last_time:  # an order's lines count once
        state.last_source, state.last_time = source, time
        state.round[state.round_events] = time
        state.round_events += 1
        if state.round_events == ROUND_EVENTS:
            _end_round(state, second)
        elif not state.rounds:
            now.mark = min(now.mark, time)
            state.step = max(1, (now.clock - now.mark) // state.round_events)


@inner
def _place_of(values: Array, count: int, value: int) -> int:
    place = 0
    while place < count and values[place] != value:
        place += 1
    return place


@inner
def _cast(state: Record, vote: Record, time: int, source: int) -> bool:
    """Returns whether the vote has the sources and the events that any move needs."""
    if not vote.events:
        vote.against = vote.sources = 0
    vote.events += 1
    place = _place_of(vote.source, min(vote.sources, QUORUM), source)
    if place == min(vote.sources, QUORUM):
        place, vote.sources = vote.sources % QUORUM, vote.sources + 1
    vote.source[place], vote.time[place] = source, time
    has_quorum = vote.sources >= min(QUORUM, state.sources // 2 + 1)
    is_most_of_all = 2 * vote.events > state.events
    is_many: bool = vote.events >= max(MIN_VOTES, MAJORITY * vote.against)
    return is_many and (has_quorum or is_most_of_all)


@inner
def _median(vote: Record) -> int:
    """The lower one, of the sources' times."""
    count, median = min(vote.sources, QUORUM), MAX_TICKS
    for time in vote.time[:count]:
        reached = 0
        for other in vote.time[:count]:
            reached += other <= time
        if 2 * reached >= count:
            median = min(median, time)
    return median


@inner
def _land(state: Record, vote: Record, mark: int, second: int) -> None:
    state.now.mark = state.now.clock = mark
    state.leap_events, state.round_events = vote.events, 0
    reach = _reach(state, second)
    for time in vote.time[: min(vote.sources, QUORUM)]:
        if time - mark <= reach:
            state.now.clock = max(state.now.clock, time)
    state.forward.events = state.backward.events = 0


@inner
def _leap_if_carried(state: Record, second: int) -> None:
    vote, now = state.forward, state.now
    earlier, mark = state.events - vote.events, _median(vote)
    is_long = mark - now.clock > LONG_LEAP_SECONDS * second
    if is_long and vote.events < min(LONG_LEAP_SHARE * earlier, MAX_VOTES):
        return
    missing = float(mark - now.clock) * ROUND_EVENTS / max(now.span, 1.0)
    trial = min(TRIAL_GAP_SHARE * missing, TRIAL_SHARE * earlier)
    trial = LONG_TRIAL_SHARE * earlier if is_long else trial
    is_on_trial = state.events <= state.trial_end
    supporters = state.leap_events if is_on_trial else 0
    if not is_on_trial:
        state.before_leap, state.gap_start = now, now.mark - _reach(state, second)
    # A stream that has slowed down would otherwise leap for ever, and never end a round.
    for time in vote.time[: min(vote.sources, QUORUM)]:
        now.span = max(now.span, float(mark - time) * ROUND_EVENTS / (QUORUM // 2))
    state.gap_end = mark - _reach(state, second)
    state.trial_end = max(state.trial_end, earlier + int(trial))
    state.ahead_events -= vote.events
    _note_pause(now, mark)
    _land(state, vote, max(mark, now.clock), second)
    state.leap_events += supporters


@inner
def _return_if_carried(state: Record, second: int) -> None:
    vote = state.backward
    if state.events > state.trial_end and vote.events <= 2 * state.leap_events:
        return
    state.ahead_events += state.leap_events
    state.late_events -= vote.events
    state.now, state.trial_end, state.gap_end = state.before_leap, 0, state.gap_start
    clock = state.now.clock
    _land(state, vote, _median(vote), second)
    if state.gap_start > -MAX_TICKS:
        state.now.clock = max(state.now.clock, clock)


@kernel
def _advance(states: Array, events: Events, nodes: Array, second: int) -> None:
    state = states[0]
    now, reach = state.now, _reach(state, second)
    for event, time in enumerate(events.time):
        source = nodes[events.source[event]].number
        if not state.events:
            # The start is a leap from nowhere, which the first round confirms.
            now.mark = now.clock = state.gap_end = time
            state.gap_start = -MAX_TICKS
            for relation in range(MAX_RELATIONS):
                state.relation_clocks[relation] = time
        state.events += 1
        known = state.sources
        if known < len(state.source) and _place_of(state.source, known, source) == known:
            state.source[known], state.sources = source, known + 1
        is_late = now.mark - time > reach
        events.lateness[event] = LATE if is_late else BEHIND if time < now.clock else LATEST
        events.horizon[event] = _horizon(state, reach)
        relation = events.relation[event]
        if state.relation_clocks[relation] <= time <= events.horizon[event]:
            state.relation_clocks[relation] = time
            if is_late:
                events.lateness[event] = LATE_IN_ORDER
        if is_late:
            state.late_events += 1
            is_in_gap = state.gap_start <= time < state.gap_end
            if is_in_gap and _cast(state, state.backward, time, source):
                _return_if_carried(state, second)
        elif time > events.horizon[event]:
            state.ahead_events += 1
            if _cast(state, state.forward, time, source):
                _leap_if_carried(state, second)
        else:
            _take_on_time(state, time, source, second)
        reach = _reach(state, second)


class Watermark:
    def __init__(self) -> None:
        self.array = np.zeros(1, WATERMARK)
        self.ticks_per_second = 10**6

    @property
    def ahead_events(self) -> int:
        return int(self.array["ahead_events"][0])

    @property
    def late_events(self) -> int:
        return int(self.array["late_events"][0])

    def clock(self) -> int | None:
        state = self.array[0]
        return int(state["now"]["clock"]) if state["events"] else None

    def next_time(self) -> int:
        """Just after the clock. One tick more, as a tie with a learned event would hide that."""
        state = self.array[0]
        return int(state["now"]["clock"]) + int(state["step"]) + 1

    def read(self) -> Reading | None:
        state = self.array[0]
        if not state["events"]:
            return None
        is_on_trial = bool(state["events"] <= state["trial_end"])
        now, trusted = state["now"], state["before_leap" if is_on_trial else "now"]
        horizon = _horizon(state, _reach(state, self.ticks_per_second))
        return Reading(
            *(int(now["mark"]), int(now["clock"]), horizon, is_on_trial),
            *(int(trusted["mark"]), int(trusted["clock"])),
            (int(state["gap_start"]), int(state["gap_end"])),
        )

    def renumber(self, old_relations: Array) -> None:
        """By new id, the old one of each relation that is kept."""
        clocks = self.array["relation_clocks"][0]
        kept, clocks[:] = clocks[old_relations], clocks.min()
        clocks[: len(kept)] = kept

    def advance(self, events: Events, nodes: Array) -> Events:
        """Take the next events in. Returns them with their `lateness` and `horizon`."""
        count = len(events.time)
        events = Events(*events[:5], np.empty(count, np.int8), np.empty(count, np.int64))
        _advance(self.array, events, nodes, self.ticks_per_second)
        return events
