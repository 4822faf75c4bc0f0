"""`Stream`: a detector on one source or many, with decoding and inference running ahead."""

import logging
import math
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jnn_deploy._watching import Searcher, Watcher
from jnn_deploy.engines.search import Search
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import Color
from jnn_deploy.query import Query, listed
from jnn_deploy.video.pipeline import Pipeline
from jnn_deploy.video.shots import Ended, Event, Result, Sampling
from jnn_deploy.video.sources import Reader, Reading, open_sources

log = logging.getLogger("jnn_deploy")
SEARCH_EVERY = 0.5  # seconds, for the finder
_OWN_OPTIONS = "stride start end max_fps track batch audio search_every keep_skipped".split()


@dataclass(frozen=True)
class Counters:
    frames: int
    fps: float  # this and the latencies are over the last 256 results
    latency: float  # the median, in seconds from a frame's arrival to its result
    worst_latency: float
    dropped: dict[str, int]  # by source
    reconnections: dict[str, int]
    searches: dict[str, int] = field(default_factory=dict)  # frames that were searched whole
    slowing: float = 1.0  # cameras are searched this many times less often than was asked

    def __str__(self) -> str:
        faults = {"dropped": self.dropped, "reconnections": self.reconnections}
        counts = "".join(f", {sum(each.values())} {name}" for name, each in faults.items() if each)
        counts += f", searching {self.slowing:.1f}x less often" * (self.slowing > 1.05)
        return f"{self.fps:.1f} fps, latency {1000 * self.latency:.0f} ms{counts}"


class Stream:
    """Iterate it once. Leaving the loop, `close` and the end of a `with` block all stop it.

    `stride`, `start`, `end` and `max_fps` choose frames, and `keep_skipped` hands the others to
    `VideoWriter` too. `search_every` is the seconds between whole searches; 0 searches every frame.
    `track` adds `tracker_id`. `batch` is the most frames that go to the engine together. `audio`
    keeps the sound. The other options are the fields of `Search`.
    A source that fails is logged at once, and raised when the others are done.
    """

    sampling: Sampling
    readers: list[Reader]
    _watcher: Watcher
    _pipeline: Pipeline
    _stop: threading.Event
    _tally: "_Tally"

    def __init__(
        self,
        detector: Searcher,
        sources: Any,
        queries: Query | Sequence[Query],
        *,
        conf: float | None = None,
        iou: float | None = None,
        roi: Sequence[float] | None = None,
        tile: int | None = None,
        exclusive: bool = False,
        color: Color = "bgr",
        stride: int = 1,
        start: float = 0.0,
        end: float | None = None,
        max_fps: float | None = None,
        track: bool = False,
        batch: int | None = None,
        audio: bool = False,
        search_every: float | None = None,
        keep_skipped: bool = False,
        **options: Any,
    ) -> None:
        options |= {"conf": conf, "iou": iou, "roi": roi, "tile": tile, "exclusive": exclusive}
        search, engine = Search.of({"color": color, **options}, _OWN_OPTIONS), detector.engine
        if search_every is None:
            search_every = SEARCH_EVERY if engine.manifest.finder else 0
        if not (isinstance(search_every, (int, float, np.number)) and 0 <= search_every < math.inf):
            raise JnnError(f"search_every must be 0 or more seconds, not {search_every!r}")
        if batch is not None and batch < 1:
            raise JnnError(f"batch must be 1 or more, not {batch}")
        self.sampling = Sampling(stride, start, end, max_fps, keep_skipped)
        self.readers = open_sources(sources, stride)
        moving = [reader.name for reader in self.readers if not reader.still]
        self._watcher = Watcher(detector, listed(queries), search, search_every, track, moving)
        self._stop, self._tally = threading.Event(), _Tally()
        how = Reading(
            self.sampling, self._stop, audio, color, lambda x: engine.take(x, color, keep=True)
        )
        following = self._watcher.schedule is not None
        cameras = sum(reader.live for reader in self.readers) * following
        self._pipeline = Pipeline(
            self.readers,
            how,
            self._watcher,
            batch or max(engine.max_batch, cameras),
            overlap=engine.stream is not None and not following,
        )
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
        return _counted(events, self._tally, len(self.readers))

    def add(self, query: Query) -> int:
        """Look for this too, from the next frame on. Returns its class_id."""
        return self._watcher.add(query)

    def remove(self, query: Query | str) -> None:
        self._watcher.remove(query)

    @property
    def counters(self) -> Counters:
        tally, schedule = self._tally, self._watcher.schedule
        times, delays = np.array(list(tally.recent) or [(0.0, 0.0)]).T
        return Counters(
            tally.frames,
            (len(times) - 1) / max(times[-1] - times[0], 1e-9),
            float(np.median(delays)),
            float(delays.max()),
            dict(self._pipeline.dropped),
            dict(tally.reconnections),
            dict(tally.searches),
            schedule.slowing if schedule else 1.0,
        )

    @property
    def seconds(self) -> dict[str, float]:
        """Spent so far on decoding, searching and following. The first overlaps the others."""
        return {"decode": self._pipeline.reading_seconds, **self._watcher.seconds}

    @property
    def stopped_early(self) -> bool:
        return not self._pipeline.finished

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
        self.frames, self.reconnections, self.searches = 0, Counter[str](), Counter[str]()
        self.recent: deque[tuple[float, float]] = deque(maxlen=256)  # when, and after how long

    def count(self, result: Result) -> None:
        now = time.monotonic()
        self.frames += 1
        self.recent.append((now, now - result.shot.arrived))
        self.searches[result.source] += result.searched
        if result.shot.resumed:
            self.reconnections[result.source] += 1


def _counted(events: Any, tally: _Tally, sources: int) -> Iterator[Event]:
    failed: list[Ended] = []
    try:
        for event in events:
            if isinstance(event, Result):
                tally.count(event)
            elif isinstance(event, Ended) and event.error:
                failed.append(event)
                if sources > 1:
                    log.warning("%s", event.error)
            yield event
    finally:
        events.close()
    if failed:
        raise failure(failed, sources)


def failure(failed: list[Ended], sources: int) -> JnnError:
    if sources == 1 and failed[0].error:
        return failed[0].error
    names = ", ".join(event.source for event in failed[:5]) + ", ..." * (len(failed) > 5)
    return JnnError(f"{len(failed)} of {sources} sources failed, and the rest are done: {names}")
