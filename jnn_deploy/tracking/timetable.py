"""When one source is searched, and how much of its frame.

A *regular* search comes every so many seconds. Between two of those, the frame is *checked*: what
the camera's motion and the tracked objects do not explain is searched at once.
"""

import math
from typing import NamedTuple

from jnn_deploy.imaging.views import Rect
from jnn_deploy.methods.capabilities import Narrowing
from jnn_deploy.search.requests import WHOLE, Areas, Request
from jnn_deploy.tracking.changes import changed_areas
from jnn_deploy.tracking.followed_frame import FollowedFrame
from jnn_deploy.tracking.history import History
from jnn_deploy.tracking.motion import Thumbnails
from jnn_deploy.tracking.novelty import Novelty

MOST_HELD = 32  # frames of a file, into which an object can be followed back
_LITTLE = 0.12  # of a frame
_LONGEST_WAIT = 2.5  # intervals, so one search at most is skipped
_WHOLE_EVERY = 10  # regular searches, however little has changed
_LONGEST_UNCHECKED = 0.4  # intervals: 0.2 s by default
_ROUNDING = 1e-3  # seconds, in a frame's time


class Plan(NamedTuple):
    request: Request | None  # None if nothing need be searched
    regular: bool = True


class Timetable:
    """Times are the source's own."""

    def __init__(self, every: float) -> None:
        self.every = every
        self._regular_at = -math.inf
        self._whole_at = -math.inf
        self._last_regular: Thumbnails | None = None  # of the last regular search's frame
        self._history: History | None = None  # None while frames cannot be checked

    @property
    def interval(self) -> float:
        """The most seconds between the frames that are due."""
        return self.every if self._history is None else _LONGEST_UNCHECKED * self.every

    def ask_for_whole_search(self) -> None:
        """At the next chance."""
        self._regular_at = -math.inf
        self._whole_at = -math.inf

    def start_afresh(self) -> None:
        """After a cut, or with a new query: nothing that earlier searches have learnt holds."""
        self.ask_for_whole_search()
        self._history = None

    def is_due(self, frame: FollowedFrame, slowing: float = 1.0) -> bool:
        """For a regular search, or a check."""
        if self._is_regular_due(frame.now.time, slowing):
            return True
        if self._history is None:
            return False
        waited = frame.now.time - self._history.newest.now.time
        return waited + frame.gap > self.interval * slowing + _ROUNDING

    def plan(self, frame: FollowedFrame, slowing: float = 1.0, is_last: bool = False) -> Plan:
        """For a frame that is due, or that `is_last` of its shot."""
        frame.examined = True
        unexplained = self._check(frame)
        if unexplained is None or (unexplained and not _is_on_cpu(frame)):
            return self._whole(frame, self._unsearched())
        if not (is_last or self._is_regular_due(frame.now.time, slowing)):
            return Plan(_request(frame, unexplained), regular=False)

        self._regular_at = frame.now.time
        changed = self._changed_areas(frame)
        if changed is not None:
            areas = changed + [area for area in unexplained if not _is_covered(area, changed)]
            if areas:
                self._last_regular = frame.thumbnails
            return Plan(_request(frame, areas))
        unsearched = self._unsearched()
        if not (is_last or unexplained) and self._can_wait(frame, unsearched):
            return Plan(None, regular=False)
        return self._whole(frame, unsearched)

    def _is_regular_due(self, time: float, slowing: float) -> bool:
        return time >= self._regular_at + self.every * slowing - _ROUNDING

    def _check(self, frame: FollowedFrame) -> Areas:
        """Where it has changed since the last check, in a way that no motion explains."""
        if not _can_be_checked(frame):
            self._history = None
        return self._history.advance(frame) if self._history else []

    def _changed_areas(self, frame: FollowedFrame) -> Areas:
        """Since the last regular search. Where the camera has moved, that is the whole frame."""
        is_whole_due = frame.now.time >= self._whole_at + _WHOLE_EVERY * self.every
        if self._last_regular is None or not _is_on_cpu(frame) or is_whole_due:
            return WHOLE
        areas = changed_areas(self._last_regular, frame.thumbnails, frame.region)
        if areas and any(engine.method.resizes for engine in frame.search.engines):
            return WHOLE  # such a model takes as long for a part
        return areas

    def _unsearched(self) -> Novelty | None:
        return self._history.unsearched() if self._history else None

    def _can_wait(self, frame: FollowedFrame, unsearched: Novelty | None) -> bool:
        """A file may skip a search if little is new: what the next finds is followed back here."""
        if frame.timed.live or not _is_on_cpu(frame) or unsearched is None:
            return False
        waited = frame.now.time + self.every - self._whole_at
        held_for = (MOST_HELD - 2) * frame.gap
        return unsearched.share < _LITTLE and waited < min(_LONGEST_WAIT * self.every, held_for)

    def _whole(self, frame: FollowedFrame, unsearched: Novelty | None) -> Plan:
        self._regular_at = frame.now.time
        self._whole_at = frame.now.time
        self._last_regular = frame.thumbnails
        if self._history and unsearched:
            self._history.begin_whole_search(unsearched)
        elif self.every and _can_be_checked(frame):
            self._history = History(frame)
        rejections = self._history.rejections if self._history and _is_on_cpu(frame) else None
        return Plan(Request(frame.timed.image, frame.search, WHOLE, rejections))


def _request(frame: FollowedFrame, areas: list[Rect]) -> Request | None:
    return Request(frame.timed.image, frame.search, areas) if areas else None


def _is_covered(area: Rect, others: list[Rect]) -> bool:
    """Its middle, which is what changed, lies in one of them."""
    x = (area[0] + area[2]) / 2
    y = (area[1] + area[3]) / 2
    return any(left < x < right and top < y < bottom for left, top, right, bottom in others)


def _can_be_checked(frame: FollowedFrame) -> bool:
    """It is on the host, and each model is quick on a part of it."""
    can_narrow = all(isinstance(engine.method, Narrowing) for engine in frame.search.engines)
    return can_narrow and frame.thumbnails.picture is not None


def _is_on_cpu(frame: FollowedFrame) -> bool:
    """A GPU would capture a graph for each area, and verifies a fixed number of candidates."""
    return frame.search.engine.stream is None
