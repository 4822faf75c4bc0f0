"""A large index with no model run: each made-up photo blends the regions of real ones."""

from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np

from jnn_deploy.engines.contract import Engine
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.index.catalogue import Catalogue, EmbeddedFrame
from jnn_deploy.index.embedding import Finished, Progressed, Task
from jnn_deploy.index.packing import Packer
from jnn_deploy.methods.regions.stored import ModelVectors, Regions, Scorer

_FILES_A_FOLDER = 1000
_PHOTOS_AT_ONCE = 46  # whose regions fill four runs of the match graph


def write_stand_ins(folder: Path, count: int) -> None:
    """Files with a photo's suffix, each holding only its number."""
    for number in range(count):
        path = folder / f"{number // _FILES_A_FOLDER:03}" / f"{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(number))


class Blender:
    """Takes the place of an index's embedder.

    A photo has the boxes of a real one. Each region moves up to halfway to a random region that has
    the same best noun, or to any other if it draws itself.

    `best_logits` has each photo's exact scores, from before it is compressed.
    """

    def __init__(self, real: Path, engine: Engine, scorer: Scorer) -> None:
        catalogue = Catalogue(real)
        self.best_logits: dict[str, Floats] = {}  # by path: one for each query
        self._nouns = ModelVectors.of(engine).nouns
        self._scorer = scorer
        self._packer = Packer(len(self._nouns))
        self._frames = list(catalogue.frames(catalogue.frame_infos()).values())
        self._all = self._packer.unpack([frame.regions for frame in self._frames])
        self._by_noun = np.argsort(self._all.nouns, kind="stable")
        self._counts = np.bincount(self._all.nouns)
        self._starts = np.cumsum(self._counts) - self._counts
        self._rng = np.random.default_rng(0)

    def __call__(self, tasks: Iterable[Task]) -> Generator[Progressed, None, None]:
        waiting = list(tasks)
        for start in range(0, len(waiting), _PHOTOS_AT_ONCE):
            batch = waiting[start : start + _PHOTOS_AT_ONCE]
            frames = [
                self._frames[n] for n in self._rng.integers(len(self._frames), size=len(batch))
            ]
            regions = self._blended(self._packer.unpack([frame.regions for frame in frames]))
            logits = self._scorer.logits(regions)
            ends = np.cumsum([self._packer.count(frame.regions) for frame in frames])
            for task, frame, own in zip(
                batch, frames, np.split(np.arange(ends[-1]), ends), strict=False
            ):
                self.best_logits[task.path] = logits[own].max(0)
                packed = self._packer.pack(regions.at(own))
                yield EmbeddedFrame(frame.info._replace(content=task.content), packed, None)
                yield Finished(task)

    def _blended(self, regions: Regions) -> Regions:
        choices = self._rng.integers(self._counts[regions.nouns])
        partners = self._by_noun[self._starts[regions.nouns] + choices]
        is_itself = (self._all.vectors[partners] == regions.vectors).all(1)
        partners[is_itself] = self._rng.integers(len(self._by_noun), size=is_itself.sum())
        shares = self._rng.uniform(0, 0.5, (len(partners), 1)).astype(np.float32)
        vectors = (1 - shares) * regions.vectors + shares * self._all.vectors[partners]
        facts = (1 - shares) * regions.facts + shares * self._all.facts[partners]
        products = vectors @ self._nouns
        shift, scale, _ = facts.T
        facts[:, 2] = (products.max(1) + shift) * scale
        return Regions(regions.boxes, vectors, facts, products.argmax(1))
