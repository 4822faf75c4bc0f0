"""The routes that take a picture."""

import asyncio
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import fastapi
from PIL import Image
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jnn_deploy._support.names import canonical
from jnn_deploy.counting.examples import checked_boxes
from jnn_deploy.counting.tally import DOUBTFUL, Tally
from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import to_picture, to_pixels
from jnn_deploy.imaging.views import Rect
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search import requests
from jnn_deploy.search.result import picture_record
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.parameters import (
    PICTURE_BODY,
    CountParameters,
    DetectParameters,
    Side,
    box_from_text,
)
from jnn_deploy.serve.service import Service, while_wanted

_COUNT_THRESHOLD = 0.5  # a count scales its scores so that its own threshold comes there


def add_picture_routes(app: fastapi.FastAPI, service: Service) -> None:
    _add_detect_route(app, service)
    _add_count_route(app, service)
    _add_conversion_route(app, service)


def _add_detect_route(app: fastapi.FastAPI, service: Service) -> None:
    detector = service.detector

    @app.post(
        "/detect", response_model=schema.Record, responses=schema.ERRORS, openapi_extra=PICTURE_BODY
    )
    async def detect(
        request: Request, given: Annotated[DetectParameters, fastapi.Query()]
    ) -> Response:
        """The body is a picture."""
        began = time.monotonic()
        queries = service.store.chosen(given.query)
        left_out = [] if given.query else service.store.left_out(*service.store.listed.values())
        if not queries:
            fix = left_out[0] if left_out else "add a query with PUT /queries/NAME"
            raise JnnError("there is nothing to look for", fix)
        search = Search.of({**as_keywords(service.search), **given.options(), "color": "rgb"})
        body = await uploads.read_picture(request)

        def prepared() -> tuple[requests.Request, list[str]]:
            uploads.check_pictures([body], service.limits)
            bound = detector.bind_ids(dict(enumerate(queries)), search)
            warnings: list[str] = []
            return requests.Request(to_pixels(body, "rgb", warnings.append), bound), warnings

        async def searched() -> Response:
            asked, warnings = await service.aside(prepared)
            raw = await asyncio.wrap_future(service.searcher.submit(asked, lane="clients"))
            service.seconds.observe(time.monotonic() - began)
            bound = asked.search
            height, width, _ = asked.frame.shape
            warnings += bound.warnings((width, height))
            warnings += left_out
            found = bound.detections_of(raw, warnings)
            thresholds = {name: bound.conf[class_id] for class_id, name in bound.names.items()}
            return _answer(found, (width, height), thresholds)

        with service.admitted():
            return await while_wanted(request, searched())


def _add_count_route(app: fastapi.FastAPI, service: Service) -> None:
    detector = service.detector

    # These two, so that a correction neither decodes nor searches the photo again.
    @functools.lru_cache(maxsize=1)
    def photo_of(body: bytes) -> tuple[Image.Image, list[str]]:
        warnings: list[str] = []
        return to_picture(body, warn=warnings.append), warnings

    @functools.lru_cache(maxsize=1)
    def tally_of(
        body: bytes, example: Query | tuple[Rect, ...], name: str, match: str | None
    ) -> Tally:
        photo, _ = photo_of(body)
        return Tally(detector, photo, example, name, match)

    def counted(body: bytes, given: CountParameters) -> Response:
        uploads.check_pictures([body], service.limits)
        query = service.store.chosen([given.query])[0] if given.query else None
        if bool(query) == bool(given.box):
            raise JnnError("counting needs one example", "give box=X1,Y1,X2,Y2, or query=NAME")
        photo, warnings = photo_of(body)
        boxes = _checked_boxes(given.box, photo.size, "box")
        added = _checked_boxes(given.added, photo.size, "added")
        unlike = _checked_boxes(given.unlike, photo.size, "unlike")
        tally = tally_of(body, query or tuple(boxes), given.name, given.match)
        found = tally.count(added, unlike)
        found = replace(found[found.reading_order()], warnings=(*warnings, *found.warnings))
        thresholds = {canonical(given.query or given.name): _COUNT_THRESHOLD}
        doubtful = int((found.confidence < DOUBTFUL).sum())
        return _answer(found, photo.size, thresholds, count=len(found), doubtful=doubtful)

    @app.post(
        "/count", response_model=schema.Count, responses=schema.ERRORS, openapi_extra=PICTURE_BODY
    )
    async def count(
        request: Request, given: Annotated[CountParameters, fastapi.Query()]
    ) -> Response:
        """The body is a picture. Its objects come in reading order."""
        body = await uploads.read_picture(request)
        with service.admitted():
            answer = asyncio.wrap_future(service.counter.submit(counted, body, given))
            return await while_wanted(request, answer)


def _add_conversion_route(app: fastapi.FastAPI, service: Service) -> None:
    @app.post(
        "/picture", response_class=Response, responses=schema.ERRORS, openapi_extra=PICTURE_BODY
    )
    async def picture(request: Request, side: Side | None = None) -> Response:
        """The picture as a search sees it, as a JPEG. The header Picture-Size has its full size."""
        body = await uploads.read_picture(request)

        def converted() -> Response:
            uploads.check_pictures([body], service.limits)
            picture = to_picture(body, warn=lambda warning: None)  # a search of it gives them
            content = uploads.encoded(picture, longest_side=side)
            headers = {"Picture-Size": f"{picture.width}x{picture.height}"}
            return Response(content, headers=headers, media_type="image/jpeg")

        with service.admitted():
            return await while_wanted(request, service.aside(converted))


def _checked_boxes(texts: Sequence[str], size: tuple[int, int], parameter: str) -> list[Rect]:
    return checked_boxes([box_from_text(text) for text in texts], size, parameter)


def _answer(
    found: Detections, size: tuple[int, int], thresholds: Mapping[str, float], **more: int
) -> Response:
    record = picture_record("request", size, found, thresholds) | more
    if found.warnings:
        record["warnings"] = list(dict.fromkeys(found.warnings))  # each once, in order
    if found.nearest:
        record["nearest"] = {name: each.to_record() for name, each in found.nearest.items()}
    return JSONResponse(record)
