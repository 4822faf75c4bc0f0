"""Which files are queries, and what they are named."""

import os
import zipfile
from pathlib import Path

from jnn_deploy._support.files import PathLike
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import is_image, list_images
from jnn_deploy.sources.addresses import source_name
from jnn_deploy.sources.pdf import is_pdf

SUFFIX = ".jnnq"  # of a saved query


def is_saved_query(path: Path) -> bool:
    if path.suffix == SUFFIX:
        return True
    return path.is_file() and zipfile.is_zipfile(path) and not is_image(path)


def name_from_path(path: PathLike) -> str:
    if "://" in os.fspath(path):
        return source_name(os.fspath(path))
    absolute = Path(os.path.abspath(path))
    return absolute.name if absolute.is_dir() else absolute.stem


def pictures_in(folder: Path) -> list[Path]:
    pictures = list_images(folder)
    if not pictures:
        raise _no_pictures(folder)
    return pictures


def query_paths(folder: Path) -> list[Path]:
    """The folder's pictures, saved queries and sub-folders of pictures."""
    paths = [path for path in sorted(folder.iterdir()) if _holds_a_query(path)]
    if not paths:
        raise _no_pictures(folder)
    _warn_of_deeper_folders(folder)
    return paths


def _warn_of_deeper_folders(folder: Path) -> None:
    deeper = [
        path
        for path in sorted(folder.glob("*/*"))
        if not _is_hidden(path.parent) and path.is_dir() and _holds_a_query(path)
    ]
    if deeper:
        others = f" and {len(deeper) - 1} more like it" if len(deeper) > 1 else ""
        log_warning(
            f"Skipped, being a sub-folder of a sub-folder: {deeper[0]}{others}. "
            "Move the pictures up into the folder that has their name."
        )


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


def _holds_a_query(path: Path) -> bool:
    if _is_hidden(path):
        return False
    if path.is_dir():
        return bool(list_images(path))
    return path.suffix == SUFFIX or is_image(path) or is_pdf(path)


def _no_pictures(folder: Path) -> JnnError:
    return JnnError(f"{folder} holds no pictures", "put one example or more in it")
