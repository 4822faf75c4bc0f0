"""From files to the frames that an index stores. Nothing here touches the index itself."""

import math
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, cast

from jnn_deploy._support.ahead import read_ahead
from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import Frame, HostFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.views import View
from jnn_deploy.index import thumbnails
from jnn_deploy.index.catalogue import EmbeddedFrame, FrameInfo
from jnn_deploy.index.packing import Packer
from jnn_deploy.methods.regions.method import RegionMethod
from jnn_deploy.methods.regions.stored import ModelVectors, Regions, best_regions
from jnn_deploy.options.index import IndexOptions
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.sources.readers import Reader, Reading, file_reader
from jnn_deploy.sources.timed import TIME_TOLERANCE, TimedFrame

_REGIONS = 48  # that are kept of a frame, or of each of its tiles


class Task(NamedTuple):
    """One file to embed."""

    path: str
    content: int
    last_stored: FrameInfo | None  # by an earlier run, which was cut short


class Finished(NamedTuple):
    """It follows a task's frames."""

    task: Task
    error: JnnError | None = None
    warnings: tuple[str, ...] = ()


class Reached(NamedTuple):
    """How far a clip has been read, so that a long still scene shows progress too."""

    seconds: float


Progressed = EmbeddedFrame | Reached | Finished


class _ResizedFrame(NamedTuple):
    info: FrameInfo
    views: list[tuple[View, Pixels]]
    thumbnail: bytes | None


class Embedder:
    def __init__(self, engine: Engine, options: IndexOptions) -> None:
        self._engine = engine
        self._method = cast(RegionMethod, engine.method)
        self._options = options
        self._packer = Packer(len(ModelVectors.of(engine).mean))

    def __call__(self, tasks: Iterable[Task]) -> Generator[Progressed, None, None]:
        """The next frame is decoded while the model looks at this one."""
        stop = threading.Event()
        items = (item for task in tasks for item in self._read(task, stop))
        with closing(read_ahead(items, stop)) as ready:
            for item in ready:
                yield self._embedded(item) if isinstance(item, _ResizedFrame) else item

    def _embedded(self, frame: _ResizedFrame) -> EmbeddedFrame:
        size = (frame.info.width, frame.info.height)
        parts = [
            best_regions(self._engine, pixels, view, size, _REGIONS) for view, pixels in frame.views
        ]
        return EmbeddedFrame(frame.info, self._packer.pack(Regions.joined(parts)), frame.thumbnail)

    def _read(
        self, task: Task, stop: threading.Event
    ) -> Iterator[_ResizedFrame | Reached | Finished]:
        reader = Reader(task.path, path=Path(task.path))
        start = task.last_stored.until if task.last_stored else 0.0
        how = Reading(StreamOptions(start=start), stop, dpi=self._options.dpi)
        warnings: list[str] = []

        def frames() -> Iterator[TimedFrame]:
            for item in reader.read(how):
                if isinstance(item, TimedFrame):
                    warnings.extend(item.warnings)
                    yield item

        try:
            reader = file_reader(Path(task.path), task.path)
            yield from (self._pages if reader.still else self._distinct_frames)(task, frames())
        except Exception as error:  # whatever a decoder raises is that file's fault
            yield Finished(task, reader.failed(error).error, tuple(warnings))
        else:
            yield Finished(task, warnings=tuple(warnings))

    def _pages(self, task: Task, pages: Iterable[TimedFrame]) -> Iterator[_ResizedFrame]:
        for page in pages:
            if task.last_stored is None or page.index > task.last_stored.number:
                yield self._resized(task, page, thumbnail=None)

    def _distinct_frames(
        self, task: Task, frames: Iterable[TimedFrame]
    ) -> Iterator[_ResizedFrame | Reached]:
        """Each is given once its end is known, so a run that starts at that end gives the same.

        Of each step of time, only the first frame is looked at.
        """
        held: _ResizedFrame | None = None
        last_step = -1
        end = 0.0
        for frame in frames:
            end = frame.time + frame.duration
            step = math.floor((frame.time + TIME_TOLERANCE) * self._options.max_fps)
            if step == last_step:
                continue
            last_step = step
            thumbnail = thumbnails.thumbnail_of(cast(Frame, frame.image).bgr)
            if held and not thumbnails.is_distinct(cast(bytes, held.thumbnail), thumbnail):
                yield Reached(frame.time)
                continue
            if held:
                yield held._replace(info=held.info._replace(until=frame.time))
            held = self._resized(task, frame, thumbnail)
        if held:
            yield held._replace(info=held.info._replace(until=end))

    def _resized(self, task: Task, frame: TimedFrame, thumbnail: bytes | None) -> _ResizedFrame:
        image = cast(HostFrame, frame.image)
        height, width, _ = image.shape
        views = self._method.views(((width, height),), Search(tile=self._options.tile))
        if len(views) > 1 and isinstance(image, Frame):
            image = image.bgr  # so that a page is drawn once for all its tiles
        info = FrameInfo(
            content=task.content,
            number=frame.index,
            time=frame.time,
            until=frame.time,
            duration=frame.duration,
            width=width,
            height=height,
        )
        resized = [(view, self._engine.resized(image, view, "bgr")) for view in views]
        return _ResizedFrame(info, resized, thumbnail)
