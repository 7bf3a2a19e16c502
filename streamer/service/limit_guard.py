"""What a run does when a stream, which cannot be checked ahead, passes a limit of the state."""

import logging
import time

from streamer.engine.streamer import Streamer
from streamer.errors import InputError
from streamer.events import Delivery, place_name
from streamer.graph.layout import MAX_RELATIONS

log = logging.getLogger(__name__)

# As in the alert StreamerRelationsFilling.
FILLING_SHARE = 0.8
LOG_SECONDS = 10.0


def stop_at_limit(engine: Streamer, delivery: Delivery) -> None:
    """Raises before a delivery that does not fit, so the state's position stays in front of it."""
    if fault := engine.limits().fault_in(delivery):
        raise InputError(f"{fault}. {_what_is_left(delivery)}")


def _what_is_left(delivery: Delivery) -> str:
    if delivery.positions:
        return "The run stopped before that record, and the next goes on from there"
    batches = [delivery.events, *([delivery.nodes.batch] if delivery.nodes else [])]
    first = min((batch.place for batch in batches if len(batch)), key=lambda places: places[0])
    place = place_name(delivery.origin, first, 0)
    return f"Nothing from {place} on has been learned, so send that part again"


class LimitWatch:
    """For a daemon. One wrong producer must not stop it, so it rejects what does not fit."""

    def __init__(self, engine: Streamer) -> None:
        self._engine = engine
        self.fault: str | None = None  # the latest
        self._next_log, self._has_warned = 0.0, False

    def note(self, delivery: Delivery) -> None:
        """Before the delivery is applied."""
        if fault := self._engine.limits().fault_in(delivery):
            self.fault = fault
            if time.monotonic() >= self._next_log:
                self._next_log = time.monotonic() + LOG_SECONDS
                log.error("%s. Such records are being rejected", fault)

    def warn_if_filling(self) -> None:
        count = self._engine.vitals.relations()
        if count >= FILLING_SHARE * MAX_RELATIONS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The state has %d of at most %d relations; check that relation, src_type and "
                "dst_type hold no ids. `streamer drop-relation` takes out the wrong ones",
                count,
                MAX_RELATIONS,
            )
