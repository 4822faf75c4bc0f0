"""`Detector`: example pictures in, boxes out."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jnn_deploy._runner import Runner
from jnn_deploy._support.files import PathLike
from jnn_deploy.detections import Detections
from jnn_deploy.engines.contract import Bound, Engine, Handle, Search
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import to_frame
from jnn_deploy.imaging.images import Color, ImageLike, check_color
from jnn_deploy.imaging.views import as_rect
from jnn_deploy.query import Query, check_examples, check_fraction, listed

if TYPE_CHECKING:
    from jnn_deploy.stream import Stream

Queries = Query | Sequence[Query]
MAX_BATCH = 1024
LEAST_TILE = 32
_KEPT_BINDINGS = 4


class Pending:
    """Frames that were submitted. On a GPU they may still be running."""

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
        self._bindings: OrderedDict[tuple[Query, ...], Bound] = OrderedDict()

    def encode(
        self,
        images: ImageLike | Sequence[ImageLike] | Query,
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
    ) -> Query:
        """A query from one example or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        """
        query = Query.of(images, name, conf, box=box, time=time, color=color)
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
        """The boxes in one frame. `options` are those of `submit_batch`."""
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
    ) -> Pending:
        """Frames may differ in size, and may be on the GPU.

        `roi` (x1, y1, x2, y2) searches only that part, and `tile` also searches overlapping squares
        of that many pixels. `exclusive` keeps only the best query where boxes overlap. `stream` is
        the CUDA stream on which the frames are being made.
        """
        engine, sought = self.engine, listed(queries)
        if len(frames) > MAX_BATCH:
            raise JnnError(f"give at most {MAX_BATCH:,} frames at a time, not {len(frames):,}")
        if tile is not None and not (isinstance(tile, (int, np.integer)) and tile >= LEAST_TILE):
            raise JnnError(f"tile must be a number of pixels from {LEAST_TILE} up, not {tile!r}")
        conf = check_fraction(self.manifest.conf if conf is None else conf, "conf")
        search = Search(
            np.array([conf if query.conf is None else query.conf for query in sought], np.float32),
            check_fraction(self.manifest.iou if iou is None else iou, "iou"),
            bool(exclusive),
            None if roi is None else as_rect(roi, "roi"),
            tile,
            check_color(color),
        )
        ready = [to_frame(frame, color, engine.stream) for frame in frames]
        if ready and sought:
            handle = engine.submit(ready, self._bound(sought), search, _stream_handle(stream))
        else:
            handle = Handle([np.empty((0, 6), np.float32) for _ in ready])
        return Pending(handle, [query.name for query in sought], single=False)

    def stream(
        self,
        sources: Any,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> "Stream":
        """A `Result` for each frame of one source or several. See `Stream` for the options."""
        from jnn_deploy.stream import Stream

        return Stream(self, sources, queries, conf=conf, iou=iou, **options)

    def close(self) -> None:
        super().close()
        self._bindings.clear()

    def _bound(self, queries: tuple[Query, ...]) -> Bound:
        with self._lock:
            if queries not in self._bindings:
                check_examples(examples := sum(len(query.pictures) for query in queries))
                self.engine.check_room(examples)
                if len(self._bindings) >= _KEPT_BINDINGS:
                    self._bindings.popitem(last=False)
                self._bindings[queries] = self.engine.bind([self._caches(q) for q in queries])
            self._bindings.move_to_end(queries)
            return self._bindings[queries]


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
