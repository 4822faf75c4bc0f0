"""What every engine offers: encode, bind, submit, wait. `cpu.py` and `gpu.py` fulfil it."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.bundle.probe import Probe
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.engines.base import Backend, Cache, Resident
from jnn_deploy.engines.finder import bank, probing
from jnn_deploy.engines.finder.bank import Bank
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.engines.search import Search
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import AnyFrame, Frame, is_on_gpu, to_frame, to_gpu_frame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.preprocess import prepare, prepare_all
from jnn_deploy.imaging.rows import Floats, Rows
from jnn_deploy.imaging.views import Rect, View, plan_views

MAX_CACHE_BYTES = 8 << 30


class Chunk(NamedTuple):
    """As many examples as one run of the graph takes."""

    tensors: dict[str, Resident]
    owners: NDArray[np.int32]  # [examples, 2]: each one's query, and its number in that


@dataclass(frozen=True, eq=False)
class Bound:
    """Queries' caches, stacked and kept where the engine runs. The finder's are in `bank`."""

    chunks: list[Chunk]
    queries: int
    bank: Bank | None = None


class Job(NamedTuple):
    """A search with the model's defaults filled in."""

    search: Search
    conf: Floats  # for each query
    iou: float


class Handle:
    """An engine's receipt for submitted work. On the CPU the work is done already."""

    def __init__(self, rows: list[Rows]) -> None:
        self._rows = rows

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
        self.backend, self.manifest, self.precision = backend, backend.manifest, backend.precision
        self.max_queries = self.manifest.queries_a_run
        self.seconds = defaultdict[str, float](float)  # spent so far, by stage
        self._lock, self._process = threading.RLock(), os.getpid()

    def __str__(self) -> str:
        backend = self.backend
        parts = f"{backend.name} {backend.version}", f"{self.device} ({backend.where})"
        return ", ".join(filter(None, (*parts, self.precision, backend.note)))

    @abstractmethod
    def submit(
        self, frames: Sequence[AnyFrame], bound: Bound, job: Job, stream: int | None = None
    ) -> Handle:
        """Search each frame. `stream` is the CUDA stream on which they are being made."""

    @abstractmethod
    def revisit(
        self, frames: Sequence[AnyFrame], spots: Sequence[Spots], bound: Bound, job: Job
    ) -> list[Rows]:
        """The finder's verifier alone, at the given spots of each frame."""

    @abstractmethod
    def resident(self, array: NDArray[np.generic]) -> Resident:
        """The array, kept where the engine runs."""

    @abstractmethod
    def close(self) -> None:
        """Wait for work in progress. Memory goes with the last reference to the engine."""

    @abstractmethod
    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]: ...

    def take(self, image: object, color: Color, keep: bool = False) -> AnyFrame:
        """Anything that `detect` takes, as `submit` takes it.

        With `keep` it is a copy, so that the caller may overwrite its buffer at once.
        """
        if not is_on_gpu(image):
            frame = to_frame(image, color, None)
            return frame.copy() if keep and isinstance(frame, np.ndarray) else frame
        with self.turn():  # a DLPack producer puts a wait on our stream, which may be capturing
            return to_gpu_frame(image, color, self.stream)

    def get_ready(self, frame: Frame, roi: Rect | None) -> None:
        """Do a video frame's share of the work now, on a reader's thread."""
        frame.convert()

    def run(self, role: str, known: Mapping[str, Resident]) -> dict[str, Floats]:
        """One graph's outputs by name. `known` holds its inputs, on the host or resident."""
        graph = self.manifest.graphs[role]
        outputs = self._run(role, {tensor.name: known[tensor.name] for tensor in graph.inputs})
        return {tensor.name: x for tensor, x in zip(graph.outputs, outputs, strict=True)}

    def encode(self, picture: Image.Image, rotation: float = 0, unlike: bool = False) -> Cache:
        """An alpha channel, `rotation` and `unlike` are for the finder."""
        if self.manifest.finder:
            return bank.encode(self.run, self.manifest.finder, picture, rotation, unlike)
        return self.run("query", prepare_all([picture], self.manifest.query_inputs))

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise JnnError(
                "this model was opened before the process forked, and an engine's threads and GPU "
                "do not survive a fork",
                "open it in the child, or use the 'spawn' start method",
            )

    def check_room(self, examples: int) -> None:
        if examples > (most := MAX_CACHE_BYTES // self.manifest.cache_bytes):
            raise JnnError(
                f"this model takes at most {most:,} examples at a time, not {examples:,}"
            )

    def bind(self, queries: Sequence[Sequence[Cache]]) -> Bound:
        """Stack the caches of each query's examples, and keep them where the engine runs."""
        caches = [cache for query in queries for cache in query]
        owners = np.array(
            [(n, number) for n, query in enumerate(queries) for number in range(len(query))],
            np.int32,
        )
        if self.manifest.finder:
            stacked = bank.stack(self.manifest, caches, owners, self.resident)
            return Bound([], len(queries), stacked)
        chunks = []
        for start in range(0, len(caches), self.max_queries):
            part = slice(start, start + self.max_queries)
            tensors = {
                name: self.resident(np.concatenate([cache[name] for cache in caches[part]]))
                for name in caches[0]
            }
            chunks.append(Chunk(tensors, owners[part]))
        return Bound(chunks, len(queries))

    def forward(self, frames: Pixels, bound: Bound) -> Floats:
        """Prepared frames against every bound example: heads [B, Q, ...], or scores [B, Q].

        The finder gives what each of its networks makes of the frames, in one row a frame.
        """
        known: dict[str, Resident] = {self.manifest.frame_input.name: frames}
        last = self.manifest.roles[-1]
        with self.timed("network"):
            if bound.bank:
                return probing.forward(self.run, frames, bound.bank)
            if last == "match":
                known = dict(self.run("frame", known))
            parts = [
                x for chunk in bound.chunks for x in self.run(last, known | chunk.tensors).values()
            ]
        return np.concatenate(parts, 1)

    def scores(self, frame: Image.Image, examples: Sequence[Image.Image]) -> Floats:
        """Every score of a frame against these pictures, before any threshold."""
        bound = self.bind([[self.encode(picture) for picture in examples]])
        output = self.forward(prepare(frame, self.manifest.frame_input)[None], bound)
        if self.manifest.task == "recognizer":
            return output
        return (1 + np.tanh((output if bound.bank else output[:, :, :, 4]) / 2)) / 2

    def probe_output(self, probe: Probe) -> Floats:
        bound = self.bind([[self.encode(picture) for picture in probe.pictures()]])
        return self.forward(probe.frames(self.manifest), bound)

    def probe_error(self, probe: Probe) -> float:
        return probe.error(self.probe_output(probe))

    def views(self, frames: Sequence[AnyFrame], search: Search) -> tuple[View, ...]:
        sizes = tuple((frame.shape[1], frame.shape[0]) for frame in frames)
        return plan_views(sizes, self.manifest.frame_input, search.roi, search.tile)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Only inside this may a thread touch the engine's CUDA stream."""
        with self._lock:
            yield

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start
