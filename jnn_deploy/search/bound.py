"""A bound search: queries and options, made ready once and called for each frame.

frames -> each model's engine (bound_model.py) -> the stages (stages.py) -> rows
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.bundle.named import reference_to
from jnn_deploy.detections import Detections
from jnn_deploy.engines.contract import Engine, Handle
from jnn_deploy.engines.crowds import MOST_OBJECTS
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Rows
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.views import Rect
from jnn_deploy.methods.base import Job
from jnn_deploy.methods.ops import A, Ops
from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query, names_of
from jnn_deploy.search.bound_model import BoundModel, size_of
from jnn_deploy.search.judge import Judge
from jnn_deploy.search.model import OpenModel
from jnn_deploy.search.nearest import Found
from jnn_deploy.search.stage import StageContext
from jnn_deploy.search.stages import NearestChain, SearchHandle, StageChain, StagedHandle

MAX_BATCH = 1024
_MOST_KEPT_SIZES = 64  # of frames, whose warnings are not worked out again
_TOO_MANY = (
    f"There are more than {MOST_OBJECTS:,} objects, and only that many are reported. "
    "Search the picture in parts, with --roi (roi)."
)
_NO_ROOM = (
    "There are more objects than this search has room for, and only the best are reported. "
    "Search in parts, with --roi (roi)."
)


class Searching(NamedTuple):
    """Frames whose search has been started."""

    handle: SearchHandle
    search: "BoundSearch"
    warnings: Sequence[Sequence[str]]  # for each frame

    def detections(self) -> list[Detections]:
        """Waits for them."""
        return [
            self.search.detections_of(found, warnings)
            for found, warnings in zip(self.handle.found(), self.warnings, strict=True)
        ]


class BoundSearch:
    """It never changes, so threads can share it. In its rows, QUERY is a class id."""

    def __init__(
        self,
        own: OpenModel,
        models_for: Callable[[Query], Sequence[OpenModel]],
        queries: Mapping[int, Query],
        options: Search,
        names: Mapping[int, str] | None = None,
    ) -> None:
        """`queries` are by class id. Of a query's models, the first gives its score."""
        self.queries = queries
        self.options = options
        self.names = names or dict(zip(queries, names_of(list(queries.values())), strict=True))
        self._own = own
        self._models_for = models_for
        self.warning_log = own.warning_log
        self._warnings_by_size: dict[tuple[int, int], tuple[str, ...]] = {}

        models_by_class = {class_id: models_for(query) for class_id, query in queries.items()}
        used = list(dict.fromkeys(model for each in models_by_class.values() for model in each))
        self._judge = next((model for model in used if isinstance(model, Judge)), None)
        detectors = [model for model in used if model is not self._judge]
        stays_unopened = own.awaits_use and bool(detectors) and own not in detectors
        self.engine = detectors[0].engine if stays_unopened else own.engine  # it takes the frames
        _check_supported(options, detectors or [own])
        self.conf: dict[int, float] = {}
        self.reported_conf: dict[int, float] = {}  # the same, unless weaker boxes are to be blurred
        for class_id, query in queries.items():
            usual = models_by_class[class_id][0].manifest.conf
            lowered = min(usual, options.blur_conf or usual)
            self.conf[class_id] = _threshold(query, options, default=lowered)
            self.reported_conf[class_id] = _threshold(query, options, default=usual)
        instances = {n: query for n, query in queries.items() if query.match == "instance"}
        if self._judge:  # now, so that a bad example is refused before any frame is read
            for query in instances.values():
                self._judge.encoded(query)
        self._models = [each for model in detectors for each in self._bind(model, models_by_class)]
        context = StageContext(
            models=self._models,
            options=options,
            conf=self.conf,
            iou=own.manifest.iou if options.iou is None else options.iou,
            judge=self._judge,
            instances=instances,
        )
        self._chain = StageChain(context)
        self._nearest_chain = NearestChain(context)
        self.floors = self._nearest_chain.context.conf  # from which a best candidate is known

    def __call__(self, frame: object) -> Detections:
        """`frame` is anything that `Detector.detect` takes."""
        return self.start([frame]).detections()[0]

    @property
    def thresholds(self) -> dict[int, float]:
        """As logits, by class id."""
        conf = np.clip(list(self.conf.values()), 1e-9, 1 - 1e-9)
        logits = np.log(conf / (1 - conf))
        return dict(zip(self.conf, logits.tolist(), strict=True))

    @cached_property
    def model(self) -> str | None:
        """What opens its own model again, unless that is the shipped one."""
        bundle = None if self._own.awaits_use else self._own.engine.backend.bundle
        return None if bundle is None else reference_to(bundle.path)

    @cached_property
    def identity(self) -> str | None:
        """What opens its judge again, if that is a recognizer of the user's own."""
        bundle = self._judge.engine.backend.bundle if self._judge else None
        reference = None if bundle is None else reference_to(bundle.path)
        return None if reference == "identity" else reference

    @cached_property
    def query_options(self) -> dict[str, dict[str, object]]:
        """By name: the options, other than defaults, of each query that has pictures."""
        pictured = {n: query for n, query in self.queries.items() if query.pictures}
        options = {self.names[n]: as_keywords(query) for n, query in pictured.items()}
        return {name: each for name, each in options.items() if each}

    @cached_property
    def search_options(self) -> dict[str, object]:
        """Those, other than defaults, that it takes to find the same boxes again."""
        options = as_keywords(self.options)
        return {name: value for name, value in options.items() if name not in ("conf", "color")}

    @cached_property
    def for_video(self) -> "BoundSearch":
        """The same search, as it is made on the frames of a video."""
        options = replace(self.options, is_video=True)
        return BoundSearch(self._own, self._models_for, self.queries, options, self.names)

    @cached_property
    def exclusive_classes(self) -> list[int]:
        """The class ids of which no two may have a box on one object."""
        models = [model for model in self._models if model.options.exclusive]
        class_ids = [class_id for model in models for class_id in model.class_ids.tolist()]
        if self._chain.context.instances_compete:
            class_ids += self._chain.context.instances
        return class_ids

    @property
    def engines(self) -> list[Engine]:
        return [model.engine for model in self._models] or [self.engine]

    @property
    def verifiable(self) -> set[int]:
        """The class ids that `follow` takes."""
        tracked = {each for model in self._tracking_models for each in model.class_ids.tolist()}
        return tracked - set(self._chain.context.instances)

    def start(
        self, frames: Sequence[object], stream: int | None = None, to_host: bool = True
    ) -> Searching:
        """Start a search of each frame. They are being made on the CUDA `stream`.

        Without `to_host`, results may stay on a GPU, so it gives no rows under the threshold.
        """
        ready, warnings = self._take(frames)
        may_stay_on_gpu = not to_host and self.engine.stream is not None
        chain = self._chain if may_stay_on_gpu else self._nearest_chain
        return Searching(self._submit(chain, ready, stream), self, warnings)

    def submit(
        self,
        frames: Sequence[object],
        stream: int | None = None,
        within: Rect | None = None,
        rejections: Rejections | None = None,
    ) -> SearchHandle:
        """As `start`, for a caller that wants the rows.

        With `within`, a model that can saves time by searching only there. `rejections` go with a
        single frame.
        """
        ready, _ = self._take(frames)
        return self._submit(self._nearest_chain, ready, stream, within, rejections)

    def _take(self, frames: Sequence[object]) -> tuple[list[AnyFrame], list[list[str]]]:
        """The frames as the engine takes them, and the warnings about each."""
        if len(frames) > MAX_BATCH:
            raise JnnError(f"give at most {MAX_BATCH:,} frames at a time, not {len(frames):,}")
        ready = []
        all_warnings = []
        for frame in frames:
            warnings: list[str] = []
            ready.append(self.engine.take(frame, self.options.color, warn=warnings.append))
            self.warning_log.add(warnings)
            all_warnings.append([*warnings, *self.warnings(size_of(ready[-1]))])
        return ready, all_warnings

    def _submit(
        self,
        chain: StageChain,
        ready: list[AnyFrame],
        stream: int | None,
        within: Rect | None = None,
        rejections: Rejections | None = None,
    ) -> SearchHandle:
        if not (ready and self._models):
            return SearchHandle([row.no_rows() for _ in ready])
        handles = []
        for model in self._models:
            if within:
                model = model.narrowed(size_of(ready[0]), within)
            job = chain.job_for(model)._replace(rejections=rejections)
            handles.append(model.engine.submit(ready, model.bound, job, stream))
        return StagedHandle(self.engine, chain, handles, ready)

    def with_rows_by_kind(
        self, frame: Pixels | None, by_kind: Callable[[BoundModel, Job], Rows], floor: float
    ) -> Found:
        """One frame, for which `by_kind` stands in for the kinds model's engine.

        Queries by kind need no `frame`. A best candidate is known from a score of `floor`.
        """
        chain = NearestChain(self._chain.context, floor)
        frames = [cast(AnyFrame, frame)]
        handles = []
        for model in self._models:
            job = chain.job_for(model)
            if model.engine.method.match == "kind":
                handles.append(Handle([by_kind(model, job)]))
            else:
                handles.append(model.engine.submit(frames, model.bound, job))
        (found,) = StagedHandle(self.engine, chain, handles, frames).found()
        return found

    def follow(
        self, frames: Sequence[AnyFrame], expected: Sequence[Rows], conf: Mapping[int, float]
    ) -> list[Rows]:
        """Verify objects where each frame's `expected` rows put them, and search nowhere else."""
        (model,) = self._tracking_models
        chain = StageChain(replace(self._chain.context, models=[model], conf=conf, instances={}))
        found = model.verify(frames, expected, chain.job_for(model))
        return [chain.finish(frame, [rows]) for frame, rows in zip(frames, found, strict=True)]

    def warnings(self, size: tuple[int, int]) -> tuple[str, ...]:
        """About what it cannot find in frames of that size."""
        warnings = self._warnings_by_size.get(size)
        if warnings is None:
            each = (model.warnings(self.names, size) for model in self._models)
            warnings = tuple(itertools.chain.from_iterable(each))
            if len(self._warnings_by_size) < _MOST_KEPT_SIZES:
                self._warnings_by_size[size] = warnings
            self.warning_log.add(warnings)
        return warnings

    def detections_of(self, found: Found, warnings: Sequence[str]) -> Detections:
        cut_off = []
        if len(found.rows) > MOST_OBJECTS:
            cut_off = [_TOO_MANY]
        elif found.overflowed:
            cut_off = [_NO_ROOM]
        self.warning_log.add(cut_off)
        rows = found.rows[:MOST_OBJECTS]
        return Detections.from_rows(rows, self.names, [*warnings, *cut_off], found.best)

    def traced(self, ops: Ops[A]) -> tuple[list[A], NDArray[np.int64]]:
        """The tables that its one model makes with these primitives, and its queries' class ids."""
        (model,) = self._models
        tables = model.engine.method.search(ops, model.bound, model.job(self.conf))
        assert isinstance(tables, list)
        return tables, model.class_ids

    @property
    def _tracking_models(self) -> list[BoundModel]:
        instances = self._chain.context.instances.keys()
        models = [model for model in self._models if model.engine.method.follows]
        return [model for model in models if set(model.class_ids.tolist()) - instances]

    def _bind(
        self, model: OpenModel, models_by_class: Mapping[int, Sequence[OpenModel]]
    ) -> list[BoundModel]:
        """Proposals by appearance get a search of their own, since they must have no rivals."""
        method = model.engine.method
        exclusive = self.options.exclusive
        if exclusive is None:
            exclusive = method.exclusive_by_default
        class_ids = [class_id for class_id, models in models_by_class.items() if model in models]
        proposing = [n for n in class_ids if self.queries[n].match == "instance"]
        if method.match == "kind" or not exclusive:
            proposing = []  # they share its one search
        others = [class_id for class_id in class_ids if class_id not in proposing]
        groups = [(others, exclusive), (proposing, False)]
        return [self._bind_group(model, ids, rivals) for ids, rivals in groups if ids]

    def _bind_group(self, model: OpenModel, class_ids: list[int], exclusive: bool) -> BoundModel:
        queries = self.queries
        # By name, so that no tie between two queries depends on the user's order.
        class_ids.sort(key=lambda class_id: (queries[class_id].name, queries[class_id].digest))
        bound = model.stacked(tuple(queries[class_id] for class_id in class_ids))
        options = replace(self.options, exclusive=exclusive)
        return BoundModel(model.engine, bound, np.array(class_ids, np.int64), options)


def _check_supported(options: Search, models: Sequence[OpenModel]) -> None:
    """An option is refused only if none of the models supports it."""
    methods = [model.engine.method for model in models]
    for name, value in (("min_size", options.min_size), ("refine", options.refine)):
        if not any(name in method.supported_options for method in methods):
            methods[0].check({name: value})


def _threshold(query: Query, options: Search, default: float) -> float:
    if query.conf is not None:
        return query.conf
    if options.conf is not None:
        return options.conf
    return default
