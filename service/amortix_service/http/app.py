"""The FastAPI application."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from amortix.errors import AmortixError
from amortix.wire import ErrorReply, Problem
from amortix_service.http import health_routes, inference_routes, openapi
from amortix_service.http.bodies import error_reply, reply
from amortix_service.http.operations import Endpoint
from amortix_service.service import Service

OPERATIONS = [*inference_routes.OPERATIONS, *health_routes.OPERATIONS]


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await service.catalog.warm_up()
        yield
        await asyncio.to_thread(service.engine.close)

    routes = [Route(o.path, Endpoint(o, service), methods=[o.method], name=o.name) for o in OPERATIONS]
    app = FastAPI(title="Amortix", lifespan=lifespan, redoc_url=None, redirect_slashes=False)
    app.router.routes[:0] = routes
    app.openapi = cache(lambda: openapi.describe(OPERATIONS))  # type: ignore[method-assign]
    app.add_exception_handler(HTTPException, _no_route)
    app.add_exception_handler(Exception, _fault)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "not_found" if error.status_code == 404 else "method_not_allowed"
    problem = Problem(code, f"{error.detail}; /docs lists the routes")
    return reply(ErrorReply(problem), error.status_code, dict(error.headers or {}))


async def _fault(request: Request, error: Exception) -> Response:
    return error_reply(AmortixError("the server failed; its log has the cause"))
