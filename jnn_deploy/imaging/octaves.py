"""An image pyramid: a frame halved again and again, and the atlases and crops drawn from it."""

import threading
from typing import NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy.geometry import poses
from jnn_deploy.imaging import sampling
from jnn_deploy.imaging.frames import Frame, HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.views import Rect

SHARPNESS = 1.15  # a crop may be enlarged this much from its octave
BACKGROUND = 128  # the grey level of an atlas between its panels


class Panel(NamedTuple):
    """A rectangle of one level. cpp_ext/pyramid.cu mirrors it."""

    octave: int  # it is made from the frame halved this many times
    left: float  # where it starts, in that octave's pixels
    top: float
    step: float  # that octave's pixels for each of its own
    box: Rect  # on the atlas
    owned: Rect  # the part of the atlas in which it reports candidates


class Atlas(NamedTuple):
    """A pyramid atlas: the levels of a pyramid, laid out on one picture."""

    size: tuple[int, int]
    panels: tuple[Panel, ...]


def octave_count(width: int, height: int) -> int:
    return max(1, max(width, height).bit_length() - 3)


class Octaves:
    """The octaves of a frame's `region`, whose corner is the origin. Each is made on first use.

    Threads may share it.
    """

    def __init__(self, frame: HostFrame, color: Color, region: Rect) -> None:
        left, top, right, bottom = region
        pixels = frame.bgr if isinstance(frame, Frame) else frame
        self.size = (right - left, bottom - top)
        self._is_bgr = isinstance(frame, Frame) or color == "bgr"
        self._levels = [np.ascontiguousarray(pixels[top:bottom, left:right])]
        self._lock = threading.Lock()

    @classmethod
    def of(cls, picture: Image.Image) -> "Octaves":
        return cls(np.asarray(picture.convert("RGB")), "rgb", (0, 0, *picture.size))

    def atlas(self, layout: Atlas) -> Pixels:
        """Draw an atlas, in RGB."""
        pixels = np.full((*layout.size[::-1], 3), BACKGROUND, np.uint8)
        for panel in layout.panels:
            sampling.copy_into(pixels, panel.box[:2], self._panel(panel), swap=self._is_bgr)
        return pixels

    def crops(self, windows: poses.Poses, size: tuple[int, int]) -> Pixels:
        """Rotated rectangles, upright and in RGB. Beyond the frame, its edge repeats."""
        steps = (windows[:, 2:4] / size).max(1)
        octaves = np.log2(np.maximum(1, steps * SHARPNESS)).astype(int)
        octaves = np.minimum(octaves, octave_count(*self.size) - 1)
        crops = np.empty((len(windows), size[1], size[0], 3), np.uint8)
        for octave in set(octaves.tolist()):
            own = octaves == octave
            zoom = [0.5**octave] * 4 + [1]
            crops[own] = sampling.cut(self._level(octave), windows[own] * zoom, size, self._is_bgr)
        return crops

    def crop(self, window: poses.Poses, size: tuple[int, int]) -> Pixels:
        return self.crops(window[None], size)[0]

    def upright(self, pose: poses.Poses, longest: int) -> Image.Image:
        """One rotated rectangle in its own shape, made smaller if it is longer than `longest`."""
        sides = pose[2:4]
        scale = min(1, longest / sides.max())
        width, height = np.ceil(sides * scale).clip(min=1).astype(int).tolist()
        return Image.fromarray(self.crop(pose, (width, height)))

    def _panel(self, panel: Panel) -> Pixels:
        """In the frame's own order of channels."""
        level = self._level(panel.octave)
        left, top, right, bottom = panel.box
        width = right - left
        height = bottom - top
        if panel.step != 1:
            steps = panel.step, panel.step
            return sampling.resized(level, (panel.left, panel.top), steps, (width, height))
        x = round(panel.left)
        y = round(panel.top)
        return level[y : y + height, x : x + width]

    def _level(self, octave: int) -> Pixels:
        with self._lock:
            while len(self._levels) <= octave:
                self._levels.append(sampling.halved(self._levels[-1]))
            return self._levels[octave]
