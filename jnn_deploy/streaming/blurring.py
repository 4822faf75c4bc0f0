"""Hides the detections in a stream's frames, before any output gets them.

A missed object is worse here than a false one. So weaker candidates are blurred too, though the
results hold only the detections that a run with no blur would report.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.detections import Candidate, Detections
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.blur import blur_boxes
from jnn_deploy.imaging.frames import Frame, GpuFrame
from jnn_deploy.imaging.images import Color
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.result import Result, StreamItem
from jnn_deploy.sources.timed import Ended, TimedFrame
from jnn_deploy.streaming.scheduler import Scheduler
from jnn_deploy.tracking.bridging import LONGEST_GAP, Bridge

BLUR_CONF = 0.15  # for the queries that were given no threshold
_MOST_RECHECKS = 3  # searches of a frame that has been blurred
_MOST_HELD_PIXELS = 200_000_000  # over all sources: about 1 GB
Items = Generator[StreamItem, None, None]


@dataclass
class _Source:
    scheduler: Scheduler
    bridge: Bridge = field(default_factory=Bridge)
    held: deque[Result] = field(default_factory=deque)
    reported_tracks: set[int] = field(default_factory=set)  # they have passed their threshold

    def hold(self, result: Result) -> None:
        self.bridge.see(result.time, _bounds(result.detections))
        self.held.append(self._as_reported(result))

    def release_due(self, most_pixels: int) -> Iterator[StreamItem]:
        """A frame of a file waits for the sightings after it. A live one never waits."""
        while self.held:
            first = self.held[0].timed
            height, width, _ = first.image.shape
            has_waited = self.held[-1].timed.time - first.time > LONGEST_GAP
            is_full = len(self.held) * height * width > most_pixels
            if not (first.live or has_waited or is_full):
                return
            yield self._release()

    def release_all(self) -> Iterator[StreamItem]:
        self.bridge.end()
        while self.held:
            yield self._release()

    def _release(self) -> Result:
        result = self.held.popleft()
        boxes = self.bridge.boxes_at(result.time, (result.width, result.height))
        search = self.scheduler.search
        timed = _with_blur(result.timed, boxes, search.options.color)
        if len(boxes) and result.searched and not result.live and not search.options.max_det:
            timed = _without_remains(timed, search.for_video if timed.duration else search)
        return replace(result, timed=timed, blurred=True)

    def _as_reported(self, result: Result) -> Result:
        """Without the weak candidates. A track that has once been reported stays so."""
        reported_conf = self.scheduler.search.reported_conf
        thresholds = {n: reported_conf.get(n, conf) for n, conf in result.thresholds.items()}
        if thresholds == result.thresholds:
            return result
        found = result.detections
        kept = found.confidence >= np.array([thresholds[n] for n in found.class_id.tolist()])
        if found.tracker_id is not None:
            tracks = self.reported_tracks
            tracks.update(found.tracker_id[kept & (found.tracker_id >= 0)].tolist())
            kept |= np.isin(found.tracker_id, list(tracks))
            hidden = tuple(track for track in result.hidden if track in tracks)
            lost = tuple(track for track in result.lost or () if track in tracks)
            tracks.difference_update(lost)
            result = replace(result, hidden=hidden, lost=None if result.lost is None else lost)
        return replace(result, detections=_only(found, kept), thresholds=thresholds)


def for_blurring(options: StreamOptions) -> StreamOptions:
    """Every frame that is handed on is searched, since a missed object would show."""
    if options.keep_skipped and (options.stride > 1 or options.max_fps):
        log_warning("Every frame is saved, so for the blur every frame is searched too")
        options = replace(options, stride=1, max_fps=None)
    return replace(options, keep_skipped=False, search_every=options.search_every or 0)


def blurred(items: Items, scheduler: Scheduler) -> Items:
    """The same items, in the same order for each source."""
    sources: dict[str, _Source] = {}
    with closing(items):
        for item in items:
            source = sources.setdefault(item.source, _Source(scheduler))
            if isinstance(item, Ended):
                yield from sources.pop(item.source).release_all()
                yield item
                continue
            assert isinstance(item, Result)  # no frame is skipped
            source.hold(item)
            if item.timed.duration:
                yield from source.release_due(_MOST_HELD_PIXELS // len(sources))
            else:  # a picture or a page stands alone
                yield from sources.pop(item.source).release_all()
    for source in sources.values():  # the stream was stopped
        yield from source.release_all()


def _without_remains(timed: TimedFrame, search: BoundSearch) -> TimedFrame:
    """A box may have covered only a part of its object, or have suppressed a neighbour's."""
    for _ in range(_MOST_RECHECKS):
        remains = search(timed.image)
        if len(remains) == 0:
            break
        timed = _with_blur(timed, _bounds(remains), search.options.color)
    return timed


def _with_blur(timed: TimedFrame, boxes: NDArray[np.floating], color: Color) -> TimedFrame:
    """`color` is the channel order of the stream's arrays."""
    image = timed.image
    if isinstance(image, GpuFrame):
        raise JnnError("frames that are on a GPU cannot be blurred", "give them as NumPy arrays")
    if len(boxes) == 0:
        return timed
    if isinstance(image, Frame):
        image = image.bgr if color == "bgr" else image.bgr[..., ::-1]
    return replace(timed, image=blur_boxes(image, boxes))


def _bounds(found: Detections) -> NDArray[np.floating]:
    """Unlike `xyxy`, they are not cut off at the frame's edge."""
    return np.concatenate([found.corners.min(1), found.corners.max(1)], axis=1)


def _only(found: Detections, kept: NDArray[np.bool_]) -> Detections:
    """A query that is left with no box gets its best one as its nearest candidate."""
    reported = found[kept]
    nearest = dict(found.nearest)
    for number, name in enumerate(found.names):
        if name not in reported.names and name not in nearest:
            box = tuple(found.xyxy[number].tolist())
            nearest[name] = Candidate(float(found.confidence[number]), box)
    return replace(reported, nearest=nearest)
