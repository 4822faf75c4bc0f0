"""The frame in which each event's object was last seen, kept small, for as long as the event is."""

import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jnn_deploy._support.warning_log import WarningLog
from jnn_deploy.events.regions import Size
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.search.result import Result
from jnn_deploy.serve import uploads
from jnn_deploy.serve.event_log import KEPT

_LONGEST_SIDE = 640  # pixels
_QUALITY = 80
_EARLIER_FRAMES = 64  # of each source


class SmallFrame(NamedTuple):
    jpeg: bytes
    size: Size  # of the frame itself, in which boxes and regions are given

    @classmethod
    def of(cls, result: Result) -> "SmallFrame":
        picture = to_picture(result.frame)
        jpeg = uploads.encoded(picture, longest_side=_LONGEST_SIDE, quality=_QUALITY)
        return cls(jpeg, picture.size)


class RecentFrames:
    """An object is known to have left only long after its last frame, so such frames are held."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, Result] = {}
        self._earlier: dict[str, dict[int, SmallFrame]] = defaultdict(dict)  # by source and index

    def add(self, result: Result) -> None:
        with self._lock:
            previous = self._latest.get(result.source)
            self._latest[result.source] = result
            if previous is None or _tracks(previous) <= _tracks(result):
                return
            earlier = self._earlier[result.source]
            earlier[previous.index] = SmallFrame.of(previous)
            if len(earlier) > _EARLIER_FRAMES:
                del earlier[next(iter(earlier))]

    def get(self, source: str, index: int | None) -> SmallFrame | None:
        """That frame, or else the source's latest. None if it has given none."""
        with self._lock:
            latest = self._latest.get(source)
            if latest is None:
                return None
            if index is not None and index in self._earlier[source]:
                return self._earlier[source][index]
            return SmallFrame.of(latest)


def _tracks(result: Result) -> set[int]:
    ids = result.detections.tracker_id
    return set() if ids is None else set(ids.tolist())


class EventPictures:
    """As many as the log keeps events. With no folder they are held in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._warnings = WarningLog()
        files = [path for path in folder.glob("*.jpg") if path.is_file()] if folder else []
        files.sort(key=lambda path: path.stat().st_mtime_ns)
        self._kept: dict[str, Path | bytes] = {path.stem: path for path in files}  # oldest first

    def put(self, picture_id: str, jpeg: bytes) -> None:
        self._kept.pop(picture_id, None)  # a file that is played again repeats its ids
        self._kept[picture_id] = self._written(picture_id, jpeg) or jpeg
        while len(self._kept) > KEPT:
            oldest = self._kept.pop(next(iter(self._kept)))
            if isinstance(oldest, Path):
                with suppress(OSError):
                    oldest.unlink()

    def get(self, picture_id: str) -> bytes | None:
        kept = self._kept.get(picture_id)
        if not isinstance(kept, Path):
            return kept
        try:
            return kept.read_bytes()
        except OSError:
            return None

    def _written(self, picture_id: str, jpeg: bytes) -> Path | None:
        """A picture that cannot be written must not stop the cameras."""
        if self._folder is None:
            return None
        path = self._folder / f"{picture_id}.jpg"
        try:
            self._folder.mkdir(exist_ok=True)
            path.write_bytes(jpeg)
        except OSError as error:
            warning = f"Events' pictures cannot be kept in {self._folder} ({error.strerror})."
            self._warnings.add([warning])
            return None
        return path
