"""One source's results as columns, so that hours of them stay small and quick to count."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses
from jnn_deploy.sources.pdf import is_pdf
from jnn_deploy.sources.timed import spans_in_words

Indices = NDArray[np.intp]
NO_TRACK = -1


class FrameDetails(NamedTuple):
    """What events need of each frame, beyond its boxes."""

    duration: NDArray[np.float64]
    resumed: NDArray[np.bool_]
    utc: NDArray[np.float64]  # seconds since 1970; empty unless the source is live
    hidden: Mapping[int, tuple[int, ...]]  # by row, the ids of occluded tracks
    lost: Mapping[int, tuple[int, ...]]  # the same for tracks that end there
    tells_lost: NDArray[np.bool_]  # false for the rows of earlier formats


@dataclass(frozen=True)
class Boxes:
    """Detections, in the order of their frames."""

    frame: Indices  # the row in `Footage`
    query: Indices  # the index in the list of names
    confidence: NDArray[np.float64]
    xyxy: NDArray[np.float32]
    track: NDArray[np.int64]  # or NO_TRACK

    def __getitem__(self, at: Indices | NDArray[np.bool_] | slice) -> "Boxes":
        return Boxes(
            frame=self.frame[at],
            query=self.query[at],
            confidence=self.confidence[at],
            xyxy=self.xyxy[at],
            track=self.track[at],
        )

    def __len__(self) -> int:
        return len(self.frame)

    def in_frame(self, row: int) -> slice:
        """Where the boxes of that frame are."""
        first, stop = np.searchsorted(self.frame, (row, row + 1)).tolist()
        return slice(first, stop)


@dataclass(frozen=True)
class Footage:
    """It has a row for each frame with a result.

    That result holds from the frame's `start` to its `end`, which is the next frame's start unless
    an outage follows.
    """

    source: str
    still: bool  # a picture or a page, which has one row
    index: NDArray[np.int64]  # each frame's number in its source
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    segment: NDArray[np.int64]  # rises at each outage
    size: NDArray[np.int64]  # [frames, 2]
    sought: dict[int, NDArray[np.bool_]]  # by query, the frames searched for it; empty if unknown
    boxes: Boxes
    turned: NDArray[np.float64]  # [n, 9]: a box's index and its corners, for those with an angle
    clock: FrameDetails | None = field(default=None, repr=False)
    times: tuple[tuple[float, float], ...] = ()  # of a match in an indexed clip, which is a still
    search_options: Mapping[str, Any] = field(default_factory=dict)  # those that were no defaults

    @property
    def label(self) -> str:
        """Its name in tables. Each page of a PDF, and each match in an index, is a footage."""
        if self.times:
            return f"{self.source}, {spans_in_words(self.times)}"
        if self.still and (is_pdf(self.source) or self.index[0] > 0):
            return f"{self.source}, page {self.index[0] + 1}"
        return self.source

    def pose(self, box: int) -> poses.Poses:
        turned_boxes = self.turned[:, 0]
        at = np.searchsorted(turned_boxes, box)
        if at < len(turned_boxes) and turned_boxes[at] == box:
            return poses.from_corners(self.turned[at, 1:].reshape(4, 2))
        return poses.from_boxes(self.boxes.xyxy[box])

    def with_boxes(self, boxes: Boxes) -> "Footage":
        return replace(self, boxes=boxes)
