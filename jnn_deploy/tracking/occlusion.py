"""Tells whether an object that stood still is covered, or has been taken away.

Whatever covers an object also covers some of what is around it. So a missing object whose
surroundings are as they were has been taken away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.tracking import patches

Grey = Callable[[], Pixels | None]  # gives the frame in grey, unless it is on a GPU

_STILL_FOR = 0.8  # seconds, before its place is remembered
_REFRESH = 0.5  # seconds between views of it
_RECENT_VIEWS = 6
_UNMOVED = 0.7  # the overlap of its boxes while it comes to rest
SAME_PLACE = 0.4  # and afterwards, since the box of a half-covered object wavers
_MARGIN = 7  # cells around its patch
_SLACK = 1  # those of them that the object itself may touch
_CHANGED = 14  # grey levels
_COVERED = 0.12  # the share of its surroundings that must have changed
_SHOWING = 0.45  # or the share of its own detail that must still show
_DARK = 0.25  # of the light that it was seen in
_AROUND = np.pad(
    np.zeros((patches.SIDE + 2 * _SLACK,) * 2, bool), _MARGIN - _SLACK, constant_values=True
)


@dataclass
class RestingPlace:
    """Where an object has been since it last moved."""

    box: Floats
    since: float
    views: list[Floats] = field(default_factory=list)  # of it with its surroundings
    viewed_at: float = -math.inf

    @property
    def is_known(self) -> bool:
        """The object has been still for long enough to be waited for."""
        return bool(self.views)

    def holds(self, box: Floats) -> bool:
        shared = overlap(self.box[None], box[None])[0, 0]
        return bool(shared >= (SAME_PLACE if self.is_known else _UNMOVED))

    def remember(self, time: float, grey: Grey) -> None:
        """The object is in view here."""
        if time - self.since < _STILL_FOR or time - self.viewed_at < _REFRESH:
            return
        picture = grey()
        if picture is None:
            return
        self.views.append(patches.sample(picture, self.box, _MARGIN))
        self.viewed_at = time
        # The first is kept too, since the recent ones may show the arm that takes it away.
        del self.views[1:-_RECENT_VIEWS]

    def is_covered(self, grey: Grey) -> bool:
        picture = grey() if self.is_known else None
        if picture is None:
            return False
        now = patches.sample(picture, self.box, _MARGIN)
        return not any(_is_empty(view, now) for view in self.views)


def _is_empty(before: Floats, now: Floats) -> bool:
    """Whatever the light has done meanwhile."""
    gain = float(np.median((now[_AROUND] + 4) / (before[_AROUND] + 4)))
    changed = np.abs((now + 4) / gain - 4 - before) > _CHANGED
    if gain < _DARK or changed[_AROUND].mean() > _COVERED:
        return False
    detail = ~_AROUND & (np.abs(before - np.median(before[_AROUND])) > 2 * _CHANGED)
    return not detail.any() or bool(changed[detail].mean() > 1 - _SHOWING)
