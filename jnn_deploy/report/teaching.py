"""Better queries from a review's decisions."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from jnn_deploy._support.files import PathLike
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import poses
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.options.search import LEAST_SIZE
from jnn_deploy.query import Query, is_blank
from jnn_deploy.report.media import upright_crop

log = logging.getLogger("jnn_deploy")
MOST_EXAMPLES = 4  # added to a query: each further example slows the search
MOST_UNLIKE = 6  # negative examples added to a query
_MOST_CANDIDATES = 6  # confirmed crops of one query that are tried on the decoys
_MOST_DECOYS = 24
_DECOY_SIDE = 1920  # px
_MOST_CASES = 40  # decisions of one kind that a taught query is tried on
_CASE_SIDE = 640  # px
_MOST_REPAIRS = 8  # examples added to a query for confirmed finds that it would miss
_LEAST_EXAMPLE_SIDE = 6  # px
_LEAST_UNLIKE_SIDE = 32  # px. A smaller wrong crop looks as much like the object as unlike it.
_SAME_BOX_IOU = 0.3
_THUMBNAIL_SIZE = (12, 12)  # at which crops are compared with each other
_REPEAT_DISTANCE = 2  # crops whose thumbnails differ by no more, on average, are the same


class Taught(NamedTuple):
    queries: list[Query]
    warnings: list[str]


class _Case(NamedTuple):
    """A decision, with enough of its frame to search again."""

    picture: Image.Image
    box: Floats  # in that picture
    crop: Image.Image
    right: str | None  # the query that must find it
    wrong: str | None  # and the one that must not


class _Decoy(NamedTuple):
    picture: Image.Image  # a frame, mirrored
    known_boxes: Floats  # where its detections are now


class _Faults(NamedTuple):
    """The decisions that a query gets wrong."""

    misses: list[_Case]
    false_positives: list[_Case]


class Teacher:
    """Collects the crops of judged finds, and adds the useful ones to their queries.

    A confirmed crop that is dark, tiny or mostly background would match background everywhere. So
    each is first tried on decoys: mirrored frames, which have the user's backgrounds and seldom the
    object. It is kept only if it raises no more false positives there than the query's examples do.
    """

    def __init__(self) -> None:
        self.right = defaultdict[str, list[Image.Image]](list)  # crops that a query must find
        self.wrong = defaultdict[str, list[Image.Image]](list)  # and those that it must not
        self._cases: list[_Case] = []
        self._decoys: list[_Decoy] = []
        self._frames_seen = 0
        self._rng = random.Random(0)

    def see_decision(
        self, picture: Image.Image, pose: poses.Poses, right: str | None, wrong: str | None
    ) -> None:
        """The object at `pose` belongs to the query `right`, and not to the query `wrong`."""
        crop = upright_crop(picture, pose)
        if right is not None:
            self.right[right].append(crop)
        if wrong is not None:
            self.wrong[wrong].append(crop)
        alike = sum(case.right == right and case.wrong == wrong for case in self._cases)
        if alike < _MOST_CASES:
            surroundings, box = _surroundings(picture, pose)
            self._cases.append(_Case(surroundings, box, crop, right, wrong))

    def see_frame(self, picture: Image.Image, boxes: Floats) -> None:
        """Offer a frame as a decoy. A detection at one of `boxes` will be no false positive."""
        self._frames_seen += 1
        if len(self._decoys) < _MOST_DECOYS:
            self._decoys.append(_as_decoy(picture, boxes))
            return
        slot = self._rng.randrange(self._frames_seen)  # reservoir sampling: all have equal chances
        if slot < _MOST_DECOYS:
            self._decoys[slot] = _as_decoy(picture, boxes)

    def teach(
        self,
        queries: Sequence[Query],
        thresholds: Mapping[str, float],
        model: PathLike | None = None,
        floors: Mapping[str, float] | None = None,
        identity: PathLike | None = None,
    ) -> Taught:
        """`thresholds` are saved in the queries. `floors` are those that made the results."""
        floors = floors or {}
        taught = Taught(queries=[], warnings=[])
        with Detector(model, identity=identity) as detector:
            examples = self._new_examples(detector, queries)
            supports_unlike = "unlike" in detector.engine.method.supported_options
            for old in queries:
                takes_unlike = supports_unlike or old.match == "instance"
                unlike = self._new_unlike(old) if takes_unlike else []
                new = replace(
                    old,
                    pictures=(*old.pictures, *examples.get(old, [])),
                    unlike=(*old.unlike, *unlike),
                    conf=thresholds.get(old.name, old.conf),
                )
                new, faults = self._repaired(detector, old, new, floors.get(old.name))
                if new.awaits_embedding:
                    with suppress(JnnError):  # with no model for it, saving says what is lost
                        detector.encode(new)
                self._log_changes(old, new)
                taught.queries.append(new)
                if faults.misses or faults.false_positives:
                    taught.warnings.append(
                        f"{old.name} could not be mended in full: it misses {len(faults.misses)} "
                        f"confirmed finds and keeps {len(faults.false_positives)} wrong"
                    )
        return taught

    def _new_examples(
        self, detector: Detector, queries: Sequence[Query]
    ) -> dict[Query, list[Image.Image]]:
        """Varied confirmed crops that do no harm on the decoys."""
        candidates = {}
        for query in queries:
            usable = [crop for crop in self.right[query.name] if _is_usable(crop)]
            crops = _most_varied(usable, query.pictures, _MOST_CANDIDATES)
            if crops:
                candidates[query] = crops
        if not candidates:
            return {}
        trials = [
            replace(query, pictures=(*query.pictures, *crops), conf=None)
            for query, crops in candidates.items()
        ]
        false_positives = self._false_positives(detector, trials)
        examples = {}
        for (query, crops), counts in zip(candidates.items(), false_positives, strict=True):
            of_own_examples, of_crops = np.split(counts, [len(query.pictures)])
            allowed = of_own_examples.sum()
            harmless = [crop for n, crop in enumerate(crops) if of_crops[n] <= allowed]
            examples[query] = harmless[:MOST_EXAMPLES]
        return examples

    def _false_positives(self, detector: Detector, queries: Sequence[Query]) -> np.ndarray:
        """How many each example raises on the decoys, as [queries, examples]."""
        most_examples = max(len(query.pictures) for query in queries)
        counts = np.zeros((len(queries), most_examples), int)
        for decoy in self._decoys:
            found = detector.detect(decoy.picture, queries, exclusive=True)
            best_iou = overlap(found.xyxy, decoy.known_boxes).max(1, initial=0)
            stray = found[best_iou < _SAME_BOX_IOU]
            np.add.at(counts, (stray.class_id, stray.example_id), 1)
        return counts

    def _new_unlike(self, query: Query) -> list[Image.Image]:
        least_side: float = _LEAST_UNLIKE_SIDE
        if query.pictures:  # a small example needs small negatives
            least_side = min(least_side, 0.75 * max(query.pictures[0].size))
        large_enough = [
            crop
            for crop in self.wrong[query.name]
            if max(crop.size) >= least_side and min(crop.size) > 1
        ]
        return _most_varied(large_enough, query.unlike, MOST_UNLIKE)

    def _repaired(
        self, detector: Detector, old: Query, new: Query, conf: float | None
    ) -> tuple[Query, _Faults]:
        """Try `new` on the decisions. To miss a confirmed find is worse than to keep a wrong one.

        So the crops that it misses become examples, and if that is not enough, its new negative
        examples go.
        """
        faults = self._faults(detector, new, conf)
        if not faults.misses:
            return new, faults
        for case in faults.misses[:_MOST_REPAIRS]:
            is_example = any(picture is case.crop for picture in new.pictures)
            if _is_usable(case.crop) and not is_example and not _detects(detector, new, case, conf):
                new = replace(new, pictures=(*new.pictures, case.crop))
        faults = self._faults(detector, new, conf)
        if faults.misses and len(new.unlike) > len(old.unlike):
            lenient = replace(new, unlike=old.unlike)
            lenient_faults = self._faults(detector, lenient, conf)
            if len(lenient_faults.misses) < len(faults.misses):
                return lenient, lenient_faults
        return new, faults

    def _faults(self, detector: Detector, query: Query, conf: float | None) -> _Faults:
        faults = _Faults(misses=[], false_positives=[])
        for case in self._cases:
            if case.right == query.name and not _detects(detector, query, case, conf):
                faults.misses.append(case)
            if case.wrong == query.name and _detects(detector, query, case, conf):
                faults.false_positives.append(case)
        return faults

    def _log_changes(self, old: Query, new: Query) -> None:
        crops = len(self.right[old.name]) + len(self.wrong[old.name])
        examples = len(new.pictures) - len(old.pictures)
        unlike = len(new.unlike) - len(old.unlike)
        if crops:
            log.info(
                "%s: added %d examples and %d unlike. Left out %d crops, as repeats, too small, "
                "too many or too like the background.",
                old.name,
                examples,
                unlike,
                crops - examples - unlike,
            )


def _surroundings(picture: Image.Image, pose: poses.Poses) -> tuple[Image.Image, Floats]:
    """The part of the picture around an object, made small, and the object's box in it."""
    box = poses.upright_boxes(pose)
    margin = max(1.5 * pose[2:4].max(), 64)
    limits = (picture.width, picture.height, picture.width, picture.height)
    left, top, right, bottom = (box + margin * np.array([-1, -1, 1, 1])).clip(0, limits).astype(int)
    part = picture.crop((left, top, right, bottom))
    part.thumbnail((_CASE_SIDE, _CASE_SIDE))
    return part, (box - np.array([left, top, left, top])) * part.width / (right - left)


def _as_decoy(picture: Image.Image, boxes: Floats) -> _Decoy:
    mirrored = ImageOps.mirror(picture)
    mirrored.thumbnail((_DECOY_SIDE, _DECOY_SIDE))
    left, top, right, bottom = boxes.T * mirrored.width / picture.width
    known_boxes = np.column_stack([mirrored.width - right, top, mirrored.width - left, bottom])
    return _Decoy(mirrored, known_boxes)


def _is_usable(crop: Image.Image) -> bool:
    return min(crop.size) >= _LEAST_EXAMPLE_SIDE and not is_blank(crop)


def _detects(detector: Detector, query: Query, case: _Case, conf: float | None) -> bool:
    if (
        "min_size" in detector.engine.method.supported_options
    ):  # a small object needs a finer search
        side = float((case.box[2:] - case.box[:2]).max())
        min_size = max(LEAST_SIZE, min(24, 0.8 * side))
        found = detector.detect(case.picture, query, conf, min_size=min_size)
    else:
        found = detector.detect(case.picture, query, conf)
    return bool((overlap(found.xyxy, case.box[None]) > _SAME_BOX_IOU).any())


def _most_varied(
    crops: Sequence[Image.Image], known: Sequence[Image.Image], count: int
) -> list[Image.Image]:
    """Each in turn the crop least like all that are known or chosen. Repeats are left out."""
    if not crops:
        return []
    thumbnails = np.stack([_thumbnail(crop) for crop in crops])

    def distances_to(picture: Image.Image) -> np.ndarray:
        return np.abs(thumbnails - _thumbnail(picture)).mean(1)

    nearest = np.full(len(crops), np.inf)  # from each crop to anything known or chosen
    for picture in known:
        nearest = np.minimum(nearest, distances_to(picture))
    chosen: list[Image.Image] = []
    while len(chosen) < count and nearest.max() > _REPEAT_DISTANCE:
        farthest = crops[int(nearest.argmax())]
        chosen.append(farthest)
        nearest = np.minimum(nearest, distances_to(farthest))
    return chosen


def _thumbnail(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX), np.float32).ravel()
