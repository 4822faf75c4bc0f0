"""One call's work on the GPU, from frames to final rows, for fixed frame sizes and queries."""

import ctypes
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.resize import SOURCE, source_record
from jnn_deploy.cuda.rows import ROW_BYTES
from jnn_deploy.engines.base import GpuBackend, Work
from jnn_deploy.engines.gpu.networks import Networks
from jnn_deploy.engines.gpu.ops import SLOTS, GpuCells, GpuOps
from jnn_deploy.engines.gpu.rooms import Rooms
from jnn_deploy.errors import DeviceError, first_line
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.methods.base import Job

log = logging.getLogger("jnn_deploy")
_EARLY_ROWS = 256  # a table's worth that comes back unasked; more take a second copy
_GRAPH_BYTES = 4 << 20  # an allowance for what the driver holds for a step's graphs
_ALIGNMENT = 16  # a kernel loads a row in pieces of this many bytes


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Slot:
    """What one call in flight needs to itself. With two, a frame uploads while another runs.

    Its results are what each room wanted, each table's count, and then the rows.
    """

    def __init__(
        self, arena: Arena, number: int, control: np.dtype[np.void], tables: int, rows: int
    ) -> None:
        self._arena, self.number, self._tables = arena, number, tables
        self.control = arena.pinned(control.itemsize).view(control)
        self.header_bytes = _aligned(4 * (Rooms.MOST + tables))
        self.results = arena.empty((self.header_bytes + rows * ROW_BYTES,), "u1")
        early_rows = min(rows, tables * _EARLY_ROWS)
        self.early = arena.pinned(self.header_bytes + early_rows * ROW_BYTES)
        self.work: Work | None = None
        self.warm = False
        self.release: Callable[[], None] | None = None  # set while a call's results are here
        self._uploads: dict[int, tuple[Pixels, DeviceArray]] = {}

    def header(self) -> tuple[list[int], list[int]]:
        """Of a finished call: what the rooms wanted, and the counts."""
        numbers = self.early[: self.header_bytes].view(np.int32).tolist()
        return numbers[: Rooms.MOST], numbers[Rooms.MOST : Rooms.MOST + self._tables]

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


class Step:
    """All that changes from call to call is in the control block, so a replay is never stale."""

    def __init__(
        self,
        backend: GpuBackend,
        networks: Networks,
        shapes: Sequence[tuple[int, ...]],
        bound: Any,
        job: Job,
        rooms: Mapping[str, int],
    ) -> None:
        self.backend, self.arena = backend, Arena(backend.gpu, backend.stream)
        self._bound = bound  # its arrays must outlive the captured graphs
        self._hidden_bytes = _GRAPH_BYTES
        layout = _control_layout(len(shapes), job)
        self._control = self.arena.empty((layout.itemsize,), "u1")
        given: dict[str, Any] = {name: self._field(layout, name) for name in _numbers(job)}
        self._ops = GpuOps(backend, networks, self.arena, shapes, self._control, rooms)
        program = backend.method.search if job.expected is None else backend.method.follow
        self._outcome = outcome = program(self._ops, bound, job._replace(**given))
        self._ops.finish()
        if isinstance(outcome, GpuCells):
            tables, rows = len(shapes), outcome.boxes.most_rows
        else:
            tables, rows = len(outcome), sum(table.shape[0] for table in outcome)
        # The one that was used last comes last.
        self.slots = [Slot(self.arena, number, layout, tables, rows) for number in range(SLOTS)]
        self._zeros = self.arena.upload(np.zeros(self.slots[0].header_bytes, np.uint8))

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + self._hidden_bytes

    @property
    def rooms(self) -> dict[str, int]:
        return self._ops.rooms

    def copies(self, slot: Slot) -> list[GpuFrame]:
        """The frames as they were searched, whatever their owners have done with them since."""
        pyramids = sorted(self._ops.pyramids.items())
        return [GpuFrame.of(each[slot.number].frame, "rgb") for _, each in pyramids]

    def free_slot(self) -> Slot:
        slot = next((slot for slot in self.slots[::-1] if not slot.release), self.slots[0])
        self.slots.sort(key=lambda each: each is slot)
        if slot.release:
            slot.release()
        return slot

    def queue(self, slot: Slot, frames: Sequence[GpuFrame], job: Job) -> None:
        slot.control["sources"][0] = [source_record(frame) for frame in frames]
        for name, value in _numbers(job).items():
            slot.control[name][0] = value
        if slot.work:
            slot.work()
            return
        # A back end takes memory of its own for a first run and for a capture.
        free = self.arena.gpu.free_bytes()
        work = partial(self._queue, slot)
        if slot.warm:  # a size that is seen once is not worth a graph
            work = slot.work = self._captured(work)  # type: ignore[assignment]
        work()
        slot.warm = True
        self._hidden_bytes += max(0, free - self.arena.gpu.free_bytes())

    def close(self) -> None:
        """Collect results that are still here, so that its memory can go."""
        for slot in self.slots:
            if slot.release:
                slot.release()
            slot.work = None
        self._ops.work.clear()

    def _field(self, layout: Any, name: str) -> DeviceArray:
        kind, offset = layout.fields[name][:2]
        return replace(self._control.after(offset), shape=kind.shape, dtype=kind.base)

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
        arena, ops, outcome = self.arena, self._ops, self._outcome
        gpu, stream = arena.gpu, arena.stream
        counts, rows = slot.results.after(4 * Rooms.MOST), slot.results.after(slot.header_bytes)
        gpu.copy(stream, self._control.pointer, slot.control.ctypes.data, slot.control.nbytes)
        arena.copy(slot.results, self._zeros)
        arena.copy(ops.wanted, self._zeros.part(0, ops.wanted.nbytes))
        for work in ops.work:
            work(slot.number)
        if isinstance(outcome, GpuCells):
            outcome.boxes.queue_select(outcome.iou, counts, rows)
        else:
            arena.copy(slot.results, ops.wanted.part(0, Rooms.MOST))
            for number, table in enumerate(outcome):
                length = table.shape[0]
                arena.for_each("hand_over", length, table, length, counts, number, rows)
        gpu.copy(stream, slot.early.ctypes.data, slot.results.pointer, slot.early.nbytes)


def _numbers(job: Job) -> dict[str, Any]:
    numbers = {"conf": job.conf, "iou": [job.iou], "expected": job.expected}
    return {name: value for name, value in numbers.items() if value is not None}


def _control_layout(frames: int, job: Job) -> np.dtype[np.void]:
    formats: dict[str, Any] = {"sources": (SOURCE, (frames,))}
    formats |= {name: ("f4", np.shape(value)) for name, value in _numbers(job).items()}
    ends = np.cumsum([_aligned(np.dtype(each).itemsize) for each in formats.values()]).tolist()
    layout = {"names": list(formats), "formats": list(formats.values()), "offsets": [0, *ends[:-1]]}
    return np.dtype(layout | {"itemsize": ends[-1]})  # type: ignore[call-overload]
