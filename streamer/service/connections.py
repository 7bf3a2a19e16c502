"""Uvicorn waits for a request for ever, so silent clients would use up the daemon's descriptors."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS = 10.0


class ImpatientProtocol(H11Protocol):
    """Drops a connection whose next request does not arrive whole in time."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def _await_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_SECONDS, self._drop_unless_answering)

    def _drop_unless_answering(self) -> None:
        if not self.cycle or self.cycle.more_body or self.cycle.response_complete:
            self.transport.abort()
