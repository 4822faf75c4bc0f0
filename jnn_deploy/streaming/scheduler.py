"""Turns a batch of sources' items into results: it searches, follows and tracks their frames.

A pipeline's threads call it. It holds no `Stream`, so a forgotten one is collected.
"""

import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.views import clipped
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.search import requests
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.nearest import Found
from jnn_deploy.search.requests import Request
from jnn_deploy.search.result import Result, StreamItem, result_of
from jnn_deploy.search.searcher import Searcher
from jnn_deploy.sources.timed import Ended, Item, Skipped, TimedFrame
from jnn_deploy.streaming.camera_turns import CameraTurns
from jnn_deploy.streaming.pace import Pace, falling_behind
from jnn_deploy.streaming.spreading import Spreader
from jnn_deploy.tracking.follower import Follower
from jnn_deploy.tracking.following import follow
from jnn_deploy.tracking.timetable import MOST_HELD, Plan
from jnn_deploy.tracking.tracker import FollowerHints, Tracker

_IDS_A_SOURCE = 1_000_000_000  # for those that are added later


@dataclass
class _Video:
    """A source that is not a still picture."""

    follower: Follower | None  # None if every frame is searched
    tracker: Tracker | None  # None if no ids are wanted
    skipped: deque[Skipped] = field(default_factory=deque)  # they wait for the frames before them
    pace: Pace = field(default_factory=Pace)  # if it is live


class Batch(NamedTuple):
    """Items whose work has been started."""

    search: BoundSearch
    searched: list[Item]  # of the sources whose every frame is searched
    asked: list[Request]  # for each frame among those
    wait: Callable[[], list[Found]]  # for what is in them
    followed: list[Item]


class Scheduler:
    def __init__(
        self, search: BoundSearch, options: StreamOptions, videos: Sequence[str], is_live: bool
    ) -> None:
        """`videos` names the sources that are not stills. It `is_live` if any may be a camera."""
        self.search = search  # it may be replaced at any time
        self.seconds = defaultdict[str, float](float)  # spent so far, by stage
        self.searcher = Searcher()
        self.cameras = CameraTurns(self.searcher)
        self._options = options
        self._warning_log = search.warning_log
        self._search_every = _search_every(search, options)
        can_follow = all(
            "search_every" in engine.method.supported_options for engine in search.engines
        )
        self.follows = can_follow and bool(self._search_every or options.track)
        # A camera's frame must not wait for another, and a followed one needs the one before.
        one_at_a_time = is_live or (self.follows and bool(videos))
        lanes = 1 if one_at_a_time else min(engine.frames_at_once for engine in search.engines)
        self.spreader = Spreader(lanes)
        self._videos = self._first_videos(videos, first_id=1)
        self._added = 0

    def start_ids_after(self, last_id: int) -> None:
        self._videos = self._first_videos(list(self._videos), first_id=last_id + 1)

    def _first_videos(self, names: Sequence[str], first_id: int) -> dict[str, _Video]:
        """Each source has ids of its own, so they do not depend on which source ran first."""
        return {
            name: self._new_video(ids=itertools.count(number, len(names)))
            for number, name in enumerate(names, first_id)
        }

    def add_video(self, name: str) -> None:
        self._added += 1
        self._videos[name] = self._new_video(ids=itertools.count(_IDS_A_SOURCE * self._added))

    @property
    def behind(self) -> list[str]:
        """The live sources that it does not keep up with."""
        return [name for name, video in list(self._videos.items()) if video.pace.is_behind]

    def prepare(self, timed: TimedFrame) -> None:
        """On the source's own thread."""
        roi = self.search.options.roi
        if roi:
            height, width, _ = timed.image.shape
            clipped(roi, width, height, f"for {timed.source}, roi")
        # A live frame may yet be dropped, and a followed one may never be converted.
        will_be_searched = not timed.live and not self._is_followed(timed)
        if will_be_searched and isinstance(timed.image, Frame):
            self.search.engines[0].get_ready(timed.image, roi)

    def start(self, items: Sequence[Item]) -> Batch:
        """On a GPU or on lanes this returns at once, so that the next batch can start too."""
        search = self.search
        searched = [item for item in items if not self._is_followed(item)]
        followed = [item for item in items if self._is_followed(item)]
        frames = [item for item in searched if isinstance(item, TimedFrame)]
        asked = [
            Request(frame.image, search.for_video if frame.source in self._videos else search)
            for frame in frames
        ]
        with self._timed("search"):
            wait = self.spreader.start(asked)
        return Batch(search, searched, asked, wait, followed)

    def finish(self, batch: Batch) -> list[StreamItem]:
        return self._finish_searched(batch) + self._follow(batch.followed, batch.search)

    def close(self) -> None:
        self.searcher.close()
        self.spreader.close()

    def _new_video(self, ids: Iterator[int]) -> _Video:
        follower = Follower(self._search_every) if self.follows else None
        if not self._options.track:
            return _Video(follower, tracker=None)
        return _Video(follower, Tracker(ids, self._options.max_hidden, self._search_every))

    def _is_followed(self, item: Item) -> bool:
        return self.follows and item.source in self._videos

    def _finish_searched(self, batch: Batch) -> list[StreamItem]:
        with self._timed("search"):
            answers = zip(batch.asked, batch.wait(), strict=True)
        finished: list[StreamItem] = []
        for item in batch.searched:
            if isinstance(item, TimedFrame):
                request, found = next(answers)
                self._keep_pace(item, examined=True, interval=0)
                finished.append(self._tracked(result_of(request.search, item, found)))
            else:
                finished.append(item)
            if isinstance(item, Ended):
                self._videos.pop(item.source, None)
        return finished

    def _follow(self, items: Sequence[Item], search: BoundSearch) -> list[StreamItem]:
        """In rounds of one frame from each source, which share the engine's batches."""
        finished: list[StreamItem] = []
        frames: dict[str, TimedFrame] = {}
        for item in items:
            if item.source in frames:
                finished += self._follow_round(list(frames.values()), search)
                frames.clear()
            if isinstance(item, TimedFrame):
                frames[item.source] = item
            elif isinstance(item, Skipped):
                finished += self._hold_skipped(item)
            else:
                finished += self._end(item)
        return finished + self._follow_round(list(frames.values()), search)

    def _follow_round(self, frames: Sequence[TimedFrame], search: BoundSearch) -> list[StreamItem]:
        followers = [self._follower(timed.source) for timed in frames]
        # The queries may have changed, and left only a model that is searched more often.
        search_every = min(self._search_every, _search_every(search, self._options))
        steps = []
        for follower, timed in zip(followers, frames, strict=True):
            follower.timetable.every = search_every
            with self._timed("follow"):
                frame = follower.look(timed, search.for_video)
            if frame.motion.cut:
                self._end_shot(follower)
            steps.append(follower.advance(frame))
        with self._timed("follow"):
            follow(steps)
        due: dict[Follower, Plan] = {}
        for follower, step in zip(followers, steps, strict=True):
            follower.hold(step)
            if step.frame.timed.live and self._search_every and not follower.restless:
                with self._timed("follow"):
                    self.cameras.attend(follower, step.frame)
            elif follower.timetable.is_due(step.frame):
                with self._timed("follow"):
                    due[follower] = follower.timetable.plan(step.frame)
        self._search_now(due)
        return [item for timed in frames for item in self._settled(timed.source, timed.live)]

    def _search_now(self, due: dict[Follower, Plan]) -> None:
        with self._timed("search"):
            found = iter(requests.start([plan.request for plan in due.values() if plan.request])())
            for follower, plan in due.items():
                follower.take(plan, next(found) if plan.request else None)

    def _end_shot(self, follower: Follower) -> None:
        plan = follower.closing_search()
        if plan is not None:
            self._search_now({follower: plan})
        follower.end_shot()

    def _hold_skipped(self, skipped: Skipped) -> list[StreamItem]:
        waiting = self._videos[skipped.source].skipped
        waiting.append(skipped)
        if len(waiting) <= MOST_HELD:
            return []
        self._follower(skipped.source).settle()  # this bounds memory at a very wide stride
        return self._settled(skipped.source, with_all_skipped=True)

    def _end(self, ended: Ended) -> list[StreamItem]:
        follower = self._follower(ended.source)
        self.cameras.forget(follower)
        self._end_shot(follower)
        last = self._settled(ended.source, with_all_skipped=True)
        del self._videos[ended.source]
        return [*last, ended]

    def _settled(self, source: str, with_all_skipped: bool) -> list[StreamItem]:
        """The results that are final, in order with the skipped frames between them."""
        skipped = self._videos[source].skipped
        finished: list[StreamItem] = []
        follower = self._follower(source)
        for frame in follower.take_settled():
            while skipped and skipped[0].timed.index < frame.timed.index:
                finished.append(skipped.popleft())
            self._keep_pace(frame.timed, frame.examined, follower.timetable.interval)
            rows, tracklets = frame.final()
            found = Found(rows, frame.best, frame.overflowed)
            result = result_of(frame.search, frame.timed, found, frame.searched)
            slowing = self.cameras.slowing if frame.timed.live else 1.0
            hints = FollowerHints(tracklets, frame.motion, frame.awaits_search, slowing)
            finished.append(self._tracked(result, hints))
        if with_all_skipped:
            finished += skipped
            skipped.clear()
        return finished

    def _keep_pace(self, timed: TimedFrame, examined: bool, interval: float) -> None:
        """A live frame gets a warning for as long as its source is not kept up with."""
        if not timed.live:
            return
        pace = self._videos[timed.source].pace
        pace.count(timed, examined, interval)
        if pace.is_behind:
            warning = falling_behind(timed.source)
            timed.warnings += (warning,)
            self._warning_log.add([warning])

    def _tracked(self, result: Result, hints: FollowerHints | None = None) -> Result:
        if not self._options.track:
            return result
        video = self._videos.get(result.source)
        if video is not None and video.tracker is not None:
            return video.tracker.update(result, hints)
        no_ids = np.full(len(result.detections), -1, np.int64)  # a still picture has no tracks
        return replace(result, detections=replace(result.detections, tracker_id=no_ids))

    def _follower(self, source: str) -> Follower:
        follower = self._videos[source].follower
        assert follower is not None
        return follower

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def _search_every(search: BoundSearch, options: StreamOptions) -> float:
    """By default, the longest that a model on the CPU asks for; else one that has a verifier."""
    methods = [engine.method for engine in search.engines]
    seconds = options.search_every
    if seconds is None:
        on_cpu = [engine.method for engine in search.engines if engine.stream is None]
        with_verifier = [method for method in methods if method.follows]
        seconds = max((method.search_every for method in on_cpu or with_verifier), default=0)
    for method in methods:
        method.check({"search_every": seconds})
    return seconds
