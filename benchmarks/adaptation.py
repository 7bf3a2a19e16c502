"""How many events the model needs to follow a change in behaviour, when young and when old.

Run it as `python -m benchmarks.adaptation --events 200000000`. Memory does not grow with that.

Nine events in ten go to an item of one group, and the rest to any item. At first the group is the
user's own. Then *tastes* change: the items are dealt into new groups, which the vectors must
follow. Then the *habit* changes: all users follow a passing trend, which the shared weights must
learn.
"""

import resource
import time
from collections.abc import Iterator

import click
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.machine import GB, IS_LINUX, describe_machine
from benchmarks.public_sets import print_markdown
from streamer import Streamer
from streamer.sources.tables import deliver_table

USERS, ITEMS, GROUPS = 1000, 400, 20
STRAY_SHARE = 0.1
EVENTS_PER_TREND = 1000
YOUNG = 1_000_000
EVENTS_PER_ROUND = 8192
# The last events of a round are scored, before they are learned, against random items.
PROBED, RIVALS = 512, 4
# Chance has an AUC of 0.5, and knowing the group 0.93.
RECOVERED_AUC = 0.85
INTENSITY, VECTORS = 0, 1


class Shop:
    """A stream with a second between events, and a model that learns it."""

    def __init__(self, engine: Streamer, seed: int) -> None:
        self._engine, self._draws = engine, np.random.default_rng(seed)
        self._tastes = self._draws.integers(GROUPS, size=USERS)
        self._items = np.arange(ITEMS)  # every GROUPS-th of these is in one group
        self._trends = self._draws.permutation(GROUPS)
        self._follows_trends = False
        self.events = 0

    def change_tastes(self) -> None:
        self._draws.shuffle(self._items)

    def change_habit(self) -> None:
        self._follows_trends = True

    def learn(self, count: int) -> None:
        for start in range(0, count, 8 * EVENTS_PER_ROUND):
            self._engine.learn(self._next(min(count - start, 8 * EVENTS_PER_ROUND)))

    def round(self) -> NDArray[np.float64]:
        """The AUC of the intensity and of the vectors alone, at the round's end."""
        self.learn(EVENTS_PER_ROUND - PROBED)
        engine = self._engine
        delivery = deliver_table(self._next(PROBED), engine.times, engine.rulebook)
        rivals = pa.array(self._draws.integers(ITEMS, size=PROBED * RIVALS))
        scores = engine.score_and_apply(delivery, rivals.cast(pa.large_string()))
        auc: NDArray[np.float64] = (1 + np.sign(scores[:, :1] - scores[:, 1:]).mean((0, 1))) / 2
        return auc

    def recovery(self, terms: list[int], patience: int) -> list[int | None]:
        """For each term, the events until its AUC has recovered; None if it has not by then."""
        start, needed = self.events, dict[int, int]()
        while len(needed) < len(terms) and self.events - start < patience:
            auc = self.round()
            needed = {t: self.events - start for t in terms if auc[t] >= RECOVERED_AUC} | needed
        return [needed.get(term) for term in terms]

    def _next(self, count: int) -> pa.Table:
        draws, times = self._draws, self.events + np.arange(count)
        self.events += count
        users, items = draws.integers(USERS, size=count), draws.integers(ITEMS, size=count)
        groups = self._tastes[users]
        if self._follows_trends:
            groups = self._trends[times // EVENTS_PER_TREND % GROUPS]
        items = np.where(draws.random(count) < STRAY_SHARE, items, items - items % GROUPS + groups)
        types = {"src_type": pa.repeat("user", count), "dst_type": pa.repeat("item", count)}
        return pa.table({"timestamp": times, "src": users, "dst": self._items[items], **types})


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(min=1), default=10_000_000, show_default=True)
@click.option("--patience", type=click.IntRange(min=1), default=3_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--rehearsal/--no-rehearsal", default=True)
def main(events: int, patience: int, seed: int, rehearsal: bool) -> None:
    click.echo(describe_machine())
    columns = "Events before", "AUC: intensity, vectors", "New tastes: intensity", "Vectors"
    print_markdown(
        [*columns, "New habit", "Peak memory", "Time"],
        (list(cells(age, patience, seed, rehearsal)) for age in sorted({YOUNG, events})),
    )


def cells(age: int, patience: int, seed: int, rehearsal: bool) -> Iterator[str]:
    started = time.perf_counter()
    with Streamer(config={"seed": seed, "rehearsal.enabled": rehearsal}) as engine:
        shop = Shop(engine, seed)
        shop.learn(age - EVENTS_PER_ROUND)
        yield f"{age:,}"
        yield ", ".join(f"{auc:.2f}" for auc in shop.round())
        shop.change_tastes()
        needed = shop.recovery([INTENSITY, VECTORS], patience)
        shop.change_habit()
        for count in needed + shop.recovery([INTENSITY], patience):
            yield f"over {patience:,}" if count is None else f"{count:,}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if IS_LINUX else 1)
    yield f"{peak / GB:.2f} GB"
    yield f"{time.perf_counter() - started:.0f} s"


if __name__ == "__main__":
    main()
