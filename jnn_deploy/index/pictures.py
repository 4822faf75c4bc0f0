"""The pixels of an index's frames, read from their files only when they are wanted."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from jnn_deploy._support.files import sha256
from jnn_deploy._support.names import encodable
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.images import Pixels, read_pages, to_pixels
from jnn_deploy.index.catalogue import Content, FrameInfo
from jnn_deploy.index.scanning import is_unchanged
from jnn_deploy.sources import pdf


class IndexedFrame(Frame):
    """What a result from an index has in place of pixels."""

    def __init__(self, frame_id: int, content: Content, info: FrameInfo) -> None:
        self.id = frame_id
        self.shape = (info.height, info.width, 3)
        self.scaled = {}
        self._content = content
        self._info = info

    @property
    def decoded(self) -> None:
        return None

    @property
    def bgr(self) -> Pixels:
        return next(read_frames(self._content, [self._info]))

    def convert(self) -> None:
        """Nothing is read ahead of time."""


def read_frames(content: Content, frames: Sequence[FrameInfo]) -> Iterator[Pixels]:
    """In BGR. The frames are in the content's order."""
    path = _file_with(content)
    if frames[0].duration:
        from jnn_deploy.sources.decoding import frames_at  # it loads FFmpeg

        yield from (frame.bgr for frame in frames_at(path, [each.time for each in frames]))
    elif pdf.is_pdf(path):
        document = pdf.Document(path)
        yield from (document.draw(each.number, (each.width, each.height)) for each in frames)
    else:
        wanted = {each.number for each in frames}
        for number, (page, _) in enumerate(read_pages(path, warn=lambda warning: None)):
            if number in wanted:
                yield to_pixels(page)


def holds(path: str, content: Content) -> bool:
    """Whether one of the content's files is there, and still has what was indexed."""
    state = content.files[path]
    if is_unchanged(path, state):
        return True
    try:
        is_plausible = os.path.isfile(path) and os.path.getsize(path) == state.size
        return is_plausible and sha256(Path(path)) == content.sha256
    except OSError:
        return False


def _file_with(content: Content) -> Path:
    """No other file is ever read, or shown to a client."""
    for path in content.files:
        if holds(path, content):
            return Path(path)
    raise JnnError(
        f"{encodable(min(content.files))} is missing, or has changed since it was indexed",
        "mount its drive, or run jnn-index again",
    )
