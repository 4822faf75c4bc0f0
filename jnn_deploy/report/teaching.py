"""Better queries from a review's decisions."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from jnn_deploy.detector import Detector
from jnn_deploy.imaging.postprocess import overlap
from jnn_deploy.imaging.rows import Floats
from jnn_deploy.query import Query, is_blank

MOST_EXAMPLES, MOST_UNLIKE = 4, 6  # added to a query; each further example slows the scout
_TRIED = 6  # crops of a query
_DECOYS, _DECOY_SIDE = 24, 1920
_DISTINCT = 32  # px. A smaller wrong crop looks as much like the thing as unlike it.
_KNOWN_PLACE = 0.3  # an overlap


class Teacher:
    """A confirmed crop that is dark, tiny or mostly background would match scenery everywhere.

    So each is first tried on decoys: mirrored frames, which have the user's scenery and seldom the
    thing. It is kept only if it raises no more stray boxes there than the query's own pictures.
    """

    def __init__(self) -> None:
        self.right, self.wrong = (defaultdict[str, list[Image.Image]](list) for _ in range(2))
        self._decoys: list[tuple[Image.Image, Floats]] = []
        self._frames, self._rng = 0, random.Random(0)

    def see_frame(self, picture: Image.Image, boxes: Floats) -> None:
        """Every frame has the same chance to be a decoy. No box at `boxes` will count as stray."""
        self._frames += 1
        slot = self._frames - 1 if self._frames <= _DECOYS else self._rng.randrange(self._frames)
        if slot < _DECOYS:
            decoy = ImageOps.mirror(picture)
            decoy.thumbnail((_DECOY_SIDE, _DECOY_SIDE))
            left, top, right, bottom = boxes.T * decoy.width / picture.width
            known = np.column_stack([decoy.width - right, top, decoy.width - left, bottom])
            self._decoys[slot : slot + 1] = [(decoy, known)]

    def taught(self, queries: Sequence[Query], thresholds: Mapping[str, float]) -> list[Query]:
        usable = {q.name: [c for c in self.right[q.name] if not is_blank(c)] for q in queries}
        tried = {query: varied(usable[query.name], query.pictures, _TRIED) for query in queries}
        passed = self._vetted({query: crops for query, crops in tried.items() if crops})
        return [
            replace(
                query,
                pictures=(*query.pictures, *passed.get(query, [])[:MOST_EXAMPLES]),
                unlike=(*query.unlike, *self._unlike(query)),
                conf=thresholds.get(query.name, query.conf),
            )
            for query in queries
        ]

    def _unlike(self, query: Query) -> list[Image.Image]:
        least = min(_DISTINCT, 0.75 * max(query.pictures[0].size))
        distinct = [crop for crop in self.wrong[query.name] if max(crop.size) >= least]
        return varied(distinct, query.unlike, MOST_UNLIKE)

    def _vetted(self, tried: Mapping[Query, list[Image.Image]]) -> dict[Query, list[Image.Image]]:
        if not tried:
            return {}
        trials = [replace(q, pictures=(*q.pictures, *more), conf=None) for q, more in tried.items()]
        strays = np.zeros((len(trials), max(len(trial.pictures) for trial in trials)), int)
        with Detector() as finder:
            for decoy, known in self._decoys:
                found = finder.detect(decoy, trials, exclusive=True)
                found = found[overlap(found.xyxy, known).max(1, initial=0) < _KNOWN_PLACE]
                np.add.at(strays, (found.class_id, found.example_id), 1)
        passed = {}
        for (query, crops), counts in zip(tried.items(), strays, strict=True):
            own, theirs = np.split(counts, [len(query.pictures)])
            passed[query] = [crop for n, crop in enumerate(crops) if theirs[n] <= own.sum()]
        return passed


def varied(
    crops: Sequence[Image.Image], known: Sequence[Image.Image], count: int
) -> list[Image.Image]:
    """Each in turn the one least like all that are known or chosen. Repeats are left out."""

    def gist(picture: Image.Image) -> np.ndarray:
        return np.asarray(picture.resize((12, 12), Image.Resampling.BOX), np.float32).ravel()

    gists, chosen = np.reshape([gist(crop) for crop in crops], (len(crops), 432)), list[int]()
    distance = np.full(len(crops), np.inf)
    for picture in known:
        distance = np.minimum(distance, np.abs(gists - gist(picture)).mean(1))
    while len(chosen) < count and distance.max(initial=0) > 2:
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.abs(gists - gists[chosen[-1]]).mean(1))
    return [crops[n] for n in chosen]
