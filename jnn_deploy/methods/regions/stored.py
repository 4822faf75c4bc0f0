"""Regions that an index keeps: choosing them in a frame, and scoring them without that frame."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.views import View
from jnn_deploy.methods.base import Runner, read_spec
from jnn_deploy.methods.regions.method import QueryTerms, match_settings
from jnn_deploy.methods.regions.spec import RegionsSpec

_OBJECTNESS = 2  # its column in a region's facts
_MIXING = 0.5  # the softmax temperature over nouns in the match graph
_LEAST_SHARE = 1e-18  # of a noun in a query: it keeps the logarithm finite
# A cosine is not linear in `linear_features`, so it is expanded around these values.
_USUAL_SCALE = 11.5
_USUAL_COSINE = 0.6


class Regions(NamedTuple):
    """See models/kinds/arithmetic.py. Each field has a row for each region."""

    boxes: Floats  # in shares of the frame
    vectors: Floats
    facts: Floats  # shift, scale and objectness
    nouns: NDArray[np.integer]  # the number of its best noun

    @classmethod
    def joined(cls, parts: Sequence["Regions"]) -> "Regions":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def at(self, rows: NDArray[np.intp]) -> "Regions":
        return Regions(self.boxes[rows], self.vectors[rows], self.facts[rows], self.nouns[rows])

    @property
    def objectness(self) -> Floats:
        return self.facts[:, _OBJECTNESS]

    def linear_features(self) -> Floats:
        """A query's logit is about the product of these with its `Probe.weights`."""
        shift, scale, objectness = np.hsplit(self.facts, 3)
        return np.hstack([self.vectors * scale, shift * scale, objectness, scale])


class Probe(NamedTuple):
    """Two rough ways to rank regions for a query. Each finds some that the other misses."""

    weights: Floats
    # For a query that stands for several nouns: what to add to a region's objectness, by its noun.
    by_noun: Floats | None


def best_regions(
    engine: Runner, pixels: Pixels, view: View, size: tuple[int, int], count: int
) -> Regions:
    """Those most like an object, in one view of a frame of that size. `pixels` are resized."""
    outputs = engine.run("frame", {"frames": pixels})
    scale, origin, least, most, owned_from, owned_to = match_settings(view, False)["mapping"]
    corners = (outputs["boxes"].reshape(-1, 2, 2) * scale + origin).clip(least, most)
    centres = corners.mean(1)
    has_area = corners[:, 1] > corners[:, 0]
    usable = np.flatnonzero((has_area & (centres > owned_from) & (centres < owned_to)).all(1))
    best = usable[np.argsort(-outputs["facts"][usable, _OBJECTNESS], kind="stable")[:count]]
    return Regions(
        boxes=(corners[best] / size).reshape(-1, 4).astype(np.float32),
        vectors=outputs["vectors"][best],
        facts=outputs["facts"][best],
        nouns=outputs["products"][best].argmax(1),
    )


class ModelVectors(NamedTuple):
    nouns: Floats  # [depth, nouns]
    mean: Floats  # of an average region

    @classmethod
    def of(cls, engine: Runner) -> "ModelVectors":
        content = engine.asset("vectors")
        if content is None:
            raise JnnError(
                "this export of the kinds model lacks a file that an index needs",
                "run jnn-export kinds --force",
            )
        with np.load(io.BytesIO(content)) as arrays:
            return cls(arrays["nouns"], arrays["mean"])


class Scorer:
    """The match graph, run on regions from any number of frames."""

    def __init__(self, engine: Runner, bound: QueryTerms) -> None:
        self._engine = engine
        self._bound = bound
        self._vectors = ModelVectors.of(engine)
        self._needs_nouns = bool(bound.shares.any())

    def logits(self, regions: Regions) -> Floats:
        """[regions, queries]."""
        inputs = self._blank_inputs()
        room = len(inputs["vectors"])
        logits = np.empty((len(regions.vectors), self._bound.queries), np.float32)
        for start in range(0, len(logits), room):
            part = slice(start, start + room)
            vectors = regions.vectors[part]
            count = len(vectors)
            inputs["vectors"][:count] = vectors
            inputs["facts"][:count] = regions.facts[part]
            if self._needs_nouns:
                np.matmul(vectors, self._vectors.nouns, out=inputs["products"][:count])
            outputs = self._engine.run("match", {**inputs, **self._bound.tensors})
            logits[part] = outputs["logits"][:count]
        return logits

    def probe(self, query: int) -> Probe:
        """From the query's terms, which `examples._terms` lays out. Negatives are left out."""
        terms = self._bound.terms[query, 0]
        shares = self._bound.shares[query, 0]
        words, picture = np.split(terms[:-4], 2)
        shift_weight, objectness_weight, _, nouns_weight = terms[-4:]
        by_noun = None
        if shares.any():
            words = words + nouns_weight * (self._vectors.nouns @ shares) / shares.sum()
            shift_weight = shift_weight + nouns_weight
            by_noun = _MIXING * np.log(shares.clip(_LEAST_SHARE))
        picture = picture / _USUAL_SCALE
        scale_weight = -(self._vectors.mean @ picture + _USUAL_COSINE * np.linalg.norm(picture))
        scalars = [shift_weight, objectness_weight, scale_weight]
        return Probe(np.concatenate([words + picture, scalars], dtype=np.float32), by_noun)

    def _blank_inputs(self) -> dict[str, Floats]:
        """With no boxes the graph gives no rows, and only its logits are of use."""
        manifest = self._engine.manifest
        width, height = manifest.frame_input.typical_size
        sizes = {"regions": width * height // read_spec(manifest, RegionsSpec).patch ** 2}
        sizes["queries"] = self._bound.queries
        return {
            tensor.name: np.zeros(tensor.sized(sizes), np.float32)
            for tensor in manifest.graphs["match"].inputs
            if tensor.name not in self._bound.tensors
        }


def passing_rows(boxes: Floats, logits: Floats, conf: Floats, exclusive: bool) -> Rows:
    """The rows that the match graph makes of one frame's logits, and each query's best one too."""
    if not len(boxes):
        return row.no_rows()
    passed = (row.sigmoid(logits) > conf) | (logits == logits.max(0))
    if exclusive:
        passed &= logits == logits.max(1, keepdims=True)
    regions, queries = np.nonzero(passed)
    rows = row.make_rows(boxes[regions], logits[passed], queries, np.zeros_like(queries))
    rows[:, row.GROUP] = queries
    return rows
