"""jnn-match."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.names import encodable
from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.values import FRACTION, PATH, STDOUT, RecognizerPath
from jnn_deploy.errors import JnnError
from jnn_deploy.options.engine import EngineChoice

if TYPE_CHECKING:
    from PIL import Image

    from jnn_deploy.gallery import Gallery
    from jnn_deploy.recognizer import Match, Recognizer

_SHEET_ROWS = 200  # images on the picture that --save makes
_SHEET_MATCHES = 10  # beside each
_TILE_SIDE = 160  # pixels


@click.command("jnn-match", cls=common.Command)
@click.argument("images", nargs=-1, type=PATH)
@click.option(
    "--engine",
    "model",
    type=RecognizerPath(),
    default="identity",
    show_default=True,
    help="A recognizer's bundle or checkpoint.",
)
@click.option(
    "--gallery",
    "source",
    type=PATH,
    required=True,
    help="A folder of images or of class folders, or a saved gallery.",
)
@click.option("--add", multiple=True, metavar="[NAME=]PATH", help="More examples.")
@click.option("--remove", multiple=True, metavar="NAME", help="Take this entry out of the gallery.")
@click.option("--save-gallery", type=PATH, help="Save the gallery, with its vectors, as one file.")
@click.option(
    "--top",
    type=POSITIVE,
    default=3,
    show_default=True,
    help="How many entries to list for each image.",
)
@click.option("--threshold", type=FRACTION, help='Below this the answer is "unknown".')
@click.option("--jsonl", type=PATH, help="A line of JSON for each image; - is stdout.")
@click.option("--save", type=PATH, help="A picture of each image beside its best matches.")
@common.engine_group
@click.option("--force", is_flag=True, help="Replace existing outputs.")
def main(
    images: tuple[Path, ...],
    model: Path,
    source: Path,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    save_gallery: Path | None,
    top: int,
    threshold: float | None,
    jsonl: Path | None,
    save: Path | None,
    force: bool,
    engine: EngineChoice,
) -> None:
    """Say which of the gallery's examples each image, or each image in a folder, shows."""
    from jnn_deploy._support import files
    from jnn_deploy.bundle import model_files
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.gallery import Gallery
    from jnn_deploy.imaging import drawing
    from jnn_deploy.imaging.images import list_images
    from jnn_deploy.recognizer import Recognizer

    paths: list[Path] = []
    for path in images:
        paths += list_images(path) if path.is_dir() else [path]
    only_saves_gallery = save_gallery and not images
    if not paths and not only_saves_gallery:
        raise JnnError("there are no images to match", "give pictures, or a folder that holds some")
    left_out = common.LeftOut()
    added, added_files = read_queries(add, on_error=left_out.add)
    inputs = [*added_files, *paths, *model_files(model)]
    if source.is_dir():
        inputs += list_images(source, recursive=True)
    jsonl_file = None if jsonl == STDOUT else jsonl
    # In two steps, because --save-gallery alone may replace the gallery that was opened.
    files.check_outputs([jsonl_file, save], [source], force)
    files.check_outputs([jsonl_file, save, save_gallery], inputs, force)
    if save:
        drawing.check_picture_name(save)

    with Recognizer(model, **engine._asdict()) as recognizer:
        gallery = Gallery.open(source, left_out.add)
        for name in remove:
            gallery.remove(name)
        for entry in added:
            gallery.add(entry)
        if save_gallery:
            gallery.save(save_gallery, recognizer)
        pictured = _match(recognizer, gallery, paths, top, threshold)

    results = {path: [match for match, _ in ranked] for path, ranked in pictured.items()}
    if jsonl_file:
        files.write_whole(jsonl_file, _json_lines(results).encode())
    elif jsonl == STDOUT:
        print(_json_lines(results), end="", flush=True)
    elif results:
        _print_results(results, ranks=min(top, len(gallery)))
    if save and results:
        drawing.save_picture(_sheet(pictured), save)
    failed = len(set(paths)) - len(results)
    if failed:
        raise JnnError(f"{failed} of {len(paths)} images could not be read, and the rest are done")
    left_out.raise_if_any()


def _match(
    recognizer: Recognizer,
    gallery: Gallery,
    paths: Sequence[Path],
    top: int,
    threshold: float | None,
) -> dict[Path, list[tuple[Match, Image.Image]]]:
    """Of several images, one that cannot be read is told of and left out."""
    from jnn_deploy.imaging.images import to_picture

    results = {}
    with progress_bar("images") as progress:
        for number, path in enumerate(paths, start=1):
            try:
                picture = to_picture(path)
            except JnnError as error:
                if len(paths) == 1:
                    raise
                common.say(f"Warning: {error}")
                continue
            results[path] = recognizer.match_pictures(picture, gallery, top, threshold)
            progress(number, len(paths))
    return results


def _answer(matches: Sequence[Match]) -> str:
    best = matches[0]
    return best.name if best.known and best.name else "unknown"


def _caption(match: Match) -> str:
    return f"{match.name} {match.score:.3f}"


def _json_lines(results: Mapping[Path, Sequence[Match]]) -> str:
    lines = []
    for path, matches in results.items():
        record = {
            "source": encodable(str(path)),
            "name": _answer(matches),
            "known": matches[0].known,
            "matches": [{"name": match.name, "score": round(match.score, 6)} for match in matches],
        }
        lines.append(json.dumps(record) + "\n")
    return "".join(lines)


def _print_results(results: Mapping[Path, Sequence[Match]], ranks: int) -> None:
    header = ["image", "is", *(str(rank) for rank in range(1, ranks + 1))]
    rows = [
        [str(path), _answer(matches), *map(_caption, matches)] for path, matches in results.items()
    ]
    common.print_table(header, rows)


def _sheet(results: Mapping[Path, Sequence[tuple[Match, Image.Image]]]) -> Image.Image:
    """A row for each image: itself, and then its best matches."""
    from jnn_deploy.imaging import drawing
    from jnn_deploy.imaging.images import to_picture

    if len(results) > _SHEET_ROWS:
        common.say(f"The picture shows the first {_SHEET_ROWS} images.")
    rows = []
    for path, ranked in list(results.items())[:_SHEET_ROWS]:
        thumbnail = drawing.fitted(to_picture(path), _TILE_SIDE, drawing.GREY)
        answer = _answer([match for match, _ in ranked])
        row = [(thumbnail, f"{encodable(path.name)}: {answer}")]
        row += [(picture, _caption(match)) for match, picture in ranked[:_SHEET_MATCHES]]
        rows.append(row)
    return drawing.sheet(rows, _TILE_SIDE)
