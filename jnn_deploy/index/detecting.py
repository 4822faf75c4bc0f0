"""The ordinary search of one frame, with its stored regions in place of the kinds model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from jnn_deploy.detector import Detector
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.geometry.suppression import suppressed
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.index.catalogue import Catalogue
from jnn_deploy.index.packing import Packer
from jnn_deploy.index.ranking import Hit
from jnn_deploy.methods.base import Job
from jnn_deploy.methods.regions.method import QueryTerms, RegionMethod
from jnn_deploy.methods.regions.stored import Scorer, passing_rows
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.bound_model import BoundModel
from jnn_deploy.search.nearest import FLOOR

_LOWEST_FLOOR = 1e-6  # of a candidate, when the best are wanted whatever their score


class FrameDetector:
    """A query's class id is its place in the list, here and in `scorer`."""

    def __init__(
        self,
        catalogue: Catalogue,
        packer: Packer,
        detector: Detector,
        queries: Sequence[Query],
        options: Search,
        keeps_weak: bool,
    ) -> None:
        self.packer = packer
        self.search = detector.bind_ids(dict(enumerate(queries)), options)
        self.thresholds = self.search.thresholds
        self._catalogue = catalogue
        self._floor = _LOWEST_FLOOR if keeps_weak else FLOOR

        kinds = detector.model_for("kind")
        bound = kinds.stacked(tuple(map(_for_kinds_model, queries)))
        self.scorer = Scorer(kinds.engine, cast(QueryTerms, bound))
        by_kind = {n: query for n, query in enumerate(queries) if query.match == "kind"}
        self._search_by_kind = self.search
        if 0 < len(by_kind) < len(queries):
            without_finder = replace(options, refine=False)
            self._search_by_kind = detector.bind_ids(by_kind, without_finder, self.search.names)

    def without_pictures(self, frames: Sequence[int]) -> Iterator[Hit]:
        """For the queries by words or kind alone."""
        return self._hits(self._search_by_kind, frames, pixels=None)

    def with_picture(self, frame: int, pixels: Pixels) -> Iterator[Hit]:
        return self._hits(self.search, [frame], pixels)

    def _hits(
        self, search: BoundSearch, ids: Sequence[int], pixels: Pixels | None
    ) -> Iterator[Hit]:
        """Less the frames that have been removed."""
        frames = self._catalogue.frames(ids)
        contents = self._catalogue.contents({each.info.content for each in frames.values()})
        regions = self.packer.unpack([each.regions for each in frames.values()])
        logits = self.scorer.logits(regions)
        end = 0
        for frame, (info, packed, thumbnail) in frames.items():
            start = end
            end += self.packer.count(packed)
            if info.content in contents:
                size = np.array([info.width, info.height] * 2, np.float32)
                by_kind = partial(_rows, regions.boxes[start:end] * size, logits[start:end])
                found = search.with_rows_by_kind(pixels, by_kind, self._floor)
                yield Hit(frame, info, contents[info.content], found, thumbnail)


def _rows(boxes: Floats, logits: Floats, model: BoundModel, job: Job) -> Rows:
    """What that model's engine would have found."""
    conf = cast(Floats, job.conf)
    rows = passing_rows(boxes, logits[:, model.class_ids], conf, bool(job.search.exclusive))
    for rule, limit in cast(RegionMethod, model.engine.method).suppression(job):
        rows = suppressed(rows, rule, cast(float, limit))
    return rows


def _for_kinds_model(query: Query) -> Query:
    if query.match != "appearance":
        return query
    return Query(query.name, query.pictures, masks=query.masks, match="kind")
