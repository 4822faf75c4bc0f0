"""The finder's examples: encoded one by one, then stacked for a set of queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.examples import Example, without_margins
from jnn_deploy.methods.base import Bound, Cache, Runner
from jnn_deploy.methods.finder.spec import FACE_ON_ROTATION, FILL, FinderSpec, Trait
from jnn_deploy.methods.ops import Array

_MIRRORED = 1  # a bit of a variant
_NEGATIVE = 2  # the other bit
_LONG_ASPECT = 3.8  # from this length over thickness, an example's middle is searched for too
_MIDDLE_ASPECT = 2.2  # of that middle
_BLURRED_ASPECT = 2.5  # from this one, a crop shows less of its thickness than it has room for
_CROP_DETAIL = 4 / 3  # pixels of an octave for each of a crop, on average
_COLOURING = {"similar": (0, 0), "same": (0, 1), "any": (1, 0)}  # how lenient, and how strict


class Looks(NamedTuple):
    """How an object may differ from its example."""

    rotation: float = 0.0
    turns: int = 1
    mirror: bool = False
    colour: str = "similar"

    @property
    def variants(self) -> list[int]:
        variants = [0]
        if self.mirror:
            variants.append(_MIRRORED)
        if self.colour == "any":
            variants += [variant | _NEGATIVE for variant in variants]
        return variants

    def angles(self, spec: FinderSpec) -> Floats:
        """Of its templates, in radians: the fewest that leave no allowed angle far from one."""
        steps = math.ceil(self.rotation / spec.turn - 0.5)
        offsets = spec.turn * np.arange(-steps, steps + 1)
        turns = 360 / self.turns * np.arange(self.turns)
        degrees = (turns[:, None] + offsets).ravel()
        wrapped = 180 - (180 - degrees) % 360
        return np.radians(np.unique(wrapped), dtype=np.float32)


class Templates(NamedTuple):
    """As many as one run of the joint takes. Those of one example and turn lie together."""

    kernels: Array
    table: Array  # for each: its window's width and height in cells, its turn and its example


@dataclass(frozen=True, eq=False)
class Bank(Bound):
    tensors: dict[str, Array]  # with a row for each example, `traits` among them
    traits: Floats
    templates: list[list[Templates]]  # for each head of the proposal network
    caches: Sequence[Cache]

    @cached_property
    def smallest(self) -> int:
        """The longer side of its smallest example."""
        return min(cache["size"] for cache in self.caches if cache["turns"])

    def example_of(self, rows: Rows) -> NDArray[np.intp]:
        """The row of `traits` for each row that a search gave."""
        keys = self.traits[:, [Trait.QUERY, Trait.NUMBER, Trait.VARIANT]]
        wanted = rows[:, None, [row.QUERY, row.EXAMPLE, row.VARIANT]]
        return np.argmax((wanted == keys).all(2), axis=1)


def encode(
    engine: Runner,
    spec: FinderSpec,
    picture: Image.Image,
    looks: Looks,
    number: int = 0,
    variant: int = 0,
    unlike: bool = False,
) -> Cache:
    """The cache of one variant of a query's picture. A negative example has no templates."""
    picture = _varied(without_margins(picture), variant)
    example = Example.of(picture, spec.outlines)
    view = _as_in_a_crop(example, spec).view(spec.crop, spec.window * example.fill)
    cache: Cache = engine.run("query", {"example": view[None]})
    if looks.rotation > FACE_ON_ROTATION:  # its middle does not agree pixel by pixel
        cache["example_stencil"] = cache["example_stencil"].copy()
        cache["example_stencil"][:, 0] = 0
    traits = np.zeros((1, len(Trait)), np.float32)
    traits[0, FILL] = example.fill
    traits[0, Trait.REACH] = math.radians(looks.rotation)
    traits[0, Trait.TURNS] = looks.turns
    traits[0, Trait.NUMBER] = number
    traits[0, Trait.VARIANT] = variant
    traits[0, Trait.UNLIKE] = unlike
    cache |= {
        "traits": traits,
        "example_colouring": np.array([_COLOURING[looks.colour]], np.float32),
        "turns": [],  # for each of its groups of templates: an angle, and a zoom from `_parts`
        "size": max(picture.size),
        "picture": Image.merge("RGBA", [*example.pixels.split(), example.mask]),
    }
    if unlike:
        return cache
    angles = looks.angles(spec)
    parts = _parts(picture, example, spec)
    cache["turns"] = [(angle, zoom) for _, zoom in parts for angle in angles]
    return cache | _encode_templates(engine, spec, [part for part, _ in parts], angles)


def _as_in_a_crop(example: Example, spec: FinderSpec) -> Example:
    """A crop is sampled as coarsely across a long object as along it, so its example is too."""
    length = _CROP_DETAIL * spec.window
    if example.shape.min() * _BLURRED_ASPECT > 1 or max(example.pixels.size) <= length:
        return example
    width, height = np.maximum(np.round(length * example.shape), 2).astype(int).tolist()
    return replace(example, pixels=example.pixels.resize((width, height), Image.Resampling.BOX))


def _encode_templates(
    engine: Runner, spec: FinderSpec, parts: Sequence[Example], angles: Floats
) -> dict[str, Floats]:
    """For each head, a template of every part at every angle and size."""
    views = {
        f"views{head}": np.stack(
            [
                part.view(spec.side * stride, size * stride * part.shape, angle)
                for part in parts
                for angle in angles
                for size in spec.sizes
            ]
        )
        for head, stride in enumerate(spec.strides)
    }
    runs = [
        engine.run("template", {name: x[part] for name, x in views.items()})
        for part in _runs(spec, len(views["views0"]))
    ]
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}


def stack(engine: Runner, spec: FinderSpec, queries: Sequence[Sequence[Cache]]) -> Bank:
    caches = [cache for query in queries for cache in query]
    traits = np.concatenate([cache["traits"] for cache in caches])
    traits[:, Trait.QUERY] = [n for n, query in enumerate(queries) for _ in query]
    traits[:, Trait.INDEX] = range(len(caches))
    names = [name for name in caches[0] if name.startswith("example_")]
    arrays = {name: np.concatenate([cache[name] for cache in caches]) for name in names}
    arrays["traits"] = traits
    is_negative = traits[:, Trait.UNLIKE] > 0
    if is_negative.any():
        arrays["positives"] = _without(traits, is_negative)
        arrays["negatives"] = _without(traits, ~is_negative)
    tensors = {name: engine.resident(array) for name, array in arrays.items()}
    tensors.setdefault("positives", tensors["traits"])
    table = np.array(
        [
            (*(zoom * size * traits[example, FILL]), angle, example)
            for example, cache in enumerate(caches)
            for angle, zoom in cache["turns"]
            for size in spec.sizes
        ],
        np.float32,
    )
    positives = [cache for cache in caches if cache["turns"]]
    templates = []
    for head in range(len(spec.strides)):
        kernels = np.concatenate([cache[f"templates{head}"] for cache in positives])
        templates.append(
            [
                Templates(engine.resident(kernels[run]), engine.resident(table[run]))
                for run in _runs(spec, len(table))
            ]
        )
    return Bank(tensors, traits, templates, caches)


def _without(traits: Floats, left_out: NDArray[np.bool_]) -> Floats:
    """For the graph that chooses pairs: those examples propose no window, and fit none."""
    traits = traits.copy()
    traits[left_out, Trait.INDEX] = -1
    traits[left_out, Trait.REACH] = -2 * math.tau
    return traits


def _runs(spec: FinderSpec, templates: int) -> list[slice]:
    """As many at a time as a TensorRT plan's profile allows."""
    most = spec.templates_a_run
    return [slice(start, start + most) for start in range(0, templates, most)]


def _parts(picture: Image.Image, example: Example, spec: FinderSpec) -> list[tuple[Example, float]]:
    """What the proposal network looks for, each with how many times longer the whole is.

    A long object would be under a cell thick on a template, so its middle is looked for as well.
    """
    size = np.array(picture.size)
    if size.max() < _LONG_ASPECT * size.min():
        return [(example, 1.0)]
    middle_size = np.minimum(size, round(_MIDDLE_ASPECT * size.min()))
    cut = (size - middle_size) // 2
    middle = picture.crop((*cut.tolist(), *(size - cut).tolist()))
    zoom = float(size.max() / max(middle.size))
    return [(example, 1.0), (Example.of(middle, spec.outlines), zoom)]


def _varied(picture: Image.Image, variant: int) -> Image.Image:
    if variant & _NEGATIVE:
        negative = ImageOps.invert(picture.convert("RGB"))
        if picture.mode == "RGBA":
            negative.putalpha(picture.getchannel("A"))
        picture = negative
    return ImageOps.mirror(picture) if variant & _MIRRORED else picture
