"""A recognizer, as the judge of the boxes that detectors propose for `match="instance"`."""

from itertools import zip_longest
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from jnn_deploy._support.files import PathLike
from jnn_deploy.engines.contract import Engine
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.poses import Poses
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.scenes import plain_ground, trimmed
from jnn_deploy.methods.base import Cache
from jnn_deploy.methods.chunked import Chunks
from jnn_deploy.methods.pairs import PairMethod
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.query import Query
from jnn_deploy.search.model import OpenModel

_UPRIGHT = 45.0  # degrees: an object that is turned by more is nearer to a quarter turn
_FAR = (64, 64)  # an example is also shown this small, to match an object that is far away
_UNLIKE_GAIN = 2.0  # a crop's logit is at most this times its lead over the negative examples


class Verdicts(NamedTuple):
    """Both are [crops, queries]."""

    logits: Floats
    examples: NDArray[np.intp]  # the query's picture that the crop is most like


class Judge(OpenModel):
    method: PairMethod

    def __init__(self, engine: PathLike | Engine, choice: EngineChoice) -> None:
        super().__init__("recognizer", engine, **choice._asdict())

    def verdicts(self, frame: Octaves, poses: Poses, queries: tuple[Query, ...]) -> Verdicts:
        """On the crop at each pose, which is embedded once for all the queries."""
        engine = self.engine
        crop_side = 2 * max(self.manifest.frame_input.sizes[0])
        features = self.method.embed(engine, (frame.upright(pose, crop_side) for pose in poses))
        bound = cast(Chunks, self.stacked(queries))
        logits = row.logit(self.method.compare(engine, features, bound))
        counts = [len(self.encoded(query)) for query in queries]
        by_query = np.split(logits, np.cumsum(counts)[:-1], axis=1)
        verdicts = [self._verdict(*pair) for pair in zip(queries, by_query, strict=True)]
        return Verdicts(
            logits=np.column_stack([each.logits for each in verdicts]),
            examples=np.column_stack([each.examples for each in verdicts]),
        )

    def _encode(self, query: Query) -> list[Cache]:
        """Every form of each picture, and then of each negative example."""
        query.refuse_unusable()
        pictures = [trimmed(picture) for picture in (*query.cutouts, *query.unlike)]
        forms = [form for picture in pictures for form in self._forms(picture, query)]
        return [self.engine.encode(form) for form in forms]

    def _forms(self, picture: Image.Image, query: Query) -> list[Image.Image]:
        """A user's own model may tell a 6 from a 9, so it is turned only if that is asked for."""
        forms = [picture]
        if self.method.objects:
            far = picture.copy()
            far.thumbnail(_FAR)
            forms.append(far)
        if self.method.objects or query.turns > 1 or query.rotation > _UPRIGHT:
            forms += [form.rotate(angle, expand=True) for form in forms for angle in (90, 180, 270)]
        if query.mirror:
            forms += [ImageOps.mirror(form) for form in forms]
        return forms

    def _verdict(self, query: Query, logits: Floats) -> Verdicts:
        """For one query, from [crops, its caches]."""
        pictures = len(query.pictures) + len(query.unlike)
        by_picture = logits.reshape(len(logits), pictures, -1).max(2)
        if self.method.objects:
            by_picture += self.method.objects.cut_out_bonus * _are_cut_out(query)
        like, unlike = np.split(by_picture, [len(query.pictures)], axis=1)
        lead = like.max(1) - unlike.max(1, initial=-np.inf)
        return Verdicts(np.minimum(like.max(1), _UNLIKE_GAIN * lead), like.argmax(1))


def _are_cut_out(query: Query) -> NDArray[np.bool_]:
    """For each picture, and then each negative example."""
    pictures = zip_longest([*query.pictures, *query.unlike], query.masks)
    return np.array([bool(mask or plain_ground(picture)) for picture, mask in pictures])
