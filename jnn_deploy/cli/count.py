"""jnn-count."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.names import canonical
from jnn_deploy.cli import common
from jnn_deploy.cli.values import BOX_METAVAR, PATH, STDOUT, Numbers
from jnn_deploy.errors import JnnError, printable
from jnn_deploy.options.engine import EngineChoice

if TYPE_CHECKING:
    from PIL import Image

    from jnn_deploy.detections import Detections
    from jnn_deploy.imaging.images import Pixels
    from jnn_deploy.query import Query
    from jnn_deploy.search.result import Result
    from jnn_deploy.sources.readers import Reader


def _boxes_option(flag: str, name: str, help: str) -> common.Decorator:
    return click.option(
        flag, name, type=Numbers(float), metavar=BOX_METAVAR, multiple=True, help=help
    )


@click.command("jnn-count", cls=common.Command)
@click.argument("photos", type=PATH, nargs=-1, required=True, metavar="PHOTO...")
@_boxes_option("--box", "boxes", help="Around one of the objects, in this photo.")
@_boxes_option("--unlike", "unlike", help="Around something that is not one of them.")
@click.option(
    "--query", metavar="[NAME=]PATH[#X1,Y1,X2,Y2]", help="The object, from another photo."
)
@click.option("--name", help="What the objects are called in --jsonl.")
@click.option(
    "--match", type=click.Choice(["appearance", "kind"]), help="kind: for objects that differ."
)
@click.option("--save", type=PATH, help="A numbered dot on each object: a picture, or a folder.")
@click.option("--jsonl", type=PATH, help="A line of JSON for each photo; - is stdout.")
@click.option("--recursive", is_flag=True, help="Take sub-folders too.")
@common.model_option
@common.engine_group
@click.option("--force", is_flag=True, help="Replace existing outputs.")
def main(
    photos: tuple[Path, ...],
    boxes: tuple[list[float], ...],
    unlike: tuple[list[float], ...],
    query: str | None,
    name: str | None,
    match: str | None,
    save: Path | None,
    jsonl: Path | None,
    recursive: bool,
    model: Path | None,
    engine: EngineChoice,
    force: bool,
) -> None:
    """Count the objects in a photo that are like the one in a box."""
    from jnn_deploy.cli.outputs import Outputs
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.counting.photos import counted
    from jnn_deploy.detector import Detector
    from jnn_deploy.outputs.feeding import Feeder
    from jnn_deploy.query import Query
    from jnn_deploy.sources.readers import open_sources
    from jnn_deploy.sources.timed import Ended

    readers = open_sources(list(photos), recursive=recursive)
    queries, query_files = read_queries([query] if query else [])
    has_one_example = not queries if boxes else len(queries) == 1
    if not has_one_example:
        raise JnnError("counting needs one example", "give --box, or --query with one picture")
    readers = _photos(readers, has_boxes=bool(boxes or unlike))
    outputs = Outputs(save=save, jsonl=jsonl, force=force)
    outputs.check(readers, query_files, model)

    example: Query | Sequence[list[float]] = Query.of(queries[0], name) if queries else boxes
    label = example.name if isinstance(example, Query) else canonical(name or "thing")
    errors = []
    with Detector(model, **engine._asdict()) as detector, ExitStack() as stack:
        sinks = [stack.enter_context(sink) for sink in outputs.photo_sinks(readers, _numbered)]

        feeder = Feeder(sinks, len(readers))

        def count(photo: Pixels) -> Detections:
            found = detector.count(photo, example, unlike, name=label, match=match)
            return found[found.reading_order()]

        for item in counted(readers, count, label):
            feeder.take(item)
            if not isinstance(item, Ended):
                _tell(item, on_stdout=jsonl != STDOUT, among_several=len(readers) > 1)
            elif item.error:
                errors.append(item.error)
    if feeder.error:
        errors.append(feeder.error)
    if errors:
        for error in errors[:-1]:
            common.say(f"Error: {error}")
        raise errors[-1]


def _photos(readers: Sequence[Reader], has_boxes: bool) -> list[Reader]:
    """A video among photos fails in its turn."""
    from jnn_deploy.sources.readers import Unreadable

    photos: list[Reader] = []
    for reader in readers:
        if reader.still:
            photos.append(reader)
            continue
        error = JnnError(f"{reader.name} is no photo", "to count in video, use jnn-detect --line")
        if len(readers) == 1:
            raise error
        photos.append(Unreadable(reader.name, still=True, error=error))
    if has_boxes and len(readers) > 1:
        raise JnnError(
            "a box is in one photo, and there are several", "give --query PHOTO#X1,Y1,X2,Y2"
        )
    return photos


def _numbered(result: Result) -> Image.Image:
    from jnn_deploy.counting.drawing import numbered
    from jnn_deploy.imaging.images import to_picture

    return numbered(to_picture(result.frame), result.detections)


def _tell(result: Result, on_stdout: bool, among_several: bool) -> None:
    """A lone photo's count is a bare number on stdout, for a script to read."""
    from jnn_deploy.counting.tally import DOUBTFUL

    found = result.detections
    is_later_page = result.index > 0
    photo = f"{result.source} page {result.index + 1}" if is_later_page else result.source
    if on_stdout:
        prefix = printable(f"{photo}: ") if among_several or is_later_page else ""
        print(f"{prefix}{len(found)}")
    doubtful = (found.confidence < DOUBTFUL).sum()
    common.say(f"{photo}: {len(found)} counted, {doubtful} of them doubtful")
