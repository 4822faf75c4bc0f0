"""A frame halved again and again, with the sheets and the crops that are drawn from that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.imaging import poses
from jnn_deploy.imaging.frames import Frame, HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.views import Rect

SHARPNESS = 1.15  # a crop may be enlarged this much from its octave
GROUND = 128  # of a sheet, between its panels
_EVEN_BYTES, _HALF = np.uint32(0x00FF00FF), np.uint32(0x00800080)
Packed = NDArray[np.uint32]  # a pixel in each element: red, green, blue and a spare byte


class Panel(NamedTuple):
    """A rectangle of one level. cpp_ext/pyramid.cu mirrors it."""

    octave: int  # it is made from the frame halved this many times
    left: float  # where it starts, in that octave's pixels
    top: float
    step: float  # that octave's pixels for each of its own
    box: Rect  # on the sheet
    owned: Rect  # the part of the sheet that it answers for


class Sheet(NamedTuple):
    """Levels of a pyramid, laid out on one picture."""

    size: tuple[int, int]
    panels: tuple[Panel, ...]


def octave_count(width: int, height: int) -> int:
    return max(1, max(width, height).bit_length() - 3)


class Octaves:
    """Of `region`, whose corner is the origin. Each is made when it is first needed."""

    def __init__(self, frame: HostFrame, color: Color, region: Rect) -> None:
        self._frame, self._color, self._region = frame, color, region
        self.size = region[2] - region[0], region[3] - region[1]
        self._levels: list[Packed] = []

    @classmethod
    def of(cls, picture: Image.Image) -> "Octaves":
        return cls(np.asarray(picture.convert("RGB")), "rgb", (0, 0, *picture.size))

    def sheet(self, sheet: Sheet) -> Pixels:
        pixels = np.full((*sheet.size[::-1], 3), GROUND, np.uint8)
        for panel in sheet.panels:
            left, top, right, bottom = panel.box
            size, level = (right - left, bottom - top), self._level(panel.octave)
            if panel.step == 1:
                x, y = round(panel.left), round(panel.top)
                part = level[y : y + size[1], x : x + size[0]]
            else:
                ends = np.add((panel.left, panel.top), np.multiply(size, panel.step))
                last_x, last_y = np.minimum(ends, level.shape[::-1])
                box = panel.left, panel.top, last_x, last_y
                part = _packed(_image(level).resize(size, Image.Resampling.BILINEAR, box))
            pixels[top:bottom, left:right] = _unpacked(part)
        return pixels

    def crops(self, windows: poses.Poses, size: tuple[int, int]) -> Pixels:
        """Turned rectangles, upright and in RGB. Beyond the frame, its edge repeats."""
        steps = (windows[:, 2:4] / size).max(1)
        octaves = np.log2(np.maximum(1, steps * SHARPNESS)).astype(int)
        octaves = np.minimum(octaves, octave_count(*self.size) - 1)
        crops = np.empty((len(windows), size[1], size[0]), np.uint32)
        for octave in np.unique(octaves).tolist():
            zoom = np.array([0.5**octave] * 4 + [1], np.float32)
            own = np.flatnonzero(octaves == octave)
            for few in np.array_split(own, -(-len(own) // 4)):  # their arrays stay in the cache
                crops[few] = _sampled(self._level(octave), windows[few] * zoom, size)
        return _unpacked(crops.reshape(-1, size[0])).reshape(*crops.shape, 3)

    def crop(self, window: poses.Poses, size: tuple[int, int]) -> Pixels:
        return self.crops(window[None], size)[0]

    def _level(self, octave: int) -> Packed:
        if not self._levels:
            frame, (left, top, right, bottom) = self._frame, self._region
            pixels = frame.bgr if isinstance(frame, Frame) else frame
            color: Color = "bgr" if isinstance(frame, Frame) else self._color
            self._levels.append(_packed_pixels(pixels[top:bottom, left:right], color))
        while len(self._levels) <= octave:
            self._levels.append(_packed(_image(self._levels[-1]).reduce(2)))
        return self._levels[octave]


def _sampled(level: Packed, windows: poses.Poses, size: tuple[int, int]) -> Packed:
    """Bilinear, with positions in 256ths of a pixel."""
    height, width = level.shape
    across, down = (((np.arange(n, dtype=np.float32) + 0.5) / n - 0.5) * 256 for n in size)
    axes, places = poses.axes(windows), []
    for axis, length in enumerate((width, height)):
        along_top = (windows[:, axis, None] - 0.5) * 256 + axes[:, 0, axis, None] * across + 0.5
        at = along_top[:, None] + (axes[:, 1, axis, None] * down)[..., None]
        places.append(at.clip(0, 256 * (length - 1), out=at).astype(np.int32))
    x, y = places
    corner = ((y >> 8) * width + (x >> 8)).astype(np.intp)
    right, below = (x & 255).view(np.uint32), (y & 255).view(np.uint32)
    # A neighbour past the last row or column has no weight, so any pixel may stand in for it.
    taps = [level.take(corner + step, mode="clip") for step in (0, 1, width, width + 1)]
    return _mixed(_mixed(taps[0], taps[1], right), _mixed(taps[2], taps[3], right), below)


def _mixed(first: Packed, second: Packed, share: Packed) -> Packed:
    """Two channels at a time, each in 16 bits of the word."""
    rest = 256 - share
    even = (first & _EVEN_BYTES) * rest + (second & _EVEN_BYTES) * share + _HALF
    odd = (first >> 8 & _EVEN_BYTES) * rest + (second >> 8 & _EVEN_BYTES) * share + _HALF
    return (even >> 8 & _EVEN_BYTES) | (odd & ~_EVEN_BYTES)


def _image(level: Packed) -> Image.Image:
    """With no copy."""
    return Image.frombuffer("RGBX", level.shape[::-1], level.data, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]


def _packed(image: Image.Image) -> Packed:
    return np.frombuffer(image.tobytes(), np.uint32).reshape(image.height, image.width)


def _packed_pixels(pixels: Pixels, color: Color) -> Packed:
    content = np.ascontiguousarray(pixels).data
    return _packed(Image.frombytes("RGBX", pixels.shape[1::-1], content, "raw", color.upper()))  # type: ignore[arg-type]


def _unpacked(level: Packed) -> Pixels:
    content = _image(np.ascontiguousarray(level)).tobytes("raw", "RGB")
    return np.frombuffer(content, np.uint8).reshape(*level.shape, 3)
