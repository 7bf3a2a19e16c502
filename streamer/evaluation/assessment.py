"""A whole evaluation: links first, then whatever needs the rehearsed vectors."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from streamer.errors import InputError
from streamer.evaluation.links import predict_links
from streamer.evaluation.nodes import Labels, nodes_of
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
        labels = Labels(labels_path, nodes_of(replay.events)) if labels_path else None
        needs_vectors = labels is not None or with_portrait
        if replay.events.time[0] == replay.events.time[-1] and not needs_vectors:
            raise InputError(
                f"{path}: nothing to test on, because all events have one timestamp; "
                "to judge the vectors of a static graph, give labels of nodes with --labels"
            )
        figures = predict_links(replay, frozen=frozen, negatives=negatives)
        if not needs_vectors:
            return Assessment(figures, None)
        if frozen and figures["events"]:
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
