"""The stage of `match="instance"`: models propose boxes, and a recognizer scores their crops."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.boxes import containment, overlap
from jnn_deploy.geometry.nms import Indices, nms
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.methods.base import Job
from jnn_deploy.search.bound_model import BoundModel, size_of
from jnn_deploy.search.stage import MODEL, Stage, above

_FEW = 8  # the best proposals of one model for one query, which are judged even if unlikely
_LEAST_BY_APPEARANCE = -1.0  # the logit that a proposal by appearance needs
_SAME_CROP = 0.8  # the IoU from which two upright proposals share a crop
_MOST_TILT = np.radians(20)  # of a proposal that counts as upright
_CONTAINED = 0.5  # of the smaller box: with so much inside the other, they are on one object
_SAME_OBJECT = 0.6  # the IoU from which two queries' boxes are on one object

# A proposal's objectness is a logit for its being a whole object, and no part.
_OBJECTNESS_BY_APPEARANCE = -1.0  # such a model boxes only what the example shows
_MOST_OBJECTNESS = 2.0  # so that between two sure objects, the judge decides


class Identification(Stage):
    reads_pixels = True

    def is_needed(self) -> bool:
        return bool(self.context.instances)

    def adjust(self, model: BoundModel, job: Job) -> Job:
        """It is the judge that tells two of a kind apart, so each must get the kind's boxes."""
        if model.engine.method.match != "kind":
            return job
        return job._replace(search=replace(job.search, exclusive=False))

    def __call__(self, frame: HostFrame | None, rows: Rows) -> Rows:
        assert frame is not None
        is_proposal = np.isin(rows[:, row.QUERY], list(self.context.instances))
        proposals = self._worth_judging(rows[is_proposal])
        if not len(proposals):
            return rows[~is_proposal]
        judged = self._judged(frame, proposals)
        wholes = _suppress_parts(judged, self._objectness(proposals))
        found = above(judged[wholes], self.context.conf)
        if self.context.instances_compete:
            found = found[nms(found[:, row.BOX], found[:, row.LOGIT], _SAME_OBJECT)]
        return row.best_first(np.concatenate([rows[~is_proposal], found]))

    def _is_by_kind(self, rows: Rows) -> NDArray[np.bool_]:
        by_kind = [model.engine.method.match == "kind" for model in self.context.models]
        return np.array(by_kind)[rows[:, MODEL].astype(int)]

    def _worth_judging(self, proposals: Rows) -> Rows:
        """Every likely one, and a few of the others."""
        is_plausible = proposals[:, row.LOGIT] > _LEAST_BY_APPEARANCE
        proposals = row.best_first(proposals[self._is_by_kind(proposals) | is_plausible])
        kept = proposals[:, row.LOGIT] > 0
        for group in _groups(proposals[:, [row.QUERY, MODEL]]):
            kept[group[:_FEW]] = True
        return proposals[kept]

    def _judged(self, frame: HostFrame, proposals: Rows) -> Rows:
        """The same rows, with the judge's scores."""
        context = self.context
        assert context.judge
        sharing = _first_with_same_crop(proposals)
        cropped, crop_numbers = np.unique(sharing, return_inverse=True)
        octaves = Octaves(frame, context.options.color, (0, 0, *size_of(frame)))
        crops = context.judge.embed(octaves, proposals[cropped, row.POSE])
        judged = proposals.copy()
        for group in _groups(proposals[:, [row.QUERY]]):
            query = context.instances[int(proposals[group[0], row.QUERY])]
            verdicts = context.judge.verdicts([crops[n] for n in crop_numbers[group]], query)
            judged[group, row.LOGIT] = verdicts.logits.clip(max=row.CEILING)
            judged[group, row.EXAMPLE] = verdicts.examples
        judged[:, row.SCORE] = row.sigmoid(judged[:, row.LOGIT])
        return judged

    def _objectness(self, proposals: Rows) -> Floats:
        by_kind = proposals[:, row.LOGIT].clip(max=_MOST_OBJECTNESS)
        return np.where(self._is_by_kind(proposals), by_kind, _OBJECTNESS_BY_APPEARANCE)


def _groups(keys: Floats) -> list[Indices]:
    """The numbers of the rows that have each key, in order."""
    return [np.flatnonzero((keys == key).all(1)) for key in np.unique(keys, axis=0)]


def _first_with_same_crop(proposals: Rows) -> Indices:
    """For each, the row whose crop stands for it."""
    boxes = proposals[:, row.BOX]
    is_upright = np.abs(proposals[:, row.POSE][:, 4]) < _MOST_TILT
    sharing = np.arange(len(proposals))
    waiting = np.flatnonzero(is_upright)
    waiting = waiting[np.argsort(proposals[waiting, MODEL], kind="stable")]
    while len(waiting):
        first, others = waiting[0], waiting[1:]
        is_same = overlap(boxes[[first]], boxes[others])[0] >= _SAME_CROP
        sharing[others[is_same]] = first
        waiting = others[~is_same]
    return sharing


def _suppress_parts(judged: Rows, objectness: Floats) -> Indices:
    """Of a query's boxes on one object, keep the one that is both like the example and whole."""
    merit = judged[:, row.LOGIT] + objectness
    kept = [
        group[nms(judged[group, row.BOX], merit[group], _CONTAINED, measure=containment)]
        for group in _groups(judged[:, [row.QUERY]])
    ]
    return np.concatenate(kept)
