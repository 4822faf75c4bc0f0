"""Where results go: the contract, and the sinks that need no encoder."""

import errno
import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, TypeVar

from PIL import Image

from jnn_deploy._support.files import PathLike, writing
from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError, first_line, printable, require
from jnn_deploy.imaging import drawing
from jnn_deploy.imaging.images import to_picture, to_pixels
from jnn_deploy.outputs.overlay import draw_detections
from jnn_deploy.outputs.paths import Destination, PathTemplate, unused
from jnn_deploy.outputs.sheets import draw_sheet
from jnn_deploy.search.result import Result, StreamItem
from jnn_deploy.sources.pdf import Page
from jnn_deploy.sources.timed import Ended, Skipped, TimedFrame, spans_in_words

SinkType = TypeVar("SinkType", bound="Sink")
_OUR_LINE_STARTS = (b'{"source": ', b'{"id": ')  # of a result, and of an event
_LONGEST_LINE = 16 << 20  # bytes
_NOTABLE_ANGLE = 10  # degrees: a smaller turn is not printed
_QUIT_KEYS = (27, ord("q"))  # Escape and Q


class Sink:
    """A context manager. If its block fails, a file that it was to replace stays as it was."""

    replaces = True  # made false once a source has failed, so that no good file is lost
    by_source = False  # each source has files of its own

    def write(self, result: Result) -> None:
        raise NotImplementedError

    def end(self, ended: Ended) -> None:
        """A source has no more frames."""

    def close(self, keep: bool = True) -> None:
        """Finish all files. Without `keep` they stay partial, except those of live sources."""

    def skip(self, frame: TimedFrame) -> None:
        """A frame that was not searched."""

    def take(self, event: StreamItem) -> None:
        """Hand anything that a stream gives to `write`, `skip` or `end`."""
        if isinstance(event, Result):
            self.write(event)
        elif isinstance(event, Skipped):
            self.skip(event.timed)
        else:
            self.end(event)
            if event.error is not None:
                self.replaces = False

    def __enter__(self: SinkType) -> SinkType:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            with suppress(JnnError, OSError):  # the first fault is the one to report
                self.close(keep=False)


def is_still(result: Result) -> bool:
    """True for a picture or a page, and false for a frame of video."""
    return not result.timed.duration


def drawn(result: Result) -> Image.Image:
    """Its frame, with its boxes. A blurred one gets nothing more."""
    picture = to_picture(result.frame)
    if result.blurred:
        return picture
    if isinstance(result.timed.image, Page) and not result.rank:
        return draw_sheet(picture, result.detections, result.queries)
    return draw_detections(picture, result.detections)


def json_line(result: Result) -> str:
    return json.dumps(result.to_record()) + "\n"


class JsonLines(Sink):
    """A line for each result, flushed whole. A file that live results go to is appended to."""

    def __init__(self, path: PathLike, append: bool = False, sources: Iterable[str] = ()) -> None:
        self._pattern = PathTemplate(path, sources)
        self.by_source = self._pattern.by_source
        self._append = append
        self._open: dict[str, tuple[Destination, BinaryIO]] = {}  # by `_key`
        self._begun: set[Path] = set()  # dated files, which a later source may come back to

    def write(self, result: Result) -> None:
        """Add that result's line."""
        path = self._pattern.path(result.source, result.utc)
        key = self._key(result.source)
        if key in self._open:
            destination, _ = self._open[key]
            if destination.path != path:  # the date has moved on
                self._finish(key, keep=True)
        with writing(path):
            if key not in self._open:
                append = self._append or result.live or path in self._begun
                self._open[key] = open_lines(path, append)
                if self._pattern.dated and not self._pattern.by_source:
                    self._begun.add(path)
            destination, stream = self._open[key]
            append_line(destination, stream, json_line(result))

    def end(self, ended: Ended) -> None:
        if self._pattern.by_source and ended.source in self._open:
            self._finish(ended.source, keep=ended.error is None)

    def close(self, keep: bool = True) -> None:
        for key in list(self._open):
            self._finish(key, keep)

    def _key(self, source: str) -> str:
        """The same for all the sources that share a file."""
        return source if self._pattern.by_source else ""

    def _finish(self, key: str, keep: bool) -> None:
        destination, stream = self._open.pop(key)
        with writing(destination.path):
            stream.close()
            destination.finish(keep, replace=self.replaces or self._pattern.by_source)


def append_line(destination: Destination, stream: BinaryIO, text: str) -> None:
    line = text.encode()
    written = stream.write(line)
    if written < len(line):  # the disk is full: leave no torn line
        stream.truncate(stream.tell() - written)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    destination.sync_now_and_then()


def open_lines(path: Path, append: bool) -> tuple[Destination, BinaryIO]:
    destination = Destination(path, in_place=append)
    if append and path.is_file():
        _mend_last_line(path)
    return destination, destination.target.open("ab", buffering=0)


def _mend_last_line(path: Path) -> None:
    """A power cut may have left half of one of our lines. Anything else only gets its line end."""
    with path.open("r+b") as stream:
        start = stream.seek(max(0, path.stat().st_size - _LONGEST_LINE))
        before, newline, last = stream.read().rpartition(b"\n")
        if _is_torn_line(last.rstrip(b"\0")):
            stream.truncate(start + len(before + newline))
        else:
            stream.write(b"\n")


def _is_torn_line(text: bytes) -> bool:
    """Whether it begins as one of our lines does, but is no whole JSON. An empty text is."""
    try:
        json.loads(text)
    except ValueError:
        return any(text.startswith(ours) or ours.startswith(text) for ours in _OUR_LINE_STARTS)
    return False


class Printed(Sink):
    """On stdout: JSON lines, or a line to read for each box."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def write(self, result: Result) -> None:
        if self._as_json:
            sys.stdout.write(json_line(result))
        else:
            for line in _readable_lines(result):
                print(printable(line))
        sys.stdout.flush()


def where_found(result: Result) -> str:
    """Its source, and the time or the page."""
    if result.times:
        return f"{result.source} {spans_in_words(result.times)}"
    if not is_still(result):
        return f"{result.source} {result.time:.2f}s"
    if result.index > 0:
        return f"{result.source} page {result.index + 1}"
    return result.source


def match_name(result: Result) -> str:
    """The source of a match in an index, with its time or its page before the suffix."""
    stem, suffix = os.path.splitext(result.source)
    if result.times:
        return f"{stem}-{result.time:.2f}s{suffix}"
    return stem + _page_tag(result) + suffix


def _page_tag(result: Result) -> str:
    return f"-page{result.index + 1}" if result.index > 0 else ""


def _readable_lines(result: Result) -> list[str]:
    found = result.detections
    where = where_found(result)
    if is_still(result) and len(found) == 0:
        return [f"{where}: nothing found"]
    mark = " (under the threshold)" if result.below_threshold else ""
    return [f"{where}: {_described(found, n)}{mark}" for n in range(len(found))]


def _described(found: Detections, n: int) -> str:
    box = " ".join(f"{x:.0f}" for x in found.xyxy[n])
    text = f"{found.names[n]} {found.confidence[n]:.2f} at {box}"
    if abs(found.angle[n]) >= _NOTABLE_ANGLE:
        text += f", turned {found.angle[n]:.0f}"
    if found.mirrored[n]:
        text += ", mirrored"
    return text


class Pictures(Sink):
    """Each still picture, and each match in an index, with its boxes."""

    by_source = True

    def __init__(
        self,
        pattern: PathTemplate,
        left_out: Iterable[str] = (),
        draw: Callable[[Result], Image.Image] = drawn,
        force: bool = False,
    ) -> None:
        """`left_out` are sources that another sink saves. `force` replaces earlier pages too."""
        self._force = force
        self._pattern = pattern
        self._left_out = set(left_out)
        self._draw = draw
        self._has_saved = False

    def write(self, result: Result) -> None:
        if result.rank:
            path = self._pattern.path(match_name(result))
        elif not is_still(result) or result.source in self._left_out:
            return
        else:
            path = self._path_of_page(result)
        drawing.save_picture(self._draw(result), path)
        self._has_saved = True

    def _path_of_page(self, result: Result) -> Path:
        """The file that the user named takes the first page, whichever that is."""
        path = self._pattern.path(result.source)
        is_named_file = not self._pattern.by_source and not self._has_saved
        if is_named_file or result.index == 0:
            return path
        path = path.with_stem(path.stem + _page_tag(result))
        is_replaced = self._force and not self._pattern.has_label(path.stem)  # another source's
        return path if is_replaced else unused(path)


class Window(Sink):
    """One for each video, and one for all pictures. Q or Escape calls `quit`."""

    def __init__(self, quit: Callable[[], None]) -> None:
        self._cv2 = require("cv2", "opencv", "--show")
        self._quit = quit
        self._shown = False
        # With no display, OpenCV's Qt ends the process instead of raising.
        if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
            raise JnnError("--show needs a display, and there is none", "use --save")

    def write(self, result: Result) -> None:
        title = "jnn-detect" if is_still(result) else result.source
        wait_ms = 0 if is_still(result) else 1  # 0 waits for a key
        try:
            self._cv2.imshow(title, to_pixels(drawn(result)))
            key = self._cv2.waitKey(wait_ms) & 0xFF
        except self._cv2.error as error:
            raise JnnError(
                f"OpenCV cannot open a window ({first_line(error)[-90:]})",
                "install opencv-python in place of the headless build, or use --save",
            ) from error
        self._shown = True
        if key in _QUIT_KEYS:
            self._quit()

    def close(self, keep: bool = True) -> None:
        if self._shown:
            self._cv2.destroyAllWindows()
