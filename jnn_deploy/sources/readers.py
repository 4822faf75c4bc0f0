"""Everything that frames can come from, behind one interface."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from jnn_deploy._support.files import PathLike, existing_file, expanded, is_pipe
from jnn_deploy._support.names import canonical, encodable, on_disk
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError, first_line, require
from jnn_deploy.imaging.frames import AnyFrame, is_on_gpu, to_frame
from jnn_deploy.imaging.given import FrameLike
from jnn_deploy.imaging.images import Color, Pixels, count_pages, is_animation, is_image, read_pages
from jnn_deploy.options.pages import page_indices
from jnn_deploy.options.stream import DEFAULT_DPI, StreamOptions
from jnn_deploy.redaction import redacted
from jnn_deploy.sources import addresses, folders, pdf
from jnn_deploy.sources.timed import Ended, Item, Sampler, TimedFrame

log = logging.getLogger("jnn_deploy")

# OpenCV's numbers for a capture's properties, so that cv2 need not be imported.
_CAP_PROP_POS_MSEC = 0
_CAP_PROP_FPS = 5
_CAP_PROP_FRAME_COUNT = 7


class VideoCapture(Protocol):
    """What we use of a cv2.VideoCapture."""

    def isOpened(self) -> bool: ...

    def read(self) -> tuple[bool, Pixels]: ...

    def get(self, property_id: int, /) -> float: ...


@dataclass(frozen=True)
class Source:
    """A source with what cannot be told from it: its name, and an iterable's rate and liveness."""

    # A path, an address with its password, a camera's number, a cv2.VideoCapture, or frames.
    origin: Any = field(repr=False)
    name: str | None = None
    live: bool = False
    fps: float = 30.0


class Reading(NamedTuple):
    """How a stream wants its sources read."""

    sampling: StreamOptions
    stop: threading.Event
    audio: bool = False
    color: Color = "bgr"
    take: Callable[[object], AnyFrame] | None = None  # copies a caller's frame for the engine
    dpi: float = DEFAULT_DPI


@dataclass
class Reader:
    """One source. Nothing is opened until `read` is called."""

    name: str
    live: bool = False
    path: Path | None = None  # if it is a file on this machine
    still: bool = False

    def __post_init__(self) -> None:
        self.name = encodable(self.name)

    @property
    def is_document(self) -> bool:
        """Whether it is of a format that has pages."""
        return self.path is not None and self.path.suffix.lower() in (".pdf", ".tif", ".tiff")

    def read(self, how: Reading) -> Iterator[Item]:
        """Its frames, and then `Ended`."""
        raise NotImplementedError

    def failed(self, error: Exception) -> Ended:
        """Whatever a library raises over a file is that file's fault. Anything else is raised."""
        if isinstance(error, JnnError):
            return Ended(self.name, error=error)
        if self.path is None:
            raise error
        cause = f"{self.name} could not be read ({first_line(error)})"
        return Ended(self.name, error=JnnError(cause, "copy it again, or convert it"))


@dataclass
class PictureFile(Reader):
    def read(self, how: Reading) -> Iterator[Item]:
        assert self.path is not None
        warnings: list[str] = []
        chosen = self._chosen_pages(how)
        for index, (page, _) in enumerate(read_pages(self.path, warnings.append)):
            if chosen is not None and index not in chosen:
                continue
            image = to_frame(page, how.color, None)
            for warning in warnings:
                log_warning(warning)
            yield TimedFrame(self.name, index, 0.0, image, warnings=tuple(warnings))
            warnings.clear()
        yield Ended(self.name)

    def _chosen_pages(self, how: Reading) -> list[int] | None:
        """None for all. A choice is not meant for the plain pictures that lie among documents."""
        assert self.path is not None
        if not how.sampling.pages or not self.is_document:
            return None
        return page_indices(how.sampling.pages, count_pages(self.path), self.name)


@dataclass
class PdfFile(Reader):
    def read(self, how: Reading) -> Iterator[Item]:
        assert self.path is not None
        document = pdf.Document(self.path)
        warnings = document.warnings
        for warning in warnings:
            log_warning(warning)
        errors = []
        for index in page_indices(how.sampling.pages, document.pages, self.name):
            if how.stop.is_set():
                break
            try:
                page = document.page(index, how.dpi)
            except JnnError as error:  # the other pages go on
                errors.append(error)
                continue
            yield TimedFrame(self.name, index, time=0.0, image=page, warnings=warnings)
        for earlier in errors[:-1]:
            log_warning(str(earlier))
        if errors:
            raise errors[-1]
        yield Ended(self.name)


@dataclass
class Unreadable(Reader):
    """One of several sources. It fails in its turn, and the others go on."""

    error: JnnError = field(default_factory=JnnError)

    def read(self, how: Reading) -> Iterator[Item]:
        raise self.error


@dataclass
class VideoFile(Reader):
    def read(self, how: Reading) -> Iterator[Item]:
        from jnn_deploy.sources.decoding import read_file

        assert self.path is not None
        return read_file(self.path, self.name, how.sampling, how.audio, how.stop)


@dataclass
class Animation(VideoFile):
    """A picture file that moves."""


@dataclass
class Address(Reader):
    """A camera, a network stream, a file over HTTP or a pipe."""

    address: str = field(default="", repr=False)  # it may hold a password

    def read(self, how: Reading) -> Iterator[Item]:
        import av

        try:
            yield from self._items(how)
        except av.FFmpegError as error:  # whose own text has the whole address
            raise JnnError(
                f"cannot read {self.name} ({error.strerror})", "check the address and the network"
            ) from None

    def _items(self, how: Reading) -> Iterator[Item]:
        from jnn_deploy.sources.decoding import read_file
        from jnn_deploy.sources.live import IsAFile, LiveReader

        if self.live:
            camera = LiveReader(self.address, self.name, audio=how.audio, stop=how.stop)
            try:
                yield from camera.read(how.sampling)
            except IsAFile:
                self.live = False
        if not self.live:
            yield from read_file(self.address, self.name, how.sampling, how.audio, how.stop)


@dataclass
class Frames(Reader):
    """An iterable of frames. A live one may yield None to say that it lost its picture."""

    frames: Iterable[object] = ()  # the caller's, checked as each is read
    fps: float = 30.0

    def read(self, how: Reading) -> Iterator[Item]:
        sampler = Sampler(how.sampling)
        index = 0
        seconds = 0.0
        began: float | None = None
        outage = False
        for given, stamp in self._stamped_frames():
            if how.stop.is_set():
                break
            if given is None and self.live:
                outage = index > 0
                continue
            if self.live:
                now = time.monotonic()
                if began is None:
                    began = now
                seconds = now - began
            else:
                seconds = max(seconds, stamp or index / self.fps)
            if sampler.is_past_end(seconds):
                break
            item = sampler.sample(seconds, partial(self._timed_frame, given, index, seconds, how))
            if isinstance(item, TimedFrame):
                item.resumed = outage
                outage = False
            if item is not None:
                yield item
            index += 1
        yield Ended(self.name, min(seconds + 1 / self.fps, how.sampling.end or math.inf))

    def _stamped_frames(self) -> Iterator[tuple[object, float | None]]:
        """Each frame with its time in seconds, if that is known."""
        return ((frame, None) for frame in self.frames)

    def _timed_frame(self, given: object, index: int, seconds: float, how: Reading) -> TimedFrame:
        utc = datetime.now(timezone.utc) if self.live else None
        arrived = time.monotonic()
        image = how.take(given) if how.take else to_frame(given, how.color, None)
        return TimedFrame(
            source=self.name,
            index=index,
            time=seconds,
            image=image,
            duration=1 / self.fps,
            utc=utc,
            arrived=arrived,
            live=self.live,
        )


@dataclass
class Capture(Frames):
    """A cv2.VideoCapture. It stays the caller's to release."""

    capture: VideoCapture | None = None

    def _stamped_frames(self) -> Iterator[tuple[Pixels, float]]:
        assert self.capture is not None
        while True:
            got_one, pixels = self.capture.read()
            if not got_one:
                return
            yield pixels, self.capture.get(_CAP_PROP_POS_MSEC) / 1000


# A path, an address, a camera's number, a capture, or the frames themselves.
SourceLike = PathLike | int | VideoCapture | FrameLike | Iterable[FrameLike] | Source | Reader
Sources = SourceLike | Sequence[SourceLike] | Mapping[str, SourceLike]


def open_sources(given: Sources, stride: int = 1, recursive: bool = False) -> list[Reader]:
    """From one source, a list of them, or a dict by name. A folder gives a reader for each file."""
    sources = _with_named_addresses(_as_sources(given))
    readers: list[Reader] = []
    for number, source in enumerate(sources):
        try:
            readers += _readers(source, number, stride, recursive)
        except (JnnError, OSError) as error:
            is_path = isinstance(source.origin, (str, os.PathLike))
            if len(sources) == 1 or not is_path:
                raise
            name = source.name or redacted(str(source.origin))
            if isinstance(error, OSError):
                error = JnnError(f"{name} could not be read ({error.strerror})", "check the path")
            readers.append(Unreadable(name, still=True, error=error))
    names = set[str]()
    for reader in readers:
        # A folder may hold a file under each spelling of one name.
        name = reader.name if reader.path else canonical(reader.name)
        if name in names:
            raise JnnError(f"two sources are named {reader.name}", "give it once, or name each")
        names.add(name)
    return readers


def _as_sources(given: object) -> list[Source]:
    if isinstance(given, Mapping):
        return [replace(_as_source(each), name=str(name)) for name, each in given.items()]
    if isinstance(given, (list, tuple)):
        is_list_of_frames = len(given) > 0 and _is_frame(given[0])
        if not is_list_of_frames:
            return [_as_source(each) for each in given]
    return [_as_source(given)]


def _with_named_addresses(sources: list[Source]) -> list[Source]:
    """An address that was given twice gets one name, and so is refused."""
    names: dict[str, str] = {}  # by address
    named = []
    for number, source in enumerate(sources, start=1):
        origin = source.origin
        if not source.name and isinstance(origin, str) and addresses.is_address(origin):
            names.setdefault(origin, addresses.source_name(origin, taken=names.values()))
            source = replace(source, name=names[origin])
            if len(sources) > 1:
                log.info("Source %d is named %s", number, source.name)
        named.append(source)
    return named


def _as_source(given: object) -> Source:
    return given if isinstance(given, Source) else Source(given)


def _is_frame(given: object) -> bool:
    return isinstance(given, Image.Image) or is_on_gpu(given) or getattr(given, "ndim", 0) in (2, 3)


def _is_camera_number(origin: object) -> bool:
    if isinstance(origin, str):
        return origin.isdecimal() and not os.path.exists(origin)
    return isinstance(origin, (int, np.integer))


def _readers(source: Source, number: int, stride: int, recursive: bool) -> list[Reader]:
    """`number` is the source's place among those given, and names one that has no name."""
    origin = source.origin
    name = source.name
    if isinstance(origin, Reader):
        return [origin]
    if _is_camera_number(origin):
        return [_webcam_reader(origin, name or f"camera{origin}")]
    if isinstance(origin, str) and addresses.is_address(origin):
        live = not addresses.is_file_over_http(origin)
        address = addresses.with_encoded_login(origin)
        return [Address(name or addresses.source_name(origin), live=live, address=address)]
    if isinstance(origin, (str, os.PathLike)):
        is_stdin = origin == "-" and not os.path.exists("-")
        location = "/dev/stdin" if is_stdin else os.fspath(origin)
        if is_pipe(location):
            return [Address(name or os.fspath(origin), address=location)]
        return _file_readers(on_disk(Path(origin)), name, stride, recursive)
    if hasattr(origin, "grab"):
        return [_capture_reader(source, name or f"capture{number}")]
    frames = [origin] if _is_frame(origin) else origin
    if not isinstance(frames, Iterable) or not source.fps > 0:
        raise JnnError(
            "a source is a path, an address, a camera's number, a cv2.VideoCapture, or an iterable "
            f"of frames with an fps above 0, not {type(origin).__name__}"
        )
    return [Frames(name or f"frames{number}", live=source.live, frames=frames, fps=source.fps)]


def _webcam_reader(number: int | str, name: str) -> Reader:
    if sys.platform == "win32":
        capture = require("cv2", "opencv", "A webcam on Windows").VideoCapture(int(number))
        return _capture_reader(Source(capture), name)
    device = str(number) if sys.platform == "darwin" else f"/dev/video{number}"
    return Address(name, live=True, address=device)


def _capture_reader(source: Source, name: str) -> Reader:
    capture: VideoCapture = source.origin
    if not capture.isOpened():
        raise JnnError("the cv2.VideoCapture is not open", "check what it was given")
    live = source.live or capture.get(_CAP_PROP_FRAME_COUNT) <= 0
    stated_fps = capture.get(_CAP_PROP_FPS)
    fps = stated_fps if stated_fps > 0 else source.fps
    return Capture(name, live=live, fps=fps, capture=capture)


def _file_readers(path: Path, name: str | None, stride: int, recursive: bool) -> list[Reader]:
    """For a file, a folder or a pattern. Of several pictures, `stride` takes every nth."""
    matches = expanded(path)
    if matches:
        media = folders.media_in_matches(matches, path)
    elif path.is_dir():
        media = folders.media_in_folder(path, recursive)
    else:
        file = existing_file(path, "a video, an image or a folder")
        return [file_reader(file, name or str(path))]
    readers = []
    for file in (*media.stills[::stride], *media.videos):
        shown = file if matches else file.relative_to(path)
        readers.append(file_reader(file, f"{name}/{shown.as_posix()}" if name else str(file)))
    return readers


def file_reader(path: Path, name: str) -> Reader:
    if pdf.is_pdf(path):
        return PdfFile(name, path=path, still=True)
    if is_animation(path):
        return Animation(name, path=path)
    if is_image(path):
        return PictureFile(name, path=path, still=True)
    return VideoFile(name, path=path)
