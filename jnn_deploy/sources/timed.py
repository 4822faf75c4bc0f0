"""What a source gives: its frames with their times, and its end."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.options.stream import StreamOptions

if TYPE_CHECKING:
    from av import AudioFrame

Sound = list[tuple[float, "AudioFrame"]]  # decoded audio frames, each with its time in the source
TIME_TOLERANCE = 1e-6  # seconds: two times this close are the same


@dataclass
class TimedFrame:
    source: str
    index: int
    time: float  # seconds since the source's first frame
    image: AnyFrame
    duration: float = 0.0  # of this one frame; 0 for a still picture
    utc: datetime | None = None  # when a live frame arrived
    resumed: bool = False  # true for the first frame after an outage, or a hole in a file
    sound: Sound | None = None  # all since the frame before; None if there is no audio
    arrived: float = 0.0  # by time.monotonic
    live: bool = False
    dropped: int = 0  # how many live frames were lost just before it
    warnings: tuple[str, ...] = ()  # about how it was read, or kept up with


class Skipped(NamedTuple):
    """A frame that the sampling left out, on its way to a saved video."""

    source: str
    timed: TimedFrame


class Ended(NamedTuple):
    """A source has no more frames, or has failed."""

    source: str
    time: float = 0.0
    sound: Sound | None = None
    error: JnnError | None = None


Item = TimedFrame | Skipped | Ended  # what a source gives


def failure(failed: Sequence[Ended], sources: int) -> JnnError:
    if sources == 1 and failed[0].error:
        return failed[0].error
    names = [each.source for each in failed[:5]]
    if len(failed) > len(names):
        names.append("...")
    return JnnError(
        f"{len(failed)} of {sources} sources failed, and the rest are done: {', '.join(names)}"
    )


def spans_in_words(spans: Sequence[tuple[float, float]]) -> str:
    """Each is a start and an end, in seconds."""
    return " and ".join(f"{start:.2f}s to {end:.2f}s" for start, end in spans)


class Notice(NamedTuple):
    """What a file's reader has to say between two frames."""

    warning: str
    hole: bool = False  # frames were lost here


def with_notices_on_frames(items: Iterable[Item | Notice], wait: bool) -> Iterator[Item]:
    """Logs each notice, and puts it on the next frame that is searched.

    With `wait`, each item is handed on one late, so that the last frame can take the last notices.
    """
    notices: list[Notice] = []
    held: Item | None = None
    try:
        for item in items:
            if isinstance(item, Notice):
                log_warning(item.warning)
                notices.append(item)
                continue
            if isinstance(item, TimedFrame):
                item.warnings += tuple(notice.warning for notice in notices)
                item.resumed = any(notice.hole for notice in notices)
                notices = []
            elif isinstance(item, Ended) and notices:
                if isinstance(held, Skipped):  # it is searched after all, to have a result
                    held = held.timed
                if isinstance(held, TimedFrame):
                    held.warnings += tuple(notice.warning for notice in notices)
            if held is not None:
                yield held
            held = item if wait and not isinstance(item, Ended) else None
            if held is None:
                yield item
    except Exception:
        if held is not None:  # it was readable
            yield held
        raise


class Sampler:
    """Applies a stream's stride, start, end and max_fps to one source's frames, in order."""

    def __init__(self, sampling: StreamOptions) -> None:
        self._sampling = sampling
        self._seen = 0  # frames since `start`
        self._next_due = -math.inf  # the earliest time that `max_fps` allows for the next frame

    def is_before_start(self, time: float) -> bool:
        return time < self._sampling.start - TIME_TOLERANCE

    def is_past_end(self, time: float) -> bool:
        end = self._sampling.end
        return end is not None and time >= end - TIME_TOLERANCE

    def sample(
        self, time: float, make_frame: Callable[[], TimedFrame]
    ) -> TimedFrame | Skipped | None:
        """What becomes of the next frame. `make_frame` is called only if the frame is needed."""
        if self.is_before_start(time):
            return None
        if self._takes(time):
            return make_frame()
        if self._sampling.keep_skipped:
            frame = make_frame()
            return Skipped(frame.source, frame)
        return None

    def _takes(self, time: float) -> bool:
        on_stride = self._seen % self._sampling.stride == 0
        self._seen += 1
        if not on_stride or time < self._next_due - TIME_TOLERANCE:
            return False
        if self._sampling.max_fps:
            step = 1 / self._sampling.max_fps
            if time < self._next_due + step:
                self._next_due += step  # stay on the grid, so that the mean rate is exact
            else:
                self._next_due = time + step  # after a gap, do not catch up in a burst
        return True
