"""The pictures behind results: finding their files, reading frames, and cutting crops from them."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from jnn_deploy._support.names import on_disk
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.poses import Poses
from jnn_deploy.imaging.images import flatten, read_pages, to_picture
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.report.footage import Footage
from jnn_deploy.sources import pdf
from jnn_deploy.sources.folders import VIDEO_SUFFIXES

_TIME_ROUNDING = 1e-4  # seconds by which a frame may come before its time in the results
_LARGEST_CROP = 512  # px
RowPictures = Iterator[tuple[int, Image.Image]]  # rows of a footage, each with its picture


class Locator:
    """Finds sources' files, which may have been moved to the folder `media` since the run.

    A tail of a path is its last few parts. One that two sources share stands for neither.
    """

    def __init__(self, sources: Iterable[str], media: Path | None) -> None:
        self._media = media
        self._sources_with = Counter(tail for source in set(sources) for tail in _tails(source))

    def locate(self, source: str) -> Path | None:
        return next(filter(os.path.isfile, map(on_disk, self._candidates(source))), None)

    def _candidates(self, source: str) -> Iterator[Path]:
        """The likeliest first."""
        tails = _tails(source)
        if "://" in source or not tails:
            return
        if os.path.isabs(source) or self._media is None:
            yield Path(source)
        if self._media is None:
            return
        whole, *shorter = tails
        unique = [tail for tail in shorter if self._sources_with[tail] == 1]
        yield self._media.joinpath(*whole)
        yield Path(source)
        for tail in unique:
            yield self._media.joinpath(*tail)
        if tails[-1] in (whole, *unique):  # a source that was given a name has no suffix
            for suffix in sorted(VIDEO_SUFFIXES):
                yield self._media / f"{whole[-1]}{suffix}"


def not_found_warning(consequence: str, sources: Sequence[str]) -> str:
    first, *others = dict.fromkeys(sources)
    more = f" and {len(others)} more" if others else ""
    return (
        f"{consequence}, because the pictures of {first}{more} were not found. "
        "--media gives their folder."
    )


def _tails(source: str) -> list[tuple[str, ...]]:
    """The longest first, without a root or a drive. Results may come from another system."""
    parts = [part for part in PureWindowsPath(source).parts if part != ".." and "\\" not in part]
    return [tuple(parts[n:]) for n in range(len(parts))]


def pictures(footage: Footage, path: Path, rows: Iterable[int]) -> RowPictures:
    """Those rows' frames, in order. Raises `JnnError` where the file does not fit the results."""
    wanted = sorted(set(rows))
    if not wanted:
        return
    if not footage.still or footage.times:
        read = _video_frames
    elif pdf.is_pdf(path):
        read = _pdf_pages
    else:
        read = _picture_pages
    for row, picture in read(footage, path, wanted):
        if picture.size != tuple(footage.size[row]):
            raise JnnError(f"{path} is {picture.width}x{picture.height}, unlike in the results")
        yield row, picture


def upright_crop(picture: Image.Image, pose: Poses, margin: float = 0.0) -> Image.Image:
    """The object, turned as its example shows it. `margin` is a share of its longer side."""
    pose = pose.copy()
    sides = pose[2:4]  # a view, so that writing to it changes the pose
    sides[:] = np.clip(sides + 2 * margin * sides.max(), 2, 2 * max(picture.size))
    return Octaves.of(picture).upright(pose, _LARGEST_CROP)


def jpeg_base64(picture: Image.Image, quality: int) -> str:
    """To go inside a page."""
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=quality)
    return base64.b64encode(content.getvalue()).decode()


def _pdf_pages(footage: Footage, path: Path, rows: list[int]) -> RowPictures:
    document = pdf.Document(path)
    for row in rows:
        width, height = footage.size[row].tolist()
        yield row, to_picture(document.draw(int(footage.index[row]), (width, height)))


def _picture_pages(footage: Footage, path: Path, rows: list[int]) -> RowPictures:
    row_of_page = {int(footage.index[row]): row for row in rows}
    for index, (page, _) in enumerate(read_pages(path)):
        if index in row_of_page:
            yield row_of_page[index], flatten(page)


def _video_frames(footage: Footage, path: Path, rows: list[int]) -> RowPictures:
    from jnn_deploy.sources.decoding import frames_at  # it loads FFmpeg

    times = footage.start[rows] - _TIME_ROUNDING
    for row, frame in zip(rows, frames_at(path, times.tolist()), strict=True):
        yield row, to_picture(frame.bgr)
