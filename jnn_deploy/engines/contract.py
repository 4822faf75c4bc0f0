"""The engine contract (encode, bind, submit, wait), and its form on the CPU."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.bundle.probe import Probe
from jnn_deploy.engines.base import CpuBackend
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging import postprocess
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.postprocess import Floats, Rows
from jnn_deploy.imaging.preprocess import QuickScaler, prepare, prepare_all
from jnn_deploy.imaging.views import Rect, View, batches, plan_views

Cache = dict[str, Floats]  # one example picture's tensors, each [1, ...]
MAX_CACHE_BYTES = 8 << 30


class Chunk(NamedTuple):
    """As many examples as one run of the graph takes."""

    tensors: dict[str, Any]  # resident where the engine runs
    owners: NDArray[np.int32]  # the query that each example belongs to


@dataclass(frozen=True, eq=False)
class Bound:
    chunks: list[Chunk]
    queries: int


class Search(NamedTuple):
    conf: Floats  # for each query
    iou: float
    exclusive: bool = False
    roi: Rect | None = None
    tile: int | None = None
    color: Color = "bgr"  # of frames that are arrays


class Handle:
    """Work that was submitted. On the CPU it is done already."""

    def __init__(self, rows: list[Rows]) -> None:
        self._rows = rows

    def wait(self) -> list[Rows]:
        return self._rows

    def on_device(self) -> list[Any]:
        raise JnnError("results can stay on the GPU only with an engine that runs there")


class Engine:
    device = "cpu"
    stream: int | None = None  # the CUDA stream that it works on
    max_batch = 1  # a CPU is no faster on a batch, and its caches prefer one frame

    def __init__(self, backend: Any) -> None:
        self.backend, self.manifest, self.precision = backend, backend.manifest, backend.precision
        self.max_queries = self.manifest.queries_a_run
        self.seconds = defaultdict[str, float](float)  # spent so far, by stage
        self._lock, self._process, self._local = threading.RLock(), os.getpid(), threading.local()
        threads = getattr(backend, "threads", 1)  # they start on the first large frame
        self._helpers = ThreadPoolExecutor(threads, "jnn-resize") if threads > 1 else None

    def __str__(self) -> str:
        backend = self.backend
        where = (
            f"{backend.threads} threads" if isinstance(backend, CpuBackend) else backend.gpu.name
        )
        parts = f"{backend.name} {backend.version}", f"{self.device} ({where})", self.precision
        return ", ".join(filter(None, (*parts, backend.note)))

    def get_ready(self, frame: Frame, roi: Rect | None) -> None:
        """Convert and resize a video frame now, so that a reader's thread spares the engine's."""
        # The exact resize is slow, and stalls an engine that has every core more than it saves.
        if self.stream is None and (
            self.precision != "fp32" or self.backend.threads < (os.cpu_count() or 1)
        ):
            (view,) = plan_views((frame.shape[1::-1],), self.manifest.frame_input, roi, None)
            frame.scaled[view.crop] = self._prepare([frame], view, "bgr")
        else:
            frame.convert()

    def run(self, role: str, known: Mapping[str, Any]) -> dict[str, Floats]:
        """One graph's outputs by name. `known` holds its inputs, on the host or resident."""
        graph = self.manifest.graphs[role]
        with self._turn():
            outputs = self._run(role, {tensor.name: known[tensor.name] for tensor in graph.inputs})
        return {tensor.name: x for tensor, x in zip(graph.outputs, outputs, strict=True)}

    def encode(self, picture: Image.Image) -> Cache:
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
        owners = np.repeat(np.arange(len(queries), dtype=np.int32), [len(q) for q in queries])
        chunks = []
        for start in range(0, len(caches), self.max_queries):
            part = slice(start, start + self.max_queries)
            stacked = {n: np.concatenate([cache[n] for cache in caches[part]]) for n in caches[0]}
            chunks.append(Chunk({n: self._resident(x) for n, x in stacked.items()}, owners[part]))
        return Bound(chunks, len(queries))

    def submit(
        self, frames: Sequence[Any], bound: Bound, search: Search, stream: int | None = None
    ) -> Handle:
        """Frames are [H, W, 3] arrays, `Frame`s of a video, or (for a GPU engine) `GpuFrame`s."""
        found: list[list[Rows]] = [[] for _ in frames]
        for (view,) in batches(self._views(frames, search), 1):
            with self._timed("resize"):
                feed = {self.manifest.frame_input.name: self._prepare(frames, view, search.color)}
            for tensors, owners in bound.chunks:
                with self._timed("network"):
                    head = self.run("frame", feed | tensors)["head"][0]
                with self._timed("boxes"):
                    mapping, conf = view.mapping(self.manifest.stride), search.conf[owners]
                    rows = postprocess.decode(head, tensors["anchors"], mapping, conf, owners)
                    found[view.frame].append(rows)
        with self._timed("boxes"):
            return Handle(
                [postprocess.select(rows, search.iou, search.exclusive) for rows in found]
            )

    def forward(self, frames: Pixels, bound: Bound) -> Floats:
        """Prepared frames against every bound example: heads [B, Q, ...], or scores [B, Q]."""
        known: dict[str, Any] = {self.manifest.frame_input.name: frames}
        last = self.manifest.roles[-1]
        with self._timed("network"):
            if last == "match":
                known = self.run("frame", known)
            parts = [
                x for chunk in bound.chunks for x in self.run(last, known | chunk.tensors).values()
            ]
        return np.concatenate(parts, 1)

    def scores(self, frame: Image.Image, examples: Sequence[Image.Image]) -> Floats:
        """Every score of a frame against these pictures, before any threshold."""
        bound = self.bind([[self.encode(picture) for picture in examples]])
        output = self.forward(prepare(frame, self.manifest.frame_input)[None], bound)
        return output if output.ndim == 2 else (1 + np.tanh(output[:, :, :, 4] / 2)) / 2

    def probe_error(self, probe: Probe) -> float:
        bound = self.bind([[self.encode(picture) for picture in probe.pictures()]])
        return probe.error(self.forward(probe.frames(self.manifest), bound))

    def close(self) -> None:
        """Wait for work in progress. Memory goes with the last reference to the engine."""
        helpers, self._helpers = self._helpers, None
        if helpers:
            helpers.shutdown()

    def _run(self, role: str, feeds: dict[str, Any]) -> list[Floats]:
        return self.backend.run(role, feeds)

    def _resident(self, array: NDArray[Any]) -> Any:
        return array

    def _views(self, frames: Sequence[Any], search: Search) -> tuple[View, ...]:
        sizes = tuple((frame.shape[1], frame.shape[0]) for frame in frames)
        return plan_views(sizes, self.manifest.frame_input, search.roi, search.tile)

    def _prepare(self, frames: Sequence[Any], view: View, color: Color) -> Pixels:
        frame, spec = frames[view.frame], self.manifest.frame_input
        left, top, right, bottom = view.crop
        scaler = self._scaler(right - left, bottom - top)
        if isinstance(frame, Frame):
            if view.crop in frame.scaled:
                return frame.scaled.pop(view.crop)
            if scaler and frame.decoded and frame.shape[:2] == (bottom - top, right - left):
                return scaler.prepare_decoded(frame.decoded)[None]
            frame, color = frame.bgr, "bgr"
        part = frame[top:bottom, left:right]
        if scaler:
            return scaler.prepare(part, color)[None]
        return prepare(part, spec, color, self._helpers)[None]

    def _scaler(self, width: int, height: int) -> QuickScaler | None:
        """This thread's own, unless the resize must be the exact one."""
        if self.precision == "fp32" or not QuickScaler.takes(width, height):
            return None
        if not hasattr(self._local, "scaler"):
            self._local.scaler = QuickScaler(self.manifest.frame_input)
        return self._local.scaler

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            yield

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start
