"""One call's work on the GPU, from frames to final boxes, for fixed frame sizes and queries."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jnn_deploy.cuda.boxes import ROW_BYTES, Boxes, upload_mappings
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.resize import SOURCE, Resize, source_record
from jnn_deploy.engines.base import GpuBackend, Launcher, Work
from jnn_deploy.engines.contract import Bound, Search
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.views import View, batches

_EARLY_ROWS = 256  # a frame's worth that comes back unasked; more take a second copy


class Slot:
    """What one call in flight needs to itself. With two, a frame uploads while another runs."""

    def __init__(self, backend: GpuBackend, frames: int, boxes: Boxes) -> None:
        gpu = self._gpu = backend.gpu
        layout = np.dtype([("sources", SOURCE, (frames,)), ("boxes", boxes.control)])
        self.control = gpu.pinned(layout.itemsize).view(layout)
        self.results = DeviceArray.empty(
            gpu, (boxes.header_bytes + boxes.most_rows * ROW_BYTES,), "u1"
        )
        self.early = gpu.pinned(min(self.results.nbytes, frames * (8 + _EARLY_ROWS * ROW_BYTES)))
        self.work: Work | None = None
        self.runs = 0
        self.user: Any = None  # the handle whose results are here
        self._uploads: dict[int, tuple[Any, DeviceArray]] = {}

    def upload(self, index: int, pixels: Any, search: Search, stream: int) -> GpuFrame:
        if index not in self._uploads:
            staging = self._gpu.pinned(pixels.size).reshape(pixels.shape)
            self._uploads[index] = staging, DeviceArray.empty(self._gpu, pixels.shape, "u1")
        staging, target = self._uploads[index]
        np.copyto(staging, pixels)
        self._gpu.copy(stream, target.pointer, staging.ctypes.data, staging.nbytes)
        return GpuFrame.packed(target.pointer, staging.shape, staging.strides, search.color)


class Step:
    """All that changes from call to call is in the control block, so a replay is never stale."""

    def __init__(
        self, backend: GpuBackend, views: Sequence[View], bound: Bound, exclusive: bool
    ) -> None:
        self._backend, self._bound = backend, bound
        gpu, stream, manifest = backend.gpu, backend.stream, backend.manifest
        frames = views[-1].frame + 1
        self._groups = [
            (
                Resize(gpu, stream, group, manifest.frame_input),
                upload_mappings(gpu, stream, group, manifest.stride),
            )
            for group in batches(views, backend.max_batch)
        ]
        self._owners = [DeviceArray.upload(gpu, stream, chunk.owners) for chunk in bound.chunks]
        self._scratch = DeviceArray.empty(
            gpu, (max(r.scratch_bytes for r, _ in self._groups),), "u1"
        )
        # Runs follow each other on one stream, so those of one shape share their buffers.
        self._buffers: dict[tuple[int, ...], DeviceArray] = {}
        self._launchers: dict[tuple[Any, int], Launcher] = {}
        cells: Counter[int] = Counter()
        for view in views:
            cells[view.frame] += int(np.prod(self._head_shape((1, *view.at.size[::-1]), 1))) // 5
        examples = np.bincount(np.concatenate([chunk.owners for chunk in bound.chunks]))
        most = max(cells.values()) * int(examples.sum() if exclusive else examples.max())
        self._boxes = Boxes(gpu, stream, frames, bound.queries, exclusive, most)
        self.slots = [Slot(backend, frames, self._boxes) for _ in range(2)]
        self._control = DeviceArray.empty(gpu, (self.slots[0].control.nbytes,), "u1")

    def queue(self, slot: Slot, frames: Sequence[GpuFrame], search: Search) -> None:
        slot.control["sources"][0] = [source_record(frame) for frame in frames]
        slot.control["boxes"][0] = (search.iou, search.conf, 0)
        slot.runs += 1
        if slot.runs == 2:  # the first run warmed it up, and a size seen once is not worth a graph
            slot.work = self._backend.capture(lambda: self._queue(slot))
        if slot.work:
            slot.work()
        else:
            self._queue(slot)

    def close(self) -> None:
        """Collect results that are still here, so that its memory can go."""
        for slot in self.slots:
            if slot.user:
                slot.user.collect()
            slot.work = None

    def _queue(self, slot: Slot) -> None:
        backend, sources = self._backend, self._control.pointer
        gpu, stream = backend.gpu, backend.stream
        control = sources + slot.control["sources"].nbytes
        gpu.copy(stream, sources, slot.control.ctypes.data, slot.control.nbytes)
        for resize, mappings in self._groups:
            pixels = self._buffer(resize.input_shape, "u1")
            resize.queue(sources, self._scratch.pointer, pixels.pointer)
            for index, (tensors, owners) in enumerate(self._bound.chunks):
                head = self._buffer(self._head_shape(pixels.shape, len(owners)), "f4")
                if (pixels.shape, index) not in self._launchers:
                    self._launchers[pixels.shape, index] = backend.launcher("frame")
                arrays = {backend.manifest.frame_input.name: pixels, "head": head, **tensors}
                self._launchers[pixels.shape, index](arrays)
                anchors = tensors["anchors"]
                self._boxes.queue_decode(head, anchors, self._owners[index], mappings, control)
        self._boxes.queue_select(control, slot.results.pointer)
        gpu.copy(stream, slot.early.ctypes.data, slot.results.pointer, slot.early.nbytes)

    def _head_shape(self, pixels: tuple[int, ...], examples: int) -> tuple[int, ...]:
        manifest = self._backend.manifest
        rows, columns = (side // manifest.stride for side in pixels[1:3])
        sizes = {"frames": pixels[0], "queries": examples, "rows": rows, "columns": columns}
        return manifest.graphs["frame"].outputs[0].sized(sizes)

    def _buffer(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        if shape not in self._buffers:
            self._buffers[shape] = DeviceArray.empty(self._backend.gpu, shape, dtype)
        return self._buffers[shape]
