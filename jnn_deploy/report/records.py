"""The JSON records of --jsonl, in every released format, with the range of each value."""

from typing import Annotated, Any

import msgspec

from jnn_deploy._support.names import canonical

Coordinate = Annotated[float, msgspec.Meta(ge=-1e7, le=1e7)]
Point = tuple[Coordinate, Coordinate]
Score = Annotated[float, msgspec.Meta(ge=0, le=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
Side = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class DetectionRecord(msgspec.Struct, gc=False):
    query: str
    confidence: Score
    xyxy: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    corners: tuple[Point, Point, Point, Point] | None = None
    angle: float = 0.0
    track: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None

    def __post_init__(self) -> None:
        self.query = canonical(self.query)


class FrameRecord(msgspec.Struct, gc=False):
    """One line of --jsonl. Format 1 has the fields up to `utc`."""

    source: str
    frame: Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
    time: Seconds
    width: Side
    height: Side
    detections: list[DetectionRecord]
    utc: str | None = None
    duration: Seconds | None = None  # 0 for a still picture
    resumed: bool = False  # true for the first frame after an outage, or a hole in a file
    queries: dict[str, Score | None] | None = None  # those searched for, with their thresholds
    hidden: tuple[int, ...] = ()  # the ids of occluded tracks
    lost: tuple[int, ...] | None = None  # the ids of tracks that end here; None up to format 3
    model: str | None = None
    identity: str | None = None
    options: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)  # by query
    search: dict[str, Any] = msgspec.field(default_factory=dict)  # its options
    warnings: tuple[str, ...] = ()  # about how the source was read
    # These three are of a match in an index.
    rank: int | None = None
    below_threshold: bool = False
    times: tuple[tuple[Seconds, Seconds], ...] = ()

    def __post_init__(self) -> None:
        if self.queries:
            self.queries = {canonical(name): conf for name, conf in self.queries.items()}
