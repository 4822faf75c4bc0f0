"""What to look for: pictures, a name and a threshold. A query belongs to no model."""

import io
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy.bundle import archive
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import (
    Color,
    ImageLike,
    decode_image,
    is_image,
    list_images,
    to_picture,
)
from jnn_deploy.imaging.views import as_rect, clipped

MAX_EXAMPLES = 1024  # in one call, over all its queries
SUFFIX = ".jnnq"


class _Index(archive.Header):
    name: str
    conf: float | None
    pictures: list[str]


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    pictures: tuple[Image.Image, ...]
    conf: float | None = None

    def __post_init__(self) -> None:
        check_examples(len(self.pictures))
        if self.conf is not None:
            check_fraction(self.conf, "conf")

    @classmethod
    def of(
        cls,
        images: "ImageLike | Sequence[ImageLike] | Query",
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
    ) -> "Query":
        """From one picture or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        """
        if isinstance(images, (str, os.PathLike)) and _is_saved(Path(images)):
            images = cls.load(images)
        if isinstance(images, Query):
            conf = images.conf if conf is None else conf
            name = images.name if name is None else name
            if (name, conf, box) == (images.name, images.conf, None):
                return images
            images = images.pictures
        given: list[Any] = list(images) if isinstance(images, (list, tuple)) else [images]
        if name is None:
            name = _name(given[0]) if given else "query"
        if len(given) == 1 and isinstance(given[0], (str, os.PathLike)) and os.path.isdir(given[0]):
            given = _pictures_in(Path(given[0]))
        check_examples(len(given))
        if time is not None:
            from jnn_deploy.video.decoding import picture_at

            given = [picture_at(clip, time) for clip in given]
        pictures = [to_picture(image, color) for image in given]
        if box is not None:
            pictures = [p.crop(clipped(as_rect(box, "box"), *p.size, "box")) for p in pictures]
        return cls(str(name), tuple(pictures), conf)

    def save(self, path: PathLike) -> None:
        members = {f"{n}.png": archive.png(picture) for n, picture in enumerate(self.pictures)}
        conf = None if self.conf is None else float(self.conf)
        index = _Index(archive.FORMAT, "query", self.name, conf, list(members))
        archive.save(path, index, members.items())

    @classmethod
    def load(cls, path: PathLike) -> "Query":
        with archive.opened(path, "query", _Index) as (index, saved):
            check_examples(len(index.pictures))
            pictures = [decode_image(io.BytesIO(saved.read(n)), str(path)) for n in index.pictures]
        return cls(index.name, tuple(to_picture(picture) for picture in pictures), index.conf)


def listed(queries: Any) -> tuple[Query, ...]:
    given = tuple(queries) if isinstance(queries, (list, tuple)) else (queries,)
    for query in given:
        if not isinstance(query, Query):
            raise JnnError(
                f"expected a Query, got {type(query).__name__}", "pass it to encode() first"
            )
    return given


def query_paths(folder: Path) -> list[Path]:
    """The folder's pictures, saved queries and sub-folders of pictures: each is one query."""
    found = [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith((".", "__MACOSX"))
        and (list_images(path) if path.is_dir() else path.suffix == SUFFIX or is_image(path))
    ]
    if not found:
        raise JnnError(f"{folder} holds no pictures", "put one example or more in it")
    return found


def check_examples(count: int) -> None:
    if not 0 < count <= MAX_EXAMPLES:
        raise JnnError(f"give 1 to {MAX_EXAMPLES:,} example pictures at a time, not {count:,}")


def check_fraction(value: Any, name: str) -> float:
    try:
        if 0 <= value <= 1:
            return float(value)
    except TypeError:
        pass
    raise JnnError(f"{name} must be a number from 0 to 1, not {value!r}")


def _is_saved(path: Path) -> bool:
    return path.suffix == SUFFIX or (zipfile.is_zipfile(path) and not is_image(path))


def _name(image: Any) -> str:
    if not isinstance(image, (str, os.PathLike)):
        return "query"
    path = Path(os.path.abspath(image))
    return path.name if path.is_dir() else path.stem


def _pictures_in(folder: Path) -> list[Path]:
    if not (pictures := list_images(folder)):
        raise JnnError(f"{folder} holds no pictures", "put one example or more in it")
    return pictures
