"""A recognizer: one score for each pair of a frame and an example."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from PIL import Image

from jnn_deploy.bundle.hints import AxisRanges, Hints
from jnn_deploy.bundle.manifest import Count, Manifest
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.methods.base import Runner, read_spec
from jnn_deploy.methods.chunked import Chunks
from jnn_deploy.methods.three_graphs import ThreeGraphs

Features = dict[str, Floats]  # the frame graph's outputs for one picture


class ObjectsSpec(Struct, frozen=True):
    """Of a recognizer that is made for photos of objects, which need not fill them."""

    vector: Count  # the length of the one vector by which a gallery is shortlisted
    cut_out_bonus: float  # in logits: an example on a plain ground matches every photo less well


class _Spec(Struct, frozen=True):
    objects: ObjectsSpec | None = None


class PairMethod(ThreeGraphs):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.objects = read_spec(manifest, _Spec).objects

    def default_hints(self) -> Hints:
        hints = super().default_hints()
        # A gallery is large, so its chunks are usually full.
        full_chunks: AxisRanges = {"queries": (1, "max_queries", "max_queries")}
        return replace(hints, axes_by_role=hints.axes_by_role | {"match": full_chunks})

    def embed(self, engine: Runner, pictures: Iterable[Image.Image]) -> list[Features]:
        """One at a time: INT8 takes its range from the batch, so pictures would sway each other."""
        spec = self.manifest.frame_input
        return [engine.run("frame", {spec.name: prepare(each, spec)[None]}) for each in pictures]

    def compare(self, engine: Runner, features: Sequence[Features], bound: Chunks) -> Floats:
        """[pictures, examples]."""
        scores = [
            [engine.run("match", {**each, **chunk.tensors})["scores"] for chunk in bound.chunks]
            for each in features
        ]
        return np.block(scores)

    def vector(self, tensors: Mapping[str, Floats]) -> Floats:
        """Of a model for objects: from a picture's features, or from an example's cache.

        The split names tensors by number, so the vector is known by its length, which no other has.
        """
        assert self.objects
        return next(x.ravel() for x in tensors.values() if x.size == self.objects.vector)

    def forward(self, engine: Runner, frames: Pixels, bound: Chunks) -> Floats:
        batches = self.matches(engine, frames, bound)
        return np.block([[outputs["scores"] for outputs in chunks] for chunks in batches])

    def scores(self, output: Floats) -> Floats:
        return output
