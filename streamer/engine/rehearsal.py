"""How much rehearsal the stream has earned, and how much of it is due now."""

from dataclasses import dataclass

from streamer.examples import WALKS_PER_GROUP

WALKS_PER_EVENT = 32
# Credit stops growing here: more would add little, and keep a finished run waiting.
MOST_WALKS_PER_NODE = 60
MOST_WALKS = 2_000_000
# Under load, one walk is made for this many events.
EVENTS_PER_BUSY_WALK = 8
# A small graph gets this many steps in all, whatever it has earned.
LEAST_STEPS = 200
MOST_GROUPS = 32
# While events flow, they wait for each step and for the commit of its rows.
GROUPS_UNDER_LOAD, GROUPS_WHEN_HURRIED = 8, 2
# Of a step's walks, these also train an encoder with weights.
ENCODED_WALKS = WALKS_PER_GROUP
# The labelled nodes of a step, and the steps that a label earns, up to LEAST_STEPS.
LESSON_SIZE, STEPS_PER_LABEL = 128, 8


@dataclass
class RehearsalCredit:
    credit: int = 0  # walks
    busy_events: int = 0  # events not yet repaid with walks under load
    walks: int = 0
    steps: int = 0
    label_steps: int = 0  # still owed

    def earn(self, events: int, nodes: int) -> None:
        limit = min(MOST_WALKS_PER_NODE * nodes, MOST_WALKS)
        self.credit = min(self.credit + WALKS_PER_EVENT * events, limit)
        self.busy_events += events

    def earn_for_records(self, records: int, labels: int, nodes: int) -> None:
        self.earn(records, nodes)
        self.label_steps = min(self.label_steps + STEPS_PER_LABEL * labels, LEAST_STEPS)

    def is_in_last_round(self, nodes: int) -> bool:
        """Whether the steps left will start from each node only about once more."""
        return (self.steps_left(nodes) - 1) * _step_groups(nodes) * WALKS_PER_GROUP < nodes

    def due_under_load(self, nodes: int) -> int:
        """Groups of walks for one step now. It waits for a few, because a small step is costly."""
        groups = self.busy_events // (EVENTS_PER_BUSY_WALK * WALKS_PER_GROUP)
        if groups < min(_step_groups(nodes), GROUPS_UNDER_LOAD):
            return 0
        self.busy_events %= EVENTS_PER_BUSY_WALK * WALKS_PER_GROUP
        return groups

    def due_when_idle(self, nodes: int) -> int:
        return _step_groups(nodes) if self.steps_left(nodes) else 0

    def due_when_hurried(self, nodes: int) -> int:
        return min(self.due_when_idle(nodes), GROUPS_WHEN_HURRIED)

    def steps_left(self, nodes: int) -> int:
        earned = -(-self.credit // (_step_groups(nodes) * WALKS_PER_GROUP))
        return max(earned, LEAST_STEPS - self.steps, self.label_steps) if nodes else 0

    def spend(self, groups: int) -> None:
        self.credit = max(self.credit - groups * WALKS_PER_GROUP, 0)
        self.walks += groups * WALKS_PER_GROUP
        self.steps += 1
        self.label_steps = max(self.label_steps - 1, 0)


def _step_groups(nodes: int) -> int:
    """A step starts from at most a quarter of the nodes, so that its updates seldom collide."""
    return min(max(nodes // (4 * WALKS_PER_GROUP), 1), MOST_GROUPS)
