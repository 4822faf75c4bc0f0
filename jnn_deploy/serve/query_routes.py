"""The routes under /queries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import unquote

import fastapi
from starlette.requests import Request
from starlette.responses import Response

from jnn_deploy.errors import JnnError
from jnn_deploy.query import LOOKS, Query
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.service import Service, warnings_for_client

_ROOM = 4  # queries can be changed while searches fill the queue
_THUMBNAIL = 160


def _name(
    name: Annotated[str, fastapi.Path(min_length=1, max_length=200)],
    query_name: Annotated[
        str, fastapi.Header(description='Percent-encoded: for "..", which no path can hold.')
    ] = "",
) -> str:
    return unquote(query_name)[:200] or name


Name = Annotated[str, fastapi.Depends(_name)]


def add_query_routes(app: fastapi.FastAPI, service: Service) -> None:
    store, detector, errors = service.store, service.detector, schema.ERRORS
    created: dict[int | str, Any] = {201: {"model": schema.QueryFacts}}
    files: dict[int | str, Any] = {200: {"content": {"application/zip": {}, "image/png": {}}}}

    def facts(query: Query, warnings: Sequence[str] = ()) -> schema.QueryFacts:
        return schema.QueryFacts(
            **{key: getattr(query, key) for key in ("name", "conf", "rotation", *LOOKS)},
            examples=len(query.pictures),
            unlike=len(query.unlike),
            version=query.digest.hex()[:16],
            most_like=detector.most_like(query),
            warnings=list(warnings),
        )

    @app.get("/queries", responses=errors)
    async def list_queries() -> list[schema.QueryFacts]:
        return list(map(facts, store.queries.values()))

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
        form = await uploads.read_form(request)
        if form.fields:
            settings = schema.QueryParameters.model_validate(settings.model_dump() | form.fields)

        def put() -> tuple[schema.QueryFacts, bool]:
            with warnings_for_client() as said, store.lock:
                query = _uploaded(name, form, settings, service)
                if settings.add and name in store.queries:
                    query = store.queries[name].joined(query)
                new = store.put(detector.encode(query))
            return facts(query, said), new

        with service.admitted(_ROOM):
            answer, new = await service.aside(put)
        response.status_code = 201 if new else 200
        return answer

    @app.patch("/queries/{name:path}", responses=errors)
    async def change_query(name: Name, changes: schema.QueryChanges) -> schema.QueryFacts:
        """Only the settings that are given change. A `conf` of null takes its threshold away."""

        def change() -> schema.QueryFacts:
            with warnings_for_client() as said, store.lock:
                query = replace(store.chosen([name])[0], **changes.model_dump(exclude_unset=True))
                store.put(detector.encode(query))
            return facts(query, said)

        with service.admitted(_ROOM):
            return await service.aside(change)

    @app.get("/queries/{name:path}", response_class=Response, responses={**errors, **files})
    async def download_query(
        name: Name,
        conf: Annotated[float | None, fastapi.Query(ge=0, le=1)] = None,
        thumbnail: bool = False,
    ) -> Response:
        """As a saved query, with `conf` as its threshold if that is given; or its first picture."""
        query = Query.of(store.chosen([name])[0], conf=conf)
        if thumbnail and not query.pictures:
            raise JnnError(f"{name!r} has words and no picture", "leave out thumbnail")
        with service.admitted(_ROOM):
            if thumbnail:
                small = await service.aside(
                    lambda: uploads.encoded(query.pictures[0], "PNG", _THUMBNAIL)
                )
                return Response(small, media_type="image/png")
            saved = await service.aside(lambda: uploads.query_bytes(query))
            return Response(saved, media_type="application/zip")

    @app.delete("/queries/{name:path}", status_code=204, responses=errors)
    async def delete_query(name: Name) -> None:
        await service.aside(lambda: store.remove(name))


def _uploaded(
    name: str, form: uploads.Form, settings: schema.QueryParameters, service: Service
) -> Query:
    pictures, unlike, looks = form.pictures, form.unlike, settings.model_dump(include=set(LOOKS))
    looks["words"] = tuple(settings.words) or None
    saved = len(pictures) == 1 and uploads.is_saved_query(pictures[0])
    given: Any = pictures
    if settings.words and not any(pictures):
        given, pictures = Query.described(settings.words[0], name), []
    uploads.check_pictures(unlike if saved else pictures + unlike, service.limits)
    return Query.of(
        uploads.load_query(pictures[0], service.limits) if saved else given,
        name,
        settings.conf,
        box=settings.box.split(",") if settings.box else None,  # type: ignore[arg-type]
        rotation=settings.rotation,
        unlike=unlike,
        **looks,
    )
