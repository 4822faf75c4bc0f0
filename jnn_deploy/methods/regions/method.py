"""The `regions` method as the run time knows it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.bundle.hints import AxisRanges, Hints, Quantisation
from jnn_deploy.bundle.manifest import MAX_EXAMPLES, Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.geometry.suppression import Rule
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.scenes import cropping_advice
from jnn_deploy.imaging.views import View, plan_views
from jnn_deploy.methods.base import Bound, Cache, Job, Method, Runner, read_spec
from jnn_deploy.methods.ops import A, Array, Ops
from jnn_deploy.methods.queries import Embedding, QueryLike
from jnn_deploy.methods.regions import examples, wording
from jnn_deploy.methods.regions.spec import UNLIKE, RegionsSpec
from jnn_deploy.options.search import Search

log = logging.getLogger("jnn_deploy")
_OBJECTNESS_WEIGHT = -3  # its place in a row of terms
_BIAS = -2  # likewise
_NEVER = -100.0  # the bias of a slot that holds no example
_MOST_HALVINGS = 4  # of a crowded view


@dataclass(frozen=True, eq=False)
class QueryTerms(Bound):
    """For each query, one slot for all its examples, and `UNLIKE` more for its negative ones."""

    terms: Floats
    shares: Floats
    tensors: dict[str, Array]  # those two, where the engine runs

    @property
    def queries(self) -> int:
        return len(self.terms)


class RegionMethod(Method[QueryTerms]):
    match = "kind"
    supported_options = frozenset({"unlike", "min_size", "search_every"})
    search_every = 1.0

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.spec = read_spec(manifest, RegionsSpec)

    def default_hints(self) -> Hints:
        hints = super().default_hints()
        counts = [
            width * height // self.spec.patch**2
            for width, height in self.manifest.frame_input.sizes
        ]
        own_axes: AxisRanges = {
            "regions": (min(counts), max(counts), max(counts)),
            "queries": (1, 16, MAX_EXAMPLES),
        }
        return replace(
            hints,
            heavy_roles=("frame",),
            lazy_roles=("text",),
            open_roles=("query", "mix", "match"),
            convolves=False,
            quantisation=Quantisation(weights_only=True, mixed=True),
            axes=hints.axes | own_axes,
            axes_by_role={},
        )

    def sizes(self, role: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        sizes = super().sizes(role, shapes)
        if "height" in sizes:
            sizes["regions"] = sizes["height"] * sizes["width"] // self.spec.patch**2
        return sizes

    def encode(self, engine: Runner, query: QueryLike) -> list[Cache]:
        query.refuse_unusable()
        pictures = [
            examples.from_picture(engine, self.spec, picture, embedding)
            for picture, embedding in zip(query.cutouts, _embeddings(engine, query), strict=True)
        ]
        for cache, around in zip(pictures, query.surroundings, strict=True):
            log.info("An example of %s is most like: %s", query.name, ", ".join(cache["most_like"]))
            if cache["is_scene"] and around is None:
                query.warn(cropping_advice(query.name))
        words = [examples.from_words(engine, self.spec, each) for each in query.words]
        for each in query.words:
            if any(letter.isalpha() and not letter.isascii() for letter in each):
                query.warn(f"The model knows English, and may not know {each!r}.")
            try:
                wording.check(each)
            except JnnError as error:  # new words are refused, but a saved query must still run
                query.warn(f"The query {query.name} may go wrong, because {error}.")
        # An instance's negative examples are often of its own kind, which must still be proposed.
        if query.match == "instance":
            return [*pictures, *words]
        key = examples.model_key(engine)
        unlike = [
            {"unlike": examples.from_picture(engine, self.spec, picture, by_model.get(key))}
            for picture, by_model in zip(query.unlike, query.unlike_embeddings, strict=True)
        ]
        return [*pictures, *words, *unlike]

    def encode_picture(self, engine: Runner, picture: Image.Image) -> Cache:
        return examples.from_picture(engine, self.spec, picture)

    def bind(self, engine: Runner, queries: Sequence[Sequence[Cache]]) -> QueryTerms:
        inputs = {tensor.name: tensor for tensor in self.manifest.graphs["match"].inputs}
        sizes = {"queries": len(queries)}
        terms = np.zeros(inputs["terms"].sized(sizes), np.float32)
        shares = np.zeros(inputs["shares"].sized(sizes), np.float32)
        terms[..., _BIAS] = _NEVER
        for number, caches in enumerate(queries):
            pictures = [cache for cache in caches if "most_like" in cache]
            words = [cache for cache in caches if "words" in cache]
            unlike = [cache["unlike"] for cache in caches if "unlike" in cache]
            unlike_groups = [unlike[n::UNLIKE] for n in range(UNLIKE)]
            for slot, group in enumerate([pictures, *unlike_groups]):
                if group:
                    terms[number, slot] = _mean(group, "terms")
                    shares[number, slot] = _mean(group, "shares")
            if words and pictures:  # all the words weigh as much as all the pictures
                terms[number, 0] = (_mean(pictures, "terms") + _mean(words, "terms")) / 2
            elif words:
                alone = [cache["alone"] for cache in words]
                terms[number, 0] = _mean(alone, "terms")
                general = [cache for cache in alone if "shares" in cache]
                if general:
                    shares[number, 0] = _mean(general, "shares")
        tensors = {"terms": engine.resident(terms), "shares": engine.resident(shares)}
        return QueryTerms(terms, shares, tensors)

    def search(self, ops: Ops[A], bound: QueryTerms, job: Job) -> list[A]:
        views = self.views(ops.sizes, job.search)
        tables = []
        for frame in range(len(ops.sizes)):
            own_views = [view for view in views if view.frame == frame]
            (rows,) = ops.joined(self._rows(ops, own_views, bound, job))
            for rule, limit in self.suppression(job):
                rows = ops.suppress(rows, rule, limit)
            tables.append(rows)
        return tables

    def suppression(self, job: Job) -> list[tuple[Rule, Array | float]]:
        """The passes over one frame's rows, each with its limit."""
        passes = [(Rule.BOXES, job.iou)]
        if job.search.exclusive:
            passes.append((Rule.SAME_PLACE, self.spec.across_queries))
        return passes

    def forward(self, engine: Runner, frames: Pixels, bound: QueryTerms) -> Floats:
        """For each region: its box, and each query's logit."""
        _, height, width, _ = frames.shape
        (view,) = plan_views(((width, height),), self.manifest.frame_input, None, None)
        settings = match_settings(view, exclusive=False)
        settings["conf"] = np.ones(bound.queries, np.float32)
        outputs = []
        for frame in frames:
            regions = engine.run("frame", {"frames": frame[None]})
            logits = engine.run("match", {**regions, **settings, **bound.tensors})["logits"]
            outputs.append(np.hstack([regions["boxes"], logits]))
        return np.stack(outputs)

    def arithmetic_inputs(self) -> dict[str, dict[str, NDArray[np.generic]]]:
        """`forward` has the logits of `match`, but not the rows that it ranks by them.

        Here they are evenly spaced, so that rounding cannot change their order.
        """
        rng = np.random.RandomState(0)
        sizes = self.usual_sizes("match") | {"queries": 2}
        inputs = self.manifest.graphs["match"].inputs
        given = {t.name: rng.rand(*t.sized(sizes)).astype(np.float32) for t in inputs}
        given["boxes"][:, 2:] += given["boxes"][:, :2]
        objectness, step = np.linspace(-4, 4, len(given["boxes"]), retstep=True)
        given["facts"][:, 2] = rng.permutation(objectness)
        terms = given["terms"]
        terms[:] = 0
        terms[:, 0, _OBJECTNESS_WEIGHT] = 1
        terms[:, 0, _BIAS] = 0, step / 2
        terms[:, 1:, _BIAS] = _NEVER
        given["conf"][:] = 0.7
        (view,) = plan_views(((640, 480),), self.manifest.frame_input, None, None)
        return {"match": {**given, **match_settings(view, exclusive=False)}}

    def scores(self, output: Floats) -> Floats:
        return super().scores(output[..., 4:])

    def views(self, sizes: tuple[tuple[int, int], ...], search: Search) -> tuple[View, ...]:
        """A view is stretched to the input's shape, and the model bears only so much of that."""
        return plan_views(sizes, self.manifest.frame_input, search.roi, search.tile, by_shape=True)

    def _rows(
        self, ops: Ops[A], views: list[View], bound: QueryTerms, job: Job
    ) -> Iterator[list[A]]:
        for view in views:
            regions = ops.run("frame", {"frames": ops.resize([view])})
            inputs: dict[str, Array] = {**regions, **bound.tensors, "conf": job.conf}
            yield from _matches(ops, inputs, view, bool(job.search.exclusive), _MOST_HALVINGS)


def _matches(
    ops: Ops[A], inputs: Mapping[str, Array], view: View, exclusive: bool, halvings: int
) -> Iterator[list[A]]:
    """`match` gives a fixed number of rows. If a crowd fills them, each half gets as many."""
    rows = ops.run("match", {**inputs, **match_settings(view, exclusive)})["rows"]
    if halvings and ops.is_full(rows):
        for half in view.halves():
            yield from _matches(ops, inputs, half, exclusive, halvings - 1)
    else:
        ops.note_if_full(rows)
        yield [rows]


def _embeddings(engine: Runner, query: QueryLike) -> Iterator[Embedding | None]:
    """Of each picture in its photo: made now and left on the query, or else as it was saved."""
    key = examples.model_key(engine)
    for around, by_model in zip(query.surroundings, query.embeddings, strict=True):
        if around:
            by_model[key] = examples.in_photo(engine, around)
        elif key not in by_model and any(by_model.values()):
            query.warn(
                f"The query {query.name} was saved with another model, so its pictures are used "
                "without their photos. For the best accuracy, make it again from those."
            )
        yield by_model.get(key)


def _mean(caches: Sequence[Cache], name: str) -> Floats:
    return np.mean([cache[name] for cache in caches], 0)


def match_settings(view: View, exclusive: bool) -> dict[str, Floats]:
    mapping = view.mapping(1)
    mapping[0] *= view.at.size  # a box is given in shares of the input
    return {"mapping": mapping, "exclusive": np.array([exclusive], np.float32)}
