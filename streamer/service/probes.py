"""The HTTP listener: `/metrics`, `/healthz` and `/readyz`, and the queries beside them."""

import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from streamer.errors import SettingsError
from streamer.service.loading import switching_threads

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from streamer.service.api import Probe
    from streamer.service.query_routes import EngineIfReady

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
LAST_REQUESTS_SECONDS = 1
GIL_SWITCH_SECONDS = 0.0002  # A query asks for the GIL dozens of times.


def parse_address(text: str) -> tuple[str, int]:
    """`HOST:PORT`, `[IPV6]:PORT`, or `PORT` or `:PORT` for loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SettingsError(f"--listen {text}: write HOST:PORT, or only PORT for loopback")
    return host.strip("[]") or LOOPBACK, int(port)


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host, port), family=family, dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6()
        )
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --listen"
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its head's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def listening(
    address: tuple[str, int],
    registry: "CollectorRegistry",
    probes: "Mapping[str, Probe]",
    engine: "EngineIfReady",
) -> Iterator[int]:
    """Yields the port."""
    import uvicorn

    from streamer.service.access import Access, read_token
    from streamer.service.api import application
    from streamer.service.connections import ImpatientProtocol

    token = read_token()
    with _bind(*address) as listener:
        host, port = listener.getsockname()[:2]
        access = Access(host, token)
        config = uvicorn.Config(
            application(registry, probes, engine, access),
            http=ImpatientProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=LAST_REQUESTS_SECONDS,
        )
        logging.getLogger("uvicorn").parent = log  # so that its errors take the daemon's format
        server = uvicorn.Server(config)
        thread = threading.Thread(None, server.run, "streamer-http", ([listener],), daemon=True)
        thread.start()
        log.info("Serving /metrics, /healthz and /readyz on %s:%d; %s", host, port, access.summary)
        try:
            with switching_threads(GIL_SWITCH_SECONDS):
                yield port
        finally:
            server.should_exit = True
            thread.join()
