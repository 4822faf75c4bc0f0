"""What to look for: pictures, a name and some settings. A query belongs to no model."""

import hashlib
import io
import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy.bundle import archive
from jnn_deploy.bundle.manifest import MAX_EXAMPLES
from jnn_deploy.engines.search import check_fraction
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.imaging.images import (
    Color,
    ImageLike,
    decode_image,
    flatten,
    is_image,
    list_images,
    to_artwork,
    to_picture,
)
from jnn_deploy.imaging.views import as_rect, clipped

SUFFIX = ".jnnq"
Images = ImageLike | Sequence[ImageLike]
_LEAST_CONTRAST = 4  # grey levels between a picture's darkest and lightest pixel


class _Index(archive.Header):
    name: str
    conf: float | None
    pictures: list[str]
    masks: list[str | None] = []  # noqa: RUF012  (msgspec copies it)
    unlike: list[str] = []  # noqa: RUF012
    rotation: float = 0.0


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    pictures: tuple[Image.Image, ...]  # RGB, with any transparency filled in
    conf: float | None = None
    rotation: float = 0.0  # degrees either way
    unlike: tuple[Image.Image, ...] = ()  # what it must not be taken for
    masks: tuple[Image.Image | None, ...] = ()  # if given, each picture's alpha
    named: bool = field(default=True, repr=False)  # false if the name was made up for it

    def __post_init__(self) -> None:
        check_examples(len(self.pictures))
        check_examples(self.examples)
        if self.conf is not None:
            check_fraction(self.conf, "conf")
        if not (isinstance(self.rotation, Real) and 0 <= self.rotation <= 180):
            raise JnnError(f"rotation must be 0 to 180 degrees, not {self.rotation!r}")
        missing = (None,) * (len(self.pictures) - len(self.masks))
        object.__setattr__(self, "masks", (*self.masks, *missing)[: len(self.pictures)])
        for picture, mask in zip(self.pictures, self.masks, strict=True):
            if mask and mask.size != picture.size:
                raise JnnError(f"a mask of {mask.size} does not fit its picture of {picture.size}")

    @classmethod
    def of(
        cls,
        images: "Images | Query",
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
        rotation: float | None = None,
        unlike: "Images | Query | None" = None,
    ) -> "Query":
        """From one picture or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        """
        if isinstance(images, (str, os.PathLike)) and _is_saved(Path(images)):
            images = cls.load(images)
        query = images if isinstance(images, Query) else cls._read(images, time, color)
        changes: dict[str, Any] = {"conf": conf, "rotation": rotation}
        changes |= {} if name is None else {"name": str(name), "named": True}
        changes = {k: v for k, v in changes.items() if v is not None and v != getattr(query, k)}
        if box is not None:
            rects = [clipped(as_rect(box, "box"), *p.size, "box") for p in query.pictures]
            for key in ("pictures", "masks"):
                layers = zip(getattr(query, key), rects, strict=True)
                changes[key] = tuple(layer and layer.crop(rect) for layer, rect in layers)
        if isinstance(unlike, Query) or (unlike is not None and len(_as_list(unlike))):
            changes["unlike"] = (*query.unlike, *cls.of(unlike, color=color).pictures)
        return replace(query, **changes) if changes else query

    @classmethod
    def _read(cls, images: Images, time: float | None, color: Color) -> "Query":
        given = _as_list(images)
        name = _name(given[0]) if given else "query"
        if len(given) == 1 and isinstance(given[0], (str, os.PathLike)) and os.path.isdir(given[0]):
            given = _pictures_in(Path(given[0]))
        check_examples(len(given))
        if time is not None:
            from jnn_deploy.video.decoding import picture_at

            given = [picture_at(clip, time) for clip in given]
        artwork = [to_artwork(image, color) for image in given]
        masks = tuple(each.getchannel("A") if each.mode == "RGBA" else None for each in artwork)
        return cls(name, tuple(map(flatten, artwork)), masks=masks, named=False)

    def refuse_blanks(self) -> None:
        for number, picture in enumerate(self.pictures):
            if is_blank(picture):
                which = f"picture {number + 1} of " * (len(self.pictures) > 1)
                raise JnnError(
                    f"{which}the query {self.name!r} is blank, being one colour or transparent",
                    "give a picture that shows the thing, with its outline",
                )

    @property
    def examples(self) -> int:
        return len(self.pictures) + len(self.unlike)

    @property
    def cutouts(self) -> list[Image.Image]:
        """Its pictures, as RGBA where they have a mask."""
        return [
            Image.merge("RGBA", [*picture.split(), mask]) if mask else picture
            for picture, mask in zip(self.pictures, self.masks, strict=True)
        ]

    @cached_property
    def digest(self) -> bytes:
        """The same for queries that are the same."""
        parts = hashlib.sha256(
            repr((self.name, self.conf, self.rotation, len(self.unlike))).encode()
        )
        for picture in (*self.cutouts, *self.unlike):
            parts.update(repr(picture.size).encode() + picture.tobytes())
        return parts.digest()

    def joined(self, other: "Query") -> "Query":
        """With the other's pictures as further examples."""
        return replace(
            self,
            pictures=self.pictures + other.pictures,
            masks=self.masks + other.masks,
            unlike=self.unlike + other.unlike,
            rotation=max(self.rotation, other.rotation),
        )

    def save(self, path: PathLike) -> None:
        members: dict[str, bytes] = {}

        def member(kind: str, number: int, picture: Image.Image) -> str:
            members[name := f"{kind}{number}.png"] = archive.png(picture)
            return name

        index = _Index(
            archive.FORMAT,
            "query",
            self.name,
            None if self.conf is None else float(self.conf),
            [member("", n, picture) for n, picture in enumerate(self.pictures)],
            [member("mask", n, mask) if mask else None for n, mask in enumerate(self.masks)],
            [member("unlike", n, picture) for n, picture in enumerate(self.unlike)],
            float(self.rotation),
        )
        archive.save(path, index, members.items())

    @classmethod
    def load(cls, path: PathLike) -> "Query":
        with archive.opened(path, "query", _Index) as (index, saved):
            check_examples(max(len(index.masks), len(index.pictures) + len(index.unlike)))

            def picture(name: str) -> Image.Image:
                return to_picture(decode_image(io.BytesIO(saved.read(name)), str(path)))

            return cls(
                index.name,
                tuple(map(picture, index.pictures)),
                index.conf,
                index.rotation,
                tuple(map(picture, index.unlike)),
                tuple(picture(name).convert("L") if name else None for name in index.masks),
            )


@dataclass(frozen=True)
class QuerySettings:
    """Settings for a list of queries: a rotation for all, and the rest by name."""

    rotation: float | None = None
    conf: Mapping[str, float] = field(default_factory=dict)
    unlike: Mapping[str, Query] = field(default_factory=dict)

    def applied(self, queries: Sequence[Query]) -> list[Query]:
        check_query_names([*self.conf, *self.unlike], [query.name for query in queries])
        return [
            Query.of(
                q,
                None,
                self.conf.get(q.name),
                rotation=self.rotation,
                unlike=self.unlike.get(q.name),
            )
            for q in queries
        ]


class Piece(Query):
    """Cut from a photo by a benchmark or a test, where a plain one is nobody's mistake."""

    def refuse_blanks(self) -> None:
        pass


def is_blank(picture: Image.Image) -> bool:
    return bool(np.ptp(np.array(picture.getextrema()), axis=1).max() < _LEAST_CONTRAST)


def listed(queries: Any) -> tuple[Query, ...]:
    given = tuple(queries) if isinstance(queries, (list, tuple)) else (queries,)
    for query in given:
        if not isinstance(query, Query):
            raise JnnError(
                f"expected a Query, got {type(query).__name__}", "pass it to encode() first"
            )
    return given


def names_of(queries: Sequence[Query]) -> list[str]:
    """Made-up names that clash get a number. Queries that were given one name keep it."""
    taken, names = Counter(query.name for query in queries if query.named), []
    for query in queries:
        name, number = query.name, 1
        while not query.named and taken[name]:
            number += 1
            name = f"{query.name} {number}"
        taken[name] += 1
        names.append(name)
    return names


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


def _as_list(images: Any) -> list[Any]:
    return list(images) if isinstance(images, (list, tuple)) else [images]


def _is_saved(path: Path) -> bool:
    return path.suffix == SUFFIX or (
        path.is_file() and zipfile.is_zipfile(path) and not is_image(path)
    )


def _name(image: Any) -> str:
    if not isinstance(image, (str, os.PathLike)):
        return "query"
    path = Path(os.path.abspath(image))
    return path.name if path.is_dir() else path.stem


def _pictures_in(folder: Path) -> list[Path]:
    if not (pictures := list_images(folder)):
        raise JnnError(f"{folder} holds no pictures", "put one example or more in it")
    return pictures
