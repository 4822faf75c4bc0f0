"""Cameras never wait for a search: theirs run in the background, and they take turns."""

from concurrent.futures import Future
from typing import NamedTuple

from jnn_deploy.search.nearest import Found
from jnn_deploy.search.searcher import Searcher
from jnn_deploy.tracking.followed_frame import FollowedFrame
from jnn_deploy.tracking.follower import Follower

_SLOWEST = 8.0  # times `search_every`
_SLOWER = 1.25  # after a turn during which frames were dropped
_FASTER = 0.7  # after one with none
_SILENT = 0.3  # seconds with no frame, after which a camera holds nobody up


class _Running(NamedTuple):
    frame: FollowedFrame
    cuts: int  # one since then makes it worthless
    whole: bool
    found: Future[Found]


class _Wait(NamedTuple):
    """By time.monotonic."""

    since: float
    last_frame: float


class CameraTurns:
    """At most one batch of searches is under way."""

    def __init__(self, searcher: Searcher) -> None:
        self.slowing = 1.0  # how much less often cameras are searched than was asked
        self._searcher = searcher
        self._running: dict[Follower, _Running] = {}
        self._waiting: dict[Follower, _Wait] = {}
        self._dropped = False  # since the last turn began

    def attend(self, follower: Follower, frame: FollowedFrame) -> None:
        """With each frame: hand over the finished search, and start another if it is due."""
        if frame.timed.dropped:
            self._dropped = True
        running = self._running.get(follower)
        if running is not None:
            if not running.found.done():
                return
            del self._running[follower]
            found = running.found.result()
            if running.cuts == follower.cuts:
                follower.catch_up(running.frame, found, running.whole)
        is_due = follower.timetable.is_due(frame, self.slowing)
        if is_due and self._has_turn(follower, frame):
            self._start(follower, frame)

    def forget(self, follower: Follower) -> None:
        self._running.pop(follower, None)
        self._waiting.pop(follower, None)

    def _has_turn(self, follower: Follower, frame: FollowedFrame) -> bool:
        now = frame.timed.arrived
        since = self._waiting[follower].since if follower in self._waiting else now
        self._waiting[follower] = _Wait(since, last_frame=now)
        ahead = sum(
            wait.since < since and wait.last_frame > now - _SILENT
            for wait in self._waiting.values()
        )
        under_way = sum(not running.found.done() for running in self._running.values())
        return ahead + under_way < frame.search.engine.max_batch

    def _start(self, follower: Follower, frame: FollowedFrame) -> None:
        del self._waiting[follower]
        request = follower.timetable.plan(frame, self.slowing).request
        slowing = self.slowing * (_SLOWER if self._dropped else _FASTER)
        self.slowing = min(max(slowing, 1.0), _SLOWEST)
        self._dropped = False
        if request is None:
            return
        found = self._searcher.submit(request, lane="cameras")
        self._running[follower] = _Running(frame, follower.cuts, request.is_whole, found)
