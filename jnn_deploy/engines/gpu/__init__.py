"""The engine contract on a GPU, the same for TensorRT, ONNX Runtime and torch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.warning_log import Warn, log_warning
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.interface import CudaEvent
from jnn_deploy.cuda.keeping import FrameCopies, ResultSlabs
from jnn_deploy.engines import crowds
from jnn_deploy.engines.base import GpuBackend, Resident
from jnn_deploy.engines.contract import Engine, Handle
from jnn_deploy.engines.gpu.buckets import CapacityBuckets, capacity_for
from jnn_deploy.engines.gpu.download import download_rgb
from jnn_deploy.engines.gpu.networks import Networks
from jnn_deploy.engines.gpu.step import Slot, Step
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import WIDTH, Floats, Rows, dead_rows
from jnn_deploy.imaging.frames import LEGACY_STREAM, AnyFrame, Frame, GpuFrame, HostFrame
from jnn_deploy.imaging.images import Color
from jnn_deploy.methods.base import Bound, Job

MAX_STEP_BYTES = 2 << 30  # of the steps that are kept, with their networks' buffers


class CudaEngine(Engine):
    stream: int
    backend: GpuBackend

    def __init__(self, backend: GpuBackend) -> None:
        super().__init__(backend)
        self.gpu = backend.gpu
        self.stream = backend.stream
        self.device = f"cuda:{self.gpu.ordinal}"
        self.max_batch = backend.max_batch
        self.max_queries = backend.max_queries
        with self.gpu.active():
            self._upload_stream = self.gpu.stream()
            self.download_stream = self.gpu.stream()
            self.results = ResultSlabs(self.gpu, self.download_stream)
            self._copies = FrameCopies(self.gpu)
            self._networks = Networks(backend)
        self._steps: OrderedDict[Hashable, Step] = OrderedDict()  # the least recently used first
        self._buckets: WeakKeyDictionary[Bound, CapacityBuckets] = WeakKeyDictionary()

    def take(
        self, image: object, color: Color, keep: bool = False, warn: Warn = log_warning
    ) -> AnyFrame:
        frame = super().take(image, color, keep, warn)
        if not isinstance(frame, GpuFrame) or frame is image:
            return frame
        with self.turn():
            ordinal = self.gpu.ordinal_of(frame.pointer)
            if ordinal not in (None, self.gpu.ordinal):
                raise JnnError(
                    f"the frame is on cuda:{ordinal} and the engine on {self.device}",
                    f"open a detector with device='cuda:{ordinal}'",
                )
            # DLPack's producers have made the engine's stream wait, so the copy must follow that.
            return self._copies.of(frame, self.stream) if keep else frame

    def submit(
        self, frames: Sequence[AnyFrame], bound: Bound, job: Job, stream: int | None = None
    ) -> Handle:
        """The work starts after what is on `stream`, and what is put there next waits for it."""
        shapes = tuple(frame.shape for frame in frames)
        # These options do not change the work that is captured.
        options = replace(job.search, conf=None, iou=None, color="bgr", max_det=None)
        windows = None
        if job.expected is not None:
            windows = _padded(np.asarray(job.expected))
            job = job._replace(expected=windows)
        with self.turn():
            capacities = self.buckets_of(bound).capacities()
            table_lengths = CapacityBuckets.key(capacities) if windows is None else len(windows)
            step = self._step(
                key=(shapes, bound, options, table_lengths),
                make=lambda: Step(self.backend, self._networks, shapes, bound, job, capacities),
            )
            return self._start(step, step.free_slot(), frames, bound, job, stream)

    def on_host(self, frame: AnyFrame, color: Color) -> HostFrame:
        if not isinstance(frame, GpuFrame):
            return frame
        with self.turn():
            pixels = download_rgb(self.gpu, self.stream, frame)
        return pixels if color == "rgb" else pixels[..., ::-1]

    def buckets_of(self, bound: Bound) -> CapacityBuckets:
        return self._buckets.setdefault(bound, CapacityBuckets())

    def resident(self, array: NDArray[np.generic]) -> DeviceArray:
        with self.turn():
            return DeviceArray.upload(self.gpu, self.stream, array)

    def close(self) -> None:
        with self.turn():
            while self._steps:
                _, step = self._steps.popitem()
                step.close()
            self._networks = Networks(self.backend)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with super().turn(), self.gpu.active():
            yield

    def _step(self, key: Hashable, make: Callable[[], Step]) -> Step:
        if key not in self._steps:
            step = make()
            while self._steps and self._kept_bytes() + step.nbytes > MAX_STEP_BYTES:
                self.gpu.wait(self.gpu.record(self.stream))
                _, oldest = self._steps.popitem(last=False)
                oldest.close()
            self._steps[key] = step
        self._steps.move_to_end(key)
        return self._steps[key]

    def _kept_bytes(self) -> int:
        return self._networks.nbytes + sum(step.nbytes for step in self._steps.values())

    def _start(
        self,
        step: Step,
        slot: Slot,
        frames: Sequence[AnyFrame],
        bound: Bound,
        job: Job,
        stream: int | None,
    ) -> Handle:
        gpu = self.gpu
        callers = set() if stream is None else {stream or LEGACY_STREAM}
        with self.timed("upload"):
            sources = [self._on_gpu(slot, n, f, job.search.color) for n, f in enumerate(frames)]
        producers = {each for frame in sources for each in frame.producers}
        if any(source is not frame for source, frame in zip(sources, frames, strict=True)):
            producers.add(self._upload_stream)
        for other in producers | callers:
            gpu.follow(self.stream, gpu.record(other))
        with self.timed("launch"):
            step.queue(slot, sources, job)
        done = gpu.record(self.stream)
        for other in callers:
            gpu.follow(other, done)
        return _Running(self, step, slot, sources, done, bound, job)

    def _on_gpu(self, slot: Slot, index: int, frame: AnyFrame, color: Color) -> GpuFrame:
        if isinstance(frame, GpuFrame):
            return frame
        if isinstance(frame, Frame):
            return slot.upload(index, frame.bgr, "bgr", self._upload_stream)
        return slot.upload(index, frame, color, self._upload_stream)

    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]:
        shapes = {name: x.shape for name, x in feeds.items()}
        with self.turn():
            network = self._networks.get(role, shapes)
            arrays = {
                n: x if isinstance(x, DeviceArray) else self.resident(x) for n, x in feeds.items()
            }
            network.queue(arrays)
            return [output.download(self.gpu, self.stream) for output in network.outputs.values()]


def _padded(windows: Rows) -> Rows:
    """With dead rows up to a capacity, so that tracking captures few graphs."""
    missing = max(0, capacity_for(len(windows)) - len(windows))
    return np.concatenate([windows, dead_rows(missing)])


class _Running(Handle):
    """It holds its frames, and its slot, until its results have been taken out."""

    def __init__(
        self,
        engine: CudaEngine,
        step: Step,
        slot: Slot,
        frames: list[GpuFrame],
        done: CudaEvent,
        bound: Bound,
        job: Job,
    ) -> None:
        super().__init__([])
        self._engine = engine
        self._frames = frames
        self._done = done
        self._bound = bound
        self._job = job
        self._held: tuple[Step, Slot] | None = step, slot
        slot.release = self._collect

    def wait(self) -> list[Rows]:
        self._wait_for_gpu()
        with self._engine.turn():
            self._collect()
        return self._rows

    def on_device(self, ids: NDArray[np.integer] | None = None) -> list[DeviceArray]:
        self._wait_for_gpu()
        engine = self._engine
        if ids is None:
            ids = np.arange(len(np.asarray(self._job.conf)))
        with engine.turn():
            if self._held and self._had_capacity(*self._held) and not self._held[1].overflowed():
                _, slot = self._held
                counts, rows = _results_in(slot)
            else:
                self._collect()
                counts = [len(table) for table in self._rows]
                rows = engine.resident(np.vstack(self._rows))
            return engine.results.narrowed(rows, counts, ids)

    def _collect(self) -> None:
        """Move the results to the host and give up the slot. The engine's lock must be held."""
        if self._held is None:
            return
        step, slot = self._held
        engine = self._engine
        engine.gpu.wait(self._done)
        slot.release = None
        self._held = None
        self._frames = []
        if not self._had_capacity(step, slot):  # the buckets have grown now, so search again
            again = engine.submit(step.copies(slot), self._bound, self._job)
            self._rows = again.wait()
            self.overflowed = again.overflowed
            return
        if slot.overflowed() and crowds.can_split(engine, self._job):
            self._rows = crowds.search_again(engine, step.copies(slot), self._bound, self._job)
            return
        self.overflowed = slot.overflowed()
        counts, rows = _results_in(slot)
        early = slot.early[slot.header_bytes :]
        if rows.nbytes <= early.nbytes:
            found = early[: rows.nbytes].view(np.float32).reshape(-1, WIDTH).copy()
        else:
            found = rows.download(engine.gpu, engine.download_stream)
        self._rows = np.split(found, np.cumsum(counts)[:-1])

    def _wait_for_gpu(self) -> None:
        """Outside the engine's lock, so that other threads can submit meanwhile."""
        with self._engine.gpu.active(), self._engine.timed("wait"):
            self._engine.gpu.wait(self._done)

    def _had_capacity(self, step: Step, slot: Slot) -> bool:
        needed = dict(zip(step.capacities, slot.needed_rows(), strict=False))
        return self._engine.buckets_of(self._bound).suffice(step.capacities, needed)


def _results_in(slot: Slot) -> tuple[list[int], DeviceArray]:
    """The number of rows in each table, and all those rows."""
    counts = slot.row_counts()
    rows = slot.results.after(slot.header_bytes)
    return counts, replace(rows, shape=(sum(counts), WIDTH), dtype=np.dtype("f4"))
