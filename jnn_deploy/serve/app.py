"""The application: its routes put together, its page and status, and its refusals."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

import fastapi
import prometheus_client as prometheus
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jnn_deploy._support.pages import assembled
from jnn_deploy.errors import DeviceError, JnnError
from jnn_deploy.options.model import check_names
from jnn_deploy.serve import parameters, schema
from jnn_deploy.serve.camera_routes import add_camera_routes
from jnn_deploy.serve.guard import Guard, Refusal
from jnn_deploy.serve.index_routes import add_index_routes
from jnn_deploy.serve.picture_routes import add_picture_routes
from jnn_deploy.serve.query_routes import add_query_routes
from jnn_deploy.serve.service import Service
from jnn_deploy.serve.store import UnknownQuery

_SEE_SCHEMA = "see /openapi.json"  # the fix, where nothing better is known
_CONTENT_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src blob: data:; media-src blob:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'"
)


def make_app(service: Service, token: str | None = None, local: bool = True) -> fastapi.FastAPI:
    """With `local`, it answers only to the names of the loopback address."""

    @asynccontextmanager
    async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = fastapi.FastAPI(
        title="jnn-serve",
        version=metadata.version("jnn-deploy"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    add_query_routes(app, service)
    add_picture_routes(app, service)
    add_camera_routes(app, service)
    if service.index is not None:
        add_index_routes(app, service, service.index)
    _add_status_routes(app, service)
    for kind in (Refusal, JnnError, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(
            kind, lambda request, error: _error_response(error, request, service)
        )
    app.add_middleware(Guard, token=token, local=local, limits=service.limits)
    app.add_middleware(_RequestCounter, counter=service.requests)
    return app


def _add_status_routes(app: fastapi.FastAPI, service: Service) -> None:
    page = assembled("jnn_deploy.serve", "try.css", "main.js")

    @app.get("/", response_class=HTMLResponse)
    async def front_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_POLICY})

    @app.get("/health", responses=schema.ERRORS)
    async def health() -> dict[str, str | bool | float]:
        if service.fault:
            raise service.fault
        conf = service.search.conf
        return {
            "status": "ready",
            "engine": str(service.detector.engine),
            "conf": service.detector.manifest.conf if conf is None else conf,
            "exclusive": service.search.exclusive is not False,
            "index": service.index is not None,
        }

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(
            prometheus.generate_latest(service.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )


def _error_response(error: Exception, request: Request, service: Service) -> Response:
    if isinstance(error, Refusal):
        return error.response()
    if isinstance(error, HTTPException):
        response = Refusal(error.status_code, error.detail, _SEE_SCHEMA).response()
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, (RequestValidationError, ValidationError)):
        return _invalid_request(error, request).response()
    assert isinstance(error, JnnError)
    if isinstance(error, DeviceError):
        service.fail(error)
        status = 503
    elif isinstance(error, UnknownQuery):
        status = 404
    else:
        status = 400
    return Refusal(status, error.cause, error.fix or _SEE_SCHEMA).response()


def _invalid_request(error: RequestValidationError | ValidationError, request: Request) -> Refusal:
    """Only the first fault is told."""
    fault = error.errors()[0]
    location = [str(part) for part in fault["loc"]]  # ("query", "conf"); in a form, ("conf",)
    name = ".".join(location[1:] or location) or "the body"
    if fault["type"] == "extra_forbidden":
        try:
            check_names(location[-1:], _known_names(request))
        except JnnError as misspelt:
            return Refusal(422, misspelt.cause, misspelt.fix)
    return Refusal(422, f"{name}: {fault['msg']}", _SEE_SCHEMA)


def _known_names(request: Request) -> list[str]:
    if not request.url.path.endswith("/places"):
        return parameters.NAMES
    return schema.REGION_CHANGE_KEYS if request.method == "PATCH" else schema.REGION_KEYS


class _RequestCounter:
    """Counts the answers by route and status."""

    def __init__(self, app: ASGIApp, counter: prometheus.Counter) -> None:
        self._app = app
        self._counter = counter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path_format", "other")
                self._counter.labels(route, message["status"]).inc()
            await send(message)

        await self._app(scope, receive, count_and_send)
