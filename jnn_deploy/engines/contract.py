"""What every engine offers: encode, bind, submit, wait. `cpu.py` and `gpu/` fulfil it."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy._support.warning_log import Warn, log_warning
from jnn_deploy.bundle.probe import Probe
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.engines.base import Backend, Resident
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.frames import (
    AnyFrame,
    Frame,
    GpuFrame,
    HostFrame,
    is_on_gpu,
    to_frame,
    to_gpu_frame,
)
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.imaging.views import Rect, View
from jnn_deploy.methods.base import Bound, Cache, Job
from jnn_deploy.methods.ops import Array

MAX_CACHE_BYTES = 8 << 30


class Handle:
    """An engine's receipt for submitted work. On the CPU the work is done already."""

    def __init__(self, rows: list[Rows], overflowed: bool = False) -> None:
        self._rows = rows
        self.overflowed = overflowed  # its rows may not be all; known once it has been waited for

    def wait(self) -> list[Rows]:
        return self._rows

    def on_device(self, ids: NDArray[np.integer] | None = None) -> list[DeviceArray]:
        """The public columns. `ids` has the number to report for each query."""
        raise JnnError("results can stay on the GPU only with an engine that runs there")


class Engine(ABC):
    device: str
    stream: int | None = None  # the CUDA stream that it works on
    max_batch = 1

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.manifest = backend.manifest
        self.precision = backend.precision
        self.method = backend.method
        self.max_queries = backend.method.queries_a_run
        # If set, it is called with the role and the inputs of each graph that `run` runs.
        self.watch: Callable[[str, dict[str, Resident]], None] | None = None
        self.seconds = defaultdict[str, float](float)  # spent so far, by step
        self._lock = threading.RLock()
        self._process = os.getpid()

    def __str__(self) -> str:
        backend = self.backend
        parts = [
            f"{backend.name} {backend.version}",
            f"{self.device} ({backend.where})",
            self.precision,
        ]
        if backend.note:
            parts.append(backend.note)
        return ", ".join(parts)

    @abstractmethod
    def submit(
        self, frames: Sequence[AnyFrame], bound: Bound, job: Job, stream: int | None = None
    ) -> Handle:
        """Have the method search or track. The frames are being made on the CUDA `stream`."""

    @abstractmethod
    def resident(self, array: NDArray[np.generic]) -> Resident:
        """The array, kept where the engine runs."""

    @abstractmethod
    def close(self) -> None:
        """Wait for work in progress. Memory goes with the last reference to the engine."""

    @abstractmethod
    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]:
        """A graph's outputs on the host, in the manifest's order."""

    @property
    def frames_at_once(self) -> int:
        """How many frames are best searched side by side, each on a lane of its own."""
        return 1

    def search(self, frames: Sequence[AnyFrame], bound: Bound, job: Job) -> list[Rows]:
        return self.submit(frames, bound, job).wait()

    def asset(self, what: str) -> bytes | None:
        return self.backend.asset(what)

    def take(
        self, image: object, color: Color, keep: bool = False, warn: Warn = log_warning
    ) -> AnyFrame:
        """Anything that `detect` takes, as `submit` takes it.

        With `keep` it is a copy, so that the caller may overwrite its buffer at once.
        """
        if not is_on_gpu(image):
            frame = to_frame(image, color, None, warn)
            return frame.copy() if keep and isinstance(frame, np.ndarray) else frame
        with self.turn():  # a DLPack producer puts a wait on our stream, which may be capturing
            return to_gpu_frame(image, color, self.stream)

    def on_host(self, frame: AnyFrame, color: Color) -> HostFrame:
        """A frame that has been submitted, with its pixels in host memory."""
        assert not isinstance(frame, GpuFrame)
        return frame

    def resized(self, frame: HostFrame, view: View, color: Color) -> Pixels:
        """The frame graph's input for one view, on the host."""
        if isinstance(frame, Frame):
            frame = frame.bgr
            color = "bgr"
        left, top, right, bottom = view.crop
        return prepare(frame[top:bottom, left:right], self.manifest.frame_input, color)[None]

    def get_ready(self, frame: Frame, roi: Rect | None) -> None:
        """Do a video frame's share of the work now, on a reader's thread."""
        frame.convert()

    def run(self, role: str, known: Mapping[str, Array]) -> dict[str, Floats]:
        """One graph's outputs by name. `known` holds its inputs, on the host or resident."""
        graph = self.manifest.graphs[role]
        feeds = {tensor.name: cast(Resident, known[tensor.name]) for tensor in graph.inputs}
        if self.watch:
            self.watch(role, feeds)
        outputs = self._run(role, feeds)
        return {tensor.name: x for tensor, x in zip(graph.outputs, outputs, strict=True)}

    def encode(self, picture: Image.Image) -> Cache:
        return self.method.encode_picture(self, picture)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise JnnError(
                "this model was opened before the process forked, and an engine's threads and GPU "
                "do not survive a fork",
                "open it in the child, or use the 'spawn' start method",
            )

    def check_room(self, examples: int) -> None:
        most = MAX_CACHE_BYTES // self.manifest.cache_bytes
        if examples > most:
            raise JnnError(
                f"this model takes at most {most:,} examples at a time, not {examples:,}"
            )

    def bind(self, queries: Sequence[Sequence[Cache]]) -> Bound:
        return self.method.bind(self, queries)

    def forward(self, frames: Pixels, bound: Bound) -> Floats:
        with self.timed("network"):
            return self.method.forward(self, frames, bound)

    def scores(self, frame: Image.Image, examples: Sequence[Image.Image]) -> Floats:
        """Every score of a frame against these pictures, before any threshold."""
        bound = self.bind([[self.encode(picture) for picture in examples]])
        pixels = prepare(frame, self.manifest.frame_input)[None]
        return self.method.scores(self.forward(pixels, bound))

    def probe_output(self, probe: Probe, encoder: "Engine | None" = None) -> Floats:
        """With an `encoder`, the probe's examples are that engine's."""
        encoder = encoder or self
        bound = self.bind([[encoder.encode(picture) for picture in probe.pictures()]])
        return self.forward(probe.frames(self.manifest), bound)

    def probe_error(self, probe: Probe) -> float:
        return probe.error(self.probe_output(probe))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Only inside this may a thread touch the engine's CUDA stream."""
        with self._lock:
            yield

    @contextmanager
    def timed(self, step: str, lanes: int = 1) -> Iterator[None]:
        """With several `lanes` at work, each counts for its share of the time."""
        start = time.perf_counter()
        yield
        self.seconds[step] += (time.perf_counter() - start) / lanes
