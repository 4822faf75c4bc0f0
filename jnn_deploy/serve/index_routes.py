"""The routes under /index. A client names a picture by its id, and never by a path."""

import asyncio
import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, cast

import fastapi
import numpy as np
from PIL import Image
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.boxes import containment
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.imaging.views import Rect, as_rect
from jnn_deploy.index.archive import Index
from jnn_deploy.index.pictures import IndexedFrame
from jnn_deploy.options.model import as_keywords
from jnn_deploy.query import Query
from jnn_deploy.search.result import Result
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.guard import Refusal
from jnn_deploy.serve.parameters import (
    OPTIONAL_PICTURE_BODY,
    IndexedPictureParameters,
    IndexParameters,
    box_from_text,
)
from jnn_deploy.serve.service import Service, while_wanted

_NAME = "example"  # of a query that has no words
_KEPT_EXAMPLES = 128  # so that refining a search embeds only its newest example
_SAME_OBJECT = 0.5  # of the smaller box: with so much in the other, both are on one object

IndexedBox = tuple[int, Rect]  # a picture's id, and a box in it


def add_index_routes(app: fastapi.FastAPI, service: Service, index: Index) -> None:
    searcher = _Searcher(service, index)

    @app.post(
        "/index/search",
        response_model=schema.IndexMatches,
        responses=schema.ERRORS,
        openapi_extra=OPTIONAL_PICTURE_BODY,
    )
    async def search_index(
        request: Request, given: Annotated[IndexParameters, fastapi.Query()]
    ) -> Response:
        """The body may be an example picture. All the examples and words make one query."""
        body = await uploads.read_picture(request)
        stop = threading.Event()
        with service.admitted():
            answer = service.index_searcher.submit(searcher.search, body, given, stop)
            try:
                return await while_wanted(request, asyncio.wrap_future(answer))
            finally:
                stop.set()

    @app.get(
        "/index/pictures/{id}",
        response_class=Response,
        responses=schema.responses_with("image/jpeg"),
    )
    async def indexed_picture(
        request: Request,
        id: Annotated[int, fastapi.Path(ge=0, lt=2**53)],
        given: Annotated[IndexedPictureParameters, fastapi.Query()],
    ) -> Response:
        def encoded() -> Response:
            content = uploads.encoded(searcher.picture(id), longest_side=given.side)
            return Response(content, media_type="image/jpeg")

        with service.admitted():
            return await service.aside(encoded)


class _Searcher:
    def __init__(self, service: Service, index: Index) -> None:
        self._service = service
        self._index = index
        self._uploaded = functools.lru_cache(maxsize=1)(self._read_upload)
        self._example_at = functools.lru_cache(_KEPT_EXAMPLES)(self._cut_example)

    def search(self, body: bytes, given: IndexParameters, stop: threading.Event) -> Response:
        rejected = _indexed_boxes(given.unlike)
        query = self._query(body, given, rejected)
        results = self._index.search(
            self._service.detector,
            query if given.conf is None else replace(query, conf=None),
            given.conf,
            top=given.top + len(rejected),
            stop=stop,
            **self._options(),
        )
        kept = [result for result in results if not _is_rejected(result, rejected)][: given.top]
        warnings = [*query.warnings, *results.warnings]
        return JSONResponse(
            {
                "pictures": len(self._index),
                "matches": [_record(result, rank) for rank, result in enumerate(kept, 1)],
                "warnings": list(dict.fromkeys(warnings)),
            }
        )

    def picture(self, frame_id: int) -> Image.Image:
        try:
            pixels = self._index.picture(frame_id)
        except JnnError as error:
            raise Refusal(404, error.cause, error.fix) from error
        if pixels is None:
            raise Refusal(404, f"the index has no picture {frame_id}", "search again")
        return to_picture(pixels)

    def _options(self) -> dict[str, Any]:
        """The server's own, less those that are about one camera's view."""
        options = as_keywords(self._service.search)
        return {name: options[name] for name in ("iou", "max_det") if name in options}

    def _query(self, body: bytes, given: IndexParameters, rejected: list[IndexedBox]) -> Query:
        parts: list[Query] = []
        if given.query:
            parts += self._service.store.chosen([given.query])
        if given.words is not None:
            parts.append(Query.described(given.words))
        if body:
            parts.append(self._uploaded(body, given.box))
        elif given.box:
            raise JnnError("there is a box, but no picture to cut it from", "send that as the body")
        parts += [self._example_at(each) for each in _indexed_boxes(given.like)]
        if not parts:
            raise JnnError("there is nothing to look for", "give words, or an example picture")
        query = functools.reduce(Query.joined, parts)
        match = given.match or query.match
        if match == "appearance":
            raise JnnError(
                f"{query.name!r} matches by appearance, for which every picture must be searched",
                "give match=kind or match=instance, or use jnn-detect --index",
            )
        negatives = [self._example_at(each) for each in rejected]
        return replace(
            query,
            match=match,
            conf=self._service.search.conf if query.conf is None else query.conf,
            unlike=(*query.unlike, *(each.pictures[0] for each in negatives)),
            unlike_embeddings=(*query.unlike_embeddings, *(n.embeddings[0] for n in negatives)),
        )

    def _read_upload(self, body: bytes, box: str | None) -> Query:
        uploads.check_pictures([body], self._service.limits)
        return self._embedded(Query.of(body, box=box_from_text(box) if box else None))

    def _cut_example(self, indexed: IndexedBox) -> Query:
        frame_id, box = indexed
        return self._embedded(Query.of(self.picture(frame_id), box=box))

    def _embedded(self, example: Query) -> Query:
        """With what the kinds model makes of it in its photo, in place of that photo."""
        encoded = self._service.detector.encode(example, _NAME, match="kind")
        return replace(encoded, surroundings=())


def _indexed_boxes(texts: Sequence[str]) -> list[IndexedBox]:
    parts = [text.partition(":") for text in texts]
    return [(int(frame_id), as_rect(box_from_text(box), "box")) for frame_id, _, box in parts]


def _frame_id(result: Result) -> int:
    return cast(IndexedFrame, result.timed.image).id


def _is_rejected(result: Result, rejected: Sequence[IndexedBox]) -> bool:
    boxes = [box for frame_id, box in rejected if frame_id == _frame_id(result)]
    shares = containment(result.detections.xyxy[:1], np.array(boxes, np.float32).reshape(-1, 4))
    return bool((shares >= _SAME_OBJECT).any())


def _record(result: Result, rank: int) -> dict[str, object]:
    record = replace(result, rank=rank, model=None, identity=None).to_record()
    record.pop("warnings", None)  # they are about the whole search
    return {"id": _frame_id(result), **record}
