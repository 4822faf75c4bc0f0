"""Launches cpp_ext/rows.cu: lists of rows on the device, sorted and suppressed there."""

from enum import IntEnum

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.imaging.rows import WIDTH

ROW = np.dtype([("columns", "f4", WIDTH), ("order", "u4"), ("side", "i4"), ("unused", "i4")])
ROW_BYTES = 4 * WIDTH  # as the host gets it
_KEY_BYTES = 16
_BLOCK = (512, 1, 1)


class Rule(IntEnum):
    """When one row suppresses another."""

    NEVER, BOXES, SAME_PLACE, SAME_SIDE, ANY_SIDE = range(5)


class RowLists:
    """`segments` lists of up to `capacity` rows. Their counts are the caller's, who zeroes them."""

    def __init__(self, arena: Arena, segments: int, capacity: int) -> None:
        self._arena, self.segments = arena, segments
        self.capacity = 1 << (capacity - 1).bit_length()
        shape = segments, self.capacity
        self.rows, self._spare = arena.empty(shape, ROW), arena.empty(shape, ROW)
        self._keys = arena.empty((*shape, _KEY_BYTES), "u1")

    def suppress(self, counts: DeviceArray, rule: Rule, limit: DeviceArray, most: int) -> None:
        """Of each list's best `most`, leave those that no better one beats, best first."""
        self._survivors(counts, limit, most, int(rule), False)

    def trim(self, counts: DeviceArray, most: int) -> None:
        """Make room, by keeping each list's best `most`."""
        self._survivors(counts, counts, most, int(Rule.NEVER), True)

    def merge(self, counts: DeviceArray, results: DeviceArray, frames: int) -> None:
        """`results` gets a header of two integers a frame, and then the rows."""
        rows, a_frame = results.after(8 * frames), self.segments // frames
        args = self.rows, counts, results, rows, a_frame, self.capacity
        self._arena.launch("merge", (self.segments, 1, 1), (128, 1, 1), *args)

    def _survivors(self, counts: DeviceArray, limit: DeviceArray, *settings: int) -> None:
        args = self.rows, self._spare, self._keys, counts, limit, self.capacity
        self._arena.launch("survivors", (self.segments, 1, 1), _BLOCK, *args, *settings)
