"""The search options: one model for `detect`, streams, the commands and the server.

A new option is a field of `Search` and a line of `SearchKeywords`. Its check, its flag in each
command and its parameter of POST /detect follow from the field.
"""

# ruff: noqa: RUF009  (`option` makes a field, and no shared default)

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import checked, option
from jnn_deploy.options.values import COUNT, FRACTION, Box, BoxList, Number, OneOf, Switch

if TYPE_CHECKING:
    from jnn_deploy.imaging.images import Color
    from jnn_deploy.imaging.views import Rect

LEAST_SIZE = 8  # pixels: the longer side of the smallest object that can be searched for
_OBJECT_SIZE = Number(LEAST_SIZE, 1_000_000, unit="pixels")


@dataclass(frozen=True)
class Search:
    """Sizes are an object's longer side in source pixels. None leaves the choice to the model."""

    conf: float | None = option(
        None, FRACTION, "Keep boxes that score above this.", metavar="F", per_query=True
    )
    iou: float | None = option(
        None, FRACTION, "The IoU at which NMS drops the weaker of two boxes."
    )
    roi: Rect | None = option(None, Box(), "Search only this part of the frame.")
    ignore: tuple[Rect, ...] = option((), BoxList(), "Drop detections whose centre is in this box.")
    tile: int | None = option(
        None,
        Number(32, whole=True, unit="pixels"),
        "Also search overlapping tiles of this side. The finder needs none.",
        metavar="PX",
    )
    exclusive: bool | None = option(
        None,
        Switch(),
        "Give each object only to its best query. Default: on, but off for kinds and your models.",
    )
    min_size: float | None = option(
        None,
        _OBJECT_SIZE,
        "The smallest object, by its longer side. Default: 24, and more in video above 1080p.",
        metavar="PX",
    )
    max_size: float | None = option(
        None, _OBJECT_SIZE, "The largest object, by its longer side.", metavar="PX"
    )
    max_det: int | None = option(None, COUNT, "The most boxes in a frame.")
    refine: bool = option(
        False, Switch(), "Align each box to the pixels, for screens, plans and flat parts."
    )
    color: Color = option(
        "bgr", OneOf(("bgr", "rgb")), "The channel order of arrays.", python_only=True
    )
    # A stream sets these two. Users cannot.
    is_video: bool = False
    blur_conf: float | None = None  # in place of the model's own threshold

    @classmethod
    def of(cls, options: Mapping[str, object], also_known: Sequence[str] = ()) -> Search:
        """From what a user gave. A wrong name is matched against `also_known` too."""
        search = cls(**checked(cls, options, also_known))
        if search.min_size and search.max_size and search.min_size > search.max_size:
            raise JnnError(f"min_size {search.min_size} is over max_size", "swap them")
        return search


class SearchKeywords(TypedDict, total=False):
    """What an editor shows for `**options`. A test holds it equal to the fields of `Search`.

    `conf` and `iou` are left out because every method names them itself.
    """

    roi: Sequence[float] | None
    ignore: Sequence[Sequence[float]] | Sequence[float] | None
    tile: int | None
    exclusive: bool | None
    min_size: float | None
    max_size: float | None
    max_det: int | None
    refine: bool
    color: Color


def check_fraction(value: object, name: str) -> float:
    return FRACTION.checked(value, name)
