"""The sink that saves video with its boxes drawn."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from jnn_deploy._support.files import PathLike, check_outputs, writing
from jnn_deploy.errors import JnnError
from jnn_deploy.outputs.encoder import VideoEncoder
from jnn_deploy.outputs.paths import Destination, PathTemplate, unused
from jnn_deploy.outputs.sinks import Sink, drawn, is_still
from jnn_deploy.search.result import Result
from jnn_deploy.sources.timed import Ended, TimedFrame

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")


@dataclass
class _Clip:
    """A file that is being written."""

    wanted_path: Path  # what the pattern gave; the file has another name if that one was taken
    destination: Destination
    encoder: VideoEncoder
    last: Result


class VideoWriter(Sink):
    """A file for each source. A dated path rolls over, and never replaces a file."""

    by_source = True

    def __init__(
        self,
        path: PathLike,
        force: bool = False,
        sources: Iterable[str] = (),
        decorate: Callable[[Image.Image, str], None] | None = None,
    ) -> None:
        """`decorate` draws more on each picture, given its source."""
        self._pattern = PathTemplate(path, sources)
        self._force = force
        self._decorate = decorate
        if Path(self._pattern.text).suffix.lower() not in SUFFIXES:
            raise JnnError(f"cannot save video as {path}", "end its name with .mp4")
        self._clips: dict[str, _Clip] = {}  # by source
        self._first_source: str | None = None

    def write(self, result: Result) -> None:
        """Add that frame, with its boxes drawn unless it is blurred."""
        if is_still(result):
            return
        source = result.source
        self._first_source = self._first_source or source
        if source != self._first_source and not self._pattern.by_source:
            raise JnnError(f"{self._pattern.text} can hold one source", "put {source} in its name")
        path = self._pattern.path(source, result.utc)
        if source in self._clips and self._clips[source].wanted_path != path:
            self._finish(Ended(source, result.time), keep=True)  # the date has moved on
        with writing(path):
            if source not in self._clips:
                self._clips[source] = self._begin(path, result)
            self._add(self._clips[source], result)

    def skip(self, frame: TimedFrame) -> None:
        """It gets the boxes of the last frame that was searched."""
        clip = self._clips.get(frame.source)
        if clip is not None:
            with writing(clip.wanted_path):
                self._add(clip, replace(clip.last, index=frame.index, time=frame.time, timed=frame))

    def end(self, ended: Ended) -> None:
        if ended.source in self._clips:
            self._finish(ended, keep=ended.error is None)

    def close(self, keep: bool = True) -> None:
        errors = []
        for source in list(self._clips):
            try:
                self._finish(Ended(source), keep)
            except JnnError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _begin(self, wanted_path: Path, first: Result) -> _Clip:
        path = unused(wanted_path) if self._pattern.dated else wanted_path
        check_outputs([path], inputs=[], force=self._force)
        destination = Destination(path, in_place=first.live and not path.exists())
        encoder = VideoEncoder(destination.target, first.timed)
        return _Clip(wanted_path, destination, encoder, last=first)

    def _add(self, clip: _Clip, result: Result) -> None:
        picture = drawn(result)
        if self._decorate and not result.blurred:
            self._decorate(picture, result.source)
        clip.last = result
        clip.encoder.add(result.timed, picture)
        clip.destination.sync_now_and_then()

    def _finish(self, ended: Ended, keep: bool) -> None:
        clip = self._clips.pop(ended.source)
        with writing(clip.wanted_path):
            try:
                clip.encoder.close(ended)
            except BaseException:
                clip.destination.discard()
                raise
            clip.destination.finish(keep or clip.last.live)
