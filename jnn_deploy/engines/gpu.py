"""The engine contract on a GPU, the same for TensorRT, ONNX Runtime and torch."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.cuda.boxes import ROW_BYTES
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.engines.base import GpuBackend, Launcher
from jnn_deploy.engines.contract import Bound, Engine, Handle, Search
from jnn_deploy.engines.gpu_step import Slot, Step
from jnn_deploy.imaging.frames import LEGACY_STREAM, Frame, GpuFrame
from jnn_deploy.imaging.postprocess import Floats, Rows, check_candidates

MAX_STEPS = 16


class CudaEngine(Engine):
    stream: int

    def __init__(self, backend: GpuBackend) -> None:
        super().__init__(backend)
        self.gpu, self.stream = backend.gpu, backend.stream
        self.device = f"cuda:{self.gpu.ordinal}"
        self.max_batch, self.max_queries = backend.max_batch, backend.max_queries
        self._uploads, self._downloads = self.gpu.stream(), self.gpu.stream()
        self._launchers: dict[str, Launcher] = {}
        self._steps: OrderedDict[Any, Step] = OrderedDict()

    def submit(
        self, frames: Sequence[Any], bound: Bound, search: Search, stream: int | None = None
    ) -> Handle:
        """The work starts after what is on `stream`, and what is put there next waits for it."""
        gpu, callers = self.gpu, set() if stream is None else {stream or LEGACY_STREAM}
        with self._turn():
            step = self._step(frames, bound, search)
            slot = next((slot for slot in step.slots if not slot.user), None)
            if slot is None:
                slot = min(step.slots, key=lambda each: each.user.number)
                slot.user.collect()
            with self._timed("upload"):
                sources = [self._on_gpu(slot, n, frame, search) for n, frame in enumerate(frames)]
            producers = {each for frame in sources for each in frame.producers}
            if any(source is not frame for source, frame in zip(sources, frames, strict=True)):
                producers.add(self._uploads)
            for other in producers | callers:
                gpu.follow(self.stream, gpu.record(other))
            with self._timed("launch"):
                step.queue(slot, sources, search)
            done = gpu.record(self.stream)
            for other in callers:
                gpu.follow(other, done)
            slot.user = _Pending(self, slot, sources, done, sum(each.runs for each in step.slots))
            return slot.user

    def close(self) -> None:
        with self._turn():
            while self._steps:
                self._steps.popitem()[1].close()

    def _step(self, frames: Sequence[Any], bound: Bound, search: Search) -> Step:
        key = (
            tuple(frame.shape for frame in frames),
            search.roi,
            search.tile,
            search.exclusive,
            bound,
        )
        if key not in self._steps:
            views = self._views(frames, search)
            if len(self._steps) >= MAX_STEPS:
                self._steps.popitem(last=False)[1].close()
            self._steps[key] = Step(self.backend, views, bound, search.exclusive)
        self._steps.move_to_end(key)
        return self._steps[key]

    def _on_gpu(self, slot: Slot, index: int, frame: Any, search: Search) -> GpuFrame:
        if isinstance(frame, GpuFrame):
            return frame
        if isinstance(frame, Frame):
            frame, search = frame.bgr, search._replace(color="bgr")
        return slot.upload(index, frame, search, self._uploads)

    def _run(self, role: str, feeds: dict[str, Any]) -> list[Floats]:
        graph, stride = self.manifest.graphs[role], self.manifest.stride
        arrays = {
            n: x if isinstance(x, DeviceArray) else self._resident(x) for n, x in feeds.items()
        }
        sizes = {
            axis: size
            for tensor in graph.inputs
            for axis, size in zip(tensor.shape, arrays[tensor.name].shape, strict=True)
            if isinstance(axis, str)
        }
        sizes |= {
            "rows": sizes.get("height", 0) // stride,
            "columns": sizes.get("width", 0) // stride,
        }
        outputs = {
            t.name: DeviceArray.empty(self.gpu, t.sized(sizes), t.dtype) for t in graph.outputs
        }
        if role not in self._launchers:
            self._launchers[role] = self.backend.launcher(role)
        self._launchers[role](arrays | outputs)
        return [output.download(self.gpu, self.stream) for output in outputs.values()]

    def _resident(self, array: NDArray[Any]) -> DeviceArray:
        with self._turn():
            return DeviceArray.upload(self.gpu, self.stream, array)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with super()._turn(), self.gpu.active():
            yield


class _Pending(Handle):
    """It holds its frames, and its slot, until its results have been taken out."""

    def __init__(
        self, engine: CudaEngine, slot: Slot, frames: list[GpuFrame], done: Any, number: int
    ) -> None:
        super().__init__([])
        self._engine, self._frames, self._done, self.number = engine, frames, done, number
        self._slot: Slot | None = slot
        self._most = 0

    def wait(self) -> list[Rows]:
        self._finish()
        with self._engine._turn():
            self.collect()
        check_candidates(self._most)
        return self._rows

    def on_device(self) -> list[DeviceArray]:
        self._finish()
        engine = self._engine
        with engine._turn():
            if self._slot is None:
                arrays = [engine._resident(rows) for rows in self._rows]
            else:
                counts, pointer = self._counts(self._slot), self._rows_of(self._slot).pointer
                arrays = [DeviceArray.empty(engine.gpu, (count, 6), "f4") for count in counts]
                for array in arrays:
                    engine.gpu.copy(engine._downloads, array.pointer, pointer, array.nbytes)
                    pointer += array.nbytes
                engine.gpu.wait(engine.gpu.record(engine._downloads))
        check_candidates(self._most)
        return arrays

    def collect(self) -> None:
        """Move the results to the host and give up the slot. The engine's lock must be held."""
        slot, engine = self._slot, self._engine
        if slot is None:
            return
        engine.gpu.wait(self._done)
        counts, rows = self._counts(slot), self._rows_of(slot)
        early = slot.early[8 * len(counts) :]
        if rows.nbytes <= early.nbytes:
            found = early[: rows.nbytes].view(np.float32).reshape(-1, ROW_BYTES // 4).copy()
        else:
            found = rows.download(engine.gpu, engine._downloads)
        self._rows = np.split(found, np.cumsum(counts)[:-1])
        slot.user, self._slot, self._frames = None, None, []

    def _finish(self) -> None:
        """Outside the engine's lock, so that other threads can submit meanwhile."""
        with self._engine.gpu.active(), self._engine._timed("wait"):
            self._engine.gpu.wait(self._done)

    def _counts(self, slot: Slot) -> list[int]:
        header = slot.early[: 8 * len(self._frames)].view(np.int32).reshape(-1, 2)
        self._most = int(header[:, 1].max())
        return list(header[:, 0].tolist())

    def _rows_of(self, slot: Slot) -> DeviceArray:
        counts, results = self._counts(slot), slot.results
        return DeviceArray(
            results.pointer + 8 * len(counts), (sum(counts), 6), np.dtype("f4"), results
        )
