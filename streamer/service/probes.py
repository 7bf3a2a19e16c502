"""The HTTP listener: `/metrics`, `/healthz` and `/readyz`."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from streamer.errors import SettingsError

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.05

# Returns what is wrong, or None.
Probe = Callable[[], str | None]


def parse_address(text: str) -> tuple[str, int]:
    """`HOST:PORT`, `[IPV6]:PORT`, or `PORT` or `:PORT` for loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SettingsError(f"--listen {text}: write HOST:PORT, or only PORT for loopback")
    return host.strip("[]") or LOOPBACK, int(port)


class _Handler(MetricsHandler):
    server: "_Server"
    timeout = 10

    def do_GET(self) -> None:  # noqa: N802
        path = urlsplit(self.path).path
        if path == "/metrics":
            self.registry = self.server.registry
            super().do_GET()
        elif path not in self.server.probes:
            self._reply(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
        elif fault := self.server.probes[path]():
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, fault)
        else:
            self._reply(HTTPStatus.OK, "ok")

    def _reply(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class _Server(ThreadingHTTPServer):
    def __init__(
        self, address: tuple[str, int], registry: CollectorRegistry, probes: Mapping[str, Probe]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.registry, self.probes = registry, probes
        super().__init__(address, _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("An HTTP request failed", exc_info=True)


@contextmanager
def listening(
    address: tuple[str, int], registry: CollectorRegistry, probes: Mapping[str, Probe]
) -> Iterator[None]:
    try:
        server = _Server(address, registry, probes)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {address[0]}:{address[1]}: {error.strerror}; choose another --listen"
        ) from None
    with server:
        threading.Thread(None, server.serve_forever, "streamer-http", (POLL_SECONDS,)).start()
        log.info("Serving /metrics, /healthz and /readyz on %s:%d", address[0], server.server_port)
        try:
            yield
        finally:
            server.shutdown()
