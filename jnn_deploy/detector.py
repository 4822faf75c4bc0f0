"""`Detector`: example pictures in, boxes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, Protocol, SupportsInt, TypeVar, cast, overload

from jnn_deploy._support.files import PathLike
from jnn_deploy.bundle.named import MODELS
from jnn_deploy.counting.examples import checked_boxes
from jnn_deploy.counting.tally import Tally
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.detections import Detections
from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.given import FrameLike
from jnn_deploy.imaging.images import Color, ImageLike, to_picture
from jnn_deploy.options.model import declared
from jnn_deploy.options.query import QueryKeywords
from jnn_deploy.options.search import Search, SearchKeywords
from jnn_deploy.options.stream import DEFAULT_DPI, StreamKeywords, StreamOptions
from jnn_deploy.query import Images, Query, listed
from jnn_deploy.search.bound import BoundSearch, Searching
from jnn_deploy.search.judge import Judge
from jnn_deploy.search.model import OpenModel
from jnn_deploy.sources.readers import Sources
from jnn_deploy.streaming.stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class _DriverStream(Protocol):
    """A stream of PyCUDA or cuda.core."""

    @property
    def handle(self) -> SupportsInt: ...


CudaStream = SupportsInt | _TorchStream | _CupyStream | _DriverStream
Queries = Query | Sequence[Query]
Found = TypeVar("Found", Detections, list[Detections])


class Pending(Generic[Found]):
    """The results of submitted frames. On a GPU they may still be running."""

    def __init__(self, searching: Searching, single: bool) -> None:
        self._searching = searching
        self._single = single  # one frame was submitted, and not a batch

    def wait(self) -> Found:
        """`Detections`; for `submit_batch`, a list of them."""
        found = self._searching.detections()
        return cast(Found, found[0] if self._single else found)

    @overload
    def on_device(self: Pending[Detections]) -> DeviceArray: ...

    @overload
    def on_device(self: Pending[list[Detections]]) -> list[DeviceArray]: ...

    def on_device(self) -> DeviceArray | list[DeviceArray]:
        """As `wait`, but on the GPU: float32 [n, 6] of x1, y1, x2, y2, confidence, class_id."""
        found = self._searching.handle.on_device()
        return found[0] if self._single else found


class Detector(OpenModel):
    """With no `engine`, the shipped model. It may be called from several threads.

    The shipped model is opened at the first query that needs it. So are the model for
    `match="kind"` and the recognizer for `match="instance"`: `kinds` and `identity` if those are
    given, and else the ones that jnn-export has put in the cache.
    """

    def __init__(
        self,
        engine: PathLike | Engine | None = None,
        backend: str = "auto",
        precision: str = "auto",
        device: str = "auto",
        threads: int | None = None,
        *,
        kinds: PathLike | Engine | None = None,
        identity: PathLike | Engine | None = None,
    ) -> None:
        super().__init__("detector", engine, backend, precision, device, threads)
        self._given = {"kind": kinds, "instance": identity}
        self._other_models: dict[str, OpenModel] = {}  # by what they match

    def encode(
        self,
        images: Images | Query,
        name: str | None = None,
        conf: float | None = None,
        *,
        box: Sequence[float] | None = None,
        time: float | None = None,
        color: Color = "bgr",
        page: int | None = None,
        dpi: float = DEFAULT_DPI,
        unlike: Images | Query | None = None,
        **options: Unpack[QueryKeywords],
    ) -> Query:
        """A query from one example or several, a folder of them, or a saved query.

        `box` cuts the example out of a larger picture; with `time`, out of that second of a video.
        A PDF is drawn at `dpi`, and `page` counts from 1. `unlike` holds pictures of what it must
        not be taken for. `options` are the fields of `QueryOptions`.
        """
        query = Query.of(
            images,
            name,
            conf,
            box=box,
            time=time,
            color=color,
            page=page,
            dpi=dpi,
            unlike=unlike,
            **options,
        )
        for model in self._models_for(query):
            model.encoded(query)
        return query

    def describe(
        self,
        words: str,
        name: str | None = None,
        conf: float | None = None,
        *,
        unlike: Images | Query | None = None,
    ) -> Query:
        """A query from a few words of English, which are also its name unless one is given."""
        return self.encode(Query.described(words, name), conf=conf, unlike=unlike)

    def most_like(self, query: Query) -> list[list[str]]:
        """For each picture of a query by kind, the everyday nouns that it was taken for."""
        nouns = []
        for model in self._models_for(query):
            nouns += [cache["most_like"] for cache in model.encoded(query) if "most_like" in cache]
        return nouns

    def bind(
        self,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Unpack[SearchKeywords],
    ) -> BoundSearch:
        """Call it with a frame to get what `detect` gives with these queries and options."""
        by_class_id = dict(enumerate(listed(queries)))
        return self.bind_ids(by_class_id, Search.of({"conf": conf, "iou": iou, **options}))

    def bind_ids(
        self, queries: Mapping[int, Query], options: Search, names: Mapping[int, str] | None = None
    ) -> BoundSearch:
        """As `bind`, with the class ids and names that results are to carry."""
        return BoundSearch(self, self._models_for, queries, options, names)

    def detect(
        self,
        frame: FrameLike,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        stream: CudaStream | None = None,
        **options: Unpack[SearchKeywords],
    ) -> Detections:
        """The boxes in one frame. `options` are the fields of `Search`.

        The frame may be on the GPU. `stream` is then the CUDA stream on which it is being made.
        """
        return self.detect_batch([frame], queries, conf, iou, stream=stream, **options)[0]

    def detect_batch(
        self,
        frames: Sequence[FrameLike],
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        stream: CudaStream | None = None,
        **options: Unpack[SearchKeywords],
    ) -> list[Detections]:
        """As `detect`, for several frames. They may differ in size."""
        search = self.bind(queries, conf, iou, **options)
        return search.start(frames, _stream_handle(stream)).detections()

    def submit(
        self,
        frame: FrameLike,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        stream: CudaStream | None = None,
        **options: Unpack[SearchKeywords],
    ) -> Pending[Detections]:
        """As `detect`, but on a GPU it returns at once."""
        search = self.bind(queries, conf, iou, **options)
        return Pending(search.start([frame], _stream_handle(stream), to_host=False), single=True)

    def submit_batch(
        self,
        frames: Sequence[FrameLike],
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        stream: CudaStream | None = None,
        **options: Unpack[SearchKeywords],
    ) -> Pending[list[Detections]]:
        """As `detect_batch`, but on a GPU it returns at once."""
        search = self.bind(queries, conf, iou, **options)
        return Pending(search.start(frames, _stream_handle(stream), to_host=False), single=False)

    def count(
        self,
        photo: ImageLike,
        boxes: Sequence[Sequence[float]] | Query,
        unlike: Sequence[Sequence[float]] | None = (),
        *,
        name: str = "thing",
        match: str | None = None,
        color: Color = "bgr",
    ) -> Detections:
        """Every object like those in `boxes`, and unlike those in `unlike`: both are in this photo.

        In place of `boxes`, a query counts an object that was cut from another photo.
        """
        warnings: list[str] = []
        picture = to_picture(photo, color, warnings.append)
        self.warning_log.add(warnings)
        negatives = checked_boxes(() if unlike is None else unlike, picture.size, "unlike")
        example = boxes if isinstance(boxes, Query) else checked_boxes(boxes, picture.size, "box")
        found = Tally(self, picture, example, name, match).count(unlike=negatives)
        self.warning_log.add(found.warnings)
        return replace(found, warnings=(*warnings, *found.warnings))

    def stream(
        self,
        sources: Sources,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        **options: Unpack[StreamKeywords],
    ) -> Stream:
        """A `Result` for each frame of one source or several.

        `options` are the fields of `Search` and of `StreamOptions`.
        """
        stream_names = list(declared(StreamOptions))
        for_stream = {name: value for name, value in options.items() if name in stream_names}
        for_search = {name: value for name, value in options.items() if name not in stream_names}
        search = Search.of({"conf": conf, "iou": iou, **for_search}, also_known=stream_names)
        return Stream(self, sources, queries, search, StreamOptions.of(for_stream))

    def close(self) -> None:
        """Free the models. The end of a `with` block does this too."""
        super().close()
        while self._other_models:
            _, model = self._other_models.popitem()
            model.close()

    def _models_for(self, query: Query) -> list[OpenModel]:
        """A query that asks for nothing special goes to this detector's own model."""
        if query.match == "appearance":
            return [self]
        matches = ["instance", "kind", "appearance"] if query.match == "instance" else [query.match]
        return [self.model_for(match) for match in matches]

    def model_for(self, match: str) -> OpenModel:
        """The model that matches by "appearance", "kind" or "instance". It is opened if need be."""
        if self.method.match == match:
            return self
        with self._lock:
            if match not in self._other_models:
                self._other_models[match] = self._open_model(match)
            return self._other_models[match]

    def _open_model(self, match: str) -> OpenModel:
        name = next(name for name, model in MODELS.items() if model.match == match)
        source = self._given.get(match) or name
        if match == "instance":
            model: OpenModel = Judge(source, self._choice)
        else:
            model = OpenModel("detector", source, **self._choice._asdict())
            if model.method.match != match:
                raise JnnError(f"{model} does not match by {match}", f"run jnn-export {name}")
        model.warning_log = self.warning_log
        return model


def _stream_handle(stream: CudaStream | None) -> int | None:
    """From an integer, or a stream of torch, CuPy, PyCUDA or cuda.core."""
    if stream is None:
        return None
    handle = stream
    for attribute in ("cuda_stream", "ptr", "handle"):
        handle = getattr(handle, attribute, handle)
    try:
        return int(cast(SupportsInt, handle))
    except (TypeError, ValueError) as error:
        raise JnnError(f"stream must be a CUDA stream or its handle, not {handle!r}") from error
