"""A recognizer, as the judge of the boxes that detectors propose for `match="instance"`."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from jnn_deploy._support.files import PathLike
from jnn_deploy.engines.contract import Engine
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.poses import Poses
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.scenes import background_colour, trimmed
from jnn_deploy.methods.base import Cache
from jnn_deploy.methods.chunked import Chunks
from jnn_deploy.methods.pairs import Features, PairMethod
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.query import Query
from jnn_deploy.search.model import OpenModel

_EIGHTH_TURN = 45.0  # degrees: an object that is turned by more is nearer to a quarter turn
_FAR = (64, 64)  # an example is also shown this small, to match an object that is far away
_UNLIKE_GAIN = 2.0  # a crop's logit is at most this times its lead over the negative examples
_REJECTED = -16.0  # the logit of one that is more like a negative example


class Verdicts(NamedTuple):
    """For each crop."""

    logits: Floats
    examples: NDArray[np.intp]  # the query's picture that it is most like


class _BoundQuery(NamedTuple):
    chunks: Chunks
    bonuses: Floats  # in logits: for each picture, and then each negative example


class Judge(OpenModel):
    method: PairMethod

    def __init__(self, engine: PathLike | Engine, choice: EngineChoice) -> None:
        super().__init__("recognizer", engine, **choice._asdict())
        self._queries = weakref.WeakKeyDictionary[Query, _BoundQuery]()

    def embed(self, frame: Octaves, poses: Poses) -> list[Features]:
        """The crop at each pose."""
        side = 2 * max(self.manifest.frame_input.sizes[0])
        return self.method.embed(self.engine, (frame.upright(pose, side) for pose in poses))

    def verdicts(self, crops: Sequence[Features], query: Query) -> Verdicts:
        chunks, bonuses = self._bound_query(query)
        by_variant = row.logit(self.method.compare(self.engine, crops, chunks))
        by_picture = by_variant.reshape(len(crops), len(bonuses), -1).max(2) + bonuses
        like, unlike = np.split(by_picture, [len(query.pictures)], axis=1)
        lead = like.max(1) - unlike.max(1, initial=-np.inf)
        logits = np.where(lead > 0, np.minimum(like.max(1), _UNLIKE_GAIN * lead), _REJECTED)
        return Verdicts(logits, like.argmax(1))

    def close(self) -> None:
        super().close()
        self._queries.clear()

    def _bound_query(self, query: Query) -> _BoundQuery:
        with self._lock:
            if query not in self._queries:
                chunks = self.method.bind(self.engine, [self.encoded(query)])
                self._queries[query] = _BoundQuery(chunks, self._bonuses(query))
            return self._queries[query]

    def _bonuses(self, query: Query) -> Floats:
        bonus = self.method.objects.cut_out_bonus if self.method.objects else 0
        are_cut_out = [
            picture.mode == "RGBA" or background_colour(picture) is not None
            for picture in (*query.cutouts, *query.unlike)
        ]
        return bonus * np.array(are_cut_out, np.float32)

    def _encode(self, query: Query) -> list[Cache]:
        """Every variant of each picture, and then of each negative example."""
        query.refuse_unusable()
        pictures = [trimmed(picture) for picture in (*query.cutouts, *query.unlike)]
        variants = [variant for picture in pictures for variant in self._variants(picture, query)]
        return [self.engine.encode(variant) for variant in variants]

    def _variants(self, picture: Image.Image, query: Query) -> list[Image.Image]:
        """A user's own model may tell a 6 from a 9, so it is turned only if that is asked for."""
        variants = [picture]
        if self.method.objects:
            far = picture.copy()
            far.thumbnail(_FAR)
            variants.append(far)
        if self.method.objects or query.turns > 1 or query.rotation > _EIGHTH_TURN:
            variants += [
                variant.rotate(angle, expand=True)
                for variant in variants
                for angle in (90, 180, 270)
            ]
        if query.mirror:
            variants += [ImageOps.mirror(variant) for variant in variants]
        return variants
