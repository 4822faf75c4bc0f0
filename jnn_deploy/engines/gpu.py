"""The engine contract on a GPU, the same for TensorRT, ONNX Runtime and torch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.keeping import FrameCopies, Results
from jnn_deploy.cuda.rows import ROW_BYTES
from jnn_deploy.engines.base import GpuBackend, Resident
from jnn_deploy.engines.contract import Bound, Engine, Handle, Job
from jnn_deploy.engines.finder.places import MAX_PLACES, Spots
from jnn_deploy.engines.gpu_finder import FinderStep, VerifierStep
from jnn_deploy.engines.gpu_grid import GridStep
from jnn_deploy.engines.gpu_networks import Networks
from jnn_deploy.engines.gpu_step import Slot, Step
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import LEGACY_STREAM, AnyFrame, Frame, GpuFrame
from jnn_deploy.imaging.images import Color
from jnn_deploy.imaging.rows import WIDTH, Floats, Rows

MAX_STEP_BYTES = 2 << 30  # of the steps that are kept, with their networks' buffers
FIRST_ROOM, LEAST_ROOM = 128, 8  # the finder's crops for each frame: in a search, and following
S = TypeVar("S", bound=Step)


class CudaEngine(Engine):
    stream: int
    backend: GpuBackend

    def __init__(self, backend: GpuBackend) -> None:
        super().__init__(backend)
        self.gpu, self.stream = backend.gpu, backend.stream
        self.device = f"cuda:{self.gpu.ordinal}"
        self.max_batch, self.max_queries = backend.max_batch, backend.max_queries
        with self.gpu.active():
            self._uploads, self.downloads = self.gpu.stream(), self.gpu.stream()
            self.results = Results(self.gpu, self.downloads)
            self._copies, self._networks = FrameCopies(self.gpu), Networks(backend)
        self._steps: OrderedDict[Hashable, Step] = OrderedDict()
        self._room = FIRST_ROOM

    def take(self, image: object, color: Color, keep: bool = False) -> AnyFrame:
        frame = super().take(image, color, keep)
        if not isinstance(frame, GpuFrame) or frame is image:
            return frame
        with self.turn():
            if (ordinal := self.gpu.ordinal_of(frame.pointer)) not in (None, self.gpu.ordinal):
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
        shapes, search = tuple(frame.shape for frame in frames), job.search
        key = shapes, bound, replace(search, conf=None, iou=None, color="bgr", max_det=None)
        shared = self.backend, self._networks

        def make() -> Step:
            if bound.bank:
                return FinderStep(*shared, shapes, bound, search, self._room)
            return GridStep(*shared, self.views(frames, search), bound, search.exclusive)

        with self.turn():
            step = self._step((key, self._room), make)
            return self._start(step, step.free_slot(), frames, bound, job, stream)

    def revisit(
        self, frames: Sequence[AnyFrame], spots: Sequence[Spots], bound: Bound, job: Job
    ) -> list[Rows]:
        shapes, search = tuple(frame.shape for frame in frames), job.search
        room = max(LEAST_ROOM, 1 << (max(map(len, spots)) - 1).bit_length())
        with self.turn():
            step = self._step(
                (shapes, bound, search.roi, search.exclusive, room),
                lambda: VerifierStep(self.backend, self._networks, shapes, bound, search, room),
            )
            slot = step.free_slot()
            step.set_spots(slot, spots)
            running = self._start(step, slot, frames, bound, job, None)
        return running.wait()

    def resident(self, array: NDArray[np.generic]) -> DeviceArray:
        with self.turn():
            return DeviceArray.upload(self.gpu, self.stream, array)

    def close(self) -> None:
        with self.turn():
            while self._steps:
                self._steps.popitem()[1].close()
            self._networks = Networks(self.backend)

    def search_again(
        self, step: FinderStep, slot: Slot, wanted: int, bound: Bound, job: Job
    ) -> Handle:
        """With room for `wanted` places, which later searches keep."""
        self._room = max(self._room, min(MAX_PLACES, 1 << (wanted - 1).bit_length()))
        return self.submit(step.copies(slot), bound, job)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with super().turn(), self.gpu.active():
            yield

    def _step(self, key: Hashable, make: Callable[[], S]) -> S:
        if key not in self._steps:
            made, steps = make(), self._steps
            room = MAX_STEP_BYTES - made.nbytes
            while steps and self._networks.nbytes + sum(s.nbytes for s in steps.values()) > room:
                self.gpu.wait(self.gpu.record(self.stream))
                steps.popitem(last=False)[1].close()
            steps[key] = made
        self._steps.move_to_end(key)
        return cast(S, self._steps[key])

    def _start(
        self,
        step: Step,
        slot: Slot,
        frames: Sequence[AnyFrame],
        bound: Bound,
        job: Job,
        stream: int | None,
    ) -> Handle:
        gpu, callers = self.gpu, set() if stream is None else {stream or LEGACY_STREAM}
        with self.timed("upload"):
            sources = [self._on_gpu(slot, n, f, job.search.color) for n, f in enumerate(frames)]
        producers = {each for frame in sources for each in frame.producers}
        if any(source is not frame for source, frame in zip(sources, frames, strict=True)):
            producers.add(self._uploads)
        for other in producers | callers:
            gpu.follow(self.stream, gpu.record(other))
        with self.timed("launch"):
            step.queue(slot, sources, job)
        done = gpu.record(self.stream)
        for other in callers:
            gpu.follow(other, done)
        return _Running(self, step, slot, sources, done, (bound, job))

    def _on_gpu(self, slot: Slot, index: int, frame: AnyFrame, color: Color) -> GpuFrame:
        if isinstance(frame, GpuFrame):
            return frame
        if isinstance(frame, Frame):
            frame, color = frame.bgr, "bgr"
        return slot.upload(index, frame, color, self._uploads)

    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]:
        shapes = {name: x.shape for name, x in feeds.items()}
        with self.turn():
            network = self._networks.get(role, **self.manifest.output_sizes(role, shapes))
            arrays = {
                n: x if isinstance(x, DeviceArray) else self.resident(x) for n, x in feeds.items()
            }
            network.queue(arrays)
            return [output.download(self.gpu, self.stream) for output in network.outputs.values()]


class _Running(Handle):
    """It holds its frames, and its slot, until its results have been taken out."""

    def __init__(
        self,
        engine: CudaEngine,
        step: Step,
        slot: Slot,
        frames: list[GpuFrame],
        done: object,
        request: tuple[Bound, Job],
    ) -> None:
        super().__init__([])
        self._engine, self._frames, self._done, self._request = engine, frames, done, request
        self._held: tuple[Step, Slot] | None = step, slot
        slot.release = self._collect

    def wait(self) -> list[Rows]:
        self._finish()
        with self._engine.turn():
            self._collect()
        return self._rows

    def on_device(self, ids: NDArray[np.integer] | None = None) -> list[DeviceArray]:
        self._finish()
        engine = self._engine
        ids = np.arange(self._request[0].queries) if ids is None else ids
        with engine.turn():
            if self._held and not self._lacked(*self._held):
                counts, rows = self._found(self._held[1])
            else:
                self._collect()
                counts, rows = [len(x) for x in self._rows], engine.resident(np.vstack(self._rows))
            return engine.results.narrowed(rows, counts, ids)

    def _collect(self) -> None:
        """Move the results to the host and give up the slot. The engine's lock must be held."""
        if self._held is None:
            return
        (step, slot), engine = self._held, self._engine
        engine.gpu.wait(self._done)
        slot.release, self._held, self._frames = None, None, []
        if wanted := self._lacked(step, slot):
            self._rows = engine.search_again(
                cast(FinderStep, step), slot, wanted, *self._request
            ).wait()
            return
        counts, rows = self._found(slot)
        early = slot.early[8 * len(counts) :]
        if rows.nbytes <= early.nbytes:
            found = early[: rows.nbytes].view(np.float32).reshape(-1, WIDTH).copy()
        else:
            found = rows.download(engine.gpu, engine.downloads)
        self._rows = np.split(found, np.cumsum(counts)[:-1])

    def _finish(self) -> None:
        """Outside the engine's lock, so that other threads can submit meanwhile."""
        with self._engine.gpu.active(), self._engine.timed("wait"):
            self._engine.gpu.wait(self._done)

    def _lacked(self, step: Step, slot: Slot) -> int:
        """The most places that a frame wanted, if the step had too little room for them."""
        if not isinstance(step, FinderStep) or step.room >= MAX_PLACES:
            return 0
        wanted = int(slot.early[: 8 * step.frames].view(np.int32)[1::2].max())
        return wanted * (wanted > step.room)

    def _found(self, slot: Slot) -> tuple[list[int], DeviceArray]:
        frames = len(slot.control["sources"][0])
        counts = slot.early[: 8 * frames].view(np.int32)[::2].tolist()
        rows = slot.results.after(8 * frames)
        assert sum(counts) * ROW_BYTES <= rows.nbytes
        return counts, replace(rows, shape=(sum(counts), WIDTH), dtype=np.dtype("f4"))
