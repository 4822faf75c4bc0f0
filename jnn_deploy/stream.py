"""`Stream`: a detector on one source or many, with decoding and inference running ahead."""

import logging
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jnn_deploy.detector import Detector, Queries
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.views import as_rect, clipped
from jnn_deploy.query import Query, check_examples, listed
from jnn_deploy.video.pipeline import Event, Pipeline
from jnn_deploy.video.shots import Ended, Result, Sampling, Shot
from jnn_deploy.video.sources import Reading, open_sources

log = logging.getLogger("jnn_deploy")


@dataclass(frozen=True)
class Counters:
    frames: int
    fps: float  # this and the latencies are over the last 256 results
    latency: float  # the median, in seconds from a frame's arrival to its result
    worst_latency: float
    dropped: dict[str, int]  # by source
    reconnections: dict[str, int]

    def __str__(self) -> str:
        faults = {"dropped": self.dropped, "reconnections": self.reconnections}
        counts = "".join(f", {sum(each.values())} {name}" for name, each in faults.items() if each)
        return f"{self.fps:.1f} fps, latency {1000 * self.latency:.0f} ms{counts}"


class _Search:
    """What the pipeline's threads call. It holds no `Stream`, so a forgotten one is collected."""

    def __init__(
        self, detector: Detector, queries: tuple[Query, ...], options: dict[str, Any]
    ) -> None:
        self.detector, self.options = detector, options
        self.queries = dict(enumerate(queries))  # by id; replaced whole, never changed

    def prepare(self, shot: Shot) -> None:
        if (region := self.options["roi"]) is not None:
            region = as_rect(region, "roi")
            clipped(region, shot.image.shape[1], shot.image.shape[0], f"for {shot.source}, roi")
        if isinstance(shot.image, Frame) and not shot.utc:  # a live frame may yet be dropped
            self.detector.engine.get_ready(shot.image, region)

    def infer(self, shots: list[Shot]) -> Callable[[], list[Result]]:
        queries = self.queries
        ids, names = np.array(list(queries), np.int64), {n: q.name for n, q in queries.items()}
        pending = self.detector.submit_batch(
            [s.image for s in shots], [*queries.values()], **self.options
        )

        def result(shot: Shot, found: Any) -> Result:
            found = replace(found, class_id=ids[found.class_id])
            height, width, _ = shot.image.shape
            where = shot.source, shot.index, shot.time, width, height
            return Result(*where, found, names, shot.utc, shot, self.options["color"])

        return lambda: list(map(result, shots, pending.wait()))


class Stream:
    """Iterate it once. Leaving the loop, `close` and the end of a `with` block all stop it.

    `stride`, `start`, `end` and `max_fps` choose frames. `track` adds `tracker_id`. `batch` is the
    most frames that go to the engine together. `audio` keeps the sound, for `VideoWriter`.
    A source that fails is logged at once, and raised when the others are done.
    """

    def __init__(
        self,
        detector: Detector,
        sources: Any,
        queries: Queries,
        *,
        conf: float | None = None,
        iou: float | None = None,
        roi: Any = None,
        tile: int | None = None,
        exclusive: bool = False,
        color: Any = "bgr",
        stride: int = 1,
        start: float = 0.0,
        end: float | None = None,
        max_fps: float | None = None,
        track: bool = False,
        batch: int | None = None,
        audio: bool = False,
    ) -> None:
        engine, sought = detector.engine, listed(queries)
        options = {
            "conf": conf,
            "iou": iou,
            "roi": roi,
            "tile": tile,
            "exclusive": exclusive,
            "color": color,
        }
        detector.submit_batch([], sought, **options)  # refuses a bad option before anything starts
        if batch is not None and batch < 1:
            raise JnnError(f"batch must be 1 or more, not {batch}")
        self.sampling = Sampling(stride, start, end, max_fps)
        self.readers = open_sources(sources, stride)
        self._search, self._next_id = _Search(detector, sought, options), len(sought)
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._tracker = None
        if track:
            from jnn_deploy.video.tracking import Tracker

            self._tracker = Tracker()
        how = Reading(self.sampling, self._stop, audio, color, engine.stream)
        work = self._search.prepare, self._search.infer
        self._pipeline = Pipeline(
            self.readers, how, *work, batch or engine.max_batch, engine.stream is not None
        )
        self._tally = _Tally()
        self._events: Iterator[Event] | None = self._pipeline.events()
        self._results: Iterator[Result] | None = None
        # On the generator, which may outlive this object. It also stops the threads at exit.
        weakref.finalize(self._events, self._pipeline.close)

    def __iter__(self) -> Iterator[Result]:
        try:
            yield from self._remaining()
        finally:
            self.close()

    def __next__(self) -> Result:
        return next(self._remaining())

    def events(self) -> Iterator[Event]:
        """The results, and an `Ended` for each source, which writers use to finish its files."""
        events, self._events = self._events, None
        if events is None:
            raise JnnError("a stream can be read once", "call stream() again")
        return _followed(events, self._tracker, self._tally, len(self.readers))

    def add(self, query: Query) -> int:
        """Look for this too, from the next frame on. Returns its class_id."""
        query = self._search.detector.encode(query)
        with self._lock:
            now = self._search.queries
            if any(other.name == query.name for other in now.values()):
                raise JnnError(f"the stream has a query named {query.name!r}", "give another name")
            check_examples(examples := sum(len(q.pictures) for q in (query, *now.values())))
            self._search.detector.engine.check_room(examples)
            self._search.queries, self._next_id = {**now, self._next_id: query}, self._next_id + 1
            return self._next_id - 1

    def remove(self, query: Query | str) -> None:
        with self._lock:
            now = self._search.queries
            rest = {n: other for n, other in now.items() if query not in (other, other.name)}
            if len(rest) == len(now):
                raise JnnError(f"the stream has no query {getattr(query, 'name', query)!r}")
            self._search.queries = rest

    @property
    def counters(self) -> Counters:
        tally = self._tally
        times, delays = np.array(list(tally.recent) or [(0.0, 0.0)]).T
        fps = (len(times) - 1) / max(times[-1] - times[0], 1e-9)
        latencies = float(np.median(delays)), float(delays.max())
        return Counters(
            tally.frames, fps, *latencies, dict(self._pipeline.dropped), dict(tally.reconnections)
        )

    def stop(self) -> None:
        """End the loop soon. Safe from another thread or a signal handler."""
        self._stop.set()

    def close(self) -> None:
        self._pipeline.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _remaining(self) -> Iterator[Result]:
        if self._results is None:
            self._results = (event for event in self.events() if isinstance(event, Result))
        return self._results


class _Tally:
    def __init__(self) -> None:
        self.frames, self.reconnections = 0, Counter[str]()
        self.recent: deque[tuple[float, float]] = deque(maxlen=256)  # when, and after how long

    def count(self, shot: Shot) -> None:
        now = time.monotonic()
        self.frames += 1
        self.recent.append((now, now - shot.arrived))
        if shot.resumed:
            self.reconnections[shot.source] += 1


def _followed(events: Any, tracker: Any, tally: _Tally, sources: int) -> Iterator[Event]:
    failed: list[Ended] = []
    try:
        for event in events:
            if isinstance(event, Result):
                tally.count(event.shot)
            elif event.error:
                failed.append(event)
                if sources > 1:
                    log.warning("%s", event.error)
            yield tracker.follow(event) if tracker else event
    finally:
        events.close()
    if failed:
        raise failure(failed, sources)


def failure(failed: list[Ended], sources: int) -> JnnError:
    if sources == 1 and failed[0].error:
        return failed[0].error
    names = ", ".join(event.source for event in failed[:5]) + ", ..." * (len(failed) > 5)
    return JnnError(f"{len(failed)} of {sources} sources failed, and the rest are done: {names}")
