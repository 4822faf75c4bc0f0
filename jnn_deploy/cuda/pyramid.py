"""Launches cpp_ext/pyramid.cu: a frame's octaves on the device."""

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.imaging.octaves import octave_count
from jnn_deploy.imaging.views import Rect

_OCTAVE = np.dtype([("pixels", "u8"), ("sizes", "i4", 4)])
PANEL = np.dtype(
    [(name, "i4" if name == "octave" else "f4") for name in ("octave", "left", "top", "step")]
    + [("box", "i4", 4), ("owned", "i4", 4)]
)


def queue_copy(arena: Arena, source: DeviceArray, target: DeviceArray) -> None:
    """From a `SOURCE` record to packed RGB."""
    height, width, _ = target.shape
    arena.for_pixels("copy_frame", (width, height, 1), source, target, width, height)


class Pyramid:
    """An RGB copy of a whole frame, and the octaves of a region of it."""

    def __init__(self, arena: Arena, shape: tuple[int, ...], region: Rect) -> None:
        self._arena, self.frame = arena, arena.empty((*shape[:2], 3), "u1")
        left, top, right, bottom = region
        width, height, pitch = right - left, bottom - top, 3 * shape[1]
        self.count = octave_count(width, height)
        records = [(self.frame.pointer + top * pitch + 3 * left, (pitch, width, height, 0))]
        self._halves = []
        for _ in range(1, self.count):
            width, height = -(-width // 2), -(-height // 2)
            self._halves.append(arena.empty((height, width, 3), "u1"))
            records.append((self._halves[-1].pointer, (3 * width, width, height, 0)))
        self._octaves = arena.upload(np.array(records, _OCTAVE))

    def queue(self, source: DeviceArray) -> None:
        queue_copy(self._arena, source, self.frame)
        for made, half in enumerate(self._halves, 1):
            self._arena.for_pixels("halve", (half.shape[1], half.shape[0], 1), self._octaves, made)

    def queue_sheet(self, panels: DeviceArray, sheet: DeviceArray) -> None:
        _, height, width, _ = sheet.shape
        args = self._octaves, panels, sheet, panels.shape[0], width, height
        self._arena.for_pixels("draw_sheet", (width, height, 1), *args)

    def queue_crops(
        self, rows: DeviceArray, frame: int, widening: float, crops: DeviceArray
    ) -> None:
        """Only those of `rows` whose FRAME is `frame`."""
        count, side, _, _ = crops.shape
        args = self._octaves, rows, crops, self.count, frame, side, widening
        self._arena.for_pixels("cut_crops", (side, side, count), *args)
