"""Which entry of a gallery is somewhere in a photo, for a recognizer that is made for objects.

the photo's best turn -> windows of it -> a shortlist, by one vector each
    -> the recognizer's scores -> the finder's second opinion on the best few
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.nms import Indices
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.scenes import trimmed
from jnn_deploy.methods.base import Cache
from jnn_deploy.methods.chunked import Chunks
from jnn_deploy.methods.pairs import Features, PairMethod
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.model import OpenModel

SHORTLIST = 128  # examples that are compared patch by patch
_VERIFIED = 6  # examples that the finder looks for
_MOST_CROPS = 2  # of the finder's boxes, that the recognizer then looks at
_TURNS = (0, 90, 180, 270)  # degrees
_UPRIGHT_BONUS = 1.0  # in logits: another turn of the photo must match better by this much
_WINDOWS = (  # as shares of the photo, beside the whole of it
    (0.15, 0.15, 0.85, 0.85),
    (0.25, 0.05, 0.75, 0.95),
    (0.0, 0.0, 0.6, 0.6),
    (0.4, 0.0, 1.0, 0.6),
    (0.0, 0.4, 0.6, 1.0),
    (0.4, 0.4, 1.0, 1.0),
)
_PHOTO_SIDE = 512  # a larger photo is made smaller
_LEAST_OBJECT = 0.15  # of the photo's longer side
_ROTATION = 30.0  # degrees, by which something that is held may be turned
_FINDER_FLOOR = -6.0  # the logit of an example that the finder did not see
_FINDER_WEIGHT = 0.5


class Example(NamedTuple):
    entry: Query
    number: int  # among the entry's pictures
    cache: Cache


@dataclass(frozen=True, eq=False)
class BoundGallery:
    examples: Sequence[Example]  # of all entries, in a row
    vectors: Floats  # one for each
    chunks: Chunks | None  # all the caches, stacked, if there are too few to need a shortlist


class GalleryMatcher:
    def __init__(self, engine: Engine, finder_choice: EngineChoice) -> None:
        assert isinstance(engine.method, PairMethod)
        self._engine = engine
        self._method = engine.method
        self._finder = OpenModel("detector", None, **finder_choice._asdict())
        self._finder.warning_log.enabled = False  # its advice is for those who search with it
        self._finder_queries = weakref.WeakKeyDictionary[Query, dict[int, Query | None]]()

    def encode(self, entry: Query) -> list[Cache]:
        """In FP16, since a large gallery's patches take much memory."""
        caches = [self._engine.encode(trimmed(picture)) for picture in entry.cutouts]
        return [{name: x.astype(np.float16) for name, x in cache.items()} for cache in caches]

    def bind(self, entries: Sequence[Query], caches: Sequence[Sequence[Cache]]) -> BoundGallery:
        examples = [
            Example(entry, number, cache)
            for entry, own_caches in zip(entries, caches, strict=True)
            for number, cache in enumerate(own_caches)
        ]
        vectors = np.array([self._method.vector(each.cache) for each in examples], np.float32)
        chunks = self._stacked(examples) if len(examples) <= SHORTLIST else None
        return BoundGallery(examples, vectors, chunks)

    def scores(self, photo: Image.Image, gallery: BoundGallery) -> Floats:
        """For each example. One that is not shortlisted scores 0."""
        photo.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
        turned = [photo.rotate(angle, expand=True) for angle in _TURNS]
        wholes = self._method.embed(self._engine, turned)
        turn = self._best_turn(wholes, gallery)
        photo = turned[turn]
        corner_scales = np.tile(photo.size, 2)
        windows = (photo.crop(tuple(corner_scales * box)) for box in _WINDOWS)
        features = [wholes[turn], *self._method.embed(self._engine, windows)]

        shortlist, chunks = self._shortlist(features, gallery)
        examples = [gallery.examples[number] for number in shortlist]
        logits = self._logits(features, chunks)

        found = self._find(photo, {int(n): examples[n] for n in _best(logits, _VERIFIED)})
        finder_logits = np.full(len(examples), _FINDER_FLOOR, np.float32)
        np.maximum.at(finder_logits, found[:, row.QUERY].astype(int), found[:, row.LOGIT])
        poses = found[found[:, row.LOGIT] > 0][:_MOST_CROPS, row.POSE]
        if len(poses):
            octaves = Octaves.of(photo)
            crops = (octaves.upright(pose, _PHOTO_SIDE) for pose in poses)
            in_crops = self._logits(self._method.embed(self._engine, crops), chunks)
            logits = np.maximum(logits, in_crops)

        scores = np.zeros(len(gallery.examples), np.float32)
        scores[shortlist] = row.sigmoid(logits + _FINDER_WEIGHT * finder_logits)
        return scores

    def close(self) -> None:
        self._finder.close()

    def _best_turn(self, wholes: list[Features], gallery: BoundGallery) -> int:
        """The one of `_TURNS` in which the photo is most like any example."""
        _, chunks = self._shortlist(wholes, gallery)
        logits = row.logit(self._method.compare(self._engine, wholes, chunks).max(1))
        logits[0] += _UPRIGHT_BONUS
        return int(logits.argmax())

    def _shortlist(self, features: list[Features], gallery: BoundGallery) -> tuple[Indices, Chunks]:
        """The examples that are worth comparing, in the gallery's order, and their caches."""
        if gallery.chunks:
            return np.arange(len(gallery.examples)), gallery.chunks
        vectors = np.array([self._method.vector(each) for each in features])
        numbers = np.sort(_best((vectors @ gallery.vectors.T).max(0), SHORTLIST))
        return numbers, self._stacked([gallery.examples[number] for number in numbers])

    def _stacked(self, examples: Sequence[Example]) -> Chunks:
        caches = [{name: x.astype(np.float32) for name, x in e.cache.items()} for e in examples]
        return self._method.bind(self._engine, [caches])

    def _logits(self, features: list[Features], chunks: Chunks) -> Floats:
        """Each example's, in the part of the photo that it is most like."""
        return row.logit(self._method.compare(self._engine, features, chunks).max(0))

    def _find(self, photo: Image.Image, examples: dict[int, Example]) -> Rows:
        """The finder's rows, best first. Their QUERY is a key of `examples`."""
        queries = {key: self._finder_query(example) for key, example in examples.items()}
        usable = {key: query for key, query in queries.items() if query}
        options = Search(
            conf=float(row.sigmoid(np.array(_FINDER_FLOOR))),
            exclusive=False,
            min_size=max(24, _LEAST_OBJECT * max(photo.size)),
        )
        search = BoundSearch(self._finder, lambda query: [self._finder], usable, options)
        (rows,) = search.submit([photo]).wait()
        return rows

    def _finder_query(self, example: Example) -> Query | None:
        """The same one each time, so that the finder keeps its caches."""
        known = self._finder_queries.setdefault(example.entry, {})
        if example.number not in known:
            known.setdefault(example.number, _as_finder_query(example))
        return known[example.number]


def _as_finder_query(example: Example) -> Query | None:
    """None for a picture that is too small or plain for the finder."""
    picture = trimmed(example.entry.cutouts[example.number])
    query = Query.of(picture, example.entry.name, rotation=_ROTATION)
    try:
        query.refuse_unusable()
    except JnnError:
        return None
    return query


def _best(scores: Floats, count: int) -> Indices:
    return np.argsort(-scores, kind="stable")[:count]
