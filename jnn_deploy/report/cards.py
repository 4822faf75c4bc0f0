"""A card is what a person judges: a box in a picture, or one object's appearance in video."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.report.footage import Boxes, Footage, Indices
from jnn_deploy.report.totals import SLACK

SAME_OBJECT_IOU = 0.5  # of two boxes in one frame
_LINKING_IOU = 0.1  # the overlap that links boxes of neighbouring frames
_MOST_COMPARED = 64  # boxes of the frame before
_REACH = 1.5  # in its own sizes: how far a box that is alone may have moved


@dataclass(frozen=True)
class Cards:
    of_box: Indices  # each box's card
    best_box: Indices  # each card's


def group(footage: Footage, bridge: float, reach: float = _REACH) -> Cards:
    """Boxes are linked from frame to frame, and over gaps of up to `bridge` seconds."""
    boxes = footage.boxes
    root = np.arange(len(boxes))
    if not footage.still:
        for query in np.unique(boxes.query):
            own = np.flatnonzero(boxes.query == query)
            root[own] = own[_predecessors(footage, boxes[own], bridge, reach)]
    _, of_box = np.unique(_roots(root), return_inverse=True)
    best_first = np.lexsort((-boxes.confidence, of_box))
    starts_a_card = np.diff(of_box[best_first], prepend=-1) > 0
    return Cards(of_box, best_box=best_first[starts_a_card])


def objects_of(boxes: Boxes) -> Indices:
    """For each box, the first box of its frame that shows the same object, or else itself.

    Such boxes are of different queries. They matter once a person gives both to one.
    """
    first = np.arange(len(boxes))
    order = np.lexsort((boxes.xyxy[:, 0], boxes.frame))  # a sweep from left to right
    sweeping = np.arange(len(boxes))
    for step in range(1, len(boxes)):
        sweeping = sweeping[sweeping + step < len(boxes)]
        own, other = order[sweeping], order[sweeping + step]
        may_meet = boxes.frame[own] == boxes.frame[other]
        may_meet &= boxes.xyxy[other, 0] < boxes.xyxy[own, 2]
        sweeping, own, other = sweeping[may_meet], own[may_meet], other[may_meet]
        if len(sweeping) == 0:
            break
        same = _ious(boxes.xyxy[own], boxes.xyxy[other]) >= SAME_OBJECT_IOU
        same &= boxes.query[own] != boxes.query[other]
        np.minimum.at(first, np.maximum(own, other)[same], np.minimum(own, other)[same])
    return _roots(first)


def _roots(parents: Indices) -> Indices:
    """Where each chain of parents ends."""
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents


def _predecessors(footage: Footage, boxes: Boxes, bridge: float, reach: float) -> Indices:
    """For each of one query's boxes, the box that it carries on from, or else itself."""
    frames, first_box, frame_of, counts = np.unique(
        boxes.frame, return_index=True, return_inverse=True, return_counts=True
    )
    carries_on = np.append(False, _follows_on(footage, frames[:-1], frames[1:], bridge))
    predecessors = np.arange(len(boxes))
    best = np.full(len(boxes), _LINKING_IOU)
    for rank in range(min(int(counts.max()), _MOST_COMPARED)):
        own = np.flatnonzero(carries_on[frame_of] & (counts[frame_of - 1] > rank))
        earlier = first_box[frame_of[own] - 1] + rank
        alone = (counts[frame_of[own]] == 1) & (counts[frame_of[own] - 1] == 1)
        scores = _link_scores(boxes[own], boxes[earlier], alone, reach)
        better = scores > best[own]
        predecessors[own[better]] = earlier[better]
        best[own[better]] = scores[better]
    tracked = np.flatnonzero(boxes.track >= 0)
    in_track = tracked[_earlier_in_track(footage, boxes[tracked], bridge)]
    # A track's first box may carry on from the tentative one before it, which has no id.
    was_tentative = (in_track == tracked) & (boxes.track[predecessors[tracked]] < 0)
    predecessors[tracked] = np.where(was_tentative, predecessors[tracked], in_track)
    return predecessors


def _earlier_in_track(footage: Footage, boxes: Boxes, bridge: float) -> Indices:
    """The same for boxes with ids, whose identity the tracker has decided."""
    by_track = np.argsort(boxes.track, kind="stable")
    earlier, later = by_track[:-1], by_track[1:]
    same_track = boxes.track[earlier] == boxes.track[later]
    linked = same_track & _follows_on(footage, boxes.frame[earlier], boxes.frame[later], bridge)
    predecessors = np.arange(len(boxes))
    predecessors[later[linked]] = earlier[linked]
    return predecessors


def _follows_on(
    footage: Footage, earlier: Indices, later: Indices, bridge: float
) -> NDArray[np.bool_]:
    """For pairs of frames: whether an appearance can go on from the one to the other."""
    gaps = footage.start[later] - footage.end[earlier]
    is_near = (later - earlier == 1) | (gaps <= bridge + SLACK)
    return is_near & (footage.segment[earlier] == footage.segment[later])


def _link_scores(
    boxes: Boxes, earlier: Boxes, alone: NDArray[np.bool_], reach: float
) -> NDArray[np.floating]:
    """Pair by pair. For results that were not tracked, by where the boxes are."""
    scores = _ious(boxes.xyxy, earlier.xyxy)
    sizes = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).max(1)
    moved = np.abs(boxes.xyxy - earlier.xyxy).max(1) / np.maximum(sizes, 1e-9)
    scores[alone & (moved <= reach)] = 1
    return scores


def _ious(own: NDArray[np.floating], other: NDArray[np.floating]) -> NDArray[np.floating]:
    """Pair by pair."""
    areas = (own[:, 2:] - own[:, :2]).prod(1) + (other[:, 2:] - other[:, :2]).prod(1)
    shared_sides = np.minimum(own[:, 2:], other[:, 2:]) - np.maximum(own[:, :2], other[:, :2])
    shared = shared_sides.clip(0).prod(1)
    return shared / np.maximum(areas - shared, 1e-9)
