"""Launches cpp_ext/boxes.cu: heads in, each frame's final boxes out."""

import math
from collections.abc import Sequence

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.rows import RowLists, Rule
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.postprocess import MAX_CANDIDATES
from jnn_deploy.imaging.views import View

_MAPPING = np.dtype([("mapping", "f4", (6, 2)), ("frame", "i4")])


def upload_mappings(arena: Arena, views: Sequence[View], stride: int) -> DeviceArray:
    return arena.upload(np.array([(view.mapping(stride), view.frame) for view in views], _MAPPING))


class Boxes:
    """Room for every cell to be a candidate, or else for the best, as on the CPU.

    Its kernels take a control block, which the caller fills and uploads for each run: the IoU
    limit, a threshold for each query, and a zeroed count for each segment.
    """

    def __init__(
        self, arena: Arena, frames: int, queries: int, exclusive: bool, cells: int
    ) -> None:
        self._arena, self._frames, self._a_frame = arena, frames, 1 if exclusive else queries
        self._most, self._crowded = min(cells, MAX_CANDIDATES), cells > MAX_CANDIDATES
        segments = frames * self._a_frame
        self._lists = RowLists(arena, segments, self._most * (1 + self._crowded))
        self.control = np.dtype(
            [("iou", "f4"), ("conf", "f4", (queries,)), ("counts", "i4", (segments,))]
        )
        self.most_rows, self._counts_at, self._order = segments * self._most, 4 + 4 * queries, 0

    def queue_decode(
        self,
        head: DeviceArray,
        anchors: DeviceArray,
        owners: DeviceArray,
        mappings: DeviceArray,
        control: DeviceArray,
    ) -> None:
        _, examples, anchor_count, _, rows, columns = head.shape
        cells, lists, counts = (
            math.prod(head.shape) // 5,
            self._lists,
            control.after(self._counts_at),
        )
        order, self._order = self._order, self._order + cells
        if self._order > 1 << 31:
            raise JnnError(
                "that is over 2^31 cells in one call", "use fewer frames, tiles or queries"
            )
        arrays = head, anchors, owners, mappings, control.after(4), lists.rows, counts
        sizes = examples, anchor_count, rows, columns, self._a_frame, lists.capacity
        step = self._most if self._crowded else cells  # no launch can overfill a list
        for first in range(0, cells, step):
            last = min(first + step, cells)
            self._arena.for_each(
                "decode", last - first, *arrays, *sizes, first, last, np.uint32(order)
            )
            if self._crowded:
                lists.trim(counts, self._most)

    def queue_select(self, control: DeviceArray, results: DeviceArray) -> None:
        """After every head is decoded."""
        counts, self._order = control.after(self._counts_at), 0
        self._lists.suppress(counts, Rule.BOXES, control, self._most)
        self._lists.merge(counts, results, self._frames)
