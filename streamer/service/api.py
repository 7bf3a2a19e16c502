"""The HTTP application. Probes and metrics wait neither for the engine nor for a query."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from streamer.service.access import Access
from streamer.service.control import MAX_REQUEST_BYTES
from streamer.service.query_routes import EngineIfReady, add_queries

# Returns what is wrong, or None.
Probe = Callable[[], str | None]


def application(
    registry: CollectorRegistry, probes: Mapping[str, Probe], engine: EngineIfReady, access: Access
) -> FastAPI:
    app = FastAPI(
        title="streamer",
        summary="Live queries of node embeddings.",
        version=version("streamer"),
        max_body_size=MAX_REQUEST_BYTES,
        # These pages would run scripts from another site.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": content_type})

    for path, probe in probes.items():
        app.get(path, name=path.strip("/"), response_class=PlainTextResponse)(_probing(probe))
    add_queries(app, engine, access)
    return app


def _probing(probe: Probe) -> Callable[[], Awaitable[Response]]:
    async def respond() -> Response:
        if fault := probe():
            return PlainTextResponse(f"{fault}\n", HTTPStatus.SERVICE_UNAVAILABLE)
        return PlainTextResponse("ok\n")

    return respond
