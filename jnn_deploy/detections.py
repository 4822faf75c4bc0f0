"""The boxes found in one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError, require
from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row

if TYPE_CHECKING:
    import supervision

# The default of a column that `__post_init__` fills in, taking the boxes as upright.
_FROM_THE_BOXES: Any = None
_CORNERS_OF_A_BOX = [[0, 1], [2, 1], [2, 3], [0, 3]]  # indices into x1, y1, x2, y2
_MIRRORED_CORNER_ORDER = [1, 0, 3, 2]
_POSE_ANGLE = 4  # the column of a pose that holds its angle, in radians
_SCORE_DIGITS = 5  # in a record
_PIXEL_DIGITS = 2
_LINE_HEIGHT = 0.8  # in objects' heights, when they are numbered

Index = int | np.integer | slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]


class Candidate(NamedTuple):
    """The best that a query has in a frame where it finds nothing."""

    confidence: float
    xyxy: tuple[float, ...]

    def to_record(self) -> dict[str, float | list[float]]:
        return {
            "confidence": round(self.confidence, _SCORE_DIGITS),
            "xyxy": [round(x, _PIXEL_DIGITS) for x in self.xyxy],
        }


@dataclass(frozen=True, eq=False)
class Detections:
    """Best first. Index it as an array: `found[:3]`, `found[found.confidence > 0.8]`."""

    xyxy: NDArray[np.float32]  # [n, 4], in the source's pixels: around `corners`, and clipped
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]  # the query's index in the list
    names: list[str]
    tracker_id: NDArray[np.int64] | None = None  # -1 until a track is confirmed
    angle: NDArray[np.float32] = _FROM_THE_BOXES  # degrees, counter-clockwise on screen
    corners: NDArray[np.float32] = _FROM_THE_BOXES  # [n, 4, 2], from the example's top left
    example_id: NDArray[np.int64] = _FROM_THE_BOXES  # which of the query's pictures matched
    mirrored: NDArray[np.bool_] = _FROM_THE_BOXES  # its corners then run counter-clockwise
    warnings: tuple[str, ...] = ()  # about the frame, or about what the search cannot find in it
    nearest: Mapping[str, Candidate] = field(default_factory=dict)  # by query, if it has no box

    def __post_init__(self) -> None:
        count = len(self.names)
        self._check_shape("xyxy", (count, 4))
        self._check_shape("confidence", (count,))
        self._check_shape("class_id", (count,))
        upright: dict[str, np.ndarray] = {
            "angle": np.zeros(count, np.float32),
            "corners": np.asarray(self.xyxy)[:, _CORNERS_OF_A_BOX],
            "example_id": np.zeros(count, np.int64),
            "mirrored": np.zeros(count, bool),
        }
        for name, default in upright.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
            self._check_shape(name, default.shape)
        if self.tracker_id is not None:
            self._check_shape("tracker_id", (count,))

    def _check_shape(self, name: str, expected: tuple[int, ...]) -> None:
        actual = np.shape(getattr(self, name))
        if actual != expected:
            raise JnnError(f"expected {name} of shape {expected}, got {actual}")

    @classmethod
    def from_rows(
        cls,
        rows: NDArray[np.float32],
        names: Sequence[str] | Mapping[int, str],
        warnings: Sequence[str] = (),
        best: NDArray[np.float32] | None = None,
    ) -> "Detections":
        """From an engine's rows. `names` are by class id, and `best` has a row for each query."""
        class_ids = rows[:, row.QUERY].astype(np.int64)
        found_ids = set(class_ids.tolist())
        nearest = {
            names[int(each[row.QUERY])]: Candidate(each[row.SCORE], tuple(each[row.BOX]))
            for each in ([] if best is None else best.tolist())
            if each[row.QUERY] not in found_ids
        }
        pose = rows[:, row.POSE]
        mirrored = rows[:, row.VARIANT] % 2 > 0
        corners = poses.corners(pose, rows[:, row.SKEW])
        corners[mirrored] = corners[mirrored][:, _MIRRORED_CORNER_ORDER]
        return cls(
            xyxy=rows[:, row.BOX].copy(),
            confidence=rows[:, row.SCORE].copy(),
            class_id=class_ids,
            names=[names[class_id] for class_id in class_ids],
            angle=np.degrees(pose[:, _POSE_ANGLE]),
            corners=corners,
            example_id=rows[:, row.EXAMPLE].astype(np.int64),
            mirrored=mirrored,
            warnings=tuple(warnings),
            nearest=nearest,
        )

    @property
    def center(self) -> NDArray[np.float32]:
        """[n, 2]: the middle of each box."""
        return self.corners.mean(axis=1)

    def reading_order(self) -> NDArray[np.intp]:
        """Indices, line by line and from left to right. A line begins with its highest object."""
        if len(self) == 0:
            return np.zeros(0, np.intp)
        line_height = _LINE_HEIGHT * np.median(self.xyxy[:, 3] - self.xyxy[:, 1])
        x, y = self.center.T
        line_tops = np.empty(len(self))
        top = -np.inf
        for number in np.argsort(y):
            if y[number] > top + line_height:
                top = y[number]
            line_tops[number] = top
        return np.lexsort((x, line_tops))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Index) -> "Detections":
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return Detections(
            xyxy=self.xyxy[chosen],
            confidence=self.confidence[chosen],
            class_id=self.class_id[chosen],
            names=[self.names[number] for number in chosen],
            tracker_id=None if self.tracker_id is None else self.tracker_id[chosen],
            angle=self.angle[chosen],
            corners=self.corners[chosen],
            example_id=self.example_id[chosen],
            mirrored=self.mirrored[chosen],
            warnings=self.warnings,
            nearest=self.nearest,
        )

    def to_records(self) -> list[dict[str, Any]]:
        """As in a line of --jsonl."""
        columns = {
            "query": self.names,
            "confidence": _rounded(self.confidence, _SCORE_DIGITS).tolist(),
            "xyxy": _rounded(self.xyxy, _PIXEL_DIGITS).tolist(),
            "angle": _rounded(self.angle, _PIXEL_DIGITS).tolist(),
            "corners": _rounded(self.corners, _PIXEL_DIGITS).tolist(),
            "mirrored": self.mirrored.tolist(),
        }
        if self.tracker_id is not None:
            columns["track"] = [None if track < 0 else track for track in self.tracker_id.tolist()]
        return [
            {key: column[number] for key, column in columns.items()} for number in range(len(self))
        ]

    def to_supervision(self) -> "supervision.Detections":
        """For the supervision library. It needs the `track` extra."""
        return require("supervision", "track", "to_supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            tracker_id=None if self.tracker_id is None else self.tracker_id.copy(),
            data={"class_name": np.array(self.names, str), "xyxyxyxy": self.corners.copy()},
        )


def _rounded(values: NDArray[np.float32], digits: int) -> NDArray[np.floating]:
    return np.round(np.asarray(values, np.float64), digits) + 0.0  # adding 0 turns -0.0 into 0.0
