"""Which entry of a gallery is somewhere in a photo, for a recognizer that is made for objects.

windows of the photo -> a shortlist, by one vector each -> the recognizer's scores
    -> the finder's second opinion on the best few
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.scenes import trimmed
from jnn_deploy.methods.base import Cache
from jnn_deploy.methods.pairs import Features, PairMethod
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.model import OpenModel

Indices = NDArray[np.intp]

SHORTLIST = 128  # examples that are compared patch by patch
_VERIFIED = 6  # examples that the finder looks for
_MOST_CROPS = 2  # of the finder's boxes, that the recognizer then looks at
_WINDOWS = (  # as shares of the photo
    (0.0, 0.0, 1.0, 1.0),
    (0.15, 0.15, 0.85, 0.85),
    (0.25, 0.05, 0.75, 0.95),
    (0.0, 0.0, 0.6, 0.6),
    (0.4, 0.0, 1.0, 0.6),
    (0.0, 0.4, 0.6, 1.0),
    (0.4, 0.4, 1.0, 1.0),
)
_PHOTO = (512, 512)  # a larger photo is made smaller
_LEAST_OBJECT = 0.15  # of the photo's longer side
_ROTATION = 30.0  # degrees, by which something that is held may be turned
_FINDER_FLOOR = -6.0  # the logit of an example that the finder did not see
_FINDER_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The examples of all entries, in a row."""

    pictures: Sequence[tuple[Query, int]]  # each one's entry, and its number in that
    caches: Sequence[Cache]
    vectors: Floats  # [examples, length]


class Spotter:
    def __init__(self, engine: Engine, choice: EngineChoice) -> None:
        assert isinstance(engine.method, PairMethod)
        self._engine = engine
        self._method = engine.method
        self._finder = OpenModel("detector", None, "auto", "auto", choice.device, choice.threads)
        self._finder_queries = weakref.WeakKeyDictionary[Query, dict[int, Query | None]]()

    def encode(self, entry: Query) -> list[Cache]:
        """In FP16, since a large gallery's patches take much memory."""
        caches = [self._engine.encode(trimmed(picture)) for picture in entry.cutouts]
        return [{name: x.astype(np.float16) for name, x in cache.items()} for cache in caches]

    def catalogue(self, entries: Sequence[Query], caches: Sequence[Sequence[Cache]]) -> Catalogue:
        in_a_row = [cache for own in caches for cache in own]
        return Catalogue(
            pictures=[(entry, n) for entry in entries for n in range(len(entry.pictures))],
            caches=in_a_row,
            vectors=np.array([self._method.vector(cache) for cache in in_a_row], np.float32),
        )

    def scores(self, photo: Image.Image, catalogue: Catalogue) -> Floats:
        """For each example. One that is not shortlisted scores 0."""
        photo.thumbnail(_PHOTO)
        windows = (photo.crop(tuple(np.multiply(box, photo.size * 2))) for box in _WINDOWS)
        features = self._method.embed(self._engine, windows)
        likeness = np.array([self._method.vector(each) for each in features]) @ catalogue.vectors.T
        shortlist = _best(likeness.max(0), SHORTLIST)
        logits = self._logits(features, catalogue, shortlist)

        leading = _best(logits, _VERIFIED)
        found = self._find(photo, catalogue, shortlist[leading])
        finder_logits = np.full(len(shortlist), _FINDER_FLOOR, np.float32)
        np.maximum.at(finder_logits, leading[found[:, row.QUERY].astype(int)], found[:, row.LOGIT])
        poses = found[found[:, row.LOGIT] > 0][:_MOST_CROPS, row.POSE]
        if len(poses):
            octaves = Octaves.of(photo)
            crops = self._method.embed(self._engine, (octaves.upright(p, 512) for p in poses))
            logits = np.maximum(logits, self._logits(crops, catalogue, shortlist))

        scores = np.zeros(len(catalogue.caches), np.float32)
        scores[shortlist] = row.sigmoid(logits + _FINDER_WEIGHT * finder_logits)
        return scores

    def close(self) -> None:
        self._finder.close()

    def _logits(self, features: list[Features], catalogue: Catalogue, examples: Indices) -> Floats:
        """Each example's, in the part of the photo that it is most like."""
        caches = [
            {name: x.astype(np.float32) for name, x in catalogue.caches[example].items()}
            for example in examples
        ]
        bound = self._method.bind(self._engine, [caches])
        return row.logit(self._method.compare(self._engine, features, bound).max(0))

    def _find(self, photo: Image.Image, catalogue: Catalogue, examples: Indices) -> Rows:
        """The finder's rows, best first. QUERY is a position in `examples`."""
        queries = {n: self._finder_query(*catalogue.pictures[x]) for n, x in enumerate(examples)}
        options = Search(
            conf=float(row.sigmoid(np.array(_FINDER_FLOOR))),
            exclusive=False,
            min_size=max(24, _LEAST_OBJECT * max(photo.size)),
        )
        usable = {number: query for number, query in queries.items() if query}
        search = BoundSearch(self._finder, lambda query: [self._finder], usable, options)
        (rows,) = search.submit([photo]).wait()
        return rows

    def _finder_query(self, entry: Query, number: int) -> Query | None:
        """None for a picture that is too small or plain for the finder."""
        known = self._finder_queries.setdefault(entry, {})
        if number not in known:
            query = Query.of(trimmed(entry.cutouts[number]), entry.name, rotation=_ROTATION)
            known[number] = None
            with suppress(JnnError):
                query.refuse_unusable()
                known[number] = query
        return known[number]


def _best(scores: Floats, count: int) -> Indices:
    return np.argsort(-scores, kind="stable")[:count]
