"""What a stream's threads call. It holds no `Stream`, so a forgotten one is collected."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from jnn_deploy.detections import Detections
from jnn_deploy.engines.contract import Engine, Handle
from jnn_deploy.engines.search import Search
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import AnyFrame, Frame
from jnn_deploy.imaging.rows import QUERY, Rows, sigmoid
from jnn_deploy.imaging.views import clipped
from jnn_deploy.query import Query, check_examples, names_of
from jnn_deploy.video.following import Seen
from jnn_deploy.video.schedule import Schedule
from jnn_deploy.video.shots import Event, Item, Result, Shot
from jnn_deploy.video.tracking import Tracker
from jnn_deploy.video.tracks import GLIMPSE


class Searcher(Protocol):
    """A `Detector`, as far as a stream needs one."""

    @property
    def engine(self) -> Engine: ...

    def encode(self, images: Query) -> Query: ...

    def _needs_finder(self, options: dict[str, object]) -> None: ...

    def _submit(
        self,
        frames: Sequence[object],
        queries: tuple[Query, ...],
        search: Search,
        stream: int | None = None,
    ) -> Handle: ...

    def _revisit(
        self,
        frames: Sequence[AnyFrame],
        expected: Sequence[Rows],
        queries: tuple[Query, ...],
        search: Search,
        conf: np.ndarray,
    ) -> list[Rows]: ...


class _Sought:
    """One set of queries, with their class ids. It never changes, so threads can share it."""

    def __init__(
        self, watcher: "Watcher", queries: dict[int, Query], names: dict[int, str]
    ) -> None:
        self._detector, self._search, self._seconds = (
            watcher.detector,
            watcher.search,
            watcher.seconds,
        )
        self.by_id, self.names = queries, names
        self._queries, self._ids = tuple(queries.values()), np.array(list(queries), np.int64)
        default = (
            self._detector.engine.manifest.conf if self._search.conf is None else self._search.conf
        )
        self.conf = {n: default if q.conf is None else q.conf for n, q in queries.items()}

    @cached_property
    def thresholds(self) -> dict[int, float]:
        limits = np.clip(list(self.conf.values()), 1e-9, 1 - 1e-9)
        return dict(zip(self.conf, np.log(limits / (1 - limits)).tolist(), strict=True))

    def submit(self, frames: Sequence[AnyFrame]) -> Handle:
        with self._timed("search"):
            return self._detector._submit(frames, self._queries, self._search)

    def search(self, frame: AnyFrame) -> Rows:
        return self.with_ids(self.submit([frame]).wait()[0])

    def revisit(self, frames: Sequence[AnyFrame], expected: Sequence[Rows]) -> list[Rows]:
        places = [rows.copy() for rows in expected]
        for rows in places:
            rows[:, QUERY] = np.searchsorted(self._ids, rows[:, QUERY])
        least = sigmoid(np.array(list(self.thresholds.values()), np.float32) + GLIMPSE)
        with self._timed("follow"):
            found = self._detector._revisit(frames, places, self._queries, self._search, least)
        return [self.with_ids(rows) for rows in found]

    def with_ids(self, rows: Rows) -> Rows:
        rows = rows.copy()
        rows[:, QUERY] = self._ids[rows[:, QUERY].astype(int)]
        return rows

    def result(self, shot: Shot, rows: Rows, searched: bool = True) -> Result:
        height, width, _ = shot.image.shape
        found = Detections.from_rows(rows[: self._search.max_det], self.names)
        where = shot.source, shot.index, shot.time, width, height
        rest = shot.utc, shot, self._search.color, searched, self.conf
        return Result(*where, found, self.names, *rest)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - start


class Watcher:
    def __init__(
        self,
        detector: Searcher,
        queries: tuple[Query, ...],
        search: Search,
        every: float,
        track: bool,
        moving: Sequence[str],
    ) -> None:
        """`moving` names the sources that are not still pictures."""
        detector._needs_finder({"search_every": every})
        detector._submit([], queries, search)  # refuses a bad option before anything starts
        self.detector, self.search, self.seconds = detector, search, defaultdict[str, float](float)
        encoded = dict(enumerate(map(detector.encode, queries)))
        self._sought = _Sought(self, encoded, dict(enumerate(names_of(queries))))
        self._next_id, self._lock, self._track = len(queries), threading.Lock(), track
        finder = detector.engine.manifest.finder is not None
        self._followed = set(moving) if finder and (every or track) else set()
        self.schedule = None
        if self._followed:
            self.schedule = Schedule(moving, every, search.exclusive, self._followed_result)
        self._tracker = Tracker() if track and not finder else None

    def add(self, query: Query) -> int:
        query = self.detector.encode(query)
        with self._lock:
            now, number = self._sought, self._next_id
            taken = [Query(name, query.pictures) for name in now.names.values()]
            name = names_of([*taken, query])[-1]
            if name in now.names.values():
                raise JnnError(f"the stream has a query named {name!r}", "give another name")
            check_examples(examples := sum(q.examples for q in (query, *now.by_id.values())))
            self.detector.engine.check_room(examples)
            self._sought = _Sought(self, {**now.by_id, number: query}, {**now.names, number: name})
            self._next_id += 1
            return number

    def remove(self, query: Query | str) -> None:
        with self._lock:
            now = self._sought
            rest = {n: q for n, q in now.by_id.items() if query not in (q, now.names[n])}
            if len(rest) == len(now.by_id):
                raise JnnError(f"the stream has no query {getattr(query, 'name', query)!r}")
            self._sought = _Sought(self, rest, {n: now.names[n] for n in rest})

    def prepare(self, shot: Shot) -> None:
        """On the source's own thread."""
        if region := self.search.roi:
            clipped(region, shot.image.shape[1], shot.image.shape[0], f"for {shot.source}, roi")
        # A live frame may yet be dropped, and most of a followed one is never converted.
        if isinstance(shot.image, Frame) and not shot.live and shot.source not in self._followed:
            self.detector.engine.get_ready(shot.image, region)

    def infer(self, items: list[Item]) -> Iterator[Event]:
        """Returns at once on a GPU. Going through the events waits for them."""
        sought = self._sought
        followed = [item for item in items if item.source in self._followed]
        items = [item for item in items if item.source not in self._followed]
        shots = sorted((x for x in items if isinstance(x, Shot)), key=lambda x: x.image.shape)
        handle = sought.submit([shot.image for shot in shots])

        def events() -> Iterator[Event]:
            found = dict(zip(map(id, shots), handle.wait(), strict=True))
            for item in items:
                event = (
                    self._searched(sought, item, found[id(item)])
                    if isinstance(item, Shot)
                    else item
                )
                yield self._tracker.follow(event) if self._tracker else event
            if self.schedule:
                yield from self.schedule.process(followed, sought)

        return events()

    def close(self) -> None:
        if self.schedule:
            self.schedule.close()

    def _searched(self, sought: _Sought, shot: Shot, rows: Rows) -> Result:
        result = sought.result(shot, sought.with_ids(rows))
        return _with_tracks(result, [-1] * len(rows)) if self._track else result

    def _followed_result(self, seen: Seen, rows: Rows, ids: list[int]) -> Result:
        assert isinstance(seen.eyes, _Sought)
        result = seen.eyes.result(seen.shot, rows, seen.searched)
        return _with_tracks(result, ids) if self._track else result


def _with_tracks(result: Result, ids: list[int]) -> Result:
    numbers = np.array(ids[: len(result.detections)], np.int64)
    return replace(result, detections=replace(result.detections, tracker_id=numbers))
