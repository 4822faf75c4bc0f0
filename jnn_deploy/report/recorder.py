"""From one source's records to its footage: which time each frame covers, and where outages are."""

from array import array
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError
from jnn_deploy.report.footage import NO_TRACK, Boxes, Footage, FrameDetails
from jnn_deploy.report.records import DetectionRecord, FrameRecord

Thresholds = Mapping[str, float | None]  # by query
_UNKNOWN_DURATION = -1.0  # format 1 has none
_FORMAT_1_OUTAGE = 2.0  # seconds between consecutive frames of a camera
_UNUSUAL_STEP = 3  # a step between frames that is this many times those beside it may be a gap
_SHORTEST_SILENCE = 1.0  # seconds: for a camera, a shorter step is never a gap


class _QuerySet(NamedTuple):
    first_row: int  # it holds from this frame until the next set
    thresholds: Thresholds


class Recorder:
    """Collects one source's records, in order, in flat arrays."""

    def __init__(self, source: str, names: dict[str, int]) -> None:
        """`names` numbers the queries of all sources. New ones are added to it."""
        self.source = source
        self.last: FrameRecord | None = None
        self._names = names
        self._count = 0
        self._frames = array("d")  # for each: index, time, duration, resumed, width and height
        self._utc = array("d")
        self._hidden: dict[int, tuple[int, ...]] = {}
        self._lost: dict[int, tuple[int, ...]] = {}
        self._tells_lost = array("b")
        self._query_sets: list[_QuerySet] = []
        self._box_ids = array("q")  # for each box: row, query and track
        self._box_xyxy = array("f")
        self._box_scores = array("d")
        self._turned = array("d")  # as `Footage.turned`

    def __len__(self) -> int:
        return self._count

    def add(self, record: FrameRecord) -> None:
        if record.queries is not None:
            self._note_queries(record.queries)
        duration = _UNKNOWN_DURATION if record.duration is None else record.duration
        resumed = record.resumed or _follows_unmarked_outage(record, self.last)
        self._frames.extend(
            (record.frame, record.time, duration, resumed, record.width, record.height)
        )
        if record.utc:
            self._utc.append(timestamp(record.utc))
        if record.hidden:
            self._hidden[self._count] = record.hidden
        if record.lost:
            self._lost[self._count] = record.lost
        self._tells_lost.append(record.lost is not None)
        for detection in record.detections:
            self._add_box(detection)
        self.last = record
        self._count += 1

    def thresholds(self) -> Sequence[Thresholds]:
        """Each set of queries that was in use at some time."""
        return [query_set.thresholds for query_set in self._query_sets]

    def footage(self, until: float | None = None) -> Footage:
        """`until` is when the last frame's result stops holding, if that is known."""
        frames = np.frombuffer(self._frames).reshape(-1, 6)
        index, start, duration, resumed_flag, width, height = frames.T
        resumed = resumed_flag > 0
        live = len(self._utc) == self._count
        segment = np.cumsum(resumed | _follows_gap(index, start, live), dtype=np.int64)
        times = self.last.times if self.last else ()
        still = bool(times) or self._is_still(duration)
        if still:
            end = start.copy()
        else:
            end = _end_times(index, start, duration, segment)
            if until is not None:
                end[-1] = until
        return Footage(
            source=self.source,
            still=still,
            index=index.astype(np.int64),
            start=start.copy(),
            end=end,
            segment=segment,
            size=np.array([width, height], np.int64).T,
            sought=self._sought(),
            boxes=self._boxes(),
            turned=np.frombuffer(self._turned).reshape(-1, 9),
            clock=FrameDetails(
                duration=duration.clip(0),
                resumed=resumed,
                utc=np.frombuffer(self._utc) if live else np.zeros(0),
                hidden=self._hidden,
                lost=self._lost,
                tells_lost=np.array(self._tells_lost, bool),
            ),
            times=times,
            search_options=self.last.search if self.last else {},
        )

    def _note_queries(self, thresholds: Thresholds) -> None:
        if self._query_sets and self._query_sets[-1].thresholds == thresholds:
            return
        self._query_sets.append(_QuerySet(self._count, thresholds))
        for name in thresholds:
            self._names.setdefault(name, len(self._names))

    def _add_box(self, detection: DetectionRecord) -> None:
        if detection.angle and detection.corners:
            self._turned.append(len(self._box_scores))
            for corner in detection.corners:
                self._turned.extend(corner)
        query = self._names.setdefault(detection.query, len(self._names))
        track = NO_TRACK if detection.track is None else detection.track
        self._box_ids.extend((self._count, query, track))
        self._box_xyxy.extend(detection.xyxy)
        self._box_scores.append(detection.confidence)

    def _is_still(self, duration: np.ndarray) -> bool:
        if not duration.any():
            return True
        # Format 1 does not say. There a lone frame is a picture, unless it came from a camera.
        return bool(self._count == 1 and duration[0] == _UNKNOWN_DURATION and not self._utc)

    def _sought(self) -> dict[int, NDArray[np.bool_]]:
        sought: dict[int, NDArray[np.bool_]] = {}
        stops = [query_set.first_row for query_set in self._query_sets[1:]] + [self._count]
        for query_set, stop in zip(self._query_sets, stops, strict=False):
            for name in query_set.thresholds:
                rows = sought.setdefault(self._names[name], np.zeros(self._count, bool))
                rows[query_set.first_row : stop] = True
        return sought

    def _boxes(self) -> Boxes:
        frame, query, track = np.frombuffer(self._box_ids, np.int64).reshape(-1, 3).T
        return Boxes(
            frame=frame,
            query=query,
            confidence=np.frombuffer(self._box_scores),
            xyxy=np.frombuffer(self._box_xyxy, np.float32).reshape(-1, 4),
            track=track,
        )


def _follows_unmarked_outage(record: FrameRecord, last: FrameRecord | None) -> bool:
    """Format 1 does not mark a camera's outages, so they are told from its times."""
    if last is None or not record.utc or record.duration is not None:
        return False
    return record.time - last.time > _FORMAT_1_OUTAGE * (record.frame - last.frame)


def _follows_gap(index: np.ndarray, start: np.ndarray, live: bool) -> NDArray[np.bool_]:
    """The frames that follow time which nobody saw: between two excerpts, or a camera's silence."""
    frames_missing = np.diff(start) > _SHORTEST_SILENCE if live else _is_unusual_step(index)
    return np.append(False, _is_unusual_step(start) & frames_missing)


def _is_unusual_step(values: np.ndarray) -> NDArray[np.bool_]:
    """For each step from one value to the next, whether it is far longer than both beside it."""
    steps = np.pad(np.diff(values), 1)
    beside = np.maximum(steps[:-2], steps[2:])
    return (steps[1:-1] > _UNUSUAL_STEP * beside) & (beside > 0)


def _end_times(
    index: np.ndarray, start: np.ndarray, duration: np.ndarray, segment: np.ndarray
) -> NDArray[np.float64]:
    """A frame ends when the next one starts, unless it is the last of its segment.

    That one lasts for its own duration. If this is unknown, or if the run searched only every nth
    frame, it lasts as long as the frame before it did.
    """
    has_previous = np.diff(segment, prepend=-1) == 0
    previous_step = np.where(has_previous, np.diff(start, prepend=0), 0)
    strided = (np.diff(index, prepend=index[0]) > 1) & (previous_step > 0)
    length = np.where((duration == _UNKNOWN_DURATION) | strided, previous_step, duration)
    end = np.append(start[1:], np.inf)
    ends_segment = np.diff(segment, append=-1) != 0
    return np.where(ends_segment, np.minimum(end, start + length), end)


def timestamp(utc: str) -> float:
    try:
        return datetime.fromisoformat(utc.replace("Z", "+00:00")).timestamp()
    except ValueError as error:
        raise JnnError(f"{utc!r} is no time in UTC", "give the results unedited") from error
