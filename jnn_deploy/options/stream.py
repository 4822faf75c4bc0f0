"""The options of a stream, besides those of its searches."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import checked, option
from jnn_deploy.options.pages import PageRanges
from jnn_deploy.options.search import SearchKeywords
from jnn_deploy.options.values import COUNT, SECONDS, Number, Switch

DEFAULT_DPI = 200.0  # at which a PDF is drawn
DPI_RANGE = Number(10, 2400)


@dataclass(frozen=True)
class StreamOptions:
    stride: int = option(1, COUNT, "Search every Nth frame.")
    start: float = option(0.0, SECONDS, "Begin at this time in the source.", metavar="SECONDS")
    end: float | None = option(
        None,
        Number(0, unit="seconds", allows_infinity=True),
        "Stop at this time in the source.",
        metavar="SECONDS",
    )
    max_fps: float | None = option(
        None,
        Number(0, excludes_least=True, allows_infinity=True),
        "Search at most this many frames of each second.",
    )
    keep_skipped: bool = option(False, Switch(), "Save skipped frames too.", flag="--save-all")
    track: bool = option(False, Switch(), "Give each object an id that lasts.")
    max_hidden: float = option(
        60.0, SECONDS, "How long a still object that is occluded keeps its id.", metavar="SECONDS"
    )
    search_every: float | None = option(
        None,
        SECONDS,
        "Search this often, and track in between. Default: 0.5, or 1 by kind. 0 is every frame.",
        metavar="SECONDS",
    )
    batch: int | None = option(None, COUNT, "The most frames that go to the engine together.")
    audio: bool = option(False, Switch(), "Keep the sound.", python_only=True)
    endless: bool = option(
        False, Switch(), "Wait for `add_source` when there is no source.", python_only=True
    )
    recursive: bool = option(False, Switch(), "Take sub-folders too.")
    dpi: float = option(DEFAULT_DPI, DPI_RANGE, "The resolution at which a PDF is drawn.")
    pages: str | None = option(
        None, PageRanges(), "Search only these pages of a PDF or a TIFF.", metavar="1,3-5"
    )
    blur: bool = option(
        False, Switch(), "Hide the detections in video and pictures, and draw nothing else."
    )

    @classmethod
    def of(cls, options: Mapping[str, object]) -> "StreamOptions":
        """From what a user gave."""
        return cls(**checked(cls, options))

    def __post_init__(self) -> None:
        end = math.inf if self.end is None else self.end
        if not 0 <= self.start < end:
            raise JnnError(f"start {self.start} and end {self.end} leave no time", "check them")


class StreamKeywords(SearchKeywords, total=False):
    """What an editor shows for a stream's `**options`. A test holds it equal to the two models."""

    stride: int
    start: float
    end: float | None
    max_fps: float | None
    keep_skipped: bool
    track: bool
    max_hidden: float
    search_every: float | None
    batch: int | None
    audio: bool
    endless: bool
    recursive: bool
    dpi: float
    pages: str | Iterable[int] | None
    blur: bool
