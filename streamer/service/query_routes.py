"""A route for each query: `POST /v1/VERB`, with JSON both ways."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from streamer.errors import InputError, StateError, UnknownNodeError
from streamer.queries import answers, requests
from streamer.service.access import Access

if TYPE_CHECKING:
    from streamer.engine.streamer import Streamer

EngineIfReady = Callable[[], "Streamer | None"]

MOST_WAITING = 64
ROUTES: dict[str, tuple[type, str]] = {
    "embedding": (answers.Embeddings, "The vectors of nodes"),
    "similar": (answers.Neighbours, "The nodes nearest to one"),
    "recommend": (answers.Recommendations, "A source's likeliest targets"),
    "score": (answers.Scores, "The log-intensities of pairs"),
    "explain": (answers.Explanation, "A pair's score in parts, with the events behind each"),
}
REFUSALS = {
    401: "The token is missing or wrong.",
    403: "The daemon has no token, and this request needs one.",
    404: "The node is unknown.",
    413: "The request is too large.",
    415: "The request is not JSON.",
    422: "The request is malformed, or names no type or relation of the state.",
    503: "The daemon is starting, stopping or has too many queries waiting.",
}


class Refusal(BaseModel):
    detail: str


def _unavailable(reason: str) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, reason, {"Retry-After": "1"})


def _guarded_route(access: Access) -> type[APIRoute]:
    class GuardedRoute(APIRoute):
        """Unlike a dependency, this refuses a stranger before the body is read."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                access.check(request.headers)
                media_type = request.headers.get("content-type", "").partition(";")[0]
                if media_type.strip().lower() != "application/json":
                    raise HTTPException(415, "send JSON, with `Content-Type: application/json`")
                try:
                    return await handle(request)
                except RequestValidationError as error:
                    raise HTTPException(422, requests.describe_faults(error.errors())) from None
                except InputError as error:
                    status = 404 if isinstance(error, UnknownNodeError) else 422
                    raise HTTPException(status, str(error)) from None
                except StateError as error:
                    raise _unavailable(str(error)) from None

            return guarded

    return GuardedRoute


def add_queries(app: FastAPI, engine: EngineIfReady, access: Access) -> None:
    # The engine answers one query at a time. The rest wait here, and take no thread from /metrics.
    turns, places = CapacityLimiter(1), asyncio.Semaphore(1 + MOST_WAITING)

    def endpoint(verb: str) -> Callable[..., Awaitable[Any]]:
        async def respond(request: Any) -> Any:
            if (ready := engine()) is None:
                raise _unavailable("the daemon is still starting")
            if places.locked():
                raise _unavailable("too many queries are waiting")
            async with places:
                return await to_thread.run_sync(ready.queries.answer, verb, request, limiter=turns)

        respond.__annotations__["request"] = requests.BY_VERB[verb]
        return respond

    router = APIRouter(
        prefix="/v1",
        route_class=_guarded_route(access),
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for the description
        responses={code: {"model": Refusal, "description": why} for code, why in REFUSALS.items()},
    )
    for verb, (answer, summary) in ROUTES.items():
        route = router.post(f"/{verb}", operation_id=verb, summary=summary, response_model=answer)
        route(endpoint(verb))
    app.include_router(router)
