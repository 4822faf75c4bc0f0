"""One call's work on the GPU, from frames to final rows, for fixed frame sizes and queries."""

import ctypes
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.resize import SOURCE, source_record
from jnn_deploy.cuda.rows import ROW_BYTES
from jnn_deploy.engines.base import GpuBackend, Work
from jnn_deploy.engines.contract import Job
from jnn_deploy.errors import DeviceError, first_line
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.images import Color, Pixels

log = logging.getLogger("jnn_deploy")
_EARLY_ROWS = 256  # a frame's worth that comes back unasked; more take a second copy
_GRAPH_BYTES = 4 << 20  # an allowance for what the driver holds for a step's graphs


class Slot:
    """What one call in flight needs to itself. With two, a frame uploads while another runs."""

    def __init__(self, arena: Arena, frames: int, control: np.dtype[np.void], rows: int) -> None:
        self._arena = arena
        layout = np.dtype([("sources", SOURCE, (frames,)), ("own", control)])
        self.control = arena.pinned(layout.itemsize).view(layout)
        self.results = arena.empty((8 * frames + rows * ROW_BYTES,), "u1")
        self.early = arena.pinned(min(self.results.nbytes, frames * (8 + _EARLY_ROWS * ROW_BYTES)))
        self.work: Work | None = None
        self.warm = False
        self.release: Callable[[], None] | None = None  # set while a call's results are here
        self._uploads: dict[int, tuple[Pixels, DeviceArray]] = {}

    def upload(self, index: int, pixels: Pixels, color: Color, stream: int) -> GpuFrame:
        """A reversed or four-channel view goes up as it lies: the kernels take any strides."""
        reach = [stride * (n - 1) for stride, n in zip(pixels.strides, pixels.shape, strict=True)]
        before, span = -sum(min(0, n) for n in reach), 1 + sum(map(abs, reach))
        as_it_lies = span <= 1.5 * pixels.size or pixels.strides[1:] != (3, 1)
        as_it_lies &= span <= 4 * pixels.size
        size = span if as_it_lies else pixels.size
        if index not in self._uploads or self._uploads[index][1].nbytes < size:
            self._uploads[index] = self._arena.pinned(size), self._arena.empty((size,), "u1")
        staging, target = self._uploads[index]
        if as_it_lies:
            ctypes.memmove(staging.ctypes.data, pixels.ctypes.data - before, span)
        else:
            packed = staging[:size].reshape(pixels.shape)
            np.copyto(packed, pixels)
            pixels, before = packed, 0
        self._arena.gpu.copy(stream, target.pointer, staging.ctypes.data, size)
        return GpuFrame.packed(target.pointer + before, pixels.shape, pixels.strides, color)


class Step(ABC):
    """All that changes from call to call is in the control block, so a replay is never stale."""

    def __init__(self, backend: GpuBackend, frames: int) -> None:
        self.backend, self.frames = backend, frames
        self.arena = Arena(backend.gpu, backend.stream)
        self.slots: list[Slot] = []  # the one that was used last comes last

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + _GRAPH_BYTES

    def make_slots(self, control: np.dtype[np.void], rows: int) -> None:
        """`control` is the subclass's part of the block. It has the fields iou, conf and counts."""
        self.slots = [Slot(self.arena, self.frames, control, rows) for _ in range(2)]
        self._control = self.arena.empty((self.slots[0].control.nbytes,), "u1")

    def free_slot(self) -> Slot:
        slot = next((slot for slot in self.slots[::-1] if not slot.release), self.slots[0])
        self.slots.sort(key=lambda each: each is slot)
        if slot.release:
            slot.release()
        return slot

    def queue(self, slot: Slot, frames: Sequence[GpuFrame], job: Job) -> None:
        slot.control["sources"][0] = [source_record(frame) for frame in frames]
        own = slot.control["own"]
        own["iou"], own["conf"], own["counts"] = job.iou, job.conf, self.first_counts(slot)
        if slot.warm and not slot.work:  # a size that is seen once is not worth a graph
            slot.work = self._captured(lambda: self._queue(slot))
        if slot.work:
            slot.work()
        else:
            self._queue(slot)
        slot.warm = True

    def close(self) -> None:
        """Collect results that are still here, so that its memory can go."""
        for slot in self.slots:
            if slot.release:
                slot.release()
            slot.work = None

    def first_counts(self, slot: Slot) -> np.ndarray | int:
        return 0

    @abstractmethod
    def queue_kernels(self, slot: Slot, sources: DeviceArray, control: DeviceArray) -> None:
        """From the frames' `SOURCE` records to `slot.results`."""

    def _captured(self, work: Work) -> Work:
        if not self.backend.captures:
            return work
        try:
            return self.backend.capture(work)
        except (DeviceError, RuntimeError) as error:
            self.backend.captures = False
            log.warning("CUDA graphs are off, which is slower: %s", first_line(error))
            return work

    def _queue(self, slot: Slot) -> None:
        gpu, stream, block = self.arena.gpu, self.arena.stream, self._control
        gpu.copy(stream, block.pointer, slot.control.ctypes.data, slot.control.nbytes)
        self.queue_kernels(slot, block, block.after(slot.control["sources"].nbytes))
        gpu.copy(stream, slot.early.ctypes.data, slot.results.pointer, slot.early.nbytes)
