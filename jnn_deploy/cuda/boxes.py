"""Launches cpp_ext/boxes.cu: heads in, each frame's final boxes out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jnn_deploy.cuda.device import Device, DeviceArray
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.postprocess import MAX_CANDIDATES
from jnn_deploy.imaging.views import View

_MAPPING = np.dtype([("mapping", "f4", (6, 2)), ("frame", "i4")])
_BOX_BYTES, ROW_BYTES = 32, 24
_BLOCK = (128, 1, 1)


def upload_mappings(gpu: Device, stream: int, views: Sequence[View], stride: int) -> DeviceArray:
    records = np.array([(view.mapping(stride), view.frame) for view in views], _MAPPING)
    return DeviceArray.upload(gpu, stream, records)


class Boxes:
    """Room for every cell to be a candidate, up to the limit that the CPU has too.

    Its kernels take a control block, which the caller fills and uploads for each run: the IoU
    limit, a threshold for each query, and a zeroed count for each segment.
    """

    def __init__(
        self, gpu: Device, stream: int, frames: int, queries: int, exclusive: bool, cells: int
    ) -> None:
        self._gpu, self._stream = gpu, stream
        self._a_frame = 1 if exclusive else queries
        self._segments, self._capacity = frames * self._a_frame, min(cells, MAX_CANDIDATES)
        room = self._segments * self._capacity
        self._boxes, self._spill = (DeviceArray.empty(gpu, (room, _BOX_BYTES), "u1") for _ in "ab")
        self._kept = DeviceArray.empty(gpu, (self._segments,), "i4")
        self.control = np.dtype(
            [("iou", "f4"), ("conf", "f4", (queries,)), ("counts", "i4", (self._segments,))]
        )
        self._counts_at = 4 + 4 * queries
        self.header_bytes, self.most_rows = 8 * frames, room
        self._order = 0

    def queue_decode(
        self,
        head: DeviceArray,
        anchors: DeviceArray,
        owners: DeviceArray,
        mappings: DeviceArray,
        control: int,
    ) -> None:
        views, examples, anchor_count, _, rows, columns = head.shape
        first, self._order = self._order, self._order + math.prod(head.shape) // 5
        if self._order > 1 << 32:
            raise JnnError(
                "that is over 2^32 cells in one call", "use fewer frames, tiles or queries"
            )
        arrays = [x.pointer for x in (head, anchors, owners, mappings)]
        pointers = [*arrays, control + 4, self._boxes.pointer, control + self._counts_at]
        sizes = [anchor_count, rows, columns, self._a_frame, self._capacity]
        grid = (-(-anchor_count * rows * columns // _BLOCK[0]), examples, views)
        self._launch("decode", grid, pointers, sizes, np.uint32(first))

    def queue_select(self, control: int, results: int) -> None:
        """After every head is decoded. `results` gets the header, then the rows."""
        boxes, kept, counts = self._boxes.pointer, self._kept.pointer, control + self._counts_at
        grid, self._order = (self._segments, 1, 1), 0
        self._launch(
            "suppress", grid, [boxes, self._spill.pointer, counts, kept, control], [self._capacity]
        )
        pointers = [boxes, counts, kept, results, results + self.header_bytes]
        self._launch("merge", grid, pointers, [self._a_frame, self._capacity])

    def _launch(
        self, kernel: str, grid: Any, pointers: list[int], sizes: list[int], *rest: Any
    ) -> None:
        args = [*map(np.uint64, pointers), *map(np.int32, sizes), *rest]
        self._gpu.launch(self._stream, kernel, grid, _BLOCK, args)
