"""How far the stream has got in event time. Queries, expiry and periods all follow this.

An event within reach of the watermark is *on time*, and any other is *ahead* or *late*. Each
round of on-time events moves the watermark up to the round's lower quartile. Events that are ahead
move it only by a *leap*, once many distinct sources agree and outnumber the on-time ones.

An advance much faster than the stream's usual pace is *on trial*, be it a leap or a thin tail of
events. Events that go on from where that advance began can bring the watermark back. Older events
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
# An advance is on trial while it is this many times faster, per event, than the usual pace; at most
# for a share of all events. That pace is the mean over about the latest share of them.
TRIAL_PACE, TRIAL_SHARE, LONG_TRIAL_SHARE, PACE_MEMORY_SHARE = 4, 1 / 12, 1 / 2, 1 / 4
# To undo an advance takes this many events for each of its own: on trial, and afterwards.
TRIAL_RETURN_SHARE, RETURN_SHARE = 1 / 8, 2
NOWHERE = -MAX_TICKS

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

ADVANCE = np.dtype(
    [
        ("start", POSITION),
        ("reach", "i8"),  # at the start
        ("earlier", "i8"),  # events
        ("events", "i8"),  # on time since the start, with those that voted for a leap
        ("gap", "i8", 2),  # events from and before these times can undo it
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
        ("pace_ticks", "f8"),  # their ratio is the usual pace
        ("pace_events", "f8"),
        ("is_on_trial", "?"),
        ("advance", ADVANCE),  # since the last position that is trusted
        ("former", ADVANCE),  # the last that outlasted its trial, or one from NOWHERE
        ("returns", "i8"),
        ("relation_clocks", "i8", MAX_RELATIONS),  # the latest time of each, or the stream's start
    ],
    align=True,
)


class Reading(NamedTuple):
    """In ticks."""

    clock: int
    horizon: int  # a later event would be ahead
    is_confirmed: bool  # by a round since the start
    trusted_mark: int  # this and the next leave out an advance that is on trial
    trusted_clock: int
    gaps: list[tuple[int, int]]  # of times that can bring it back
    returns: int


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
def _trust(state: Record, second: int) -> None:
    advance, state.is_on_trial = state.advance, False
    advance.start, advance.reach = state.now, _reach(state, second)
    advance.earlier, advance.events, advance.gap[1] = state.events, 0, advance.gap[0]


@inner
def _open_gap(advance: Record, mark: int) -> None:
    """Its first half, as a stream that was misdated goes on from where it was."""
    lead = mark - advance.start.mark
    advance.gap[0] = advance.start.mark - min(advance.reach, advance.start.mark - NOWHERE - 1)
    advance.gap[1] = advance.start.mark + min(lead // 2, lead - advance.reach)


@inner
def _review(state: Record, second: int) -> None:
    """After the watermark has moved on: trust that, or keep it on trial."""
    advance, former, mark = state.advance, state.former, state.now.mark
    ticks = float(mark - advance.start.mark)
    if ticks * state.pace_events > TRIAL_PACE * state.pace_ticks * advance.events:
        is_long = ticks > LONG_LEAP_SECONDS * second
        _open_gap(advance, mark)
        if advance.events < (LONG_TRIAL_SHARE if is_long else TRIAL_SHARE) * advance.earlier:
            state.is_on_trial = True
            return
        if former.gap[0] < former.gap[1] and former.events <= former.earlier:
            _open_gap(former, mark)
        else:
            state.former = advance
        ticks = min(ticks, _recurring_pause(state.now)) if is_long else ticks
    state.pace_ticks, state.pace_events = (
        state.pace_ticks + ticks,
        state.pace_events + advance.events,
    )
    if state.pace_events > PACE_MEMORY_SHARE * state.events:
        state.pace_ticks, state.pace_events = state.pace_ticks / 2, state.pace_events / 2
    _trust(state, second)


@inner
def _start_relations(state: Record) -> None:
    for relation in range(MAX_RELATIONS):
        state.relation_clocks[relation] = state.now.mark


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
        state.pace_ticks, state.pace_events = span, state.advance.events
        _start_relations(state)
        _trust(state, second)
    if state.former.gap[0] == NOWHERE:
        state.former.gap[0] = state.former.gap[1] = 0
    if state.rounds > 1:
        _review(state, second)


@inner
def _take_on_time(state: Record, time: int, source: int, second: int) -> None:
    now = state.now
    if time > now.clock:
        if state.rounds and time - now.clock > max(REACH_SPANS * now.span, second):
            _note_pause(now, time)
        now.clock = time
    state.advance.events += 1
    state.former.events += 1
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
    state.round_events = 0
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
    if not state.is_on_trial:
        _trust(state, second)
        state.advance.earlier = earlier
    # A stream that has slowed down would otherwise leap for ever, and never end a round.
    for time in vote.time[: min(vote.sources, QUORUM)]:
        now.span = max(now.span, float(mark - time) * ROUND_EVENTS / (QUORUM // 2))
    state.ahead_events -= vote.events
    state.advance.events += vote.events
    state.former.events += vote.events
    _note_pause(now, mark)
    _land(state, vote, max(mark, now.clock), second)
    _review(state, second)


@inner
def _can_undo(advance: Record, time: int) -> bool:
    can_undo: bool = advance.gap[0] <= time < advance.gap[1]
    return can_undo


@inner
def _return_if_carried(state: Record, second: int) -> None:
    vote = state.backward
    mark = _median(vote)
    is_on_trial = _can_undo(state.advance, mark)
    advance = state.advance if is_on_trial else state.former
    if vote.events <= (TRIAL_RETURN_SHARE if is_on_trial else RETURN_SHARE) * advance.events:
        return
    state.ahead_events += advance.events
    state.late_events -= vote.events
    state.returns += 1
    is_from_nowhere = advance.gap[0] == NOWHERE
    if not is_from_nowhere:
        state.now = advance.start
    _land(state, vote, mark, second)
    if is_from_nowhere:
        _start_relations(state)
    else:
        state.now.clock = max(state.now.clock, advance.start.clock)
    advance.gap[0] = advance.gap[1] = 0
    _trust(state, second)


@kernel
def _advance(states: Array, events: Events, nodes: Array, second: int) -> None:
    state = states[0]
    now, reach = state.now, _reach(state, second)
    for event, time in enumerate(events.time):
        source = nodes[events.source[event]].number
        if not state.events:
            # The start is a leap from nowhere, which the first round confirms.
            now.mark = now.clock = state.former.gap[1] = time
            state.former.gap[0] = NOWHERE
            _start_relations(state)
            _trust(state, second)
        state.events += 1
        known = state.sources
        if known < len(state.source) and _place_of(state.source, known, source) == known:
            state.source[known], state.sources = source, known + 1
        # A thin tail widens the reach, which must not hide the events that would undo it.
        is_late = now.mark - time > (
            min(reach, state.advance.reach) if state.is_on_trial else reach
        )
        events.lateness[event] = LATE if is_late else BEHIND if time < now.clock else LATEST
        events.horizon[event] = _horizon(state, reach)
        relation = events.relation[event]
        if state.relation_clocks[relation] <= time <= events.horizon[event]:
            state.relation_clocks[relation] = time
            if is_late:
                events.lateness[event] = LATE_IN_ORDER
        if is_late:
            state.late_events += 1
            is_in_gap = _can_undo(state.advance, time) or _can_undo(state.former, time)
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
        now, start = state["now"], state["advance"]["start"]
        return Reading(
            clock=int(now["clock"]),
            horizon=_horizon(state, _reach(state, self.ticks_per_second)),
            is_confirmed=bool(state["former"]["gap"][0] != NOWHERE),
            trusted_mark=int(start["mark"]),
            trusted_clock=int((start if state["is_on_trial"] else now)["clock"]),
            gaps=[tuple(state[name]["gap"].tolist()) for name in ("advance", "former")],
            returns=int(state["returns"]),
        )

    def end_trial(self) -> None:
        """For one who knows that the clock is right."""
        state = self.array[0]
        if state["is_on_trial"]:
            advance, state["is_on_trial"] = state["advance"], False
            advance["start"], advance["earlier"] = state["now"], state["events"]
            advance["events"] = advance["gap"] = 0

    def doubt(self) -> None:
        """Until the next round, events of any earlier time can bring it back."""
        former = self.array[0]["former"]
        former["gap"], former["events"] = (NOWHERE, self.array[0]["now"]["mark"]), 0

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
