"""What Prometheus sees. Values are read at each scrape, without making the loop wait."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer
    from streamer.service.runner import Run

# Labels are bounded: relations past this many are summed under one, and names are cut.
MOST_RELATIONS = 32
MOST_LABEL_CHARACTERS = 120
OTHER = "(other)"

Samples = float | Mapping[tuple[str, ...], float]


def registry_for(run: "Run") -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(run))
    return registry


def _gauge(name: str, meaning: str, samples: Samples, labels: Sequence[str] = ()) -> Metric:
    return _filled(GaugeMetricFamily(f"streamer_{name}", meaning, labels=labels), samples)


def _counter(name: str, meaning: str, samples: Samples, labels: Sequence[str] = ()) -> Metric:
    return _filled(CounterMetricFamily(f"streamer_{name}", meaning, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for values, sample in samples.items() if isinstance(samples, Mapping) else [((), samples)]:
        family.add_metric(values, sample)
    return family


def _summed(samples: Iterable[tuple[tuple[str, ...], float]]) -> Mapping[tuple[str, ...], float]:
    """By label values cut to length. Those that then coincide are added up."""
    sums: Counter[tuple[str, ...]] = Counter()
    for values, sample in samples:
        sums.update({tuple(value[:MOST_LABEL_CHARACTERS] for value in values): sample})
    return sums


class _Collector:
    def __init__(self, run: "Run") -> None:
        self._run = run

    def collect(self) -> Iterator[Metric]:
        run = self._run
        yield _gauge("ready", "1 if /readyz succeeds.", run.why_not_ready() is None)
        yield _gauge("healthy", "1 if /healthz succeeds.", run.why_not_healthy() is None)
        yield from _disk(run.plan.state)
        if run.topics:
            yield _gauge("kafka_connected", "1 while brokers answer.", run.topics.is_connected)
            lag = _summed(
                ((topic, str(at)), count) for (topic, at), count in run.topics.lag.items()
            )
            yield _gauge("kafka_lag_records", "Offsets not yet read.", lag, ["topic", "partition"])
        if schedule := run.schedule:
            age = time.monotonic() - schedule.fresh_at
            yield _gauge("snapshot_age_seconds", "Since the last snapshot was up to date.", age)
            yield _gauge("snapshot_interval_seconds", "snapshot.every.", schedule.interval_seconds)
            yield _counter("snapshot_failures", "Snapshots that failed.", schedule.failures)
            meaning = "Mean cosine distance between the last two snapshots."
            yield _gauge("snapshot_drift", meaning, schedule.drift)
        if run.engine:
            yield from _progress(run.engine)
            yield from _model(run.engine)


def _disk(state: Path) -> Iterator[Metric]:
    size = 0
    for path in state.rglob("*"):
        with suppress(FileNotFoundError):  # compaction removes files at any moment
            size += path.stat().st_size
    usage = shutil.disk_usage(state)
    yield _gauge("state_bytes", "Size of the state folder.", size)
    yield _gauge("disk_free_bytes", "Free space on the state's volume.", usage.free)
    yield _gauge("disk_size_bytes", "Size of the state's volume.", usage.total)


def _progress(engine: "Streamer") -> Iterator[Metric]:
    from streamer.graph.layout import MAX_RELATIONS  # which loads Numba, as the engine has by now

    vitals = engine.vitals
    records = _summed(((outcome,), count) for outcome, count in vitals.outcomes().items())
    yield _counter("records", "Records since the process started.", records, ["outcome"])
    yield _gauge("events", "Events in the state.", engine.ledger.events)
    stages = _summed(((stage,), spent) for stage, spent in vitals.stage_seconds().items())
    yield _counter("stage_seconds", "Time spent; stages overlap.", stages, ["stage"])
    yield _gauge("nodes", "Nodes in the state.", vitals.nodes())
    yield _gauge("spilled_nodes", "Those of them that are not in memory.", vitals.spilled_nodes())
    yield _gauge("max_nodes", "The limit on nodes in memory.", vitals.node_limit())
    yield _gauge("relations", "Relations in the state.", vitals.relations())
    yield _gauge("max_relations", "The limit on them.", MAX_RELATIONS)
    meaning = "Nodes expired or erased since the process started."
    yield _counter("forgotten_nodes", meaning, vitals.forgotten_nodes())
    counts = vitals.time_counts()
    for name, meaning in {
        "expired_nodes": "Nodes that the state has forgotten for their ttl.",
        "ahead_events": "Events in the state that were dated far ahead of its watermark.",
        "late_events": "Events in the state that were dated well before its watermark.",
        "waiting_node_records": "Node records that are dated after the stream's clock.",
    }.items():
        yield _gauge(name, meaning, counts[name])
    age = engine.commits.age_seconds()
    yield _gauge("commit_age_seconds", "Since everything learned was last durable.", age)
    yield _gauge("commit_interval_seconds", "commit.every.", engine.commits.interval_seconds)
    ledger, purges = engine.ledger, engine.purges
    yield _gauge("erasures", "Erasures that the state has taken.", ledger.erasures)
    yield _gauge("missed_erasures", "Those of them that found no node.", ledger.missed_erasures)
    meaning = "Since the oldest erasure that is still in the state's files."
    yield _gauge("unpurged_age_seconds", meaning, purges.age_seconds())
    yield _gauge("purge_delay_seconds", "erasure.purge_after.", purges.delay_seconds)
    if (clock := vitals.clock()) is not None:
        lag = time.time() - engine.times.unix_seconds(clock)
        yield _gauge("event_time_lag_seconds", "Wall clock less the stream's clock.", lag)


def _model(engine: "Streamer") -> Iterator[Metric]:
    vitals = engine.vitals
    yield _gauge("loss", "Training loss per event, over recent steps.", vitals.loss())
    yield _counter("skipped_steps", "Steps that were not finite.", vitals.skipped_steps())
    yield _gauge("gpu_memory_bytes", "Held by torch; 0 on the CPU.", vitals.gpu_memory_bytes())
    ranking = vitals.ranking()
    names = [name if rank < MOST_RELATIONS else OTHER for rank, (name, _) in enumerate(ranking)]
    named = [(name, sums) for name, (_, sums) in zip(names, ranking, strict=True)]
    yield _counter(
        "ranked_events",
        "A sample of events, ranked among their negatives before they were learned.",
        _summed(((name,), sums.events) for name, sums in named),
        ["relation"],
    )
    yield _counter(
        "reciprocal_rank",
        "Sum of those events' reciprocal ranks.",
        _summed(
            ((name, ranker), getattr(sums, ranker))
            for name, sums in named
            for ranker in ("model", "popularity")
        ),
        ["relation", "ranker"],
    )
    weights = _summed(vitals.metapath_weights(MOST_RELATIONS))
    yield _gauge("metapath_weight", "Sums to 1 per relation.", weights, ["relation", "path"])
    explained = vitals.explanations()
    for label, ranked in ("relation", explained["relations"]), ("path", explained["metapaths"]):
        if ranked:
            weights = _summed(
                ((each["name"] if rank < MOST_RELATIONS else OTHER,), each["weight"])
                for rank, each in enumerate(ranked)
            )
            yield _gauge(f"encoder_{label}_weight", "In the vectors; sums to 1.", weights, [label])
