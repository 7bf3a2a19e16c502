"""A whole evaluation: links first, then whatever needs the rehearsed vectors."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from streamer.evaluation.links import predict_links, require_test_events
from streamer.evaluation.nodes import Labels
from streamer.evaluation.portrait import Portrait, portrait_of
from streamer.evaluation.replay import Progress, no_progress, replay_of


class Assessment(NamedTuple):
    figures: dict[str, Any]  # JSON values
    portrait: Portrait | None


def assess(
    path: Path,
    config: Mapping[str, Any],
    *,
    frozen: bool = False,
    negatives: str = "random",
    labels_path: Path | None = None,
    with_portrait: bool = False,
    report_progress: Progress = no_progress,
) -> Assessment:
    with ExitStack() as engines:
        replay = engines.enter_context(replay_of(path, config, report_progress))
        labels = Labels(labels_path, replay.events) if labels_path else None
        if not labels:
            require_test_events(replay)
        figures = predict_links(replay, frozen=frozen, negatives=negatives)
        if not labels and not with_portrait:
            return Assessment(figures, None)
        if frozen:
            # Frozen vectors have missed the test period, so they are not those of an export.
            engines.close()
            replay = engines.enter_context(replay_of(path, config, report_progress))
            replay.learn_until(len(replay.events))
        replay.rehearse()
        embeddings = replay.engine.embeddings()
        if labels:
            figures["classification"] = labels.classify(embeddings, replay.engine.settings.seed)
        if not with_portrait:
            return Assessment(figures, None)
        labelled = labels.attached_to(embeddings) if labels else None
        return Assessment(figures, portrait_of(replay, embeddings, labelled))
