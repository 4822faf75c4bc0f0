"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from importlib import metadata, resources
from typing import Annotated, Any, TypeVar

import fastapi
import prometheus_client as prometheus
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from jnn_deploy.detector import Detector
from jnn_deploy.errors import DeviceError, JnnError
from jnn_deploy.imaging.images import to_pixels
from jnn_deploy.methods.options import Search, check_names
from jnn_deploy.query import Query
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.guard import Guard, Limits, Refusal, busy
from jnn_deploy.serve.store import Store, UnknownQuery
from jnn_deploy.video import searcher
from jnn_deploy.video.scheduler import result_of
from jnn_deploy.video.shots import Shot

T = TypeVar("T")
Name = Annotated[str, fastapi.Path(min_length=1, max_length=200)]
_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src blob: data:; media-src blob:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'"
)


class Service:
    """What the routes share. `options` are the defaults of each search."""

    def __init__(
        self, detector: Detector, store: Store, options: Mapping[str, Any], limits: Limits
    ) -> None:
        self.detector, self.store, self.options, self.limits = detector, store, options, limits
        detector.detect_batch([], [], **options)
        for query in store.queries.values():
            detector.encode(query)
        self.fault: DeviceError | None = None
        self.on_fault: Callable[[], None] = lambda: None
        self.searcher, self.helpers = searcher.Searcher(), ThreadPoolExecutor(2, "jnn-decode")
        self._admitted = 0
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "jnn_requests", "Answers", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "jnn_detect_seconds", "From body to boxes", registry=registry
        )
        prometheus.Gauge("jnn_queue", "Requests in progress", registry=registry).set_function(
            lambda: self._admitted
        )
        prometheus.Gauge("jnn_queries", "Queries", registry=registry).set_function(
            lambda: len(store.queries)
        )

    def fail(self, error: DeviceError) -> None:
        self.fault = error
        self.on_fault()

    @contextmanager
    def admitted(self, extra_room: int = 0) -> Iterator[None]:
        if self.fault:
            raise self.fault
        if self._admitted >= self.limits.queue + extra_room:
            raise busy()
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def aside(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.helpers.submit(work))

    def close(self) -> None:
        self.helpers.shutdown()
        self.searcher.close()


def make_app(service: Service, token: str | None = None, local: bool = True) -> fastapi.FastAPI:
    @asynccontextmanager
    async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    version = metadata.version("jnn-deploy")
    app = fastapi.FastAPI(
        title="jnn-serve",
        version=version,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    _add_query_routes(app, service)
    _add_detect_route(app, service)
    _add_status_routes(app, service)
    for kind in (Refusal, JnnError, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, lambda request, error: _refusal(error, service))
    app.add_middleware(Guard, token=token, local=local, limits=service.limits)
    app.add_middleware(_Counting, counter=service.requests)
    return app


def _add_query_routes(app: fastapi.FastAPI, service: Service) -> None:
    store, errors = service.store, schema.ERRORS

    @app.get("/queries", responses=errors)
    async def list_queries() -> list[schema.QueryFacts]:
        return list(map(_facts, store.queries.values()))

    created: dict[int | str, Any] = {201: {"model": schema.QueryFacts}}

    @app.put(
        "/queries/{name:path}", responses={**errors, **created}, openapi_extra=schema.QUERY_BODY
    )
    async def put_query(
        name: Name,
        request: Request,
        response: Response,
        settings: Annotated[schema.QueryParameters, fastapi.Query()],
    ) -> schema.QueryFacts:
        """The body is a picture or a saved query; or a form with picture, unlike and settings."""
        pictures, unlike = [await request.body()], list[bytes]()
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            pictures, unlike, fields = await _read_form(request)
            settings = schema.QueryParameters.model_validate(settings.model_dump() | fields)

        def put() -> tuple[Query, bool]:
            saved = len(pictures) == 1 and uploads.is_saved_query(pictures[0])
            uploads.check_pictures(unlike if saved else pictures + unlike, service.limits)
            query = service.detector.encode(
                uploads.load_query(pictures[0], service.limits) if saved else pictures,
                name,
                settings.conf,
                box=settings.box.split(",") if settings.box else None,  # type: ignore[arg-type]
                rotation=settings.rotation,
                unlike=unlike,
            )
            return query, store.put(query)

        with service.admitted(extra_room=4):
            query, new = await service.aside(put)
        response.status_code = 201 if new else 200
        return _facts(query)

    @app.get(
        "/queries/{name:path}",
        response_class=Response,
        responses={**errors, 200: {"content": {"application/zip": {}}}},
    )
    async def download_query(
        name: Name, conf: Annotated[float | None, fastapi.Query(ge=0, le=1)] = None
    ) -> Response:
        """As a saved query, with `conf` as its threshold if that is given."""
        query = Query.of(store.chosen([name])[0], conf=conf)
        with service.admitted(extra_room=4):
            return Response(
                await service.aside(lambda: uploads.query_bytes(query)),
                media_type="application/zip",
            )

    @app.delete("/queries/{name:path}", status_code=204, responses=errors)
    async def delete_query(name: Name) -> None:
        await service.aside(lambda: store.remove(name))


def _add_detect_route(app: fastapi.FastAPI, service: Service) -> None:
    @app.post(
        "/detect",
        response_model=schema.Record,
        responses=schema.ERRORS,
        openapi_extra=schema.PICTURE_BODY,
    )
    async def detect(
        request: Request, given: Annotated[schema.DetectParameters, fastapi.Query()]
    ) -> Response:
        """The body is a picture."""
        began, queries = time.monotonic(), service.store.chosen(given.query)
        if not queries:
            raise JnnError("there is nothing to look for", "add a query with PUT /queries/NAME")
        search, body = (
            Search.of({**service.options, **given.options(), "color": "rgb"}),
            await request.body(),
        )

        def prepared() -> searcher.Request:
            uploads.check_pictures([body], service.limits)
            bound = service.detector.bind_ids(dict(enumerate(queries)), search)
            return searcher.Request(to_pixels(body, "rgb"), bound)

        with service.admitted():
            asked = await service.aside(prepared)
            rows = await asyncio.wrap_future(service.searcher.submit(asked, "clients"))
        service.seconds.observe(time.monotonic() - began)
        shot = Shot("request", 0, 0.0, asked.frame)
        return JSONResponse(result_of(asked.search, shot, rows).to_record())


def _add_status_routes(app: fastapi.FastAPI, service: Service) -> None:
    folder = resources.files("jnn_deploy.serve") / "page"
    styles = resources.files("jnn_deploy._support") / "look.css", folder / "try.css"
    page = (folder / "index.html").read_text("utf-8")
    page = page.replace("/* style */", "".join(file.read_text("utf-8") for file in styles))
    page = page.replace("/* script */", (folder / "try.js").read_text("utf-8"))

    @app.get("/", response_class=HTMLResponse)
    async def front_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})

    @app.get("/health", responses=schema.ERRORS)
    async def health() -> dict[str, str | float]:
        if service.fault:
            raise service.fault
        conf = service.options.get("conf", service.detector.manifest.conf)
        return {"status": "ready", "engine": str(service.detector.engine), "conf": conf}

    @app.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def metrics() -> Response:
        return Response(
            prometheus.generate_latest(service.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )


async def _read_form(request: Request) -> tuple[list[bytes], list[bytes], dict[str, str]]:
    """Every file is an example, unless its field is `unlike`."""
    pictures, unlike, fields = list[bytes](), list[bytes](), {}
    try:
        async with request.form(max_files=1024) as form:
            for name, value in form.multi_items():
                if isinstance(value, str):
                    fields[name] = value
                else:
                    (unlike if name == "unlike" else pictures).append(await value.read())
    except ValueError as error:
        raise JnnError("the form is damaged", "send it again") from error
    return pictures, unlike, fields


def _facts(query: Query) -> schema.QueryFacts:
    counts = {"examples": len(query.pictures), "unlike": len(query.unlike)}
    return schema.QueryFacts(name=query.name, conf=query.conf, rotation=query.rotation, **counts)


def _refusal(error: Exception, service: Service) -> Response:
    if isinstance(error, Refusal):
        return error.response()
    if isinstance(error, HTTPException):
        response = Refusal(error.status_code, error.detail, "see /openapi.json").response()
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, JnnError):
        if isinstance(error, DeviceError):
            service.fail(error)
        status = (
            503
            if isinstance(error, DeviceError)
            else 404
            if isinstance(error, UnknownQuery)
            else 400
        )
        return Refusal(status, error.cause, error.fix or "see /openapi.json").response()
    first = error.errors()[0]  # type: ignore[attr-defined]
    name = str(first["loc"][min(1, len(first["loc"]) - 1)])
    try:
        check_names(
            {name: None},
            ["name", *schema.DetectParameters.model_fields, *schema.QueryParameters.model_fields],
        )
    except JnnError as misspelt:
        return Refusal(422, misspelt.cause, misspelt.fix).response()
    return Refusal(422, f"{name}: {first['msg']}", "see /openapi.json").response()


class _Counting:
    def __init__(self, app: Any, counter: prometheus.Counter) -> None:
        self._app, self._counter = app, counter

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def counted(message: Any) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path_format", "other")
                self._counter.labels(route, message["status"]).inc()
            await send(message)

        await self._app(scope, receive, counted)
