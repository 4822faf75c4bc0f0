"""A find is what a person judges: a box in a picture, or one thing's appearance in video."""

from dataclasses import dataclass

import numpy as np

from jnn_deploy.report.footage import Footage, Indices
from jnn_deploy.report.totals import SLACK

_SAME_THING = 0.1  # the overlap that links boxes of neighbouring frames
_MOST_COMPARED = 64
_REACH = 1.5  # in its own sizes: how far a box that is alone may have moved


@dataclass(frozen=True)
class Finds:
    of_box: Indices  # each box's find
    best_box: Indices  # each find's


def group(footage: Footage, bridge: float, reach: float = _REACH) -> Finds:
    boxes = footage.boxes
    root = np.arange(len(boxes))
    for query in () if footage.still else np.unique(boxes.query):
        own = np.flatnonzero(boxes.query == query)
        root[own] = own[_earlier(footage, own, bridge, reach)]
    while (root != root[root]).any():
        root = root[root]
    _, of_box = np.unique(root, return_inverse=True)
    order = np.lexsort((-boxes.confidence, of_box))
    return Finds(of_box, order[np.diff(of_box[order], prepend=-1) > 0])


def _earlier(footage: Footage, own: Indices, bridge: float, reach: float) -> Indices:
    """For each of one query's boxes, the box that it carries on from, or else itself."""
    boxes = footage.boxes[own]
    frames, first, slot, counts = np.unique(boxes.frame, True, True, True)
    gap = footage.start[frames[1:]] - footage.end[frames[:-1]]
    joined = (np.diff(frames) == 1) | (gap <= bridge + SLACK)
    joined = np.append(False, joined & (np.diff(footage.segment[frames]) == 0))
    earlier, best = np.arange(len(own)), np.full(len(own), _SAME_THING)
    for rank in range(min(int(counts.max()), _MOST_COMPARED)):
        at = np.flatnonzero(joined[slot] & (counts[slot - 1] > rank))
        other = first[slot[at] - 1] + rank
        a, b = boxes.xyxy[at], boxes.xyxy[other]
        shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(1)
        areas = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1)
        score = shared / np.maximum(areas - shared, 1e-9)
        moved = np.abs(a - b).max(1) / np.maximum((a[:, 2:] - a[:, :2]).max(1), 1e-9)
        score[(counts[slot[at]] == 1) & (counts[slot[at] - 1] == 1) & (moved <= reach)] = 1
        tracked = (boxes.track[at] >= 0) & (boxes.track[other] >= 0)
        score[tracked] = 2 * (boxes.track[at] == boxes.track[other])[tracked]
        better = score > best[at]
        earlier[at[better]], best[at[better]] = other[better], score[better]
    return earlier
