"""The name of the consumer group that mirrors a state's offsets."""

import hashlib
import logging

from msgspec.structs import replace

from streamer.config import Settings

log = logging.getLogger(__name__)

AUTO = "auto"
PREFIX = "streamer-"


def with_group_named(settings: Settings, state: str) -> Settings:
    """`auto` becomes a name of its own for each `state`, a text that tells it from all others.

    The result is not for storing: a copy of the state would inherit the name.
    """
    group = settings.kafka.group
    if group == AUTO:
        group = PREFIX + hashlib.sha256(state.encode()).hexdigest()[:12]
    if group:
        log.info("Offsets are mirrored to the consumer group %s", group)
    return replace(settings, kafka=replace(settings.kafka, group=group))
