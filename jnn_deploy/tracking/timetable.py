"""When one source is searched, and how much of its frame.

A *regular* search comes every so many seconds. Between two of those, the frame is *checked*: what
the camera's motion and the tracked objects do not explain is searched at once.
"""

import math
from typing import NamedTuple

import numpy as np

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.methods.capabilities import Narrowing
from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.search.requests import WHOLE, Areas, Request
from jnn_deploy.tracking.changes import areas_around, changed_areas
from jnn_deploy.tracking.followed_frame import FollowedFrame, as_rows
from jnn_deploy.tracking.motion import Thumbnails
from jnn_deploy.tracking.novelty import Novelty, View, novelty

MOST_HELD = 32  # frames of a file, into which an object can be followed back
_LITTLE = 0.1  # of a frame
_LONGEST_WAIT = 2.5  # intervals, so one search at most is skipped
_WHOLE_EVERY = 10  # regular searches, however little has changed. Rejections last as long.
_CHECKS = 3  # in each interval. At 0.5 s, none of the usual frame rates then leaves over 0.2 s.
_ROUNDING = 1e-3  # seconds, in a frame's time


class Plan(NamedTuple):
    request: Request | None  # None if nothing has changed
    regular: bool = True


class _Checked(NamedTuple):
    frame: FollowedFrame
    view: View


class Timetable:
    """Times are the source's own."""

    def __init__(self, every: float) -> None:
        self.every = every
        self._searched_at = -math.inf
        self._whole_at = -math.inf
        self._searched: Thumbnails | None = None
        self._checked: _Checked | None = None  # the last frame that was checked or searched
        self._rejections = Rejections()  # in that frame's pixels
        self._rejecting_since = -math.inf
        self._unsearched: Novelty | None = None  # since the last whole search, as of that frame

    @property
    def interval(self) -> float:
        """Seconds between the frames that are due."""
        return self.every if self._checked is None else self.every / _CHECKS

    def ask_for_whole_search(self) -> None:
        """At the next chance."""
        self._searched_at = -math.inf
        self._whole_at = -math.inf

    def start_afresh(self) -> None:
        """After a cut, or with a new query: nothing that earlier searches have learnt holds."""
        self.ask_for_whole_search()
        self._checked = None

    def is_due(self, time: float, slowing: float = 1.0) -> bool:
        """For a regular search, or a check."""
        if self._is_regular_due(time, slowing):
            return True
        if self._checked is None:
            return False
        return time >= self._checked.frame.now.time + self.interval * slowing - _ROUNDING

    def plan(self, frame: FollowedFrame, slowing: float = 1.0) -> Plan:
        """For a frame that is due."""
        frame.examined = True
        is_regular = self._is_regular_due(frame.now.time, slowing)
        unexplained = self._check(frame)
        if is_regular and not (unexplained == [] and self._can_wait(frame)):
            return self._regular(frame, self._changed_areas(frame))
        if is_regular:
            self._searched_at = frame.now.time
        if unexplained == []:
            return Plan(None, regular=False)
        if unexplained is WHOLE or not _is_on_cpu(frame):
            return self._regular(frame, WHOLE)
        return Plan(Request(frame.timed.image, frame.search, unexplained), regular=False)

    def plan_last(self, frame: FollowedFrame) -> Plan:
        """For the last frame of a shot."""
        self._check(frame)
        return self._regular(frame, self._changed_areas(frame))

    def _can_wait(self, frame: FollowedFrame) -> bool:
        """A file may skip a search if little has come into view: the next is followed back here."""
        if frame.timed.live or self._unsearched is None or self._unsearched.new.mean() > _LITTLE:
            return False
        waited = frame.now.time + self.every - self._whole_at
        return waited < min(_LONGEST_WAIT * self.every, (MOST_HELD - 2) * frame.timed.duration)

    def _changed_areas(self, frame: FollowedFrame) -> Areas:
        """Since the last regular search. Where the camera has moved, that is the whole frame."""
        is_whole_due = frame.now.time >= self._whole_at + _WHOLE_EVERY * self.every
        if self._searched is None or not _is_on_cpu(frame) or is_whole_due:
            return WHOLE
        areas = changed_areas(self._searched, frame.thumbnails, frame.region)
        if areas and any(engine.method.resizes for engine in frame.search.engines):
            return WHOLE  # such a model takes as long for a part
        return areas

    def _is_regular_due(self, time: float, slowing: float) -> bool:
        return time >= self._searched_at + self.every * slowing - _ROUNDING

    def _regular(self, frame: FollowedFrame, areas: Areas) -> Plan:
        self._searched_at = frame.now.time
        if areas == []:
            return Plan(None)
        self._searched = frame.thumbnails
        request = Request(frame.timed.image, frame.search, areas)
        if areas is not WHOLE:
            return Plan(request)
        self._whole_at = frame.now.time
        if self._checked is not None and _is_on_cpu(frame):
            self._rejections.was_searched = self._unsearched.is_old_in if self._unsearched else None
            request = request._replace(rejections=self._rejections)
        self._unsearched = None
        return Plan(request)

    def _check(self, frame: FollowedFrame) -> Areas:
        """What is unexplained since the last check, if that can be told. Rejections follow suit."""
        before, self._checked = self._checked, None
        picture = frame.thumbnails.picture
        can_narrow = all(isinstance(engine.method, Narrowing) for engine in frame.search.engines)
        if picture is None or not can_narrow or not self.every:
            return WHOLE
        self._checked = _Checked(frame, View.of(picture))
        if before is None:
            self._forget_rejections(frame)
            return WHOLE
        shift = frame.now.camera - before.frame.now.camera
        new = novelty(before.view, self._checked.view, shift)
        rejected = new.moved(self._rejections.rows)
        self._rejections.rows = rejected[new.is_old_in(poses.upright_boxes(rejected[:, row.POSE]))]
        self._unsearched = new.after(
            self._unsearched.new if self._unsearched else np.zeros_like(new.new)
        )
        if frame.now.time >= self._rejecting_since + _WHOLE_EVERY * self.every:
            self._forget_rejections(frame)
        return _unexplained_areas(new, before.frame, frame)

    def _forget_rejections(self, frame: FollowedFrame) -> None:
        self._rejections = Rejections()  # a new one, since a camera's search may still hold the old
        self._rejecting_since = frame.now.time
        self._unsearched = None


def _is_on_cpu(frame: FollowedFrame) -> bool:
    """A GPU would capture a graph for each area, and verifies a fixed number of candidates."""
    return frame.search.engine.stream is None


def _unexplained_areas(new: Novelty, before: FollowedFrame, now: FollowedFrame) -> Areas:
    """An object that is tracked in both frames explains where it was, and where it is."""
    tracked = [tracklet for tracklet in now.found if tracklet in before.found]
    were = new.moved(as_rows([before.found[tracklet] for tracklet in tracked]))
    are = as_rows([now.found[tracklet] for tracklet in tracked])
    boxes = poses.upright_boxes(np.concatenate([were, are])[:, row.POSE])
    return areas_around(new.new_outside(boxes), now.thumbnails.size, now.region)
