"""The FastAPI application. `python -m graphkiln_service.app` prints its schema, for openapi/openapi.json."""

import contextlib
import copy
import json
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute

from graphkiln_service import playground, service
from graphkiln_service.errors import ServiceError
from graphkiln_service.routes import compile, docs, execute, schema, status
from graphkiln_service.routes.exchange import ProblemResponse
from graphkiln_service.routes.gate import Gate
from graphkiln_service.routes.observer import Observer
from graphkiln_service.settings import Settings


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        self.openapi_schema = self.openapi_schema or schema.complete(super().openapi())
        return self.openapi_schema


def create_app(settings: Settings) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with service.running(settings) as running:
            yield {"service": running}

    app = _App(
        title="Graphkiln",
        summary="Compiles serialized graphs to native kernels, and runs them.",
        version=version("graphkiln"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={ServiceError: _on_error, HTTPException: _on_no_route},
    )
    app.add_middleware(Gate, settings=settings)
    app.add_middleware(Observer)
    # The busiest first, and side by side: a nested router is matched twice.
    routes = [route for part in (execute, compile, status, docs, playground) for route in part.router.routes]
    app.router.routes[:0] = [served for route in routes for served in _with_head(route)]
    return app


def _with_head(route: BaseRoute) -> list[BaseRoute]:
    """What answers GET answers HEAD too. A copy of the route does, so that the schema lists each operation once."""
    if not isinstance(route, APIRoute) or route.methods != {"GET"}:
        return [route]
    both = copy.copy(route)
    both.methods, both.include_in_schema = {"GET", "HEAD"}, False
    return [both, route]


async def _on_error(_: Request, error: ServiceError) -> Response:
    return ProblemResponse(error)


async def _on_no_route(request: Request, error: HTTPException) -> Response:
    code = "method-not-allowed" if error.status_code == 405 else "not-found"
    detail = f"there is no {request.method} {request.scope['path']!r}; /openapi.json lists the routes and their methods"
    return ProblemResponse(ServiceError(code, detail), error.headers)


if __name__ == "__main__":
    print(json.dumps(create_app(Settings()).openapi(), indent=1))
