"""A frame halved again and again, and the crops that are cut from that."""

import math

import numpy as np
from PIL import Image

from jnn_deploy.imaging import poses
from jnn_deploy.imaging.frames import Frame, HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.views import Rect

SHARPNESS = 1.15  # a crop may be enlarged this much from its octave


def octave_count(width: int, height: int) -> int:
    return max(1, max(width, height).bit_length() - 3)


class Octaves:
    """Of `region`, whose corner is the origin. Until `whole` is called, only crops are read."""

    def __init__(self, frame: HostFrame, color: Color, region: Rect) -> None:
        self._frame, self._color, self._region = frame, color, region
        self.size = region[2] - region[0], region[3] - region[1]
        self._made: list[Image.Image] = []

    @classmethod
    def of(cls, picture: Image.Image) -> "Octaves":
        octaves = cls(np.empty((0, 0, 3), np.uint8), "rgb", (0, 0, *picture.size))
        octaves._made.append(picture)
        return octaves

    def whole(self, octave: int) -> Image.Image:
        if not self._made:
            self._made.append(self._read(self._region))
        while len(self._made) <= octave:
            self._made.append(self._made[-1].reduce(2))
        return self._made[octave]

    def crop(self, window: poses.Poses, size: tuple[int, int]) -> Pixels:
        """The turned rectangle, upright and in RGB. Beyond the frame, its edge repeats."""
        step = max(window[2] / size[0], window[3] / size[1])
        octave = math.floor(math.log2(max(1, step * SHARPNESS)))
        octave = min(octave, octave_count(*self.size) - 1)
        window = np.divide(window, np.array([2**octave] * 4 + [1], np.float32))
        reach = poses.upright_boxes(window)
        left, top = np.floor(reach[:2] - 1).astype(int).tolist()
        right, bottom = np.ceil(reach[2:] + 1).astype(int).tolist()
        across, down = poses.axes(window)
        origin = window[:2] - (across + down) / 2 - (left, top)
        matrix = np.column_stack([across / size[0], down / size[1], origin]).ravel().tolist()
        patch = self._patch(octave, (left, top, right, bottom))
        return np.asarray(
            patch.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        )

    def _patch(self, octave: int, rect: Rect) -> Image.Image:
        width, height = (-(-side >> octave) for side in self.size)
        left, top = min(max(rect[0], 0), width - 1), min(max(rect[1], 0), height - 1)
        right, bottom = max(min(rect[2], width), left + 1), max(min(rect[3], height), top + 1)
        inside = left, top, right, bottom
        if self._made:
            patch = self.whole(octave).crop(inside)
        else:
            x, y, last_x, last_y = self._region
            ends = min(x + (right << octave), last_x), min(y + (bottom << octave), last_y)
            patch = self._read((x + (left << octave), y + (top << octave), *ends))
            for _ in range(octave):
                patch = patch.reduce(2)
        if inside == rect:
            return patch
        rows = np.arange(rect[1], rect[3]).clip(top, bottom - 1) - top
        columns = np.arange(rect[0], rect[2]).clip(left, right - 1) - left
        return Image.fromarray(np.asarray(patch)[rows][:, columns])

    def _read(self, rect: Rect) -> Image.Image:
        if isinstance(self._frame, Frame):
            part, color = self._frame.part(rect), "bgr"
        else:
            part, color = self._frame[rect[1] : rect[3], rect[0] : rect[2]], self._color
        packed = np.ascontiguousarray(part).data
        return Image.frombytes("RGB", part.shape[1::-1], packed, "raw", color.upper())  # type: ignore[arg-type]
