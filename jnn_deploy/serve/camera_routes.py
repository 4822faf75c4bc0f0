"""The routes for the sources that the server watches. No request names an address."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated

import fastapi
from starlette.responses import Response, StreamingResponse

from jnn_deploy._support.names import canonical
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.outputs.sinks import drawn
from jnn_deploy.serve import schema, uploads
from jnn_deploy.serve.cameras import Cameras
from jnn_deploy.serve.guard import Refusal
from jnn_deploy.serve.parameters import SnapshotParameters
from jnn_deploy.serve.service import Service

_POLL_SECONDS = 0.04  # between checks for new events
_POLLS_PER_HEARTBEAT = 250  # a comment is sent that often, so that no proxy drops the connection
_BOXES_IN_HEADER = 100


def add_camera_routes(app: fastapi.FastAPI, service: Service) -> None:
    def watching(name: str | None = None) -> Cameras:
        if service.cameras is None:
            raise Refusal(404, "this server watches no source", "start it with --source NAME=URL")
        if name is not None:
            service.cameras.check_name(name)
        return service.cameras

    @app.get("/sources", responses=schema.ERRORS)
    async def list_sources() -> list[schema.SourceFacts]:
        if service.cameras is None:
            return []
        return [service.cameras.facts(name) for name in service.cameras.names]

    @app.get(
        "/sources/{name:path}/snapshot",
        response_class=Response,
        responses=schema.responses_with("image/jpeg"),
    )
    async def snapshot(
        name: str, given: Annotated[SnapshotParameters, fastapi.Query()]
    ) -> Response:
        """Its latest frame with boxes and regions."""
        name = canonical(name)
        cameras = watching(name)
        result = cameras.latest.get(name)
        if result is None:
            raise Refusal(503, f"{name} has given no frame yet", "see its state in GET /sources")

        def picture() -> bytes:
            if given.plain:
                return uploads.encoded(to_picture(result.frame), longest_side=given.side)
            marked = drawn(result)
            cameras.sink.decorate(marked, name)
            return uploads.encoded(marked, longest_side=given.side)

        headers = {"Cache-Control": "no-store", "Picture-Size": f"{result.width}x{result.height}"}
        if given.plain:
            headers["Detections"] = json.dumps(result.detections.to_records()[:_BOXES_IN_HEADER])
        with service.admitted(urgent=True):
            return Response(await service.aside(picture), headers=headers, media_type="image/jpeg")

    @app.put("/sources/{name:path}/places", responses=schema.ERRORS)
    async def put_regions(name: str, places: schema.DrawnRegions) -> schema.SourceFacts:
        """They replace those that were put before."""
        name = canonical(name)
        cameras = watching(name)
        await service.aside(lambda: cameras.set_regions(name, places))
        return cameras.facts(name)

    @app.patch("/sources/{name:path}/places", responses=schema.ERRORS)
    async def change_region(
        name: str,
        change: schema.RegionChange,
        if_none_match: Annotated[
            str | None, fastapi.Header(description="`*`: the region's name must be free.")
        ] = None,
    ) -> schema.SourceFacts:
        """Draws, replaces or removes one, and leaves the others. Its totals start at 0."""
        name = canonical(name)
        cameras = watching(name)
        await service.aside(lambda: cameras.change_region(name, change, if_none_match != "*"))
        return cameras.facts(name)

    @app.get(
        "/events/pictures/{id}",
        response_class=Response,
        responses=schema.responses_with("image/jpeg"),
    )
    async def event_picture(id: str) -> Response:
        """The frame that an event's `picture` names, with nothing drawn."""
        pictures = watching().pictures
        content = await service.aside(lambda: pictures.get(id))
        if content is None:
            raise Refusal(404, "that picture is not kept", "only the latest events have one")
        return Response(content, media_type="image/jpeg")

    @app.get(
        "/events",
        response_class=StreamingResponse,
        responses=schema.responses_with("text/event-stream"),
    )
    async def events(last_event_id: Annotated[str | None, fastapi.Header()] = None) -> Response:
        """New events; after that id, if one is given; all that are kept, if that id is not."""
        log = watching().log

        async def messages(number: int) -> AsyncIterator[str]:
            # An id with no data is no event, but a client that reconnects resumes after it.
            yield f"id: {log.id_before(number)}\n\n"
            polls = 0
            while not service.is_stopping():
                if polls % _POLLS_PER_HEARTBEAT == 0:
                    yield ":\n\n"
                records, number = log.since(number)
                for record in records:
                    yield f"id: {record['id']}\ndata: {json.dumps(record)}\n\n"
                polls += 1
                await asyncio.sleep(_POLL_SECONDS)

        return StreamingResponse(
            messages(log.number_after(last_event_id)),
            headers={"Cache-Control": "no-store"},
            media_type="text/event-stream",
        )
