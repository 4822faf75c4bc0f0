"""What a source hands to the pipeline, and what the pipeline hands to its consumer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import AnyFrame, Frame, GpuFrame
from jnn_deploy.imaging.images import Color

Sound = list[tuple[float, Any]]  # decoded audio frames, each with its time in the source


@dataclass
class Shot:
    source: str
    index: int
    time: float
    image: AnyFrame
    duration: float = 0.0  # of this one frame; 0 for a still picture
    utc: datetime | None = None
    resumed: bool = False  # the first after an outage
    sound: Sound | None = None  # all since the shot before; None if there is no audio
    arrived: float = 0.0  # by time.monotonic
    live: bool = False
    dropped: int = 0  # live frames lost just before it


class Skipped(NamedTuple):
    """A frame that the sampling left out, on its way to a saved video."""

    source: str
    shot: Shot


class Ended(NamedTuple):
    """A source has no more frames, or has failed."""

    source: str
    time: float = 0.0
    sound: Sound | None = None
    error: JnnError | None = None


@dataclass(frozen=True, eq=False)
class Result:
    source: str
    index: int  # counts skipped and dropped frames too
    time: float  # seconds since the source's first frame
    width: int
    height: int
    detections: Detections
    queries: Mapping[int, str]  # those that were looked for, by class_id
    utc: datetime | None  # when a live frame arrived
    shot: Shot = field(repr=False)
    color: Color = field(default="bgr", repr=False)
    searched: bool = True  # false if its things were followed from an earlier search
    thresholds: Mapping[int, float] = field(default_factory=dict, repr=False)  # by class_id
    hidden: tuple[int, ...] = ()  # the ids of still things that something is in front of
    model: str | None = field(
        default=None, repr=False
    )  # its bundle, unless that is the shipped one

    @property
    def live(self) -> bool:
        return self.shot.live

    @cached_property
    def frame(self) -> Any:
        """Height x width x BGR, converted on first use. A GPU frame comes back as it was given."""
        image = self.shot.image
        if isinstance(image, Frame):
            return image.bgr
        if isinstance(image, GpuFrame):
            return image.given
        return np.require(image[..., :: 1 if self.color == "bgr" else -1], requirements=["C", "W"])

    def to_record(self) -> dict[str, Any]:
        """A line of --jsonl."""
        record: dict[str, Any] = {
            "source": self.source,
            "frame": self.index,
            "time": round(self.time, 6),
            "width": self.width,
            "height": self.height,
            "detections": self.detections.to_records(),
        }
        record |= {
            "duration": round(self.shot.duration, 6),
            "searched": self.searched,
            "queries": {name: self.thresholds.get(n) for n, name in self.queries.items()},
        }
        record |= {"hidden": list(self.hidden)} if self.hidden else {}
        record |= {"model": self.model} if self.model else {}
        record |= {"resumed": True} if self.shot.resumed else {}
        return record | ({"utc": self.utc.isoformat(timespec="milliseconds")} if self.utc else {})


Item = Shot | Skipped | Ended  # what a source gives
Event = Result | Skipped | Ended  # what a stream gives


@dataclass(frozen=True)
class Sampling:
    """Which frames of a source are searched. Times are the source's own."""

    stride: int = 1
    start: float = 0.0
    end: float | None = None
    max_fps: float | None = None
    keep_skipped: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.stride, (int, np.integer)) and self.stride >= 1):
            raise JnnError(f"stride must be a whole number from 1 up, not {self.stride!r}")
        if not 0 <= self.start < (math.inf if self.end is None else self.end):
            raise JnnError(f"start {self.start} and end {self.end} leave no time", "check them")
        if self.max_fps is not None and not self.max_fps > 0:
            raise JnnError(f"max_fps must be above 0, not {self.max_fps!r}")


class Sampler:
    """Applies a `Sampling` to one source's frames, in order."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._seen, self._due = sampling, 0, -math.inf

    def is_past(self, time: float) -> bool:
        return self._sampling.end is not None and time >= self._sampling.end - 1e-6

    def item(self, time: float, shot: Callable[[], Shot]) -> Shot | Skipped | None:
        """What becomes of the next frame. `shot` is called only if it is needed."""
        if self.takes(time):
            return shot()
        if self._sampling.keep_skipped and time >= self._sampling.start - 1e-6:
            skipped = shot()
            return Skipped(skipped.source, skipped)
        return None

    def takes(self, time: float) -> bool:
        sampling = self._sampling
        if time < sampling.start - 1e-6:
            return False
        self._seen += 1
        if (self._seen - 1) % sampling.stride or time < self._due - 1e-6:
            return False
        if sampling.max_fps:
            step = 1 / sampling.max_fps
            self._due = self._due + step if time < self._due + step else time + step
        return True
