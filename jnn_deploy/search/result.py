"""What was found in one frame of a source."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from jnn_deploy._support.names import encodable
from jnn_deploy.detections import Detections
from jnn_deploy.imaging.frames import Frame, GpuFrame
from jnn_deploy.imaging.images import Color
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.nearest import Found
from jnn_deploy.sources.timed import Ended, Skipped, TimedFrame

Record = dict[str, object]  # for json.dumps


@dataclass(frozen=True, eq=False)
class Result:
    """One frame of a stream, or one match in an index."""

    source: str
    index: int  # counts skipped and dropped frames too
    time: float  # seconds since the source's first frame
    width: int
    height: int
    detections: Detections
    queries: Mapping[int, str]  # those that were looked for, by class_id
    utc: datetime | None  # when a live frame arrived
    timed: TimedFrame = field(repr=False)
    color: Color = field(default="bgr", repr=False)
    searched: bool = True  # the whole frame; else its objects were only tracked
    thresholds: Mapping[int, float] = field(default_factory=dict, repr=False)  # by class_id
    hidden: tuple[int, ...] = ()  # the ids of still objects that something is in front of
    lost: tuple[int, ...] | None = None  # the ids that end with this frame, if it is tracked
    model: str | None = field(default=None, repr=False)  # its bundle, unless the shipped one
    identity: str | None = field(default=None, repr=False)  # a recognizer of the user's own
    # By name, for each query that has any: its options that are not the defaults.
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict, repr=False)
    search_options: Mapping[str, object] = field(default_factory=dict, repr=False)  # likewise
    blurred: bool = False  # its objects are hidden in `frame`
    # These three are of a match in an index.
    rank: int | None = None  # from 1
    below_threshold: bool = False  # its one box is only its best candidate
    times: tuple[tuple[float, float], ...] = ()  # in a clip, the spans that show much the same

    @property
    def live(self) -> bool:
        return self.timed.live

    @property
    def warnings(self) -> tuple[str, ...]:
        """About how the frame was read, or about what the search cannot find in it."""
        return self.detections.warnings

    @cached_property
    def frame(self) -> Any:
        """Height x width x BGR, converted on first use. A GPU frame comes back as it was given."""
        image = self.timed.image
        if isinstance(image, Frame):
            return image.bgr
        if isinstance(image, GpuFrame):
            return image.given
        bgr = image if self.color == "bgr" else image[..., ::-1]
        return np.require(bgr, requirements=["C", "W"])

    def to_record(self) -> Record:
        """A line of --jsonl."""
        thresholds = {name: self.thresholds.get(number) for number, name in self.queries.items()}
        record = picture_record(self.source, (self.width, self.height), self.detections, thresholds)
        record["frame"] = self.index
        record["time"] = round(self.time, 6)
        record["duration"] = round(self.timed.duration, 6)
        record["searched"] = self.searched
        if self.hidden:
            record["hidden"] = list(self.hidden)
        if self.lost is not None:
            record["lost"] = list(self.lost)
        if self.model:
            record["model"] = encodable(self.model)
        if self.identity:
            record["identity"] = encodable(self.identity)
        if self.options:
            record["options"] = self.options
        if self.search_options:
            record["search"] = self.search_options
        if self.timed.resumed:
            record["resumed"] = True
        if self.timed.warnings:
            record["warnings"] = [encodable(warning) for warning in self.timed.warnings]
        if self.utc:
            record["utc"] = self.utc.isoformat(timespec="milliseconds")
        if self.rank:
            record["rank"] = self.rank
            record["below_threshold"] = self.below_threshold
        if self.times:
            record["times"] = np.round(self.times, 6).tolist()
        return record


StreamItem = Result | Skipped | Ended  # what a stream gives


def picture_record(
    source: str,
    size: tuple[int, int],
    detections: Detections,
    thresholds: Mapping[str, float | None],
) -> Record:
    """A line of --jsonl for a picture that stands alone. `thresholds` are by query."""
    return {
        "source": source,
        "frame": 0,
        "time": 0.0,
        "width": size[0],
        "height": size[1],
        "detections": detections.to_records(),
        "duration": 0.0,
        "searched": True,
        "queries": dict(thresholds),
    }


def result_of(
    search: BoundSearch, timed: TimedFrame, found: Found, searched: bool = True
) -> Result:
    height, width, _ = timed.image.shape
    warnings = timed.warnings + search.warnings((width, height))
    rows = found.rows[: search.options.max_det]
    return Result(
        source=timed.source,
        index=timed.index,
        time=timed.time,
        width=width,
        height=height,
        detections=search.detections_of(found._replace(rows=rows), warnings),
        queries=search.names,
        utc=timed.utc,
        timed=timed,
        color=search.options.color,
        searched=searched,
        thresholds=search.conf,
        model=search.model,
        identity=search.identity,
        options=search.query_options,
        search_options=search.search_options,
    )
