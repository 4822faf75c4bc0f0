"""A head to boxes on the host: equations 2 to 6, then greedy NMS. cpp_ext/ does the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError

Floats = NDArray[np.float32]
Rows = Floats  # [n, 6]: x1, y1, x2, y2, score, query

MAX_CANDIDATES = 65_536  # above the threshold, for one query in one frame, before NMS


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
    alive = boxes[order].T
    alive = np.vstack([alive, (alive[2] - alive[0]) * (alive[3] - alive[1])])
    kept = []
    with np.errstate(invalid="ignore"):
        while len(order):
            kept.append(order[0])
            best, rest = alive[:, :1], alive[:, 1:]
            sides = np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2])
            np.maximum(sides, 0, out=sides)
            shared = sides[0] * sides[1]
            stays = ~(shared / (best[4] + rest[4] - shared) >= np.float32(iou))
            alive, order = rest.compress(stays, axis=1), order[1:][stays]
    return np.array(kept, np.intp)


def check_candidates(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise JnnError(
            f"{count:,} boxes passed the threshold for one query in one frame, "
            f"and the limit is {MAX_CANDIDATES:,}: raise conf"
        )
