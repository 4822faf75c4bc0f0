"""A head to boxes on the host: equations 2 to 6, then greedy NMS. cpp_ext/ does the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError

Floats = NDArray[np.float32]
Rows = Floats  # [n, 6]: x1, y1, x2, y2, score, query

MAX_CANDIDATES = 65_536  # above the threshold, for one query in one frame, before NMS
_BLOCK = 48


def decode(
    head: Floats, anchors: Floats, mapping: Floats, conf: Floats, queries: NDArray[Any]
) -> Rows:
    """One view's head [Q, A, 5, H, W]. `conf` and `queries` have an entry for each of the Q."""
    cell, origin, least, most, owned_from, owned_to = mapping
    with np.errstate(all="ignore"):
        cutoff = np.minimum(np.log(conf / (1 - conf)), 8) - 0.01  # spares most cells the sigmoid
        q, a, row, column = np.nonzero(head[:, :, 4] > cutoff[:, None, None, None])
        raw = head[q, a, :, row, column]
        score = 1 / (1 + np.exp(-raw[:, 4]))
        corner = np.stack([column, row], 1).astype(np.float32)
        centre = (1 / (1 + np.exp(-raw[:, :2])) + corner) * cell + origin
        half = anchors[q, a] * np.exp(raw[:, 2:4]) * cell * np.float32(0.5)
    valid = (centre >= owned_from) & (centre <= owned_to) & (half >= 0)  # false for NaN
    ends = [np.clip(end, least, most) for end in (centre - half, centre + half)]
    rows = np.column_stack([*ends, score, queries[q].astype(np.float32)])
    return rows[(score > conf[q]) & valid.all(1)]


def select(parts: Sequence[Rows], iou: float, exclusive: bool) -> Rows:
    """One frame's final boxes, best first. NMS is for each query alone unless `exclusive`."""
    rows = np.concatenate([np.empty((0, 6), np.float32), *parts])
    if not len(rows):
        return rows
    if not exclusive:
        rows = rows[np.argsort(rows[:, 5], kind="stable")]
    groups = [rows] if exclusive else np.split(rows, np.flatnonzero(np.diff(rows[:, 5])) + 1)
    check_candidates(max(map(len, groups)))
    kept = np.concatenate([group[nms(group[:, :4], group[:, 4], iou)] for group in groups])
    return kept[np.argsort(-kept[:, 4], kind="stable")]


def nms(boxes: Floats, scores: Floats, iou: float) -> NDArray[np.intp]:
    """Indices of the boxes kept, best first. Of equal scores, the earlier box wins."""
    order = np.argsort(-scores, kind="stable")
    kept = [order[:0]]
    while len(order):  # the best few settle it among themselves, and then thin out the rest
        best, order = order[:_BLOCK], order[_BLOCK:]
        beats, stays = _overlap(boxes[best], boxes[best], iou), np.ones(len(best), bool)
        for n in np.flatnonzero(np.triu(beats, 1).any(1)):
            if stays[n]:
                stays[n + 1 :] &= ~beats[n, n + 1 :]
        kept.append(best[stays])
        order = order[~_overlap(boxes[kept[-1]], boxes[order], iou).any(0)]
    return np.concatenate(kept)


def _overlap(some: Floats, others: Floats, iou: float) -> NDArray[np.bool_]:
    """[some, others]: whether their IoU reaches `iou`."""
    a, b = some.T[:, :, None], np.ascontiguousarray(others.T)[:, None]
    with np.errstate(invalid="ignore"):
        sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
        shared = sides[0] * sides[1]
        areas = [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)]
        return shared / (areas[0] + areas[1] - shared) >= np.float32(iou)


def check_candidates(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise JnnError(
            f"{count:,} boxes passed the threshold for one query in one frame, "
            f"and the limit is {MAX_CANDIDATES:,}",
            "raise conf",
        )
