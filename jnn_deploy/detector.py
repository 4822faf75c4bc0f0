"""`Detector`: example pictures in, boxes out."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._binding import Binding
from jnn_deploy._runner import Runner
from jnn_deploy._support.files import PathLike
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.detections import Detections
from jnn_deploy.engines.contract import Engine, Handle, Job
from jnn_deploy.engines.search import Search
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import AnyFrame, GpuFrame
from jnn_deploy.imaging.images import Color
from jnn_deploy.imaging.rows import PUBLIC_WIDTH, Rows, no_rows
from jnn_deploy.query import Images, Query, listed, names_of
from jnn_deploy.stream import Stream

Queries = Query | Sequence[Query]
MAX_BATCH = 1024
_KEPT_BINDINGS = 4


class Pending:
    """A user's receipt for submitted frames. On a GPU they may still be running."""

    def __init__(self, handle: Handle, names: list[str], single: bool) -> None:
        self._handle, self._names, self._single = handle, names, single

    def wait(self) -> Any:
        """`Detections`; for `submit_batch`, a list of them."""
        found = [Detections.from_rows(rows, self._names) for rows in self._handle.wait()]
        return found[0] if self._single else found

    def on_device(self) -> Any:
        """As `wait`, but on the GPU: float32 [n, 6] of x1, y1, x2, y2, confidence, class_id."""
        found = self._handle.on_device()
        return found[0] if self._single else found


class _Finishing(Handle):
    """An engine's rows, with what is left to the host: `refine`, the limits and the user's ids."""

    def __init__(
        self, handle: Handle, engine: Engine, binding: Binding, job: Job, frames: list[AnyFrame]
    ) -> None:
        self._handle, self._engine, self._binding, self._job = handle, engine, binding, job
        self._rows: list[Rows] | None = None  # type: ignore[assignment]
        self._frames = frames
        if job.search.refine:  # now, since the caller may reuse its arrays once it has submitted
            self.wait()
        self._frames = []

    def wait(self) -> list[Rows]:
        if self._rows is None:
            found = self._handle.wait()
            frames: Sequence[AnyFrame | None] = self._frames or [None] * len(found)
            self._rows = [
                self._binding.finished(rows, frame, self._job)
                for rows, frame in zip(found, frames, strict=True)
            ]
        return self._rows

    def on_device(self, ids: NDArray[np.integer] | None = None) -> list[DeviceArray]:
        search = self._job.search
        if self._engine.stream is not None and (search.filters or search.refine):
            arrays = (self._engine.resident(rows[:, :PUBLIC_WIDTH]) for rows in self.wait())
            return cast(list[DeviceArray], list(arrays))
        return self._handle.on_device(self._binding.order)


class Detector(Runner):
    """With no `engine`, the shipped model. It may be called from several threads."""

    def __init__(
        self,
        engine: PathLike | Engine | None = None,
        backend: str = "auto",
        precision: str = "auto",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__("detector", engine, backend, precision, device, threads)
        self._bindings: OrderedDict[tuple[Query, ...], Binding] = OrderedDict()
        self._warned = False  # of queries that look alike

    def encode(
        self,
        images: Images | Query,
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
        rotation: float | None = None,
        unlike: Images | Query | None = None,
    ) -> Query:
        """A query from one example or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        `rotation` is how far it may be turned, in degrees either way. `unlike` holds pictures of
        what it must not be taken for.
        """
        query = Query.of(
            images, name, conf, box=box, time=time, color=color, rotation=rotation, unlike=unlike
        )
        self._caches(query)
        return query

    def detect(
        self,
        frame: Any,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> Detections:
        """The boxes in one frame. `options` are the fields of `Search`."""
        return self.submit(frame, queries, conf, iou, **options).wait()

    def detect_batch(
        self,
        frames: Sequence[Any],
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> list[Detections]:
        return self.submit_batch(frames, queries, conf, iou, **options).wait()

    def submit(
        self,
        frame: Any,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> Pending:
        """As `detect`, but on a GPU it returns at once."""
        batch = self.submit_batch([frame], queries, conf, iou, **options)
        return Pending(batch._handle, batch._names, single=True)

    def submit_batch(
        self,
        frames: Sequence[Any],
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        color: Color = "bgr",
        roi: Sequence[float] | None = None,
        tile: int | None = None,
        exclusive: bool = False,
        stream: Any = None,
        **options: Any,
    ) -> Pending:
        """Frames may differ in size, and may be on the GPU.

        `stream` is the CUDA stream on which they are being made. The rest are fields of `Search`.
        """
        options |= {"color": color, "roi": roi, "tile": tile, "exclusive": exclusive}
        search, sought = Search.of({"conf": conf, "iou": iou, **options}), listed(queries)
        handle = self._submit(frames, sought, search, _stream_handle(stream))
        return Pending(handle, names_of(sought), single=False)

    def stream(
        self,
        sources: Any,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> Stream:
        """A `Result` for each frame of one source or several. See `Stream` for the options."""
        return Stream(self, sources, queries, conf=conf, iou=iou, **options)

    def close(self) -> None:
        super().close()
        self._bindings.clear()

    def _submit(
        self,
        frames: Sequence[object],
        queries: tuple[Query, ...],
        search: Search,
        stream: int | None = None,
    ) -> Handle:
        engine = self.engine
        if len(frames) > MAX_BATCH:
            raise JnnError(f"give at most {MAX_BATCH:,} frames at a time, not {len(frames):,}")
        self._needs_finder({"min_size": search.min_size, "refine": search.refine})
        ready = [engine.take(frame, search.color) for frame in frames]
        if not (ready and queries):
            return Handle([no_rows() for _ in ready])
        if search.refine and any(isinstance(frame, GpuFrame) for frame in ready):
            raise JnnError("refine works on the host's pixels", "give it frames in host memory")
        binding, job = self._job(queries, search)
        handle = engine.submit(ready, binding.bound, binding.before_refining(job), stream)
        return _Finishing(handle, engine, binding, job, ready)

    def _revisit(
        self,
        frames: Sequence[AnyFrame],
        expected: Sequence[Rows],
        queries: tuple[Query, ...],
        search: Search,
        conf: np.ndarray,
    ) -> list[Rows]:
        """Look only where things are expected. Of the rows, the query, example and pose count."""
        binding, job = self._job(queries, search)
        job = job._replace(conf=conf[binding.order])
        spots = [binding.spots(rows) for rows in expected]
        found = self.engine.revisit(frames, spots, binding.bound, binding.before_refining(job))
        return [
            binding.finished(rows, frame, job) for rows, frame in zip(found, frames, strict=True)
        ]

    def _job(self, queries: tuple[Query, ...], search: Search) -> tuple[Binding, Job]:
        with self._lock:
            if queries not in self._bindings:
                if len(self._bindings) >= _KEPT_BINDINGS:
                    self._bindings.popitem(last=False)
                self._bindings[queries] = Binding.of(self.engine, queries, self._caches)
            self._bindings.move_to_end(queries)
            binding = self._bindings[queries]
            if not (search.exclusive or self._warned):
                self._warned = binding.warn_of_look_alikes()
        conf = binding.thresholds(self.manifest.conf if search.conf is None else search.conf)
        return binding, Job(search, conf, self.manifest.iou if search.iou is None else search.iou)


def _stream_handle(stream: Any) -> int | None:
    """From an integer, or a stream of torch, CuPy, PyCUDA or cuda.core."""
    if stream is None:
        return None
    for name in ("cuda_stream", "ptr", "handle"):
        stream = getattr(stream, name, stream)
    try:
        return int(stream)
    except (TypeError, ValueError) as error:
        raise JnnError(f"stream must be a CUDA stream or its handle, not {stream!r}") from error
