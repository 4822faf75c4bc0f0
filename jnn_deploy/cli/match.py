"""jnn-match."""

import json
from pathlib import Path
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import FRACTION, PATH, POSITIVE
from jnn_deploy.errors import JnnError

_SHEET_ROWS, _SHEET_MATCHES = 200, 10


@click.command("jnn-match", cls=common.Command)
@click.argument("images", nargs=-1, type=PATH)
@click.option(
    "--engine", "model", type=PATH, required=True, help="A recognizer's bundle or checkpoint."
)
@click.option(
    "--gallery",
    "source",
    type=PATH,
    required=True,
    help="A folder of images or of class folders, or a saved gallery.",
)
@click.option("--add", multiple=True, metavar="[NAME=]PATH", help="More examples.")
@click.option("--remove", multiple=True, metavar="NAME")
@click.option("--save-gallery", type=PATH, help="Keep it, with its vectors, in one file.")
@click.option("--top", type=POSITIVE, default=3, show_default=True)
@click.option("--threshold", type=FRACTION, help='Below this the answer is "unknown".')
@click.option("--jsonl", type=PATH, help="A line of JSON for each image; - is stdout.")
@click.option("--save", type=PATH, help="A picture of each image beside its best matches.")
@common.engine_options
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
    **engine: Any,
) -> None:
    """Say which of the gallery's examples each image, or each image in a folder, shows."""
    from jnn_deploy._support import files
    from jnn_deploy.bundle import model_files
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.gallery import Gallery
    from jnn_deploy.imaging import drawing
    from jnn_deploy.imaging.images import list_images
    from jnn_deploy.recognizer import Recognizer

    paths = [each for path in images for each in (list_images(path) if path.is_dir() else [path])]
    if not paths and (images or not save_gallery):
        raise JnnError("there are no images to match", "give pictures, or a folder that holds some")
    added, inputs = read_queries(add)
    inputs += [*paths, *model_files(model), *(list_images(source, True) if source.is_dir() else ())]
    lines = None if jsonl == Path("-") else jsonl
    files.check_outputs([lines, save], [source], force)
    files.check_outputs([lines, save, save_gallery], inputs, force)  # a gallery may be updated
    if save:
        drawing.check_picture_name(save)
    with Recognizer(model, **engine) as recognizer:
        gallery = Gallery.open(source)
        for name in remove:
            gallery.remove(name)
        for entry in added:
            gallery.add(entry)
        if save_gallery:
            gallery.save(save_gallery, recognizer)
        found = _match(recognizer, gallery, paths, top, threshold)
    if jsonl:
        text = "".join(json.dumps(_record(*each)) + "\n" for each in found.items())
        files.write_whole(lines, text.encode()) if lines else print(text, end="", flush=True)
    elif found:
        rows = [
            [str(path), _answer(best) or "unknown", *map(_caption, best)]
            for path, best in found.items()
        ]
        common.print_table(["image", "is", *map(str, range(1, min(top, len(gallery)) + 1))], rows)
    if save and found:
        drawing.save_picture(_sheet(found, gallery), save)
    if failed := len(set(paths)) - len(found):
        raise JnnError(f"{failed} of {len(paths)} images could not be read, and the rest are done")


def _match(
    recognizer: Any, gallery: Any, paths: list[Path], top: int, threshold: float | None
) -> dict[Path, Any]:
    from jnn_deploy.imaging.images import to_picture

    found = {}
    with common.progress_bar("images") as progress:
        for done, path in enumerate(paths):
            try:
                picture = to_picture(path)
            except JnnError as error:
                if len(paths) == 1:
                    raise
                common.say(f"Warning: {error}")
                continue
            found[path] = recognizer.match(picture, gallery, top, threshold)
            progress(done + 1, len(paths))
    return found


def _answer(matches: Any) -> str | None:
    return matches[0].name if matches[0].known else None


def _caption(match: Any) -> str:
    return f"{match.name} {match.score:.3f}"


def _record(path: Path, matches: Any) -> dict[str, Any]:
    best = [{"name": match.name, "score": round(match.score, 6)} for match in matches]
    return {
        "source": str(path),
        "name": _answer(matches) or "unknown",
        "known": matches[0].known,
        "matches": best,
    }


def _sheet(found: dict[Path, Any], gallery: Any) -> Any:
    from jnn_deploy.imaging import drawing
    from jnn_deploy.imaging.images import to_picture

    if len(found) > _SHEET_ROWS:
        common.say(f"The picture shows the first {_SHEET_ROWS} images.")
    rows = []
    for path, matches in list(found.items())[:_SHEET_ROWS]:
        own = (
            drawing.fitted(to_picture(path), 160, drawing.GREY),
            f"{path.name}: {_answer(matches) or 'unknown'}",
        )
        rows.append(
            [own, *((gallery[m.name].pictures[0], _caption(m)) for m in matches[:_SHEET_MATCHES])]
        )
    return drawing.sheet(rows, 160)
