"""One `streamer run`: open the state, learn the files, follow the topics, commit and export."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from streamer.config import Settings
from streamer.engine.opening import Header, OpenState, log_unused, open_state, settings_for
from streamer.errors import SettingsError
from streamer.service.control import ControlServer
from streamer.service.lending import lend_running
from streamer.service.lifecycle import UNHEALTHY_AFTER_SECONDS, Lifecycle
from streamer.service.loading import (
    load_torch_and_numba,
    loading_for_good,
    meanwhile,
    switching_threads,
)
from streamer.snapshots.claiming import claim_for_run
from streamer.sources.files import FileSource
from streamer.sources.kafka.address import Topics
from streamer.sources.kafka.group import with_group_named
from streamer.sources.node_files import plan_node_files
from streamer.sources.rulebook import Rulebook
from streamer.sources.start import read_start
from streamer.sources.stdin import StreamSource
from streamer.sources.times import TimeBase
from streamer.surprise.outlets import open_outlet

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer
    from streamer.service.intake import Intake
    from streamer.service.schedule import SnapshotSchedule
    from streamer.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

STDIN = "-"
UNPURGED = "Erased nodes stay in the state's files until the next run, or `streamer erase`"
# After a stop signal; it leaves time to close within the 10 s that supervisors usually allow.
LAST_SNAPSHOT_SECONDS = 5.0
# While the engine loads, the thread that reads a file asks for the GIL after each call to Arrow.
GIL_SWITCH_SECONDS = 0.00002

# Given a label, a context that shows progress when called with what is done and the total.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int | None], None]]]


@dataclass(frozen=True)
class Plan:
    state: Path
    config: Mapping[str, Any]
    files: Sequence[str] = ()
    nodes: Sequence[str] = ()  # files of node records
    topics: Topics | None = None
    export: Path | None = None
    surprise: Path | Topics | None = None
    listen: tuple[str, int] | None = None
    rehearsal: bool = True
    until_caught_up: bool = False
    accept_gap: bool = False
    start_at: str | None = None

    @property
    def is_endless(self) -> bool:
        return self.topics is not None and not self.until_caught_up


@dataclass(frozen=True)
class Summary:
    gained: dict[str, int]  # by how much each of the ledger's counts has grown
    already_read: int
    status: dict[str, Any]
    exported: bool
    limit_fault: str | None  # why a daemon last rejected a record for a limit of the state


class _File(NamedTuple):
    name: str
    book: Rulebook
    is_read_anew: bool = False
    positions: Mapping[str, Any] = {}  # to be stored with its records

    def open(self, times: TimeBase, positions: Mapping[str, Any]) -> FileSource:
        return FileSource(Path(self.name), times, {} if self.is_read_anew else positions, self.book)


def _loaded_engine(state: OpenState, config: Mapping[str, Any]) -> "Streamer":
    load_torch_and_numba()

    from streamer.engine.streamer import Streamer
    from streamer.kernels import is_first_start

    if is_first_start():
        log.info("Compiling kernels, which takes about half a minute on the first start")
    return Streamer(state, config)


class Run:
    """The engine takes seconds to load, so all that can be refused or answered comes before it."""

    def __init__(self, plan: Plan, life: Lifecycle, progress: Progress) -> None:
        self.plan, self._life, self._progress = plan, life, progress
        self.engine: Streamer | None = None
        self.topics: KafkaSource | None = None
        self.schedule: SnapshotSchedule | None = None
        self._files: list[_File] = []
        self._limit_fault: str | None = None
        self._first_file: Future[tuple[FileSource, TimeBase]] | None = None

    def why_not_healthy(self) -> str | None:
        seconds = self._life.seconds_since_turn()
        return f"stuck for {seconds:.0f} s" if seconds > UNHEALTHY_AFTER_SECONDS else None

    def why_not_ready(self) -> str | None:
        if not self._life.has_started:
            return "restoring the state and compiling"
        if self._life.signal:
            return "stopping"
        return "not connected to Kafka" if self.topics and not self.topics.is_connected else None

    def engine_if_started(self) -> "Streamer | None":
        return self.engine if self._life.has_started else None

    def execute(self) -> Summary:
        with ExitStack() as resources:
            resources.callback(self._warn_if_unpurged)
            with self._life.preparing(), loading_for_good():
                engine, intake = self._start(resources)
            self._life.has_started = True
            before = engine.ledger.counts() | engine.vitals.time_counts()
            misses = engine.ledger.missed_erasures
            already_read = sum(self._learn_file(engine, intake, file) for file in self._files)
            if self.topics and not self._life.signal:
                self._follow(engine, intake, self.topics)
            exported = self._finish(engine, intake)
            status = engine.status()
            log_unused(engine.settings, status)
        gained = {name: status[name] - count for name, count in before.items()}
        gained["missed_erasures"] = engine.ledger.missed_erasures - misses
        return Summary(gained, already_read, status, exported, self._limit_fault)

    def _list_files(self, settings: Settings, positions: Mapping[str, Any]) -> list[_File]:
        names, book = self.plan.nodes, Rulebook(settings, is_for_nodes=True)
        planned = iter(plan_node_files([name for name in names if name != STDIN], positions))
        files = [_File(name, book, *(() if name == STDIN else next(planned))) for name in names]
        return files + [_File(name, Rulebook(settings)) for name in self.plan.files]

    def _warn_if_unpurged(self) -> None:
        if self.engine and self.engine.ledger.unpurged_since is not None:
            log.warning(UNPURGED)

    def _start(self, resources: ExitStack) -> tuple["Streamer", "Intake"]:
        plan = self.plan
        state = resources.enter_context(open_state(plan.state, plan.config, create=True))
        control = resources.enter_context(ControlServer(plan.state))
        if plan.export:
            claim_for_run(plan.export, state)
        settings = settings_for(plan.config, state.header)
        if settings.snapshot.period != "none" and not plan.export:
            raise SettingsError(
                "snapshot.period is set, and a period that has passed cannot be exported later; "
                "give --export, or set snapshot.period=none"
            )
        if plan.start_at is not None:
            read_start(plan.start_at, TimeBase(settings.time.unit), Rulebook(settings))
        outlet = None
        if plan.surprise:
            outlet = resources.enter_context(open_outlet(plan.surprise, settings.kafka))
        if plan.topics:
            from streamer.sources.kafka.source import KafkaSource

            identity = state.store.identify()
            source = KafkaSource(
                plan.topics,
                with_group_named(settings, f"{identity.id} {identity.path}"),
                until_caught_up=plan.until_caught_up,
                accept_gap=plan.accept_gap,
            )
            self.topics = resources.enter_context(source)
        if plan.listen:
            from streamer.service.metrics import registry_for
            from streamer.service.probes import listening

            probes = {"/healthz": self.why_not_healthy, "/readyz": self.why_not_ready}
            resources.enter_context(
                listening(plan.listen, registry_for(self), probes, self.engine_if_started)
            )
        with switching_threads(GIL_SWITCH_SECONDS):
            self._begin_first_file(settings, state.header)
            engine = self.engine = resources.enter_context(_loaded_engine(state, plan.config))

        from streamer.engine.warm_up import warm_up
        from streamer.service.intake import Intake
        from streamer.service.schedule import SnapshotSchedule
        from streamer.snapshots.export import erase_and_export, export

        engine.purges.holds_up_closing = False  # A stop signal could not cut that short.
        if not plan.rehearsal:
            engine.suspend_rehearsal()
        if self.topics:
            engine.commits.on_commit = self.topics.mirror
        if plan.topics or plan.listen:
            warm_up(engine.settings, engine.device.device)
        intake = Intake(engine, self._life, plan.export, outlet, plan.start_at)
        if plan.export and plan.is_endless:
            self.schedule = resources.enter_context(SnapshotSchedule(engine, plan.export))
        verbs: dict[str, Callable[..., Any]] = {
            "status": engine.report,
            "export": lambda folder, choices: str(export(engine, Path(folder), choices)),
            "backup": lambda: lend_running(engine, state.store),
            "query": engine.queries.ask,
            "erase_and_export": lambda type, ids: erase_and_export(engine, type, ids),
        }
        resources.enter_context(control.answering(verbs))
        return engine, intake

    def _begin_first_file(self, settings: Settings, header: Header | None) -> None:
        """It is read while the engine loads, by the positions and times that it will have."""
        times = TimeBase(settings.time.unit, header.time_base if header else None)
        positions = dict(header.ledger.positions) if header else {}
        files = self._files = self._list_files(settings, positions)
        if files and files[0].name != STDIN:
            self._first_file = meanwhile(lambda: (files[0].open(times, positions), times))

    def _learn_file(self, engine: "Streamer", intake: "Intake", file: _File) -> int:
        """Returns how many of its records had been read before."""
        from streamer.service.limit_guard import stop_at_limit

        if self._life.signal:
            return 0
        with (
            self._progress(f"Learning {Path(file.name).name}") as show,
            self._open(engine, file) as source,
        ):
            before = engine.ledger.records
            if file.name != STDIN:
                with self._life.preparing():
                    engine.limits().require(source)
            for delivery in source:
                if file.name == STDIN:
                    stop_at_limit(engine, delivery)
                intake.apply(replace(delivery, positions={**delivery.positions, **file.positions}))
                show(engine.ledger.records - before, source.unread)
                if self.schedule:
                    self.schedule.begin_if_due()
                if not self._life.turn():
                    break
            return source.already_read

    def _open(self, engine: "Streamer", file: _File) -> FileSource | StreamSource:
        if file.name == STDIN:
            return StreamSource(sys.stdin.buffer, engine.times, file.book)
        # Opening reads the whole file, which can take longer than a stop signal should wait.
        engine.commit()
        with self._life.preparing():
            if not self._first_file:
                return file.open(engine.times, engine.ledger.positions)
            (source, times), self._first_file = self._first_file.result(), None
        engine.times.become(times)
        return source

    def _follow(self, engine: "Streamer", intake: "Intake", topics: "KafkaSource") -> None:
        from streamer.service.following import Follower

        topics.start(engine.times, engine.ledger.positions)
        # The last run may have been killed between a commit and its mirroring.
        topics.mirror(engine.ledger.positions)
        follower = Follower(engine, intake, topics, is_live=self.plan.is_endless)
        follower.follow(self._life, self.schedule)
        self._limit_fault = follower.limit_watch.fault

    def _finish(self, engine: "Streamer", intake: "Intake") -> bool:
        """Returns whether it exported the finished input."""
        from streamer.snapshots.export import export

        if not self._life.signal:
            intake.finish()
            with self._progress("Rehearsing") as show:
                for done, left in enumerate(engine.rehearsing()):
                    show(done, done + left)
                    if not self._life.turn():
                        break
        engine.commit()
        if self.schedule:
            self.schedule.finish_by(self._life.signalled_at + LAST_SNAPSHOT_SECONDS)
        if self._life.signal:
            return False
        with self._life.preparing():
            engine.purge()
            if self.plan.export:
                export(engine, self.plan.export)
        return self.plan.export is not None
