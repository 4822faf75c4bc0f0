"""The routes under /queries."""

from dataclasses import dataclass, replace
from typing import Annotated, TypeVar
from urllib.parse import unquote

import fastapi
from PIL import Image
from starlette.requests import Request
from starlette.responses import Response

from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import offered
from jnn_deploy.options.query import QueryOptions
from jnn_deploy.query import Query
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.guard import Limits, Refusal
from jnn_deploy.serve.parameters import (
    LONGEST_NAME,
    QUERY_BODY,
    QueryChanges,
    QueryParameters,
    box_from_text,
)
from jnn_deploy.serve.service import Service

T = TypeVar("T")
_THUMBNAIL_SIDE = 160  # pixels


def _name(
    name: Annotated[str, fastapi.Path(min_length=1, max_length=LONGEST_NAME)],
    query_name: Annotated[
        str, fastapi.Header(description='Percent-encoded: for "..", which no path can hold.')
    ] = "",
) -> str:
    return canonical(unquote(query_name)[:LONGEST_NAME] or name)


@dataclass(frozen=True)
class _Expectation:
    """What a client believes to be stored. If it is wrong, its request is refused."""

    if_match: Annotated[str | None, fastapi.Header(description="The query's `version`.")] = None
    if_none_match: Annotated[
        str | None, fastapi.Header(description="`*`: there must be no query of this name.")
    ] = None

    def check(self, name: str, stored: Query | None) -> None:
        if self.if_none_match == "*" and stored:
            raise Refusal(412, f"there is already a query named {name!r}", "use another name")
        if self.if_match is None:
            return
        if stored is None or self.if_match.strip('"') not in ("*", _version(stored)):
            raise Refusal(412, f"the query {name!r} has changed meanwhile", "look at it again")


Name = Annotated[str, fastapi.Depends(_name)]
Expectation = Annotated[_Expectation, fastapi.Depends()]
Number = Annotated[int | None, fastapi.Query(ge=0)]


def add_query_routes(app: fastapi.FastAPI, service: Service) -> None:
    store = service.store
    detector = service.detector

    def facts(query: Query) -> schema.QueryFacts:
        left_out = store.left_out(query)
        return schema.QueryFacts(
            name=query.name,
            conf=query.conf,
            **{name: getattr(query, name) for name in offered(QueryOptions)},
            examples=len(query.pictures),
            unlike=len(query.unlike),
            version=_version(query),
            searched=not left_out,
            most_like=[] if left_out else detector.most_like(query),
            warnings=[*left_out, *query.warnings],
        )

    @app.get("/queries", responses=schema.ERRORS)
    async def list_queries() -> list[schema.QueryFacts]:
        return [facts(query) for query in store.listed.values()]

    @app.put(
        "/queries/{name:path}",
        responses={**schema.ERRORS, 201: {"model": schema.QueryFacts}},
        openapi_extra=QUERY_BODY,
    )
    async def put_query(
        name: Name,
        request: Request,
        response: Response,
        settings: Annotated[QueryParameters, fastapi.Query()],
        expected: Expectation,
    ) -> schema.QueryFacts:
        """The body is a picture or a saved query; or a form with picture, unlike and settings."""
        form = await uploads.read_form(request)
        if form.fields:
            settings = QueryParameters.model_validate(settings.model_dump() | form.fields)

        def put() -> tuple[schema.QueryFacts, bool]:
            with store.lock:
                expected.check(name, store.listed.get(name))
                query = _uploaded(name, form, settings, service.limits)
                if settings.add and name in store.listed:
                    query = store.listed[name].joined(query)
                is_new = store.put(detector.encode(query))
            return facts(query), is_new

        with service.admitted(urgent=True):
            answer, is_new = await service.aside(put)
        response.status_code = 201 if is_new else 200
        return answer

    @app.patch("/queries/{name:path}", responses=schema.ERRORS)
    async def change_query(
        name: Name, changes: QueryChanges, expected: Expectation
    ) -> schema.QueryFacts:
        """Only the settings that are given change. A `conf` of null takes its threshold away."""

        def change() -> schema.QueryFacts:
            with store.lock:
                expected.check(name, store.get(name))
                query = _changed(store.get(name), changes)
                store.put(detector.encode(query))
            return facts(query)

        with service.admitted(urgent=True):
            return await service.aside(change)

    @app.get(
        "/queries/{name:path}",
        response_class=Response,
        responses=schema.responses_with("application/zip", "image/png"),
    )
    async def download_query(
        name: Name,
        expected: Expectation,
        conf: Annotated[float | None, fastapi.Query(ge=0, le=1)] = None,
        thumbnail: bool = False,
        picture: Number = None,
        unlike: Number = None,
        surroundings: Annotated[
            bool, fastapi.Query(description="With the photo around each box, if that is known.")
        ] = False,
    ) -> Response:
        """As a saved query, with `conf` as its threshold if that is given.

        With `thumbnail`, one of its pictures: the first, or that number of `picture` or `unlike`.
        """
        stored = store.get(name)
        expected.check(name, stored)
        query = Query.of(stored, conf=conf)
        with service.admitted(urgent=True):
            if thumbnail:
                chosen = _picture_of(query, picture or 0, unlike)
                small = await service.aside(
                    lambda: uploads.encoded(chosen, "PNG", longest_side=_THUMBNAIL_SIDE)
                )
                return Response(small, media_type="image/png")
            saved = await service.aside(lambda: uploads.query_bytes(query, surroundings))
            return Response(saved, media_type="application/zip")

    @app.delete("/queries/{name:path}", status_code=204, responses=schema.ERRORS)
    async def delete_query(name: Name, expected: Expectation) -> None:
        def remove() -> None:
            with store.lock:
                expected.check(name, store.get(name))
                store.remove(name)

        await service.aside(remove)


def _version(query: Query) -> str:
    return query.digest.hex()[:16]


def _picture_of(query: Query, picture: int, unlike: int | None) -> Image.Image:
    if unlike is not None:
        _check_number(query, unlike, len(query.unlike), "negative example")
        return query.unlike[unlike]
    if not query.pictures:
        raise JnnError(f"{query.name!r} has words and no picture", "leave out thumbnail")
    _check_number(query, picture, len(query.pictures), "picture")
    return query.pictures[picture]


def _changed(query: Query, changes: QueryChanges) -> Query:
    """In one step, since a removal may be valid only together with a new `match`."""
    picture = changes.remove_picture
    words = changes.remove_words
    unlike = changes.remove_unlike
    _check_number(query, picture, len(query.pictures), "picture")
    _check_number(query, words, len(query.words), "description")
    _check_number(query, unlike, len(query.unlike), "negative example")
    if not _without(query.pictures, picture) and not _without(query.words, words):
        raise JnnError(f"that would leave {query.name!r} with no example", "remove the query")
    return replace(
        query,
        pictures=_without(query.pictures, picture),
        masks=_without(query.masks, picture),
        surroundings=_without(query.surroundings, picture),
        embeddings=_without(query.embeddings, picture),
        words=_without(query.words, words),
        unlike=_without(query.unlike, unlike),
        unlike_embeddings=_without(query.unlike_embeddings, unlike),
        **changes.settings(),
    )


def _check_number(query: Query, number: int | None, count: int, what: str) -> None:
    if number is not None and number >= count:
        raise JnnError(f"{query.name!r} has no {what} {number}", f"it has {count}, counted from 0")


def _without(items: tuple[T, ...], number: int | None) -> tuple[T, ...]:
    return tuple(item for each, item in enumerate(items) if each != number)


def _uploaded(name: str, form: uploads.Form, settings: QueryParameters, limits: Limits) -> Query:
    """From a saved query, from pictures, or from words alone."""
    examples: Query | list[bytes]
    if len(form.pictures) == 1 and uploads.is_saved_query(form.pictures[0]):
        uploads.check_pictures(form.unlike, limits)
        examples = uploads.load_query(form.pictures[0], limits)
    elif settings.words and not any(form.pictures):  # an empty body counts as one empty picture
        examples = Query.described(settings.words[0], name)
        uploads.check_pictures(form.unlike, limits)
    else:
        uploads.check_pictures(form.pictures + form.unlike, limits)
        examples = form.pictures
    return Query.of(
        examples,
        name,
        settings.conf,
        box=box_from_text(settings.box) if settings.box else None,
        unlike=form.unlike,
        **settings.options(),
    )
