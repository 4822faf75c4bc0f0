"""The finder's examples: encoded one by one, then stacked for a set of queries."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.bundle.manifest import FinderSpec, Manifest
from jnn_deploy.engines.base import Cache, Resident, Run
from jnn_deploy.imaging.examples import Example, without_margins
from jnn_deploy.imaging.rows import Floats

# cpp_ext/finder.cu mirrors these two.
TRAITS = np.dtype(
    [("fill", "f4", 2), ("reach", "f4"), ("query", "i4"), ("number", "i4"), ("unlike", "i4")]
)
TEMPLATE = np.dtype([("window", "f4", 2), ("turn", "f4"), ("example", "i4")])  # window: in cells
# Things that may be turned further are often loose parts, lying on any side. Their middles do not
# agree with the example's pixel by pixel, so that evidence is switched off.
_FACE_ON = 60


class Templates(NamedTuple):
    """As many as one run of the joint takes. Those of one example and turn lie together."""

    kernels: Resident
    table: NDArray[np.void]


@dataclass(frozen=True, eq=False)
class Bank:
    spec: FinderSpec
    tensors: dict[str, Resident]  # the verifier's, with a row for each example
    traits: NDArray[np.void]
    templates: list[list[Templates]]  # for each of the scout's heads
    pictures: list[NDArray[np.uint8]]  # RGBA, for `refine`

    def example_of(self, queries: NDArray[np.number], numbers: NDArray[np.number]) -> np.ndarray:
        return np.searchsorted(self.traits["query"], queries) + numbers.astype(int)


def turns(spec: FinderSpec, rotation: float) -> Floats:
    """In radians: the fewest angles that leave none up to `rotation` degrees far from them."""
    steps = math.ceil(rotation / spec.turn - 0.5)
    degrees = spec.turn * np.arange(-steps, steps + 1)
    return np.radians(degrees[degrees > -180], dtype=np.float32)


def encode(
    run: Run, spec: FinderSpec, picture: Image.Image, rotation: float, unlike: bool
) -> Cache:
    picture = without_margins(picture)
    example = Example.of(picture)
    cache = run("query", {"example": example.view(spec.crop, spec.window * example.fill)[None]})
    if rotation > _FACE_ON:
        stencil = cache["example_stencil"]
        cache["example_stencil"] = stencil * np.array([[0], [1]], stencil.dtype)
    angles = turns(spec, rotation)
    views = {
        f"views{head}": np.stack(
            [
                example.view(spec.side * stride, size * stride * example.shape, angle)
                for angle in angles
                for size in spec.sizes
            ]
        )
        for head, stride in enumerate(spec.strides)
    }
    facts = {
        "fill": example.fill,
        "reach": np.radians([rotation], dtype=np.float32),
        "turns": angles[:0] if unlike else angles,
        "picture": np.asarray(Image.merge("RGBA", [*example.pixels.split(), example.mask])),
    }
    return cache | facts | ({} if unlike else run("template", views))


def stack(
    manifest: Manifest,
    caches: Sequence[Cache],
    owners: NDArray[np.int32],
    resident: Callable[[NDArray[np.generic]], Resident],
) -> Bank:
    spec = manifest.finder
    assert spec
    names = [tensor.name for tensor in manifest.graphs["query"].outputs]
    tensors = {name: resident(np.concatenate([cache[name] for cache in caches])) for name in names}
    traits = [
        (cache["fill"], cache["reach"][0], query, number, not len(cache["turns"]))
        for cache, (query, number) in zip(caches, owners, strict=True)
    ]
    rows = [
        (size * cache["fill"], turn, example)
        for example, cache in enumerate(caches)
        for turn in cache["turns"]
        for size in spec.sizes
    ]
    table, templates = np.array(rows, TEMPLATE), []
    parts = [slice(n, n + spec.templates_a_run) for n in range(0, len(table), spec.templates_a_run)]
    for head in range(len(spec.strides)):
        kernels = np.concatenate([c[f"templates{head}"] for c in caches if len(c["turns"])])
        templates.append([Templates(resident(kernels[part]), table[part]) for part in parts])
    pictures = [cache["picture"].astype(np.uint8, copy=False) for cache in caches]
    return Bank(spec, tensors, np.array(traits, TRAITS), templates, pictures)
