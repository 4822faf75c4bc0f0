"""`Query`, and the ways to make one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy._support.names import canonical
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import Color
from jnn_deploy.imaging.views import as_rect, clipped
from jnn_deploy.methods.queries import Embeddings
from jnn_deploy.methods.regions import wording
from jnn_deploy.options.model import as_keywords, checked, declared
from jnn_deploy.options.query import QueryKeywords, QueryOptions
from jnn_deploy.options.search import check_fraction
from jnn_deploy.options.stream import DEFAULT_DPI
from jnn_deploy.query.examples import (
    Images,
    Surroundings,
    as_list,
    check_examples,
    is_blank,
    read_examples,
    read_pdf_page,
)
from jnn_deploy.query.paths import is_saved_query
from jnn_deploy.query.stored import SavedQuery, read_query, write_query
from jnn_deploy.sources.pdf import is_pdf

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LEAST_SHORTER_SIDE = 2  # of an example, in pixels
_LEAST_LONGER_SIDE = 6


@dataclass(frozen=True, eq=False)
class Query(QueryOptions):
    """What to look for: pictures, words and settings. It never changes, and equals only itself."""

    name: str
    pictures: tuple[Image.Image, ...]  # RGB, with any transparency filled in
    conf: float | None = None  # its own threshold, which comes before the search's
    unlike: tuple[Image.Image, ...] = ()  # what it must not be taken for
    masks: tuple[Image.Image | None, ...] = ()  # if given, each picture's alpha
    named: bool = field(default=True, repr=False)  # false if the name was made up for it
    surroundings: tuple[Surroundings | None, ...] = field(default=(), repr=False)  # of each picture
    reading_warnings: tuple[str, ...] = field(default=(), repr=False)  # about its files
    embeddings: tuple[Embeddings, ...] = field(default=(), repr=False)  # of each in its photo
    unlike_embeddings: tuple[Embeddings, ...] = field(default=(), repr=False)  # not saved
    _model_warnings: list[str] = field(default_factory=list, init=False, repr=False)
    calibrated: ClassVar[bool] = True  # its scores are lowered if it matches the background set

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", canonical(self.name))
        for name, option in declared(QueryOptions).items():
            object.__setattr__(self, name, option.values.checked(getattr(self, name), name))
        self._check_match()
        check_examples(len(self.pictures) + len(self.words))
        check_examples(self.examples)
        if self.conf is not None:
            check_fraction(self.conf, "conf")
        count = len(self.pictures)
        padding = (None,) * count
        object.__setattr__(self, "masks", (*self.masks, *padding)[:count])
        object.__setattr__(self, "surroundings", (*self.surroundings, *padding)[:count])
        object.__setattr__(self, "embeddings", _padded(self.embeddings, count))
        unlike_embeddings = _padded(self.unlike_embeddings, len(self.unlike))
        object.__setattr__(self, "unlike_embeddings", unlike_embeddings)
        for picture, mask in zip(self.pictures, self.masks, strict=True):
            if mask and mask.size != picture.size:
                raise JnnError(f"a mask of {mask.size} does not fit its picture of {picture.size}")

    def _check_match(self) -> None:
        if self.words and self.match == "appearance":
            raise JnnError(
                "words match by kind, not by appearance", "give match 'kind' or 'instance'"
            )
        if self.match == "instance" and not self.pictures:
            raise JnnError(
                f"match 'instance' needs a picture of {self.name}", "give one, or use 'kind'"
            )

    @classmethod
    def described(cls, words: str, name: str | None = None) -> Query:
        """From a few words of English, which are also its name unless one is given."""
        query = cls(str(name), pictures=(), named=name is not None, match="kind", words=(words,))
        wording.check(query.words[0])
        return query if query.named else replace(query, name=query.words[0])

    @classmethod
    def of(
        cls,
        images: Images | Query,
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
        page: int | None = None,
        dpi: float = DEFAULT_DPI,
        unlike: Images | Query | None = None,
        **options: Unpack[QueryKeywords],
    ) -> Query:
        """From one picture or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        A PDF is drawn at `dpi`, and `page` counts from 1. A query that nothing here changes is
        returned itself, and so keeps its caches.
        """
        if color not in ("bgr", "rgb"):
            raise JnnError(
                f"color is an array's channel order, 'bgr' or 'rgb', and not {color!r}",
                "for how like the example's its colours must be, the option is colour",
            )
        if isinstance(images, Query):
            query = images
        else:
            query = cls._read(images, time=time, color=color, page=page, dpi=dpi)

        wanted = checked(QueryOptions, options)
        if wanted.get("words") and query.match == "appearance":
            wanted.setdefault("match", "kind")
        if conf is not None:
            wanted["conf"] = conf
        if name is not None:
            wanted["name"] = canonical(str(name))
            wanted["named"] = True
        if isinstance(unlike, Query) or (unlike is not None and as_list(unlike)):
            negatives = cls.of(unlike, color=color)
            wanted["unlike"] = query.unlike + negatives.pictures
            wanted["reading_warnings"] = query.reading_warnings + negatives.reading_warnings
        changes = {key: value for key, value in wanted.items() if value != getattr(query, key)}
        if changes:
            query = replace(query, **changes)
        if "words" in changes:  # those of a saved query get a warning instead, so that it opens
            for words in query.words:
                wording.check(words)
        return query if box is None else query._cut_out(box)

    @classmethod
    def _read(
        cls, images: Images, *, time: float | None, color: Color, page: int | None, dpi: float
    ) -> Query:
        path = images if isinstance(images, (str, os.PathLike)) else None
        if path is not None and is_saved_query(Path(path)):
            return cls.load(path)
        if path is not None and is_pdf(path):
            examples = read_pdf_page(path, int(page or 1), dpi)
        else:
            examples = read_examples(images, time, color)
        return cls(
            examples.name,
            examples.pictures,
            masks=examples.masks,
            named=False,
            reading_warnings=examples.warnings,
        )

    def _cut_out(self, box: Sequence[float]) -> Query:
        """With that part of each picture as the example, and the rest as its surroundings."""
        whole_box = as_rect(box, "box")
        pictures = []
        masks = []
        surroundings = []
        for photo, mask in zip(self.pictures, self.masks, strict=True):
            rect = clipped(whole_box, photo.width, photo.height, "box")
            pictures.append(photo.crop(rect))
            masks.append(mask.crop(rect) if mask else None)
            surroundings.append(Surroundings.of(photo, rect))
        return replace(
            self,
            pictures=tuple(pictures),
            masks=tuple(masks),
            surroundings=tuple(surroundings),
            embeddings=(),
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """What reading its files showed, and what the models that have encoded it found."""
        return tuple(dict.fromkeys([*self.reading_warnings, *self._model_warnings]))

    def warn(self, message: str) -> None:
        """For a model that is encoding it."""
        if message not in self._model_warnings:
            self._model_warnings.append(message)

    def refuse_unusable(self) -> None:
        """Raise if a picture is too small to search for, or an example is blank."""
        for picture in (*self.pictures, *self.unlike):
            if min(picture.size) < _LEAST_SHORTER_SIDE or max(picture.size) < _LEAST_LONGER_SIDE:
                raise JnnError(
                    f"a picture of {self.name!r} is only {picture.width}x{picture.height}",
                    f"give one of at least {_LEAST_LONGER_SIDE} px; a box is X1,Y1,X2,Y2",
                )
        for number, picture in enumerate(self.pictures, start=1):
            if is_blank(picture):
                which = f"picture {number} of " if len(self.pictures) > 1 else ""
                raise JnnError(
                    f"{which}the query {self.name!r} is blank, being one colour or transparent",
                    "give a picture that shows the object, with its outline",
                )

    @property
    def examples(self) -> int:
        """As a model holds them: a mirrored or a negative picture counts again."""
        pictures = len(self.pictures) + len(self.unlike)
        if self.mirror:
            pictures *= 2
        if self.colour == "any":
            pictures *= 2
        return pictures + len(self.words)

    def options(self, match: str) -> dict[str, object]:
        """What it asks of the model that matches it so, and not every model supports."""
        is_instance = self.match == "instance"
        if is_instance and match == "kind":
            return {}  # they are for the model that proposes by appearance
        return {
            "rotation": self.rotation,
            "unlike": () if is_instance else self.unlike,  # a judge always honours those
            "mirror": self.mirror,
            "turns": self.turns > 1,
            "colour": self.colour != "similar",
        }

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
        options = as_keywords(self)
        options.pop("rotation", None)
        settings = (self.name, self.conf, self.rotation, len(self.unlike), *options.items())
        digest = hashlib.sha256(repr(settings).encode())
        for picture in (*self.cutouts, *self.unlike):
            digest.update(repr(picture.size).encode() + picture.tobytes())
        return digest.digest()

    def joined(self, other: Query) -> Query:
        """With the other's pictures and words as further examples.

        An option that this query leaves at its default is taken from the other.
        """
        options = as_keywords(other) | as_keywords(self)
        options["words"] = self.words + other.words
        options["rotation"] = max(self.rotation, other.rotation)
        return replace(
            self,
            pictures=self.pictures + other.pictures,
            masks=self.masks + other.masks,
            surroundings=self.surroundings + other.surroundings,
            embeddings=self.embeddings + other.embeddings,
            unlike=self.unlike + other.unlike,
            unlike_embeddings=self.unlike_embeddings + other.unlike_embeddings,
            reading_warnings=self.reading_warnings + other.reading_warnings,
            **options,
        )

    @property
    def awaits_embedding(self) -> bool:
        """Whether it needs the photo around an example, which no model has looked at yet."""
        pairs = zip(self.surroundings, self.embeddings, strict=True)
        is_waiting = any(around and not by_model for around, by_model in pairs)
        return is_waiting and self.match != "appearance"

    def save(self, path: PathLike, *, surroundings: bool = False) -> None:
        """Of a photo, only what was boxed is saved, and what the model made of that object.

        With `surroundings`, the photo around each box is too, for any other model to look at.
        """
        if self.awaits_embedding and not surroundings:
            warning = (
                f"The query {self.name} is saved before a model has seen it in its photo, so the "
                "saved one is less accurate. Save what Detector.encode gives."
            )
            self.warn(warning)
            log_warning(warning)
        saved = SavedQuery(
            name=self.name,
            conf=self.conf,
            options=self,
            pictures=self.pictures,
            masks=self.masks,
            unlike=self.unlike,
            surroundings=self.surroundings if surroundings else (),
            embeddings=self.embeddings,
        )
        write_query(path, saved)

    @classmethod
    def load(cls, path: PathLike) -> Query:
        """From a .jnnq file that `save` wrote."""
        saved = read_query(path)
        return cls(
            name=saved.name,
            conf=saved.conf,
            pictures=saved.pictures,
            masks=saved.masks,
            unlike=saved.unlike,
            surroundings=saved.surroundings,
            embeddings=saved.embeddings,
            **as_keywords(saved.options),
        )


def _padded(embeddings: tuple[Embeddings, ...], count: int) -> tuple[Embeddings, ...]:
    return tuple(embeddings[n] if n < len(embeddings) else {} for n in range(count))


class Piece(Query):
    """Cut from a photo by the program, to count or to measure with.

    No user chose it, so a blank or tiny one is not refused.
    """

    calibrated = False

    def refuse_unusable(self) -> None:
        pass
