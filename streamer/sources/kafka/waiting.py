"""Logs a wait: when it starts, now and then while it lasts, and when it ends."""

import logging
import time

logger = logging.getLogger(__name__)

_REMINDER_SECONDS = 30


class Wait:
    def __init__(self, awaited: str) -> None:
        self._awaited = awaited
        self._since: float | None = None
        self._logged_at = 0.0

    def go_on(self, cause: str) -> None:
        now = time.monotonic()
        if self._since is None:
            self._since = self._logged_at = now
            logger.warning("Waiting for %s: %s", self._awaited, cause)
        elif now - self._logged_at >= _REMINDER_SECONDS:
            self._logged_at = now
            waited = now - self._since
            logger.warning("Still waiting for %s after %.0f s: %s", self._awaited, waited, cause)

    def end(self) -> None:
        if self._since is not None:
            logger.info("Reached %s after %.0f s", self._awaited, time.monotonic() - self._since)
            self._since = None
