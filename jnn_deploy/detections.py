"""The boxes found in one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError, require


@dataclass(frozen=True, eq=False)
class Detections:
    """Best first. Index it as an array: `found[:3]`, `found[found.confidence > 0.8]`."""

    xyxy: NDArray[np.float32]  # [n, 4], in the source's pixels
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]  # the query's place in the list
    names: list[str]
    tracker_id: NDArray[np.int64] | None = None  # -1 until a track is confirmed

    def __post_init__(self) -> None:
        count = len(self.names)
        shapes = {"xyxy": (count, 4), "confidence": (count,), "class_id": (count,)}
        if self.tracker_id is not None:
            shapes["tracker_id"] = (count,)
        for name, expected in shapes.items():
            if (actual := np.shape(getattr(self, name))) != expected:
                raise JnnError(f"expected {name} of shape {expected}, got {actual}")

    @classmethod
    def from_rows(cls, rows: NDArray[np.float32], names: Sequence[str]) -> "Detections":
        places = rows[:, 5].astype(np.int64)
        return cls(rows[:, :4].copy(), rows[:, 4].copy(), places, [names[n] for n in places])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> "Detections":
        at = np.atleast_1d(np.arange(len(self))[index])
        ids = None if self.tracker_id is None else self.tracker_id[at]
        names = [self.names[n] for n in at]
        return Detections(self.xyxy[at], self.confidence[at], self.class_id[at], names, ids)

    def to_records(self) -> list[dict[str, Any]]:
        """As in a line of --jsonl."""
        records: list[dict[str, Any]] = [
            {"query": name, "confidence": round(score, 5), "xyxy": [round(x, 2) for x in box]}
            for name, score, box in zip(
                self.names, self.confidence.tolist(), self.xyxy.tolist(), strict=True
            )
        ]
        if self.tracker_id is not None:
            for record, track in zip(records, self.tracker_id.tolist(), strict=True):
                record["track"] = None if track < 0 else track
        return records

    def to_supervision(self) -> Any:
        return require("supervision", "track", "to_supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            tracker_id=None if self.tracker_id is None else self.tracker_id.copy(),
            data={"class_name": np.array(self.names, str)},
        )
