"""Cases of the `Streamer` class. Each has a process of its own, and times only its calls."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.wide.inputs import Inputs, Request
from benchmarks.wide.measuring import Figure, call, mean_seconds, seconds_of
from streamer import Streamer
from streamer.config import resolve
from streamer.engine.warm_up import warm_up

ROWS, QUERIES = 2000, 200
FORMS: dict[str, Callable[[pa.Table], Any]] = {
    "arrow": pa.table,
    "dataframe": pa.Table.to_pandas,
    "dicts": pa.Table.to_pylist,
}

Config = Mapping[str, Any]


def learn(inputs: Inputs, form: str = "arrow", config: Config | None = None) -> Figure:
    """All events in one call, in memory and with no rehearsal."""
    return call(_learn, inputs.file(), form, {"rehearsal.enabled": False, **(config or {})})


def learn_rows(inputs: Inputs) -> Figure:
    return call(_learn_rows, inputs.own_state(), inputs.later_events(ROWS).to_pylist())


def rehearse(inputs: Inputs) -> Figure:
    return call(_rehearse, inputs.file())


def query(inputs: Inputs, verb: str) -> Figure:
    return call(_query, inputs.state, verb, inputs.requests(verb, QUERIES))


def query_spilled(inputs: Inputs, verb: str) -> Figure:
    return call(_query, inputs.spilled_state, verb, inputs.requests(verb, QUERIES))


def score_table(inputs: Inputs) -> Figure:
    return call(_score_table, inputs.state, inputs.file())


def embeddings(inputs: Inputs) -> Figure:
    return call(_embeddings, inputs.state)


def commit(inputs: Inputs) -> Figure:
    return call(_commit, inputs.scratch / "state", inputs.file())


def reopen(inputs: Inputs) -> Figure:
    return call(_reopen, inputs.state)


def _warm(state: Path | None = None, config: Config | None = None) -> Streamer:
    config = {"device": "cpu", **(config or {})}
    warm_up(resolve(config))
    return Streamer(state, config)


def _learn_whole(engine: Streamer, events: Any) -> None:
    before = engine.ledger.counts()["events"]
    engine.learn(events)
    # `status` waits for the steps that are queued.
    if (learned := engine.status()["events"] - before) != len(events):
        raise RuntimeError(f"learned {learned:,} of {len(events):,} events")


def _learn(file: Path, form: str, config: Config) -> float:
    with _warm(config=config) as engine:
        return seconds_of(_learn_whole, engine, FORMS[form](pq.read_table(file)))


def _learn_rows(state: Path, rows: list[Request]) -> float:
    with _warm(state) as engine:
        return mean_seconds(engine.learn, [[row] for row in rows])


def _rehearse(file: Path) -> float:
    with _warm() as engine:
        _learn_whole(engine, pq.read_table(file))
        return seconds_of(lambda: (engine.rehearse(), engine.status()))


def _query(state: Path, verb: str, requests: list[Request]) -> float:
    with _warm(state) as engine:
        return mean_seconds(lambda request: getattr(engine, verb)(**request), requests)


def _score_table(state: Path, file: Path) -> float:
    with _warm(state) as engine:
        return seconds_of(engine.score, pq.read_table(file).drop_columns("timestamp"))


def _embeddings(state: Path) -> float:
    with _warm(state) as engine:
        return seconds_of(engine.embeddings)


def _commit(state: Path, file: Path) -> float:
    with _warm(state, {"commit.every": "1h", "rehearsal.enabled": False}) as engine:
        _learn_whole(engine, pq.read_table(file))
        return seconds_of(engine.commit)


def _reopen(state: Path) -> float:
    _warm().close()
    return seconds_of(lambda: Streamer(state).close())
