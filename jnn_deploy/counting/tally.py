"""One photo's count. It can be asked again with corrections, without searching the photo again.

The first example's count is never redone. An added box can only add to it, and a rejected box
takes away only what lies on it and what clearly goes with it.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.counting.by_appearance import AppearanceCounter
from jnn_deploy.counting.by_kind import KindCounter
from jnn_deploy.counting.examples import drawn_rows, query_of
from jnn_deploy.counting.model import CountingModel
from jnn_deploy.counting.spacing import spaced
from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.views import Rect
from jnn_deploy.query import Query

MOST_COUNTED = 50_000
DOUBTFUL = 0.75  # an object that is counted with a lower confidence than this
_SAME_IOU = 0.5  # from which a rejected box means one counted object, and not all that it holds
_REPEAT_IOU = 0.6  # from which two drawn boxes are around one object
_SAME_OFFSET = 0.35  # in a drawn box's sizes: how far from its centre the same object's may be


class Counter(Protocol):
    found: Rows  # by the first example, best first
    warnings: tuple[str, ...]
    most_lessons: int  # the added boxes that teach the rest, and likewise the rejected ones

    def like(self, box: Rect) -> Rows:
        """The objects that a further example shows."""

    def going_with(self, box: Rect, rows: Rows, wanted: Rows) -> NDArray[np.bool_]:
        """Which rows are of one sort with that rejected box. None are if any of `wanted` is."""


class Tally:
    def __init__(
        self,
        detector: CountingModel,
        photo: Image.Image,
        example: Query | Sequence[Rect],
        name: str = "thing",
        match: str | None = None,
    ) -> None:
        """`example` is a query from another photo, or boxes in this one that `name` is for."""
        if isinstance(example, Query):
            self._boxes: Sequence[Rect] = ()
            query = example
        elif example:
            self._boxes = example
            query = query_of(photo, example[0], name)
        else:
            raise JnnError("there is no example to count", "give a box around one of the objects")
        if query.pictures:
            query = Query.of(query, match=match)
        if not query.pictures or query.match == "instance":
            raise JnnError("counting needs an example picture, and match 'appearance' or 'kind'")
        box = self._boxes[0] if self._boxes else None
        self._name = query.name
        self._counter: Counter
        if "kind" in (query.match, detector.method.match):
            self._counter = KindCounter(detector, photo, query, box)
        else:
            self._counter = AppearanceCounter(detector, photo, query, box)
        self._like: dict[Rect, Rows] = {}  # what each added box has shown

    def count(self, added: Sequence[Rect] = (), unlike: Sequence[Rect] = ()) -> Detections:
        """Each of `added` is an object, none of `unlike` is, and both teach the rest."""
        rows, kept = self._taught([*self._boxes[1:], *added], unlike)
        drawn = _without_repeats([*self._boxes, *added])
        for box in drawn:  # it takes the place of what was found there
            kept &= ~_lying_on(box, rows)
        rows = row.best_first(np.concatenate([drawn_rows(drawn), rows[kept]]))
        warnings = list(self._counter.warnings)
        if len(rows) > MOST_COUNTED:
            warnings.append(
                f"A count stops at {MOST_COUNTED:,} objects, and this photo has more. "
                "Count it in parts."
            )
        return Detections.from_rows(rows[:MOST_COUNTED], [self._name], warnings)

    def _taught(
        self, further: Sequence[Rect], unlike: Sequence[Rect]
    ) -> tuple[Rows, NDArray[np.bool_]]:
        """All that the first example and the further ones find, and which are not rejected."""
        first = self._counter.found
        example = self._boxes[:1]
        rows = first
        kept = self._not_rejected(first, unlike, example)
        lessons = 0
        for box in further:
            if lessons == self._counter.most_lessons:
                break
            if _lying_on(box, rows).any():  # it was found, so it teaches nothing
                continue
            lessons += 1
            if box not in self._like:
                self._like[box] = self._counter.like(box)
            new = _apart_from(rows, self._like[box])
            if not len(new):
                continue
            rows = np.concatenate([rows, new])
            # Beside the first count alone, so that no added box changes what another has shown.
            judged = self._not_rejected(np.concatenate([first, new]), unlike, [*example, box])
            kept = np.concatenate([kept, judged[len(first) :]])
        return rows, kept

    def _not_rejected(
        self, rows: Rows, unlike: Sequence[Rect], wanted: Sequence[Rect]
    ) -> NDArray[np.bool_]:
        kept = np.ones(len(rows), bool)
        for number, box in enumerate(unlike):
            elsewhere = ~_rejected_by(box, rows)
            kept &= elsewhere
            if number < self._counter.most_lessons and elsewhere.any():
                same_sort = self._counter.going_with(box, rows[elsewhere], drawn_rows(wanted))
                kept[elsewhere] &= ~same_sort
        return kept


def _without_repeats(boxes: Sequence[Rect]) -> list[Rect]:
    """An object that was boxed twice counts once."""
    xyxy = drawn_rows(boxes)[:, row.BOX]
    repeats = np.tril(overlap(xyxy, xyxy), -1).max(1, initial=0) >= _REPEAT_IOU
    return [box for box, is_repeat in zip(boxes, repeats, strict=True) if not is_repeat]


def _offsets(box: Rect, rows: Rows) -> Floats:
    """The distance of each row's centre from the box's, in the box's sizes."""
    (pose,) = drawn_rows([box])[:, row.POSE]
    return np.linalg.norm((rows[:, row.POSE][:, :2] - pose[:2]) / pose[2:4], axis=1)


def _lying_on(box: Rect, rows: Rows) -> NDArray[np.bool_]:
    """The one row that is the object in the box, if there is any."""
    offsets = _offsets(box, rows)
    return (offsets < _SAME_OFFSET) & (offsets == offsets.min(initial=np.inf))


def _rejected_by(box: Rect, rows: Rows) -> NDArray[np.bool_]:
    """The row that fits the box. Failing that, all in the ellipse that fills the box."""
    overlaps = overlap(rows[:, row.BOX], np.array([box], np.float32))[:, 0]
    best = overlaps.max(initial=0)
    if best >= _SAME_IOU:
        return overlaps == best
    return _offsets(box, rows) < 0.5


def _apart_from(rows: Rows, further: Rows) -> Rows:
    """Those of `further` that are other objects than any of `rows`."""
    kept = spaced(np.concatenate([rows, further])[:, row.POSE], fixed=len(rows))
    return further[kept[len(rows) :]]
