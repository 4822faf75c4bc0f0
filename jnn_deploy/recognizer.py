"""`Recognizer`: which of these examples is this picture?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy.engines.contract import Engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.errors import JnnError
from jnn_deploy.gallery import Gallery
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Color, ImageLike, to_picture
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.methods.base import Bound, Cache
from jnn_deploy.methods.pairs import PairMethod
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.search import check_fraction
from jnn_deploy.query import Query, listed
from jnn_deploy.search.gallery_matching import BoundGallery, GalleryMatcher
from jnn_deploy.search.model import OpenModel

Examples = Gallery | Query | Sequence[Query]


class Match(NamedTuple):
    name: str
    score: float  # the probability of "same"
    known: bool  # whether that reaches the threshold


class _Binding(NamedTuple):
    """Entries, with their caches as the engine takes them."""

    entries: tuple[Query, ...]
    bound: Bound | BoundGallery
    starts: np.ndarray  # where each entry's examples begin

    def is_for(self, entries: tuple[Query, ...]) -> bool:
        # A gallery gives the same tuple until it changes, which saves comparing every entry.
        return self.entries is entries or self.entries == entries


class Recognizer(OpenModel):
    """With no `engine`, the one that jnn-export identity has put in the cache.

    It may be called from several threads.
    """

    method: PairMethod

    def __init__(
        self,
        engine: PathLike | Engine | None = None,
        backend: str = "auto",
        precision: str = "auto",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__("recognizer", engine or "identity", backend, precision, device, threads)
        self._matcher = None
        if self.method.objects:
            finder_choice = _choice_like(engine) if isinstance(engine, Engine) else self._choice
            self._matcher = GalleryMatcher(self.engine, finder_choice)
        self._binding: _Binding | None = None

    @property
    def identity(self) -> str | None:
        """The same for recognizers whose caches can stand in for each other."""
        return self.manifest.files.get(self.manifest.graphs["query"].file)

    def encode(
        self,
        images: ImageLike | Sequence[ImageLike] | Query,
        name: str | None = None,
        conf: float | None = None,
        *,
        color: Color = "bgr",
    ) -> Query:
        query = Query.of(images, name, conf, color=color)
        self.encoded(query)
        return query

    def score(self, image: ImageLike, examples: Examples, *, color: Color = "bgr") -> Floats:
        """The probability of "same" for each entry: the best over its pictures."""
        binding = self._bind(examples)
        return np.maximum.reduceat(self._by_example(image, binding, color), binding.starts)

    def match(
        self,
        image: ImageLike,
        examples: Examples,
        top: int = 1,
        threshold: float | None = None,
        *,
        color: Color = "bgr",
    ) -> list[Match]:
        """The `top` entries, best first. An entry's own `conf` comes before `threshold`."""
        ranked = self.match_pictures(image, examples, top, threshold, color=color)
        return [match for match, _ in ranked]

    def match_pictures(
        self,
        image: ImageLike,
        examples: Examples,
        top: int = 1,
        threshold: float | None = None,
        *,
        color: Color = "bgr",
    ) -> list[tuple[Match, Image.Image]]:
        """As `match`, each with the entry's picture that scored best."""
        if top < 1:
            raise JnnError(f"top must be 1 or more, not {top}")
        if threshold is None:
            threshold = self.manifest.conf
        threshold = check_fraction(threshold, "threshold")
        binding = self._bind(examples)
        by_example = self._by_example(image, binding, color)
        scores = np.maximum.reduceat(by_example, binding.starts)
        best_first = np.argsort(-scores, kind="stable")
        matches = []
        for index in best_first[:top]:
            entry = binding.entries[index]
            score = float(scores[index])
            least = threshold if entry.conf is None else entry.conf
            own_scores = by_example[binding.starts[index] :][: len(entry.pictures)]
            picture = entry.pictures[int(own_scores.argmax())]
            matches.append((Match(entry.name, score, known=score >= least), picture))
        return matches

    def caches(self, gallery: Gallery) -> list[list[Cache]]:
        """Each entry's: from the gallery's file if this model made them, and else encoded."""
        return [
            gallery.saved_caches(entry, self.identity) or self.encoded(entry) for entry in gallery
        ]

    def close(self) -> None:
        """Free the model. The end of a `with` block does this too."""
        super().close()
        self._binding = None
        if self._matcher:
            self._matcher.close()

    def _encode(self, query: Query) -> list[Cache]:
        self.method.check({"unlike": query.unlike})  # even of a query by instance
        if self._matcher is None:
            return super()._encode(query)
        self.method.check(query.options(self.method.match))
        return self._matcher.encode(query)

    def _by_example(self, image: ImageLike, binding: _Binding, color: Color) -> Floats:
        """A score for each picture of each entry."""
        picture = to_picture(image, color)
        if isinstance(binding.bound, BoundGallery):
            assert self._matcher
            return self._matcher.scores(picture, binding.bound)
        frames = prepare(picture, self.manifest.frame_input)[None]
        return self.engine.forward(frames, binding.bound)[0]

    def _bind(self, examples: Examples) -> _Binding:
        """The last binding is kept, so that a gallery is stacked once."""
        engine = self.engine
        entries = examples.entries if isinstance(examples, Gallery) else listed(examples)
        if not entries:
            raise JnnError("the gallery is empty", "add an example to it")
        with self._lock:
            binding = self._binding
            if binding is not None and binding.is_for(entries):
                return binding
            counts = [len(entry.pictures) for entry in entries]
            engine.check_room(sum(counts))
            if isinstance(examples, Gallery):
                caches = self.caches(examples)
            else:
                caches = [self.encoded(entry) for entry in entries]
            matcher = self._matcher
            bound = matcher.bind(entries, caches) if matcher else engine.bind(caches)
            binding = _Binding(entries, bound, starts=np.cumsum([0, *counts[:-1]]))
            self._binding = binding
            return binding


def _choice_like(engine: Engine) -> EngineChoice:
    """For a second model beside an engine that was opened elsewhere."""
    precision = "fp32" if engine.precision == "fp32" else "auto"
    threads = engine.backend.threads if isinstance(engine, CpuEngine) else None
    return EngineChoice(precision=precision, device=engine.device, threads=threads)
